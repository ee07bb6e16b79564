"""The last gate: everything that is known to be fatal to slurmctld, looked for in the finished text."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.slurm_topology import Section, Unit, read_sections
from pipeline.model.hostlist import count, expand
from pipeline.text import quoted
from stages.sink.slurm.cache import NO_CACHE, RenderCache
from stages.sink.slurm.names import WORD, is_word
from stages.sink.slurm.version import BLOCK_SIZES_SINCE, SHORT_UNITS_SINCE, YAML_SINCE, Version

_NUMBERS = r"[0-9]{1,18}(?:-[0-9]{1,18})?"
_ITEM = rf"(?:{WORD}|\[{_NUMBERS}(?:,{_NUMBERS})*+\])++"
_is_hostlist = re.compile(rf"{_ITEM}(?:,{_ITEM})*+").fullmatch
_RANGES = re.compile(r"[\[,]([0-9]++)-([0-9]++)(?=[0-9,-]*+\])").findall


def why_fatal(text: str, version: Version, *, is_yaml: bool) -> str | None:
    """Why that release of slurmctld would not load `text`; `None` if it would."""
    try:
        loaded(text, version, is_yaml=is_yaml)
    except InputError as error:
        return str(error)
    return None


def loaded(
    text: str, version: Version, *, is_yaml: bool, cache: RenderCache = NO_CACHE, own: Container[str] | None = None
) -> list[Section]:
    """What that release reads in `text`. Raises `InputError` if it would not load one of the `own` topologies."""
    _require(not is_yaml or version >= YAML_SINCE, "it does not read topology.yaml")
    sections = read_sections(text, is_yaml=is_yaml, each=cache.map, own=own)
    _require(sections, "there is no topology")
    _check_names(section.name for section in sections)
    for section in sections:
        if (own is None or section.name in own) and not section.other:
            _check_section(section, version, cache, is_yaml=is_yaml)
    return sections


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise InputError(fault)


def _check_names(names: Iterable[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1 or not is_word(name):
            raise InputError(f"the name {quoted(name)} is {'used twice' if uses > 1 else 'not one word'}")


def _check_section(section: Section, version: Version, cache: RenderCache, *, is_yaml: bool) -> None:
    kinds = sum(map(bool, (section.switches, section.blocks, section.flat)))
    _require(kinds == 1, f"topology {section.name} must have either switches or blocks")
    units = section.switches or section.blocks
    names = tuple([unit.name for unit in units])
    cache(_check_names)(names)
    cache.map(_check_lists, units)
    if version < SHORT_UNITS_SINCE:
        for unit in units:
            _require(unit.nodes or unit.children, f"{unit.name} is empty")
    if section.switches:
        _require(is_yaml or max(map(len, names)) <= 64, "a switch name has over 64 characters")
        cache(_check_tree)(names, tuple([unit for unit in units if unit.children]))
    elif section.blocks:
        _check_blocks(section, version)


def _check_lists(unit: Unit) -> None:
    for names in (unit.nodes, unit.children):
        if names is not None and not _is_sound(names):
            raise InputError(f"{unit.name} has the malformed host list {quoted(names)}")


def _is_sound(names: str) -> bool:
    return bool(_is_hostlist(names)) and all(0 <= int(last) - int(first) < 65_536 for first, last in _RANGES(names))


def _check_tree(names: Sequence[str], switches: Sequence[Unit]) -> None:
    parents: dict[str, list[str]] = {name: [] for name in names}
    waiting: Counter[str] = Counter()
    for switch in switches:
        if switch.children:
            _require(not switch.nodes, f"switch {switch.name} has both nodes and switches")
            for child in expand(switch.children):
                if child not in parents or (len(child) > 18 and child[-19:].isdigit()):
                    raise InputError(f"switch {switch.name} has the undefined child {quoted(child)}")
                parents[child].append(switch.name)
                waiting[switch.name] += 1
    # Going up from the leaves reaches every switch, unless some form a cycle.
    reached = [name for name in parents if name not in waiting]
    for name in reached:
        for parent in parents[name]:
            waiting[parent] -= 1
            if not waiting[parent]:
                reached.append(parent)
    _require(len(reached) == len(parents), "the switches form a cycle")


def _check_blocks(section: Section, version: Version) -> None:
    _require(version >= BLOCK_SIZES_SINCE, "it does not know BlockSizes")
    counts = ((block.name, count(block.nodes)) for block in section.blocks if block.nodes)
    base = section.sizes[0] if section.sizes else next(counts, ("", 0))[1]
    _require(base > 0, "there is no base block size")
    allowed = {base << level for level in range(16)}
    _require(allowed.issuperset(section.sizes), f"each block size must be {base} times a power of two, up to 2^15")
    if version < SHORT_UNITS_SINCE:
        for name, size in counts:
            _require(size >= base, f"block {name} has {size} nodes, fewer than the base size of {base}")


def says_the_same(old: bytes, new: bytes, *, is_yaml: bool, cache: RenderCache) -> bool:
    """Whether two files differ only in what Slurm ignores: comments, and the order of a tree's lines."""

    def meaning(content: bytes) -> list[Section]:
        sections = read_sections(content.decode(), is_yaml=is_yaml, each=cache.map)
        return [replace(one, switches=sorted(one.switches, key=attrgetter("name")), notes={}) for one in sections]

    try:
        return meaning(old) == meaning(new)
    except (InputError, UnicodeError):
        return False
