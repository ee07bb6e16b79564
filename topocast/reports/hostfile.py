"""Orders a job's hosts so that the nodes of each domain, and those under each switch, stand side by side.

Sorting by path is not enough, since domains and switches need not nest. With racks of 18 on leaves of 32, a rack that
straddles two leaves has to come between them. So each domain becomes a run of hosts, and runs are joined end to end,
first at their leaves and then at each tier above.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from pipeline.model.facet import SwitchPath
from pipeline.model.topology import Place, Topology
from topocast.reports.outline import naturally

# Places go by number, in the order of their first hosts.
_Run = list[int]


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
    domains: dict[str | int, _Run] = {}
    for number, place in enumerate(places):
        members[place].sort(key=lambda host: naturally(topology.nodes[host].sub_domain or ""))
        domains.setdefault(place.domain or number, []).append(number)
    paths = [place.path for place in places]
    sizes = Counter(switch for path in paths for switch in path)
    runs = [_domain_run(numbers, paths, sizes) for numbers in domains.values()]
    # From the leaves up. A switch has one height, though the paths through it may differ in length.
    heights = {switch: tier for tier, switch in sorted({pair for path in paths for pair in enumerate(path)})}
    for switch in sorted(heights, key=heights.__getitem__):
        runs = _joined_at(switch, runs, paths)
    order = (number for run in sorted(runs, key=min) for number in (run if run[0] <= run[-1] else reversed(run)))
    return [*(host for number in order for host in members[places[number]]), *unplaced]


def _domain_run(numbers: _Run, paths: Sequence[SwitchPath], sizes: Counter[str]) -> _Run:
    """A domain's places, switch by switch, with those at its two ends whose switches go on into other domains."""
    own = Counter(switch for number in numbers for switch in paths[number])
    shared = {switch for switch in own if own[switch] < sizes[switch]}
    one = max(numbers, key=lambda number: [switch in shared for switch in paths[number]])
    shared.difference_update(paths[one])
    other = max(numbers, key=lambda number: ([switch in shared for switch in paths[number]], abs(number - one)))
    # Each switch stands where its first place does, unless it leads to an end.
    position = {switch: number for number in reversed(numbers) for switch in paths[number]}
    end = len(paths) if one > other else -len(paths)
    position |= dict.fromkeys(paths[other], -end) | dict.fromkeys(paths[one], end)
    return sorted(numbers, key=lambda number: [position[switch] for switch in reversed(paths[number])])


def _joined_at(switch: str, runs: list[_Run], paths: Sequence[SwitchPath]) -> list[_Run]:
    """The runs that lie under `switch` go between two that arrive there from elsewhere."""
    inside, arriving, others = [], [], []
    for run in runs:
        starts, ends = switch in paths[run[0]], switch in paths[run[-1]]
        if starts and ends:
            inside.append(run if run[0] <= run[-1] else run[::-1])
        elif starts or ends:
            arriving.append(run if ends else run[::-1])
        else:
            others.append(run)
    middle = [number for run in sorted(inside, key=min) for number in run]
    arriving.sort(key=min, reverse=True)
    while middle or arriving:
        before, after = (arriving.pop() if arriving else [] for _ in range(2))
        # With one neighbour, names decide on which side of it they stand.
        if before and middle and not after and middle[0] < before[0]:
            before, after = after, before
        others.append([*before, *middle, *reversed(after)])
        middle = []
    return others
