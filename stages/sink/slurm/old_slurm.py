"""Fits blocks to the releases before 25.05, which die of a block that is empty or below the base size."""

from collections import Counter
from collections.abc import Container, Sequence

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.slurm_topology import Section
from pipeline.model.hostlist import compress, expand
from pipeline.text import quoted
from stages.sink.slurm.blocks import MAX_LEVELS, blocks_for
from stages.sink.slurm.domains import merged
from stages.sink.slurm.inputs import Remarks, Site
from stages.sink.slurm.layout import Block, Blocks
from stages.sink.slurm.version import SHORT_UNITS_SINCE, Version, release


def with_former_members(
    blocks: Sequence[Block], before: Section, base: int, known: Container[str], site: Site, remarks: Remarks
) -> list[Block]:
    """A block that would fall below the base keeps the nodes that it had before, if they are `known` to Slurm."""
    blocks, lists = list(blocks), {unit.name: unit.nodes or "" for unit in before.blocks}
    settled = {host for block in blocks if len(block.nodes) >= base for host in block.nodes}
    borrowed: set[str] = set()
    for position, block in enumerate(blocks):
        if len(block.nodes) >= base or not block.group:
            continue
        former = {host for host in expand(lists.get(block.name, "")) if host in known}
        if len(hosts := former.union(block.nodes) - settled) >= base:
            blocks[position] = replace(block, nodes=merged([hosts]))
            borrowed |= hosts.difference(block.nodes)
            settled |= hosts
    for position, block in enumerate(blocks):
        if len(block.nodes) < base and not settled.isdisjoint(block.nodes):
            rest = tuple(host for host in block.nodes if host not in settled)
            blocks[position] = replace(block, nodes=rest) if rest else Block(block.name)
    if borrowed:
        cause = f"{release(site.version)} cannot load a block of under {base} nodes"
        if in_service := compress(borrowed - site.drained):
            remarks.attention.append(
                f"{in_service} left their accelerator domain but stay in its block, as {cause}; drain them with "
                f"scontrol update NodeName={in_service} State=DRAIN Reason=topology"
            )
        else:
            remarks.warnings.append(f"the drained nodes {compress(borrowed)} stay in their block, as {cause}")
    return blocks


def without_short_domains(blocks: list[Block], base: int, site: Site, remarks: Remarks) -> list[Block]:
    """Empty the blocks of domains that cannot reach the base, since a lower base would scatter every job."""
    sizes: Counter[str] = Counter()
    for block in blocks:
        sizes[block.domain] += len(block.nodes)
    hosts = {host for block in blocks if sizes[block.domain] < base for host in block.nodes}
    if not hosts or max(sizes.values()) < base:
        return blocks
    (remarks.warnings if hosts <= site.drained else remarks.attention).append(
        f"{compress(hosts)} are in no block, as {release(site.version)} cannot load one of under {base} nodes; "
        f"complete their domain, start blockSizes lower, or upgrade to {release(SHORT_UNITS_SINCE)}"
    )
    return [Block(block.name) if sizes[block.domain] < base else block for block in blocks]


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
        # An empty block is fatal to these releases.
        if not block.nodes:
            continue
        before = kept[latest[block.domain]] if block.domain in latest else None
        if before and min(len(before.nodes), len(block.nodes)) < base:
            group = block.group if block.group == before.group else block.domain
            kept[latest[block.domain]] = replace(before, nodes=merged([before.nodes, block.nodes]), group=group)
        else:
            kept[position], latest[block.domain] = block, position
    return kept


def _still_aligned(positions: Sequence[int], width: int) -> bool:
    """Whether, with the gaps closed, each run of `width` blocks holds only blocks that shared a run before."""
    return all(old // width == positions[new - new % width] // width for new, old in enumerate(positions))


def covering_size(sizes: Sequence[int], blocks: int) -> list[int]:
    """In place of padding: a further size that holds all blocks, if some lie beyond the last whole top one."""
    width, top = blocks_for(blocks, 1), sizes[-1] // sizes[0]
    return [sizes[0] * width] if blocks % top and top < width < 1 << MAX_LEVELS else []
