"""Reads a topology.conf, a topology.yaml or `scontrol show topology` as Slurm means it. It judges only the syntax."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import yaml
from msgspec import Struct

from pipeline.errors import InputError
from pipeline.formats.documents import load_document, with_json_types
from pipeline.formats.params import convert
from pipeline.text import quoted

# What Slurm calls the one topology of a topology.conf.
DEFAULT_TOPOLOGY = "default"
# Slurm reads only one of the two.
OTHER_FORM = {"topology.conf": "topology.yaml", "topology.yaml": "topology.conf"}
# The kind of a topology whose text says more than topocast can read.
UNREAD = "unread"

_NOTE = re.compile(r"#\s*([^\s=]+)=(.*)").match
_FIELD = re.compile(r'\s*([A-Za-z]+)\s*[-+*/]?=\s*(?:"([^"]*)"(?!\S)|([^\s"]\S*))\s*').match
_KEYS = {
    "switchname": {"switches", "nodes", "linkspeed"},
    "blockname": {"nodes"},
    "ringname": {"nodes"},
    "blocksizes": set[str](),
}
is_shown = re.compile(r"^[ \t]*+(?:SwitchName=\S++ Level=|BlockName=\S++ BlockIndex=)", re.MULTILINE).search

# The usual spelling of topology.yaml. A YAML library needs fifty times the time and memory to read it.
_VALUE = r"""(?:\w[\w.+/@,\[\]-]*+|"[\w.+-]++"|'[\w.+/@:,\[\]-]++')\n"""
_USUAL_ITEM = re.compile(
    rf"- topology: (?P<name>{_VALUE})  cluster_default: (?P<default>true|false)\n(?:  flat: true\n"
    rf"|  tree:\n    switches:\n(?P<switches>(?: {{8}}- switch: .*+\n(?: {{10}}.*+\n)*+)++)"
    rf"|  block:\n    block_sizes:\n(?P<sizes>(?: {{8}}- [1-9][0-9]{{0,8}}\n)++)"
    rf"    blocks:\n(?P<blocks>(?: {{8}}- block: .*+\n(?: {{10}}.*+\n)*+)++))(?:#.*+\n)*+"
).fullmatch
_USUAL_UNIT = re.compile(rf"\w+: ({_VALUE})(?: {{10}}children: ({_VALUE}))?(?: {{10}}nodes: ({_VALUE}))?").fullmatch

# Applies a pure function to each part of a text. A caller that reads much the same text again passes one that caches.
Mapper = Callable[[Callable[[str], Any], Sequence[str]], Iterable[Any]]


class Unit(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """A switch, a block or a ring. Its host lists are as written, and `None` where the key is absent."""

    name: str
    nodes: str | None = None
    children: str | None = None


class Section(Struct, omit_defaults=True):
    """One topology."""

    name: str
    switches: list[Unit] = []
    blocks: list[Unit] = []
    sizes: list[int] = []
    flat: bool = False
    cluster_default: bool = False
    # What each comment of the form `# name=...` says of that name.
    notes: dict[str, str] = {}
    # The kind of a topology that topocast does not write, such as `ring`, and the host lists in it.
    other: str = ""
    others: list[str] = []
    # Its item of a topology.yaml with all of its keys, unless it is spelt as topocast would spell it.
    text: str = ""


def default_of(sections: Sequence[Section]) -> Section:
    """The topology of the partitions that name none."""
    return next((section for section in sections if section.cluster_default), sections[0])


def read_sections(text: str, *, is_yaml: bool, each: Mapper = map, own: Container[str] | None = None) -> list[Section]:
    """Raises `InputError` for text that Slurm could not parse.

    Given the names of the caller's `own` topologies, any other that cannot be read is passed on as its text.
    """
    if not is_yaml:
        return [_read_conf(text, each)]
    opening, *items = f"\n{text}".split("\n- ")
    items = [f"- {item}\n" for item in items[:-1]] + [f"- {item}" for item in items[-1:]]
    if not items or not all(line.startswith(("#", "---", "%")) for line in opening.split("\n") if line.strip()):
        return _read_items(text)
    sections = [_read_usual_item(item, each) or _read_alone(item) for item in items]
    if all(sections):
        return [*filter(None, sections)]
    try:
        # An item that refers to another can be read only with the whole.
        return _read_items(text)
    except InputError:
        sections = [section or _unread(item) for section, item in zip(sections, items, strict=True)]
        if own is None or any(not one or (one.other == UNREAD and one.name in own) for one in sections):
            raise
        return [*filter(None, sections)]


def _read_alone(item: str) -> Section | None:
    with suppress(InputError):
        return _read_items(item)[0]
    return None


def _unread(item: str) -> Section | None:
    named = re.search(r"""(?m)^[- ] topology: *["']?([^\s"'#]+)""", item)
    is_default = bool(re.search(r"(?mi)^  cluster_default: *(true|yes)", item))
    text = re.sub(r"(?m)^#.*\n?", "", item).rstrip() + "\n"
    return named and Section(named[1], cluster_default=is_default, other=UNREAD, text=text)


def read_shown(text: str, name: str = DEFAULT_TOPOLOGY) -> Section:
    """The output of `scontrol show topology`. It has only the sizes that there are blocks enough for."""
    section, sizes = Section(name), set[int]()
    for line in text.splitlines():
        fields = dict(word.partition("=")[::2] for word in line.split())
        nodes, children = (None if (v := fields.get(key)) in ("", "(null)") else v for key in ("Nodes", "Switches"))
        if "SwitchName" in fields:
            section.switches.append(Unit(fields["SwitchName"], None if children else nodes, children))
        elif "BlockName" in fields:
            section.blocks.append(Unit(fields["BlockName"], nodes))
        elif "RingName" in fields:
            section.other = "ring"
        if fields.get("BlockSize", "").isdecimal():
            sizes.add(int(fields["BlockSize"]))
    section.sizes = sorted(sizes)
    return section


def item_text(item: dict[str, Any]) -> str:
    return yaml.dump([with_json_types(item)], Dumper=yaml.CSafeDumper, sort_keys=False, width=1 << 30)


def _read_conf(text: str, each: Mapper) -> Section:
    lines = list(each(_read_line, _joined_lines(text)))
    found: defaultdict[str, list[Any]] = defaultdict(list)
    for kind, value in lines:
        found[kind].append(value)
    for fault in found["fault"]:
        raise InputError(f"line {lines.index(('fault', fault)) + 1}: {fault}")
    sizes = convert(found["blocksizes"][-1].split(","), list[int], "BlockSizes") if found["blocksizes"] else []
    section = Section(DEFAULT_TOPOLOGY, found["switchname"], found["blockname"], sizes, notes=dict(found["note"]))
    if rings := found["ringname"]:
        section.other, section.others = "ring", [ring.nodes or "" for ring in rings]
    return section


def _joined_lines(text: str) -> list[str]:
    """A line that ends in a backslash takes in the next, which is left blank so that the numbers stay true."""
    lines = text.split("\n")
    for number in reversed(range(len(lines) - 1)) if "\\" in text else ():
        if (line := lines[number].partition("#")[0].rstrip()).endswith("\\"):
            lines[number : number + 2] = line[:-1] + lines[number + 1], ""
    return lines


def _read_line(line: str) -> tuple[str, Any]:
    if note := _NOTE(line):
        return "note", (note[1], note[2].strip())
    if not (words := line.partition("#")[0].strip()):
        return "", None
    if words[:8].lower().rstrip() == "include":
        return "fault", f"{quoted(words)} is not followed here; put that file's lines in its place"
    fields: dict[str, str] = {}
    position = 0
    # Of a repeated key Slurm takes the last, even after `+=`. Only the first key may not come again.
    while (field := _FIELD(words, position)) and (key := field[1].lower()) != next(iter(fields), ""):
        fields[key], position = field[3] or field[2], field.end()
    kind = next(iter(fields), "")
    if position < len(words) or kind not in _KEYS or fields.keys() - _KEYS[kind] != {kind}:
        return "fault", f"{quoted(line.strip())} cannot be parsed"
    if kind == "blocksizes":
        return kind, fields[kind]
    return kind, Unit(fields[kind], fields.get("nodes") or None, fields.get("switches") or None)


def _read_usual_item(text: str, each: Mapper) -> Section | None:
    """`None` if any part is spelt in another way."""
    if not (item := _USUAL_ITEM(text)):
        return None
    parts = (item["switches"] or item["blocks"] or "").split("        - ")[1:]
    if len(units := list(filter(None, each(_read_usual_unit, parts)))) < len(parts):
        return None
    sizes = [int(size) for size in (item["sizes"] or "").split()[1::2]]
    switches, blocks = ([], units) if sizes else (units, [])
    return Section(_unquoted(item["name"]), switches, blocks, sizes, not units, item["default"] == "true")


def _read_usual_unit(text: str) -> Unit | None:
    if not (found := _USUAL_UNIT(text)):
        return None
    name, children, nodes = found.groups()
    return Unit(_unquoted(name), nodes and _unquoted(nodes), children and _unquoted(children))


def _unquoted(value: str) -> str:
    return value.strip("\"'\n")


def _read_items(text: str) -> list[Section]:
    items = convert(load_document(text.encode(), "topology.yaml"), list[dict[str, Any]])
    return [_read_item(item) for item in items]


def _read_item(item: dict[str, Any]) -> Section:
    tree, block = (convert(item.get(key) or {}, dict[str, Any], key) for key in ("tree", "block"))
    flat, other = item.get("flat"), next((key for key in ("ring", "torus3d") if item.get(key)), "")
    sizes = block.get("block_sizes") or []
    is_flat = bool(flat) if isinstance(flat, dict) else convert(flat or False, bool, "flat")
    return Section(
        convert(item.get("topology"), str, "topology"),
        _read_units(tree.get("switches") or [], "switch"),
        _read_units(block.get("blocks") or [], "block"),
        convert([sizes] if isinstance(sizes, str) else sizes, list[int], "block_sizes"),
        flat=is_flat or (flat == {} and not (tree or block or other)),
        cluster_default=convert(item.get("cluster_default") or False, bool, "cluster_default"),
        other=other,
        others=list(_host_lists(item.get(other))),
        text=item_text(item),
    )


def _read_units(items: Any, key: str) -> list[Unit]:
    units = convert(items, list[dict[str, str | None]], key)
    return [Unit(unit.get(key) or "", unit.get("nodes") or None, unit.get("children") or None) for unit in units]


def _host_lists(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(nodes := value.get("nodes"), str):
        yield nodes
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _host_lists(inner)
