import subprocess
from itertools import takewhile

from tests.support.program import TOPOCAST, topocast

MOVE = "gpu07 is moved from rack 1 to rack 2."


def test_once_shows_what_each_sink_did():
    done = topocast("demo", "--once", "--port", 0)
    assert (done.returncode, done.stderr) == (0, "")
    after = done.stdout[done.stdout.index(MOVE) :]
    assert "+ SwitchName=leaf2 Nodes=gpu[07,19-36]" in after
    assert "+ BlockName=rack2 Nodes=gpu[07,19-36]" in after
    assert "sink graph wrote" in after


def test_the_story_has_a_rollback_a_bad_cable_a_split_rack_and_two_holds_and_ends_with_its_reader():
    command = [TOPOCAST, "demo", "--port", "0", "--pause", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as demo:
        try:
            lines = iter(demo.stdout)
            assert any(MOVE in line for line in lines)
            story = "".join(takewhile(lambda line: MOVE not in line, lines))
            demo.stdout.close()
            assert demo.wait(60) == 0
            assert "Traceback" not in demo.stderr.read()
        finally:
            demo.kill()
    move, rollback, thaw, cable, split, repair, setting, undone, bad_scan, good_scan = story.strip().split("\n\n")
    assert "+ SwitchName=leaf1 Nodes=gpu[01-18]" in rollback and "writing is frozen" in rollback
    assert "link-errors: gpu25 mlx5_0 to leaf2 port 7" in cable and "grew by 212" in cable
    assert "split-domain" in split and "+ BlockName=rack3 Nodes=gpu[37-48]" in split and "grew by 3,999" in split
    assert "jobs of 67 to 72 nodes would be refused" in setting and " wrote " not in setting
    assert "is held: 36 of 72" in bad_scan and " wrote " not in bad_scan
    assert all(event.endswith("all is well") for event in (move, thaw, repair, undone, good_scan))
