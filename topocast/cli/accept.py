"""`topocast accept`: an operator's word that one held change is real."""

import click

from pipeline.text import one_line
from topocast.cli.remote import Remote
from topocast.cli.server import json_option, server_options
from topocast.reports.status import Accepted, AcceptRequest
from topocast.reports.terminal import print_json


@click.command("accept")
@click.argument("change", metavar="ID")
@server_options
@json_option
def command(change: str, remote: Remote, as_json: bool) -> None:
    """Publish the held change ID. If another change is held by now, nothing happens.

    `topocast status` gives the ID, and `topocast show --server URL` all that accepting it would publish.
    """
    accepted = remote.call("/v1/accept", Accepted, body=AcceptRequest(one_line(change)))
    if as_json:
        print_json(accepted)
        return
    again = " Send the request that it held up again: until then nothing is written." if accepted.resend else ""
    click.echo(one_line(f"Change {accepted.change} is published as revision {accepted.revision}.{again}"))
