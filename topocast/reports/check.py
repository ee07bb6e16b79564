"""The fabric's problems: the JSON of `check` and `GET /v1/problems`, and its text, CSV and host list."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from pipeline.errors import InputError
from pipeline.model.hostlist import compress
from pipeline.model.problems import Cable, End, Problem
from pipeline.text import clock_time, counted, one_line
from stages.normalize.cabling.plans.model import PlanSummary
from stages.normalize.cabling.problem_list import Criteria, ProblemList
from topocast.reports.fabric_text import problem_lines, verdict_lines
from topocast.reports.fault_table import fault_table
from topocast.reports.snapshot import Sight, Verdict
from topocast.reports.terminal import Line, heading

_COLUMNS = (
    *("Severity", "Kind"),
    *(f"{side} {part}" for side in "AB" for part in ("location", "device", "adapter", "port")),
    *("Rate", "Since", "What to do"),
)
_NO_END = End("", None, None)
_IS_CONVERTED = re.compile(
    r"[\d/:.,% -]+(?:e[+-]?\d+)?|true|false"
    r"|(?:\d+[-/ ]?)?(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[-/ ]?\d*",
    re.IGNORECASE,
).fullmatch
# Text lists this many of a note's cables. The other forms list all.
_CABLES_OF_A_NOTE = 8


class CheckReport(Struct, frozen=True, rename="camel"):
    """Faults come first. With no plan, `plan` counts no cables."""

    problems: Sequence[Problem]
    plan: PlanSummary
    revision: int = 0
    discovery: Verdict = Verdict()
    # Whether a provider has reported cables.
    has_cables: bool = True

    def faults(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "fault"]


def check_report(sight: Sight, asked: Criteria | None = None) -> CheckReport:
    topology = sight.snapshot.topology
    if asked and not topology.cabled:
        what = "plan" if asked.plan else "rate" if asked.rate else "counters"
        raise InputError(
            f"there are no cables to compare the {what} with: that needs a capture, or a provider that reads cables"
        )
    if isinstance(topology.problems, ProblemList):
        problems, summary = topology.problems.check(asked) if asked else topology.problems.found
    else:
        problems, summary = list(topology.problems), PlanSummary()
    return CheckReport(problems, summary, sight.snapshot.revision, sight.verdict, bool(topology.cabled))


def check_lines(report: CheckReport) -> Iterator[Line]:
    yield from verdict_lines(report.discovery, report.revision)
    faults, plan = report.faults(), report.plan
    notes = [problem for problem in report.problems if problem.severity != "fault"]
    matched = f"; {plan.matched:,} of {counted(plan.cables, 'planned cable')} found as planned" if plan.cables else ""
    if not report.has_cables:
        yield [("This source reports no cables, so none was checked.", "yellow")]
    if report.has_cables or report.problems:
        yield [(f"{counted(len(faults), 'fault')}, {counted(len(notes), 'note')}{matched}", "bold")]
    for title, is_other in (("Faults", False), ("Faults of other fabrics, such as for storage", True)):
        if listed := [fault for fault in faults if fault.other_fabric == is_other]:
            yield from heading(title)
            yield from fault_table(listed)
    yield from heading("Notes") if notes else ()
    for note in notes:
        yield from problem_lines(note)
        cables = [c for c in note.cables if str(c) not in note.message or any(end.location for end in c.ends)]
        yield from ([(f"    {_cable_text(cable)}", "dim")] for cable in cables[:_CABLES_OF_A_NOTE])
        if len(cables) > _CABLES_OF_A_NOTE:
            yield [(f"    and {len(cables) - _CABLES_OF_A_NOTE:,} more; --format csv lists all", "dim")]


def _cable_text(cable: Cable) -> str:
    ends = (f"{end} ({end.location})" if end.location else str(end) for end in cable.ends if end.device)
    return one_line(" to ".join(ends) + (f", {cable.rate}" if cable.rate else ""))


def affected_nodes(report: CheckReport) -> str:
    """A host list of the nodes that have a fault, as `scontrol update` takes it."""
    return compress({node for problem in report.faults() for node in problem.nodes})


def crew_csv(problems: Sequence[Problem]) -> str:
    """One row for each cable, faults first, in the order of the racks where a plan gives them."""
    rows = []
    for problem in problems:
        cables = problem.cables or [Cable((End(name, None, None), _NO_END)) for name in problem.nodes]
        since = clock_time(problem.since) if problem.since else ""
        for cable in cables or [Cable((_NO_END, _NO_END))]:
            ends = [part for end in cable.ends for part in (end.location, end.device, end.adapter, end.port)]
            cells = (problem.severity, problem.kind, *ends, cable.rate, since, problem.message)
            rows.append((problem.severity, cables[0].ends[0].location if cables else "", [*map(_as_text, cells)]))
    text = io.StringIO()
    csv.writer(text).writerows([_COLUMNS, *(row for *_, row in sorted(rows, key=lambda row: row[:2]))])
    return text.getvalue()


def _as_text(value: object) -> str:
    """A spreadsheet runs a cell that starts like a formula, and makes a date or a number of `1/3` or `0012`."""
    text = "" if value is None else one_line(str(value))
    if isinstance(value, str) and (text.lstrip().startswith(("=", "+", "-", "@")) or _IS_CONVERTED(text)):
        return f"'{text}"
    return text
