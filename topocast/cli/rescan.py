"""`topocast rescan`: have a running server discover now."""

import sys

import click

from topocast.cli.remote import Remote
from topocast.cli.server import json_option, server_options
from topocast.reports.rescan import Rescanned, rescan_lines
from topocast.reports.terminal import print_json, print_lines, progress


@click.command("rescan")
@server_options
@json_option
def command(remote: Remote, as_json: bool) -> None:
    """Discover now, wait, and print which nodes and faults have changed. Exit with 1 if the discovery fails."""
    with progress("Discovering"):
        report = remote.call("/v1/rescan", Rescanned, body={})
    if as_json:
        print_json(report)
    else:
        print_lines(rescan_lines(report))
    if report.discovery.state == "failing":
        sys.exit(1)
