"""One fault is told once, at the cable or device to be mended."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.problems import Problem

# A bad cable shows in several ways, and these say the least about what to do.
_SYMPTOMS = ("flapping-link", "link-errors")
# These say that a node's links are gone, which is why it is left with a second fabric.
_LOSSES = frozenset({"missing-switch", "missing-cable", "plan-missing"})


def folded(problems: Sequence[Problem]) -> list[Problem]:
    """Call this when accepted faults have become notes, so that none of them hides another."""
    told = [*{(one.kind, one.message, one.nodes): one for one in _without_stranded(problems)}.values()]
    faults = [(index, one) for index, one in enumerate(told) if one.severity == "fault"]
    dropped = set[int]()
    causes = {str(cable): index for index, one in faults if one.kind not in _SYMPTOMS for cable in one.cables}
    for index, symptom in sorted(pair for pair in faults if pair[1].kind in _SYMPTOMS):
        cause = causes.setdefault(str(symptom.cables[0]), index) if symptom.cables else index
        if cause != index and len(told[cause].cables) == 1:
            message = f"{told[cause].message}. Also, {symptom.message}"
            told[cause] = replace(told[cause], message=message, errors=told[cause].errors or symptom.errors)
            dropped.add(index)
    return [one for index, one in enumerate(told) if index not in dropped]


def _without_stranded(problems: Sequence[Problem]) -> Iterator[Problem]:
    bereft = {node for one in problems if one.kind in _LOSSES and one.severity == "fault" for node in one.nodes}
    return (one for one in problems if one.kind != "second-fabric-only" or not bereft.issuperset(one.nodes))


def by_fabric(problems: Sequence[Problem], fabrics: Sequence[CabledFabric]) -> Iterator[Problem]:
    """Marks those that are on another fabric than the compute fabric."""
    is_other = {
        name: fabric.subnet[switch] in fabric.second
        for fabric in fabrics
        for switch in (fabric.trunks if fabric.second else ())
        for name in (switch, fabric.names[switch])
    }
    for problem in problems:
        names = (*problem.switches, *(end.device for cable in problem.cables for end in cable.ends)) if is_other else ()
        if {is_other[name] for name in names if name in is_other} == {True} and problem.kind != "second-fabric-only":
            problem = replace(problem, message=f"not on the compute fabric: {problem.message}", other_fabric=True)
        yield problem
