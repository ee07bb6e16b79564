"""Orders the writes that turn the live HyperNodes into the wanted ones, so that Volcano can follow each step.

Its scheduler can crash on a deleted HyperNode that a parent still lists, and it skips every topology-aware job while a
HyperNode has two parents. So members first leave their parents, then HyperNodes are deleted from the top down, and then
members join from the bottom up.
"""

from collections.abc import Collection, Mapping
from functools import cache

from msgspec.structs import replace

from stages.sink.kubernetes.objects import Objects, Wanted
from stages.sink.kubernetes.volcano.forest import HyperNode, Member
from stages.sink.kubernetes.volcano.live import NAME_ANNOTATION, Live, children_of, members_of
from stages.sink.kubernetes.writes import Write

# Deletions and joins each take a step for every tier.
_TRIM, _DELETE, _REPLACE, _JOIN = 0, 1, 1_000, 1_001


def transition(objects: Objects, wanted: Mapping[str, HyperNode], live: Live, pinned: Collection[str]) -> list[Write]:
    """`pinned` are wanted HyperNodes that someone else's lists, which therefore must not be deleted."""
    members = {name: members_of(found) for name, found in live.items()}
    kept, deleted = _first_step(wanted, members, pinned)
    parents: dict[Member, list[str]] = {}
    for name, own in members.items():
        for member in own - kept.get(name, set()):
            parents.setdefault(member, []).append(name)

    def left_by(member: Member) -> list[str]:
        return [objects.target(parent) for parent in parents.get(member, ())]

    def depth(name: str, below: tuple[str, ...] = ()) -> int:
        above = [parent for parent in parents.get(("HyperNode", name), ()) if parent not in below]
        return max((depth(parent, (name, *below)) + 1 for parent in above), default=0)

    # One that keeps no member and cannot be deleted is changed in place. Its children are deleted by the next plan.
    in_place = {name for name in live if name not in deleted and not kept[name]}
    waiting = {child for name in in_place for child in _subtree(name, live)} & deleted
    writes: list[Write | None] = []
    for name, found in live.items():
        if name in deleted - waiting and not found.deleting:
            needs = frozenset(left_by(("HyperNode", name)))
            writes.append(objects.delete(found, step=_DELETE + depth(name), needs=needs))
        elif kept.get(name) and members[name] - kept[name]:
            writes.append(objects.put(_wanted(name, wanted[name], kept[name]), found, step=_TRIM))
    trimmed = {write.target for write in writes if write and write.step == _TRIM}
    for name, hypernode in wanted.items():
        joining, target = hypernode.members - kept.get(name, set()), objects.target(name)
        if (joining or target not in trimmed) and name not in waiting:
            needs = frozenset([target, *(parent for member in joining for parent in left_by(member))])
            is_leaf = name in in_place and all(kind == "Node" for kind, _ in hypernode.members)
            step = _REPLACE if is_leaf else _JOIN + hypernode.tier
            current = None if name in deleted and not live[name].deleting else live.get(name)
            if current and target in trimmed:
                current = replace(current, spec=_wanted(name, hypernode, kept[name]).spec)
            writes.append(objects.put(_wanted(name, hypernode, hypernode.members), current, step=step, needs=needs))
    return [write for write in writes if write]


def _first_step(
    wanted: Mapping[str, HyperNode], members: Mapping[str, set[Member]], pinned: Collection[str]
) -> tuple[dict[str, set[Member]], set[str]]:
    """The members that each HyperNode has once it is trimmed, and those to delete, as a HyperNode cannot be empty."""

    @cache
    def staying(name: str) -> set[Member]:
        final = wanted[name].members
        stay = {one for one in members[name] & final if one[0] == "Node" or not is_deleted(one[1])}
        # Volcano lets a Node have two parents, so Nodes can fill the gap at once.
        return stay or {one for one in final if one[0] == "Node" and has_children(name)}

    def has_children(name: str) -> bool:
        return any(kind == "HyperNode" for kind, _ in members[name])

    def is_deleted(name: str) -> bool:
        if name not in members or name not in wanted:
            return name in members
        return not staying(name) and has_children(name) and name not in pinned

    deleted = set(filter(is_deleted, members))
    return {name: staying(name) for name in members if name not in deleted}, deleted


def _subtree(name: str, live: Live) -> set[str]:
    found, queue = set[str](), [name]
    while queue:
        children = {child for child in children_of(live[queue.pop()]) if child in live} - found
        found |= children
        queue += children
    return found


def _wanted(name: str, hypernode: HyperNode, members: set[Member]) -> Wanted:
    listed = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for kind, member in sorted(members)]
    tier_name = {"tierName": hypernode.unit.kind} if hypernode.unit.kind else {}
    return Wanted(
        name=name,
        annotations={NAME_ANNOTATION: hypernode.unit.value},
        spec={"tier": hypernode.tier, **tier_name, "members": listed},
    )
