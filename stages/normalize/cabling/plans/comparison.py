"""Compares the cables that were found with a plan."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import chain

from msgspec.structs import replace

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable, Trunk
from pipeline.model.host_names import family_of, match_names
from pipeline.model.problems import Cable, End, Port, Problem
from pipeline.text import counted, one_line, some
from stages.normalize.cabling.likeness import listed, natural
from stages.normalize.cabling.plans.causes import Causes, Gap
from stages.normalize.cabling.plans.model import Plan, PlannedCable, PlanSummary
from stages.normalize.cabling.plans.names import Names, Spot, by_host, plain_number

_Found = HostCable | Trunk


class _Mismatch(Gap, frozen=True):
    """With the cables that are in its two ports instead."""

    instead: tuple[_Found, ...]


class PlanCheck:
    def __init__(self, fabrics: Sequence[CabledFabric], plan: Plan, node_names: Sequence[str]) -> None:
        plan, devices = by_host(plan)
        self._fabrics, self._plan = fabrics, plan
        self._names = names = Names(fabrics, devices, plan)
        self._family = cache(lambda device: family_of(plan.switch_names.get(device) or device))
        self._node_of = match_names(devices - names.switches.keys(), node_names).nodes
        self._at: dict[str, dict[Port, _Found]] = {}
        # By switch, the cables whose port there is not known.
        self._portless: dict[str, list[_Found]] = {}
        for switch, fabric in names.fabric_of.items():
            cables: list[_Found] = [*fabric.host_cables.get(switch, ())]
            cables += [trunk for trunks in fabric.trunks[switch].values() for trunk in trunks]
            self._at[switch] = {c.port.lower() if isinstance(c.port, str) else c.port: c for c in cables}
            if self._at[switch].pop(None, None):
                self._portless[switch] = [cable for cable in cables if cable.port is None]
        # The row that each cable matches, by the cable's `id`. A trunk is here from both ends.
        self._matched: dict[int, PlannedCable] = {}
        self._mismatches: dict[frozenset[Spot], _Mismatch] = {}
        # What the plan calls each adapter that carries no name, by the device that problems give for it.
        self.owners: dict[str, str] = {}
        matched = self._match_all(plan.cables)
        self.summary = PlanSummary(matched + len(self._mismatches), matched)

    def _match_all(self, rows: Sequence[PlannedCable]) -> int:
        """Nearly every row of a large plan is right and plainly written, which is much cheaper to confirm."""
        switches, hosts, host_of = self._names.switches, self._names.hosts, self._names.host_of
        ports_of = {device: self._at[switch] for device, switch in switches.items()}
        matched, count = self._matched, 0
        for row in rows:
            if row.far_device in ports_of:
                cable, device, port = ports_of[row.far_device].get(plain_number(row.far_port)), row.device, row.port
            else:
                cable, device, port = (
                    ports_of.get(row.device, {}).get(plain_number(row.port)),
                    row.far_device,
                    row.far_port,
                )
            if cable is None or id(cable) in matched:
                count += self._match(row)
            elif isinstance(cable, Trunk):
                if cable.peer == switches.get(device) and cable.peer_port == plain_number(port):
                    matched[id(cable)] = matched[id(ports_of[device].get(cable.peer_port, cable))] = row
                    count += 1
                else:
                    count += self._match(row)
            elif hosts.get(device) == host_of[cable.host] and port in (cable.adapter, f"{device} {cable.adapter}"):
                matched[id(cable)] = row
                count += 1
            else:
                count += self._match(row)
        return count

    def _match(self, row: PlannedCable) -> bool:
        """Whether it is found as planned, and was not listed before."""
        names = self._names
        near, far = names.spot(row.device, row.port), names.spot(row.far_device, row.far_port)
        written = row.device, row.far_device
        if near[0] not in self._at:
            near, far, written = far, near, written[::-1]
        cable = self._at[near[0]].get(near[2]) if near[0] in self._at else None
        if not cable and near[0] in self._portless:
            cable = next((one for one in self._portless[near[0]] if self._is_free_for(one, far, near)), None)
        if cable and (self._leads_to(cable, far) or self._names_it(cable, far, row)):
            if id(cable) in self._matched:
                return False
            self._matched[id(cable)] = row
            if isinstance(cable, Trunk) and (twin := self._twin(cable)):
                self._matched[id(twin)] = row
            return True
        instead = {self._key(found): found for spot in (near, far) for found in self._cables_at(spot)}
        families = self._family(written[0]), self._family(written[1])
        self._mismatches.setdefault(frozenset((near, far)), _Mismatch(row, (near, far), families, (*instead.values(),)))
        return False

    def _is_free_for(self, cable: _Found, far: Spot, near: Spot) -> bool:
        """Without ports, a row takes any cable between its devices that no other cable's row has taken."""
        if not self._leads_to(cable, far):
            return False
        row = self._matched.get(id(cable))
        return not row or {self._names.spot(row.device, row.port), self._names.spot(row.far_device, row.far_port)} == {
            near,
            far,
        }

    def _twin(self, trunk: Trunk) -> _Found | None:
        """The same trunk from its other end."""
        if isinstance(trunk.peer_port, int):
            return self._at[trunk.peer].get(trunk.peer_port)
        others = self._names.fabric_of[trunk.switch].trunks[trunk.peer][trunk.switch]
        return next((one for one in others if one.port == trunk.peer_port and id(one) not in self._matched), None)

    def _leads_to(self, cable: _Found, spot: Spot) -> bool:
        device, adapter, port = spot
        if isinstance(cable, Trunk):
            return cable.peer == device and (cable.peer_port in (port, None) or str(cable.peer_port).lower() == port)
        if not cable.host:
            return device == f"0x{cable.guid:0>16}"
        is_port = port is None or cable.host_port in (port, None)
        return self._names.host_of[cable.host] == device and cable.adapter in (adapter, "") and is_port

    def _names_it(self, cable: _Found, spot: Spot, row: PlannedCable) -> bool:
        """A planned host port that leads to an unnamed adapter tells whose that is, unless it is seen elsewhere."""
        if isinstance(cable, Trunk) or cable.host or spot[0] in self._at or (spot[1] and self._cables_at(spot)):
            return False
        self.owners[self._shown(cable).ends[0].device] = str(self._end(spot, row))
        return True

    def _cables_at(self, spot: Spot) -> list[_Found]:
        if spot[0] in self._at:
            return [cable] if (cable := self._at[spot[0]].get(spot[2])) else []
        cables: list[_Found] = [c for c in self._names.host_cables.get(spot[0], ()) if self._leads_to(c, spot)]
        return cables if len(cables) == 1 else []

    @staticmethod
    def _key(cable: _Found) -> object:
        """The same for a trunk from either end."""
        return (
            frozenset(((cable.switch, cable.port), (cable.peer, cable.peer_port)))
            if isinstance(cable, Trunk)
            else cable
        )

    def _shown(self, cable: _Found) -> Cable:
        return self._names.fabric_of[cable.switch].shown(cable)

    def _end(self, spot: Spot, row: PlannedCable) -> End:
        device, adapter, port = spot
        is_near = self._names.spot(row.device, row.port) == spot
        written, location = (row.device, row.location) if is_near else (row.far_device, row.far_location)
        if fabric := self._names.fabric_of.get(device):
            return End(fabric.names[device], None, port, location)
        if device in self._names.host_cables:
            return End(device, adapter or None, port, location)
        written = self._plan.switch_names.get(written, written)
        name = self._node_of.get(written) or written + device[len(written) :].upper()
        if written in self._node_of and isinstance(port, str) and port.startswith(("mlx", "hca-", "qib", "hfi")):
            adapter, _, number = port.partition("/p")
            return End(
                name, adapter.upper() if port.startswith("hca") else adapter, plain_number(number) or None, location
            )
        return End(name, None, port, location)

    def _planned(self, mismatch: Gap) -> Cable:
        def height(spot: Spot) -> int:
            fabric = self._names.fabric_of.get(spot[0])
            return fabric.levels[spot[0]] if fabric else -1 - (spot[0] in self._names.host_cables)

        lower, upper = sorted(mismatch.spots, key=height)
        return Cable((self._end(lower, mismatch.row), self._end(upper, mismatch.row)), state="planned")

    def problems(self) -> Iterator[Problem]:
        absent: dict[str, list[_Mismatch]] = {}
        by_cables: dict[frozenset[object], list[_Mismatch]] = {}
        loose: list[Gap] = []
        counts = Counter(device for mismatch in self._mismatches.values() for device, _, _ in mismatch.spots)
        for mismatch in self._mismatches.values():
            # The hosts of a dead switch are gone with it, and the switch has more cables than they have.
            if gone := [device for device, _, _ in mismatch.spots if not self._names.is_present(device)]:
                absent.setdefault(max(gone, key=counts.__getitem__), []).append(mismatch)
            elif mismatch.instead:
                by_cables.setdefault(frozenset(map(self._key, mismatch.instead)), []).append(mismatch)
            else:
                loose.append(mismatch)
        causes = Causes((one for one in self._mismatches.values() if not one.instead), self._names, self._reached)
        for device, gaps in causes.by_device(loose).items():
            yield from [self._cut_off(device, gaps)] if device and len(gaps) > 1 else map(self._missing, gaps)
        off = {device for device, own in absent.items() if self._is_off(device, own)}
        for devices in (*causes.off_together(off), *([device] for device in absent if device not in off)):
            yield self._absent({device: absent[device] for device in devices})
        yield from map(self._wrong, by_cables.values())
        yield from self._extra()

    def _is_off(self, device: str, own: Sequence[_Mismatch]) -> bool:
        """A device with another in its ports, or with a name that several have, is not just off."""
        return not self._names.is_ambiguous(device) and not any(mismatch.instead for mismatch in own)

    def _reached(self, device: str) -> set[str]:
        """The families at the ends of its cables that are as planned."""
        own = self._at[device].values() if device in self._at else self._names.host_cables.get(device, ())
        rows = filter(None, (self._matched.get(id(cable)) for cable in (*own, *self._portless.get(device, ()))))
        return {self._family(end) for row in rows for end in (row.device, row.far_device)}

    def _name(self, device: str, gap: Gap) -> str:
        return next(self._end(spot, gap.row).device for spot in gap.spots if spot[0] == device)

    def _missing(self, gap: Gap) -> Problem:
        cable = self._planned(gap)
        message = f"{cable}: this planned cable is not there. Check the cable and both ports"
        return self._problem("plan-missing", message, [gap], [cable])

    def _cut_off(self, device: str, gaps: Sequence[Gap]) -> Problem:
        cables = [*map(self._planned, gaps)]
        message = (
            f"{self._name(device, gaps[0])} is on the fabric, but {len(gaps):,} of its planned cables are not: "
            f"{listed(cables)}. Check its {'ports' if device in self._at else 'adapters'}, and then the cables"
        )
        return self._problem("plan-missing", message, gaps, cables)

    def _problem(self, kind: str, message: str, mismatches: Sequence[Gap], cables: Sequence[Cable]) -> Problem:
        devices = [device for mismatch in mismatches for device, _, _ in mismatch.spots]
        written = [device for mismatch in mismatches for device in (mismatch.row.device, mismatch.row.far_device)]
        nodes = {self._node_of[device] for device in written if device in self._node_of}
        nodes.update(d for d in devices for fabric in self._fabrics if d in fabric.node_cables)
        switches = tuple(dict.fromkeys(device for device in devices if device in self._at))
        return Problem(kind, one_line(message), tuple(sorted(nodes)), switches, cables=tuple(cables))

    def _absent(self, devices: Mapping[str, Sequence[_Mismatch]]) -> Problem:
        # Leaves have more cables than their hosts, and so come first.
        order = sorted(devices, key=lambda device: (-len(devices[device]), natural(device)))
        name = listed((self._name(device, devices[device][0]) for device in order), 8)
        mismatches = [*chain.from_iterable(devices.values())]
        found = [self._shown(cable) for mismatch in mismatches for cable in mismatch.instead]
        if len(devices) > 1:
            message = (
                f"{name} are not on the fabric, so {len(mismatches):,} planned cables cannot be found. "
                "Check their power, and that the plan spells their names as the fabric does"
            )
        elif self._names.is_ambiguous(order[0]):
            message = f"{name}: several switches have this name. Rename them, or give their GUIDs in the plan"
        elif found:
            message = (
                f"{name} is not on the fabric, and its planned cables lead elsewhere: {listed(found)}. Check its name"
            )
        else:
            message = (
                f"{name} is not on the fabric, so {counted(len(mismatches), 'planned cable')} cannot be found. "
                "Check that it is up, and that the plan spells its name as the fabric does"
            )
        cables = [*found, *(self._planned(mismatch) for mismatch in mismatches if not mismatch.instead)]
        return self._problem("plan-wrong" if found else "plan-missing", message, mismatches, cables)

    def _wrong(self, mismatches: Sequence[_Mismatch]) -> Problem:
        found, planned = [*map(self._shown, mismatches[0].instead)], [*map(self._planned, mismatches)]
        if len(mismatches) == len(found) == 2:
            message = (
                f"{found[0]} and {found[1]} are crossed: swap these two. The plan has {planned[0]}, and {planned[1]}"
            )
        else:
            message = (
                f"the plan has {listed(planned)}, but the fabric has {listed(found)}. "
                "Move the cable, or correct the plan"
            )
        return replace(self._problem("plan-wrong", message, mismatches, found), planned=tuple(planned))

    def _extra(self) -> Iterator[Problem]:
        explained = {self._key(cable) for mismatch in self._mismatches.values() for cable in mismatch.instead}
        if len(self._matched) == sum(map(len, chain(self._at.values(), self._portless.values()))):
            return
        for fabric in self._fabrics:
            extra: dict[str, list[Cable]] = {}
            for cable in fabric.each_cable():
                if id(cable) in self._matched or (explained and self._key(cable) in explained):
                    continue
                if isinstance(cable, HostCable) or not fabric.is_inside_director(cable):
                    extra.setdefault(cable.switch, []).append(fabric.shown(cable))
            for switch, cables in extra.items():
                message = f"the plan lacks {counted(len(cables), 'cable')}: {listed(cables)}"
                yield Problem("plan-extra", message, (), (switch,), "note", tuple(cables))

    def confirms(self, problem: Problem) -> bool:
        """Whether the devices of a problem that comparison found are cabled just as the plan says."""
        names = self._names
        if problem.nodes:
            cables: list[_Found] = [cable for node in problem.nodes for cable in names.host_cables.get(node, ())]
        else:
            lower = names.fabric_of.get(problem.switches[0]) if problem.switches else None
            cables = (
                [trunk for trunks in lower.trunks[problem.switches[0]].values() for trunk in trunks] if lower else []
            )
        devices = set(problem.nodes or problem.switches[:1])
        if not cables or not all(id(cable) in self._matched for cable in cables):
            return False
        return not any(spot[0] in devices for mismatch in self._mismatches.values() for spot in mismatch.spots)

    def annotated(self, problems: Sequence[Problem]) -> list[Problem]:
        """With the plan's locations on their cables, and with the owners that it gives for unnamed adapters."""
        places: dict[str, str] = {}
        for row in self._plan.cables if any(problem.cables for problem in problems) else ():
            if row.location:
                places[row.device.lower()] = row.location
            if row.far_location:
                places[row.far_device.lower()] = row.far_location
        for written, place in [*places.items()]:
            places.setdefault(written.partition(".")[0], place)

        def placed(end: End) -> End:
            name = end.device.lower()
            place = places.get(name) or places.get(name.partition("/")[0].partition(".")[0])
            return replace(end, location=place) if place and not end.location else end

        annotated = []
        for problem in problems:
            if owners := [f"{d} is {self.owners[d]}" for c in problem.cables if (d := c.ends[0].device) in self.owners]:
                problem = replace(problem, message=f"{problem.message}. By the plan, {some(owners, 16)}")
            cables = (replace(c, ends=(placed(c.ends[0]), placed(c.ends[1]))) for c in problem.cables)
            annotated.append(replace(problem, cables=tuple(cables)) if places else problem)
        return annotated
