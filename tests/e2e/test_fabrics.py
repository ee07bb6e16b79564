"""Captures through the installed program."""

import json
import re

import pytest

from tests.rig.provision import outside_file
from tests.support.fabrics import Layout, switch_id, tiers_of
from tests.support.hosts import expand
from tests.support.program import DATA, eventually, in_process, save, topocast

CASES = sorted(path.name for path in (DATA / "fabrics").iterdir())


def leaf_sizes(tree):
    return sorted(len(expand(hosts)) for hosts in re.findall(r" Nodes=(\S+)", tree))


@pytest.mark.parametrize("case", CASES)
def test_each_case_gives_its_groups(case):
    folder = DATA / "fabrics" / case
    nodes, expected = (folder / "nodes.txt").read_text().split(), json.loads((folder / "expected.json").read_text())
    done = in_process("generate", folder / "ibnetdiscover.txt", "--format", "graph", "--nodes", ",".join(nodes))
    assert done.returncode == 0, done.stderr
    paths = {
        node["id"]: node["network_layers"] for node in json.loads(done.stdout)["instances"] if node["network_layers"]
    }
    assert tiers_of(paths) == [sorted(map(sorted, tier)) for tier in expected["tiers"]]
    assert sorted(set(nodes) - paths.keys()) == sorted(expected["unplaced"])


def test_a_real_railed_fabric_has_a_leaf_for_each_rack():
    capture = outside_file("fabrics/public/topograph-example.txt")
    nodes = set(re.findall(r"[\w-]+-dgx-[\w-]+", capture.read_text()))
    tree = topocast("generate", capture, "--nodes", ",".join(nodes)).stdout
    assert (leaf_sizes(tree), tree.count("Switches=")) == ([10, 11, 14, 15, 16, 17, 18, 18], 1)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("hwloc-plafrim", [6, 15, 16, 17, 18, 26, 27]),
        ("hwloc-plafrim2-subnet0", [9, 19, 20, 24, 24]),
        ("hwloc-plafrim2-subnet1", [2]),
    ],
)
def test_real_port_lists_give_their_leaves(name, sizes):
    tree = in_process("generate", outside_file(f"fabrics/public/{name}.txt")).stdout
    assert (leaf_sizes(tree), tree.count("Switches=")) == (sizes, len(sizes) > 1)


def test_an_excerpt_is_refused_in_plain_words():
    done = topocast("generate", outside_file("fabrics/public/infiniband-exporter-test2.txt"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "line 1: the capture is cut off" in done.stderr


def test_a_server_follows_recabling_but_no_bad_scan(serve, tmp_path):
    layout, output = Layout.railed([[3, 3, 3]], rails=2), tmp_path / "topology.conf"
    capture = save(tmp_path / "ib.txt", layout.capture())
    sinks = [{"name": "slurm", "engine": "slurm", "params": {"topologyConfigPath": str(output)}}]
    server = serve({"provider": {"name": "infiniband-file", "params": {"path": "ib.txt"}}, "sinks": sinks})
    server.settled()
    before = output.read_text()

    # One host moves, and each group loses the leaf that it was named for.
    for rail in range(2):
        layout.plug(["gpu001"], f"gpu-leaf-u2-r{rail}", f"mlx5_{rail}")
    for leaf in {leaf for leaf in layout.adapters.values() if switch_id(leaf) in before}:
        layout.remove_switch(leaf)
    layout.plug(["gpu001"], layout.adapters.get(("gpu004", "mlx5_0")) or layout.adapters["gpu004", "mlx5_1"])
    save(capture, layout.capture())
    server.settled(2)
    after = before.replace("gpu[001-003]", "gpu[002-003]").replace("gpu[004-006]", "gpu[001,004-006]")
    assert output.read_text() == after != before
    eventually(lambda: "gpu001: S-" in server.log)

    save(capture, layout.capture()[:2000])
    eventually(lambda: "cut off" in (server.status()["discovery"]["error"] or ""))
    for rail in range(2):
        layout.remove_switch(f"gpu-leaf-u3-r{rail}")
    save(capture, "ibwarn: [9] _do_madrpc: recv failed: Connection timed out\n" + layout.capture())
    eventually(lambda: server.status()["discovery"]["state"] == "degraded")
    assert (server.settled(2)["revision"], output.read_text()) == (2, after)
