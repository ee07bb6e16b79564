"""A sink's parameter `pool`: the engine is shown a topology that has only that pool's nodes, and every pool."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from pipeline.errors import UpstreamError
from pipeline.formats.params import Params
from pipeline.mappings import differing, updated
from pipeline.model.pools import Pool
from pipeline.model.topology import Topology
from pipeline.state.store import Memory
from pipeline.text import quoted, some

V = TypeVar("V")


class PoolParams(Params, frozen=True):
    pool: str = ""


class PoolLimit:
    """With no `name`, it limits nothing."""

    def __init__(self, name: str = "", config: Sequence[object] = ()) -> None:
        # The config's pools, which bear on a layout as its parameters do.
        self.name, self.config = name, config
        # The last topology, and what was made of it.
        self._whole = self._part = Topology()

    def pool_in(self, topology: Topology) -> Pool | None:
        return next((pool for pool in topology.pools if pool.name == self.name), None)

    def holds(self, node: str, topology: Topology) -> bool:
        return not self.name or node in (self.pool_in(topology) or Pool(self.name)).nodes

    def absence(self, topology: Topology, sink_memory: Memory) -> str:
        """Why there is nothing to write. A pool that is known only by its GPUs goes with its last node."""
        if not self.name:
            return ""
        memory, is_there = sink_memory.part("pool"), self.pool_in(topology) is not None
        if memory.recall(str) != self.name:
            if not is_there:
                known = f"choose one of: {some([pool.name for pool in topology.pools])}; or " if topology.pools else ""
                raise UpstreamError(f"pool: no pool is called {quoted(self.name)}; {known}add it to the config's pools")
            memory.note(self.name)
        return "" if is_there else f"pool {self.name} has no nodes, so the target is left as it is"

    def applied_to(self, topology: Topology) -> Topology:
        if not self.name:
            return topology
        if topology is not self._whole:
            self._whole, self._part = topology, self._part_of(topology)
        return self._part

    def _part_of(self, topology: Topology) -> Topology:
        whole, before, pool = self._whole, self._part, self.pool_in(topology) or Pool(self.name)
        former = self.pool_in(whole) or Pool(self.name)
        is_same = former == pool
        moved = frozenset() if is_same else pool.nodes ^ former.nodes

        def table(old: Mapping[str, V], new: Mapping[str, V], part: Mapping[str, V]) -> Mapping[str, V]:
            names = [*differing(old, new), *sorted(moved)]
            return updated(part, {name: new.get(name) if name in pool.nodes else None for name in names})

        roster = before.roster if is_same and topology.roster is whole.roster else topology.roster
        if roster and roster is not before.roster:
            roster = replace(roster, unselected=roster.unselected | (roster.machines.keys() - pool.nodes))
        part = replace(
            topology,
            nodes=table(whole.nodes, topology.nodes, before.nodes),
            unplaced=table(whole.unplaced, topology.unplaced, before.unplaced),
            roster=roster,
        )
        part.reuse_places(before)
        return part
