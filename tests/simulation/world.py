"""A cluster in memory, with components that look at it and can be made to fail. It also knows what is true."""

import math

import anyio

from tests.support.scripted import outage
from topocast.plugin import (
    Cabling,
    Change,
    Domains,
    Engine,
    Failure,
    Findings,
    Identity,
    InputError,
    Params,
    Plan,
    Provider,
    Source,
    Target,
    TopocastError,
)

# These never leave and are never unplugged, so a scan that misses most of them is always past the guard.
CORE = [f"core{number:02d}" for number in range(12)]
SPARE = [f"spare{number}" for number in range(6)]
LEAVES = [f"leaf{number}" for number in range(4)]
DOMAINS = [f"nvl{number}" for number in range(3)]
PROVIDER_FAULTS = ["outage", "refusal", "bug", "hang", "slow", "empty", "halved", "partial", "no-fabric", "no-domains"]
SINK_FAULTS = ["error", "bug", "hang", "slow"]
SLOW_SECONDS = 25


def core_of(places):
    return {name: places.get(name) for name in CORE} if isinstance(places, dict) else places


class World:
    current = None

    def __init__(self, slurm):
        World.current, self.slurm = self, slurm
        # Each node's leaf and domain. Either may be None.
        self.truth = {name: (LEAVES[index % 4], DOMAINS[index % 3]) for index, name in enumerate(CORE)}
        self.history, slurm.nodes = [{}, dict(self.truth)], list(self.truth)
        self.provider_fault = self.last_scan_fault = None
        self.sink_faults, self.targets, self.wakers = {}, {}, {}
        # By target, node and facet: the oldest moment in the history that what was last written could be from.
        self.floors = {}
        self.violations = []
        self.notify = None
        self.scanning = 0
        # When the oldest trigger came that no discovery has started after, and when the last discovery ended.
        self.waiting_since, self.scan_ended = None, 0
        self.max_delay = 0
        self.labels_fault = None
        # Whether a start or a reload has had to do without that provider.
        self.labels_were_late = False
        # For each node that has been replaced, the moment in the history at which that last happened.
        self.machines = {}
        self.is_frozen = False
        # Where each rollback that may be in force puts the core nodes.
        self.rollbacks = []

    def change(self, places):
        self.truth = {name: place for name, place in (self.truth | places).items() if place is not None}
        self.history.append(dict(self.truth))
        self.slurm.nodes = list(self.truth)
        if self.notify:
            self.notify("changed")
            self.waiting_since = anyio.current_time() if self.waiting_since is None else self.waiting_since

    def replace_machine(self, name, place):
        self.change({name: None})
        self.machines[name] = len(self.history) - 1
        self.change({name: place})

    def placed(self):
        return {name: place for name, place in self.truth.items() if any(place)}

    def check_freshness(self):
        if self.waiting_since is not None and not self.scanning:
            due = max(self.waiting_since + self.max_delay, self.scan_ended)
            if anyio.current_time() > due + 0.01:
                self.violations.append(f"no discovery by {due} for the trigger at {self.waiting_since}")

    def is_rollback(self, places):
        return any(self.holds(places, wanted) for wanted in self.rollbacks)

    def holds(self, places, wanted):
        """A revision from before the provider of domains answered does not say that a node has none."""
        if not (self.labels_were_late and isinstance(places, dict)):
            return core_of(places) == wanted
        return all(
            found == wanted[name] or (found and (found[0], None) == wanted[name])
            for name, found in core_of(places).items()
        )

    def check_good(self, target, places):
        """Every fact was once true, absences too, and none is older than what the target was given before."""
        for name in CORE + SPARE:
            for facet in (0, 1):
                value, floor = places.get(name, (None, None))[facet], self.floors.get((target, name, facet), 0)
                # Where providers disagree about which machine a node is, saying nothing of it is right.
                if value is None and name in self.machines:
                    continue
                moments = range(floor, len(self.history))
                moment = next((m for m in moments if self.history[m].get(name, (None, None))[facet] == value), None)
                if moment is None or (name in CORE and facet == 0 and value is None):
                    self.violations.append(f"{target} was given {value} for {name}")
                else:
                    self.floors[target, name, facet] = moment

    def forget(self, target):
        """What it is given next may be older than what it had."""
        self.floors = {key: floor for key, floor in self.floors.items() if key[0] != target}

    def check_machine(self, name, machine, place):
        """Whatever is said of a machine was true of that machine, and not only of an earlier one of its name."""
        for facet, value in enumerate(place):
            if value and all(moment.get(name, (None, None))[facet] != value for moment in self.history[machine:]):
                self.violations.append(f"the new {name} inherited {value}")


