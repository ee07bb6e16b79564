"""The sizes, order and padding of a configured sink's blocks."""

import random

import pytest

from pipeline.errors import InputError
from pipeline.formats.slurm_topology import Section
from pipeline.model.pools import Pool
from pipeline.model.topology import Unknown
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.memo import Memo
from stages.sink.slurm.params import LayoutParams
from stages.sink.slurm.previous import Written
from stages.sink.slurm.render import render
from stages.sink.slurm.safe_write import Record
from stages.sink.slurm.text import banner
from tests.support.components import make_sink
from tests.support.slurm import ConfiguredSink, fake_scontrol, rack, random_topology, topology, units  # noqa: F401

BLOCK = {"plugin": "topology/block"}
# Sorted by ID, racks 1 and 2 are not neighbours.
IDS = "zaybxcwdvetfsgrh"


def nvl(number, size=18, domain=None, first=1):
    path = f"leaf{number:02} spine{(number + 1) // 2:02} core"
    return rack(f"r{number}n[{first}-{size}]", path, domain or f"{IDS[number - 1]}-id")


def racks(*sizes):
    return [nvl(number, size) for number, size in enumerate(sizes, 1)]


def sizes_in(text):
    return text.partition("BlockSizes=")[2].split()[0]


def order(text):
    return " ".join(min(nodes).partition("n")[0] if nodes else "." for nodes in units(text).values())


@pytest.fixture
def sink(tmp_path):
    return ConfiguredSink(tmp_path, **BLOCK)


async def test_a_tray_with_a_clique_of_its_own_changes_no_size(sink):
    whole = await sink.write(*racks(18, 18, 18, 18))
    for _ in ("remembered", "afresh"):
        text = await sink.write(*racks(18, 17, 18, 18), nvl(2, domain="alone", first=18))
        assert (sizes_in(text), text) == ("18,36,72", whole.replace("r2n[1-18]", "r2n[1-17]"))
        assert sink.notes("in no block of topology default: r2n18; they run multi-node jobs only")
        sink.forget()
        sink.path.unlink()


@pytest.mark.parametrize(
    ("counts", "sizes", "blocks"),
    [
        ([18] * 7, "18,36,72", 8),
        ([17, 17, 18], "18,36", 4),
        ([36, *[18] * 10], "18,36,72,144", 16),
        ([1, 1, 1], "1,2", 4),
        ([18, *[1] * 15], "18", 1),
    ],
)
async def test_the_first_sizes_and_their_padding(sink, counts, sizes, blocks):
    text = await sink.write(*racks(*counts))
    assert (sizes_in(text), len(units(text)), len(max(units(text).values(), key=len))) == (sizes, blocks, max(counts))


@pytest.mark.parametrize("params", [{}, {"blockSizes": [18, 36, 72]}])
async def test_a_fragment_goes_last_and_never_comes_between_racks(sink, params):
    fragment = nvl(1, domain="0-fragment", first=16)
    first = await sink.write(*racks(15, 18, 18), fragment, params=params)
    assert (order(first), list(units(first).values())[3]) == ("r1 r2 r3 r1", set(fragment))
    grown = await sink.write(*racks(15, 18, 18, 18), fragment, params=params)
    assert order(grown) == "r1 r2 r3 r4 r1 . . ."
    assert units(first).items() <= units(grown).items()
    assert order(await sink.write(*racks(18, 18, 18, 18), params=params)) == "r1 r2 r3 r4"


@pytest.mark.parametrize("params", [{}, {"blockSizes": [18, 36, 72]}])
@pytest.mark.parametrize("winner", [None, "other"])
async def test_a_rack_that_splits_and_heals_leaves_no_gap(sink, params, winner):
    await sink.write(*racks(18, 18, 18), params=params)
    await sink.write(*racks(9, 18, 18), nvl(1, domain="other", first=10), params=params)
    await sink.write(nvl(1, domain=winner), nvl(2), nvl(3), params=params)
    text = await sink.write(nvl(1, domain=winner), nvl(2), nvl(3), nvl(4), params=params)
    assert sorted(map(sorted, (order(text).split()[:2], order(text).split()[2:]))) == [["r1", "r2"], ["r3", "r4"]]


async def test_a_block_follows_most_of_its_nodes_when_a_few_keep_the_old_id(sink):
    await sink.write(*racks(18, 18))
    text = await sink.write(*racks(2, 18), nvl(1, domain="new", first=3))
    assert [len(nodes) for nodes in units(text).values()] == [16, 18, 2, 0]


@pytest.mark.parametrize("stable", [None, False])
async def test_given_sizes_are_listed_in_the_fabrics_order(sink, stable):
    params = {"blockSizes": [18, 36]} | ({} if stable is None else {"stableBlocks": stable})
    assert order(await sink.write(*racks(18, 18, 18, 18), params=params)) == "r1 r2 r3 r4"


