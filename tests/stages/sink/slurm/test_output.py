import pytest

from pipeline.errors import InputError
from pipeline.model.topology import Unplaced
from stages.sink.slurm.names import is_safe, safe_names
from tests.support.components import make_sink
from tests.support.slurm import AWKWARD, fake_scontrol, rack, rendered, topology, units  # noqa: F401

BLOCK = "topology/block"
FLAT = {"plugin": "topology/flat"}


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


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"plugin": "topology/flat"}, "not supported"),
        ({"blockSizes": [4.9]}, "whole number"),
        ({"blockSizes": [0]}, "at least 1"),
        ({"blockSizes": [1, 65536]}, "at most 32,768 times"),
        ({"blockName": {"nodeNameRegexp": "n", "format": "x"}}, "only for"),
        ({"plugin": BLOCK, "blockName": {"nodeNameRegexp": "(", "format": "x"}}, "does not compile"),
        ({"plugin": BLOCK, "slurmVersion": "23.11"}, "needs Slurm 24.05"),
        ({"slurmVersion": "new"}, "expected a release"),
        ({"topologies": {"a": FLAT}, "slurmVersion": 24.11}, "needs Slurm 25.05"),
        ({"topologies": {"a b": FLAT}}, "cannot refer to"),
        ({"topologies": {"a": FLAT | {"clusterDefault": True}, "b": FLAT | {"clusterDefault": True}}}, "keep one"),
        ({"topologies": {"a": {"plugin": BLOCK, "nodes": []}}}, "needs nodes"),
        ({"topologies": {"a": {"plugin": BLOCK, "partition": "--all"}}}, "not a partition's name"),
        ({"topologies": {"a": FLAT}, "topologyConfigPath": "topology.conf"}, "name it topology.yaml"),
        ({"topologyConfigPath": "topology.yaml"}, "name it topology.conf"),
    ],
)
def test_bad_parameters_are_refused_before_any_discovery(params, message):
    with pytest.raises(InputError, match=message):
        make_sink("slurm", params)


async def named(regexp, form):
    wiring = topology(rack("r1n[1-2]", "", "a"), rack("r2n[1-2]", "", "b"))
    return list(units(await rendered(wiring, plugin=BLOCK, blockName={"nodeNameRegexp": regexp, "format": form})))


async def test_block_names_expand_references():
    assert await named(r"r(?P<rack>\d)(x)?", "${rack}_$1-$0$2$9$1z") == ["1_1-r1", "2_2-r2"]
    assert all(is_safe(name) and name.startswith("rack_") for name in await named(r"r(\d)", "rack\n$$$1"))


@pytest.mark.parametrize(
    ("regexp", "form", "message"),
    [("r1", "x", "does not match node r2n1"), (r"n(\d)", "$1", "must give one name"), ("r", "$5", "empty name")],
)
async def test_a_block_must_get_one_name(regexp, form, message):
    with pytest.raises(InputError, match=message):
        await named(regexp, form)


async def test_sized_blocks_keep_hosts_that_are_on_no_switch_and_whole_names():
    text = await rendered(topology(rack("n[1-2]", "", "a/b#c+d")), plugin=BLOCK, blockSizes=[2])
    assert text == "# block001=a/b#c+d\nBlockName=block001 Nodes=n[1-2]\nBlockSizes=2\n"


async def test_old_slurm_gets_no_short_or_empty_block_and_only_sizes_that_stay_true():
    sink = make_sink("slurm", {"plugin": BLOCK, "blockSizes": [2, 4, 8], "slurmVersion": "24.11"})
    plan = await sink.engine.plan(topology(rack("a[1-4]", "", "a"), rack("b[1-4]", "", "b"), rack("c[1-3]", "", "c")))
    assert [len(nodes) for nodes in units(plan.output).values()] == [2, 2, 2, 2, 3]
    assert plan.output.endswith("BlockSizes=2,4,8,16\n")
    plan = await sink.engine.plan(topology(rack("a[1-2]", "", "a"), rack("b[1-4]", "", "b")))
    assert plan.output.endswith("BlockSizes=2,8\n")
    assert "BlockSizes is 2,8, not 2,4,8" in plan.warnings[0]
    with pytest.raises(InputError, match=r'24\.11 cannot load .* domain "a" has only 1'):
        await sink.engine.plan(topology(rack("a1", "", "a"), rack("b[1-4]", "", "b")))


async def test_the_version_is_asked_of_scontrol_and_else_taken_to_be_the_newest(scontrol):
    wiring, params = topology(rack("n[1-2]", "", "a")), {"plugin": BLOCK, "blockSizes": [2, 4], "slurmVersion": ""}
    scontrol.answer("--version", "slurm-wlm 24.11.5")
    assert list(units(await rendered(wiring, **params))) == ["block001"]
    scontrol.answer("--version", "no", code=1)
    assert list(units(await rendered(wiring, **params))) == ["block001", "block002"]


async def test_partitions_are_looked_up_and_an_empty_one_does_not_block_the_rest(scontrol):
    scontrol.answer("show partition gpu", "PartitionName=gpu\n   AllocNodes=ALL MaxNodes=9\n   Nodes=n[1-2]\n")
    scontrol.answer("show partition idle", "PartitionName=idle\n   Nodes=(null)\n")
    scontrol.answer("show partition gone", "Partition gone not found", code=1)
    wiring = topology(rack("n[1-4]", "leaf"))

    def entries(*names):
        return {name: {"plugin": "topology/tree", "partition": name} for name in names}

    assert (await rendered(wiring, topologies=entries("gpu", "idle"))).endswith(
        "nodes: n[1-2]\n- topology: idle\n  cluster_default: false\n  flat: true\n"
    )
    with pytest.raises(InputError, match="idle found no nodes"):
        await rendered(wiring, topologies=entries("idle"))
    failure = await make_sink("slurm", {"topologies": entries("gone")}).deliver(wiring)
    assert (failure.status, "Partition gone not found" in failure.message) == (500, True)


def test_explain_says_where_a_node_is():
    wiring = topology(rack("n1", "leaf spine", "d"), rack("n2", "leaf spine"))
    assert make_sink("slurm").engine.explain("n1", wiring) == "listed under spine > leaf"
    blocks = make_sink("slurm", {"plugin": BLOCK}).engine
    assert blocks.explain("n1", wiring) == "listed in block001"
    assert blocks.explain("n2", wiring).startswith("not listed")


async def test_neighbouring_files_that_defeat_ours_need_attention(tmp_path):
    sink = make_sink("slurm", {"topologyConfigPath": "topology.conf"}, folder=tmp_path)

    async def faults():
        plan = await sink.deliver(topology(rack("n1", "leaf")))
        return [one.message for one in plan.conditions if one.kind == "scheduler-config"]

    (tmp_path / "slurm.conf").write_text("#TopologyPlugin=topology/tree\n")
    assert "add TopologyPlugin=topology/tree" in (await faults())[0]
    (tmp_path / "slurm.conf").write_text("#TopologyPlugin=topology/block\nTopologyPlugin=topology/tree\n")
    assert not await faults()
    (tmp_path / "slurm.conf").write_text("topologyplugin=topology/block\n")
    assert "this file needs topology/tree" in (await faults())[0]
    (tmp_path / "topology.yaml").touch()
    assert "topology.yaml beside it" in (await faults())[0]
