"""Which machine a node's name stands for, and when that has become another. Pure."""

from collections.abc import Mapping, Sequence

from pipeline.mappings import differing, only, without
from pipeline.model.inventory import Identity
from pipeline.model.roster import Roster
from pipeline.runtime.messages import Listing, Reading

Identities = Mapping[str, Identity]

# They matter only until a discovery that was under way has answered.
_MAX_RETIRED = 5000


def identify(before: Identities, listing: Listing, readings: Mapping[str, Reading]) -> Identities:
    """The first provider that has an instance ID of its own for a node gives its identity."""
    inventories = [reading.inventory if (reading := readings.get(scope.provider)) else None for scope in listing.scopes]
    # What was known before stands in for a provider that has not answered.
    known = only(before, listing.roster.machines) if listing.roster and not all(inventories) else before
    tables = [inventory.members if inventory else known for inventory in inventories]
    if len(tables) == 1:
        return tables[0]
    identities: dict[str, Identity] = {}
    for table in tables:
        identities |= {
            name: table[name]
            for name in differing(identities, table)
            if name in table and (name not in identities or identities[name].instance == name)
        }
    return identities


def other_machines(before: Roster | None, now: Roster | None) -> list[str]:
    if not before or not now:
        return []
    old, new = before.machines, now.machines
    return [name for name in differing(old, new) if old.get(name) and new.get(name)]


def other_instances(
    old: Identities, new: Identities, answers: Sequence[tuple[Reading | None, Reading | None]]
) -> list[str]:
    """The nodes with a new instance ID. `answers` has each provider's last two readings.

    A name stands in for an unknown ID, and two providers may have two IDs for one machine. Neither is a change.
    """
    changed = []
    for name in differing(old, new):
        if (
            name in old
            and name in new
            and (was := old[name].instance) != name
            and new[name].instance not in (name, was)
        ):
            held = [(knows_as(earlier, name, was), knows_as(latest, name, was)) for earlier, latest in answers]
            if (True, False) in held or not any(still for _, still in held):
                changed.append(name)
    return changed


def retire(retired: Mapping[str, str], old: Identities, names: Sequence[str]) -> Mapping[str, str]:
    if not (own := {name: old[name].instance for name in names if old[name].instance != name}):
        return retired
    return dict([*without(retired, own).items(), *own.items()][-_MAX_RETIRED:])


def outdated(reading: Reading, retired: Mapping[str, str], identities: Identities) -> list[str]:
    """The nodes of which `reading` describes a machine that is known to have gone."""
    replaced = (name for name, old in retired.items() if name in identities and identities[name].instance != old)
    return [name for name in replaced if knows_as(reading, name, retired[name])]


def knows_as(reading: Reading | None, name: str, instance: str) -> bool:
    identity = reading.inventory.members.get(name) if reading and reading.inventory else None
    return identity is not None and identity.instance == instance
