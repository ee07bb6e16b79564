"""`topocast history`: what a running server has published, and why."""

import click
from msgspec.structs import replace

from pipeline.state.history import MAX_REVISION
from topocast.cli.remote import Remote
from topocast.cli.server import json_option, server_options
from topocast.config.loading import blamed_on
from topocast.reports.history import DEFAULT_LIMIT, Revisions, history_lines, parse_since
from topocast.reports.terminal import print_json, print_lines


@click.command("history")
@server_options
@click.option("--node", metavar="NAME", help="Only the revisions that changed this node's place.")
@click.option("--since", metavar="24h|DATE", help="Only the revisions since then. A date is in your own time zone.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, MAX_REVISION - 1),
    default=DEFAULT_LIMIT,
    show_default=True,
    help="The most to list.",
)
@json_option
def command(remote: Remote, node: str | None, since: str | None, limit: int, as_json: bool) -> None:
    """List the revisions that are kept, newest first, with their causes and changes."""
    # One more than is shown tells whether there are earlier ones.
    query = {"limit": str(limit + 1)} | ({"node": node} if node else {} if as_json else {"listed": "10"})
    if since:
        with blamed_on("--since"):
            query["since"] = f"{max(parse_since(since), 1e8):.3f}"
    history = remote.call("/v1/history", Revisions, **query)
    found, history = history.revisions, replace(history, revisions=history.revisions[:limit])
    if as_json:
        print_json(history)
    else:
        print_lines(history_lines(history, node))
    if len(found) > limit:
        click.echo(f"There are earlier revisions than these {limit:,}; list more with --limit.", err=True)
