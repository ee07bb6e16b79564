"""The command line. Each command is a module, imported only when it is run."""

import gc
import sys
from importlib import import_module

import click

from topocast import __version__

GROUPS = {
    "Look at a fabric": {
        "show": "Show the fabric, or where one node is and why.",
        "check": "List the bad cables, down to the port.",
        "diff": "List the nodes that came, went and moved between two inputs.",
        "generate": "Print the topology for a request, a model or a capture.",
    },
    "Place jobs": {
        "capacity": "Show the healthy and free nodes of each domain and switch.",
        "spread": "Show how far a job is scattered, or order its hosts.",
    },
    "Set up": {
        "demo": "Watch the pipeline follow a made-up cluster as it is rewired.",
        "validate": "Check a config without connecting to anything.",
        "plan": "Print what each sink would change, and write nothing.",
        "serve": "Run the pipeline and the HTTP API.",
        "broker": "Run the per-node agent.",
        "nodes": "Print KWOK Node manifests for a model.",
        "prune": "Remove what a sink or an installation left in Kubernetes.",
    },
    "Control a running server": {
        "status": "Say whether anything needs attention.",
        "history": "List the revisions, with their causes and changes.",
        "rescan": "Discover now, and print what has changed.",
        "accept": "Let a held change or write through.",
        "freeze": "Stop all writing.",
        "thaw": "Resume writing.",
        "rollback": "Publish an earlier revision again, and freeze.",
    },
}
COMMANDS = {name: summary for commands in GROUPS.values() for name, summary in commands.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        # Modules live for ever, so looking for garbage among them, now and again at exit, only costs time.
        gc.disable()
        try:
            command: click.Command = import_module(f"topocast.cli.{cmd_name}").command
        finally:
            gc.freeze()
            gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), summary) for name, summary in commands.items()])


@click.group("topocast", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "--version", "-version", message="Version: %(version)s")
def cli() -> None:
    """Discover how a GPU cluster is wired, and publish it to its schedulers.

    `topocast -c FILE` is short for `topocast serve -c FILE`.
    """


def main() -> None:
    arguments = sys.argv[1:]
    if arguments and arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version", "-version"):
        arguments = ["serve", *arguments]
    try:
        cli(arguments, prog_name="topocast")
    finally:
        # The collection at exit would otherwise walk and free every module, node and cable.
        gc.freeze()


def topograph() -> None:
    """The `topograph` command, which is `topocast serve`."""
    import_module("topocast.cli.serve").command(prog_name="topograph")
