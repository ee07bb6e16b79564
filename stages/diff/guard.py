"""Keeps back the changes to one facet that are more likely a bad scan than the truth. Pure."""

import math
from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import differing, without
from pipeline.model.facet import FABRIC, Facet, FacetName, Value
from pipeline.text import some
from stages.diff.compose import Composed
from stages.diff.forest import keeping

ALWAYS_ALLOWED = 2


class Rules(Struct, frozen=True):
    """The config's `guard`. Times are seconds."""

    max_loss: float = 0.25
    window: float = 3600.0
    settle: float = 0.0
    approve: bool = False

    def too_many(self, nodes: int, of: int) -> bool:
        # Guarantee 1: a large loss is held.
        return nodes > ALWAYS_ALLOWED and nodes > self.max_loss * of


class Guarded(Struct, frozen=True):
    """One facet as the guard let it through, before any override."""

    facet: Facet = Facet()
    # The nodes that lost their value within the window, and when.
    losses: Mapping[str, float] = {}
    # For each node whose change waits for `settle`: its new value, empty for a loss, and since when it has been seen.
    settling: Mapping[str, tuple[Value, float]] = {}
    # The nodes whose change waits for an operator.
    held: frozenset[str] = frozenset()

    def without(self, names: Collection[str]) -> "Guarded":
        if not names:
            return self
        return Guarded(
            self.facet.without(names),
            without(self.losses, names),
            without(self.settling, names),
            self.held.difference(names),
        )

    def next_look(self, rules: Rules, now: float) -> float:
        """When the next settling change is due to be looked at again."""
        times = (since + rules.settle for _, since in self.settling.values())
        return min((due for due in times if due > now), default=math.inf)


class Verdict(Struct, frozen=True):
    guarded: Guarded
    # The nodes that one scan failed to see, if they are too many. They keep their place until that is accepted.
    missed: frozenset[str] = frozenset()
    causes: tuple[str, ...] = ()


def guard(
    kind: FacetName,
    before: Guarded,
    wanted: Composed,
    *,
    rules: Rules,
    exempt: Collection[str],
    down: Collection[str],
    now: float,
) -> Verdict:
    """Additions, and every change to the `exempt` nodes, pass at once."""
    old, new = before.facet.values, wanted.facet.values
    changed = [name for name in differing(old, new) if name in old and name not in exempt] if old else []
    absent_while_down = {name for name in changed if name not in new and name in down}
    changed = [name for name in changed if name not in absent_while_down]
    settling, ripe = _settle(changed, before, wanted, rules.settle, now)
    lost = sorted(name for name in ripe if name not in new)
    # The window stands still during a hold, which would otherwise end by itself with nobody having looked.
    oldest = -math.inf if before.held else now - rules.window
    recent = [name for name, at in before.losses.items() if at > oldest]
    losses = {name: before.losses[name] for name in recent if name not in new}
    had, noun = len(old) + len(recent), "place on the fabric" if kind == FABRIC else "domain"
    held, causes = frozenset[str](), []
    if rules.approve and ripe:
        held = frozenset(ripe)
        causes.append(f"guard.approve is set, and the {noun} of {some(sorted(ripe))} would change")
    elif lost and rules.too_many(len(lost) + len(losses), had):
        held = frozenset(lost)
        earlier = f", after {len(losses):,} others did within guard.window" if losses else ""
        causes.append(
            f"{len(lost):,} of {had:,} placed nodes would lose their {noun} ({some(lost)}){earlier}, "
            "which is more than guard.maxLoss allows"
        )
    missed = frozenset(name for name in wanted.missed if name not in exempt and name not in down)
    if not rules.too_many(len(missed), len(new)):
        missed = frozenset()
    else:
        causes.append(
            f"the scan did not see {len(missed):,} of {len(new):,} placed nodes ({some(sorted(missed))}), which is "
            f"more than guard.maxLoss allows, and they would lose their {noun}"
        )
    kept = held.union(absent_while_down - wanted.facet.excluded, settling.keys() - ripe)
    facet = keeping(
        kind,
        wanted.facet,
        before.facet,
        absent=[name for name in kept if name not in new],
        moved=[name for name in kept if name in new],
    )
    losses |= {name: now for name in lost if name not in held}
    settling = {name: seen for name, seen in settling.items() if name in kept}
    return Verdict(replace(before, facet=facet, losses=losses, settling=settling, held=held), missed, tuple(causes))


def _settle(
    changed: Collection[str], before: Guarded, wanted: Composed, settle: float, now: float
) -> tuple[dict[str, tuple[Value, float]], set[str]]:
    """Since when each change has been seen, and the nodes whose change a scan has confirmed after `settle`."""
    if not settle:
        return {}, set(changed)
    settling = {}
    for name in changed:
        value, earlier = wanted.facet.values.get(name, ()), before.settling.get(name)
        settling[name] = earlier if earlier and earlier[0] == value else (value, now)
    return settling, {name for name, (_, since) in settling.items() if wanted.seen_at(name) >= since + settle}
