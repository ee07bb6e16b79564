"""An entry is dated by when its cause began, whether or not anybody was looking."""

import anyio
import pytest

from tests.support.scripted import findings

LEAVES = {f"n{number}": "leaf" for number in range(4)}


def fill_the_disk(site):
    site.disk.is_full, site.provider.answer = True, findings(LEAVES | {"n0": "other"})


def add_an_unknown_key(site):
    site.configure(colour="blue")


def add_a_node_that_no_scan_sees(site):
    site.slurm.nodes.append(f"n{len(site.slurm.nodes)}")


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("state-failing", fill_the_disk),
        ("config-unknown-key", add_an_unknown_key),
        ("nodes-unplaced", add_a_node_that_no_scan_sees),
    ],
)
async def test_since_is_when_it_began_and_not_when_status_was_first_read(site, kind, cause):
    await site.start(findings(LEAVES), slurm=LEAVES, wait=100)
    began = site.clock.now()
    cause(site)
    site.notify("changed")
    await anyio.sleep(600)
    assert 0 <= (await site.look()).attention[kind]["since"] - began < 5


async def test_since_stays_while_the_same_trouble_grows(site):
    await site.start(findings(LEAVES), slurm=LEAVES)
    entries = []
    for _ in range(2):
        add_a_node_that_no_scan_sees(site)
        entries.append((await site.rescan()).attention["nodes-unplaced"])
        await anyio.sleep(100)
    assert (entries[0]["since"], "2 GPU nodes" in entries[1]["message"]) == (entries[1]["since"], True)


async def test_since_starts_afresh_when_the_trouble_ended_and_came_back_unobserved(site):
    await site.start(findings(LEAVES), slurm=[*LEAVES, "n4"])
    assert "nodes-unplaced" in (await site.look()).attention
    for nodes in (list(LEAVES), [*LEAVES, "n4"]):
        began, site.slurm.nodes = site.clock.now(), nodes
        site.notify("changed")
        await anyio.sleep(100)
    assert 0 <= (await site.look()).attention["nodes-unplaced"]["since"] - began < 5