async def test_an_order_chosen_without_the_fabric_is_chosen_again_with_it(sink):
    blind = [rack(f"r{number}n[1-18]", "", f"{IDS[number - 1]}-id") for number in (1, 2, 3, 4)]
    first = await sink.write(*blind, unknown=Unknown(providers={"fabric": ("ufm",)}))
    text = await sink.write(*racks(18, 18, 18, 18))
    assert (order(first), order(text), units(text)) == ("r2 r4 r3 r1", "r1 r2 r3 r4", units(first))


async def requested(sink, *wiring, **params):
    await make_sink("slurm", sink.params | params, is_request=True).deliver(topology(*wiring))
    return sink.path.read_text()


@pytest.mark.parametrize("params", [{}, {"stableBlocks": False}, {"stableBlocks": True}])
@pytest.mark.parametrize("sizes", [[], [18, 36], [9, 18, 72]])
async def test_a_sink_and_a_request_write_the_same(sink, params, sizes):
    wiring, params = racks(18, 18, 18, 18), params | {"blockSizes": sizes}
    before = await requested(sink, *wiring, **params)
    assert await sink.write(*wiring, params=params) == before
    assert [path.name for path in sink.path.parent.iterdir()] == ["topology.conf"]


async def test_block_names_survive_a_spare_node_and_a_fragment(sink):
    params = {"blockSizes": [18], "blockName": {"nodeNameRegexp": r"^r(\d+)n", "format": "rack$1"}}
    spare = rack("spare7", "leaf01 spine01 core", "z-id")
    text = await sink.write(*racks(17, 16), spare, nvl(2, domain="0", first=17), params=params)
    assert {name: len(nodes) for name, nodes in units(text).items()} == {"rack1": 18, "rack2": 16, "block003": 2}
    assert sink.notes("spare7, r2n17, r2n18")


async def test_a_new_domain_id_is_written_without_a_reconfigure(sink, scontrol):
    params = {"reconfigure": True, "minReconfigureInterval": "0s"}
    await sink.write(nvl(1), nvl(2), params=params)
    assert "=fresh\n" in await sink.write(nvl(1, domain="fresh"), nvl(2), params=params)
    assert scontrol.count("reconfigure") == 1


@pytest.mark.parametrize("params", [{}, {"blockSizes": [18, 36, 72]}])
async def test_old_slurm_gets_a_covering_size_and_a_short_block_keeps_its_members(tmp_path, scontrol, params):
    sink, everyone = ConfiguredSink(tmp_path, **BLOCK, **params, slurmVersion="24.11"), "r[1-8]n[1-18]"
    scontrol.has_partitions(all=everyone)
    whole = await sink.write(*racks(*[18] * 7))
    assert (sizes_in(whole), len(units(whole))) == ("18,36,72,144", 7)
    sick = [*racks(15, *[18] * 6), nvl(1, 17, "pair", first=16)]
    assert await sink.write(*sick) == whole
    assert "scontrol update NodeName=r1n[16-18] State=DRAIN" in sink.plan.attention[0]
    scontrol.has_partitions(all=everyone, drained="r1n[16-18]")
    assert (await sink.write(*sick), sink.plan.attention) == (whole, [])
    assert await sink.write(*racks(*[18] * 7, 12)) == whole
    assert "r8n[1-12] are in no block" in sink.plan.attention[0]


async def test_old_slurm_lowers_the_base_at_a_first_write_and_raises_it_when_it_can(tmp_path):
    sink = ConfiguredSink(tmp_path, **BLOCK, slurmVersion="24.11")
    for counts, sizes in [([18, 18, 16], "16,32,64"), ([18, 18, 17], "17,34,68"), ([18, 18, 18], "18,36,72")]:
        assert sizes_in(await sink.write(*racks(*counts))) == sizes


def test_sizes_and_order_come_from_the_machines_and_not_from_the_workers():
    workers = topology(rack("w1", "leaf02 spine01 core", "a-id"), rack("w[2-3]", "leaf04 spine02 core", "b-id"))
    site = Site(unattended=True, machines=topology(*racks(18, 18, 18, 18)))
    text = render(workers, LayoutParams(**BLOCK), site).text
    assert (sizes_in(text), [len(nodes) for nodes in units(text).values()]) == ("18,36,72", [0, 1, 0, 2])


async def test_the_base_follows_todays_racks(sink):
    for counts, base in [([8, 8, 8], 8), ([7, 7, 5], 7), ([18, 7, 5], 18), ([10, 9, 9], 10)]:
        assert sizes_in(await sink.write(*racks(*counts))) == f"{base},{base * 2}"


async def test_an_order_that_pairs_racks_across_the_fabric_is_corrected_and_keeps_its_names(tmp_path):
    lines = [f"BlockName=b{number} Nodes=r{number}n[1-18]\n" for number in (2, 4, 3, 1)]
    sink = ConfiguredSink(tmp_path, f"{''.join(lines)}BlockSizes=18,36\n", **BLOCK)
    text = await sink.write(*racks(18, 18, 18, 18))
    assert (order(text), list(units(text)), sink.held) == ("r1 r2 r3 r4", ["b1", "b2", "b3", "b4"], "")


