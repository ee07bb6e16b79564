import re

import pytest
import yaml

from pipeline.errors import InputError
from pipeline.model.hostlist import expand
from tests.support.components import make_provider
from tests.support.program import DATA
from tests.support.scripted import listing

WRITTEN = {
    path.parent.name: text
    for path in sorted((DATA / "conformance").glob("*/expected.txt"))
    if re.search("^(SwitchName=|BlockName=|- topology:)", text := path.read_text(), re.MULTILINE)
}


@pytest.fixture
def discover(tmp_path):
    async def run(text, nodes=None, **params):
        (tmp_path / "file").write_text(text)
        provider = make_provider("topology-file", {"path": "file"} | params, folder=tmp_path)
        return await provider.discover(nodes and listing(nodes))

    return run


def groups_found(findings):
    groups = {}
    for node, path in findings.fabric.paths.items():
        for switch in path:
            groups.setdefault(switch, set()).add(node)
    for node, block in findings.domains.domains.items():
        groups.setdefault(block, set()).add(node)
    return groups


def groups_listed(units):
    """By name, all nodes below each unit, which is a name, a host list and a list of children."""
    units = {name: (nodes, children) for name, nodes, children in units if name != "no-topology"}

    def below(name):
        return set(expand(units[name][0])).union(*map(below, expand(units[name][1])))

    return {name: below(name) for name in units if below(name)}


@pytest.mark.parametrize("case", WRITTEN)
async def test_every_file_of_the_conformance_cases_reads_back_to_its_groups(discover, case):
    text = WRITTEN[case]
    if not text.startswith("- topology"):
        units = re.findall(r"^(?:Switch|Block)Name=(\S+)(?: Switches=(\S+))?(?: Nodes=(\S+))?", text, re.MULTILINE)
        listed = groups_listed((name, nodes, children) for name, children, nodes in units)
        assert groups_found(await discover(text)) == listed
        return
    for item in yaml.load(text, yaml.BaseLoader):
        if units := item.get("tree", {}).get("switches") or item.get("block", {}).get("blocks"):
            rows = ((u.get("switch") or u["block"], u.get("nodes", ""), u.get("children", "")) for u in units)
            assert groups_found(await discover(text, topology=item["topology"])) == groups_listed(rows)


async def test_a_hand_kept_file_gives_one_path_for_each_node(discover):
    found = await discover(
        "# two rails, two spines\n"
        "SwitchName=eth Nodes=n[1-6]\n"
        "switchname=a0\tNodes=n[1-2] LinkSpeed=200  # left\nSwitchName=a1 Nodes=n[1-2]\n"
        "SwitchName=b Nodes=n[3-4],gone\nSwitchName=c Nodes=n5\nSwitchName=no-topology Nodes=n7\n"
        "SwitchName=s1 Switches=a0,b\nSwitchName=s2 Switches=a1,c\nSwitchName=top Switches=b,eth,s1",
        nodes=expand("n[1-8]"),
    )
    under = {"n1": "a0", "n2": "a0", "n3": "b", "n4": "b", "n5": "c"}
    assert found.fabric.paths == {node: (leaf, "s1", "top") for node, leaf in under.items()} | {"n6": ("eth", "top")}
    assert found.fabric.groups == {"a0": ("a0", "a1"), "s1": ("s1", "s2")}
    assert {(problem.kind, problem.severity) for problem in found.fabric.problems} == {("listed-twice", "note")}
    assert found.fabric.reasons == {
        "n7": "the topology file puts it on no switch",
        "n8": "the topology file does not list it",
    }


async def test_topologies_add_up_and_the_default_wins(discover):
    def tree(nodes):
        return {"switches": [{"switch": "s", "nodes": nodes}]}

    items = [
        {"topology": "cpu", "tree": tree("c[1-2]")},
        {"topology": "gpu", "cluster_default": True, "tree": tree("g[1-2]")},
        {"topology": "racks", "block": {"blocks": [{"block": "r1", "nodes": "g1"}]}},
    ]
    assert groups_found(await discover(yaml.safe_dump(items))) == {
        "s": {"g1", "g2"},
        "cpu.s": {"c1", "c2"},
        "r1": {"g1"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SwitchName=top Switches=a,b\nSwitchName=a Nodes=n1\n", 'switch "b" is listed under another but not defined'),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a\n", "below themselves"),
        ("BlockName=a Nodes=n1\nBlockName=a Nodes=n2\n", "defined twice"),
        ("SwitchName=a Nodes=n[1-", "bracket"),
        ("# nothing yet\n", "puts no node"),
    ],
)
async def test_a_file_that_slurm_would_refuse_is_refused(discover, text, message):
    with pytest.raises(InputError, match=f"file.*{message}"):
        await discover(text)
