"""Gives a feed its inspector of cabling. The work is imported only when it is done."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from pipeline.state.document import CONFIG_FEED
from pipeline.state.store import StateStore
from topocast.config.loading import Config
from topocast.feed.problem_list import Checked, ProblemList

if TYPE_CHECKING:
    from stages.normalize.inspection.plans.model import Plan
    from topocast.feed.cable_monitor import CableMonitor


class SiteInspector:
    """`config` is `None` for a feed whose provider is not the config's."""

    def __init__(self, config: Config | None, store: StateStore) -> None:
        self._config = config
        self._memory = store.memory("cabling", CONFIG_FEED)

    async def inspect(self, topology: Topology, *, remembers: bool) -> Sequence[Problem]:
        if remembers:
            return await self._monitor.inspect(topology)
        return ProblemList(partial(self._check, topology)) if topology.cabled or self._config else topology.problems

    def _check(self, topology: Topology, plan: "Plan | None") -> Checked:
        from topocast.feed.cable_monitor import Site

        site = Site(self._config)
        return site.check(topology, site.compared(topology), plan)

    @cached_property
    def _monitor(self) -> "CableMonitor":
        from topocast.feed.cable_monitor import CableMonitor, Site

        return CableMonitor(Site(self._config), self._memory)
