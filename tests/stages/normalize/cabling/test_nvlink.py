"""What the leaves tell of racks, where nothing is remembered."""

import pytest

from pipeline.model.facet import Facet
from pipeline.model.observation import Observation
from pipeline.model.pools import Pool
from pipeline.model.topology import Node, Topology
from stages.normalize.cabling.nvlink import nvlink_problems
from stages.normalize.cabling.racks import Racks


def told(units, cliques, size=None, links=()):
    """`units` has the nodes on each group of leaves, and `cliques` runs of them with their clique of one UUID."""
    leaves = [unit for unit, count in enumerate(units) for _ in range(count)]
    names = [f"n{number:03d}" for number in range(len(leaves))]
    domains = [clique and f"uuid.{clique}" for count, clique in cliques for _ in range(count)]
    values = {name: (domain,) for name, domain in zip(names, domains, strict=True) if domain}
    topology = Topology(
        {name: Node(name, path=(f"leaf{unit}",)) for name, unit in zip(names, leaves, strict=True)},
        links={name: ["leaf"] * dict(links).get(unit, 4) for name, unit in zip(names, leaves, strict=True)},
        seen_domains=(Observation(Facet(values), answered=names),),
        pools=(Pool("racks", frozenset(names), size),) if size else (),
    )
    return [(one.kind, len(one.nodes)) for one in nvlink_problems(topology, Racks.of(topology), {})]


HALVES = [("short-domain", 9)] * 2


@pytest.mark.parametrize("size", [None, 18])
@pytest.mark.parametrize(
    ("units", "cliques", "problems"),
    [
        ([18, 18], [(18, 1), (9, 2), (9, 3)], [("split-domain", 18)]),
        ([18, 18], [(18, 1), (9, 2), (8, 3), (1, None)], [("no-nvlink", 1), ("split-domain", 17)]),
        ([18, 9, 9], [(18, 1), (9, 2), (9, 3)], HALVES),
        ([36, 18], [(18, 1), (18, 2), (9, 3), (9, 4)], HALVES),
        ([9, 9, 9, 9], [(18, 1), (18, None)], [("no-nvlink", 18)]),
        ([32, 22], [(18, 1), (18, None), (18, 2)], [("no-nvlink", 18)]),
        ([18, 18], [(17, 1), (2, None), (17, 2)], [("no-nvlink", 1)] * 2),
        ([18, 18, 18], [(18, 1), (36, None)], [("no-nvlink", 18)] * 2),
    ],
)
def test_a_rack_is_one_problem_and_half_built_ones_are_notes(units, cliques, problems, size):
    assert told(units, cliques, size) == problems


def test_two_small_racks_are_no_split_unless_they_share_leaves():
    assert (told([9, 9], [(9, 1), (9, 2)], 18), told([18], [(9, 1), (9, 2)], 18)) == (HALVES, [("split-domain", 18)])


@pytest.mark.parametrize(("unit", "links"), [(32, 4), (32, 8), (18, 8), (18, 2)])
def test_units_of_other_machines_with_like_names_are_sound(unit, links):
    assert told([18, unit, unit], [(18, 1), (2 * unit, None)], links={1: links, 2: links}) == []


def test_racks_that_are_named_by_letter_are_one_pool():
    values = {f"gb-{rack}{tray:02}": (rack,) for rack in "abc" for tray in range(18)}
    nodes = {name: Node(name, path=(rack,)) for name, (rack,) in values.items()}
    seen = Observation(Facet({name: value for name, value in values.items() if value != ("a",)}), answered=nodes)
    topology = Topology(nodes, seen_domains=(seen,))
    (problem,) = nvlink_problems(topology, Racks.of(topology), {})
    assert (problem.kind, problem.nodes[0], len(problem.nodes)) == ("no-nvlink", "gb-a00", 18)
