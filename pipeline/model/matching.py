"""Which new group of nodes carries on which old one."""

from collections import Counter
from collections.abc import Callable, Mapping

from pipeline.model.facet import Value

# By an old and a new group, how many members they share.
Shared = Mapping[tuple[str, str], int]


def shared_by_tier(moves: Mapping[tuple[Value, Value], int]) -> Counter[tuple[str, str]]:
    """`moves` counts the nodes that had the first path and have the second."""
    shared: Counter[tuple[str, str]] = Counter()
    for (before, after), nodes in moves.items():
        for groups in zip(before, after, strict=False):
            shared[groups] += nodes
    return shared


def majorities(shared: Shared, *, with_ties: bool = False) -> dict[tuple[str, str], int]:
    """The pairs whose new group has most of what remains of the old one."""
    remaining: Counter[str] = Counter()
    for (old, _), members in shared.items():
        remaining[old] += members
    return {pair: members for pair, members in shared.items() if members * 2 + with_ties > remaining[pair[0]]}


def match_groups(shared: Shared, *, is_namesake: Callable[[str, str], bool] = str.__eq__) -> dict[str, str]:
    """Old groups to new ones, one to one, so that many members stay. Namesakes match unless that moves more."""

    def in_turn(candidates: list[tuple[str, str]]) -> dict[str, str]:
        matched: dict[str, str] = {}
        taken = set()
        for old, new in candidates:
            if old not in matched and new not in taken:
                matched[old] = new
                taken.add(new)
        return matched

    by_size = sorted(shared, key=lambda pair: (-shared[pair], not is_namesake(*pair), pair))
    by_name = sorted(by_size, key=lambda pair: not is_namesake(*pair))
    return max(in_turn(by_name), in_turn(by_size), key=lambda matched: sum(map(shared.__getitem__, matched.items())))
