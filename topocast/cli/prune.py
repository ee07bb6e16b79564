"""`topocast prune`: what a removed sink, or the whole installation, left in Kubernetes."""

import json
from functools import partial
from pathlib import Path

import click

from pipeline.clients import Clients
from pipeline.errors import InputError, TopocastError
from pipeline.formats.params import convert
from pipeline.text import counted, one_line, printable, quoted
from stages.sink.kubernetes.leftovers import TOPOLOGIES, Leftovers, find_leftovers
from stages.sink.kubernetes.marks import Marks
from stages.sink.kubernetes.topology_engine import TopologyParams
from stages.sink.kubernetes.writes import write_all
from topocast.cli.common import config_option, reported_errors, run_with_clients
from topocast.config.loading import Config
from topocast.reports.origins import prepared_config
from topocast.service.kubernetes_removal import remove_all


@click.command("prune")
@click.option("--sink", metavar="NAME", help="The removed sink. One with no name had its engine's.")
@click.option("--all", "everything", is_flag=True, help="All that the installation left, with its state and lease.")
@config_option
@click.option("--yes", is_flag=True, help="Remove what is listed.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(sink: str | None, everything: bool, config_path: Path | None, yes: bool, as_json: bool) -> None:
    """List the labels and objects that a removed sink left in Kubernetes, and with --yes remove them.

    The config is the installation's present one, without the sink. What other sinks wrote stays.
    With --all, the config may keep its sinks, but the server must have been stopped.
    """
    with reported_errors():
        if everything == (sink is not None):
            raise InputError("give either --sink NAME or --all")
        config, sink = prepared_config(config_path), sink and sink.strip()
        if sink == "":
            raise InputError("--sink: give the name that the sink had in the config")
        if sink and sink in (one.name or one.engine for one in config.settings.sinks):
            raise InputError(
                f"{config.path} still has the sink {quoted(sink)}, which would write again; remove it first"
            )
        found = run_with_clients(partial(_prune, config, sink, yes) if sink else partial(remove_all, config, yes))
        if as_json:
            listed = [{"target": write.target, "change": write.describe()} for write in found.writes]
            click.echo(json.dumps({"sink": sink, "removed": yes, "leftovers": listed, "notes": found.notes}))
        else:
            _print(found, f"the sink {quoted(sink)}" if sink else "this installation", yes)
        if found.unread:
            raise TopocastError(
                f"there may be more among {', '.join(found.unread)}, which this user may not list; "
                "run it as an administrator, or set the chart's rbac.prune"
            )


async def _prune(config: Config, sink: str, remove: bool, clients: Clients) -> Leftovers:
    store = config.state_store(clients, read_only=True)
    await store.load()
    if store.trouble.error:
        raise TopocastError(f"the state says what the sink owned, and cannot be read: {store.trouble.error}")
    kept = {
        (TOPOLOGIES[one.engine][0].group, convert(one.params, TopologyParams, "params", []).name)
        for one in config.settings.sinks
        if one.engine in TOPOLOGIES
    }
    marks = Marks.of(sink, await config.installation(clients))
    found = await find_leftovers(clients, marks, store.memory("sink", sink), kept)
    if remove:
        await write_all(clients, found.writes)
    return found


def _print(found: Leftovers, whose: str, removed: bool) -> None:
    for write in found.writes:
        click.echo(printable(write.describe()))
    for note in found.notes:
        click.echo(f"note: {one_line(note)}")
    count = counted(len(found.writes), "object")
    if not found.writes:
        click.echo(f"Found nothing to remove for {whose}.")
    else:
        click.echo(f"Pruned {count}." if removed else f"Nothing was changed. Add --yes to prune {count}.")
