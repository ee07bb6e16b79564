"""Captures through the installed program."""

import json
import re

import pytest

from pipeline.hostlist import expand
from tests.rig.provision import outside_file
from tests.support.fabrics import tiers_of
from tests.support.program import DATA, topocast

CASES = sorted(path.name for path in (DATA / "fabrics").iterdir())


def leaf_sizes(tree):
    return sorted(len(expand(hosts)) for hosts in re.findall(r" Nodes=(\S+)", tree))


@pytest.mark.parametrize("case", CASES)
def test_each_case_gives_its_groups(case):
    folder = DATA / "fabrics" / case
    nodes, expected = (folder / "nodes.txt").read_text().split(), json.loads((folder / "expected.json").read_text())
    done = topocast("generate", folder / "ibnetdiscover.txt", "--format", "graph", "--nodes", ",".join(nodes))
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
