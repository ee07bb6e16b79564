import subprocess
from itertools import takewhile

from tests.support.program import TOPOCAST, topocast

MOVE = "gpu07 is moved from rack 1 to rack 2."


def test_once_shows_what_each_sink_did():
    done = topocast("demo", "--once", "--port", 0)
    assert (done.returncode, done.stderr) == (0, "")
    after = done.stdout[done.stdout.index(MOVE) :]
    assert "+ SwitchName=leaf2 Nodes=gpu[07,19-36]" in after
    assert "+ BlockName=block002 Nodes=gpu[07,19-36]" in after
    assert "sink graph wrote" in after


def test_the_story_has_a_bad_cable_a_rollback_a_failing_sink_and_a_hold_and_ends_with_its_reader():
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
    move, cable, rollback, thaw, failure, repair, bad_scan, good_scan = story.strip().split("\n\n")
    assert "slow-link: gpu25 mlx5_0 to leaf2 port 7" in cable
    assert "+ SwitchName=leaf1 Nodes=gpu[01-18]" in rollback and "writing is frozen" in rollback
    assert "graph: cannot write" in failure and "sink tree wrote" in failure
    assert "is held: 36 of 72" in bad_scan and " wrote " not in bad_scan
    assert all(event.endswith("all is well") for event in (move, thaw, repair, good_scan))
