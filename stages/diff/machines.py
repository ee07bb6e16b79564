"""Which machine a node's name stands for, and when that has become another. Pure."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from pipeline.mappings import differing, only
from pipeline.model.inventory import Identity
from pipeline.model.roster import Roster
from pipeline.runtime.messages import Listing, Reading

Identities = Mapping[str, Identity]
# Machines that have lately left or been replaced, each as its node's name and its instance ID.
Retired = tuple[tuple[str, str], ...]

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
    names = [
        name
        for name in differing(old, new)
        if name in old and name in new and len({name, old[name].instance, new[name].instance}) == 3
    ]
    tables = [latest.inventory.members for _, latest in answers if latest and latest.inventory]
    if not names or any(share_ids(*pair) for pair in combinations(tables, 2)):
        return names

    def has_changed(name: str, was: str) -> bool:
        held = [(knows_as(earlier, name, was), knows_as(latest, name, was)) for earlier, latest in answers]
        return (True, False) in held or not any(still for _, still in held)

    return [name for name in names if has_changed(name, old[name].instance)]


def share_ids(one: Identities, other: Identities) -> bool:
    return any(name in other and name != own.instance == other[name].instance for name, own in one.items())


def retire(retired: Retired, old: Identities, names: Sequence[str]) -> Retired:
    return (*retired, *((name, old[name].instance) for name in names if old[name].instance != name))[-_MAX_RETIRED:]


def outdated(reading: Reading, retired: Retired, identities: Identities) -> list[str]:
    """The nodes of which `reading` describes a machine that is known to have gone."""
    replaced = ((name, old) for name, old in retired if name in identities and identities[name].instance != old)
    return [name for name, old in replaced if knows_as(reading, name, old)]


def knows_as(reading: Reading | None, name: str, instance: str) -> bool:
    identity = reading.inventory.members.get(name) if reading and reading.inventory else None
    return identity is not None and identity.instance == instance
