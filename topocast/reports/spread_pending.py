"""Whether the topology is why a gang's pods are pending, and what would let them start."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pipeline.clients.kubernetes.names import label_value
from pipeline.model.topology import DOMAIN_LABEL, Topology
from pipeline.model.workload import NO_GPUS, NOT_SELECTED, Demand, Gang
from pipeline.text import counted, one_line
from stages.sink.kubernetes.values import DOMAIN_KIND, TIER_KIND, TIER_PREFIX
from topocast.reports.levels import DOMAIN, group_by_level, group_name, level_noun, tier
from topocast.reports.outline import host_list, naturally
from topocast.reports.starting import Wait

_WHY, _NOT_WHY = "The topology is why.", "The topology is not why"


def nodes_needed(gangs: Sequence[Gang]) -> int:
    return sum(-(-gang.pods // _pods_per_node(gang)) for gang in gangs)


def why_pending(topology: Topology, gangs: Sequence[Gang]) -> Wait:
    demanding = [gang for gang in gangs for _ in gang.demands]
    # A way out of one demand may not meet another.
    waits = [wait for gang in gangs if (wait := _wait_in_any_flavor(topology, gang, advises=len(demanding) == 1))]
    if waits:
        return next((wait for wait in waits if wait.is_topology), waits[0])
    if demanding and (gang := demanding[0]).stopped_by:
        together = f"No room was found for all {sum(one.pods for one in gangs):,} pending pods at once"
        if gang.stopped_by == "room":
            return Wait(f"{_NOT_WHY}. {together}, even if they were scattered.")
        places = " and ".join(_Groups(topology, gang, demand).place() for demand in gang.demands)
        return Wait(f"{_WHY} {together}, {places}.", is_topology=True)
    state = "it has room for these pods now" if demanding else "these pods require no one domain or switch"
    return Wait(f"{_NOT_WHY}: {state}.{_said(gangs[0])}")


def _wait_in_any_flavor(topology: Topology, gang: Gang, *, advises: bool) -> Wait | None:
    wait = _wait(topology, gang, advises=advises)
    if not (wait and gang.others) or gang.awaits:
        return wait
    if not all(other.room < other.pods or _wait(topology, other, advises=False) for other in gang.others):
        return None
    which = f"Kueue gives these pods one ResourceFlavor, and {one_line(gang.flavor)} has the most room."
    return Wait(f"{wait.reason} {which}", wait.is_topology)


def _wait(topology: Topology, gang: Gang, *, advises: bool) -> Wait | None:
    if gang.unknown:
        return Wait(f"Whether the topology is why is not known: {gang.unknown}.{_said(gang)}")
    if gang.awaits:
        return Wait(f"{_NOT_WHY}: {gang.awaits}.{_said(gang)}")
    if flawed := next((demand for demand in gang.demands if demand.flaw), None):
        return Wait(f"{_WHY} The job requires one {one_line(flawed.key)}, but {flawed.flaw}.", is_topology=True)
    unmet = next((one for demand in gang.demands if not (one := _Groups(topology, gang, demand)).has_room()), None)
    if (room := gang.room) < gang.pods:
        has = f"only {room:,} that it could use {'is' if room == 1 else 'are'} free"
        has = has if _pods_per_node(gang) == 1 else f"the Nodes that it could use have room for {room:,}"
        shortage = f"{_NOT_WHY}. The job needs {_amount(gang, gang.pods, 'more ' * _has_begun(gang))}, and {has}"
        detail = f". {unmet.shortage()}" if unmet and unmet.members else f"{_obstacles(_reasons(gang), _meant(gang))}."
        return Wait(shortage + detail)
    if not unmet:
        return None
    return Wait(" ".join([_WHY, unmet.shortage(), *(unmet.ways_out() if advises else ())]), is_topology=True)


class _Groups:
    """The groups of one demand, among the Nodes that the pods are meant for."""

    def __init__(self, topology: Topology, gang: Gang, demand: Demand) -> None:
        self._topology, self._gang, self._demand = topology, gang, demand
        self._reasons = {**_reasons(gang), **demand.left_out}
        self._meant = _meant(gang)
        groups: dict[str, list[str]] = {}
        for name in filter(demand.groups.__contains__, gang.rooms):
            groups.setdefault(demand.groups[name], []).append(name)
        wanted = set(map(demand.groups.get, self._meant))
        self.members = {group: groups[group] for group in sorted(groups, key=naturally) if group in wanted}
        self._room = {group: self._room_on(names) for group, names in self.members.items()}
        # The scheduler overlooks a pod on a Node that is in no group.
        self._placed = Counter(demand.groups[name] for name in demand.placed if demand.groups.get(name) in self.members)
        self._level = self._find_level()
        other = f"value of {demand.key}" if demand.is_label else f"HyperNode of {demand.key}"
        self._noun = level_noun(self._level) if self._level else one_line(other)

    def _room_on(self, names: Iterable[str]) -> int:
        return sum(self._gang.rooms[name].now for name in names if name not in self._reasons)

    def _find_level(self) -> str | None:
        key, groups = self._demand.key, self._demand.groups
        if key in (DOMAIN_LABEL, DOMAIN_KIND):
            return DOMAIN
        for prefix in (TIER_PREFIX, TIER_KIND):
            if key.startswith(prefix) and key.removeprefix(prefix).isdecimal():
                return tier(int(key.removeprefix(prefix)))
        # A key of the site's own is known by its values.
        for level, found in group_by_level(self._topology.places).items():
            if any(_value(groups.get(names[0], "")) == label_value(group) for group, names in found.items()):
                return level
        return None

    def has_room(self) -> bool:
        pods, size = self._gang.pods, self._demand.slice
        if size:
            return sum(room // size for room in self._room.values()) * size >= pods
        room = sum(map(self._room.__getitem__, self._placed)) if self._placed else max(self._room.values(), default=0)
        return room >= pods

    def place(self) -> str:
        return f"{'with each slice ' if self._demand.slice else ''}in one {self._noun}"

    def shortage(self) -> str:
        gang, size, begun = self._gang, self._demand.slice, self._placed.total()
        if not self.members:
            lacks = f"has the label {one_line(self._demand.key)}" if self._demand.is_label else f"is in a {self._noun}"
            return f"No Node that the job could use {lacks}. topocast status says whether a sink is failing."
        if size:
            slices = sum(room // size for room in self._room.values())
            wanted = f"{counted(-(-gang.pods // size), 'slice')} of {counted(size, 'pod')}"
            return f"It needs {wanted}, each in one {self._noun}, and there is room for {slices:,}."
        needs = f"It needs {_amount(gang, gang.pods + begun)} in one {self._noun}"
        if begun:
            group = max(self._placed, key=self._placed.__getitem__)
            room = f"{counted(self._placed[group], 'pod')} and room for {self._room[group]:,} more"
            return f"{needs}; it is tied to {self._name(group)}, with {room}{self._losses(group)}."
        group = max(self._room, key=self._room.__getitem__)
        return f"{needs}; the most free is {self._room[group]:,}, in {self._name(group)}{self._losses(group)}."

    def _name(self, group: str) -> str:
        """What the topology calls it. A label's value or a HyperNode's name may be a hash of that."""
        node = self._topology.nodes.get(self.members[group][0])
        found = group_by_level({node.place: [""]}).get(self._level or "") if node else None
        name, value = next(iter(found)) if found else _value(group), _value(group)
        is_same = not self._demand.is_label or label_value(name) == value
        text = group_name(self._topology, self._level or DOMAIN, name) if is_same else one_line(value)
        parts = sum(_value(other) == value for other in self.members)
        return f"one of the {parts:,} parts into which the Topology's higher levels cut {text}" if parts > 1 else text

    def _losses(self, group: str) -> str:
        placed = set(self._demand.placed)
        text = _obstacles(self._reasons, (name for name in self.members[group] if name not in placed))
        strays, nodes = self._strays(group), self._topology.nodes
        if self._level == DOMAIN:
            sick = [name for name in strays if not (name in nodes and nodes[name].domain)]
            strays = [name for name in strays if name not in sick]
            is_near = all(name in nodes for name in sick)
            text += f", {'where' if is_near else 'and'} {_have(sick)} no NVLink" if sick else ""
        lacks = f"no label {one_line(self._demand.key)}" if self._demand.is_label else "no HyperNode there"
        return text + (f", and {_have(strays)} {lacks}" if strays else "")

    def _strays(self, group: str) -> list[str]:
        """The Nodes that are in no group, and could belong to this one by their GPUs and what else is known of them."""
        rooms, nodes, members = self._gang.rooms, self._topology.nodes, self.members[group]
        products = {rooms[name].product for name in members}
        known = [nodes[name] for name in members if name in nodes]
        leaves, domains = {node.path[:1] for node in known}, {node.domain for node in known}

        def could_belong(name: str) -> bool:
            if not (node := nodes.get(name)):
                return True
            return node.domain in domains if node.domain and self._level == DOMAIN else node.path[:1] in leaves

        return [name for name in self._outsiders(group) if rooms[name].product in products and could_belong(name)]

    def _outsiders(self, group: str) -> Iterator[str]:
        for name in self._meant:
            own = self._demand.groups.get(name)
            # For Volcano, a Node with no domain has a HyperNode to itself.
            if own is None or (own != group and self.members[own] == [name] and not self._demand.is_label):
                yield name

    def ways_out(self) -> Iterator[str]:
        gang, size = self._gang, self._demand.slice
        if not self.members:
            return
        if size:
            parts = (part for part in range(size - 1, 0, -1) if not gang.pods % part)
            fitting = (part for part in parts if sum(room // part * part for room in self._room.values()) >= gang.pods)
            yield from [f"With slices of {part:,} it would start now." for part in fitting][:1]
            return
        whole = gang.pods + self._placed.total()
        if others := [group for group, room in self._room.items() if room >= whole]:
            yield f"All of it fits in {self._name(others[0])}, so delete its pods and let them start anew."
        elif most := max(room + self._placed[group] for group, room in self._room.items()):
            yield f"A job of {counted(most, 'pod')} would start now, as would one that only prefers one {self._noun}."


def _value(group: str) -> str:
    """Without the values of the levels above. No label's value has a slash."""
    return group.rpartition("/")[2]


