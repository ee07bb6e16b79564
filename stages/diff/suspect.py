"""Recognizes a scan of the wrong cluster, of the wrong subnet, or of a fabric without its spines."""

from collections import Counter
from collections.abc import Collection

from pipeline.mappings import missing
from pipeline.model.facet import FABRIC, Facet, FacetName, SwitchPath
from pipeline.model.observation import Observation
from pipeline.text import counted

_Pairs = Counter[tuple[SwitchPath, SwitchPath]]
# Allowing more nodes to be lost is no reason to believe a fabric without spines, in which two leaves part half.
_MOST_PARTED = 0.25


def why_suspect(kind: FacetName, known: Facet, scan: Observation, *, down: Collection[str], max_loss: float) -> str:
    """Empty if `scan` is believable."""
    if not known.values:
        return ""
    seen = scan.facet
    absent = missing(known.values, seen.values)
    missed = sum(name not in down and name not in scan.down and name not in scan.answered for name in absent)
    if missed * 2 > len(known.values) and (new := len(missing(seen.values, known.values))) * 2 > len(seen.values):
        return (
            f"it misses {missed:,} of {counted(len(known.values), 'known node')} and shows {new:,} new ones, "
            "so it may be a scan of another cluster"
        )
    if kind != FABRIC or known.values == seen.values:
        return ""
    pairs = known.moves_to(seen)
    # A partial scan often lacks its spines, and it regroups no switches anyway.
    parted = 0 if scan.partial else _parted_from_their_root(pairs)
    if parted > min(max_loss, _MOST_PARTED) * len(known.values):
        return f"it separates {counted(parted, 'node')} from the top switch that they shared, so it may lack the spines"
    if not seen.links:
        return ""
    before, after = ({pair[side][0] for pair in pairs} for side in (0, 1))
    if len(after) * 2 < len(before):
        return (
            f"it puts the nodes of {len(before):,} leaves on {counted(len(after), 'leaf', 'leaves')}, "
            "so it may be a scan of another subnet"
        )
    if (regrouped := _regrouped_on_new_switches(pairs, known, seen)) * 2 > len(known.values):
        return (
            f"it regroups {counted(regrouped, 'node')} on switches never seen before, "
            "so it may be a scan of another subnet"
        )
    return ""


def _parted_from_their_root(pairs: _Pairs) -> int:
    """Of the nodes under each old root, all but the largest group that is still together."""
    roots: dict[str, Counter[str]] = {}
    old_roots = {was[-1] for was, _ in pairs}
    for (was, now), nodes in pairs.items():
        # Joining another tree that was there before is an ordinary move.
        roots.setdefault(was[-1], Counter())[was[-1] if now[-1] in old_roots else now[-1]] += nodes
    return sum(spread.total() - max(spread.values()) for spread in roots.values())


def _regrouped_on_new_switches(pairs: _Pairs, known: Facet, seen: Facet) -> int:
    leaves: Counter[tuple[str, str]] = Counter()
    for (was, now), nodes in pairs.items():
        leaves[was[0], now[0]] += nodes
    splits, merges = (Counter(pair[side] for pair in leaves) for side in (0, 1))
    familiar = known.switches().union(*known.groups.values())
    return sum(
        nodes
        for (was, now), nodes in leaves.items()
        if (splits[was] > 1 or merges[now] > 1) and familiar.isdisjoint(seen.groups.get(now, (now,)))
    )
