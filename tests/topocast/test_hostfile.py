"""The hostfile crosses each level's boundaries the fewest times possible."""

import random
from itertools import pairwise, permutations

import pytest

from pipeline.model.topology import Node, Topology
from tests.support.slurm import rack, topology
from topocast.reports.hostfile import ordered_hosts


def columns(wiring, hosts):
    """For the domains and then each tier, the group of each host in turn."""
    return list(zip(*((wiring.nodes[host].domain, *wiring.nodes[host].path) for host in hosts), strict=True))


def crossings(wiring, hosts):
    return [sum(a != b for a, b in pairwise(column)) for column in columns(wiring, hosts)]


def floor(wiring, hosts):
    return [len(set(column)) - 1 for column in columns(wiring, hosts)]


def wired(chance, places):
    """Names say nothing of the wiring."""
    numbers = chance.sample(range(10 * len(places)), len(places))
    return Topology({f"n{n}": Node("", "", *place) for n, place in zip(numbers, places, strict=True)})


@pytest.mark.parametrize("seed", range(4))
def test_racks_and_leaves_of_any_two_sizes_get_one_run_each(seed):
    chance = random.Random(seed)
    for _ in range(100):
        per_rack, per_leaf, per_spine = chance.randint(1, 20), chance.randint(1, 20), chance.randint(1, 4)
        leaves = [number // per_leaf for number in range(chance.randint(1, 150))]
        paths = [(f"l{leaf}", f"s{leaf // per_spine}", f"c{leaf // per_spine // 2}") for leaf in leaves]
        wiring = wired(chance, [(path, f"d{number // per_rack}") for number, path in enumerate(paths)])
        hosts = chance.sample(list(wiring.nodes), chance.randint(1, len(leaves)))

        order = ordered_hosts(wiring, hosts)

        assert sorted(order) == sorted(hosts)
        assert crossings(wiring, order) == floor(wiring, hosts)
        assert order == ordered_hosts(wiring, reversed(hosts))


def test_on_any_wiring_domains_stay_whole_and_a_perfect_order_is_found_if_there_is_one():
    chance, imperfect = random.Random(1), 0
    for _ in range(250):
        leaves = [chance.randrange(4) for _ in range(6)]
        wiring = wired(chance, [((f"l{leaf}", f"s{leaf // 2}"), f"d{chance.randrange(3)}") for leaf in leaves])
        order = ordered_hosts(wiring, wiring.nodes)
        found, fewest = crossings(wiring, order), floor(wiring, order)

        assert sorted(order) == sorted(wiring.nodes)
        assert found[0] == fewest[0]
        if found != fewest:
            imperfect += 1
            assert fewest not in (crossings(wiring, other) for other in permutations(order))
    assert 20 < imperfect < 230


@pytest.mark.parametrize(("per_rack", "per_leaf"), [(18, 32), (18, 18), (18, 8), (18, 72), (1, 32)])
def test_names_that_follow_the_wiring_keep_their_order(per_rack, per_leaf):
    leaves = [number // per_leaf for number in range(500)]
    paths = [(f"l{leaf}", f"s{leaf // 4}", "top") for leaf in leaves]
    wiring = Topology({f"n{n}": Node("", "", path, f"d{n // per_rack}") for n, path in enumerate(paths)})
    assert ordered_hosts(wiring, wiring.nodes) == list(wiring.nodes)


def test_names_decide_what_the_fabric_leaves_open_and_unplaced_hosts_come_last():
    wiring = topology(rack("n[2,10]", "b top"), rack("n[3,9]", "a top"), rack("n4", domain="d"))
    hosts = ["n10", "n9", "lost", "n4", "n3", "n2", "n2"]
    assert ordered_hosts(wiring, hosts) == ["n2", "n10", "n3", "n9", "n4", "lost"]


def test_a_large_job_with_a_few_miscabled_nodes_pays_only_for_those():
    chance = random.Random(2)
    for _ in range(30):
        leaves = [number // 32 for number in range(576)]
        for stray in chance.sample(range(576), 3):
            leaves[stray] = chance.randrange(18)
        places = [((f"l{leaf}", f"s{leaf // 6}"), f"d{number // 18}") for number, leaf in enumerate(leaves)]
        wiring = wired(chance, places)

        order = ordered_hosts(wiring, wiring.nodes)

        domains, *tiers = (a - b for a, b in zip(crossings(wiring, order), floor(wiring, order), strict=True))
        assert sorted(order) == sorted(wiring.nodes)
        assert domains == 0
        assert max(tiers) <= 2 * 3
