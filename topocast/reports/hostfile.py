"""Orders a job's hosts so that the nodes of each domain, and those under each switch, stand side by side.

Sorting by path is not enough, since domains and switches need not nest. With racks of 18 on leaves of 32, a rack that
straddles two leaves has to come between them. This is the consecutive-ones problem, solved here by overlap components.
"""

from collections.abc import Collection, Iterable, Sequence

from pipeline.model.topology import Place, Topology
from topocast.reports.outline import naturally

# Places go by number, in the order of their first hosts. A group is the places of one domain or under one switch.
_Group = frozenset[int]
# The search for the best order of a tangle doubles in cost with each place.
_MAX_SEARCHED = 9


def ordered_hosts(topology: Topology, hosts: Iterable[str]) -> list[str]:
    """Each host once, in the order of names as far as the fabric leaves a choice. Unplaced hosts come last."""
    members: dict[Place, list[str]] = {}
    unplaced = []
    for host in sorted(sorted(set(hosts)), key=naturally):
        if node := topology.nodes.get(host):
            members.setdefault(Place(node.path, node.domain), []).append(host)
        else:
            unplaced.append(host)
    places = list(members)
    groups: dict[tuple[bool, str], set[int]] = {}
    for number, place in enumerate(places):
        members[place].sort(key=lambda host: naturally(topology.nodes[host].sub_domain or ""))
        for key in (*((False, switch) for switch in place.path), *([(True, place.domain)] if place.domain else ())):
            groups.setdefault(key, set()).add(number)
    order = _arrange(range(len(places)), list(dict.fromkeys(map(frozenset, groups.values()))), places)
    return [*(host for number in order for host in members[places[number]]), *unplaced]


def _arrange(numbers: Collection[int], groups: Sequence[_Group], places: Sequence[Place]) -> list[int]:
    """`numbers`, in an order that keeps each of the groups among them together."""
    groups = sorted((group for group in groups if 1 < len(group) < len(numbers)), key=len, reverse=True)
    groups_of: dict[int, list[_Group]] = {number: [] for number in numbers}
    for group in groups:
        for number in group:
            groups_of[number].append(group)
    runs, left = [], set(numbers)
    for largest in groups:
        if not largest <= left:
            continue
        component = _overlap_component(largest, groups_of)
        covered = set[int]().union(*component)
        left -= covered
        if not (parts := _line_up(component)):
            is_small = len(covered) <= _MAX_SEARCHED
            runs.append(_best_order(covered, places) if is_small else _joined_greedily(covered, places))
            continue
        run = []
        for part in parts if min(parts[0]) <= min(parts[-1]) else reversed(parts):
            inner = dict.fromkeys(group for number in sorted(part) for group in groups_of[number] if group <= part)
            run += _arrange(part, list(inner), places)
        runs.append(run)
    return [number for run in sorted([*runs, *([number] for number in left)], key=min) for number in run]


def _overlap_component(first: _Group, groups_of: dict[int, list[_Group]]) -> list[_Group]:
    """Two groups overlap if they meet and neither holds the other. Each group listed overlaps an earlier one."""
    component, seen = [first], {first}
    for group in component:
        for other in dict.fromkeys(other for number in sorted(group) for other in groups_of[number]):
            if other not in seen and not other <= group and not group <= other:
                seen.add(other)
                component.append(other)
    return component


def _line_up(component: Sequence[_Group]) -> list[_Group] | None:
    """The one row of parts, mirroring aside, in which each group is a run of whole parts. `None` if there is none."""
    parts, covered = [component[0]], set(component[0])
    for group in component[1:]:
        touched = [index for index, part in enumerate(parts) if not group.isdisjoint(part)]
        first, last = touched[0], touched[-1]
        if new := group - covered:
            covered |= new
            # The new places can only go at an end of the row.
            if last == len(parts) - 1 and (first == last or parts[last] <= group):
                parts, last = [*parts, new], last + 1
            elif first == 0:
                parts, last = [new, *parts], last + 1
            else:
                return None
        if not all(part <= group for part in parts[first + 1 : last]):
            return None
        head, tail = parts[first], parts[last]
        parts[first : last + 1] = filter(
            None, (head - group, head & group, *parts[first + 1 : last], tail & group, tail - group)
        )
    return parts


def _best_order(numbers: Collection[int], places: Sequence[Place]) -> list[int]:
    """For a small tangle: the fewest crossings between domains, then between leaves, and so on up (Held-Karp)."""
    depth = max(len(places[number].path) for number in numbers)

    def cost(one: Place, other: Place) -> int:
        total = int(one.domain != other.domain)
        for tier in range(depth):
            total = total * len(numbers) + (one.path[tier : tier + 1] != other.path[tier : tier + 1])
        return total

    costs = {a: {b: cost(places[a], places[b]) for b in numbers} for a in numbers}
    # By the places visited and the last of them, the cheapest way there.
    ways = {(frozenset([number]), number): (0, [number]) for number in numbers}
    for _ in range(len(numbers) - 1):
        shorter, ways = ways, {}
        for (visited, last), (total, order) in shorter.items():
            for number in costs.keys() - visited:
                key, way = (visited | {number}, number), (total + costs[last][number], [*order, number])
                ways[key] = min(way, ways.get(key, way))
    return min(ways.values())[1]


def _joined_greedily(numbers: Collection[int], places: Sequence[Place]) -> list[int]:
    """For a large tangle. Each domain is one run, and runs are joined end to end at their lowest shared switch."""
    domains: dict[str | int, list[int]] = {}
    for number in sorted(numbers, key=lambda number: (places[number].path[::-1], number)):
        domains.setdefault(places[number].domain or number, []).append(number)
    runs = list(domains.values())
    for tier in range(max(len(places[number].path) for number in numbers)):
        switch_of = {number: places[number].path[tier : tier + 1] for number in numbers}
        for switch in sorted(set(switch_of.values())):
            inside, arriving, others = list[int](), [], []
            for run in runs:
                starts, ends = switch_of[run[0]] == switch, switch_of[run[-1]] == switch
                if starts and ends:
                    inside += run
                elif starts or ends:
                    arriving.append(run if ends else run[::-1])
                else:
                    others.append(run)
            while inside or arriving:
                before, after = (arriving.pop() if arriving else [] for _ in range(2))
                others.append([*before, *inside, *reversed(after)])
                inside = []
            runs = others
    return [number for run in runs for number in run]