def _pods_per_node(gang: Gang) -> int:
    return max((room.most for room in gang.rooms.values()), default=0) or 1


def _has_begun(gang: Gang) -> bool:
    return any(demand.placed for demand in gang.demands)


def _amount(gang: Gang, pods: int, more: str = "") -> str:
    return counted(pods, f"{more}Node") if _pods_per_node(gang) == 1 else f"room for {counted(pods, f'{more}pod')}"


def _meant(gang: Gang) -> list[str]:
    """The Nodes that its pods are meant for, whether or not they have room."""
    return [name for name, room in gang.rooms.items() if room.obstacle not in (NOT_SELECTED, NO_GPUS)]


def _reasons(gang: Gang) -> dict[str, str]:
    return {name: room.obstacle for name, room in gang.rooms.items() if room.obstacle}


def _obstacles(reasons: Mapping[str, str], names: Iterable[str]) -> str:
    found: dict[str, list[str]] = {}
    for name in filter(reasons.__contains__, names):
        found.setdefault(reasons[name], []).append(name)
    listed = (f"{one_line(what)}: {_few(nodes)}" for what, nodes in found.items())
    return f" ({'; '.join(listed)})" if found else ""


def _few(names: Sequence[str]) -> str:
    return text if len(text := host_list(names)) <= 120 else counted(len(names), "Node")


def _have(names: Sequence[str]) -> str:
    return f"{_few(names)} {'has' if len(names) == 1 else 'have'}"


def _said(gang: Gang) -> str:
    return f" The scheduler's own reason is: {one_line(gang.said[:400]).rstrip('.')}." if gang.said else ""
