"""What an operator should know about the order of the blocks."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from pipeline.model.facet import SwitchPath
from pipeline.text import some
from stages.sink.slurm.domains import tree_order
from stages.sink.slurm.layout import Block

RENUMBER = "to renumber the blocks in the fabric's order, run once with stableBlocks: false"


def note_on_splits(blocks: Sequence[Block]) -> list[str]:
    runs = Counter(domain for domain, _ in groupby(block.domain for block in blocks if block.nodes))
    split = [domain for domain, count in runs.items() if count > 1]
    return [f"these domains outgrew their place, so their blocks are apart: {some(split)}; {RENUMBER}"] if split else []


def note_on_order(paths: tuple[SwitchPath, ...], sizes: tuple[int, ...]) -> list[str]:
    """`paths` has the switches above each block, and nothing for an empty one."""
    ordered = iter(sorted(filter(None, paths), key=tree_order))
    best = [path and next(ordered) for path in paths]
    for size in sizes[1:]:
        if _switches_crossed(paths, size // sizes[0]) > _switches_crossed(best, size // sizes[0]):
            return [
                f"the order of the blocks pairs them across the fabric, which spreads jobs of {size} nodes; {RENUMBER}"
            ]
    return []


def _switches_crossed(paths: Sequence[SwitchPath], width: int) -> int:
    return sum(len(set[str]().union(*paths[start : start + width])) for start in range(0, len(paths), width))
