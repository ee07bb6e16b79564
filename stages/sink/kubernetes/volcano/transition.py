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
    plan = _Transition(objects, wanted, live, pinned)
    leaving = [write for name in live if (write := plan.leave(name))]
    trimmed = {write.name for write in leaving if write.step == _TRIM}
    return [*leaving, *filter(None, (plan.join(name, is_trimmed=name in trimmed) for name in wanted))]


class _Transition:
    def __init__(self, objects: Objects, wanted: Mapping[str, HyperNode], live: Live, pinned: Collection[str]) -> None:
        self._objects, self._wanted, self._live = objects, wanted, live
        self._members = {name: members_of(found) for name, found in live.items()}
        self._kept, self._deleted = _first_step(wanted, self._members, pinned)
        # For each member, the parents that it has to leave.
        self._parents: dict[Member, list[str]] = {}
        for name, own in self._members.items():
            for member in own - self._kept.get(name, set()):
                self._parents.setdefault(member, []).append(name)
        # One that keeps no member and cannot be deleted is changed in place. Its children are deleted by the next plan.
        self._in_place = {name for name, kept in self._kept.items() if not kept}
        self._waiting = {child for name in self._in_place for child in _subtree(name, live)} & self._deleted

    def leave(self, name: str) -> Write | None:
        """Delete it, or trim the members that it loses."""
        found, kept = self._live[name], self._kept.get(name)
        if name in self._deleted and name not in self._waiting and not found.deleting:
            needs = frozenset(self._left_by(("HyperNode", name)))
            return self._objects.delete(found, step=_DELETE + self._depth(name), needs=needs)
        if kept and self._members[name] - kept:
            return self._objects.put(_wanted(name, self._wanted[name], kept), found, step=_TRIM)
        return None

    def join(self, name: str, *, is_trimmed: bool) -> Write | None:
        """Create it, or add the members that it gains."""
        hypernode, current = self._wanted[name], self._live.get(name)
        joining = hypernode.members - self._kept.get(name, set())
        if (is_trimmed and not joining) or name in self._waiting:
            return None
        if current and name in self._deleted and not current.deleting:
            current = None
        elif current and is_trimmed:
            current = replace(current, spec=_wanted(name, hypernode, self._kept[name]).spec)
        needs = frozenset([self._objects.target(name)]).union(*map(self._left_by, joining))
        is_leaf = name in self._in_place and all(kind == "Node" for kind, _ in hypernode.members)
        step = _REPLACE if is_leaf else _JOIN + hypernode.tier
        return self._objects.put(_wanted(name, hypernode, hypernode.members), current, step=step, needs=needs)

    def _left_by(self, member: Member) -> list[str]:
        return [self._objects.target(parent) for parent in self._parents.get(member, ())]

    def _depth(self, name: str, below: tuple[str, ...] = ()) -> int:
        above = [parent for parent in self._parents.get(("HyperNode", name), ()) if parent not in below]
        return max((self._depth(parent, (name, *below)) + 1 for parent in above), default=0)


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
    tier_name = {"tierName": hypernode.tier_name} if hypernode.tier_name else {}
    return Wanted(
        name=name,
        annotations={NAME_ANNOTATION: hypernode.unit.value},
        spec={"tier": hypernode.tier, **tier_name, "members": listed},
    )
