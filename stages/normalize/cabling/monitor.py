"""Follows a server's cables from one discovery to the next: what has gone, what flaps, and since when."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from hashlib import blake2b
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import differing, missing, only, without
from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.counters import UNREAD
from pipeline.model.hostlist import compress, expand
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from pipeline.state.store import Memory
from pipeline.supervision import compute
from pipeline.telemetry.logs import log
from stages.normalize.cabling.comparison import ABSENCES
from stages.normalize.cabling.link_errors import ErrorWatch, Growth
from stages.normalize.cabling.memory import Losses, remembered_problems, updated
from stages.normalize.cabling.nvlink import nvlink_problems
from stages.normalize.cabling.problem_list import Checked, Criteria, ProblemList
from stages.normalize.cabling.racks import Racks
from stages.normalize.cabling.site import Site
from stages.normalize.tiers.graph import inverted

# The state may have to fit a ConfigMap, and an outage must not flood the log.
_MOST_SAVED_CABLES = 500
_MOST_SAVED_PROBLEMS = 2_000
_MOST_SAVED_RACKS = 100
_MOST_LOG_LINES = 200


class _Saved(Struct, frozen=True, omit_defaults=True):
    """Users keep these, so fields are only added."""

    # By a digest of what each open problem is about.
    since: Mapping[str, float] = {}
    # By provider.
    losses: Mapping[str, Losses] = {}
    # For each NVLink domain that has lost nodes or has split, a host list of those that belong in it.
    racks: Mapping[str, str] = {}
    # By provider and cable.
    errors: Mapping[str, Mapping[str, Growth]] = {}


class CableMonitor:
    def __init__(self, site: Site, memory: Memory, window: float) -> None:
        """A cable's errors are a fault until they have not grown for `window` seconds."""
        self._site, self._memory, self._window = site, memory, window
        saved = memory.recall(_Saved) or _Saved()
        self._since, self._losses = dict(saved.since), dict(saved.losses)
        # By provider, its last complete scan. None is saved, so what goes while no server runs is not missed.
        self._complete: dict[str, CabledFabric] = {}
        self._open: dict[str, Problem] = {}
        self._watches = {provider: ErrorWatch(grown) for provider, grown in saved.errors.items()}
        # By provider, the scan whose counters were read last.
        self._read: dict[str, CabledFabric] = {}
        self._broken_racks = saved.racks
        self._racks = Racks()
        self._homes: Mapping[str, str] = {name: home for home, names in saved.racks.items() for name in expand(names)}
        # The nodes that are not in their home. Only they and those that change need another look.
        self._away: Sequence[str] = ()
        self._machines: Mapping[str, str] = {}
        # A step that was given up on may still be running in its thread.
        self._lock = threading.Lock()

    async def inspect(self, topology: Topology) -> ProblemList:
        before = self._open
        cables = sum(len(hosts) for fabric in topology.cabled for hosts in fabric.cabling.hosts.values())
        problems = await compute(partial(self._inspect, topology), size=cables + len(topology.nodes))
        _log_changes(before, self._open)
        losses = {
            provider: replace(
                one, cables=one.cables[:_MOST_SAVED_CABLES], flaps=dict(islice(one.flaps.items(), _MOST_SAVED_CABLES))
            )
            for provider, one in self._losses.items()
            if one != Losses([], {}, {})
        }
        errors = {
            provider: dict(islice(watch.grown.items(), _MOST_SAVED_CABLES))
            for provider, watch in self._watches.items()
            if watch.grown
        }
        saved = _Saved(dict(islice(self._since.items(), _MOST_SAVED_PROBLEMS)), losses, self._broken_racks, errors)
        if saved != (self._memory.recall(_Saved) or _Saved()):
            self._memory.note(saved)
        return problems

    def _inspect(self, topology: Topology) -> ProblemList:
        with self._lock:
            now = time.time()
            found = [*self._remembered(topology, now), *self._errors(topology, now), *self._nvlink(topology)]
            problems, summary = self._site.check(topology, found, Criteria())
            if any(fabric.cabling.partial for fabric in topology.cabled):
                problems = self._with_open_absences(problems)
            # A provider that has not answered since the start says nothing about the problems that were saved.
            since = {key: self._since.get(key, now) for key in map(identity_of, problems)}
            self._since = self._since | since if topology.unknown else since
            problems = _dated(problems, since)
            self._open = {identity_of(problem): problem for problem in problems}

        def check(asked: Criteria) -> Checked:
            others, other_summary = self._site.check(topology, found, asked)
            return _dated(others, since), other_summary

        return ProblemList(check, (problems, summary), self._homes)

    def _remembered(self, topology: Topology, now: float) -> list[Problem]:
        if not topology.cabled:
            return []
        roster = topology.roster
        listed = roster.machines.keys() if roster else topology.nodes.keys() | topology.unplaced.keys()
        nodes = listed - {name for name, correction in topology.corrections.items() if correction.excluded}
        up, problems = nodes - roster.down if roster else nodes, list[Problem]()
        for fabric in topology.cabled:
            losses, before = self._losses.get(fabric.provider, Losses()), self._complete.get(fabric.provider)
            if not fabric.cabling.partial:
                losses = updated(losses, None if before is fabric else before, fabric, nodes=nodes, up=up, now=now)
                self._losses[fabric.provider], self._complete[fabric.provider] = losses, fabric
            problems += remembered_problems(losses, up=up, now=now)
        return problems

    def _errors(self, topology: Topology, now: float) -> Iterator[Problem]:
        for fabric in topology.cabled:
            if not (counters := fabric.cabling.counters):
                self._watches.pop(fabric.provider, None)
                continue
            watch = self._watches.setdefault(fabric.provider, ErrorWatch())
            if self._read.get(fabric.provider) is not fabric:
                self._read[fabric.provider] = fabric
                # A reading that failed does not show that errors have stopped.
                has_failed = any(problem.kind == UNREAD for problem in fabric.cabling.problems)
                watch.read(fabric, counters, now=now, window=math.inf if has_failed else self._window)
            yield from watch.problems(fabric)

    def _nvlink(self, topology: Topology) -> list[Problem]:
        if not topology.seen_domains:
            return []
        before, racks = (self._homes, self._racks.domains), Racks.of(topology, self._racks)
        if topology.machines is not self._machines or not topology.roster:
            self._homes = without(self._homes, self._departed(topology))
        changed = {*self._away, *differing(before[0], self._homes), *differing(before[1], racks.domains)}
        homes = racks.homes(self._homes, racks.away(self._homes, changed))
        self._away = racks.away(homes, changed.union(differing(self._homes, homes)))
        self._racks, self._homes, self._machines = racks, homes, topology.machines
        broken = set(
            only(homes, [*(name for name in self._away if name not in racks.nominal), *racks.lacking]).values()
        )
        members = inverted(homes) if broken else {}
        self._broken_racks = {home: compress(members[home]) for home in sorted(broken)[:_MOST_SAVED_RACKS]}
        return [*nvlink_problems(topology, racks, homes)]

    def _departed(self, topology: Topology) -> list[str]:
        """The nodes that have left, or whose name another machine has taken."""
        replaced = [name for name in differing(self._machines, topology.machines) if self._machines.get(name)]
        return [*replaced, *(name for name in missing(self._homes, topology.nodes) if name not in topology.unplaced)]

    def _with_open_absences(self, problems: Sequence[Problem]) -> list[Problem]:
        """A partial scan does not prove that a cable is missing, and it does not mend one that was."""
        kept = {key: one for key, one in self._open.items() if one.kind in ABSENCES and one.severity == "fault"}
        return sorted((kept.get(identity_of(one), one) for one in problems), key=lambda one: one.severity != "fault")


def identity_of(problem: Problem) -> str:
    """What stays the same while a problem stays open."""
    ends = () if problem.kind == "missing-switch" else sorted(map(str, problem.cables))
    about = (sorted(problem.switches), ends) if problem.switches or ends else problem.nodes or problem.message
    return blake2b(repr((problem.kind, about)).encode(), digest_size=8).hexdigest()


def _dated(problems: Sequence[Problem], since: Mapping[str, float]) -> list[Problem]:
    return [replace(problem, since=since.get(identity_of(problem))) for problem in problems]


def _log_changes(before: Mapping[str, Problem], after: Mapping[str, Problem]) -> None:
    changes = [("closed", one) for key, one in before.items() if key not in after]
    changes += [
        ("opened", one) for key, one in after.items() if key not in before or before[key].severity != one.severity
    ]
    for verb, problem in changes[:_MOST_LOG_LINES]:
        log.info(f"a problem {verb}", kind=problem.kind, severity=problem.severity, problem=problem.message)
    if len(changes) > _MOST_LOG_LINES:
        log.info(
            "more problems opened or closed; topocast check lists the open ones", count=len(changes) - _MOST_LOG_LINES
        )
