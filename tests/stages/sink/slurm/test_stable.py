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
from tests.support.slurm import rack, topology, units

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
async def test_a_block_that_stays_is_never_renamed(tmp_path, params, divided, remembers):
    site, chance, present, before = Writer(tmp_path, remembers, **params), random.Random(4), {3, 7, 20}, []
    for _ in range(40):
        present = present ^ set(chance.sample(range(30), chance.randint(1, 3))) or {0}
        racks = [numbered_rack(number, divided) for number in present]
        blocks, hosts = await site.write(*racks), {name for nodes in racks for name in nodes}
        assert sorted(name for _, nodes in blocks for name in nodes) == sorted(hosts)
        assert all((name, nodes) in blocks for name, nodes in before if nodes & hosts)
        assert all(len({name.split("n")[0] for name in nodes}) <= 1 for _, nodes in blocks)
        if params.get("blockSizes") == [4, 8, 32]:
            assert len(blocks) % 8 == 0
        before = blocks
    assert await site.write(*racks) == before
    assert not (remembers and site.plan.changes)


async def test_endless_replacement_does_not_grow_the_file(tmp_path):
    site = Writer(tmp_path, **BLOCK)
    for step in range(60):
        blocks = await site.write(*(simple(f"r{number}n") for number in range(step, step + 4)))
    assert len(owners(blocks).rstrip(".")) <= 10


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
    assert dict(await site.write(simple("a"), simple("b"), simple("c"))) == dict(first)


async def test_a_file_that_cannot_be_adopted_gives_a_warning(tmp_path):
    site = Writer(tmp_path, **BLOCK)
    site.path.write_text("BlockName=east Nodes=a[1-\n")
    assert await site.write(simple("a")) == [("block001", {"a1", "a2"})]
    assert "numbered afresh" in site.plan.warnings[0]


async def test_a_rack_that_leaves_leaves_no_gap_and_gets_its_name_back(tmp_path):
    site = Writer(tmp_path, **BLOCK)
    site.path.write_text("".join(f"BlockName=rack-{name} Nodes={name}[1-2]\n" for name in "abcd"))
    a, b, c, d = simple("a"), simple("b"), simple("c", "s2"), simple("d", "s2")
    first = await site.write(a, b, c, d)
    assert owners(await site.write(a, c, d)) == "cda."
    assert dict(await site.write(a, b, c, d)) == dict(first)


async def test_a_domain_that_is_cut_anew_moves_few_nodes(tmp_path):
    site = Writer(tmp_path, **BLOCK, blockSizes=[2])
    await site.write(rack("b[2-5]", "", "b"))
    assert [nodes for _, nodes in await site.write(rack("b[1-5]", "", "b"))] == [{"b2", "b3"}, {"b4", "b5"}, {"b1"}]


def test_a_block_that_a_dynamic_node_names_stays_empty_at_the_end():
    params = LayoutParams(**BLOCK)
    written = render(topology(simple("a"), simple("b"), simple("c")), params, Site(unattended=True)).written
    site = Site(unattended=True, written=written, named_units=frozenset({"block001"}))
    found = units(render(topology(simple("b"), simple("c")), params, site).text)
    assert (list(found)[:3], found["block001"]) == (["block002", "block003", "block001"], set())
