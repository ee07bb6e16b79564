"""Chooses a sink's Topologies and their levels, given those that exist and can seldom be edited."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec import Struct

from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.model.pools import UNNAMED_GPU
from pipeline.model.topology import Topology
from pipeline.state.store import Memory
from stages.sink.kubernetes.levels import HOSTNAME, Labelling
from stages.sink.kubernetes.pool_levels import PoolLevels, shared_keys

# Names the pool that a Topology was made for. It is empty on a main one, and missing on those of release 0.2.0.
POOL_ANNOTATION = "topocast/pool"
_MAX_NAME = 253


class _Witness(Struct, frozen=True):
    """A node that had all these levels. If none has them now, this one tells a pool that left from a changed fabric."""

    levels: list[str]
    node: str


class Layout(Struct):
    """The Topologies that a sink wants now."""

    topology: Topology
    # By name. The main one comes first.
    levels: dict[str, list[str]] = {}
    pools: Sequence[PoolLevels] = ()
    # By pool, the Topology that its jobs should use.
    homes: dict[str, str] = {}
    # The level that the main Topology was made without, although every pool has it.
    forgotten: str = ""
    # By Topology, how its order splits the groups of every pool that it could serve.
    misordered: dict[str, str] = {}
    # Each of those that another stands in for, with that one.
    moves: list[tuple[str, str]] = []
    warnings: list[str] = []
    # By Topology, why and how the jobs that use the main one should move to it.
    switches: dict[str, str] = {}


class LevelChooser:
    """`users` and `how_to_switch` are the scheduler's words, for advice."""

    def __init__(self, name: str, pool: str, memory: Memory, users: str, how_to_switch: Callable[[str], str]) -> None:
        self._name, self._pool, self._memory = name, pool, memory
        self._users, self._how_to_switch = users, how_to_switch
        # The main Topologies of the config's other sinks.
        self.taken: Collection[str] = ()

    async def choose(self, layout: Layout, labelling: Labelling, live: Mapping[str, KubeObject]) -> None:
        name, pools, topology = self._name, layout.pools, layout.topology
        shared = pools[0].keys if self._pool else shared_keys(pools, topology)
        current, voters = levels_of(live.get(name)), pools[0].labelling if self._pool else labelling
        beside = [levels_of(found) for found in live.values() if self.is_beside(found)]
        stays = _describe(current, labelling, pools) or self._await_nodes(current, topology)
        stays = stays or (current == [HOSTNAME] and bool(beside))
        levels = layout.levels[name] = current if stays else voters.ordered(shared)
        await self._note_witness(levels, labelling)
        layout.forgotten = next((key for pool in pools if (key := pool.domain) in shared and key not in levels), "")
        misorders = {pool.name: pool.labelling.misorder(levels) for pool in pools if pool.domain}
        if stays and misorders and all(misorders.values()):
            layout.misordered[name] = min(misorders.values())
        self._house_pools(layout, misorders, live, beside)
        if stays and levels != [HOSTNAME] and not _describe(levels, labelling, pools):
            layout.warnings.append(f"the nodes that had all levels of the Topology {name} have left; it waits for them")

    def _house_pools(
        self, layout: Layout, misorders: Mapping[str, str], live: Mapping[str, KubeObject], beside: list[list[str]]
    ) -> None:
        """Gives each pool that the main Topology serves badly one of its own."""
        for pool in layout.pools:
            own, misorder = self._name_for(pool.name or UNNAMED_GPU), misorders.get(pool.name)
            if own not in self.taken and (misorder or self._is_apart(pool, layout, live.get(own), beside)):
                self._set_apart(pool, layout, own, levels_of(live.get(own)), is_main_misordered=bool(misorder))
        main = live.get(self._name)
        self._explain(layout, misorders, is_old=main is not None and POOL_ANNOTATION not in main.annotations)

    def _is_apart(self, pool: PoolLevels, layout: Layout, own: KubeObject | None, beside: list[list[str]]) -> bool:
        """Whether the pool gets a Topology of its own, which it then keeps."""
        levels, known = layout.levels[self._name], [one for one in layout.pools if one.name]
        if pool.name:
            has_more = not self._pool and any(not pool.keys <= other.common for other in known)
            return has_more or not pool.is_served_by(levels) or bool(own and self.is_beside(own))
        # Nodes of no known kind may be on their way into a pool, or have lost their product label for a moment.
        is_alone = not any(other.domain for other in known) and (own is not None or pool.levels() not in beside)
        return is_alone and pool.domain not in ("", *levels)

    def _set_apart(
        self, pool: PoolLevels, layout: Layout, own: str, there: list[str], *, is_main_misordered: bool
    ) -> None:
        name, levels = self._name, there if _describe(there, pool.labelling, [pool]) else pool.levels()
        if misorder := pool.labelling.misorder(levels):
            layout.misordered[own] = misorder
        # With both orders at hand, a pool whose shape changes back needs no write.
        if misorder and not is_main_misordered and {*levels} == {*layout.levels[name]}:
            layout.moves.append((own, name))
            return
        layout.homes[pool.name] = own
        layout.levels.setdefault(own, levels)
        if is_main_misordered and name in layout.misordered:
            layout.moves.append((name, own))

    def _explain(self, layout: Layout, misorders: Mapping[str, str], *, is_old: bool) -> None:
        name, levels = self._name, layout.levels[self._name]
        for pool in layout.pools:
            home, nodes = layout.homes.get(pool.name, name), f"pool {pool.name or UNNAMED_GPU}"
            if unused := sorted(pool.keys.difference(layout.levels[home])):
                layout.warnings.append(
                    f"the Topology {home} keeps its levels, although {nodes} now has {', '.join(unused)}; "
                    f"to use that, set levels, or change name and point {self._users} at the new one"
                )
            is_lacking = (is_old or layout.forgotten) and pool.domain not in ("", *levels)
            if home != name and (flaw := f"lacks the level {pool.domain}" if is_lacking else misorders.get(pool.name)):
                layout.switches[home] = (
                    f"the Topology {name} {flaw} and cannot be changed, so {home} is kept "
                    f"beside it for {nodes}; to switch, {self._how_to_switch(home)}"
                )
            elif home != name and not pool.keys.issuperset(levels[:-1]):
                layout.switches[home] = f"the Topology {name} leaves out {nodes}; for it, {self._how_to_switch(home)}"

    def _name_for(self, pool: str) -> str:
        return f"{self._name}-{re.sub('[^a-z0-9]+', '-', pool.lower()).strip('-')}"[:_MAX_NAME].rstrip("-")

    def is_beside(self, found: KubeObject) -> bool:
        """Whether it was made for a pool of this sink, which may since have been scaled to zero."""
        pool = found.annotations.get(POOL_ANNOTATION)
        return bool(pool and found.name == self._name_for(pool))

    def _witness_of(self, levels: list[str]) -> str:
        witness = self._memory.recall(_Witness)
        return witness.node if witness and witness.levels == levels else ""

    def _await_nodes(self, levels: list[str], topology: Topology) -> bool:
        node = self._witness_of(levels)
        return bool(node) and node not in topology.nodes

    async def _note_witness(self, levels: list[str], labelling: Labelling) -> None:
        node, groups = self._witness_of(levels), labelling.described_by(levels)
        if groups and not any(node in names for names in groups):
            await self._memory.remember(_Witness(levels, groups[0][0]))


def _describe(levels: list[str], labelling: Labelling, pools: Sequence[PoolLevels]) -> bool:
    """Levels can seldom be edited and jobs name them, so they stay while a node has them all, or a pool is meant to."""
    keys = {*levels} - {HOSTNAME}
    is_meant = keys and labelling.sets.are_in_order(levels) and any(keys <= pool.keys for pool in pools)
    return bool(is_meant or labelling.described_by(levels))


def levels_of(found: KubeObject | None) -> list[str]:
    return [level["nodeLabel"] for level in found.spec.get("levels", ())] if found else []
