"""The JSON of the routes for history, freeze, thaw and rollback, and the text of `topocast history`."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.duration import parse_duration
from pipeline.formats.params import Params
from pipeline.model.changes import Changes, place_of
from pipeline.model.revision import Revision
from pipeline.state.document import Freeze, Write
from pipeline.state.history import MAX_REVISION
from pipeline.state.record import Record
from pipeline.text import clock_time, one_line, quoted
from topocast.reports.snapshot import ChangeList, Place
from topocast.reports.terminal import Line

DEFAULT_LIMIT = 200
# A status names this many nodes of each kind of change.
MAX_LISTED = 20
# The text names this many nodes of each revision.
_SHOWN_NODES = 10


class ChangeEvent(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """One revision. In the history, `places` says where each added node was put and each removed one had been."""

    revision: int
    published: float
    cause: str
    trace_id: str
    changes: ChangeList
    places: Mapping[str, Place] | None = None

    @classmethod
    def of(cls, revision: Revision, listed: int | None) -> "ChangeEvent":
        """`listed` cuts each list of changes short."""
        changes = ChangeList.of(revision.changes, listed)
        return cls(revision.revision, revision.published, revision.cause, revision.trace_id, changes)

    @classmethod
    def with_places(cls, record: Record, *, node: str, listed: int | None) -> "ChangeEvent":
        """With `node`, only its place is given."""
        delta, places = record.delta(), {}
        told = cls.of(record.as_revision(delta), listed)
        for name in [node] if node else [*told.changes.added, *told.changes.removed]:
            before, after = delta.nodes.get(name, (None, None))
            if not (before and after) and (only := before or after):
                places[name] = Place.of(only)
        return replace(told, places=places)


class Revisions(Struct, frozen=True, rename="camel"):
    """Newest first."""

    revisions: Sequence[ChangeEvent]
    # Each sink's last writes. They come with the first page, unless that is about one node.
    writes: Sequence[Write] = ()
    # By ID, the names of the switches that have one now.
    switch_names: Mapping[str, str] = {}


# A misspelt `for` would otherwise freeze for ever.
class FreezeRequest(Params, frozen=True, forbid_unknown_fields=True):
    """`for` is a duration such as `2h`. Without it, the freeze lasts until a thaw."""

    duration: str = field(name="for", default="")
    why: Annotated[str, Meta(max_length=500)] = ""


class Frozen(Struct, frozen=True, rename="camel"):
    """Times are seconds since the epoch. `until` is null if it lasts until a thaw."""

    until: float | None
    why: str
    since: float
    # What a thaw would publish.
    waiting: ChangeList = ChangeList()
    # How many requests it has refused. They must be sent again.
    refused: int = 0
    # The revision of the rollback that a thaw would undo. Null if there is none.
    rollback: int | None = None
    # What the last of the refused requests would have written.
    refused_targets: Sequence[str] = ()

    @classmethod
    def of(cls, freeze: Freeze, waiting: Changes) -> "Frozen":
        listed = ChangeList.of(waiting, MAX_LISTED)
        return cls(
            freeze.until,
            freeze.why,
            freeze.since,
            listed,
            freeze.refused,
            freeze.rollback or None,
            freeze.refused_targets,
        )


class Thawed(Struct, frozen=True, rename="camel"):
    """`refused` counts the requests that the freeze refused. They must be sent again."""

    was_frozen: bool
    refused: int
    revision: int


class RollbackRequest(Params, frozen=True):
    """The revision to publish again."""

    revision: Annotated[int, Meta(ge=1, le=MAX_REVISION)]


class RolledBack(Struct, frozen=True):
    """`revision` is the new one. `unwritten` says why each sink that has not written it yet has not."""

    revision: int
    changes: ChangeList
    unwritten: Mapping[str, str]


def parse_since(text: str) -> float:
    """A duration back from now, a date, or seconds since the epoch."""
    text = text.strip()
    with suppress(InputError):
        return time.time() - parse_duration(text)
    if re.fullmatch(r"[0-9]{9,11}(\.[0-9]*)?", text):
        return float(text)
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"{quoted(text)} is not a time; write a duration such as 24h, or a date such as 2026-03-10"
        ) from None


def _write_line(write: Write) -> Line:
    return [(one_line(f"sink {write.sink} wrote  {clock_time(write.at)}  for {write.cause}"), "dim")]


def history_lines(history: Revisions, node: str | None) -> Iterator[Line]:
    called, writes = history.switch_names, list(history.writes)
    for one in history.revisions:
        while writes and writes[0].at >= one.published:
            yield _write_line(writes.pop(0))
        changes, places = one.changes, one.places or {}
        yield [
            (f"revision {one.revision}", "bold"),
            (f"  {clock_time(one.published)}  {changes.summary()}", ""),
        ]
        yield [(f"  cause: {one_line(one.cause)}", "dim")]
        lines = [
            (
                f"  ~ {move.node}: {place_of(move.before.node(), called)} -> {place_of(move.after.node(), called)}",
                "yellow",
            )
            for move in changes.moved
            if node in (None, move.node)
        ]
        for names, form, style in ((changes.removed, "- {}: was at {}", "red"), (changes.added, "+ {}: {}", "green")):
            shown = (name for name in names if name in places)
            lines += [("  " + form.format(name, place_of(places[name].node(), called)), style) for name in shown]
        yield from ([line] for line in lines[:_SHOWN_NODES])
        if not node and (more := sum(changes.counts.values()) - min(len(lines), _SHOWN_NODES)):
            yield f"  and {more:,} more; --json lists them all"
    if not history.revisions:
        yield from map(_write_line, writes)
        yield f"No revision that is kept changed {one_line(node)}." if node else "No revision is kept from that time."
