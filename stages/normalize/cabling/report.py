"""Makes one list of what comparison, memory and a plan have found: one problem for each cause, judged for this site."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model.problems import Cable, Port, Problem
from pipeline.model.topology import Topology
from pipeline.text import one_line
from stages.normalize.cabling.comparison import ABSENCES
from stages.normalize.cabling.folding import by_fabric, folded
from stages.normalize.cabling.likeness import natural
from stages.normalize.cabling.plans.model import Plan, PlanSummary

# What a plan or memory can tell more exactly, or can show to be intended.
_OF_LAYOUT = ABSENCES | {
    "miscabled",
    "miscabled-uplink",
    "swapped-rails",
    "doubled-rail",
    "missing-cable",
    "missing-switch",
}
_OF_MEMORY = ("missing-cable", "missing-switch")
_OF_ABSENT_NODES = ("plan-missing", "second-fabric-only")


class Acceptance(Struct, frozen=True):
    """A fault that the site lives with. With neither nodes nor switches, it is every fault of the kind."""

    kind: str
    why: str
    nodes: frozenset[str] = frozenset()
    # Names, IDs or globs.
    switches: tuple[str, ...] = ()


def with_memory(compared: Sequence[Problem], remembered: Sequence[Problem]) -> list[Problem]:
    """Memory knows the very ports of a missing cable, and that a dead switch is the cause of what its peers lack."""
    gone: dict[tuple[str, str], list[Cable]] = {}
    for cable in _cables_of(remembered, "missing-cable"):
        gone.setdefault(_devices(cable), []).append(cable)
    bereft = {end.device for cable in _cables_of(remembered, "missing-switch") for end in cable.ends}
    # Comparison only guesses at a missing cable's far end.
    loose = {cable.ends[0] for kind in _OF_MEMORY for cable in _cables_of(remembered, kind) if [*_ports(cable)]}
    problems, told = [], set[Cable]()
    for problem in compared:
        if problem.kind in ABSENCES:
            pairs = dict.fromkeys(map(_devices, problem.cables))
            exact = [cable for pair in pairs for cable in gone.get(pair, ())]
            is_exact = exact and len(exact) == len(problem.cables)
            if not is_exact and problem.cables and loose.issuperset(cable.ends[0] for cable in problem.cables):
                continue
            told.update(exact)
            if is_exact:
                guess = ", ".join(map(str, exact))
                message = f"{problem.message.partition(', probably ')[0]}: {one_line(guess)}"
                problems.append(replace(problem, cables=tuple(exact), message=message, severity="fault"))
                continue
            if _is_for_want_of_a_switch(problem, bereft):
                continue
        problems.append(problem)
    return [*problems, *(one for one in remembered if one.kind != "missing-cable" or not told.issuperset(one.cables))]


def _cables_of(problems: Iterable[Problem], kind: str) -> Iterator[Cable]:
    return (cable for problem in problems if problem.kind == kind for cable in problem.cables)


def _devices(cable: Cable) -> tuple[str, str]:
    """From outside, the chips of a director are one device."""
    return cable.ends[0].device, cable.ends[1].device.partition("/")[0]


def _is_for_want_of_a_switch(problem: Problem, bereft: Collection[str]) -> bool:
    if problem.kind == "missing-leaf":
        return any(node in bereft for node in problem.nodes)
    return bool(problem.cables) and all(not c.ends[1].device and c.ends[0].device in bereft for c in problem.cables)


def with_plan(topology: Topology, found: Sequence[Problem], plan: Plan) -> tuple[list[Problem], PlanSummary]:
    from stages.normalize.cabling.plans.comparison import PlanCheck

    check = PlanCheck(topology.cabled, plan, [*topology.nodes, *topology.unplaced])
    planned = [*check.problems()]
    if any(fabric.cabling.partial for fabric in topology.cabled):
        planned = [unproven(problem) for problem in planned]
    problems = []
    for problem in _untold(found, planned):
        is_intended = _is_layout_fault(problem) and problem.kind not in _OF_MEMORY and check.confirms(problem)
        problems.append(_as_note(problem, "The plan has it this way") if is_intended else problem)
    return check.annotated([*planned, *problems]), check.summary


def _untold(found: Sequence[Problem], planned: Sequence[Problem]) -> Iterator[Problem]:
    """Without the faults that those of the plan tell more exactly."""
    cables = [cable for problem in planned if problem.severity == "fault" for cable in problem.cables]
    ports = {port for cable in cables for port in _ports(cable)}
    pairs = set(map(_devices, cables))
    devices = set[str]().union(*pairs)
    unmatched = {cable for problem in planned for cable in problem.cables}
    miswired = {cable.ends[0].device for cable in cables if cable.state == "found"}

    def is_mistaken(cable: Cable) -> bool:
        """The plan has this one so, and finds fault with another of the same device."""
        return cable.state == "found" and cable.ends[0].device in miswired and cable not in unmatched

    for problem in found:
        is_told = problem.cables and all(
            _devices(c) in pairs or not ports.isdisjoint(_ports(c)) or is_mistaken(c) for c in problem.cables
        )
        if not (_is_layout_fault(problem) and (is_told or _is_for_want_of_a_switch(problem, devices))):
            yield problem


def _is_layout_fault(problem: Problem) -> bool:
    return problem.kind in _OF_LAYOUT and problem.severity == "fault"


def _ports(cable: Cable) -> Iterator[tuple[str, str | None, Port]]:
    return (
        (end.device, end.adapter, None if end.adapter else end.port) for end in cable.ends if end.adapter or end.port
    )


def unproven(problem: Problem) -> Problem:
    """The problem as a partial scan leaves it."""
    is_absence = problem.kind in ABSENCES and problem.severity == "fault"
    return _as_note(problem, "The scan was partial, so it may only have been missed") if is_absence else problem


def _as_note(problem: Problem, why: str) -> Problem:
    return replace(problem, severity="note", message=f"{problem.message}. {why}")


def judged(problems: Iterable[Problem], topology: Topology, accepted: Sequence[Acceptance]) -> list[Problem]:
    """Faults first. Those that need no attention at this site have become notes."""
    excluded = {name for name, correction in topology.corrections.items() if correction.excluded}

    def judge(problem: Problem) -> Problem:
        if problem.severity == "note":
            return problem
        why = _excuse(problem, topology, excluded) or _acceptance(problem, topology, accepted)
        return _as_note(problem, why) if why else problem

    told = by_fabric(folded([*map(judge, problems)]), topology.cabled)
    return sorted(
        told, key=lambda one: (one.severity != "fault", one.other_fabric, one.kind, natural(one.message[:120]))
    )


def _excuse(problem: Problem, topology: Topology, excluded: set[str]) -> str:
    """Why the fault hurts no job, if so."""
    nodes, roster = problem.nodes, topology.roster
    down, gpu_nodes = (roster.down, roster.with_gpus) if roster else (frozenset[str](), frozenset[str]())
    if nodes and excluded.issuperset(nodes) and problem.kind != "missing-switch":
        return "An override excludes the node"
    if nodes and problem.kind in _OF_ABSENT_NODES and all(node in down or node in excluded for node in nodes):
        return "The scheduler has the node down"
    if gpu_nodes and problem.kind in ("node-on-spine", "second-fabric-only") and gpu_nodes.isdisjoint(nodes):
        return "The scheduler lists no GPU on it"
    return ""


def _acceptance(problem: Problem, topology: Topology, accepted: Sequence[Acceptance]) -> str:
    """Several acceptances may cover a fault's nodes between them."""
    fitting = [one for one in accepted if one.kind == problem.kind and _is_at(one, problem, topology)]
    covering = [one for one in fitting if not one.nodes or not one.nodes.isdisjoint(problem.nodes)]
    covered = set[str]().union(*(one.nodes or problem.nodes for one in covering))
    return f"Accepted: {one_line(covering[0].why)}" if covering and covered.issuperset(problem.nodes) else ""


def _is_at(acceptance: Acceptance, problem: Problem, topology: Topology) -> bool:
    names = {*problem.switches, *(topology.descriptions.get(switch, "") for switch in problem.switches)}
    names.update(end.device for cable in problem.cables for end in cable.ends)
    names |= {f"0x{name[2:]}" if name.startswith("S-") else name.partition("/")[0] for name in names}
    globs = [glob.strip().lower() for glob in acceptance.switches]
    return not globs or any(fnmatchcase(name.lower(), glob) for name in names - {""} for glob in globs)
