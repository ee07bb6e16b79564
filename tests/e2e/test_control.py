"""History, freeze, thaw and rollback, and the one list of what needs attention."""

import json
import shlex
import signal
import subprocess
import time

import pytest

from tests.rig.slurm import Slurmctld
from tests.support.models import file_sink, model, model_config
from tests.support.program import TOPOCAST, Server, eventually, save, topocast

BEFORE, AFTER = model("n[1-4]", "n[5-8]"), model("n[1-3]", "n[4-8]")
TREE = file_sink("tree", "slurm", "tree.conf")


@pytest.fixture
def server(serve, tmp_path):
    """At revision 2, in which n4 moved."""
    save(tmp_path / "model.yaml", BEFORE)
    server = serve(model_config(TREE, stateFile="state.json"))
    server.settled()
    save(tmp_path / "model.yaml", AFTER)
    server.settled(2)
    return server


def run(server, *arguments, code=0):
    done = topocast(*arguments, "-c", server.config_path)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def kinds(server):
    return [entry["kind"] for entry in server.status()["attention"]]


def rescanned(server, tmp_path, text):
    runs = server.status()["discovery"]["runs"]
    save(tmp_path / "model.yaml", text)
    eventually(lambda: server.status()["discovery"]["runs"] > runs)


def test_history_survives_a_kill_and_gives_each_topology(server):
    server.process.send_signal(signal.SIGKILL)
    server.process.wait()
    assert [one["revision"] for one in server.start().settled()["recent"]] == [2, 1]
    newest, first = json.loads(run(server, "history", "--json"))["revisions"]
    [move] = newest["changes"]["moved"]
    assert (move["node"], move["from"]["path"][0], move["to"]["path"][0]) == ("n4", "leaf1", "leaf2")
    assert ("model.yaml changed" in newest["cause"], len(first["changes"]["added"])) == (True, 8)
    assert "revision 2" not in run(server, "history", "--node", "n1", "--since", "24h")
    assert json.loads(run(server, "show", "--revision", "1", "--json"))["nodes"]["n4"]["path"][0] == "leaf1"
    assert [server.call(f"/v1/snapshot?revision={text}")[0] for text in ("2", "3", "x")] == [200, 404, 400]


def test_under_a_freeze_nothing_writes_and_its_expiry_does(server, tmp_path):
    file = tmp_path / "tree.conf"
    run(server, "freeze", "--why", "firmware")
    rescanned(server, tmp_path, BEFORE)
    save(file, "# edited\n")
    request = {"engine": {"name": "slurm", "params": TREE["params"]}}
    assert server.generate(request)[0] == 409
    server.stop()
    server.start()
    eventually(lambda: server.status()["discovery"]["runs"])
    status = server.status()
    assert (status["revision"], status["frozen"]["why"], kinds(server), file.read_text()) == (
        2,
        "firmware",
        ["frozen"],
        "# edited\n",
    )
    assert "+SwitchName=leaf1 Nodes=n[1-4]" in run(server, "plan")
    run(server, "freeze", "--for", "1s")
    assert (server.settled(3)["frozen"], "Nodes=n[1-4]" in file.read_text(), kinds(server)) == (None, True, [])


def test_a_rollback_works_before_any_discovery_and_repairs_nothing_after_its_own_write(server, tmp_path):
    file = tmp_path / "tree.conf"
    server.stop()
    save(tmp_path / "model.yaml", "not: [a model")
    server.start()
    eventually(lambda: "discovery-failing" in kinds(server))
    assert "published again as revision 3" in run(server, "rollback", "1")
    assert "Nodes=n[1-4]" in file.read_text()
    save(file, "# edited\n")
    rescanned(server, tmp_path, AFTER)
    assert server.generate({"engine": {"name": "slurm", "params": TREE["params"]}})[0] == 409
    assert file.read_text() == "# edited\n"
    assert "refused 1 request" in run(server, "thaw")
    assert (server.settled(4)["recent"][1]["cause"], "Nodes=n[4-8]" in file.read_text()) == (
        "rollback to revision 1",
        True,
    )
    assert "revision 99 is not kept" in topocast("rollback", "99", "--server", server.url).stderr
    assert server.status()["frozen"] is None