async def test_an_order_that_is_as_good_stays(tmp_path):
    lines = [f"BlockName=b{number} Nodes=r{number}n[1-18]\n" for number in (4, 3, 1, 2)]
    sink = ConfiguredSink(tmp_path, f"{''.join(lines)}BlockSizes=18,36,72\n", **BLOCK)
    assert (
        order(await sink.write(*racks(18, 18, 18, 18)))
        == order(await sink.write(*racks(18, 17, 18, 18)))
        == "r4 r3 r1 r2"
    )


async def test_half_built_racks_come_after_whole_ones(sink):
    assert order(await sink.write(*racks(18, 9, 18, 18, 18))) == "r1 r5 r3 r4 r2 . . ."


@pytest.mark.parametrize("version", [(24, 11), (26, 5)])
@pytest.mark.parametrize("sizes", [(), (2,), (2, 8), (1, 2, 4), (6, 12)])
@pytest.mark.parametrize("stable", [None, False])
def test_any_upheaval_gives_a_loadable_file_with_no_node_twice_and_then_settles(sizes, version, stable):
    chance, written, cache = random.Random(3), {}, RenderCache()
    params = LayoutParams(**BLOCK, block_sizes=sizes, stable_blocks=stable)
    options = {"version": version, "unattended": True, "cache": cache}
    for _ in range(40):
        wiring = random_topology(chance, sub_domains=chance.random() < 0.3)
        try:
            result = render(wiring, params, Site(written=written, **options))
        except InputError as error:
            assert (version, bool(sizes), "below the base size" in str(error)) == ((24, 11), True, True)
            continue
        written, blocks = result.written, result.layout.entries[0].shape.blocks
        listed = {name: block.domain for block in blocks for name in block.nodes}
        assert len(listed) == sum(len(block.nodes) for block in blocks)
        if version == (26, 5):
            assert all(wiring.nodes[name].domain == domain for name, domain in listed.items())
            left_out = {name: node.domain for name, node in wiring.nodes.items() if node.domain and name not in listed}
            assert len(left_out) == len(set(left_out.values()))
            again = render(wiring, params, Site(written=written, **options))
            assert (again.text, again.written) == (result.text, written)


async def test_a_pools_domain_size_is_the_base_while_no_rack_is_whole(sink):
    wiring = racks(8, 8, 8, 8)
    pool = Pool("gb200", frozenset().union(*wiring), 18)
    assert (sizes_in(await sink.write(*wiring)), sink.held) == ("8,16,32", "")
    assert sizes_in(await sink.write(*wiring, pools=(pool,))) == "18,36,72"
    assert "new parameters" in sink.held


async def test_a_failed_tray_moves_no_rack_even_if_a_whole_one_is_to_spare(sink):
    wiring = [rack(f"r{number}n[1-18]", "leaf", f"d{number}") for number in range(1, 6)]
    whole = await sink.write(*wiring)
    assert await sink.write(rack("r1n[1-17]", "leaf", "d1"), *wiring[1:]) == whole.replace("r1n[1-18]", "r1n[1-17]")


@pytest.mark.parametrize(("sizes", "is_rewritten"), [("6,12,24", False), ("6", True)])
async def test_an_upgrade_rewrites_the_file_only_if_jobs_gain(tmp_path, sizes, is_rewritten):
    def racks(count, *extra):
        paths = [f"leaf{n // 2} spine{n // 4} core" for n in range(count)]
        return [*(rack(f"r{n}n[1-6]", path, f"d{n}") for n, path in enumerate(paths)), *extra]

    # With one size, a job of two racks takes any two. Here neighbours in the file share no leaf.
    order = [0, 2, 1, 3, 4, 6, 5, 7, 8] if is_rewritten else range(9)
    blocks = "".join(f"# rack{n}=d{n}\nBlockName=rack{n} Nodes=r{n}n[1-6]\n" for n in order)
    old = f"{banner('topology/block')}{blocks}BlockName=x\nBlockName=y\nBlockName=z\nBlockSizes={sizes}\n"
    sink = ConfiguredSink(tmp_path, existing=old, plugin="topology/block")
    # 0.2.0 remembered its blocks, and no digest of its parameters.
    memo = Memo({"default": Written(Section("default"))})
    await sink.store.memory("sink", "slurm").remember(Record(str(sink.path), memo))

    assert (await sink.write(*racks(9)) != old) == is_rewritten
    assert (await sink.write(*racks(9)) != old) == is_rewritten
    changed = await sink.write(*racks(8, rack("r8n[1-5]", "leaf4 spine2 core", "d8")))
    assert "BlockName=rack8 Nodes=r8n[1-5]\n" in changed
    assert (changed.endswith("BlockSizes=6,12,24,48\n"), sink.held) == (True, "")
