"""`topocast spread`, for people."""

from collections.abc import Iterator

from pipeline.model.topology import Topology
from pipeline.text import counted, one_line, some
from topocast.reports.levels import DOMAIN, group_name, level_noun
from topocast.reports.outline import host_list, naturally
from topocast.reports.spread import JobList, SpreadReport
from topocast.reports.terminal import Line, heading, table


def spread_lines(topology: Topology, report: SpreadReport) -> Iterator[Line]:
    verdict = "more scattered than it needs to be" if report.excess else "as compact as this cluster allows"
    if report.unplaced and not report.excess:
        verdict = f"of which {len(report.unplaced):,} cannot be judged"
    subject = f"Job {one_line(report.job)}: " if report.job else ""
    yield [(f"{subject}{counted(report.nodes, 'node')}, {verdict}", "bold")]
    yield ""
    rows, styles = [("LEVEL", "SPANS", "BEST", "NODES IN EACH")], ["bold"]
    for level, span in report.levels.items():
        shares = [f"{group_name(topology, level, name)} {len(nodes):,}" for name, nodes in report.groups[level].items()]
        rows.append((level, f"{span.spans:,}", f"{span.best:,}", some(shares, 8)))
        styles.append("yellow" if span.spans > span.best else "")
    yield from table(rows, styles)
    stragglers = [
        f"{host_list(one.nodes)} in {level_noun(one.level)} {group_name(topology, one.level, one.name)}"
        for one in report.stragglers
    ]
    for title, lines, style in (
        ("Stragglers", stragglers, ""),
        ("Faults on its cables and uplinks", [f"{one.kind}: {one.message}" for one in report.problems], "red"),
        ("To pack it", report.advice, ""),
        ("Its other pods are pending", [report.pending.reason] if report.pending else [], "yellow"),
    ):
        yield from heading(title) if lines else ()
        yield from ([(f"  {one_line(line)}", style)] for line in lines)


def job_list_lines(listed: JobList) -> Iterator[Line]:
    if not listed.jobs:
        yield "No job is running."
        return
    found = {level for job in listed.jobs for level in job.levels}
    levels = sorted(found, key=lambda level: (level != DOMAIN, naturally(level)))
    rows = [["JOB", "OWNER", "NODES", *map(str.upper, levels), "FAULTS", "UNPLACED", "NAME"]]
    styles = ["bold"]
    for job in listed.jobs:
        spans = [f"{span.spans}/{span.best}" if (span := job.levels.get(level)) else "-" for level in levels]
        troubles = [str(len(entries) or "-") for entries in (job.problems, job.unplaced)]
        rows.append([one_line(job.job), one_line(job.owner), f"{job.nodes:,}", *spans, *troubles, one_line(job.name)])
        styles.append("red" if job.problems else "yellow" if job.excess else "")
    yield from table(rows, styles)
    yield ""
    yield [("Each level shows the groups that the job spans, then the fewest that it needs.", "dim")]
