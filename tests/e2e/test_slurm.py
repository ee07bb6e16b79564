import json
import os
import subprocess

import pytest

from tests.support.models import file_sink, model, model_config
from tests.support.program import DATA, ROOT, eventually, in_process, save, topocast
from tests.support.slurm import fake_scontrol  # noqa: F401

PARAMS = {"reconfigure": True, "minReconfigureInterval": "0s"}
CONFIG = model_config(file_sink("slurm", "slurm", "topology.conf", **PARAMS), stateFile="state.json")


@pytest.mark.parametrize("case", sorted((DATA / "conformance").iterdir()), ids=lambda case: case.name)
def test_each_conformance_case_through_generate(case):
    done = in_process("generate", case / "request.json")
    if case.name.startswith("error-"):
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    else:
        assert (done.returncode, done.stdout) == (0, (case / "expected.txt").read_text())


@pytest.fixture
def server(serve, tmp_path, scontrol):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    server = serve(CONFIG)
    server.settled()
    return server


def failure_of(server):
    return eventually(lambda: server.status()["sinks"]["slurm"]["error"])


def test_a_failing_reconfigure_is_rolled_back_reported_and_made_good(server, tmp_path, scontrol):
    path = tmp_path / "topology.conf"
    old = path.read_text()
    scontrol.answer("reconfigure", "slurm_reconfigure error: no luck", code=1)
    save(tmp_path / "model.yaml", model("n[1-5]"))
    assert "no luck" in failure_of(server)
    eventually(lambda: path.read_text() == old)
    scontrol.answer("reconfigure")
    server.settled(2)
    assert "n[1-5]" in scontrol.seen == path.read_text()

    before = scontrol.count("reconfigure"), path.stat().st_mtime_ns
    assert server.stop() == 0
    server.start().settled(2)
    assert (scontrol.count("reconfigure"), path.stat().st_mtime_ns) == before


def test_a_job_reports_why_its_reconfigure_failed(serve, tmp_path, scontrol):
    path = save(tmp_path / "topology.conf", "SwitchName=old Nodes=n1\n")
    server = serve({"http": {"writablePaths": [str(path)]}})
    params = PARAMS | {"topologyConfigPath": str(path)}
    request = {"provider": {"name": "test"}, "engine": {"name": "slurm", "params": params}}
    scontrol.answer("reconfigure", "no luck", code=1)
    status, text = server.generate(request, timeout=120)
    assert (status, "no luck" in text, path.read_text()) == (500, True, "SwitchName=old Nodes=n1\n")
    scontrol.answer("reconfigure")
    assert server.generate(request) == server.generate(request) == (200, "OK\n")
    assert scontrol.count("reconfigure") == 6


@pytest.mark.parametrize("works_again", [True, False])
def test_kill_9_between_the_write_and_the_reconfigure(server, tmp_path, scontrol, works_again):
    path = tmp_path / "topology.conf"
    old = path.read_text()
    scontrol.answer("reconfigure", first="while kill -0 $PPID; do sleep 0.1; done")
    save(tmp_path / "model.yaml", model("n[1-5]"))
    eventually(lambda: "n[1-5]" in scontrol.seen)
    server.process.kill()
    server.process.wait()
    assert "n[1-5]" in path.read_text()
    scontrol.answer("reconfigure", code=0 if works_again else 1)
    server.start()
    if works_again:
        server.settled(2)
        assert scontrol.count("reconfigure") == 3
    else:
        failure_of(server)
        eventually(lambda: path.read_text() == old)


def test_an_edit_is_undone_and_slurm_is_told(server, tmp_path, scontrol):
    save(tmp_path / "topology.conf", "SwitchName=mine Nodes=n1\n")
    eventually(lambda: scontrol.count("reconfigure") == 2 and "leaf1" in scontrol.seen)


def test_slurm_is_the_inventory_and_a_new_node_is_noticed(serve, tmp_path, scontrol):
    capture = DATA / "fabrics/single-switch/ibnetdiscover.txt"
    first, second, *_ = json.loads(topocast("show", capture, "--json").stdout)["nodes"]
    scontrol.has_nodes(**{first: "DOWN+DRAIN"})
    config = {
        "provider": {"name": "infiniband-file", "params": {"path": str(capture)}},
        "inventory": "slurm",
        "sources": [{"kind": "slurm", "params": {"every": "100ms"}}],
        "sinks": [file_sink("slurm", "slurm", "topology.conf")],
    }
    server = serve(config)
    assert server.settled()["nodes"] == 1
    assert f"Nodes={first}\n" in (tmp_path / "topology.conf").read_text()
    eventually(lambda: scontrol.count("show nodes -o") > 2)
    scontrol.has_nodes(**{first: "DOWN+DRAIN", second: "IDLE"})
    runs = server.settled(2)["discovery"]["runs"]
    scontrol.has_nodes(**{first: "DOWN", second: "ALLOCATED"})
    polls = scontrol.count("show nodes -o")
    eventually(lambda: scontrol.count("show nodes -o") > polls + 4)
    assert (server.status()["nodes"], server.status()["discovery"]["runs"]) == (2, runs)


def create_script(folder, *arguments, **env):
    command = [ROOT / "config/slurm/create-topology-update-script.sh", *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True, check=False)


def test_the_strigger_script_posts_topographs_request(tmp_path, fake_command):
    fake_command("id", "echo 0")
    fake_command("runuser", f'echo "$@" >{tmp_path}/registered')
    fake_command("curl", 'echo "$@" >&2; cat')
    assert create_script(tmp_path, "-p", "aws", SLURM_CONF="/etc/$(x) \"'/slurm.conf").returncode == 0
    script = tmp_path / "update-topology-config.sh"
    trigger = f"-u slurm -- strigger --set --node --down --up --flags=perm --program={script}\n"
    assert (tmp_path / "registered").read_text() == trigger
    posted = subprocess.run([script], capture_output=True, text=True, check=True)
    assert "http://localhost:49021/v1/generate" in posted.stderr
    params = {"topologyConfigPath": "/etc/$(x) \"'/topology.conf", "reconfigure": True}
    assert json.loads(posted.stdout) == {"provider": {"name": "aws"}, "engine": {"name": "slurm", "params": params}}


@pytest.mark.parametrize("arguments", ["", "-p aws", "-p other -c t", "-x", "-p", "-p aws -c t more"])
def test_misuse_of_the_strigger_script_exits_1(tmp_path, arguments):
    done = create_script(tmp_path, *arguments.split())
    assert (done.returncode, "Usage" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])
