"""Provider `ufm`: InfiniBand cabling from NVIDIA UFM, with no ssh and no privileged pod."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar

import anyio
from msgspec.structs import replace

from pipeline.clients.http import BadRecords, Entry, basic, bearer, check_url, said
from pipeline.errors import Failure, UpstreamError
from pipeline.formats.marks import ADDRESS, ENDPOINT
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import attempt, compute
from pipeline.telemetry.logs import log
from pipeline.text import some
from stages.discovery.providers.fabrics.devices import nothing_cabled
from stages.discovery.providers.fabrics.infiniband.options import FabricOptions, ScanReader
from stages.discovery.providers.fabrics.infiniband.scan import Scan, Switch, SwitchPort, port_key
from stages.discovery.providers.rest import (
    PasswordCredentials,
    TokenCredentials,
    Wire,
    api_of,
    credentials_of,
)

# Both lists come in one piece, at about 1 kB a link.
_MAX_REPLY_BYTES = 512 << 20
_PORTS_SECONDS = 120
_WIDTH = re.compile(r"[0-9]{1,2}x", re.IGNORECASE).search
_GUID = re.compile(r"(?:0x)?([0-9a-f]{1,16})", re.IGNORECASE).fullmatch
_NAMED_END = re.compile(r"\b([0-9a-f]{16})_([0-9]{1,3})\b", re.IGNORECASE).findall


class UfmParams(FabricOptions, frozen=True):
    api_url: Annotated[str, ADDRESS]
    ca_file: Annotated[str, ENDPOINT] = ""
    insecure_skip_verify: Annotated[bool, ENDPOINT] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url(self.api_url, "apiUrl")


class _System(Entry, frozen=True):
    type: str
    guid: str | None = None
    system_guid: str | None = None
    system_name: str | None = None


class _Link(Entry, frozen=True):
    # A link that is left out would pass for a cable that has gone.
    is_shared: ClassVar[bool] = True

    source_guid: str
    destination_guid: str
    # Both ends, as `GUID_PORT:GUID_PORT`. These GUIDs are the adapters' own, and the two above are their systems'.
    name: str | None = None
    source_port: int = 1
    destination_port: int = 1
    source_port_dname: str | None = None
    destination_port_dname: str | None = None
    source_port_node_description: str | None = None
    destination_port_node_description: str | None = None
    # Such as `IB_4x`.
    width: str | None = None


class _Port(Entry, frozen=True):
    # As `GUID_PORT`.
    name: str
    active_speed: str | None = None
    active_width: str | None = None


class _End(Wire, frozen=True):
    guid: str
    port: int
    device: str | None
    description: str | None


class UfmProvider(Provider[UfmParams]):
    def __init__(self, params: UfmParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        if "token" in map(str.lower, context.credentials or ()):
            root, auth = "ufmRestV3", bearer(credentials_of(context, TokenCredentials).token, "Basic")
        else:
            user = credentials_of(context, PasswordCredentials)
            root, auth = "ufmRest", basic(user.username, user.password)
        server = re.sub(r"(/ufmRest(V3)?)?/*$", "", params.api_url)
        api = api_of(context, params, "UFM", f"{server}/{root}/resources")
        self._api = replace(api, auth=auth, timeout=120, max_bytes=_MAX_REPLY_BYTES)
        self._reader = ScanReader(params, context)

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return self._reader.sources()

    def offered_facets(self) -> Collection[FacetName]:
        return [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        bad = BadRecords("UFM")
        systems = await self._api.get("systems", list[_System], bad)
        links = await self._api.get("links", list[_Link], bad)
        bad.check(any_good=bool(systems and links))
        ports = await self._ports() if any(link.width for link in links) else []
        scan = await compute(lambda: _scan(systems, links, ports), size=len(links))
        cabling = await self._reader.cabling(scan, inventory.names, is_live=True)
        problems = [*cabling.problems, *bad.problems()]
        return Findings(replace(cabling, partial=cabling.partial or bad.partial, problems=problems))

    async def _ports(self) -> list[_Port]:
        """Only the ports have a speed. Placing nodes does not need it, so a failure costs no more than that."""
        read = partial(self._api.get, "ports?active=true", list[_Port], BadRecords("UFM"))
        time_left = anyio.current_effective_deadline() - anyio.current_time()
        ports = await attempt(read, what="reading UFM's ports", timeout=min(time_left / 2, _PORTS_SECONDS))
        if isinstance(ports, Failure):
            log.warning("links are compared by their width alone, as UFM's ports cannot be read", error=ports.message)
            return []
        return ports


def _scan(systems: Sequence[_System], links: Sequence[_Link], ports: Sequence[_Port]) -> Scan:
    rates, known = _rates(ports), _by_guid(systems)
    switches = {guid: Switch(one.system_name or "", {}) for guid, one in known.items() if one.type == "switch"}
    peers: dict[str, set[str]] = {guid: set() for guid in switches}
    cabled: dict[str, dict[SwitchPort, None]] = {guid: {} for guid in switches}
    hosts = _host_names(systems)
    strangers: set[str] = set()
    for link, near, far in _both_ways(links):
        system = known.get(far.guid)
        rate = rates.get(f"{near.guid}_{near.port}", "") if rates else _width(link.width)
        # A host's further adapters need not be listed. A switch's port is described as `switch:port`.
        if not system and (not far.description or ":" in _description(far, None, hosts)):
            strangers.add(f"0x{far.guid}")
        elif near.guid in switches and far.guid in switches:
            peers[near.guid].add(f"S-{far.guid}")
            cabled[near.guid][near.port, f"S-{far.guid}", far.port, rate] = None
        elif near.guid in switches and (not system or system.type == "host"):
            key = port_key(_adapter(link, near, far), str(far.port))
            switches[near.guid].adapters[key] = _description(far, system, hosts)
            cabled[near.guid][near.port, key, far.port, rate] = None
    if not any(switch.adapters for switch in switches.values()):
        raise nothing_cabled("UFM")
    return Scan(
        {
            f"S-{guid}": replace(switch, peers=tuple(sorted(peers[guid])), ports=[*cabled[guid]])
            for guid, switch in switches.items()
        },
        f"UFM has links to devices that are not among its systems ({some(sorted(strangers))})" if strangers else "",
    )


def _host_names(systems: Sequence[_System]) -> set[str | None]:
    return {system.system_name for system in systems if system.type == "host"}


def _rates(ports: Sequence[_Port]) -> dict[str, str]:
    return {
        port.name.lower(): f"{_width(port.active_width)}{port.active_speed.upper()}"
        for port in ports
        if port.active_speed and _width(port.active_width)
    }


def _by_guid(systems: Sequence[_System]) -> dict[str, _System]:
    return {_guid(guid): system for system in systems for guid in (system.system_guid, system.guid) if guid}


def _description(adapter: _End, host: _System | None, hosts: Collection[str | None]) -> str:
    # The port of an XDR adapter is described as `host:interface`.
    name, colon, interface = (adapter.description or "").partition(":")
    if colon and " " not in name and (host or name in hosts):
        return f"{name} {interface}"
    return adapter.description or f"{(host and host.system_name) or ''} {adapter.device or ''}"


def _width(text: str | None) -> str:
    return found[0].lower() if (found := _WIDTH(text or "")) else ""


def _both_ways(links: Sequence[_Link]) -> Iterator[tuple[_Link, _End, _End]]:
    for link in links:
        one = _End(_guid(link.source_guid), link.source_port, link.source_port_dname, link.source_port_node_description)
        other = _End(
            _guid(link.destination_guid),
            link.destination_port,
            link.destination_port_dname,
            link.destination_port_node_description,
        )
        yield link, one, other
        yield link, other, one


def _adapter(link: _Link, switch: _End, host: _End) -> str:
    """The GUID of the host's adapter. Without it, two adapters of one host on one leaf would count as one."""
    named = {guid.lower() for guid, port in _NAMED_END(link.name or "") if int(port) == host.port} - {switch.guid}
    return named.pop() if len(named) == 1 else host.guid


def _guid(text: str) -> str:
    if not (found := _GUID(text)):
        raise UpstreamError(f"UFM sent {said(text)} in place of a GUID", transient=False)
    return found[1].lower().zfill(16)
