"""Fills the gaps in one provider's answer about one facet from what it said before. Pure."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.mappings import missing, without
from pipeline.model.facet import FABRIC, Facet, FacetName
from pipeline.model.roster import Roster
from stages.diff.forest import keeping
from stages.diff.gaps import place_in_known_groups
from stages.diff.names import keep_names
from stages.diff.suspect import why_suspect


class Suspect(Struct, frozen=True):
    """A scan that is held whole."""

    facet: Facet
    why: str


class Known(Struct, frozen=True):
    """What one provider has said of one facet."""

    facet: Facet = Facet()
    # For each node that is kept from memory, when it was first not seen.
    unseen: Mapping[str, float] = {}
    # The unseen nodes that a complete scan should have found: they were up, and nothing failed.
    missed: frozenset[str] = frozenset()
    suspect: Suspect | None = None
    # When its last usable answer came. Zero if it has never given one.
    answered_at: float = 0.0
    # Whether that was in this process.
    confirmed: bool = False
    # Why its latest answer was not usable.
    failure: Failure | None = None

    def fresh(self, names: Collection[str]) -> set[str]:
        """Those of `names` whose value is from the latest answer, and not from memory."""
        return set() if self.failure or self.suspect else {name for name in names if name not in self.unseen}

    def without(self, names: Collection[str]) -> "Known":
        if not names:
            return self
        suspect = self.suspect and replace(self.suspect, facet=self.suspect.facet.without(names))
        return replace(
            self,
            facet=self.facet.without(names),
            unseen=without(self.unseen, names),
            missed=self.missed.difference(names),
            suspect=suspect,
        )


def carry(
    kind: FacetName, known: Known, seen: Facet | Failure, *, roster: Roster | None, now: float, max_loss: float
) -> Known:
    """A failed, empty or suspect answer leaves what is known as it is."""
    down = roster.down if roster else frozenset()
    if isinstance(seen, Failure):
        return replace(known, failure=seen)
    # Guarantee 1: an empty answer removes nothing.
    if not seen.values and not down.issuperset(known.facet.values):
        noun = "switch" if kind == FABRIC else "accelerator domain"
        return replace(known, failure=Failure(f"the provider found no {noun} for any node", is_empty_answer=True))
    if why := why_suspect(kind, known.facet, seen, down=down, max_loss=max_loss):
        return replace(known, suspect=Suspect(seen, why), failure=None)
    return believe(kind, known, seen, roster=roster, now=now)


def believe(kind: FacetName, known: Known, seen: Facet, *, roster: Roster | None, now: float) -> Known:
    """Not seeing a node is no evidence that it moved, so it keeps its value while a roster lists it."""
    old, down = known.facet, roster.down if roster else frozenset()
    if kind == FABRIC and old.values:
        seen = seen.without([name for name in seen.provisional if name in old.values])
        seen = place_in_known_groups(old, seen) if seen.partial else keep_names(old, seen)
    kept, missed = [], []
    for name in missing(old.values, seen.values):
        if name in seen.excluded:
            continue
        if seen.partial or name in down or name in seen.provisional:
            kept.append(name)
        elif name not in seen.answered and (roster or name in seen.silent):
            kept.append(name)
            missed += [] if name in seen.silent else [name]
    return Known(
        keeping(kind, seen, old, absent=kept),
        unseen={name: known.unseen.get(name, now) for name in kept if name not in seen.provisional},
        missed=known.missed.intersection(kept) if seen.partial else frozenset(missed),
        answered_at=now,
        confirmed=True,
    )
