"""Where one node is, and why: the JSON of `GET /v1/node`, and its text."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import Failure, InputError
from pipeline.model.changes import place_of
from pipeline.model.host_names import family_of
from pipeline.model.hostlist import compress
from pipeline.model.problems import End, Port, Problem
from pipeline.model.topology import Node, Topology
from pipeline.supervision import attempt, compute
from pipeline.text import clock_time, counted, nearest, one_line, quoted, some
from stages.sink.delivery import Sink
from topocast.reports.fabric_text import problem_lines, verdict_lines
from topocast.reports.outline import naturally
from topocast.reports.snapshot import Sight, Verdict
from topocast.reports.terminal import Line, heading, table

_EXPLAIN_SECONDS = 30.0
# Comparing spellings is slow, so larger clusters get only the exact kinds of match.
_SPELL_CHECKED_NODES = 5_000

_OF_CABLES = ("slow-link", "link-errors", "plan-extra", "plan-missing", "plan-wrong")


class Switch(Struct, frozen=True):
    """A real switch."""

    id: str
    description: str | None = None

    def __str__(self) -> str:
        return one_line(f"{self.description} ({self.id})" if self.description else self.id)


class NodeCable(Switch, frozen=True, rename="camel"):
    """One of a node's cables, under the switch that it leads to. `problems` are the kinds of the faults on it."""

    adapter: str | None = None
    # The host's port, and the switch's.
    host_port: Port = None
    port: Port = None
    rate: str | None = None
    problems: Sequence[str] = ()


class Hop(Struct, frozen=True):
    """One tier of a node's path: the name that outputs show, the nodes below it and the real switches behind it."""

    id: str
    name: str
    nodes: int
    switches: Sequence[Switch]


class AppliedOverride(Struct, frozen=True):
    name: str
    why: str


class Discovered(Struct, frozen=True):
    """What the providers found for a node that an override applies to."""

    path: Sequence[str]
    domain: str | None


class NodeReport(Struct, frozen=True, kw_only=True, rename="camel"):
    """An unplaced node has a `reason`. `cables` holds the switch at the end of each, if the provider saw cables."""

    name: str
    revision: int
    discovery: Verdict
    instance: str
    region: str
    path: Sequence[str]
    domain: str | None
    sub_domain: str | None
    labels: Mapping[str, str]
    reason: str | None
    tiers: Sequence[Hop]
    cables: Sequence[NodeCable]
    # Host lists, the node included.
    same_leaf: str
    same_domain: str
    problems: Sequence[Problem]
    sinks: Mapping[str, str | None] = {}
    # By facet, the provider that placed it.
    providers: Mapping[str, str] = {}
    overrides: Sequence[AppliedOverride] = ()
    discovered: Discovered | None = None
    unseen_since: float | None = None


async def report_on(name: str, sight: Sight, sinks: Sequence[Sink]) -> NodeReport:
    topology = sight.snapshot.topology
    size = len(topology.nodes) + len(topology.unplaced)
    report = await compute(partial(_report, name, sight), size=size)
    said: dict[str, str | None] = {}
    for sink in sinks if sight.snapshot.revision else ():
        shown = sink.engine.context.pool.applied_to(topology)
        explain = partial(compute, partial(sink.engine.explain, name, shown), size=size)
        answer = await attempt(explain, what=f"sink {sink.name}", timeout=_EXPLAIN_SECONDS)
        said[sink.name] = f"cannot say: {answer.message}" if isinstance(answer, Failure) else answer
    return replace(report, sinks=said)


def _report(name: str, sight: Sight) -> NodeReport:
    topology = sight.topology
    unplaced = topology.unplaced.get(name)
    node = Node(unplaced.instance, unplaced.region) if unplaced else topology.nodes.get(name)
    if node is None:
        raise InputError(_why_unknown(name, sight), status=404)

    others, tiers = topology.nodes.items(), [_hop(switch, topology) for switch in node.path]
    cables = topology.links.get(name, ())
    own = {*cables} or {switch.id for hop in tiers[:1] for switch in hop.switches}
    correction = topology.corrections.get(name)
    problems = [problem for problem in topology.problems if _concerns(problem, name, own)]
    return NodeReport(
        name=name,
        revision=sight.snapshot.revision,
        discovery=sight.verdict.about(name),
        instance=node.instance,
        region=node.region,
        path=node.path,
        domain=node.domain,
        sub_domain=node.sub_domain,
        labels=node.labels,
        reason=unplaced.reason if unplaced else None,
        tiers=tiers,
        cables=_cables(name, topology, problems) or _cables_to(cables, topology),
        same_leaf=compress(n for n, other in others if other.path == node.path) if node.path else "",
        same_domain=compress(n for n, other in others if other.domain == node.domain) if node.domain else "",
        problems=problems,
        providers=_providers(name, topology),
        overrides=[AppliedOverride(one.name, one.why) for one in correction.overrides] if correction else (),
        discovered=Discovered(correction.path, correction.domain) if correction else None,
        unseen_since=topology.unseen.get(name),
    )


def _hop(switch: str, topology: Topology) -> Hop:
    below = sum(switch in node.path for node in topology.nodes.values())
    real = [Switch(one, topology.descriptions.get(one) or None) for one in topology.groups.get(switch, ())]
    return Hop(switch, topology.switch_names.get(switch, switch), below, real)


def _cables_to(switches: Sequence[str], topology: Topology) -> list[NodeCable]:
    """For a provider that knows no ports."""
    return [NodeCable(switch, topology.descriptions.get(switch) or None) for switch in switches]


def _providers(name: str, topology: Topology) -> dict[str, str]:
    return {
        facet: provider
        for facet, providers in topology.placed_by.items()
        if (provider := next((one for one, nodes in providers if name in nodes), None))
    }


