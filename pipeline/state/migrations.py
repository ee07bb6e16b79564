"""Reads what earlier releases saved. No other module knows their formats."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.model.changes import Changes
from pipeline.model.facet import Facet, FacetName, Value
from pipeline.model.revision import Hold
from pipeline.state.document import (
    VERSION,
    Freeze,
    State,
    StoredFacet,
    StoredFeed,
    StoredShare,
    StoredSnapshot,
    StoredTables,
)
from pipeline.state.record import Record


class _Header(Struct):
    version: int


def read_state(data: bytes) -> State:
    """Its `version` is the one that it was saved in. Raises `InputError` if it cannot be used."""
    try:
        version = msgspec.json.decode(data, type=_Header).version
        if version not in (1, VERSION):
            raise InputError(f"it has format version {version}, and this release reads up to {VERSION}")
        state = _from_format_1(data) if version == 1 else msgspec.json.decode(data, type=State)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"it is damaged: {error}") from error
    # A `Raw` would keep all of `data` in memory.
    return replace(state, memories={name: part.copy() for name, part in state.memories.items()})


# Format 1 has a section for each thing. Release 0.1.0 wrote only `feed/` and `sink/`.
# Release 0.2.0 added `knowledge/`, with a table for each provider.


class _Format1(Struct):
    sections: dict[str, Raw]


class _Facet1(StoredFacet, frozen=True):
    partial: str = ""


class _Known1(Struct, rename="camel"):
    facet: _Facet1
    has_answered: bool
    unseen: dict[str, float] = {}
    missed: list[str] = []
    suspect: tuple[_Facet1, str] | None = None


class _Guarded1(Struct):
    facet: StoredFacet
    losses: dict[str, float] = {}
    settling: dict[str, tuple[Value, float]] = {}
    held: frozenset[str] = frozenset()


class _Hold1(Struct):
    id: str
    lost: tuple[str, ...]
    cause: str
    since: float = 0.0


class _Knowledge1(Struct):
    revision: int
    providers: dict[str, dict[FacetName, _Known1]]
    guarded: dict[FacetName, _Guarded1]
    machines: dict[str, str] = {}
    accepted: int = 0
    hold: _Hold1 | None = None


def _from_format_1(data: bytes) -> State:
    sections = msgspec.json.decode(data, type=_Format1).sections
    freeze = msgspec.json.decode(sections.pop("control/freeze", b"null"), type=Freeze | None)
    feeds = {}
    for name in [name.removeprefix("feed/") for name in sections if name.startswith("feed/")]:
        snapshot = msgspec.json.decode(sections.pop(f"feed/{name}"), type=StoredSnapshot)
        known = msgspec.json.decode(sections.pop(f"knowledge/{name}", b"null"), type=_Knowledge1 | None)
        # Its tables are differences from the snapshot of that revision, and would be wrong beside any other.
        feeds[name] = _feed(snapshot, known) if known and known.revision == snapshot.revision else StoredFeed(snapshot)
    memories = {name: _sink(part) for name, part in sections.items() if not name.startswith("knowledge/")}
    return State(1, feeds=feeds, freeze=freeze, memories=memories)


class _Tree1(Struct):
    names: dict[str, str] = {}
    kept: dict[str, str] = {}
    parents: dict[str, str] = {}
    roots: list[tuple[str, str]] = []


class _Numbering1(Struct):
    base: int
    # Each has a block's name, domain, group and hosts, and then any state.
    slots: list[list[str]]
    kept: list[dict[str, str]] = []
    tree: _Tree1 | None = None


def _sink(part: Raw) -> Raw:
    """A Slurm sink had a numbering, where it now has each topology as it was written."""
    record = msgspec.json.decode(part)
    if not isinstance(record, dict) or "numbering" not in record:
        return part
    for holder in filter(None, (record, record.get("undo"))):
        numbering = msgspec.convert(holder.pop("numbering"), dict[str, _Numbering1])
        holder["memo"] = {"written": {name: _written(name, one) for name, one in numbering.items()}}
    return Raw(msgspec.json.encode(record))


def _written(name: str, numbering: _Numbering1) -> dict[str, Any]:
    if tree := numbering.tree:
        grafted = sorted({*tree.kept, *tree.parents, *tree.parents.values(), *dict(tree.roots)})
        children = {one: [child for child, parent in tree.parents.items() if parent == one] for one in grafted}
        switches = [(one, tree.kept.get(one), ",".join(children[one]) or None) for one in grafted]
        section = {"name": name, "switches": switches, "notes": {alias: own for own, alias in tree.names.items()}}
        return {"section": section, "kept": ",".join(tree.kept.values()), "grafted": grafted}
    slots = [(*slot, "", "", "", "")[:5] for slot in numbering.slots]
    blocks = [(block, None if state == "vacant" else hosts or None) for block, _, _, hosts, state in slots]
    notes = {block: group for block, _, group, _, _ in slots if group}
    return {
        "section": {"name": name, "blocks": blocks, "sizes": [numbering.base], "notes": notes},
        "kept": ",".join(block["hosts"] for block in numbering.kept),
        "retired": [(block, hosts) for block, _, _, hosts, state in slots if state == "vacant" and hosts],
    }


def _feed(snapshot: StoredSnapshot, known: _Knowledge1) -> StoredFeed:
    base, hold = snapshot.restore().topology.facets(), known.hold
    tables = {
        kind: _tables(guarded, {name: own[kind] for name, own in known.providers.items() if kind in own}, base[kind])
        for kind, guarded in known.guarded.items()
    }
    return StoredFeed(
        snapshot,
        tables,
        providers=list(known.providers),
        machines=known.machines,
        accepted=known.accepted,
        # The first discovery fills in the rest of its changes.
        hold=Hold(hold.id, Changes(removed=hold.lost), hold.cause, hold.since) if hold else None,
    )


def _tables(guarded: _Guarded1, providers: Mapping[str, _Known1], base: Facet) -> StoredTables:
    """The pending table is the providers' own tables in one."""
    published = guarded.facet.restore(base)
    values, shares, unseen = dict[str, Value](), {}, dict[str, float]()
    for provider, known in providers.items():
        own = {name: value for name, value in known.facet.restore(base).values.items() if name not in values}
        values |= own
        unseen |= {name: since for name, since in known.unseen.items() if name in own}
        share = StoredShare(known.has_answered, list(own) if len(providers) > 1 else None)
        if known.suspect:
            scan, doubt = known.suspect
            suspect = StoredFacet(scan.values, scan.switch_names, scan.groups)
            share = replace(share, suspect=suspect, partial=scan.partial, doubt=doubt)
        shares[provider] = share
    if len(providers) > 1:
        # Only what was published has their switches joined into one tree, and the nodes of those yet to answer.
        waiting = guarded.held.union(guarded.settling)
        values |= {name: value for name, value in published.values.items() if name not in waiting}
    return StoredTables(
        guarded.facet,
        StoredFacet.of(replace(published, values=values), base),
        shares,
        unseen,
        frozenset(name for known in providers.values() for name in known.missed if name in unseen),
        {name: since for name, (_, since) in guarded.settling.items()},
        guarded.held,
        guarded.losses,
    )


def with_request_guard(state: State, feed: str, target: str) -> State:
    """Release 0.1.0 kept a request's guard under its feed's key. Only the next such request tells its target."""
    if feed not in state.feeds or target in state.feeds:
        return state
    return replace(state, feeds={target if key == feed else key: one for key, one in state.feeds.items()})


def read_records(rows: Iterable[Sequence[Any]]) -> Iterator[Record | None]:
    """The history's rows, oldest first. `None` for a damaged one. Those of release 0.2.0 have no age or checksum."""
    last = None
    for row in rows:
        if len(row) >= len(Record.__struct_fields__):
            yield Record.checked(row)
            continue
        try:
            record = msgspec.convert([*row[:6], 0.0, 0], Record)
            record.delta()
        except (msgspec.ValidationError, InputError):
            yield None
        else:
            yield (last := record.sealed(after=last))
