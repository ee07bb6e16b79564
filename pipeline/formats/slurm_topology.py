"""Reads the text of a topology.conf or topology.yaml as Slurm does. It judges only the syntax."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import Struct

from pipeline.errors import InputError
from pipeline.formats.documents import load_document
from pipeline.formats.params import convert
from pipeline.text import quoted

_NOTE = re.compile(r"#\s*([^\s=]+)=(.*)").match
_FIELD = re.compile(r'\s*([A-Za-z]+)\s*=\s*(?:"([^"]+)"(?!\S)|([^\s"]\S*))\s*').match
_KEYS = {"switchname": {"switches", "nodes", "linkspeed"}, "blockname": {"nodes"}, "blocksizes": set[str]()}

# The usual spelling of topology.yaml. A YAML library needs fifty times the time and memory to read it.
_VALUE = r"""(?:\w[\w.+/@,\[\]-]*+|"[\w.+-]++"|'[\w.+/@,\[\]-]++')\n"""
_USUAL_ITEM = re.compile(
    rf"- topology: (?P<name>{_VALUE})  cluster_default: (?P<default>true|false)\n(?:  flat: true\n"
    rf"|  tree:\n    switches:\n(?P<switches>(?: {{8}}- switch: .*+\n(?: {{10}}.*+\n)*+)++)"
    rf"|  block:\n    block_sizes:\n(?P<sizes>(?: {{8}}- [1-9][0-9]{{0,8}}\n)++)"
    rf"    blocks:\n(?P<blocks>(?: {{8}}- block: .*+\n(?: {{10}}.*+\n)*+)++))"
).match
_USUAL_UNIT = re.compile(rf"\w+: ({_VALUE})(?: {{10}}children: ({_VALUE}))?(?: {{10}}nodes: ({_VALUE}))?").fullmatch

# Applies a pure function to each part of a text. A caller that reads much the same text again passes one that caches.
Mapper = Callable[[Callable[[str], Any], Sequence[str]], Iterable[Any]]


class Unit(Struct, frozen=True, gc=False):
    """A switch or a block. Its host lists are as written, and `None` where the key is absent."""

    name: str
    nodes: str | None = None
    children: str | None = None


class Section(Struct):
    """One topology. That of a topology.conf is called `default`."""

    name: str
    switches: list[Unit] = []
    blocks: list[Unit] = []
    sizes: list[int] = []
    flat: bool = False
    cluster_default: bool = False
    # What each comment of the form `# name=...` says of that name.
    notes: dict[str, str] = {}


def read_sections(text: str, *, is_yaml: bool, each: Mapper = map) -> list[Section]:
    """Raises `InputError` for text that Slurm could not parse."""
    if not is_yaml:
        return [_read_conf(text, each)]
    if sections := _read_usual_yaml(text, each):
        return sections
    items = convert(load_document(text.encode(), "topology.yaml"), list[dict[str, Any]])
    return [_read_item(item) for item in items]


def _read_conf(text: str, each: Mapper) -> Section:
    lines = list(each(_read_line, _joined_lines(text)))
    found: defaultdict[str, list[Any]] = defaultdict(list)
    for kind, value in lines:
        found[kind].append(value)
    for fault in found["fault"]:
        raise InputError(f"line {lines.index(('fault', fault)) + 1}: {fault}")
    sizes = convert(found["blocksizes"][-1].split(","), list[int], "BlockSizes") if found["blocksizes"] else []
    return Section("default", found["switchname"], found["blockname"], sizes, notes=dict(found["note"]))


def _joined_lines(text: str) -> list[str]:
    """A line that ends in a backslash takes in the next, which is left blank so that the numbers stay true."""
    lines = text.split("\n")
    for number in reversed(range(len(lines) - 1)) if "\\" in text else ():
        if (line := lines[number].rstrip()).endswith("\\") and "#" not in line:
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
    while (field := _FIELD(words, position)) and (key := field[1].lower()) not in fields:
        fields[key], position = field[2] or field[3], field.end()
    kind = next(iter(fields), "")
    if position < len(words) or kind not in _KEYS or fields.keys() - _KEYS[kind] != {kind}:
        return "fault", f"{quoted(line.strip())} cannot be parsed"
    if kind == "blocksizes":
        return kind, fields[kind]
    return kind, Unit(fields[kind], fields.get("nodes"), fields.get("switches"))


def _read_usual_yaml(text: str, each: Mapper) -> list[Section] | None:
    """`None` if any part is spelt in another way."""
    sections, position = [], 0
    while item := _USUAL_ITEM(text, position):
        parts = (item["switches"] or item["blocks"] or "").split("        - ")[1:]
        if len(units := list(filter(None, each(_read_usual_unit, parts)))) < len(parts):
            return None
        sizes = [int(size) for size in (item["sizes"] or "").split()[1::2]]
        switches, blocks = ([], units) if sizes else (units, [])
        sections.append(Section(_unquoted(item["name"]), switches, blocks, sizes, not units, item["default"] == "true"))
        position = item.end()
    return sections if all(line.startswith("#") for line in text[position:].splitlines()) else None


def _read_usual_unit(text: str) -> Unit | None:
    if not (found := _USUAL_UNIT(text)):
        return None
    name, children, nodes = found.groups()
    return Unit(_unquoted(name), nodes and _unquoted(nodes), children and _unquoted(children))


def _unquoted(value: str) -> str:
    return value.strip("\"'\n")


def _read_item(item: dict[str, Any]) -> Section:
    tree, block = (convert(item.get(key) or {}, dict[str, list[Any]], key) for key in ("tree", "block"))
    return Section(
        convert(item.get("topology"), str, "topology"),
        _read_units(tree.get("switches", []), "switch"),
        _read_units(block.get("blocks", []), "block"),
        convert(block.get("block_sizes", []), list[int], "block_sizes"),
        flat="flat" in item,
        cluster_default=convert(item.get("cluster_default") or False, bool, "cluster_default"),
    )


def _read_units(items: list[Any], key: str) -> list[Unit]:
    units = convert(items, list[dict[str, str]], key)
    return [Unit(unit.get(key, ""), unit.get("nodes"), unit.get("children")) for unit in units]
