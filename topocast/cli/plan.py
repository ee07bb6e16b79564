"""`topocast plan`: each sink's own plan, printed and not applied."""

import gc
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import click
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure, InputError, TopocastError
from pipeline.model.topology import Topology
from pipeline.model.workload import effects
from pipeline.runtime.components import Change, Plan
from pipeline.secrets import redact
from pipeline.text import counted, one_line, some
from stages.sink.delivery import Sink
from stages.sink.file_engine import TextChange
from topocast.cli.common import config_option, reported_errors, run_with_clients
from topocast.config.loading import Config
from topocast.reports.fabric_text import verdict_lines
from topocast.reports.impact import by_members, file_lines, impact_lines
from topocast.reports.origins import Look, look_at_config, prepared_config
from topocast.reports.snapshot import Verdict
from topocast.reports.terminal import EXIT_CHANGES, Line, print_json, print_lines, progress

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}

_Plans = dict[str, Plan[Any] | Failure]


class _Described(Change, frozen=True):
    text: str
    is_mark: bool

    def only_marks(self) -> bool:
        return self.is_mark

    def describe(self) -> str:
        return self.text


@click.command("plan")
@config_option
@click.option("--exit-code", is_flag=True, help=f"Exit {EXIT_CHANGES} if anything would change, or a change is held.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(config_path: Path | None, exit_code: bool, as_json: bool) -> None:
    """Discover, and print what each sink would change. Nothing is written, not even the saved state."""
    # Nearly everything made here lives until the process ends.
    gc.disable()
    with reported_errors():
        config = prepared_config(config_path)
        if not config.settings.sinks and not config.settings.engine:
            raise InputError(f"{config.path} has no sinks, so there is nothing to plan; try topocast show")
        with progress("Discovering and planning"):
            look, plans, summaries = run_with_clients(partial(_plan, config))
        if as_json:
            print_json({"sinks": {sink.name: _entry(sink, plans[sink.name]) for sink in look.sinks}})
        else:
            print_lines(_lines(look, plans, summaries))
        if look.failure:
            raise TopocastError(f"discovery failed: {look.failure.message}", status=look.failure.status)
        if failures := {name: plan for name, plan in plans.items() if isinstance(plan, Failure)}:
            causes = "; ".join(f"sink {name} cannot plan: {failure.message}" for name, failure in failures.items())
            raise TopocastError(causes, status=max(failure.status for failure in failures.values()))
    if exit_code and (_changing(plans) or look.sight.verdict.change):
        sys.exit(EXIT_CHANGES)


async def _plan(config: Config, clients: Clients) -> tuple[Look, _Plans, list[Line]]:
    look, plans = await look_at_config(config, clients, with_names=False), _Plans()
    summaries: dict[str, list[Line]] = {}
    snapshot = look.sight.snapshot
    if look.failure and not snapshot.revision:
        raise TopocastError(f"discovery failed: {look.failure.message}", status=look.failure.status)

    async def plan(sink: Sink) -> None:
        plans[sink.name] = planned = await sink.preview(snapshot)
        if isinstance(planned, Plan):
            trials = planned.trials() if planned.trials else ()
            lines = [line for file in _slurm_files(sink, planned) for line in file_lines(*file, trials)]
            # A site that changes over to topology.yaml has no file to compare, but it has jobs.
            summaries[sink.name] = lines or [f"For jobs: {one_line(sentence)}" for sentence, _ in effects(trials)]
            texts = await sink.describe(planned.writes)
            if isinstance(texts, Failure):
                plans[sink.name] = texts
            else:
                pairs = zip(planned.writes, texts, strict=True)
                changes = [_Described(write.target, text, write.only_marks()) for write, text in pairs]
                plans[sink.name] = replace(planned, changes=changes)

    async with anyio.create_task_group() as tasks:
        for sink in look.sinks:
            tasks.start_soon(plan, sink)
    return look, plans, [line for sink in look.sinks for line in summaries.get(sink.name, ())]


def _slurm_files(sink: Sink, plan: Plan[Any]) -> Iterator[tuple[str, bytes, bytes, Path | None]]:
    """Each topology file that the plan would replace, with its present and its new content, and any path."""
    for change in plan.changes:
        if sink.engine_name == "slurm" and isinstance(change, TextChange) and change.old:
            yield change.target, change.old, change.new, Path(change.target)
        elif sink.engine_name == "slinky":
            from stages.sink.kubernetes.objects import Put

            if isinstance(change, Put) and change.live:
                for key, new in change.wanted.data.items():
                    if new and (old := change.live.data.get(key)) and old != new:
                        yield f"{key} in {change.target}", old.encode(), new.encode(), None


def _entry(sink: Sink, plan: Plan[Any] | Failure) -> dict[str, Any]:
    if isinstance(plan, Failure):
        return {"engine": sink.engine_name, "error": plan.message}
    trials = plan.trials() if plan.trials else ()
    return {
        "engine": sink.engine_name,
        "changes": [redact(change.describe()) for change in plan.changes],
        "warnings": [*map(redact, (*plan.warnings, *plan.unchecked))],
        "attention": [*map(redact, (*plan.attention, *(one.message for one in plan.conditions)))],
        "pending": redact(plan.pending) or None,
        "held": plan.held or None,
        "jobs": [trial for trial in trials if trial.effect],
    }


def _changing(plans: _Plans) -> list[str]:
    return sorted(name for name, plan in plans.items() if isinstance(plan, Plan) and plan.changes)


def _lines(look: Look, plans: _Plans, summaries: list[Line]) -> Iterator[Line]:
    snapshot, topology = look.sight.snapshot, look.sight.snapshot.topology
    yield from verdict_lines(look.sight.verdict, snapshot.revision)
    if look.freeze:
        yield [(f"This is what a thaw would do, as {one_line(str(look.freeze))}.", "bold")]
    yield from _held_lines(look.sight.verdict)
    changes = by_members(snapshot.changes, topology) if snapshot.changes and snapshot.revision > 1 else None
    since = "" if changes is None else f" Since the saved state: {changes}."
    yield f"{counted(len(topology.nodes), 'node')} placed, {len(topology.unplaced):,} unplaced.{since}"
    # A file says what the scheduler has now, which the saved state only suggests.
    yield from summaries or (() if changes is None else impact_lines(changes, topology))
    for sink in look.sinks:
        yield ""
        yield from _sink_lines(sink, plans[sink.name])
    changing, failed = _changing(plans), sum(isinstance(plan, Failure) for plan in plans.values())
    outcome = f"{counted(len(changing), 'sink')} would write: {some(changing, 64)}." if changing else ""
    outcome += f" {counted(failed, 'sink')} could not plan." if failed else ""
    waiting = sum(isinstance(plan, Plan) and bool(plan.pending) for plan in plans.values())
    outcome += f" {counted(waiting, 'sink')} would wait, for the reason above." if waiting else ""
    yield ""
    yield [(outcome.strip() or "Nothing would change.", "bold")]


def _held_lines(verdict: Verdict) -> Iterator[Line]:
    if not (held := verdict.would_change):
        return
    changes = held.changes()
    yield [(f"Accepting change {verdict.change} would publish: {changes}.", "bold")]
    yield from impact_lines(changes, Topology({move.node: move.after for move in changes.moved}))
    yield "The plans below leave that out."
    yield ""


def _sink_lines(sink: Sink, plan: Plan[Any] | Failure) -> Iterator[Line]:
    title = (f"sink {sink.name} ({sink.engine_name}{', a dry run' if sink.dry_run else ''}): ", "bold")
    if isinstance(plan, Failure):
        yield [title, (f"cannot plan: {one_line(plan.message)}", "red")]
        return
    if plan.changes:
        wait = f", after a wait of {plan.wait:.0f} s" if plan.wait >= 1 else ""
        yield [title, (counted(len(plan.changes), "change") + wait, "yellow")]
    else:
        yield [title, ("no change" if sink.targets else "has no target, so it writes nothing", "")]
    if plan.pending:
        yield [(f"{'held' if plan.held else 'pending'}: {one_line(redact(plan.pending))}", "yellow")]
    for matter in (*plan.attention, *(condition.message for condition in plan.conditions)):
        yield [(f"needs attention: {one_line(redact(matter))}", "red")]
    for warning in (*plan.warnings, *(plan.unchecked if plan.trials and plan.trials() else ())):
        yield [(f"warning: {one_line(redact(warning))}", "yellow")]
    yield from _change_lines(plan.changes)


def _change_lines(changes: Sequence[Change]) -> Iterator[Line]:
    for change in changes:
        for line in () if change.only_marks() else redact(change.describe()).split("\n"):
            yield [(line, _DIFF_STYLES.get(line[:1], ""))]
    if marked := [change.target for change in changes if change.only_marks()]:
        yield f"Only topocast's mark changes on {some(marked)}."
