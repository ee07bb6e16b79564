"""Checks one topology's cables: against each other, against the site's plan, and by what it has accepted."""

from collections.abc import Callable, Sequence

from pipeline.errors import TopocastError
from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from stages.normalize.cabling.comparison import compare_devices
from stages.normalize.cabling.plans.model import Plan, PlanSummary
from stages.normalize.cabling.problem_list import Checked
from stages.normalize.cabling.report import Acceptance, judged, unproven, with_plan

BAD_PLAN = "bad-plan"


class Site:
    """`read_plan` gives the config's plans as they are now. It is `None` if there are none."""

    def __init__(self, accepted: Sequence[Acceptance] = (), read_plan: Callable[[], Plan] | None = None) -> None:
        self._accepted, self._read_plan = accepted, read_plan
        self._compared: dict[CabledFabric, list[Problem]] = {}

    def compared(self, topology: Topology) -> list[Problem]:
        """The problems that each scan shows by itself."""
        known = self._compared
        self._compared = {one: known[one] if one in known else _compared(one) for one in topology.cabled}
        return [problem for problems in self._compared.values() for problem in problems]

    def check(self, topology: Topology, found: Sequence[Problem], plan: Plan | None) -> Checked:
        """`found`, with what the providers and the plan add. The config's plans serve unless another is given."""
        summary = PlanSummary()
        try:
            if topology.cabled and (plan := plan or (self._read_plan() if self._read_plan else None)):
                found, summary = with_plan(topology, found, plan)
            elif self._read_plan and topology.nodes and not topology.unknown:
                message = "cabling.plans is set, but no provider has reported cables to compare them with"
                found = [*found, Problem(BAD_PLAN, message, severity="note")]
        except TopocastError as error:
            found = [*found, Problem(BAD_PLAN, f"the cabling plan is not checked: {error}")]
        return judged([*topology.problems, *found], topology, self._accepted), summary


def _compared(fabric: CabledFabric) -> list[Problem]:
    problems = compare_devices(fabric)
    return [*map(unproven, problems)] if fabric.cabling.partial else problems
