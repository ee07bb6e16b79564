"""All that a feed remembers between discoveries, and how a new discovery changes it. Pure."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.mappings import missing, without
from pipeline.model.facet import FACETS, Facet, FacetName
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.overrides import excluded_nodes
from pipeline.model.roster import Roster
from pipeline.runtime.messages import Listing, Reading, Scope
from pipeline.secrets import redact
from pipeline.text import one_line
from stages.diff.carry import Known, carry
from stages.diff.forest import keeping
from stages.diff.guard import Guarded
from stages.diff.machines import Retired, identify, knows_as, other_instances, other_machines, outdated, retire

_Remembered = TypeVar("_Remembered", Known, Guarded)

NO_REASON = "the provider knows nothing of it; check its name and instance ID, and that it is running"


class ProviderMemory(Struct, frozen=True):
    facets: Mapping[FacetName, Known] = {}
    # Its latest answer in this process, and the latest that was believed.
    latest: Reading | None = None
    believed: Reading | None = None

    @property
    def failure(self) -> Failure | None:
        """Set if no facet of its latest answer was usable."""
        failures = [known.failure for known in self.facets.values() if known.failure]
        return Failure.joined(failures) if failures and len(failures) == len(self.facets) else None

    @property
    def has_answered(self) -> bool:
        return any(known.answered_at for known in self.facets.values())

    @property
    def inventory(self) -> Inventory | None:
        """A provider's own list of nodes is only as good as the scan that it came from."""
        is_listed = self.latest and self.latest.roster and self.latest.inventory
        reading = self.latest if is_listed or not self.has_answered else self.believed
        return reading.inventory if reading else None


class Knowledge(Struct, frozen=True):
    listing: Listing = Listing()
    providers: Mapping[str, ProviderMemory] = {}
    guarded: Mapping[FacetName, Guarded] = {}
    identities: Mapping[str, Identity] = {}
    # How many holds have been accepted. It goes into a hold's ID, so that an old ID accepts nothing later.
    accepted: int = 0
    retired: Retired = ()

    @property
    def is_confirmed(self) -> bool:
        return any(known.confirmed for memory in self.providers.values() for known in memory.facets.values())

    def facet(self, kind: FacetName) -> Guarded:
        return self.guarded.get(kind) or Guarded()


def absorb(
    before: Knowledge, listing: Listing, readings: Mapping[str, Reading], *, now: float, max_loss: float
) -> Knowledge:
    """Forget the machines that have gone, and carry each provider's new answer into its memory."""
    roster, excluded = listing.roster, excluded_nodes(listing.overrides)
    identities = identify(before.identities, listing, readings)
    reissued: list[str] = []
    if before.providers.keys() == {scope.provider for scope in listing.scopes} and before.identities:
        answers = [(memory.latest, readings.get(name)) for name, memory in before.providers.items()]
        reissued = other_instances(before.identities, identities, answers)
    retired = retire(before.retired, before.identities, [*reissued, *missing(before.identities, identities)])
    relisted = other_machines(before.listing.roster, roster)
    replaced = [*relisted, *reissued]
    providers = {}
    for scope in listing.scopes:
        memory = before.providers.get(scope.provider) or _first_memory(before, listing)
        # One provider may have met the new machine before the others did.
        met = {name for name in reissued if knows_as(memory.latest, name, identities[name].instance)}
        facets = {
            kind: known.without(
                [*relisted, *(set(reissued) - known.fresh(met)), *excluded, *_out_of_scope(known.facet, scope, roster)]
            )
            for kind in scope.facets
            if (known := memory.facets.get(kind) or (None if memory.believed else Known()))
        }
        memory = replace(memory, facets=facets)
        if (reading := readings.get(scope.provider)) and reading is not memory.latest:
            # A slow provider may be speaking of machines that have been replaced since it was asked.
            stale = [*other_machines(reading.roster, roster), *outdated(reading, retired, identities), *excluded]
            memory = _with_answer(memory, reading, stale, scope, roster, now=now, max_loss=max_loss)
        providers[scope.provider] = memory
    still_placed = [known.facet.values for memory in providers.values() for known in memory.facets.values()]
    unselected = [n for n in roster.unselected if not any(n in values for values in still_placed)] if roster else []
    guarded = {}
    for kind in FACETS:
        old_facet = before.facet(kind)
        tables = (old_facet.losses, old_facet.facet.values)
        left = [name for table in tables for name in missing(table, roster.machines)] if roster else []
        guarded[kind] = old_facet.without([*replaced, *left, *unselected])
    return Knowledge(listing, providers, guarded, identities, before.accepted, retired)


