"""Checks one topology's hardware: against itself, against what the site intends, and by what it has accepted."""

from collections.abc import Callable, Iterator, Sequence

from pipeline.errors import InputError, TopocastError
from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.counters import UNREAD, Counters
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from stages.normalize.cabling.comparison import compare_devices
from stages.normalize.cabling.link_errors import ErrorWatch
from stages.normalize.cabling.plans.model import Plan, PlanSummary
from stages.normalize.cabling.problem_list import Checked, Criteria
from stages.normalize.cabling.report import Acceptance, judged, unproven, with_memory, with_plan

BAD_PLAN = "bad-plan"


class Site:
    """`read_plan` gives the config's plans as they are now. It is `None` if there are none."""

    def __init__(
        self,
        accepted: Sequence[Acceptance] = (),
        read_plan: Callable[[], Plan] | None = None,
        *,
        rate: str = "",
        wants_counters: bool = False,
    ) -> None:
        self._accepted, self._read_plan, self._rate, self._wants_counters = accepted, read_plan, rate, wants_counters
        self._compared: dict[CabledFabric, list[Problem]] = {}

    def check(self, topology: Topology, remembered: Sequence[Problem], asked: Criteria) -> Checked:
        """What the scans show, with what memory, the providers and the plan add."""
        found, summary = with_memory(self._compare(topology, asked.rate), remembered), PlanSummary()
        if asked.counters:
            found = [*(one for one in found if one.kind != "link-errors"), *_errors(topology, asked.counters)]
        elif (
            self._wants_counters
            and _has_answered(topology)
            and not any(one.cabling.counters for one in topology.cabled)
        ):
            message = "cabling.counters is set, but only the providers infiniband-bm and infiniband-k8s read counters"
            found.append(Problem(UNREAD, message, severity="note"))
        try:
            if topology.cabled and (plan := asked.plan or (self._read_plan() if self._read_plan else None)):
                found, summary = with_plan(topology, found, plan)
            elif self._read_plan and _has_answered(topology):
                message = "cabling.plans is set, but no provider has reported cables to compare them with"
                found = [*found, Problem(BAD_PLAN, message, severity="note")]
        except TopocastError as error:
            found = [*found, Problem(BAD_PLAN, f"the cabling plan is not checked: {error}")]
        return judged([*topology.problems, *found], topology, self._accepted), summary

    def _compare(self, topology: Topology, rate: str) -> list[Problem]:
        """The problems that each scan shows by itself."""
        if rate:
            return [problem for fabric in topology.cabled for problem in _compared(fabric, rate)]
        known = self._compared
        known = self._compared = {
            one: known[one] if one in known else _compared(one, self._rate) for one in topology.cabled
        }
        return [problem for problems in known.values() for problem in problems]


def _has_answered(topology: Topology) -> bool:
    return bool(topology.nodes) and not topology.unknown


def _compared(fabric: CabledFabric, rate: str) -> list[Problem]:
    problems = compare_devices(fabric, rate)
    return [*map(unproven, problems)] if fabric.cabling.partial else problems


def _errors(topology: Topology, readings: Sequence[Counters]) -> Iterator[Problem]:
    is_known = False
    for fabric in topology.cabled:
        watch = ErrorWatch()
        for counters in readings:
            is_known |= watch.read(fabric, counters)
        yield from watch.problems(fabric)
    devices = {switch.removeprefix("S-") for fabric in topology.cabled for switch in fabric.trunks}
    listed = {port.guid for counters in readings for port in counters.ports}
    if listed and not is_known and listed.isdisjoint(devices):
        raise InputError("none of the ports in the counters is on this fabric; read both from the same subnet")
