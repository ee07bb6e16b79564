"""A feed's knowledge as the state store holds it, beside its snapshot. Users keep these, so fields are only added.

Nearly all of it repeats the snapshot, so each table is stored as its difference from that.
"""

from collections.abc import Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from pipeline.mappings import differing, without
from pipeline.model.changes import Changes
from pipeline.model.facet import FACETS, Facet, FacetName, Value
from pipeline.model.inventory import Identity
from pipeline.model.roster import Roster
from pipeline.runtime.messages import Hold, Listing, Snapshot
from stages.diff.carry import Known, Suspect
from stages.diff.guard import Guarded
from stages.diff.knowledge import Knowledge, ProviderMemory

V = TypeVar("V")

_Facets = Mapping[FacetName, Facet]


class _Difference(Struct, Generic[V], frozen=True, omit_defaults=True):
    changed: dict[str, V] = {}
    absent: list[str] = []

    def applied_to(self, base: Mapping[str, V]) -> Mapping[str, V]:
        return {**without(base, self.absent), **self.changed} if self.changed or self.absent else base


def _difference(base: Mapping[str, V], table: Mapping[str, V]) -> _Difference[V]:
    keys = differing(base, table)
    return _Difference({key: table[key] for key in keys if key in table}, [key for key in keys if key not in table])


class _StoredFacet(Struct, frozen=True, rename="camel"):
    values: _Difference[Value]
    switch_names: _Difference[str]
    groups: _Difference[tuple[str, ...]]
    partial: str = ""

    @classmethod
    def of(cls, facet: Facet, base: Facet) -> "_StoredFacet":
        return cls(
            _difference(base.values, facet.values),
            _difference(base.switch_names, facet.switch_names),
            _difference(base.groups, facet.groups),
            facet.partial,
        )

    def restore(self, base: Facet) -> Facet:
        return Facet(
            self.values.applied_to(base.values),
            partial=self.partial,
            switch_names=self.switch_names.applied_to(base.switch_names),
            groups=self.groups.applied_to(base.groups),
        )


class _StoredKnown(Struct, frozen=True, omit_defaults=True, rename="camel"):
    facet: _StoredFacet
    has_answered: bool
    unseen: Mapping[str, float] = {}
    missed: list[str] = []
    suspect: tuple[_StoredFacet, str] | None = None


class _StoredGuarded(Struct, frozen=True, omit_defaults=True):
    facet: _StoredFacet
    losses: Mapping[str, float] = {}
    settling: Mapping[str, tuple[Value, float]] = {}
    held: list[str] = []


class _StoredHold(Struct, frozen=True):
    id: str
    lost: tuple[str, ...]
    cause: str
    since: float = 0.0


class StoredKnowledge(Struct, frozen=True, omit_defaults=True):
    # Of the snapshot that the differences refer to. An earlier release may have saved a later one since.
    revision: int
    providers: dict[str, dict[FacetName, _StoredKnown]]
    guarded: dict[FacetName, _StoredGuarded]
    machines: Mapping[str, str] = {}
    accepted: int = 0
    hold: _StoredHold | None = None

    @classmethod
    def of(cls, knowledge: Knowledge, hold: Hold | None, revision: int, published: _Facets) -> "StoredKnowledge":
        def stored(known: Known, base: Facet) -> _StoredKnown:
            suspect = (_StoredFacet.of(known.suspect.facet, base), known.suspect.why) if known.suspect else None
            facet = _StoredFacet.of(known.facet, base)
            return _StoredKnown(facet, bool(known.answered_at), known.unseen, sorted(known.missed), suspect)

        roster = knowledge.listing.roster
        return cls(
            revision,
            {
                name: {kind: stored(known, published[kind]) for kind, known in memory.facets.items()}
                for name, memory in knowledge.providers.items()
            },
            {
                kind: _StoredGuarded(
                    _StoredFacet.of(one.facet, published[kind]), one.losses, one.settling, sorted(one.held)
                )
                for kind, one in knowledge.guarded.items()
            },
            roster.machines if roster and any(roster.machines.values()) else {},
            knowledge.accepted,
            _StoredHold(hold.id, hold.lost, hold.cause, hold.since) if hold else None,
        )


def restore(stored: StoredKnowledge | None, snapshot: Snapshot) -> tuple[Knowledge, Hold | None]:
    """A state that holds only a snapshot gives the guard that snapshot."""
    topology, published = snapshot.topology, snapshot.topology.facets()
    identities = {name: Identity(node.instance, node.region) for name, node in topology.nodes.items()}
    if not stored or stored.revision != snapshot.revision:
        return Knowledge(guarded={kind: Guarded(published[kind]) for kind in FACETS}, identities=identities), None

    def known(one: _StoredKnown, base: Facet) -> Known:
        suspect = Suspect(one.suspect[0].restore(base), one.suspect[1]) if one.suspect else None
        # Any time long past will do: a settling change must be seen again by this process.
        return Known(one.facet.restore(base), one.unseen, frozenset(one.missed), suspect, float(one.has_answered))

    providers = {
        name: ProviderMemory({kind: known(one, published[kind]) for kind, one in facets.items()})
        for name, facets in stored.providers.items()
    }
    guarded = {
        kind: Guarded(one.facet.restore(published[kind]), one.losses, one.settling, frozenset(one.held))
        for kind, one in stored.guarded.items()
    }
    hold = (
        Hold(stored.hold.id, stored.hold.lost, Changes(), stored.hold.cause, stored.hold.since) if stored.hold else None
    )
    return Knowledge(
        Listing(roster=Roster(stored.machines) if stored.machines else None),
        providers,
        guarded,
        identities,
        stored.accepted,
    ), hold
