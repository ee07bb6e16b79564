"""Makes one list of what comparison, memory and a plan have found: one problem for each cause, judged for this site."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model.problems import Cable, Port, Problem
from pipeline.model.topology import Topology
from pipeline.text import one_line
from stages.normalize.inspection.comparison import ABSENCES
from stages.normalize.inspection.likeness import natural
from stages.normalize.inspection.plans.model import Plan, PlanSummary

# What a plan or memory can tell more exactly, or can show to be intended.
_OF_LAYOUT = ABSENCES | {
    "miscabled",
    "miscabled-uplink",
    "swapped-rails",
    "doubled-rail",
    "missing-cable",
    "missing-switch",
}


class Acceptance(Struct, frozen=True):
    """A fault that the site lives with. With neither nodes nor switches, it is every fault of the kind."""

    kind: str
    why: str
    nodes: frozenset[str] = frozenset()
    # Names, IDs or globs.
    switches: tuple[str, ...] = ()


def with_memory(compared: Sequence[Problem], remembered: Sequence[Problem]) -> list[Problem]:
    """Memory knows the very ports of a missing cable, and that a dead switch is the cause of what its peers lack."""
    gone = {_devices(cable): list[Cable]() for one in remembered if one.kind == "missing-cable" for cable in one.cables}
    for cable in (cable for one in remembered if one.kind == "missing-cable" for cable in one.cables):
        gone[_devices(cable)].append(cable)
    dead = [problem for problem in remembered if problem.kind == "missing-switch"]
    bereft = {end.device for problem in dead for cable in problem.cables for end in cable.ends}
    problems, told = [], set[Cable]()
    for problem in compared:
        if problem.kind in ABSENCES:
            pairs = dict.fromkeys(map(_devices, problem.cables))
            exact = [cable for pair in pairs for cable in gone.get(pair, ())]
            if exact and len(exact) == len(problem.cables):
                told.update(exact)
                guess = ", ".join(map(str, exact))
                message = f"{problem.message.partition(', probably ')[0]}: {one_line(guess)}"
                problems.append(replace(problem, cables=tuple(exact), message=message, severity="fault"))
                continue
            told.update(exact)
            if _is_for_want_of_a_switch(problem, bereft):
                continue
        problems.append(problem)
    return [*problems, *(one for one in remembered if one.kind != "missing-cable" or not told.issuperset(one.cables))]


def _devices(cable: Cable) -> tuple[str, str]:
    """From outside, the chips of a director are one device."""
    return cable.ends[0].device, cable.ends[1].device.partition("/")[0]


def _is_for_want_of_a_switch(problem: Problem, bereft: Collection[str]) -> bool:
    if problem.kind == "missing-leaf":
        return any(node in bereft for node in problem.nodes)
    return bool(problem.cables) and all(not c.ends[1].device and c.ends[0].device in bereft for c in problem.cables)


def with_plan(topology: Topology, found: Sequence[Problem], plan: Plan) -> tuple[list[Problem], PlanSummary]:
    from stages.normalize.inspection.plans.comparison import PlanCheck

    check = PlanCheck(topology.cabled, plan, [*topology.nodes, *topology.unplaced])
    planned = [*check.problems()]
    if any(fabric.cabling.partial for fabric in topology.cabled):
        planned = [unproven(problem) for problem in planned]
    faults = [problem for problem in planned if problem.severity == "fault"]
    ports = {port for problem in faults for cable in problem.cables for port in _ports(cable)}
    pairs = {_devices(cable) for problem in faults for cable in problem.cables}
    devices = {device for pair in pairs for device in pair}
    problems = []
    for problem in found:
        if problem.kind in _OF_LAYOUT and problem.severity == "fault":
            is_told = all(_devices(cable) in pairs or not ports.isdisjoint(_ports(cable)) for cable in problem.cables)
            if (problem.cables and is_told) or _is_for_want_of_a_switch(problem, devices):
                continue
            if problem.kind not in ("missing-cable", "missing-switch") and check.confirms(problem):
                problems.append(_as_note(problem, "The plan has it this way"))
                continue
        problems.append(problem)
    return check.annotated([*planned, *problems]), check.summary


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
    down = topology.roster.down if topology.roster else frozenset()
    gpu_nodes = topology.roster.with_gpus if topology.roster else frozenset()

    def judge(problem: Problem) -> Problem:
        nodes = problem.nodes
        if problem.severity == "note":
            return problem
        if nodes and excluded.issuperset(nodes) and problem.kind != "missing-switch":
            return _as_note(problem, "An override excludes the node")
        if nodes and problem.kind == "plan-missing" and all(node in down or node in excluded for node in nodes):
            return _as_note(problem, "The scheduler has the node down")
        if gpu_nodes and problem.kind in ("node-on-spine", "second-fabric-only") and gpu_nodes.isdisjoint(nodes):
            return _as_note(problem, "The scheduler lists no GPU on it")
        fitting = [one for one in accepted if one.kind == problem.kind and _is_at(one, problem, topology)]
        covering = [one for one in fitting if not one.nodes or not one.nodes.isdisjoint(nodes)]
        if any(not one.nodes for one in covering) or (
            covering and set(nodes) <= set().union(*(one.nodes for one in covering))
        ):
            return _as_note(problem, f"Accepted: {one_line(covering[0].why)}")
        return problem

    return sorted(map(judge, problems), key=lambda one: (one.severity != "fault", one.kind, natural(one.message[:120])))


def _is_at(acceptance: Acceptance, problem: Problem, topology: Topology) -> bool:
    names = {*problem.switches, *(topology.descriptions.get(switch, "") for switch in problem.switches)}
    names.update(end.device for cable in problem.cables for end in cable.ends)
    names |= {f"0x{name[2:]}" if name.startswith("S-") else name.partition("/")[0] for name in names}
    globs = [glob.strip().lower() for glob in acceptance.switches]
    return not globs or any(fnmatchcase(name.lower(), glob) for name in names - {""} for glob in globs)
