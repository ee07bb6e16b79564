import random

import pytest
import yaml

from pipeline.model.hostlist import expand
from pipeline.state.backend import FileBackend
from pipeline.state.store import StateStore
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.params import LayoutParams
from stages.sink.slurm.render import render
from tests.support.components import make_sink
from tests.support.kube import deliver
from tests.support.slurm import rack, random_topology, topology, units

BLOCK = {"plugin": "topology/block"}


class Writer:
    """Every write is made by a new engine, from the state file."""

    def __init__(self, folder, remembers=True, **params):
        self.folder, self.remembers = folder, remembers
        self.path = folder / ("topology.yaml" if "topologies" in params else "topology.conf")
        self.params = {"topologyConfigPath": str(self.path), "stableBlocks": True, "slurmVersion": "26.05"} | params

    async def write(self, *racks, **params):
        store = StateStore(FileBackend(self.folder / "state.json") if self.remembers else None)
        await store.load()
        self.plan = await deliver(make_sink("slurm", self.params | params, store=store), topology(*racks))
        if self.path.suffix == ".conf":
            return list(units(self.path.read_text()).items())
        blocks = yaml.safe_load(self.path.read_text())[0]["block"]["blocks"]
        return [(block["block"], set(expand(block.get("nodes", "")))) for block in blocks]


def simple(name, spine="s1", hosts=2):
    return rack(f"{name}[1-{hosts}]", f"leaf-{name} {spine} core", name)


def owners(blocks):
    return "".join(min(nodes)[0] if nodes else "." for _, nodes in blocks)


def numbered_rack(number, divided):
    path, size = f"leaf{number} spine{number % 3} core", 4 + number % 4
    if not divided:
        return rack(f"r{number}n[1-{size}]", path, f"d{number}")
    first = rack(f"r{number}n[1-2]", path, f"d{number}", "x")
    return first | rack(f"r{number}n[3-{size}]", path, f"d{number}", "y" if number % 2 else None)


@pytest.mark.parametrize(
    ("params", "divided", "remembers"),
    [
        (BLOCK, False, True),
        (BLOCK, False, False),
        (BLOCK | {"blockSizes": [4]}, False, True),
        (BLOCK | {"blockSizes": [4, 8, 32]}, False, True),
        (BLOCK | {"blockSizes": [4, 8, 32]}, False, False),
        (BLOCK | {"blockSizes": [4, 16]}, True, True),
        (BLOCK | {"blockName": {"nodeNameRegexp": r"r(\d+)", "format": "rack$1"}}, False, True),
        ({"topologies": {"t": BLOCK | {"nodes": ["r[0-29]n[1-7]"]}}}, False, True),
        ({"topologies": {"t": BLOCK | {"nodes": ["r[0-29]n[1-7]"], "blockSizes": [2, 8]}}}, True, False),
    ],
)
async def test_a_block_that_stays_is_never_renamed_or_moved(tmp_path, params, divided, remembers):
    site, chance, present, before = Writer(tmp_path, remembers, **params), random.Random(4), {3, 7, 20}, []
    for _ in range(100):
        present = present ^ set(chance.sample(range(30), chance.randint(1, 3))) or {0}
        racks = [numbered_rack(number, divided) for number in present]
        blocks, hosts = await site.write(*racks), {name for nodes in racks for name in nodes}
        assert sorted(name for _, nodes in blocks for name in nodes) == sorted(hosts)
        assert all(blocks[place] == (name, nodes) for place, (name, nodes) in enumerate(before) if nodes & hosts)
        assert all(len({name.split("n")[0] for name in nodes}) <= 1 for _, nodes in blocks)
        if params.get("blockSizes") == [4, 8, 32]:
            assert len(blocks) % 8 == 0
        before = blocks
    assert await site.write(*racks) == before
    assert not (remembers and site.plan.changes)


async def test_an_emptied_block_waits_for_its_rack_and_a_newcomer_joins_its_neighbours(tmp_path):
    site = Writer(tmp_path, **BLOCK)
    a, b, c, d, e = simple("a"), simple("b"), simple("c", "s2"), simple("d", "s2"), simple("e", "s2")
    first = await site.write(a, b, c, d)
    assert owners(await site.write(a, c, d)) == "a.cd"
    assert owners(await site.write(a, c, d, e)) == "a.cde..."
    assert (await site.write(a, b, c, d, e))[:4] == first
    assert owners(await site.write(a, c, d, e, simple("f"))) == "afcde..."
    arrivals = [simple("g", "s0"), simple("h", "s2"), simple("i", "s3"), simple("j", "s0")]
    assert owners(await site.write(a, c, d, e, simple("f"), *arrivals)) == "afcdehgji......."


