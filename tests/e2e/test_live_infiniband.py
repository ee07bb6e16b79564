"""The real pdsh and ibnetdiscover, on a simulated fabric."""

import json

import pytest

from tests.rig.infiniband import SimulatedFabric
from tests.rig.pdsh import install_ssh
from tests.support.fabrics import Layout
from tests.support.program import eventually, topocast

LAYOUT = Layout.railed([[4, 4]], rails=2, per_rail=False)


@pytest.fixture
def fabric(tmp_path, fake_command):
    install_ssh(fake_command)
    with SimulatedFabric(LAYOUT, tmp_path, fake_command) as fabric:
        yield fabric


def nodes(*others):
    return [{"region": "local", "instances": {name: name for name in [*others, *LAYOUT.hosts]}}]


def test_a_recabled_host_moves_and_a_switch_that_drops_packets_changes_nothing(serve, fabric, tmp_path):
    file = tmp_path / "topology.conf"
    server = serve(
        {
            "provider": "infiniband-bm",
            "nodes": nodes("down1", "cpu1"),
            "sources": [{"kind": "interval", "params": {"every": "1s"}}],
            "sinks": [{"engine": "slurm", "params": {"topologyConfigPath": str(file)}}],
        }
    )
    status, before = server.settled(), file.read_text()
    assert status["discovery"]["state"] == "ok"
    assert "No route to host" in status["unplaced"]["down1"]
    assert "discover failed" in status["unplaced"]["cpu1"]
    assert " Nodes=gpu[001-004]\n" in before

    for rail in (0, 1):
        fabric.unplug("gpu004", f"mlx5_{rail}")
        fabric.plug("gpu004", f"gpu-leaf-u2-r{rail}", f"mlx5_{rail}")
    after = before.replace("gpu[001-004]", "gpu[001-003]").replace("gpu[005-008]", "gpu[004-008]")
    eventually(lambda: file.read_text() == after)
    eventually(lambda: server.status()["discovery"]["state"] == "ok")

    revision, written = server.settled()["revision"], file.stat().st_mtime_ns
    for rail in (0, 1):
        fabric.drop_packets(f"gpu-leaf-u2-r{rail}")
    runs = server.status()["discovery"]["runs"]
    status = eventually(lambda: (now := server.status())["discovery"]["runs"] > runs + 1 and now)
    assert status["discovery"]["state"] == "degraded"
    assert "a part of the fabric did not answer" in status["discovery"]["error"]

    for rail in (0, 1):
        fabric.drop_packets(f"gpu-leaf-u2-r{rail}", 0)
    eventually(lambda: server.status()["discovery"]["state"] == "ok")
    assert (server.status()["revision"], file.read_text(), file.stat().st_mtime_ns) == (revision, after, written)

    for rail in (0, 1):
        fabric.unplug("gpu008", f"mlx5_{rail}")
    eventually(lambda: json.loads(server.call("/v1/snapshot")[1])["nodes"]["gpu008"]["unseenSince"])
    assert file.read_text() == after


def test_growing_errors_are_a_fault_until_they_stop_and_a_failing_tool_costs_only_them(serve, fabric, fake_command):
    fabric.assign_lids()
    fabric.set_symbol_errors("gpu003", 40)
    sinks = [{"engine": "slurm", "params": {"topologyConfigPath": "topology.conf"}}]
    config = {"provider": "infiniband-bm", "nodes": nodes(), "sinks": sinks}
    server = serve(config | {"cabling": {"counters": True}, "guard": {"window": "2s"}})

    def rescan():
        return json.loads(server.call("/v1/rescan", {})[1])

    server.settled()
    assert rescan()["faults"] == 0
    switch, port = fabric.set_symbol_errors("gpu003", 4211)
    done = topocast("rescan", "--server", server.url)
    assert f"gpu003 mlx5_0 to {switch} port {port}: SymbolErrorCounter at {switch} grew by 4,171" in done.stdout
    assert [entry["kind"] for entry in server.status()["attention"]] == ["cabling-fault"]
    assert [one["kind"] for one in eventually(lambda: rescan()["closed"])] == ["link-errors"]

    fake_command("ibqueryerrors", "echo 'ibqueryerrors: not found' >&2; exit 127")
    assert rescan()["discovery"]["state"] == "ok"
    [entry] = server.status()["attention"]
    assert (entry["kind"], "ibqueryerrors: not found" in entry["message"]) == ("discovery-degraded", True)


