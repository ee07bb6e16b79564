"""Spells a layout as topology.conf."""

from collections.abc import Iterator

from pipeline.hostlist import compress
from pipeline.text import one_line
from stages.sink.engines.slurm.layout import Blocks, Layout, Tree

_RULE = "#" * 72


def banner(plugin: str) -> str:
    """What a file starts with. Nothing in it may vary between runs."""
    words = f"# The cluster's wiring, for {plugin}.\n# Written by topocast, which undoes edits made here."
    return f"\n{_RULE}\n{words}\n{_RULE}\n"


def spell(layout: Layout) -> str:
    shape = layout.entries[0].shape
    assert shape, "only topology.yaml has flat topologies"
    return "".join(_tree_lines(shape) if isinstance(shape, Tree) else _block_lines(shape))


def _tree_lines(tree: Tree) -> Iterator[str]:
    for switch in tree.switches:
        if switch.renamed_from:
            yield _comment(switch.name, switch.renamed_from)
        members = f"Switches={compress(switch.children)}" if switch.children else f"Nodes={compress(switch.nodes)}"
        yield f"SwitchName={switch.name} {members}\n"


def _block_lines(shape: Blocks) -> Iterator[str]:
    for block in shape.blocks:
        if block.nodes:
            yield f"{_comment(block.name, block.group)}BlockName={block.name} Nodes={compress(block.nodes)}\n"
        else:
            yield f"BlockName={block.name}\n"
    yield f"BlockSizes={','.join(map(str, shape.sizes))}\n"


def _comment(name: str, origin: str) -> str:
    # In Slurm's files a final backslash joins two lines.
    origin = one_line(origin.replace("\\", "\\x5c"))
    return f"# {name}={origin}\n"