async def test_endless_replacement_does_not_grow_the_file(tmp_path):
    site = Writer(tmp_path, **BLOCK)
    for step in range(60):
        blocks = await site.write(*(simple(f"r{number}n") for number in range(step, step + 4)))
    assert len(owners(blocks).rstrip(".")) <= 10


async def test_a_new_domain_is_aligned_and_hosts_stay_in_their_block(tmp_path):
    site = Writer(tmp_path, **BLOCK, blockSizes=[2, 4, 16])
    first = await site.write(simple("b", hosts=4), simple("c", hosts=2))
    assert owners(first) == "bbc....."
    fewer = rack("b[2-4]", "leaf-b s1 core", "b")
    blocks = await site.write(simple("a", hosts=3), fewer, simple("c", hosts=3))
    assert owners(blocks) == "bbccaa.."
    assert blocks[:2] == [("block001", {"b2"}), first[1]]
    assert owners(await site.write(simple("a", hosts=3), fewer, simple("c", hosts=5))) == "bbccaa..c......."
    assert "outgrew their place" in site.plan.warnings[0]


async def test_a_domain_with_a_new_id_keeps_its_block(tmp_path):
    site = Writer(tmp_path, **BLOCK)
    first = await site.write(simple("a"), simple("b"))
    assert await site.write(rack("a[1-2]", "leaf-a s1 core", "z"), simple("b")) == first


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_existing_files_numbering_is_adopted(tmp_path, encoding):
    site = Writer(tmp_path, **BLOCK)
    lines = ["# by hand", "blockname=east \\", "  nodes=c1,c2  # rack c", "", 'BlockName="block002" Nodes=b[1-2] ']
    site.path.write_text("\r\n".join(lines), encoding)
    blocks = await site.write(simple("a"), simple("b"), simple("c"))
    assert ([name for name, _ in blocks], owners(blocks)) == (["east", "block002", "block003", "block004"], "cba.")


async def test_numbering_adopted_without_a_write_outlives_the_file(tmp_path):
    site, racks = Writer(tmp_path, **BLOCK), (simple("b"), simple("c"))
    first = await site.write(*racks, stableBlocks=False)
    inode = site.path.stat().st_ino
    await site.write(*racks)
    assert site.path.stat().st_ino == inode
    site.path.unlink()
    assert (await site.write(simple("a"), *racks))[:2] == first


async def test_old_slurm_drops_an_emptied_block_and_keeps_the_names(tmp_path):
    site = Writer(tmp_path, **BLOCK, slurmVersion="24.11")
    first = await site.write(simple("a"), simple("b"), simple("c"))
    assert await site.write(simple("a"), simple("c")) == [first[0], first[2]]
    assert await site.write(simple("a"), simple("b"), simple("c")) == first


@pytest.mark.parametrize("version", [(24, 11), (26, 5)])
@pytest.mark.parametrize("sizes", [(), (2,), (2, 8), (1, 2, 4)])
def test_any_upheaval_lists_each_host_once_with_its_own_domain_and_then_settles(sizes, version):
    chance, numbering = random.Random(2), {}
    params = LayoutParams(plugin="topology/block", block_sizes=sizes, stable_blocks=True)
    for _ in range(150):
        wiring = random_topology(chance, sub_domains=chance.random() < 0.5)
        result = render(wiring, params, Site(version=version, numbering=numbering))
        numbering, blocks = result.numbering, result.layout.entries[0].shape.blocks
        listed = sorted((name, block.domain) for block in blocks for name in block.nodes)
        assert listed == sorted((name, node.domain) for name, node in wiring.nodes.items() if node.domain)
        again = render(wiring, params, Site(version=version, numbering=numbering))
        assert (again.text, again.numbering) == (result.text, numbering)


async def test_a_file_that_cannot_be_adopted_gives_a_warning(tmp_path):
    site = Writer(tmp_path, **BLOCK)
    site.path.write_text("BlockName=east Nodes=a[1-\n")
    assert await site.write(simple("a")) == [("block001", {"a1", "a2"})]
    assert "numbered afresh" in site.plan.warnings[0]
