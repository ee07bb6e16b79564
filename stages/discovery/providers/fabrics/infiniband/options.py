"""The parameters that every InfiniBand provider has, for where the fabric's own account is wrong or says too much."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import translate
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.model.cabling import Cabling
from pipeline.model.host_names import match_names
from pipeline.model.problems import Problem
from pipeline.model.topology import is_host_name
from pipeline.runtime.components import ProviderContext
from pipeline.supervision import compute
from pipeline.text import counted, one_line, quoted
from stages.discovery.providers.fabrics.infiniband.adapters import cabling_of, switch_name
from stages.discovery.providers.fabrics.infiniband.chips import with_whole_switches
from stages.discovery.providers.fabrics.infiniband.known_hosts import KnownHosts
from stages.discovery.providers.fabrics.infiniband.name_map import MAX_NAME_MAP_BYTES, parse_name_map
from stages.discovery.providers.fabrics.infiniband.scan import PortKey, Scan, Switch, guid_and_port

_Word = Annotated[str, Meta(min_length=1, max_length=200)]
_Globs = Annotated[tuple[_Word, ...], Meta(max_length=256)]

_LEFT_OUT = "the provider's include and exclude parameters leave out all of its adapters"
_NO_NAMES = (
    "no adapter carries a host name ({adapters} found), so no node can be placed; run rdma-ndd on the hosts, "
    "or list the adapters in a name map (--node-name-map, or the parameter nodeNameMap)"
)


class FabricOptions(Params, frozen=True, kw_only=True):
    """Derive a provider's parameters from this."""

    node_name_map: str = ""
    include_devices: _Globs = ()
    exclude_devices: _Globs = ()
    include_switches: _Globs = ()
    exclude_switches: _Globs = ()
    # By node, the leaf to place it with.
    pins: dict[str, _Word] = {}

    def __post_init__(self) -> None:
        for node in self.pins:
            if not is_host_name(node):
                raise InputError(f"pins: {quoted(node)} is not a host name; give each node a line of its own")


