"""A configured sink and the file that it finds, and the nodes that it cannot place."""

import random

import anyio
import pytest

from pipeline.errors import InputError
from pipeline.model.hostlist import compress, expand
from pipeline.model.overrides import Correction, Override
from pipeline.model.topology import Unknown, Unplaced
from stages.sink.slurm import controller
from tests.support.components import make_sink
from tests.support.kube import running, until
from tests.support.slurm import ConfiguredSink, fake_scontrol, parents, rack, topology, units  # noqa: F401

BLOCK = {"plugin": "topology/block"}
BY_HAND = """\
# Our fabric
SwitchName=ib1 Nodes=gpu[01-04]
SwitchName=ib2\tNodes=gpu[05-08] LinkSpeed=400
SwitchName=eth-cpu Nodes=cpu[01-16]
SwitchName=core Switches=ib[1-2],eth-cpu
"""
ONE, TWO = rack("gpu[01-04]", "S-9 S-1"), rack("gpu[05-08]", "S-5 S-1")
CPU = set(expand("cpu[01-16]"))


def root_of(text, node):
    above = parents(text)
    (switch,) = (leaf for leaf, nodes in units(text).items() if node in nodes)
    while switch in above:
        switch = above[switch]
    return switch


def copies(sink):
    return {path.name: path.read_text() for path in sink.path.parent.glob("*.before-topocast*")}


@pytest.fixture
def sink(tmp_path):
    return ConfiguredSink(tmp_path, BY_HAND)


async def test_names_and_unplaced_nodes_are_adopted_once_and_a_copy_is_kept(sink):
    text = await sink.write(ONE, TWO)
    assert units(text) == {"ib1": set(ONE), "ib2": set(TWO), "eth-cpu": CPU}
    assert parents(text) == dict.fromkeys(["ib1", "ib2", "eth-cpu"], "core")
    sink.path.write_text(BY_HAND.replace("eth-cpu", "edited"))
    assert await sink.write(ONE, TWO) == text
    sink.forget()
    assert await sink.write(ONE, TWO) == text
    assert copies(sink) == {"topology.conf.before-topocast": BY_HAND}


async def test_an_earlier_copy_is_never_overwritten(sink):
    sink.path.with_name("topology.conf.before-topocast").write_text("older")
    await sink.write(ONE, TWO)
    assert copies(sink) == {"topology.conf.before-topocast": "older", "topology.conf.before-topocast.2": BY_HAND}