def _concerns(problem: Problem, name: str, own_switches: set[str]) -> bool:
    """A problem of a leaf's uplinks concerns its nodes. One of another host's cable does not."""
    if problem.nodes:
        return name in problem.nodes
    if problem.kind == "unnamed-adapter":
        return f"(probably {name} " in problem.message
    lower = [cable.ends[0] for cable in problem.cables]
    is_at_one_switch = problem.kind in _OF_CABLES and len(problem.switches) == 1
    if is_at_one_switch or (lower and all(_is_a_hosts(end, name) for end in lower)):
        return any(end.device == name for end in lower)
    return not own_switches.isdisjoint(problem.switches)


def _is_a_hosts(end: End, node: str) -> bool:
    """Of a host that is absent, only the plan's words are known."""
    is_adapter = isinstance(end.port, str) and end.port.lower().startswith(("mlx", "hca"))
    return bool(end.adapter) or is_adapter or family_of(end.device) == family_of(node)


def _cables(name: str, topology: Topology, problems: Sequence[Problem]) -> list[NodeCable]:
    faults = [
        (problem.kind, str(cable)) for problem in problems if problem.severity == "fault" for cable in problem.cables
    ]
    cables = [
        NodeCable(
            cable.switch,
            topology.descriptions.get(cable.switch) or None,
            cable.adapter or None,
            cable.host_port,
            cable.port,
            cable.rate or None,
            [kind for kind, bad in faults if bad == str(fabric.shown(cable))],
        )
        for fabric in topology.cabled
        for cable in fabric.node_cables.get(name, ())
    ]
    return sorted(cables, key=lambda cable: naturally(f"{cable.adapter} {cable.host_port} {cable.id}"))


def _why_unknown(name: str, sight: Sight) -> str:
    topology, verdict = sight.topology, sight.verdict
    if not topology.nodes:
        return f"there is no node {quoted(name)}, since nothing is published yet: {verdict.error or verdict.state}"
    hint = f"did you mean {some(close)}?" if (close := _close_to(name, topology)) else "it is not in the list of nodes"
    return f"there is no node {quoted(name)}; {hint}"


def _close_to(name: str, topology: Topology) -> list[str]:
    short = name.lower().partition(".")[0]
    names = [*topology.nodes, *topology.unplaced]
    close = [other for other in names if other.lower().partition(".")[0] == short]
    close += [other for other, node in topology.nodes.items() if node.instance == name]
    if not close and len(names) <= _SPELL_CHECKED_NODES and (spelling := nearest(name, names)):
        return [spelling]
    return close


def node_lines(report: NodeReport) -> Iterator[Line]:
    yield from verdict_lines(report.discovery, report.revision)
    yield [(one_line(report.name), "bold"), (f" is unplaced: {one_line(report.reason)}" if report.reason else "", "")]
    found_by = ", ".join(f"{provider} ({facet})" for facet, provider in report.providers.items())
    facts = {
        "instance": report.instance,
        "region": report.region,
        "domain": report.domain,
        "sub-domain": report.sub_domain,
        "same domain": report.same_domain,
        "same leaf": report.same_leaf,
        "labels": ", ".join(f"{key}={value}" for key, value in sorted(report.labels.items())),
        "found by": found_by if len(set(report.providers.values())) > 1 else next(iter(report.providers.values()), ""),
        "unseen since": report.unseen_since and f"{clock_time(report.unseen_since)}, so this is its last known place",
    }
    yield from table([(fact, one_line(str(value))) for fact, value in facts.items() if value], indent="  ")
    if found := report.discovered:
        yield from heading("Overridden")
        yield from (one_line(f"  by {one.name}: {one.why or 'no reason is given'}") for one in report.overrides)
        yield f"  discovery found: {place_of(Node('', '', tuple(found.path), found.domain)) or 'no place'}"
    if report.tiers:
        yield from heading("Path, closest switch first")
        yield from table([_hop_row(tier, hop) for tier, hop in enumerate(report.tiers)], indent="  ")
        yield from heading("Evidence")
        yield from _evidence(report)
    if report.problems:
        yield from heading("Problems")
        for problem in report.problems:
            yield from problem_lines(problem)
    if report.sinks:
        yield from heading("Sinks")
        yield from table(
            [(name, one_line(said or "says nothing of it")) for name, said in report.sinks.items()], (), "  "
        )


def _hop_row(tier: int, hop: Hop) -> tuple[str, ...]:
    name = hop.name if hop.name == hop.id else f"{hop.name} ({hop.id})"
    behind = [*map(str, hop.switches)] if hop.switches != [Switch(hop.id)] else []
    return f"tier {tier}", one_line(name), counted(hop.nodes, "node"), some(behind, 8)


def _evidence(report: NodeReport) -> Iterator[Line]:
    home = {switch.id for switch in report.tiers[0].switches}
    if not report.cables:
        yield (
            "  No cables are on record for it here."
            if home or report.overrides
            else "  The provider reports this path directly."
        )
        return
    inside = sum(cable.id in home for cable in report.cables)
    yield f"  {counted(len(report.cables), 'cable')}, {inside} of them to the switches of its tier-0 group:"
    rows = [
        (
            one_line(str(End("", cable.adapter, cable.host_port))),
            f"{cable}{one_line(f' port {cable.port}') if cable.port is not None else ''}",
            cable.rate or "",
            ", ".join([*cable.problems, *(() if cable.id in home else ("outside the group",))]),
        )
        for cable in report.cables
    ]
    filled = [column for column in zip(*rows, strict=True) if any(column)]
    yield from table([*zip(*filled, strict=True)], ["yellow" if row[-1] else "" for row in rows], "    ")
