"""Gives each member one group of switches, by the majority of its links."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from pipeline.model.cabled_fabric import Tier
from stages.normalize.tiers.graph import usual
from stages.normalize.tiers.rails import Candidate, Surroundings

_NUMBERS = re.compile(r"([0-9]+)")

# By the index of a candidate, how many links a member has to it.
Ballot = Mapping[int, int]


class Cohort(Struct, frozen=True):
    """Members that are cabled alike. A healthy fabric has one for each group, which is what makes it cheap."""

    members: Sequence[str]
    ballot: Ballot


def elect(candidates: Sequence[Candidate], cohorts: Sequence[Cohort], around: Surroundings) -> Tier:
    voters: list[list[Cohort]] = [[] for _ in candidates]
    for cohort in cohorts:
        for index in cohort.ballot:
            voters[index].append(cohort)
    order = sorted(range(len(candidates)), key=lambda index: _standing(index, candidates[index], voters[index], around))
    elected = _elected(order, candidates, voters)
    home = _homes(cohorts, elected, candidates)
    switches = {index: list(candidates[index].switches) for index in elected}
    # Each of the others is a damaged rail of one group, or the only way in for some members, or of no account.
    for index in order:
        if index not in elected:
            members = [member for cohort in voters[index] for member in cohort.members]
            homes = Counter(home[member] for member in members if member in home)
            owner = next((group for group, count in homes.items() if count * 2 > len(members)), index)
            if candidates[index].straddles:
                owner = index
            switches.setdefault(owner, []).extend(candidates[index].switches)
            home.update({member: owner for member in members if member not in home})
    names = {index: candidates[index].switches[0] for index in set(home.values())}
    return Tier(
        {name: tuple(sorted(switches[index])) for index, name in names.items()},
        {member: names[index] for member, index in home.items()},
    )


def _standing(index: int, candidate: Candidate, voters: Sequence[Cohort], around: Surroundings) -> tuple[object, ...]:
    """More links per member come first. Among equals, what looks like a storage fabric comes last."""
    links = usual((cohort.ballot[index], len(cohort.members)) for cohort in voters)
    outsiders = min(around.outsiders.get(around.subnet[switch], 0) for switch in candidate.switches)
    size = sum(len(cohort.members) for cohort in voters)
    return -links, candidate.straddles, candidate.fragment, outsiders, -size, candidate.switches


def _elected(order: Sequence[int], candidates: Sequence[Candidate], voters: Sequence[Sequence[Cohort]]) -> set[int]:
    """The candidates that serve half of their members better than any before them."""
    elected: set[int] = set()
    for index in order:
        straddles = candidates[index].straddles
        margin = 0
        for cohort in voters[index]:
            # Storage servers among the nodes must not make a storage switch look like a leaf.
            if not straddles or len(cohort.ballot) > 1:
                best = max((links for other, links in cohort.ballot.items() if other in elected), default=0)
                margin += len(cohort.members) if cohort.ballot[index] > best else -len(cohort.members)
        if margin > 0 or (margin == 0 and not straddles):
            elected.add(index)
    return elected


def _homes(cohorts: Sequence[Cohort], elected: set[int], candidates: Sequence[Candidate]) -> dict[str, int]:
    home: dict[str, int] = {}
    tied: dict[str, list[int]] = {}
    for cohort in cohorts:
        scores = {i: (links, not candidates[i].straddles) for i, links in cohort.ballot.items() if i in elected}
        top = max(scores.values(), default=None)
        best = [index for index, score in scores.items() if score == top]
        if len(best) == 1:
            home.update(dict.fromkeys(cohort.members, best[0]))
        elif best:
            tied.update(dict.fromkeys(cohort.members, best))
    return home | _break_ties(tied, home) if tied else home


def _break_ties(tied: Mapping[str, Sequence[int]], home: Mapping[str, int]) -> dict[str, int]:
    """Racks are numbered in order and filled alike: go with the members named next, else with the smaller group."""
    settled = sorted(home, key=_in_natural_order)
    sizes = Counter(home.values())
    chosen = {}
    for member, options in tied.items():
        place = bisect_left(settled, _in_natural_order(member), key=_in_natural_order)
        beside = [home[other] for other in settled[max(place - 1, 0) : place + 1]]
        # Before the first name or after the last, a lone neighbour says nothing.
        between = beside[0] if len(beside) == 2 and beside[0] == beside[1] else None
        chosen[member] = min((index != between, sizes[index], index) for index in options)[2]
    return chosen


def _in_natural_order(name: str) -> tuple[str, str]:
    return _NUMBERS.sub(lambda number: number[0].zfill(20), name), name
