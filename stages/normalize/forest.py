"""Makes a forest of a provider's paths, since no scheduler can use a switch with two parents."""

from collections import Counter
from itertools import pairwise

from msgspec.structs import replace

from pipeline.model.facet import SwitchPath
from pipeline.model.findings import Fabric
from pipeline.model.problems import Problem
from pipeline.model.topology import MAX_TIERS
from pipeline.text import counted, one_line, some


def as_forest(fabric: Fabric) -> Fabric:
    """Where paths disagree, the one with more nodes stands, and the others' nodes get a reason instead."""
    counts = Counter(fabric.paths.values())
    parents: dict[str, str] = {}
    refusals: dict[SwitchPath, str] = {}
    ordered = sorted(counts, key=lambda path: (-counts[path], path))
    for path in ordered:
        if reason := _conflict(path, parents):
            refusals[path] = one_line(reason)
        else:
            parents.update(pairwise(path))
    # A path that ends early goes on as the longer ones through its last switch do.
    extended = {path: _to_root(path, parents) for path in ordered if path and path[-1] in parents}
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


def _conflict(path: SwitchPath, parents: dict[str, str]) -> str | None:
    whole = _to_root(path, parents)
    for switch, parent in pairwise(path):
        if parents.get(switch, parent) != parent:
            return (
                f"the provider puts switch {switch} under {parent} for this node and under {parents[switch]} "
                "for others; correct the provider's data"
            )
    if len(set(whole)) != len(whole):
        return "the provider's path passes the same switch twice; correct the provider's data"
    if len(whole) > MAX_TIERS:
        return f"the provider's path has more than {MAX_TIERS} tiers; shorten it with trimTiers"
    return None


def _to_root(path: SwitchPath, parents: dict[str, str]) -> SwitchPath:
    while path and path[-1] in parents and len(path) <= MAX_TIERS:
        path += (parents[path[-1]],)
    return path
