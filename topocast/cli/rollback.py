"""`topocast rollback`: publish an earlier revision again."""

import sys

import click

from pipeline.state.history import MAX_REVISION
from pipeline.text import one_line
from topocast.cli.remote import Remote
from topocast.cli.server import json_option, server_options
from topocast.reports.history import RollbackRequest, RolledBack
from topocast.reports.terminal import print_json, print_lines


@click.command("rollback")
@click.argument("revision", metavar="N", type=click.IntRange(1, MAX_REVISION))
@server_options
@json_option
def command(revision: int, remote: Remote, as_json: bool) -> None:
    """Publish revision N again as a new revision, let the sinks write it, and freeze until `thaw`.

    Nodes that came later, or are other machines now, stay where they are. Exits 1 if a sink has not written it.
    """
    done = remote.call("/v1/rollback", RolledBack, body=RollbackRequest(revision))
    if as_json:
        print_json(done)
    else:
        counts = ", ".join(f"{count:,} {verb}" for verb, count in done.changes.counts.items() if count)
        print_lines(
            [
                f"Revision {revision} is published again as revision {done.revision} ({counts or 'no node moved'}).",
                *(one_line(f"Sink {name} has not written it yet: {why}") for name, why in done.unwritten.items()),
                f"Writing is frozen until you run: topocast thaw {remote.options}".rstrip(),
            ]
        )
    if done.unwritten:
        sys.exit(1)
