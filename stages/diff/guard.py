"""Publishes the pending table of one facet, but for changes that are more likely a bad scan than the truth. Pure."""

import math
from collections.abc import Collection, Mapping
from itertools import filterfalse

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import differing, only
from pipeline.model.facet import FABRIC, FacetName
from pipeline.runtime.messages import Listing
from pipeline.text import some
from stages.diff.keeping import keeping
from stages.diff.ledger import Tables

ALWAYS_ALLOWED = 2


class Rules(Struct, frozen=True):
    """The config's `guard`. Times are seconds."""

    max_loss: float = 0.25
    window: float = 3600.0
    settle: float = 0.0
    approve: bool = False
    # How long the clique label may be missing before that counts.
    lapse: float = 0.0

    def too_many(self, nodes: int, of: int) -> bool:
        return nodes > ALWAYS_ALLOWED and nodes > self.max_loss * of

    def next_look(self, tables: Tables, now: float) -> float:
        """When the next settling change is due to be looked at again."""
        times = (since + self.settle for since in tables.settling.values())
        return min((due for due in times if due > now), default=math.inf)


def guard(
    kind: FacetName,
    before: Tables,
    after: Tables,
    listing: Listing,
    *,
    rules: Rules,
    exempt: Collection[str],
    now: float,
    accepting: bool,
) -> tuple[Tables, list[str]]:
    """`after` with its published table, and why anything is held. Additions pass at once, as do the `exempt`."""
    old, new = before.published.values, after.pending.values
    changed = {name for name in differing(old, new) if name in old and name not in exempt} if old else set()
    # Nobody expects to see a node that is down, so it loses nothing unless it is left out on purpose.
    off = {name for name in changed & listing.down if name not in new}
    changed = (changed - off) & (before.settling.keys() - before.held) if accepting else changed - off
    settling, unripe = _settling(changed, before, after, listing, rules.settle, now)
    lost = sorted(filterfalse(new.__contains__, changed - unripe))
    recent: Mapping[str, float] = {} if accepting else _recent_losses(before, rules, now)
    losses = {name: at for name, at in recent.items() if name not in new}
    held, causes = _held(kind, changed - unripe, lost, rules, earlier=len(losses), had=len(old) + len(recent))
    left_out = (share.believed.excluded for share in after.shares.values() if share.believed)
    kept = held.union(off.difference(*left_out), unripe)
    absent = set(filterfalse(new.__contains__, kept))
    tables = replace(
        after,
        published=keeping(kind, after.pending, before.published, absent=absent, moved=kept - absent),
        settling=only(settling, kept),
        held=held,
        losses=losses | dict.fromkeys(sorted(set(lost) - held), now),
    )
    if missed := too_many_missed(after, listing, rules, exempt):
        causes.append(
            f"the scan did not see {len(missed):,} of {len(new):,} placed nodes ({some(sorted(missed))}), which is "
            f"more than guard.maxLoss allows, and they would lose their {_noun(kind)}"
        )
    return tables, causes


def _recent_losses(tables: Tables, rules: Rules, now: float) -> Mapping[str, float]:
    """The window stands still during a hold, which would otherwise end by itself with nobody having looked."""
    return tables.losses if tables.held else {name: at for name, at in tables.losses.items() if at > now - rules.window}


def too_many_missed(tables: Tables, listing: Listing, rules: Rules, exempt: Collection[str]) -> frozenset[str]:
    """The nodes that one scan failed to see, if they are too many. They keep their place until that is accepted."""
    missed = frozenset(name for name in tables.missed if name not in exempt and name not in listing.down)
    return missed if rules.too_many(len(missed), len(tables.pending.values)) else frozenset()


def _held(
    kind: FacetName, changed: Collection[str], lost: list[str], rules: Rules, *, earlier: int, had: int
) -> tuple[frozenset[str], list[str]]:
    if rules.approve and changed:
        return frozenset(changed), [
            f"guard.approve is set, and the {_noun(kind)} of {some(sorted(changed))} would change"
        ]
    if lost and rules.too_many(len(lost) + earlier, had):
        after = f", after {earlier:,} others did within guard.window" if earlier else ""
        return frozenset(lost), [
            f"{len(lost):,} of {had:,} placed nodes would lose their {_noun(kind)} ({some(lost)}){after}, "
            "which is more than guard.maxLoss allows"
        ]
    return frozenset(), []


def _noun(kind: FacetName) -> str:
    return "place on the fabric" if kind == FABRIC else "domain"


def _settling(
    changed: Collection[str], before: Tables, after: Tables, listing: Listing, settle: float, now: float
) -> tuple[Mapping[str, float], set[str]]:
    """Since when each of these changes has been seen, and those that no scan has confirmed `settle` later."""
    old, new = before.pending.values, after.pending.values
    times = {
        name: before.settling.get(name, now) if old.get(name) == new.get(name) else now for name in changed if settle
    }
    return times, {name for name, since in times.items() if _seen_at(name, after, listing) < since + settle}


def _seen_at(name: str, tables: Tables, listing: Listing) -> float:
    """When a provider last said what the pending table says of this node. Zero if it could not see the node."""
    times = [0.0]
    for scope in listing.scopes:
        if share := tables.shares.get(scope.provider):
            at = share.believed.at if share.believed else 0.0
            if name in share.facet.values:
                return 0.0 if name in tables.unseen else at
            times += [at] if scope.covers(name) else []
    return max(times)
