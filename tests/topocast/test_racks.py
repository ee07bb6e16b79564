"""Which rack a node is shown in."""

from pipeline.model.problems import Problem
from stages.normalize.cabling.plans.model import PlanSummary
from stages.normalize.cabling.problem_list import ProblemList
from tests.support.slurm import rack, topology
from topocast.reports.racks import homes_of


def remembering(**homes):
    return ProblemList(None, ([], PlanSummary()), homes)


def test_a_broken_rack_stays_one_when_it_is_drained_and_so_has_no_fault():
    racks = rack("a1", "s", "u.1"), rack("a2", "s", "u.2"), rack("a3", "s"), rack("cpu1", "s")
    wiring = topology(*racks, problems=remembering(a1="u.1", a2="u.1", a3="u.1"))
    assert homes_of(wiring) == {"a2": "u.1", "a3": "u.1"}


def test_a_tray_is_shown_with_its_published_domain_while_its_move_is_held():
    wiring = topology(rack("a[1-3]", "s", "u.1"), problems=remembering(a1="u.1", a2="u.1", a3="v.1"))
    assert homes_of(wiring) == {}


def test_with_no_memory_the_faults_tell_what_belongs_together():
    problems = [Problem("split-domain", "", ("a1", "a2")), Problem("no-nvlink", "", ("b1", "b2"))]
    wiring = topology(rack("a1", "s", "u.1"), rack("a2", "s", "u.2"), rack("b[1-2]", "t"), problems=problems)
    assert homes_of(wiring) == {"a2": "u.1", "b1": "b[1-2]", "b2": "b[1-2]"}
