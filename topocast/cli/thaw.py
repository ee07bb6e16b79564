"""`topocast thaw`: end a freeze."""

import click

from pipeline.text import counted
from topocast.cli.remote import Remote
from topocast.cli.server import json_option, server_options
from topocast.reports.history import Thawed
from topocast.reports.terminal import print_json, print_lines


@click.command("thaw")
@server_options
@json_option
def command(remote: Remote, as_json: bool) -> None:
    """Resume writing, and publish what discovery has found meanwhile."""
    thawed = remote.call("/v1/thaw", Thawed, body={})
    if as_json:
        print_json(thawed)
        return
    lines = [f"Writing has resumed, at revision {thawed.revision}." if thawed.was_frozen else "Writing was not frozen."]
    if thawed.refused:
        lines.append(f"The freeze refused {counted(thawed.refused, 'request')}, which must be sent again.")
    print_lines(lines)