def with_unlisted(after: Knowledge, before: Knowledge) -> Knowledge:
    """`after`, with the nodes that its roster lacks as they were `before`: a request says nothing about those."""
    if not (roster := after.listing.roster):
        return after

    listed = roster.machines

    def restored(kind: FacetName, new: _Remembered, old: Known | Guarded | None) -> _Remembered:
        if not old:
            return new
        unlisted = [name for name in missing(old.facet.values, listed) if name not in new.facet.values]
        return replace(new, facet=keeping(kind, new.facet, old.facet, absent=unlisted))

    guarded = {}
    for kind, new in after.guarded.items():
        losses = without(before.facet(kind).losses, roster.machines)
        guarded[kind] = replace(restored(kind, new, before.guarded.get(kind)), losses={**losses, **new.losses})
    providers = {}
    for name, memory in after.providers.items():
        old = before.providers.get(name) or _first_memory(before, after.listing)
        facets = {kind: restored(kind, known, old.facets.get(kind)) for kind, known in memory.facets.items()}
        providers[name] = replace(memory, facets=facets)
    return replace(after, guarded=guarded, providers=providers)


def _first_memory(before: Knowledge, listing: Listing) -> ProviderMemory:
    """A lone provider takes over what was published, whichever provider that came from."""
    if len(listing.scopes) > 1:
        return ProviderMemory()
    published = {kind: one.facet for kind, one in before.guarded.items() if one.facet.values}
    return ProviderMemory({kind: Known(facet, answered_at=1.0) for kind, facet in published.items()})


def _out_of_scope(facet: Facet, scope: Scope, roster: Roster | None) -> list[str]:
    left = missing(facet.values, roster.machines) if roster else []
    if scope.nodes is None:
        return left
    # A selector that suddenly matches none of its nodes is more likely a mistake than their end.
    if roster and not scope.nodes:
        return [*left, *(name for name in facet.values if name not in roster.unselected)]
    return [*left, *(facet.values.keys() - scope.nodes)]


def _with_answer(
    memory: ProviderMemory,
    reading: Reading,
    stale: Collection[str],
    scope: Scope,
    roster: Roster | None,
    *,
    now: float,
    max_loss: float,
) -> ProviderMemory:
    seen = {
        kind: facet.without([*stale, *_out_of_scope(facet, scope, roster)]) if isinstance(facet, Facet) else facet
        for kind, facet in reading.facets.items()
    }
    if failure := _nothing_found(memory, reading, roster):
        seen = dict.fromkeys(memory.facets or scope.facets, failure)
    facets = {
        kind: carry(kind, memory.facets.get(kind) or Known(), facet, roster=roster, now=now, max_loss=max_loss)
        for kind, facet in seen.items()
    }
    memory = ProviderMemory(facets, reading, memory.believed)
    is_doubted = memory.failure or any(known.suspect for known in facets.values())
    return memory if is_doubted else replace(memory, believed=reading)


def _nothing_found(memory: ProviderMemory, reading: Reading, roster: Roster | None) -> Failure | None:
    """Placing no node is a failure, unless every node that the provider used to place has left or is down."""
    facets = [facet for facet in reading.facets.values() if isinstance(facet, Facet)]
    if any(facet.values for facet in facets):
        return None
    if failures := [facet for facet in reading.facets.values() if isinstance(facet, Failure)]:
        return Failure.joined(failures)
    inventory = reading.inventory or Inventory()
    names = [*inventory.members, *inventory.skipped]
    if roster and all(roster.down.issuperset(known.facet.values) for known in memory.facets.values()):
        expects_none = memory.has_answered and roster.with_gpus.isdisjoint(set(names) - roster.down)
        if expects_none or not names:
            return None
    if reading.if_empty:
        return reading.if_empty
    message = "there are no nodes to place"
    if names:
        first = min(names)
        skipped = inventory.skipped.get(first)
        reason = skipped.reason if skipped else "; ".join(filter(None, (one.reasons.get(first) for one in facets)))
        message = f"none of the {len(names)} nodes could be placed. {first}: {redact(reason) or NO_REASON}"
    return Failure(one_line(message), 400 if reading.from_file else 502, is_empty_answer=True)
