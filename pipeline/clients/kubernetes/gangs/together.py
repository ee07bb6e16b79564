"""A trial placement of a whole job. Room for each kind of pod and each demand is not yet room for all at once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.kubernetes.gangs.pods import Pod
from pipeline.clients.kubernetes.gangs.rooms import Cluster, times
from pipeline.model.workload import Demand, Gang


class Kind(Struct, frozen=True):
    """Pods that are alike, with a `Gang` for each ResourceFlavor that they may get."""

    pod: Pod
    asked: Counter[str]
    options: Sequence[Gang]

    def but(self, **fields: object) -> "Kind":
        return replace(self, options=[replace(gang, **fields) for gang in self.options])


# By Node, the number of each kind that the trial has put there, and how many pods of it.
_Load = dict[str, dict[int, int]]


class Trial:
    """First fit, beginning with the kind that has the fewest places. It never takes a choice back."""

    def __init__(self, cluster: Cluster, kinds: Iterable[Kind]) -> None:
        self._cluster = cluster
        self._kinds = sorted(kinds, key=lambda kind: sum(gang.room for gang in kind.options))
        pods = [kind.pod for kind in self._kinds]
        self._rivals = [{n for n, other in enumerate(pods) if cluster.are_rivals(pod, other)} for pod in pods]
        self._load: _Load = {}
        # By owner and key, the group that an earlier kind was given.
        self._chosen: dict[tuple[str, str], str] = {}

    def fits(self) -> bool:
        sets: dict[object, list[int]] = {}
        for number, kind in enumerate(self._kinds):
            shared = tuple((one.owner, one.key) for one in _whole(kind.options[0]))
            sets.setdefault((shared, tuple(one.flavor for one in kind.options)), []).append(number)
        return all(map(self._place_set, sets.values()))

    def _place_set(self, numbers: Sequence[int]) -> bool:
        """These kinds share their demands, so they get one flavor and the same groups."""
        for gangs in zip(*(self._kinds[number].options for number in numbers), strict=True):
            demands = _whole(gangs[0])
            for names in _cells(demands, self._allowed(demands, gangs[0].rooms)):
                load = {name: dict(self._load[name]) for name in names if name in self._load}
                if all(self._place(number, gang, names, load) for number, gang in zip(numbers, gangs, strict=True)):
                    self._load |= load
                    self._chosen |= {(one.owner, one.key): one.groups[names[0]] for one in demands}
                    return True
        return False

    def _allowed(self, demands: Sequence[Demand], names: Iterable[str]) -> Iterable[str]:
        for demand in demands:
            groups, chosen = demand.groups, self._chosen.get((demand.owner, demand.key))
            if tied := {chosen} if chosen else {groups[name] for name in demand.placed if name in groups}:
                names = [name for name in names if groups.get(name) in tied]
        return names

    def _place(self, number: int, gang: Gang, names: Sequence[str], load: _Load) -> bool:
        sliced = [one for one in gang.demands if one.slice]
        size, wanted = max((one.slice for one in sliced), default=1), gang.pods
        for part in _cells(sliced, (name for name in names if gang.rooms[name].now)):
            rooms = {name: gang.rooms[name].now for name in part}
            rooms |= {name: min(rooms[name], self._room(number, name, load[name])) for name in part if name in load}
            share = min(wanted, sum(rooms.values()) // size * size)
            wanted -= share
            for name, room in rooms.items():
                if count := min(room, share):
                    load.setdefault(name, {})[number] = count
                    share -= count
        return not wanted

    def _room(self, number: int, name: str, added: dict[int, int]) -> int:
        left, _ = self._cluster.resources(name)
        for other, count in added.items():
            left = left - Counter({what: amount * count for what, amount in self._kinds[other].asked.items()})
        return times(self._kinds[number].asked, left) if self._rivals[number].isdisjoint(added) else 0


def _whole(gang: Gang) -> list[Demand]:
    return [one for one in gang.demands if not one.slice]


def _cells(demands: Sequence[Demand], names: Iterable[str]) -> Iterator[list[str]]:
    """The Nodes that are together by all of these demands."""
    cells: dict[tuple[str | None, ...], list[str]] = {}
    for name in names:
        key = tuple(None if name in one.left_out else one.groups.get(name) for one in demands)
        cells.setdefault(key, []).append(name)
    return (members for groups, members in cells.items() if None not in groups)
