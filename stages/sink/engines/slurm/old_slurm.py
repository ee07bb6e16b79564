"""Fits blocks to the releases before 25.05, which die of a block that is empty or below the base size."""

from collections.abc import Sequence

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.text import quoted
from stages.sink.engines.slurm.layout import Block, Blocks
from stages.sink.engines.slurm.version import SHORT_UNITS_SINCE, Version, release


def without_short_blocks(shape: Blocks, version: Version, *, explicit_sizes: bool) -> tuple[Blocks, list[str]]:
    """The nearest layout that loads, with every node still in it, and warnings of what was given up."""
    base = shape.sizes[0]
    kept = _folded(shape.blocks, base)
    blocks, positions = list(kept.values()), list(kept)
    smallest = min(blocks, key=lambda block: len(block.nodes))
    sizes = [size for size in shape.sizes if _still_aligned(positions, size // base)]
    if (count := len(smallest.nodes)) < base:
        if explicit_sizes:
            raise InputError(
                f"{release(version)} cannot load a block below the base size of {base}, and domain "
                f"{quoted(smallest.domain)} has only {count}; start blockSizes at {count} or less, leave blockSizes "
                f"out, or upgrade to {release(SHORT_UNITS_SINCE)}"
            )
        sizes = [count]
    warnings = []
    if len(blocks) < sum(bool(block.nodes) for block in shape.blocks):
        warnings.append(f"{release(version)} allows no short blocks, so each has joined another block of its domain")
    if sizes != list(shape.sizes):
        wanted, written = (",".join(map(str, listed)) for listed in (shape.sizes, sizes))
        warnings.append(f"{release(version)} allows no empty or short blocks, so BlockSizes is {written}, not {wanted}")
    return Blocks(blocks, sizes), warnings


def _folded(blocks: Sequence[Block], base: int) -> dict[int, Block]:
    """By position, the blocks that are left once each short one has joined a neighbour in its domain."""
    kept: dict[int, Block] = {}
    latest: dict[str, int] = {}
    for position, block in enumerate(blocks):
        # Guarantee 6: an empty block is fatal to these releases.
        if not block.nodes:
            continue
        before = kept[latest[block.domain]] if block.domain in latest else None
        if before and min(len(before.nodes), len(block.nodes)) < base:
            group = block.group if block.group == before.group else block.domain
            kept[latest[block.domain]] = replace(before, nodes=[*before.nodes, *block.nodes], group=group)
        else:
            kept[position], latest[block.domain] = block, position
    return kept


def _still_aligned(positions: Sequence[int], width: int) -> bool:
    """Whether, with the gaps closed, each run of `width` blocks holds only blocks that shared a run before."""
    return all(old // width == positions[new - new % width] // width for new, old in enumerate(positions))
