"""Provider `nautobot`: the cabling that is documented in Nautobot, read through GraphQL."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from pipeline.clients.http import BadRecords, Entry, HttpError, Page, all_pages, bearer, check_url, said
from pipeline.errors import InputError, UpstreamError
from pipeline.formats.marks import ADDRESS, CHOOSES_DATA
from pipeline.model.cabling import Cabling
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.model.topology import MAX_TIERS
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute
from pipeline.text import quoted
from stages.discovery.providers.fabrics.devices import Link, cabling_between
from stages.discovery.providers.rest import RestParams, Text, TokenCredentials, Wire, api_of, credentials_of

_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000
_DEVICE = "id name serial status { name } role { name }"
_PORT = f"name device {{ {_DEVICE} }}"
# Before 3.2, an interface of a module has no device. A module may itself sit in a module.
_IN_DEVICE = f"parent_device {{ {_DEVICE} }}"
_IN_MODULE = f"parent_module {{ parent_module_bay {{ {_IN_DEVICE} }} }}"
_MODULE_PORT = f"{_PORT} module {{ parent_module_bay {{ {_IN_DEVICE} {_IN_MODULE} }} }}"
_QUERY = """
query Switches($limit: Int, $offset: Int, $role: [String], $location: [String], $platform: [String], $id: [String]) {
  devices(limit: $limit, offset: $offset, role: $role, location: $location, platform: $platform, id: $id) {
    %s
    %s { id name cable { status { name } %s } cable_peer_interface { %s } }
  }
}
"""
# For releases with breakout cables, for those with modules, and for those with neither.
_QUERIES = (
    _QUERY % (_DEVICE, "all_interfaces", f"terminations {{ cable_end interface {{ id {_PORT} }} }}", _MODULE_PORT),
    _QUERY % (_DEVICE, "all_interfaces", "", _MODULE_PORT),
    _QUERY % (_DEVICE, "interfaces(has_cable: true)", "", _PORT),
)
_UNKNOWN_FIELD = b"Cannot query field"

_Names = Text | tuple[Text, ...]
_SomeNames = Text | Annotated[tuple[Text, ...], Meta(min_length=1)]


class NautobotParams(RestParams, frozen=True):
    endpoint: Annotated[str, ADDRESS]
    device_role: Annotated[_SomeNames, CHOOSES_DATA]
    switch_roles: Annotated[_SomeNames, CHOOSES_DATA]
    location: Annotated[_Names, CHOOSES_DATA] = ()
    platform: Annotated[_Names, CHOOSES_DATA] = ()
    exclude_statuses: Annotated[_Names, CHOOSES_DATA] = ("Deleted",)
    trim_tiers: Annotated[int, Meta(ge=0, le=2)] = 0

    def __post_init__(self) -> None:
        check_url(self.endpoint, "endpoint")
        if both := _folded(self.device_role) & _folded(self.switch_roles):
            raise InputError(f"the role {quoted(min(both))} is in both deviceRole and switchRoles; keep one")


class _Named(Wire, frozen=True):
    name: str


class _Device(Struct, frozen=True):
    id: str
    name: str | None = None
    serial: str | None = None
    status: _Named | None = None
    role: _Named | None = None
    interfaces: "list[_Interface] | None" = None
    all_interfaces: "list[_Interface] | None" = None

    def ports(self) -> "list[_Interface]":
        return self.all_interfaces or self.interfaces or []


class _Bay(Wire, frozen=True):
    parent_device: _Device | None = None
    parent_module: "_Module | None" = None


class _Module(Wire, frozen=True):
    parent_module_bay: _Bay | None = None

    def device(self) -> _Device | None:
        bay = self.parent_module_bay or _Bay()
        return bay.parent_device or (bay.parent_module.device() if bay.parent_module else None)


class _FarEnd(Wire, frozen=True):
    id: str | None = None
    name: str | None = None
    device: _Device | None = None
    module: _Module | None = None


class _Termination(Wire, frozen=True):
    cable_end: str | None = None
    interface: _FarEnd | None = None


class _Cable(Wire, frozen=True):
    status: _Named | None = None
    terminations: list[_Termination] | None = None


class _Interface(Entry, frozen=True):
    id: str | None = None
    name: str | None = None
    cable: _Cable | None = None
    cable_peer_interface: _FarEnd | None = None

    def far_ends(self) -> list[_FarEnd]:
        """`cable_peer_interface` is only the first of those that a breakout cable fans out to."""
        ends = (self.cable and self.cable.terminations) or []
        side = next((end.cable_end for end in ends if end.interface and end.interface.id == self.id), None)
        if side and sum(end.cable_end == side for end in ends) == 1:
            return [end.interface for end in ends if end.interface and end.cable_end != side]
        return [self.cable_peer_interface] if self.cable_peer_interface else []


class _Data(Wire, frozen=True):
    devices: list[_Device] | None = None


class _Error(Wire, frozen=True):
    message: str = ""


class _Answer(Wire, frozen=True):
    data: _Data | None = None
    errors: list[_Error] | None = None


class _OlderReleaseError(UpstreamError):
    """The query names a field that this Nautobot does not have."""


class NautobotProvider(Provider[NautobotParams]):
    def __init__(self, params: NautobotParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        auth = bearer(credentials_of(context, TokenCredentials).token, "Token")
        server = params.endpoint.rstrip("/").removesuffix("/graphql").removesuffix("/api")
        self._api = replace(api_of(context, params, "Nautobot", server), auth=auth, timeout=120)
        self._host_roles, self._switch_roles = _folded(params.device_role), _folded(params.switch_roles)
        # Applied here, since Nautobot refuses a filter on a status that it does not have.
        self._excluded = _folded(params.exclude_statuses)

    def offered_facets(self) -> Collection[FacetName]:
        return [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        bad = BadRecords("Nautobot")
        for query in _QUERIES:
            try:
                switches = await self._switches(query, bad)
                break
            except _OlderReleaseError:
                if query is _QUERIES[-1]:
                    raise
        size = sum(len(switch.ports()) for switch in switches)
        cabling = await compute(lambda: self._cabling(switches, inventory), size=size)
        return Findings(replace(cabling, problems=bad.problems()))

    async def _switches(self, query: str, bad: BadRecords) -> list[_Device]:
        """Those that the filters select, and those that their cables lead to, such as cores in another location."""
        params = self.params
        filters = {"role": params.switch_roles, "location": params.location, "platform": params.platform}
        found = await self._devices(query, bad, {key: _listed(names) for key, names in filters.items() if names})
        switches: dict[str, _Device] = {}
        for _ in range(MAX_TIERS):
            found = [device for device in found if self._counts(device, self._switch_roles)]
            switches.update((switch.id, switch) for switch in found)
            peers = {peer.id for _, peer in self._links(found) if self._counts(peer, self._switch_roles)}
            if not (unseen := sorted(peers - switches.keys())):
                return list(switches.values())
            found = []
            for start in range(0, len(unseen), _PAGE_SIZE):
                found += await self._devices(query, bad, {"id": unseen[start : start + _PAGE_SIZE]})
        raise UpstreamError(f"Nautobot's switches lead more than {MAX_TIERS} hops past the filters", transient=False)

    async def _devices(self, query: str, bad: BadRecords, filters: Mapping[str, Sequence[str]]) -> list[_Device]:
        limit = min(self.context.page_size or _PAGE_SIZE, _MAX_PAGE_SIZE)
        seen: set[str] = set()

        async def fetch(token: str) -> Page[_Device]:
            offset = int(token or 0)
            body = {"query": query, "variables": {**filters, "limit": limit, "offset": offset}}
            try:
                answer = await self._api.post("api/graphql/", _Answer, bad, json=body)
            except HttpError as error:
                if _UNKNOWN_FIELD in error.reply.body:
                    raise _OlderReleaseError(str(error), transient=False) from error
                raise
            # GraphQL reports errors with status 200, and may send part of the data with them.
            if answer.errors or not answer.data or answer.data.devices is None:
                fault = said(answer.errors[0].message) if answer.errors else "it sent no list of devices"
                kind = _OlderReleaseError if _UNKNOWN_FIELD.decode() in fault else UpstreamError
                raise kind(f"Nautobot did not answer the query: {fault}", transient=False)
            devices, known = answer.data.devices, len(seen)
            seen.update(device.id for device in devices)
            # A short page need not be the last, as a server may have a lower limit of its own.
            more = len(seen) > known or len(devices) >= limit
            return Page(devices, str(offset + len(devices)) if more else None)

        return await all_pages("Nautobot", fetch)

    def _links(self, switches: Sequence[_Device]) -> Iterator[tuple[Link, _Device]]:
        """Each cable that is in place, with the device at its far end."""
        for switch in switches:
            for port in switch.ports():
                status = port.cable.status.name.casefold() if port.cable and port.cable.status else ""
                for far in () if status == "planned" or status in self._excluded else port.far_ends():
                    if peer := far.device or (far.module and far.module.device()):
                        yield Link(switch.id, peer.id, port.name, far.name), peer

    def _counts(self, device: _Device, roles: frozenset[str]) -> bool:
        status, role = (named.name.casefold() if named else "" for named in (device.status, device.role))
        return role in roles and status not in self._excluded

    def _cabling(self, switches: Sequence[_Device], inventory: Inventory) -> Cabling:
        # Names are matched to nodes later, by their host names where Slurm gives any.
        node_of = {of.instance: inventory.aliases.get(name, (name,))[0] for name, of in inventory.members.items()}

        def host_name(device: _Device) -> str:
            name = device.name or device.id
            return node_of.get(device.id) or node_of.get(name) or node_of.get(device.serial or device.id) or name

        links = list(self._links(switches))
        hosts = {peer.id: host_name(peer) for _, peer in links if self._counts(peer, self._host_roles)}
        names = {switch.id: switch.name or switch.id for switch in switches}
        cables = (link for link, _ in links)
        return replace(cabling_between("Nautobot", hosts, names, cables), trim_tiers=self.params.trim_tiers)


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _folded(names: str | Sequence[str]) -> frozenset[str]:
    return frozenset(name.strip().casefold() for name in _listed(names))
