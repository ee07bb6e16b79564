"""Makes a forest of a provider's paths, since no scheduler can use a switch with two parents."""

from collections import Counter
from itertools import pairwise

from msgspec.structs import replace

from pipeline.model.facet import SwitchPath
from pipeline.model.findings import Fabric
from pipeline.model.problems import Problem
from pipeline.model.switch_tree import SwitchTree
from pipeline.model.topology import MAX_TIERS
from pipeline.text import counted, one_line, some


def as_forest(fabric: Fabric) -> Fabric:
    """Where paths disagree, the one with more nodes stands, and the others' nodes get a reason instead."""
    counts = Counter(fabric.paths.values())
    tree = SwitchTree()
    refusals: dict[SwitchPath, str] = {}
    ordered = sorted(counts, key=lambda path: (-counts[path], path))
    for path in ordered:
        if reason := _conflict(path, tree):
            refusals[path] = one_line(reason)
        else:
            tree.add(path)
    # A path that ends early goes on as the longer ones through its last switch do.
    extended = {path: tree.to_root(path) for path in ordered if path and tree.parent(path[-1]) is not None}
    if not refusals and not extended:
        return fabric
    refused: dict[str, list[str]] = {}
    for name, path in sorted(fabric.paths.items()):
        if path in refusals:
            refused.setdefault(refusals[path], []).append(name)
    problems = [
        Problem("conflicting-path", f"{counted(len(names), 'node')} ({some(names)}): {reason}", tuple(names))
        for reason, names in refused.items()
    ]
    return replace(
        fabric,
        paths={name: extended.get(path, path) for name, path in fabric.paths.items() if path not in refusals},
        reasons={**fabric.reasons, **{name: reason for reason, names in refused.items() for name in names}},
        problems=(*fabric.problems, *problems),
    )


def _conflict(path: SwitchPath, tree: SwitchTree) -> str | None:
    whole = tree.to_root(path)
    for switch, parent in pairwise(path):
        if (other := tree.parent(switch)) not in (None, parent):
            return (
                f"the provider puts switch {switch} under {parent} for this node and under {other} "
                "for others; correct the provider's data"
            )
    if len(set(whole)) != len(whole):
        return "the provider's path passes the same switch twice; correct the provider's data"
    if len(whole) > MAX_TIERS:
        return f"the provider's path has more than {MAX_TIERS} tiers; shorten it with trimTiers"
    return None
