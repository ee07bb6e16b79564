"""`topocast freeze`: stop a running server's writing."""

import click

from pipeline.text import clock_time
from topocast.cli.remote import Remote
from topocast.cli.server import json_option, server_options
from topocast.reports.history import FreezeRequest, Frozen
from topocast.reports.terminal import print_json, print_lines


@click.command("freeze")
@server_options
@click.option("--for", "duration", metavar="DURATION", default="", help="Such as 2h. Default: until topocast thaw.")
@click.option("--why", metavar="TEXT", default="", help="The reason, for whoever reads the status next.")
@json_option
def command(remote: Remote, duration: str, why: str, as_json: bool) -> None:
    """Stop new revisions and every write, repairs included. Discovery goes on, and `plan` shows what waits."""
    frozen = remote.call("/v1/freeze", Frozen, body=FreezeRequest(duration, why))
    if as_json:
        print_json(frozen)
    else:
        until = f"until {clock_time(frozen.until)}, or " if frozen.until else ""
        print_lines([f"Writing is frozen {until}until you run: topocast thaw {remote.options}".rstrip()])
