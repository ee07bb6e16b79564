"""`topocast status`: one screen of a running server's health."""

import sys
from collections.abc import Iterator

import click
from msgspec.structs import replace

from pipeline.runtime.status import Health
from pipeline.state.document import Freeze
from pipeline.text import clock_time, counted, one_line, some
from topocast.cli.remote import Remote
from topocast.cli.server import json_option, server_options
from topocast.reports.attention import Attention
from topocast.reports.history import Frozen
from topocast.reports.status import Status
from topocast.reports.terminal import EXIT_CHANGES, Line, print_json, print_lines, table

_STYLES = {"ok": "", "failing": "red"}
_READ_BACK = {"same": ", and so does slurmctld", "stale": ", but slurmctld does not", "unchecked": ""}


@click.command("status")
@server_options
@json_option
def command(remote: Remote, as_json: bool) -> None:
    """Say whether anything needs attention, and what to run next. Exits 3 if something does."""
    status = remote.call("/v1/status", Status)
    status = replace(status, attention=[_reaching(entry, status, remote) for entry in status.attention])
    if as_json:
        print_json(status)
    else:
        print_lines(_lines(status))
    if status.attention:
        sys.exit(EXIT_CHANGES)


def _reaching(entry: Attention, status: Status, remote: Remote) -> Attention:
    """With the options that this command was given, in place of those that the server suggests."""
    if entry.reads_config or not entry.command:
        return entry
    return replace(
        entry, command=f"{entry.command.removesuffix(status.command_options).rstrip()} {remote.options}".strip()
    )


def _frozen_lines(frozen: Frozen) -> Iterator[Line]:
    if frozen.rollback:
        yield f"  Revision {frozen.rollback} is a rollback, which a thaw will undo."
    if any(frozen.waiting.counts.values()):
        yield f"  A thaw will publish: {frozen.waiting.summary()} ({some(frozen.waiting.changes().nodes())})."
    if frozen.refused:
        yield f"  It has refused {counted(frozen.refused, 'request')}, which must be sent again after the thaw."
    if frozen.refused_targets:
        yield f"  Refused: writes to {one_line(some(frozen.refused_targets))}."


def _lines(status: Status) -> Iterator[Line]:
    attention = status.attention
    need = "needs" if len(attention) == 1 else "need"
    yield [(f"{counted(len(attention), 'thing')} {need} attention.", "red") if attention else ("All is well.", "green")]
    for entry in attention:
        yield ""
        frozen = status.frozen if entry.kind == "frozen" else None
        # The server's own words give the time in its zone, which may not be the reader's.
        message = str(Freeze(frozen.since, frozen.until, frozen.why)) if frozen else entry.message
        yield [(f"{one_line(entry.kind)}: ", "yellow"), (one_line(message), "")]
        yield from _frozen_lines(frozen) if frozen else ()
        yield [(f"  since {clock_time(entry.since)}", "dim")]
        yield [("  next: ", "dim"), (one_line(entry.command), "cyan")]
    yield ""
    placed = f"{counted(status.nodes, 'node')}, {len(status.unplaced):,} unplaced"
    yield f"Revision {status.revision}: {placed}." if status.revision else "Nothing is published yet."
    parts: list[tuple[str, str, Health, str]] = [
        ("provider", name, one, f"last answered {clock_time(one.last_success)}" if one.last_success else "")
        for name, one in status.discovery.providers.items()
    ]
    for name, sink in status.sinks.items():
        holds = f"holds revision {sink.revision}" if sink.revision else ""
        holds += _READ_BACK[sink.read_back] if holds and sink.engine == "slurm" else ""
        parts.append(
            (
                "sink",
                name,
                sink,
                f"a dry run, with {counted(sink.changes, 'change')} to make" if sink.dry_run else holds,
            )
        )
    rows = [(kind, one_line(name), health.state, detail) for kind, name, health, detail in parts]
    yield from table(rows, [_STYLES.get(health.state, "yellow") for _, _, health, _ in parts], "  ")
    for name, sink in status.sinks.items():
        yield from ([(one_line(f"  note from {name}: {warning}"), "dim")] for warning in sink.warnings[:3])
