"""Reads a topology file's text as Slurm does. It shares nothing with the writer, whose work it is used to check."""

import re
from typing import Any

from msgspec import Struct

from pipeline.errors import InputError
from pipeline.reading.documents import load_document
from pipeline.reading.params import convert
from pipeline.text import quoted

_NOTE = re.compile(r"#\s*([^\s=]+)=(.*)").match
_KEYS = {"switchname": {"switches", "nodes", "linkspeed"}, "blockname": {"nodes"}, "blocksizes": set[str]()}


class Unit(Struct, gc=False):
    """A switch or a block. Its lists are as written, and `None` where the key is absent."""

    name: str
    nodes: str | None = None
    children: str | None = None
    # What a comment `# name=...` says of it.
    note: str = ""


class Section(Struct):
    """One topology."""

    name: str
    switches: list[Unit] = []
    blocks: list[Unit] = []
    sizes: list[int] = []
    flat: bool = False


def read_sections(text: str, *, is_yaml: bool) -> list[Section]:
    """Raises `InputError` for text that Slurm could not parse."""
    if not is_yaml:
        return [_read_conf(text)]
    items = convert(load_document(text.encode(), "topology.yaml"), list[dict[str, Any]])
    return [_read_item(item) for item in items]


def _read_conf(text: str) -> Section:
    section = Section("default")
    notes: dict[str, str] = {}
    for line in re.sub(r"(?m)^([^#\n]*)\\[ \t]*\n", r"\1", text).split("\n") if "\\" in text else text.split("\n"):
        if note := _NOTE(line):
            notes[note[1]] = note[2].strip()
        elif words := line.partition("#")[0].split():
            fields = {key.lower(): value.strip('"') for key, _, value in (word.partition("=") for word in words)}
            kind, name = next(iter(fields.items()))
            if (
                kind not in _KEYS
                or len(fields) < len(words)
                or "" in fields.values()
                or fields.keys() - _KEYS[kind] != {kind}
            ):
                raise InputError(f"the line {quoted(line)} cannot be parsed")
            if kind == "blocksizes":
                section.sizes = convert(name.split(","), list[int], "BlockSizes")
            else:
                units = section.switches if kind == "switchname" else section.blocks
                units.append(Unit(name, fields.get("nodes"), fields.get("switches"), notes.get(name, "")))
    return section


def _read_item(item: dict[str, Any]) -> Section:
    tree, block = (convert(item.get(key) or {}, dict[str, list[Any]], key) for key in ("tree", "block"))
    return Section(
        convert(item.get("topology"), str, "topology"),
        _read_units(tree.get("switches", []), "switch"),
        _read_units(block.get("blocks", []), "block"),
        convert(block.get("block_sizes", []), list[int], "block_sizes"),
        flat="flat" in item,
    )


def _read_units(items: list[Any], key: str) -> list[Unit]:
    units = convert(items, list[dict[str, str]], key)
    return [Unit(unit.get(key, ""), unit.get("nodes"), unit.get("children")) for unit in units]
