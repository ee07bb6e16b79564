"""`topocast accept`: an operator's word that one held change is real."""

from pathlib import Path

import click

from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.text import one_line
from topocast.cli.common import reported_errors
from topocast.cli.remote import Remote, access_options
from topocast.reports.status import Accepted, AcceptRequest


@click.command("accept")
@click.argument("change", metavar="ID")
@click.option("--server", metavar="URL", required=True, help="The running topocast, such as http://localhost:49021.")
@access_options
def command(change: str, server: str, **access: Path | None) -> None:
    """Publish the held change ID. If another change is held by now, nothing happens.

    `topocast show --server URL` and the status page give the ID, and the nodes that would lose their place.
    """
    with reported_errors():
        accepted = Remote(server, **access).call("/v1/accept", Accepted, body=AcceptRequest(one_line(change)))
    again = "" if accepted.feed == CONFIG_FEED else " Send the request that it held up again."
    click.echo(one_line(f"Change {accepted.change} is published as revision {accepted.revision}.{again}"))
