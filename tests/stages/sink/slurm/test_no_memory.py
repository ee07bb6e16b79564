"""After any history, the blocks serve jobs as well as those of a fresh start on the same hardware."""

import random

import pytest

from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.params import LayoutParams
from stages.sink.slurm.placement import placer
from stages.sink.slurm.render import render
from tests.support.slurm import rack, topology

SETTINGS = [(), (), (), (4,), (6,), (6, 12), (6, 24), (3, 6, 12)]


def hardware(chance, racks, homes):
    """Racks of six arrive whole or half built, lose trays and leave. A leaf has up to three of them."""
    number = chance.randrange(14)
    if chance.random() < 0.2 and len(racks) > 1:
        racks.pop(number, None)
    else:
        racks[number] = chance.choice([6, 6, 6, 6, 5, 3, 1])
        homes.setdefault(number, chance.randrange(6))
    paths = {number: f"leaf{homes[number]} spine{homes[number] // 3} core" for number in racks}
    return topology(*(rack(f"r{n}n[1-{size}]", paths[n], f"{n * 5 % 14}-id") for n, size in racks.items()))


def crossings(blocks, wiring, width):
    """For leaves and for spines, how many the aligned runs of that width have between them."""
    runs = [
        {wiring.nodes[host].path for block in blocks[at : at + width] for host in block.nodes}
        for at in range(0, len(blocks), width)
    ]
    return [sum(len({path[tier] for path in run}) - 1 for run in runs if run) for tier in (0, 1)]


@pytest.mark.parametrize("seed", range(8))
def test_history_leaves_no_trace_that_a_job_could_feel(seed):
    chance, racks, homes, written, cache = random.Random(seed), {}, {}, {}, RenderCache()
    for _ in range(60):
        wiring = hardware(chance, racks, homes)
        params = LayoutParams(plugin="topology/block", block_sizes=chance.choice(SETTINGS))
        lived = render(wiring, params, Site(unattended=True, written=written, cache=cache))
        fresh, written = render(wiring, params, Site(unattended=True)), lived.written
        own, other = (one.layout.entries[0].shape for one in (lived, fresh))
        story = f"{lived.text}\n{fresh.text}"
        assert own.sizes == other.sizes, story
        shares = [
            sorted((block.domain, len(block.nodes)) for block in one.blocks if block.nodes) for one in (own, other)
        ]
        assert shares[0] == shares[1], story
        for width in (size // own.sizes[0] for size in own.sizes):
            assert all(map(int.__le__, *(crossings(one.blocks, wiring, width) for one in (own, other)))), story
        placers = [placer(one.sections[0], wiring.nodes) for one in (lived, fresh)]
        assert all(placers[0].take(size) for size in range(1, 85) if placers[1].take(size)), story
