"""Spells a layout as topology.conf or topology.yaml."""

import re
from collections.abc import Iterator, Sequence

from pipeline.formats.slurm_topology import Section
from pipeline.model.hostlist import compress, expand
from pipeline.text import one_line
from stages.sink.slurm.cache import NO_CACHE, RenderCache
from stages.sink.slurm.layout import Block, Blocks, Entry, Layout, Switch, Tree

_RULE = "#" * 72
_SIGNATURE = "# Written by topocast, which undoes edits made here."
_KEPT = "# Kept from the adopted file, as topocast has not placed them: "
# Ours or Topograph's: a blank line and four lines of comment, ruled above and below.
_BANNER = re.compile(rb"\n#{9,}\n(?:#.*\n){2}#{9,}\n").match
# What a YAML reader, of version 1.1 or 1.2, takes for a boolean, null, number or date.
_TYPED = re.compile(
    r"y|n|yes|no|on|off|true|false|null|0[xob][0-9a-f_]+|[0-9][0-9_]*(\.[0-9_]*)?(e[-+]?[0-9]+)?|[0-9]{4}(-[0-9]{1,2}){2}",
    re.IGNORECASE,
).fullmatch
_PLAIN = re.compile(r"\w[\w.+/@,\[\]-]*").fullmatch


def banner(plugin: str) -> str:
    """What a file starts with. Nothing in it may vary between runs."""
    words = f"# The cluster's wiring, for {plugin}.\n{_SIGNATURE}"
    return f"\n{_RULE}\n{words}\n{_RULE}\n"


def without_banner(content: bytes) -> bytes:
    return content[found.end() :] if (found := _BANNER(content)) else content


def has_banner(content: bytes) -> bool:
    return bool(_BANNER(content))


def is_ours(content: bytes) -> bool:
    return bool((found := _BANNER(content)) and _SIGNATURE.encode() in found[0])


def kept_comment(*hostlists: str) -> str:
    """Lets a sink that has lost its memory tell these nodes from those that have left the cluster."""
    return f"{_KEPT}{compress(expand(hostlists))}\n" if hostlists else ""


def kept_in(text: str) -> str:
    return text.partition(f"\n{_KEPT}")[2].partition("\n")[0]


def spell(layout: Layout, cache: RenderCache) -> str:
    if layout.is_yaml:
        return "".join("".join(_yaml_lines(entry, cache)) for entry in layout.entries)
    shape = layout.entries[0].shape
    assert shape, "only topology.yaml has flat topologies"
    if isinstance(shape, Tree):
        return "".join(cache.map(_switch_lines, shape.switches))
    return f"{''.join(cache.map(_block_lines, shape.blocks))}BlockSizes={','.join(map(str, shape.sizes))}\n"


def _switch_lines(switch: Switch) -> str:
    comment = _comment(switch.name, switch.renamed_from) if switch.renamed_from else ""
    return f"{comment}SwitchName={switch.name}{_field('Switches', switch.children)}{_field('Nodes', switch.nodes)}\n"


def _block_lines(block: Block) -> str:
    comment = _comment(block.name, block.group) if block.group else ""
    return f"{comment}BlockName={block.name}{_field('Nodes', block.nodes)}\n"


def _field(key: str, names: Sequence[str]) -> str:
    # Slurm takes a missing key for "none", and dies of an empty value.
    return f" {key}={compress(names)}" if names else ""


def _comment(name: str, origin: str) -> str:
    # In Slurm's files a final backslash joins two lines.
    origin = one_line(origin.replace("\\", "\\x5c"))
    return f"# {name}={origin}\n"


def _kept_item(section: Section, *, is_default: bool) -> str:
    if not section.text:
        switches = [
            Switch(u.name, tuple(expand(u.children or "")), tuple(expand(u.nodes or ""))) for u in section.switches
        ]
        blocks = [Block(unit.name, tuple(expand(unit.nodes or ""))) for unit in section.blocks]
        shape = Tree(switches) if switches else Blocks(blocks, section.sizes) if blocks else None
        return "".join(_yaml_lines(Entry(section.name, shape, is_default), NO_CACHE))
    if is_default == section.cluster_default:
        return section.text
    rest = re.sub(r"(?m)^  cluster_default:.*\n", "", section.text)
    first, is_on_first_line = re.subn(r"\A(- cluster_default:).*", rf"\1 {str(is_default).lower()}", rest)
    return first if is_on_first_line else f"{rest}  cluster_default: {str(is_default).lower()}\n"


def _yaml_lines(entry: Entry, cache: RenderCache) -> Iterator[str]:
    if entry.kept:
        yield _kept_item(entry.kept, is_default=entry.cluster_default)
        return
    yield f"- topology: {_scalar(entry.name)}\n  cluster_default: {str(entry.cluster_default).lower()}\n"
    if isinstance(shape := entry.shape, Tree):
        yield "  tree:\n    switches:\n"
        yield from cache.map(_switch_item, shape.switches)
    elif shape:
        yield "  block:\n    block_sizes:\n"
        yield from (f"        - {size}\n" for size in shape.sizes)
        yield "    blocks:\n"
        yield from cache.map(_block_item, shape.blocks)
    else:
        yield "  flat: true\n"


def _switch_item(switch: Switch) -> str:
    return _item("switch", switch.name, children=switch.children, nodes=switch.nodes)


def _block_item(block: Block) -> str:
    return _item("block", block.name, nodes=block.nodes)


def _item(kind: str, name: str, **lists: Sequence[str]) -> str:
    fields = (f"          {key}: {_scalar(compress(names))}\n" for key, names in lists.items() if names)
    return f"        - {kind}: {_scalar(name)}\n{''.join(fields)}"


def _scalar(text: str) -> str:
    """For names and lists of them, which hold no quote and no escape."""
    if _TYPED(text):
        return f'"{text}"'
    return text if _PLAIN(text) else f"'{text}'"
