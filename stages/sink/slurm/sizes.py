"""Block sizes for a topology that gives none."""

from collections.abc import Collection, Sequence

from stages.sink.slurm.blocks import MAX_LEVELS, blocks_for
from stages.sink.slurm.domains import Domains
from stages.sink.slurm.layout import Block


def doubling_sizes(base: int, blocks: int) -> list[int]:
    return [base << level for level in range(min(blocks.bit_length(), MAX_LEVELS))]


def usual_size(counts: Collection[int]) -> int:
    """The largest size that a tenth of the domains have or exceed. Racks lose nodes, but they do not gain them."""
    return sorted(counts, reverse=True)[(len(counts) - 1) // 10]


def next_base(counts: Collection[int], fresh: int, remembered: int) -> int:
    """A new base changes what every job may have, so the old one stays until it plainly no longer fits."""
    is_outgrown = sorted(counts)[(len(counts) - 1) // 2] > remembered
    return fresh if is_outgrown or max(counts) * 2 <= remembered else remembered


def sub_domain_sizes(domains: Domains, base: int) -> list[int]:
    """The base, and enough of it for the largest domain."""
    largest = max(len(domain.hosts) for domain in domains.values())
    return sorted({base, base * min(blocks_for(largest, base), 1 << MAX_LEVELS - 1)})


def covering_size(sizes: Sequence[int], blocks: int) -> list[int]:
    """A further size that holds all blocks, if some would otherwise lie beyond the last whole one of the top size."""
    width, top = blocks_for(blocks, 1), sizes[-1] // sizes[0]
    return [sizes[0] * width] if blocks % top and top < width < 1 << MAX_LEVELS else []


def refusing_sizes(blocks: Sequence[Block], sizes: Sequence[int]) -> list[int]:
    """The sizes at which the fullest blocks hold a job that no aligned run of blocks holds."""
    counts = [min(len(block.nodes), sizes[0]) for block in blocks]
    fullest = sorted(counts, reverse=True)
    return [
        size
        for size in sizes
        if (width := size // sizes[0])
        and max(sum(counts[start : start + width]) for start in range(0, len(counts), width)) < sum(fullest[:width])
    ]
