"""Gives a feed its inspector of cabling, from the config. The work is imported only when it is done."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from pipeline.clients.files import read_bytes, signature
from pipeline.errors import TopocastError
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from pipeline.state.document import CONFIG_FEED
from pipeline.state.store import StateStore
from stages.normalize.cabling.problem_list import Checked, Criteria, ProblemList
from topocast.config.cabling import link_rate
from topocast.config.loading import Config
from topocast.config.providers import named_hosts

if TYPE_CHECKING:
    from stages.normalize.cabling.monitor import CableMonitor
    from stages.normalize.cabling.plans.model import Plan
    from stages.normalize.cabling.site import Site


class SiteInspector:
    """`config` is `None` for a feed whose provider is not the config's."""

    def __init__(self, config: Config | None, store: StateStore) -> None:
        self._config, self._memory = config, store.memory("cabling", CONFIG_FEED)
        # The plan, and the signatures of the files that it was read from.
        self._plan: tuple[object, Plan] | None = None

    async def inspect(self, topology: Topology, *, remembers: bool) -> Sequence[Problem]:
        if remembers:
            return await self._monitor.inspect(topology)
        has_work = topology.cabled or topology.seen_domains or self._config
        return ProblemList(partial(self._check, topology)) if has_work else topology.problems

    def _check(self, topology: Topology, asked: Criteria) -> Checked:
        from stages.normalize.cabling.nvlink import nvlink_problems
        from stages.normalize.cabling.racks import Racks

        return self._site().check(topology, [*nvlink_problems(topology, Racks.of(topology), {})], asked)

    @cached_property
    def _monitor(self) -> "CableMonitor":
        from stages.normalize.cabling.monitor import CableMonitor

        return CableMonitor(self._site(), self._memory, self._config.settings.guard.window if self._config else 0)

    def _site(self) -> "Site":
        from stages.normalize.cabling.report import Acceptance
        from stages.normalize.cabling.site import Site

        if not (config := self._config):
            return Site()
        accepted = [
            Acceptance(one.kind, one.why, named_hosts(one.nodes) or frozenset(), _several(one.switches))
            for one in config.settings.cabling.accepted
        ]
        cabling = config.settings.cabling
        read_plan = partial(self._read_plan, config) if cabling.plans else None
        return Site(accepted, read_plan, rate=cabling.rate and link_rate(cabling.rate), wants_counters=cabling.counters)

    def _read_plan(self, config: Config) -> "Plan":
        from topocast.feed.plans import MAX_PLAN_BYTES, name_map_of, read_plans

        paths = [config.resolve(name) for name in config.settings.cabling.plans]
        named = (one.params.get("nodeNameMap") for one in config.settings.provider_entries)
        maps = [config.resolve(name) for name in named if isinstance(name, str) and name]
        version = [signature(path) for path in (*paths, *maps)]
        if not self._plan or self._plan[0] != version:
            files = ((str(path), read_bytes(path, MAX_PLAN_BYTES)) for path in paths)
            self._plan = version, read_plans(files, name_map_of(maps))
        return self._plan[1]


def _several(names: str | Sequence[str]) -> tuple[str, ...]:
    """Switches may be written as a host list, such as `leaf[01-04]`."""
    names = [names] if isinstance(names, str) else names
    try:
        return (*names, *(named_hosts(tuple(names)) or ()))
    except TopocastError:
        return tuple(names)