class ScanReader:
    """Turns a scan into cabling, under the options. Make it in the provider's constructor."""

    def __init__(self, options: FabricOptions, context: ProviderContext) -> None:
        self._options = options
        self._name_map = context.files.input(options.node_name_map) if options.node_name_map else None
        self._known = KnownHosts(context.memory) if context.memory else None

    def sources(self) -> list[tuple[str, Mapping[str, Any]]]:
        """For `Provider.default_sources`."""
        return [("file", {"path": str(self._name_map.path)})] if self._name_map and self._name_map.path else []

    async def cabling(self, scan: Scan, node_names: Collection[str] = (), *, is_live: bool = False) -> Cabling:
        """A saved scan in which no adapter has a name is refused. On a live fabric the hosts may still be starting."""
        file = self._name_map
        data = await file.read(MAX_NAME_MAP_BYTES) if file else b""

        def work() -> Cabling:
            whole = with_whole_switches(scan)
            named = renamed(whole, parse_name_map(data, file.name)) if file else whole
            named, notes = self._known.restore(named) if self._known else (named, [])
            cabling = _with_options(named, self._options, node_names)
            if cabling.unnamed and not (is_live or cabling.pins or cabling.reasons or any(cabling.hosts.values())):
                adapters = counted(sum(map(len, cabling.unnamed.values())), "adapter")
                raise InputError(_NO_NAMES.format(adapters=adapters))
            return replace(cabling, problems=[*cabling.problems, *notes])

        cabling = await compute(work, size=scan.size() + len(data) // 40)
        if self._known:
            await self._known.save()
        return cabling


def renamed(scan: Scan, names: Mapping[int, str]) -> Scan:
    ports = {guid_and_port(key)[0] for switch in scan.switches.values() for key in switch.adapters}

    def described(key: PortKey, description: str) -> str:
        guid, port = guid_and_port(key)
        # `-p` gives a port's GUID, which older adapters count up from their own.
        return names.get(guid) or (guid - port not in ports and names.get(guid - port)) or description

    def called(*ids: str) -> str:
        return next(filter(None, (names.get(int(one[2:], 16)) for one in ids if one.startswith("S-"))), "")

    switches = {
        switch_id: Switch(
            called(switch_id, *switch.chips) or switch.description,
            {key: described(key, description) for key, description in switch.adapters.items()},
            switch.peers,
            switch.ports,
            switch.description,
            switch.chips,
        )
        for switch_id, switch in scan.switches.items()
    }
    return replace(scan, switches=switches)


class _Filter:
    def __init__(self, noun: str, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._noun, self._include, self._exclude = noun, _compiled(include), _compiled(exclude)
        self._matched: set[str] = set()

    def keeps(self, names: Sequence[str]) -> bool:
        included, excluded = (
            [glob for glob, pattern in side.items() if any(map(pattern.match, names))]
            for side in (self._include, self._exclude)
        )
        self._matched.update(included, excluded)
        return (bool(included) or not self._include) and not excluded

    def problems(self) -> Iterator[Problem]:
        for verb, side in (("include", self._include), ("exclude", self._exclude)):
            for glob in side:
                if glob not in self._matched:
                    message = f"{verb}{self._noun}: {quoted(glob)} matches nothing on the fabric. Check its spelling"
                    yield Problem("unused-option", message, severity="note")


def _compiled(globs: Sequence[str]) -> dict[str, re.Pattern[str]]:
    return {glob: re.compile(translate(glob.strip()), re.IGNORECASE) for glob in globs}


def _switch_names(switch_id: str, switch: Switch) -> tuple[str, ...]:
    guid = f"0x{switch_id[2:]}" if switch_id.startswith("S-") else switch_id
    return switch_id, guid, switch.description.strip(), switch_name(switch.description), *switch.chips


def _adapter_names(key: PortKey, description: str) -> tuple[str, ...]:
    words = description.split()
    return f"0x{guid_and_port(key)[0]:016x}", " ".join(words), *words[1:2]


def _with_options(scan: Scan, options: FabricOptions, node_names: Collection[str]) -> Cabling:
    cabling = cabling_of(scan, node_names)
    problems: list[Problem] = []
    if options.include_devices or options.exclude_devices or options.include_switches or options.exclude_switches:
        switches = _Filter("Switches", options.include_switches, options.exclude_switches)
        devices = _Filter("Devices", options.include_devices, options.exclude_devices)
        on_fabric = match_names(set[str]().union(*cabling.hosts.values()), node_names).nodes.values()
        scan = _filtered(scan, switches, devices)
        cabling = replace(cabling_of(scan, node_names), reasons=dict.fromkeys(on_fabric, _LEFT_OUT))
        problems += [*switches.problems(), *devices.problems()]
    pins = _pins(scan, options.pins, problems) if options.pins else {}
    return replace(cabling, pins=pins, problems=problems)


def _filtered(scan: Scan, switches: _Filter, devices: _Filter) -> Scan:
    kept = {key for key, switch in scan.switches.items() if switches.keeps(_switch_names(key, switch))}
    narrowed = {
        switch_id: replace(
            switch,
            adapters={key: text for key, text in switch.adapters.items() if devices.keeps(_adapter_names(key, text))},
            peers=tuple(kept.intersection(switch.peers)),
        )
        for switch_id, switch in scan.switches.items()
    }
    return replace(scan, switches={switch_id: switch for switch_id, switch in narrowed.items() if switch_id in kept})


def _pins(scan: Scan, wanted: Mapping[str, str], problems: list[Problem]) -> dict[str, str]:
    """A pin that cannot be followed is a problem and no error, as a leaf that has died must not stop the rest."""
    called: dict[str, set[str]] = {}
    for switch_id, switch in scan.switches.items():
        for name in _switch_names(switch_id, switch):
            called.setdefault(name.lower(), set()).add(switch_id)
    pins = {}
    for node, name in sorted(wanted.items()):
        if len(found := called.get(name.strip().lower(), set())) == 1:
            pins[node] = min(found)
        else:
            pins[node] = ""
            fault = "several switches have this name; give its GUID" if found else "no such switch is on the fabric"
            message = f"{one_line(node)}: pinned to {quoted(name)}, but {fault}. Check the parameter pins"
            problems.append(Problem("unused-option", message, (node,), severity="note"))
    return pins