def test_a_revision_that_a_reload_causes_says_so(server):
    server.configure(model_config(TREE, stateFile="state.json", overrides=[{"nodes": "n1", "leafOf": "n8"}]))
    assert server.settled(3)["recent"][0]["cause"] == "the config changed"


def test_a_look_at_a_config_tells_what_is_written_from_what_would_be(server, tmp_path):
    server.stop()
    assert "not written" not in run(server, "show", "--node", "n4")
    (tmp_path / "tree.conf").unlink()
    assert "not written yet" in run(server, "show", "--node", "n4")


def test_slurm_keeps_a_rollback_until_a_thaw_and_gets_no_write_under_a_freeze(serve, tmp_path, fake_command):
    file, names = tmp_path / "slurm/topology.conf", [f"n{number}" for number in range(1, 9)]
    file.parent.mkdir()
    file.write_text("SwitchName=all Nodes=n[1-8]\n")
    save(tmp_path / "model.yaml", BEFORE)
    sink = file_sink("tree", "slurm", file, reconfigure=True, minReconfigureInterval="0s")

    def is_with_n4(name):
        return any({name, "n4"} <= members for members in slurm.members().values())

    with Slurmctld(file.parent, names) as slurm:
        slurm.install_scontrol(fake_command)
        server = serve(model_config(sink, stateFile="state.json"))
        server.settled()
        save(tmp_path / "model.yaml", AFTER)
        server.settled(2)
        assert (is_with_n4("n1"), is_with_n4("n8")) == (False, True)
        run(server, "rollback", "1")
        reconfigures = slurm.reconfigures
        rescanned(server, tmp_path, AFTER + "# again\n")
        server.stop()
        server.start()
        eventually(lambda: server.status()["discovery"]["runs"])
        assert (is_with_n4("n1"), is_with_n4("n8"), slurm.reconfigures) == (True, False, reconfigures)
        run(server, "thaw")
        server.settled(4)
        assert (is_with_n4("n1"), is_with_n4("n8")) == (False, True)

        run(server, "freeze")
        reconfigures, edited = slurm.reconfigures, file.read_text().replace("n[4-8]", "n[4-7]")
        save(file, edited)
        rescanned(server, tmp_path, BEFORE)
        assert server.generate({"engine": {"name": "slurm", "params": sink["params"]}})[0] == 409
        assert (file.read_text(), slurm.reconfigures) == (edited, reconfigures)
        run(server, "freeze", "--for", "1s")
        server.settled(5)
        assert (is_with_n4("n1"), set().union(*slurm.members().values())) == (True, set(names))
        server.stop()


def test_only_the_servers_own_host_or_the_token_may_freeze(server, tmp_path):
    remote = {"X-Forwarded-For": "192.0.2.7"}
    for path, body in (("freeze", {}), ("thaw", {}), ("rollback", {"revision": 1})):
        assert server.call(f"/v1/{path}", body, headers=remote)[0] == 403
    save(tmp_path / "token", "a-long-token")
    server.configure(model_config(TREE, stateFile="state.json", http={"tokenFile": "token"}))
    eventually(lambda: server.call("/v1/freeze", {"for": "never"})[0] == 401)
    assert server.call("/v1/freeze", {}, headers=remote | {"Authorization": "Bearer a-long-token"})[0] == 200
    [entry] = json.loads(server.call("/v1/status", headers={"Authorization": "Bearer a-long-token"})[1])["attention"]
    assert "has resumed" in topocast(*shlex.split(entry["command"])[1:]).stdout


def test_a_hold_comes_with_a_command_that_works_as_shown(server, tmp_path):
    assert run(server, "status").startswith("All is well.")
    rescanned(server, tmp_path, model("n[1-3]"))
    shown = run(server, "status", code=3)
    assert 'topocast_attention{kind="held"} 1.0' in server.call("/metrics")[1]
    assert topocast(*shlex.split(shown.partition("next: topocast ")[2].partition("\n")[0])).returncode == 0
    assert (server.settled(3)["nodes"], kinds(server)) == (3, [])