async def test_a_request_adopts_nothing(sink):
    await make_sink("slurm", sink.params, is_request=True).deliver(topology(ONE, TWO))
    assert (list(units(sink.path.read_text())), copies(sink)) == (["S-5", "S-9"], {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_file_as_an_editor_saves_it_or_in_several_parts(sink, encoding):
    text = await sink.write(ONE, TWO)
    sink.forget()
    sink.path.write_text(BY_HAND.replace("=", " = ").replace("\n", " \r\n").replace(",", ",\\\r\n"), encoding)
    assert await sink.write(ONE, TWO) == text
    sink.forget()
    sink.path.with_name("leaves.conf").write_text(BY_HAND.rpartition("SwitchName=core")[0])
    sink.path.write_text("Include leaves.conf\nSwitchName=core Switches=ib[1-2],eth-cpu\n")
    assert await sink.write(ONE, TWO) == text


async def test_a_kept_node_stays_until_it_is_placed_or_slurm_drops_it(sink, scontrol):
    scontrol.has_partitions(all="gpu[01-08],cpu[01-16]")
    assert units(await sink.write(rack("gpu[01-03]", "S-9 S-1")))["ib1"] == set(ONE)
    assert units(await sink.write(ONE, TWO)) == {"ib1": set(ONE), "ib2": set(TWO), "eth-cpu": CPU}
    scontrol.has_partitions(all="gpu[01-08],cpu[01-02]")
    assert units(await sink.write(ONE, TWO))["eth-cpu"] == {"cpu01", "cpu02"}
    scontrol.has_partitions(all="gpu[01-08],cpu[01-03]")
    assert units(await sink.write(ONE, TWO))["no-topology"] == {"cpu03"}


async def test_kept_nodes_that_another_provider_places_stay_under_the_shared_root(sink):
    await sink.write(ONE, TWO)
    text = await sink.write(ONE, TWO, rack("cpu[01-16]", "aa:bb"))
    assert (units(text)["eth-cpu"], parents(text)["eth-cpu"]) == (CPU, "core")


async def test_a_model_renames_a_switch_but_a_swap_does_not(sink):
    def cabled(*switches):
        return {"groups": {switch: (switch,) for switch in switches}}

    await sink.write(ONE, TWO, **cabled("S-1", "S-5", "S-9"))
    swapped = await sink.write(
        rack("gpu[01-04]", "S-7 S-2"), rack("gpu[05-08]", "S-5 S-2"), **cabled("S-2", "S-5", "S-7")
    )
    assert parents(swapped) == dict.fromkeys(["ib1", "ib2", "eth-cpu"], "core")
    renamed = await sink.write(rack("gpu[01-04]", "east top"), rack("gpu[05-08]", "S-5 top"))
    assert parents(renamed) == dict.fromkeys(["east", "ib2", "eth-cpu"], "top")


async def test_an_override_names_its_own_switch_or_uses_an_adopted_name(sink):
    def overridden(hosts, path):
        correction = Correction((Override("overrides[0]", path=tuple(path.split())),))
        return dict.fromkeys(expand(hosts), correction)

    corrections = overridden("gpu[05-08]", "west S-1")
    assert "west" in units(await sink.write(ONE, rack("gpu[05-08]", "west S-1"), corrections=corrections))
    text = await sink.write(ONE, TWO, rack("gpu08", "ib1 core"), corrections=overridden("gpu08", "ib1 core"))
    assert (units(text)["ib1"], root_of(text, "gpu08")) == ({*ONE, "gpu08"}, "core")


@pytest.mark.parametrize(
    "existing",
    [
        BY_HAND,
        "SwitchName=all Nodes=gpu[01-08],cpu[01-16]\n",
        BY_HAND.replace("core Switches=ib[1-2],", "ib Switches=ib[1-2]\nSwitchName=top Switches=ib,"),
        BY_HAND.replace("core Switches=ib[1-2],", "s1 Switches=ib[1-2]\nSwitchName=s2 Switches=ib[1-2],"),
    ],
)
@pytest.mark.parametrize("second", ["S-5 S-1", "S-5 S-2", "S-5"])
async def test_nodes_that_shared_a_root_still_do(tmp_path, existing, second):
    text = await ConfiguredSink(tmp_path, existing).write(ONE, rack("gpu[05-08]", second))
    assert root_of(text, "gpu01") == root_of(text, "gpu08") == root_of(text, "cpu01")
    assert sorted(units(text).values(), key=min) == [CPU, set(ONE), set(TWO)]


async def test_any_file_and_any_fabric_keep_every_node_with_those_that_it_could_run_with(tmp_path):
    chance, hosts = random.Random(5), expand("n[01-24]")

    def forest(names):
        paths = []
        for name in chance.sample(names, chance.randint(1, len(names))):
            paths.append((name, *chance.choice([(), *paths, *paths])))
        leaves = [path for path in paths if not any(path[0] in other[1:] for other in paths)]
        return dict(zip(hosts, sorted(chance.choices(leaves, k=len(hosts))), strict=True))

    for _ in range(15):
        old, new = forest(list("abcdefgh")), forest(list("efghijkl"))
        lines = {f"SwitchName={p[0]} Nodes={compress(h for h in hosts if old[h] == p)}" for p in old.values()}
        for switch in {switch for path in old.values() for switch in path[1:]}:
            below = {path[path.index(switch) - 1] for path in old.values() if switch in path}
            lines.add(f"SwitchName={switch} Switches={compress(below)}")
        sink, placed = ConfiguredSink(tmp_path, "\n".join(sorted(lines))), chance.sample(hosts, 20)
        for count in (10, 20):
            text = await sink.write(*(rack(host, new[host]) for host in placed[:count]))
            assert sorted(host for nodes in units(text).values() for host in nodes) == hosts
            if len({path[-1] for path in old.values()}) == 1:
                assert len({root_of(text, host) for host in hosts}) == 1, text


async def test_a_node_that_has_left_our_own_file_is_not_adopted_back(tmp_path):
    sink = ConfiguredSink(tmp_path)
    await sink.write(ONE, TWO)
    sink.forget()
    assert units(await sink.write(rack("gpu[01-04]", "renamed S-1"))) == {"renamed": set(ONE)}


async def test_other_nodes_go_under_the_root_that_they_share_a_partition_with(tmp_path, scontrol):
    sink, lone = ConfiguredSink(tmp_path), rack("a[1-2]", "lone")
    scontrol.has_partitions(gpu="gpu[01-09],cpu1", cpu="cpu[1-2]", a="a[1-3]", login="login1")
    text = await sink.write(ONE, TWO, lone)
    assert (units(text)["no-topology"], parents(text)["no-topology"]) == ({"gpu09", "cpu1", "cpu2"}, "S-1")
    assert (units(text)["lone"], root_of(text, "a3")) == (set(lone), root_of(text, "a1"))
    assert root_of(text, "login1").startswith("no-topology")
    scontrol.answer("show nodes -o", "Unable to contact slurm controller", code=1)
    assert (await sink.write(ONE, TWO, lone), len(sink.notes("last known list of nodes"))) == (text, 1)


async def test_without_scontrol_no_other_node_is_listed(tmp_path):
    assert "cpu1" not in await ConfiguredSink(tmp_path).write(ONE, unplaced={"cpu1": Unplaced("no adapter")})


async def test_a_partitions_tree_lists_all_of_its_nodes(tmp_path, scontrol):
    scontrol.has_partitions(gpu="gpu[01-09]", cpu="cpu1")
    scontrol.answer("show partition gpu", "PartitionName=gpu Nodes=gpu[01-09]")
    sink = ConfiguredSink(tmp_path, topologies={"t": {"plugin": "topology/tree", "partition": "gpu"}})
    text = await sink.write(ONE, TWO)
    assert "children: S-[5,9],no-topology\n" in text
    assert text.endswith("- switch: no-topology\n          nodes: gpu09\n")


async def test_a_new_node_in_slurm_wakes_the_sink(tmp_path, scontrol, monkeypatch):
    monkeypatch.setattr(controller, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(controller, "REST_FACTOR", 0)
    scontrol.has_partitions(all="gpu[01-04]")
    engine, woken = make_sink("slurm", ConfiguredSink(tmp_path).params).engine, anyio.Event()
    await engine.plan(topology(ONE))
    async with running(engine.watch, lambda drift=True: woken.set()):
        await until(lambda: scontrol.count("show nodes -o") > 2)
        assert not woken.is_set()
        scontrol.has_partitions(all="gpu[01-05]")
        await until(woken.is_set)


BLOCKS = "BlockName=west Nodes=b[1-4]\nBlockName=cpu Nodes=cpu[01-16]\nBlockName=east Nodes=a[1-4]\nBlockSizes=4\n"


@pytest.mark.parametrize("params", [{}, {"blockSizes": [4]}, {"stableBlocks": False}, {"blockSizes": [8]}])
async def test_nodes_that_were_never_placed_keep_their_block(tmp_path, params):
    sink = ConfiguredSink(tmp_path, BLOCKS, **BLOCK, **params)
    for domain in ("x", "new id"):
        found = units(await sink.write(rack("a[1-3]", "", domain), rack("b[1-4]", "", "y")))
        assert (found["cpu"], {"a1", "a2", "a3", "a4"} in found.values()) == (CPU, True)
        assert found.keys() >= {"east", "west"} or "stableBlocks" in params


async def test_an_empty_topology_keeps_the_file_and_the_sink_does_not_fail(sink):
    text = await sink.write(ONE, TWO)
    assert (await sink.write(), len(sink.notes("no node is placed"))) == (text, 1)


async def test_an_unknown_facet_takes_no_place_away(sink):
    def waiting(hosts):
        unplaced = dict.fromkeys(hosts, Unplaced("no answer yet"))
        return {"unplaced": unplaced, "unknown": Unknown(frozenset(hosts), providers={"fabric": ("ufm",)})}

    assert await sink.write(rack("gpu01", "", "domain"), **waiting([*ONE, *TWO])) == BY_HAND
    assert sink.plan.pending == "waiting for the fabric from provider ufm"
    text = await sink.write(ONE, rack("gpu09", "S-9 S-1"), **waiting(TWO))
    assert (units(text)["ib2"], "gpu09" in units(text)["ib1"], bool(sink.plan.pending)) == (set(TWO), True, True)
    text = await sink.write(ONE, TWO)
    assert await sink.write(ONE, **waiting(TWO)) == text


@pytest.mark.parametrize(("params", "offered"), [(BLOCK, "fabric"), ({}, "domains")])
def test_a_plugin_whose_facet_no_provider_finds_is_refused(params, offered):
    engine = make_sink("slurm", params).engine
    engine.check_facets(["fabric", "domains"])
    with pytest.raises(InputError, match="no provider here can find any"):
        engine.check_facets([offered])
