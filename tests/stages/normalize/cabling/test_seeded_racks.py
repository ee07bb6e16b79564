"""Halls of NVL72 racks with a few faults of any kind. `TOPOCAST_TEST_HALLS=500` runs the long form."""

import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from pipeline.model.facet import Facet
from pipeline.model.observation import Observation
from pipeline.model.pools import grouped, resolved
from pipeline.model.roster import Roster
from pipeline.state.store import StateStore
from stages.discovery.providers.fabrics.infiniband.counters import parse_counters
from stages.normalize.cabling.monitor import CableMonitor
from stages.normalize.cabling.nvlink import nvlink_problems
from stages.normalize.cabling.problem_list import Criteria
from stages.normalize.cabling.racks import Racks
from stages.normalize.cabling.site import Site
from tests.support.halls import Hall, ends_of
from tests.support.inspection import topology_of

SEEDS = range(int(os.environ.get("TOPOCAST_TEST_HALLS", "20")))
KINDS = ["cable", "port", "rate", "errors", "plane", "switch", "tray", "rack"]


class Cluster:
    """Each unit is a rack. Some are half built, and some are of an older generation with no NVLink domain."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.is_xdr = rng.random() < 0.3
        pods = [[18, 18, *rng.choices([18, 18, 9, 14], k=rng.randint(1, 2))] for _ in range(rng.choice([1, 1, 2, 3]))]
        older = () if self.is_xdr else rng.choice([(), (), (3,)])
        self.hall = Hall.built(
            pods,
            rails=rng.choice([2, 4]),
            spines=rng.randint(2, 4),
            width=rng.randint(1, 2),
            cores=rng.randint(2, 4),
            per_rail=rng.random() < 0.5,
            older=older,
        )
        self.wires = [*self.hall.wires]
        self.units = grouped((wire.host, wire.upper.rpartition("-")[0]) for wire in self.wires if wire.host)
        self.racks = {unit: sorted(nodes) for unit, nodes in self.units.items() if int(unit[6:]) not in older}
        self.domains = {node: f"{unit}.1" for unit, nodes in self.racks.items() for node in nodes}
        by_gpu = grouped((w.host, "gb200" if w.host in self.domains else "a100") for w in self.wires if w.host)
        nodes = frozenset().union(*by_gpu.values())
        self.roster = Roster(dict.fromkeys(nodes, ""), with_gpus=nodes, by_gpu=by_gpu)
        if not self.is_xdr and rng.random() < 0.5:
            self.hall.add_service_hosts()
        self.lost, self.unhealthy, self.touched = [], {}, set()
        self.errors = {(wire.upper, wire.upper_port): rng.randint(1, 900) for wire in rng.sample(self.wires, 3)}

    def counters(self):
        chip = "/U2" * self.is_xdr
        errors = [(name + chip, port, f"SymbolErrorCounter == {n}") for (name, port), n in self.errors.items()]
        return parse_counters(self.hall.counters(errors).encode(), "errors.txt")

    def topology(self):
        capture = self.hall.xdr_capture(self.lost) if self.is_xdr else self.hall.capture()
        topology = topology_of(capture, roster=self.roster, counters=self.counters())
        facet = Facet({node: (domain,) for node, domain in self.domains.items()})
        seen = Observation(facet, answered=self.roster.machines, unhealthy=dict(self.unhealthy))
        return replace(topology, seen_domains=(seen,), pools=resolved([], self.roster.by_gpu))

    def damage(self):
        """Each fault as its kind and the places at which it may be reported. No two share a device."""
        faults, wanted = [], self.rng.randint(1, 3)
        while len(faults) < wanted:
            kind, wire = self.rng.choice(KINDS), self._free_wire()
            if not wire:
                break
            if places := getattr(self, f"_{kind}")(wire):
                faults.append((kind, places))
        return faults

    def _free_wire(self):
        is_hosts = self.rng.random() < 0.5
        free = [w for w in self.wires if self.touched.isdisjoint((w.host, w.lower, w.upper))]
        return self.rng.choice([w for w in free if bool(w.host) == is_hosts] or free or [None])

    def _take(self, *wires):
        if any(not self.touched.isdisjoint((w.host, w.lower, w.upper)) for w in wires):
            return None
        self.touched.update(w.host or w.lower for w in wires)
        return set().union(*(wire.ends() for wire in wires))

    def _cable(self, wire):
        self.hall.wires.remove(wire)
        return self._take(wire)

    def _port(self, wire):
        other = self.rng.choice([w for w in self.wires if w.host == wire.host and w is not wire])
        if not wire.host or not self._take(wire, other):
            return None
        self.hall.cross(wire, other)
        return wire.ends() | other.ends()

    def _rate(self, wire):
        unit = wire.upper.rpartition("-")[0]
        is_whole = unit in self.racks and self.rng.random() < 0.4
        wires = [w for w in self.wires if w.upper.startswith(f"{unit}-")] if is_whole else [wire]
        # Of two racks of one generation, neither is the usual one.
        if (is_whole and len(self.racks) < 3) or "slow unit" in self.touched or not (places := self._take(*wires)):
            return None
        self.touched.update(["slow unit"] * is_whole)
        for one in wires:
            one.rate = "4xEDR" if one.rate == "4xHDR" else "4xHDR"
        return places

    def _errors(self, wire):
        port = wire.upper, wire.upper_port
        if not (places := self._take(wire)):
            return None
        self.errors[port] = self.errors.get(port, 0) + self.rng.randint(1, 5000)
        return places

    def _plane(self, wire):
        self.lost.append((wire, self.rng.randint(1, 4)))
        return self._take(wire) if self.is_xdr else None

    def _switch(self, wire):
        wires = [w for w in self.wires if wire.upper in (w.lower, w.upper)]
        if "dead switch" in self.touched or not (places := self._take(*wires)):
            return None
        self.touched.update([wire.upper, "dead switch"])
        self.hall.remove(wire.upper)
        return places

    def _tray(self, wire):
        if not (domain := self.domains.get(wire.host)) or domain[:-2] in self.touched:
            return None
        self.touched.add(domain[:-2])
        if self.rng.random() < 0.5:
            del self.domains[wire.host]
        else:
            self.unhealthy[wire.host] = "Bandwidth: Degraded"
        return {wire.host}

    def _rack(self, _):
        unit, nodes = self.rng.choice([*self.racks.items()])
        if unit in self.touched:
            return None
        self.touched.add(unit)
        if self.rng.random() < 0.5:
            self.domains = {node: domain for node, domain in self.domains.items() if node not in nodes}
        else:
            self.domains |= dict.fromkeys(nodes[self.rng.randint(1, len(nodes) - 1) :], f"{unit}.2")
        return set(nodes)


def faults_in(problems):
    return [problem for problem in problems if problem.severity == "fault"]


def at_once(topology, *readings):
    """As `check` finds them, with no memory."""
    found = [*nvlink_problems(topology, Racks.of(topology), {})]
    return faults_in(Site().check(topology, found, Criteria(counters=readings))[0])


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def test_sound_halls_are_green_and_each_fault_is_reported_once_at_its_place():
    counts, wrong = Counter(), {"check": [], "server": []}
    for seed in SEEDS:
        cluster, monitor = Cluster(seed), CableMonitor(Site(), StateStore().memory("cabling", "config"), 3600)
        sound, before = cluster.topology(), cluster.counters()
        assert faults_in(await monitor.inspect(sound)) == at_once(sound, before, before) == [], seed
        faults, damaged = cluster.damage(), cluster.topology()
        found = {
            "check": at_once(damaged, before, cluster.counters()),
            "server": faults_in(await monitor.inspect(damaged)),
        }
        counts["faults"] += len(faults)
        for way, problems in found.items():
            places = [ends_of(problem) or set(problem.nodes) for problem in problems]
            missed = [(seed, kind, n) for kind, at in faults if (n := sum(bool(at & one) for one in places)) != 1]
            false = [
                (seed, one.message)
                for one, at in zip(problems, places, strict=True)
                if not any(at & own for _, own in faults)
            ]
            counts.update({f"{way} reports": len(problems), f"{way} missed": len(missed), f"{way} false": len(false)})
            # One scan cannot always tell a dead switch from one that was never there.
            counts[f"{way} dead switches"] += sum(way == "check" and one[1:] == ("switch", 0) for one in missed)
            wrong[way] += missed + false
    print(dict(counts), *(f"{way}: {one}" for way, ones in wrong.items() for one in ones), sep="\n")
    for way in wrong:
        assert counts[f"{way} missed"] - counts[f"{way} dead switches"] <= counts["faults"] / 100
        assert counts[f"{way} false"] <= counts[f"{way} reports"] / 100
