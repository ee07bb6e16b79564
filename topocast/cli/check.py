"""`topocast check`: the fabric's bad cables, by themselves or against a plan."""

import gc
import sys
from functools import partial
from pathlib import Path

import click
import msgspec

from pipeline.clients import Clients
from pipeline.clients.files import name_of, read_argument
from pipeline.errors import InputError, TopocastError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES
from pipeline.model.counters import Counters
from stages.normalize.cabling.plans.model import Plan
from stages.normalize.cabling.problem_list import Criteria
from stages.normalize.cabling.site import BAD_PLAN
from topocast.cli.common import reported_errors, run_with_clients
from topocast.cli.origin import Origin, origin_options
from topocast.config.cabling import link_rate
from topocast.reports.check import CheckReport, affected_nodes, check_lines, check_report, crew_csv
from topocast.reports.snapshot import Sight
from topocast.reports.terminal import print_json, print_lines, progress

_FAULTS_FOUND = 3


@click.command("check")
@origin_options
@click.option(
    "--plan",
    "plans",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The intended cabling, in place of the config's: a table, a graph or a good capture. May be repeated.",
)
@click.option(
    "--rate", metavar="RATE", help="The rate that each host link of the compute fabric should have, such as 4xNDR."
)
@click.option(
    "--counters",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The saved output of ibqueryerrors. Repeat it, oldest first, to find the errors that grow.",
)
@click.option("--format", "form", type=click.Choice(("text", "json", "csv", "hostlist")), help="Default: text.")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def command(
    origin: Origin,
    plans: tuple[Path, ...],
    rate: str | None,
    counters: tuple[Path, ...],
    form: str | None,
    as_json: bool,
) -> None:
    """Find the bad cables and NVLink domains of INPUT, a config or a running server. Exit with 3 if there is a fault.

    csv has a row for each cable, for a crew to take along. hostlist names the nodes that have a fault.
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json and --format {form} exclude each other")
    # Nearly everything made here lives until the process ends.
    gc.disable()
    with reported_errors():
        with progress(origin.activity()):
            plan = _read(plans, origin.node_name_map) if plans else None
            asked = Criteria(
                plan.cables if plan else None,
                plan.switch_names if plan else {},
                "" if rate is None else link_rate(rate),
                [*map(_read_counters, counters)],
            )
            report = _ask(origin, asked) if origin.server else _check(origin, asked)
        _print(report, "json" if as_json else form or "text")
    if report.faults():
        sys.exit(_FAULTS_FOUND)


def _read(paths: tuple[Path, ...], name_map: str | None) -> Plan:
    from topocast.feed.plans import MAX_PLAN_BYTES, name_map_of, read_plans

    files = ((name_of(path), read_argument(path, MAX_PLAN_BYTES)) for path in paths)
    return read_plans(files, name_map_of([Path(name_map)], read_argument) if name_map else {})


def _read_counters(path: Path) -> Counters:
    from stages.discovery.providers.fabrics.infiniband.counters import MAX_COUNTERS_BYTES, parse_counters

    return parse_counters(read_argument(path, MAX_COUNTERS_BYTES), name_of(path))


def _check(origin: Origin, asked: Criteria) -> CheckReport:
    report = check_report(run_with_clients(partial(_look, origin)), asked)
    if unread := next((problem for problem in report.faults() if problem.kind == BAD_PLAN), None):
        raise InputError(unread.message)
    return report


async def _look(origin: Origin, clients: Clients) -> Sight:
    seen = await origin.look(clients)
    if seen.failure:
        raise seen.failure.error()
    if seen.sight.verdict.state == "held" and not seen.sight.snapshot.topology.cabled:
        raise TopocastError(f"there is no trusted scan to check: {seen.sight.verdict.error}")
    return seen.sight


def _ask(origin: Origin, asked: Criteria) -> CheckReport:
    if len(msgspec.json.encode(asked)) > MAX_DOCUMENT_BYTES:
        raise InputError("the plan is too large to send; list it under cabling.plans in the server's config")
    report = origin.remote().call("/v1/problems", CheckReport, body=asked or None)
    # With nothing to look at, an empty list would pass for a sound fabric.
    if not report.revision or (report.discovery.state in ("pending", "failing") and not report.faults()):
        raise TopocastError(f"the server has no current scan to check: {report.discovery.error or 'try again shortly'}")
    return report


def _print(report: CheckReport, form: str) -> None:
    if form == "json":
        print_json(report)
    elif form == "csv":
        click.echo(crew_csv(report.problems), nl=False)
    elif form == "text":
        print_lines(check_lines(report))
    elif nodes := affected_nodes(report):
        click.echo(nodes)