class Events(Source):
    async def watch(self, notify):
        World.current.notify = notify


class _KnowsMachines(Provider):
    async def identify_hosts(self, names):
        return {name: Identity(str(World.current.machines.get(name, 0))) for name in names}


class Labels(_KnowsMachines):
    """A second provider, which knows only domains and fails by itself."""

    async def discover(self, inventory):
        world = World.current
        truth, fault = dict(world.truth), world.labels_fault
        await anyio.sleep({"hang": math.inf, "slow": SLOW_SECONDS}.get(fault, 0))
        if fault == "outage":
            raise outage()
        return Findings(
            domains=Domains({name: domain for name, (_, domain) in truth.items() if domain}, answered=truth)
        )


class Scanner(_KnowsMachines):
    async def discover(self, inventory):
        world = World.current
        world.check_freshness()
        truth, fault, world.waiting_since = dict(world.truth), world.provider_fault, None
        world.scanning += 1
        try:
            await anyio.sleep({"hang": math.inf, "slow": SLOW_SECONDS}.get(fault, 0))
        finally:
            world.scanning -= 1
            world.scan_ended, world.last_scan_fault = anyio.current_time(), fault
        if error := {"outage": outage(), "refusal": InputError("no"), "bug": KeyError("bug")}.get(fault):
            raise error
        visible = {"empty": [], "halved": CORE[:2], "partial": list(truth)[::2]}.get(fault, truth)
        hosts = {leaf: [name for name in visible if truth[name][0] == leaf] for leaf in LEAVES}
        partial = "timeouts" if fault == "partial" else ""
        cabling = Cabling(hosts, {leaf: ["spine0", "spine1"] for leaf in LEAVES}, partial=partial)
        domains = Domains(
            {name: truth[name][1] for name in visible if truth[name][1]}, partial=partial, answered=visible
        )
        return Findings(
            Failure("x") if fault == "no-fabric" else cabling, Failure("y") if fault == "no-domains" else domains
        )


class CopyParams(Params, frozen=True):
    target: str = ""


class Overwrite(Change, frozen=True):
    places: dict


class Copy(Engine[CopyParams, Overwrite]):
    def targets(self):
        return [Target(self.params.target)] if self.params.target else []

    async def plan(self, topology):
        places = {name: (node.path[0] if node.path else None, node.domain) for name, node in topology.nodes.items()}
        for name, node in topology.nodes.items():
            World.current.check_machine(name, int(node.instance), places[name])
        if not self.params.target:
            World.current.check_good("an answer", places)
            World.current.forget("an answer")
            return Plan()
        same = World.current.targets.get(self.params.target) == places
        return Plan([] if same else [Overwrite(self.params.target, places)])

    async def apply(self, changes):
        world, (change,) = World.current, changes
        fault = world.sink_faults.get(change.target)
        is_rollback = world.is_rollback(change.places)
        if world.is_frozen and not is_rollback:
            world.violations.append(f"{change.target} was written during a freeze")
        await anyio.sleep({"hang": math.inf, "slow": SLOW_SECONDS}.get(fault, 0))
        if error := {"error": TopocastError("refused"), "bug": KeyError("bug")}.get(fault):
            raise error
        if is_rollback:
            world.forget(change.target)
        else:
            world.check_good(change.target, change.places)
        world.targets[change.target] = change.places

    async def watch(self, wake):
        World.current.wakers[self.params.target] = wake
