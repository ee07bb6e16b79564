"""Real faults on the machine. `TOPOCAST_KILLS=200 scripts/test tests/e2e/test_faults.py` runs the long set."""

import json
import os
import random
import subprocess
import threading
import time

import pytest

from tests.rig.provision import unavailable
from tests.support.models import file_sink, model, model_config
from tests.support.program import Server, eventually, save, topocast

KILLS = int(os.environ.get("TOPOCAST_KILLS", "5"))
VERSIONS = [model(f"n[0001-{split:04d}]", f"n[{split + 1:04d}-1500]") for split in (500, 750, 1000)]


@pytest.mark.timeout(300 + 10 * KILLS)
def test_kill_9_while_writing_tears_and_loses_nothing(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    sinks = [file_sink(f"graph{n}", "graph", out / f"graph{n}.json") for n in range(8)]
    server = Server(tmp_path, model_config(*sinks, stateFile="out/state.json", requestAggregationDelay="1ms"))
    good = [topocast("generate", "-", "--format", "graph", stdin=version).stdout for version in VERSIONS]
    chance, revision, caught_writing = random.Random(9), 0, 0
    save(tmp_path / "model.yaml", VERSIONS[0])
    for kill in range(1, KILLS + 1):
        server.start()
        try:
            assert server.settled()["revision"] >= revision
            assert {(out / f"graph{n}.json").read_text() for n in range(8)} == {good[(kill - 1) % 3]}
            revision = server.status()["revision"]
            kept = json.loads(server.call("/v1/history?listed=0")[1])["revisions"]
            assert (kept[0]["revision"], kept[-1]["revision"], len(kept)) == (revision, 1, revision)
            assert server.call("/v1/snapshot?revision=1")[0] == 200
            save(tmp_path / "model.yaml", VERSIONS[kill % 3])
            # The kill comes when the chosen number of drafts has been seen, which is while one is being written.
            # The history's journal counts as a draft.
            drafts, wanted, deadline = set(), chance.randint(1, 3), time.monotonic() + 2
            while len(drafts) < wanted and time.monotonic() < deadline:
                drafts.update(path.name for pattern in (".*", "*-journal") for path in out.glob(pattern))
        finally:
            server.process.kill()
            server.process.wait()
        caught_writing += any(out.glob(".*"))
        assert {(out / f"graph{n}.json").read_text() for n in range(8)} <= {good[(kill - 1) % 3], good[kill % 3]}
        assert json.loads((out / "state.json").read_text())
    print(f"{caught_writing} of {KILLS} kills left a draft behind")
    assert not list(out.glob("*unreadable*"))


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk], capture_output=True).returncode:
        unavailable("a small file system", "run the tests as root, so that they can mount one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("fault", ["No space left on device", "Read-only file system"])
def test_a_full_or_read_only_disk_keeps_the_old_file_and_heals(small_disk, serve, tmp_path, fault):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    server = serve(model_config(file_sink("tree", "slurm", small_disk / "tree"), stateFile="disk/state"))
    server.settled()
    before = (small_disk / "tree").read_text()
    if "space" in fault:
        with pytest.raises(OSError, match=fault):
            (small_disk / "filler").write_bytes(bytes(1 << 20))
    else:
        # This is refused while a save is still under way.
        eventually(lambda: subprocess.run(["mount", "-o", "remount,ro", small_disk], check=False).returncode == 0)
    save(tmp_path / "model.yaml", model("n[1-3]", "n[4-8]"))
    assert fault in eventually(lambda: server.status()["sinks"]["tree"]["error"])
    assert fault in eventually(lambda: server.status()["state"]["error"])
    assert (small_disk / "tree").read_text() == before
    # Each further attempt has a draft for a moment.
    eventually(lambda: not any(small_disk.glob(".*")))
    subprocess.run(["mount", "-o", "remount,rw", small_disk], check=True)
    (small_disk / "filler").unlink(missing_ok=True)
    server.settled(2)
    assert "Nodes=n[4-8]" in (small_disk / "tree").read_text()


def test_a_crashed_stage_ends_the_process(tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    server = Server(tmp_path, model_config(file_sink("graph", "graph", "graph.json")))
    # Every stage waits on a channel.
    sabotage = "import anyio.streams.memory as channels; channels.MemoryObjectReceiveStream.receive = None"
    done = subprocess.run(server.command_after(sabotage), capture_output=True, timeout=60)
    assert (done.returncode, b"TypeError" in done.stderr) == (1, True)


def test_sigterm_ends_a_hanging_command_and_the_process(serve, tmp_path, fake_command):
    fake_command("scontrol", f"echo $$ >{tmp_path}/pid; exec sleep 600")
    server = serve({"inventory": "slurm"} | model_config(file_sink("graph", "graph", "graph.json"), sources=[]))
    pid = eventually(lambda: (tmp_path / "pid").read_text().strip())
    assert (server.stop(), "left behind" in server.log) == (0, False)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_many_clients_at_once_each_get_their_own_answer(serve):
    server, answers = serve({"provider": "test", "engine": "graph"}), {}

    def ask(instance):
        answers[instance] = server.generate({"nodes": [{"instances": {instance: "node"}}]})[1]

    clients = [threading.Thread(target=ask, args=[name]) for name in ("I21", "I22", "I25", "I34", "I35", "I36")]
    for client in clients:
        client.start()
    for client in clients:
        client.join()
    assert {name: [entry["id"] for entry in json.loads(text)["instances"]] for name, text in answers.items()} == {
        name: [name] for name in ("I21", "I22", "I25", "I34", "I35", "I36")
    }
