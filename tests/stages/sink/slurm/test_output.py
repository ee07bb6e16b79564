import pytest

from pipeline.errors import InputError
from pipeline.topology import Unplaced
from stages.sink.engines.slurm.names import is_safe, safe_names
from tests.support.components import make_sink
from tests.support.slurm import AWKWARD, rack, rendered, topology

BLOCK = "topology/block"


async def test_a_switch_with_nodes_and_switches_gets_a_leaf_for_its_nodes():
    assert await rendered(topology(rack("n[1-2]", "leaf spine"), rack("login", "spine"))) == (
        "SwitchName=spine Switches=leaf,spine-nodes\nSwitchName=leaf Nodes=n[1-2]\nSwitchName=spine-nodes Nodes=login\n"
    )


async def test_nodes_without_a_path_are_listed_under_no_topology_and_keep_their_block():
    unplaced = {"n9": Unplaced("unknown"), "bad name": Unplaced("no host name")}
    wiring = topology(rack("n1", "top", "z"), rack("n8", "", "a"), unplaced=unplaced, no_topology=True)
    assert await rendered(wiring) == "SwitchName=no-topology Nodes=n[8-9]\nSwitchName=top Nodes=n1\n"
    assert await rendered(wiring, plugin=BLOCK) == (
        "# block002=z\nBlockName=block002 Nodes=n1\n# block001=a\nBlockName=block001 Nodes=n8\nBlockSizes=1,2\n"
    )


async def test_display_names_are_shown_and_ids_decide_the_order():
    names = {"id-a": "switch.1.2", "id-b": "switch.1.1", "top": "switch.2.1"}
    assert await rendered(topology(rack("n1", "id-a top"), rack("n2", "id-b top"), switch_names=names)) == (
        "# switch.2.1=top\nSwitchName=switch.2.1 Switches=switch.1.[1-2]\n"
        "# switch.1.2=id-a\nSwitchName=switch.1.2 Nodes=n1\n"
        "# switch.1.1=id-b\nSwitchName=switch.1.1 Nodes=n2\n"
    )


def test_names_are_safe_distinct_and_independent_of_each_other():
    names = safe_names({name: name for name in AWKWARD} | {"twin-1": "twin", "twin-2": "twin"})
    assert all(map(is_safe, names.values()))
    assert len(set(names.values())) == len(names)
    assert names["leaf_1"] == "leaf_1"
    assert all(safe_names({name: name})[name] == names[name] for name in AWKWARD)


def test_a_real_name_wins_over_a_likeness():
    likeness = safe_names({"a b": "a b"})["a b"]
    names = safe_names({"a b": "a b", likeness: likeness})
    assert names[likeness] == likeness != names["a b"]


async def test_a_domain_name_stays_in_its_comment():
    text = await rendered(topology(rack("n1", "", "a/b#c\nBlockName=x\\")), plugin=BLOCK)
    assert text == "# block001=a/b#c\\nBlockName=x\\x5c\nBlockName=block001 Nodes=n1\nBlockSizes=1\n"


async def test_a_tree_needs_switches():
    with pytest.raises(InputError, match="needs switches"):
        await rendered(topology(rack("n1", "", "d")))


async def test_a_file_gets_the_banner_and_is_written_once(tmp_path):
    sink, wiring = make_sink("slurm", {"topologyConfigPath": "t.conf"}, folder=tmp_path), topology(rack("n1", "leaf"))
    assert (await sink.deliver(wiring)).output == "OK\n"
    blank, *banner, line = (tmp_path / "t.conf").read_text().splitlines()
    assert (blank, [row[0] for row in banner], line) == ("", ["#"] * 4, "SwitchName=leaf Nodes=n1")
    assert "topology/tree" in "".join(banner)
    assert not (await sink.deliver(wiring)).changes
