"""What a discovery that an operator asked for has changed."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from pipeline.model.changes import compare
from pipeline.model.problems import Problem
from pipeline.text import counted, one_line
from stages.normalize.cabling.monitor import identity_of
from topocast.reports.fabric_text import problem_lines, verdict_lines
from topocast.reports.snapshot import ChangeList, Sight, Verdict
from topocast.reports.terminal import Line, heading

_MOST_LISTED = 50


class Rescanned(Struct, frozen=True):
    """The nodes that changed, the faults that opened and closed, and how many faults are open now."""

    revision: int
    discovery: Verdict
    changes: ChangeList
    opened: Sequence[Problem]
    closed: Sequence[Problem]
    faults: int

    @classmethod
    def between(cls, before: Sight, after: Sight) -> "Rescanned":
        old, new = (
            {identity_of(one): one for one in sight.snapshot.topology.problems if one.severity == "fault"}
            for sight in (before, after)
        )
        return cls(
            after.snapshot.revision,
            after.verdict,
            ChangeList.of(compare(before.snapshot.topology, after.snapshot.topology)),
            [one for key, one in new.items() if key not in old],
            [one for key, one in old.items() if key not in new],
            len(new),
        )


def rescan_lines(report: Rescanned) -> Iterator[Line]:
    yield from verdict_lines(report.discovery, report.revision)
    yield [(f"Revision {report.revision}: {report.changes.summary()}; {counted(report.faults, 'fault')} open", "bold")]
    changes = report.changes.changes()
    told = [
        *map(str, changes.moved),
        *(f"{name}: removed" for name in changes.removed),
        *(f"{name}: added" for name in changes.added),
    ]
    yield from (f"  {one_line(line)}" for line in told[:_MOST_LISTED])
    if len(told) > _MOST_LISTED:
        yield f"  and {len(told) - _MOST_LISTED:,} more; --json lists all"
    for title, problems in (("Faults that have gone", report.closed), ("New faults", report.opened)):
        yield from heading(title) if problems else ()
        for problem in problems:
            yield from problem_lines(problem)
