"""All that differs between two revisions, in a form that can be applied either way. Users keep these."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from pipeline.mappings import differing
from pipeline.model.changes import Changes, compare
from pipeline.model.roster import Roster
from pipeline.model.topology import Node, Topology, Unplaced

V = TypeVar("V")

# By key, the value before and after. `None` where there was none.
_Pairs = dict[str, tuple[V | None, V | None]]
BEFORE, AFTER = 0, 1


class Delta(Struct, frozen=True, omit_defaults=True, rename="camel"):
    nodes: _Pairs[Node] = {}
    unplaced: _Pairs[Unplaced] = {}
    switch_names: _Pairs[str] = {}
    groups: _Pairs[tuple[str, ...]] = {}
    machines: _Pairs[str] = {}
    no_topology: tuple[bool, bool] = (False, False)
    # The facets for which a provider had yet to answer. `None` if that was not recorded.
    awaited: tuple[str, ...] | None = None
    # Whether it is a rollback that has not been thawed.
    is_rollback: bool = False
    # Whether it lists what stayed the same too, so that it can be made from nothing if the state is lost.
    is_whole: bool = False

    @classmethod
    def between(cls, old: Topology, new: Topology, *, is_whole: bool = False) -> "Delta":
        def pairs(before: Mapping[str, V], after: Mapping[str, V]) -> _Pairs[V]:
            keys = {**before, **after} if is_whole else differing(before, after)
            return {key: (before.get(key), after.get(key)) for key in keys}

        return cls(
            pairs(old.nodes, new.nodes),
            pairs(old.unplaced, new.unplaced),
            pairs(old.switch_names, new.switch_names),
            pairs(old.groups, new.groups),
            # Only a machine that has gone can differ from today's, and most rosters know no machines at all.
            {name: pair for name, pair in pairs(old.machines, new.machines).items() if pair[BEFORE]},
            (old.no_topology, new.no_topology),
            tuple(new.unknown.providers),
            is_whole=is_whole,
        )

    def side(self, side: int) -> Topology:
        """Just the nodes that changed, as they were `BEFORE` or `AFTER`."""
        return Topology({name: node for name, pair in self.nodes.items() if (node := pair[side])})

    def changes(self) -> Changes:
        return compare(self.side(BEFORE), self.side(AFTER))


def replayed(start: Topology, steps: Iterable[tuple[Delta, int]]) -> Topology:
    """`start` taken to one side of each delta in turn: `BEFORE` undoes it, and `AFTER` makes it."""
    nodes, unplaced, names, groups = (
        dict(start.nodes),
        dict(start.unplaced),
        dict(start.switch_names),
        dict(start.groups),
    )
    machines, no_topology = dict(start.machines), start.no_topology
    for delta, side in steps:
        _apply(nodes, delta.nodes, side)
        _apply(unplaced, delta.unplaced, side)
        _apply(names, delta.switch_names, side)
        _apply(groups, delta.groups, side)
        _apply(machines, delta.machines, side)
        no_topology = delta.no_topology[side]
    return Topology(
        nodes,
        unplaced,
        names,
        no_topology,
        start.requested,
        groups,
        descriptions=start.descriptions,
        roster=Roster(machines),
    )


def _apply(table: dict[str, V], pairs: _Pairs[V], side: int) -> None:
    for key, pair in pairs.items():
        if (value := pair[side]) is None:
            table.pop(key, None)
        else:
            table[key] = value