def test_trouble_with_the_config_or_a_sink_is_never_green(server, tmp_path):
    server.configure(model_config(TREE, {"engine": "graph"}, stateFile="state.json", gaurd={}))
    eventually(lambda: kinds(server) == ["config-unknown-key", "sink-without-target"])
    server.configure(model_config(TREE | {"dry_run": True}, stateFile="state.json"))
    eventually(lambda: "config-refused" in kinds(server))
    server.configure(
        model_config(TREE, file_sink("dry", "graph", "graph.json") | {"dryRun": True}, stateFile="state.json")
    )
    eventually(lambda: kinds(server) == [] and server.status()["sinks"]["dry"]["changes"])
    said = json.loads(server.call("/v1/node?name=n1")[1])["sinks"]
    assert said == {"tree": "listed under spine > leaf1", "dry": "not written, as the sink is a dry run"}
    assert '+{"instances"' in json.loads(server.call("/v1/plan?sink=dry")[1])["changes"][0]

    def is_contested():
        save(tmp_path / "tree.conf", "# theirs\n")
        time.sleep(0.3)
        return kinds(server) == ["sink-contested"]

    eventually(is_contested)
    repair = next(line for line in map(json.loads, server.log.splitlines()) if "repaired" in line["event"])
    assert "-# theirs" in repair["difference"][0]


def test_a_passive_servers_failed_write_needs_attention_until_one_works(serve, tmp_path):
    server = serve({"provider": "test", "engine": "slurm", "engineParams": {"topologyConfigPath": "out/topology.conf"}})
    assert server.generate({"engine": {"params": {"plugin": "topology/block"}}})[0] == 400
    assert kinds(server) == ["request-failed"]
    (tmp_path / "out").mkdir()
    assert (server.generate({}), kinds(server)) == ((200, "OK\n"), [])


@pytest.mark.parametrize(
    "config",
    [
        model_config(TREE, dryRun=True),
        model_config(TREE | {"dyrRun": True}),
        model_config(TREE | {"dryRun": None}),
        model_config(TREE | {"params": TREE["params"] | {"dryRun": True}}),
        model_config(TREE, engineParams={"dry-run": True}),
    ],
)
def test_a_misplaced_dry_run_stops_the_server(tmp_path, config):
    done = topocast("serve", "-c", Server(tmp_path, config).config_path)
    assert (done.returncode, "dryRun" in done.stderr, (tmp_path / "tree.conf").exists()) == (2, True, False)


def test_a_second_server_on_one_state_is_refused_and_a_reader_is_not(server, tmp_path):
    second = Server(
        tmp_path, model_config(file_sink("tree", "slurm", "other.conf"), stateFile="state.json"), name="second"
    )
    done = subprocess.run([TOPOCAST, "serve", "-c", second.config_path], capture_output=True, text=True, timeout=60)
    assert (done.returncode, "another server" in done.stderr, (tmp_path / "other.conf").exists()) == (2, True, False)
    assert topocast("plan", "-c", second.config_path).returncode == 0


def test_a_second_server_on_one_config_map_is_refused(cluster, serve, tmp_path):
    save(tmp_path / "model.yaml", BEFORE)
    first, second = (
        serve(model_config(TREE, stateConfigMap="state")),
        Server(tmp_path, model_config(TREE, stateConfigMap="state"), name="second"),
    )
    first.settled()
    assert "another server" in topocast("serve", "-c", second.config_path).stderr
    first.stop()
    assert serve(model_config(TREE, stateConfigMap="state"), name="second").settled()["revision"] == 1


def test_a_state_that_cannot_be_read_yet_is_waited_for(server, tmp_path):
    server.stop()
    state = (tmp_path / "state.json").rename(tmp_path / "kept")
    (tmp_path / "state.json").mkdir()
    save(tmp_path / "model.yaml", model("n[1-3]"))
    server.start()
    eventually(lambda: "state-failing" in kinds(server))
    assert server.status()["discovery"]["runs"] == 0
    # The server must never find the path empty, or it would rightly start afresh.
    server.process.send_signal(signal.SIGSTOP)
    (tmp_path / "state.json").rmdir()
    state.rename(tmp_path / "state.json")
    server.process.send_signal(signal.SIGCONT)
    eventually(lambda: kinds(server) == ["held"])
    assert "Nodes=n[4-8]" in (tmp_path / "tree.conf").read_text()
