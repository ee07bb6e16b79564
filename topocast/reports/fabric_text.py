"""The whole fabric in words: a tree or a table, then domains, unplaced nodes and problems."""

from collections.abc import Iterator, Sequence

from pipeline.model.changes import Changes
from pipeline.model.problems import Problem
from pipeline.model.topology import is_host_name
from pipeline.text import clock_time, counted, one_line
from topocast.reports.outline import Branch, by_domain, host_list, naturally, outline, summary, switch_name
from topocast.reports.snapshot import SnapshotDocument, Verdict
from topocast.reports.terminal import Line, can_draw_lines, heading, table

# Up to this many names are spelt out, so that a search for one finds it.
_SPELT_OUT = 12


def fabric_lines(document: SnapshotDocument, *, as_table: bool) -> Iterator[Line]:
    yield from verdict_lines(document.discovery, document.revision)
    if not document.nodes and not document.unplaced:
        return
    yield [(summary(document), "bold"), (f"  (revision {document.revision})" if document.published else "", "dim")]
    if document.nodes:
        yield ""
        yield from _node_table(document) if as_table else _tree(document)
    if document.domains:
        yield from _domains(document)
    if document.unplaced:
        yield from _unplaced(document)
    if document.problems:
        yield from heading(f"Problems ({len(document.problems):,})")
        for problem in document.problems:
            yield from problem_lines(problem)


def verdict_lines(verdict: Verdict, revision: int) -> Iterator[Line]:
    """Nothing, if the latest discovery went well."""
    error = one_line(verdict.error or "")
    kept = f"What follows is revision {revision}, the last good one." if revision else "Nothing is published yet."
    if verdict.state == "held":
        yield [("HELD: ", "yellow"), (error, "")]
        changes = verdict.would_change.changes() if verdict.would_change else Changes()
        moved = [move.node for move in changes.moved if not move.is_loss]
        told = {"lose their place": changes.lost(), "move": moved, "be added": changes.added}
        yield from (f"Would {verb}: {_names(names)}" for verb, names in told.items() if names)
        yield kept
    elif verdict.state == "failing":
        yield [("DISCOVERY FAILED: ", "red"), (error, "")]
        yield kept
    elif verdict.state == "degraded":
        yield [("DEGRADED: ", "yellow"), (error, "")]
    elif verdict.state == "pending":
        yield f"No discovery has ended since the server started. {kept}"
    if verdict.state != "ok" and revision:
        yield ""


def problem_lines(problem: Problem) -> Iterator[Line]:
    message, is_fault = one_line(problem.message), problem.severity == "fault"
    since = f" (since {clock_time(problem.since)})" if problem.since else ""
    label = f"  {one_line(problem.kind)}{'' if is_fault else ' (note)'}: "
    yield [(label, "yellow" if is_fault else "dim"), (message, ""), (since, "dim")]
    # A message names only the first few.
    if any(one_line(name) not in message for name in problem.nodes):
        yield [(f"    all nodes: {_names(problem.nodes)}", "dim")]
    if not problem.cables and any(one_line(name) not in message for name in problem.switches):
        yield [(f"    all switches: {one_line(', '.join(problem.switches))}", "dim")]


def _tree(document: SnapshotDocument) -> Iterator[Line]:
    fork, corner, trunk = ("├─ ", "└─ ", "│  ") if can_draw_lines() else ("|- ", "`- ", "|  ")

    def draw(branch: Branch, lead: str, indent: str) -> Iterator[Line]:
        yield [
            (lead, "dim"),
            (branch.name, "cyan"),
            (f" ({branch.note})" if branch.note else "", "dim"),
            (f"  {counted(branch.total, 'node')}", ""),
            (f", {len(branch.hosts):,} on it" if branch.hosts and branch.below else "", ""),
            (f"  {host_list(branch.hosts)}" if branch.hosts else "", "green"),
            (f"  {_down_to_up(ratio)}" if (ratio := document.oversubscription.get(branch.switch)) else "", "dim"),
        ]
        children = branch.children()
        for child in children:
            last = child is children[-1]
            yield from draw(child, indent + (corner if last else fork), indent + ("   " if last else trunk))

    root = outline(document)
    for top in root.children():
        yield from draw(top, "", "")
    if root.hosts:
        yield [(f"On no known switch  {counted(len(root.hosts), 'node')}  ", ""), (host_list(root.hosts), "green")]


def _down_to_up(ratio: float) -> str:
    return f"{ratio:g}:1 down to up"


def _node_table(document: SnapshotDocument) -> Iterator[Line]:
    rows = [("NODE", "INSTANCE", "DOMAIN", "SUB-DOMAIN", "SWITCHES, CLOSEST FIRST")]
    paths = {place.path for place in document.nodes.values()}
    shown = {path: " ".join(switch_name(document, switch) for switch in path) or "-" for path in paths}
    for name in sorted(document.nodes, key=naturally):
        place = document.nodes[name]
        instance, domain, sub = (one_line(text or "-") for text in (place.instance, place.domain, place.sub_domain))
        rows.append((one_line(name), instance, domain, sub, shown[place.path]))
    yield from table(rows, ["dim"] + [""] * len(document.nodes))


def _domains(document: SnapshotDocument) -> Iterator[Line]:
    hosts = by_domain(document, document.nodes)
    rows, styles = [("DOMAIN", "NODES", "HOSTS")], ["dim"]
    for domain in sorted(document.domains, key=naturally):
        size = document.domains[domain]
        remark = f"  undersized: {size.missing} fewer than the usual {size.nodes + size.missing}" * bool(size.missing)
        rows.append((one_line(domain), str(size.nodes), host_list(hosts.get(domain, [])) + remark))
        styles.append("yellow" if size.missing else "")
    if None in hosts:
        rows.append(("(none)", str(len(hosts[None])), host_list(hosts[None])))
        styles.append("dim")
    short = sum(bool(size.missing) for size in document.domains.values())
    yield from heading(f"NVLink domains ({len(document.domains):,}{f', {short:,} undersized' if short else ''})")
    yield from table(rows, styles, "  ")


def _unplaced(document: SnapshotDocument) -> Iterator[Line]:
    yield from heading(f"Unplaced nodes ({len(document.unplaced):,})")
    for reason, names in by_reason(document).items():
        yield [(f"  {_names(names)}: ", "yellow"), (one_line(reason), "")]


def by_reason(document: SnapshotDocument) -> dict[str, list[str]]:
    nodes: dict[str, list[str]] = {}
    for name, reason in document.unplaced.items():
        nodes.setdefault(reason, []).append(name)
    return nodes


def _names(names: Sequence[str]) -> str:
    if len(names) > _SPELT_OUT and all(map(is_host_name, names)):
        return host_list(names)
    return one_line(", ".join(names))