def test_a_request_gets_blocks_from_one_scan(fabric, fake_command):
    fake_command(
        "nvidia-smi",
        'case $HOST in gpu008) echo "[N/A], [N/A]";; gpu00[1-4]) echo "ab, 1";; *) echo "cd, 1";; esac',
    )
    request = {
        "provider": {"name": "infiniband-bm", "params": {"accelerator": {"source": "nvidia-smi"}}},
        "engine": {"name": "slurm", "params": {"plugin": "topology/block"}},
        "nodes": nodes(),
    }
    done = topocast("generate", "-", stdin=json.dumps(request))
    assert done.returncode == 0, done.stderr
    assert "=ab.1\nBlockName=block001 Nodes=gpu[001-004]\n" in done.stdout
    assert "=cd.1\nBlockName=block002 Nodes=gpu[005-007]\n" in done.stdout
    assert fabric.scans == ["gpu001"]


def test_a_local_scan_from_a_chosen_port(serve, fabric, tmp_path):
    params = {"local": True, "adapters": ["ibsim0:1"]}
    sinks = [{"engine": "slurm", "params": {"topologyConfigPath": "topology.conf"}}]
    config = {"provider": {"name": "infiniband-bm", "params": params}, "nodes": nodes(), "sinks": sinks}
    server = serve(config, env={"HOST": "gpu006"})
    assert server.settled()["unplaced"] == {}
    assert fabric.scans == ["gpu006"]
    chosen = {"name": "infiniband-bm", "params": {"local": False, "scanFrom": "gpu001"}}
    code, text = server.generate({"provider": chosen, "engine": {"name": "graph"}})
    assert (code, "can only be set in the config" in text) == (403, True)


def test_a_narrow_link_and_crossed_cables_show_in_a_server_and_clear_when_mended(serve, fabric, fake_command, tmp_path):
    server = serve(
        {
            "provider": {"name": "infiniband-bm", "params": {"local": True}},
            "nodes": nodes(),
            "sources": [{"kind": "interval", "params": {"every": "1s"}}],
            "sinks": [{"engine": "slurm", "params": {"topologyConfigPath": "topology.conf"}}],
        },
        env={"HOST": "gpu001"},
    )

    def problems():
        return json.loads(server.call("/v1/problems")[1])["problems"]

    revision = server.settled()["revision"]
    assert problems() == []
    damaged = Layout.railed([[4, 4]], rails=2, per_rail=False)
    damaged.plug(["gpu006"], "gpu-leaf-u2-r1", "mlx5_0")
    damaged.plug(["gpu006"], "gpu-leaf-u2-r0", "mlx5_1")
    (tmp_path / "damaged").mkdir()
    # The simulator cannot change a link's width while it runs, so a second one stands in for the damaged fabric.
    with SimulatedFabric(damaged, tmp_path / "damaged", fake_command, narrow=["gpu003 mlx5_1"]):
        slow, crossed = eventually(problems)
        assert [(one["kind"], one["nodes"]) for one in (slow, crossed)] == [
            ("slow-link", ["gpu003"]),
            ("swapped-rails", ["gpu006"]),
        ]
        host, leaf = {"device": "gpu003", "adapter": "mlx5_1", "port": 1}, {"device": "gpu-leaf-u1-r1", "adapter": None}
        assert slow["cables"] == [{"ends": [host, leaf | {"port": 3}], "rate": "1xSDR", "state": "found"}]
        assert [[end["adapter"] or end["device"], end["port"]] for one in crossed["cables"] for end in one["ends"]] == [
            *(["mlx5_0", 1], ["gpu-leaf-u2-r1", 1], ["mlx5_1", 1], ["gpu-leaf-u2-r0", 4])
        ]
        assert {entry["kind"] for entry in server.status()["attention"]} == {"cabling-fault"}
        fabric.take_over()
        eventually(lambda: not problems())
    assert (server.status()["revision"], server.status()["attention"]) == (revision, [])
    assert (server.log.count("a problem opened"), server.log.count("a problem closed")) == (2, 2)
