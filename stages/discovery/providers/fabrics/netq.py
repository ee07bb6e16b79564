"""Provider `netq`: Ethernet cabling from NVIDIA NetQ, and NVLink domains from its NMX service."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Annotated

from msgspec import field
from msgspec.structs import replace

from pipeline.clients.http import Api, BadRecords, Entry, HttpError, Login, Token, basic, check_url, segment
from pipeline.errors import UpstreamError
from pipeline.formats.marks import ADDRESS, CHOOSES_DATA
from pipeline.model.cabling import Cabling
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, FacetName
from pipeline.model.findings import Domains, Findings
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.secrets import protect
from pipeline.supervision import attempt, compute
from stages.discovery.providers.fabrics.devices import Link, cabling_between, domains_of
from stages.discovery.providers.rest import (
    ALL_ERRORS,
    PasswordCredentials,
    RestParams,
    Wire,
    api_of,
    credentials_of,
)

_LOGIN = "api/netq/auth/v1/login"
_TOPOLOGY = "api/netq/telemetry/v1/object/topologygraph/fetch-topology"
_HOST_TIER = -1
_MAX_PREMISES = 256


class NetqParams(RestParams, frozen=True):
    api_url: Annotated[str, ADDRESS]
    nmx: Annotated[bool, CHOOSES_DATA] = True

    def __post_init__(self) -> None:
        check_url(self.api_url, "apiUrl")


class _Premises(Wire, frozen=True):
    opid: int | str
    config_key_viewed: bool | None = None


class _Session(Wire, frozen=True):
    access_token: str = ""
    premises: list[_Premises] | None = None


class _Device(Entry, frozen=True):
    id: str
    name: str | None = None
    tier: float | None = None


class _Compound(Wire, frozen=True):
    compounded_nodes: list[_Device] | None = None


class _Interface(Wire, frozen=True):
    node: str | None = None
    interface: str | None = None


class _Cable(Entry, frozen=True):
    interfaces: list[_Interface] | None = None


class _Link(Entry, frozen=True):
    """All the cables between two devices."""

    id: str
    compounded_links: list[_Cable] | None = None

    def ports(self, one: str, other: str) -> Iterator[tuple[str | None, str | None]]:
        for cable in self.compounded_links or [_Cable()]:
            ports = {end.node: end.interface for end in cable.interfaces or ()}
            yield ports.get(one), ports.get(other)


class _Graph(Wire, frozen=True):
    nodes: list[_Compound] | None = None
    links: list[_Link] | None = None


class _ComputeNode(Entry, frozen=True, rename="pascal"):
    name: str | None = None
    hostname: str | None = None
    id: str | int | None = field(default=None, name="ID")
    domain: str | None = field(default=None, name="DomainUUID")


class NetqProvider(Provider[NetqParams]):
    def __init__(self, params: NetqParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._user = credentials_of(context, PasswordCredentials)
        # NetQ draws the whole graph before it sends a byte.
        self._api = replace(api_of(context, params, "NetQ", params.api_url, ALL_ERRORS), timeout=120)

    def offered_facets(self) -> Collection[FacetName]:
        return FACETS if self.params.nmx else [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        # A NetQ that is deployed for NVLink alone has no Ethernet login.
        fabric = await attempt(self._cabling, what="reading NetQ") if FABRIC in self.context.facets else None
        if not self.params.nmx or DOMAINS not in self.context.facets:
            return Findings(fabric)
        return Findings(fabric, await attempt(partial(self._domains, inventory), what="reading NMX"))

    async def _cabling(self) -> Cabling:
        # Only a login lists the premises, so each discovery starts with one.
        session = await self._log_in()
        opids = sorted({str(premises.opid) for premises in session.premises or () if premises.config_key_viewed})
        if not 0 < len(opids) <= _MAX_PREMISES:
            message = (
                f"NetQ shows this user {len(opids)} premises that are set up; topocast supports 1 to {_MAX_PREMISES}"
            )
            raise UpstreamError(message, transient=False)
        unused = [session]

        async def as_user() -> Token:
            return Token((unused.pop() if unused else await self._log_in()).access_token)

        user = self._api.using(Login(self.context.clients, (self._api.url, self._user), as_user))
        bad = BadRecords("NetQ")
        graphs = {opid: await self._graph(user, opid, bad) for opid in opids}
        groups = [group for graph in graphs.values() for group in graph.nodes or ()]
        bad.check(any_good=any(group.compounded_nodes for group in groups))
        size = sum(len(graph.links or ()) for graph in graphs.values())
        return replace(await compute(lambda: _cabling(graphs), size=size), problems=bad.problems())

    async def _log_in(self) -> _Session:
        user = {"username": self._user.username, "password": self._user.password}
        reply = await self._api.send("POST", _LOGIN, json=user)
        session = self._api.decode(reply, _Session, _LOGIN) if reply.body.strip() else _Session()
        if not session.access_token:
            raise UpstreamError("NetQ refused the login; check the credentials username and password", status=401)
        protect(session.access_token)
        return session

    async def _graph(self, user: Api, opid: str, bad: BadRecords) -> _Graph:
        async def in_premises() -> Token:
            return Token((await user.get(f"api/netq/auth/v1/select/opid/{segment(opid)}", _Session)).access_token)

        api = self._api.using(Login(self.context.clients, (self._api.url, self._user, opid), in_premises))
        body = {"filters": [], "subgroupNestingDepth": 2}
        graphs = await api.post(_TOPOLOGY, list[_Graph], bad, query={"timestamp": 0}, json=body)
        if len(graphs) != 1:
            raise UpstreamError(f"NetQ sent {len(graphs)} graphs for one premises in place of one", transient=False)
        return graphs[0]

    async def _domains(self, inventory: Inventory) -> Domains:
        api = replace(self._api, service="NMX", auth=basic(self._user.username, self._user.password))
        bad = BadRecords("NMX")
        try:
            nodes = await api.get("nmx/v1/compute-nodes", list[_ComputeNode], bad)
        except HttpError as error:
            if error.status != 404:
                raise
            raise UpstreamError("NetQ has no NMX service; without NVLink, set nmx: false", transient=False) from error
        claims = []
        for node in nodes:
            # `Name` is free text that operators edit. A UUID of zeros stands for no domain.
            if not (host := node.hostname or node.name):
                bad.add({"ID": node.id, "DomainUUID": node.domain}, "the tray has neither Name nor Hostname; name it")
            elif node.domain is not None:
                claims.append((host, node.domain if node.domain.strip("0-") else ""))
        return await compute(lambda: domains_of("NMX", claims, inventory, bad), size=len(claims))


def _cabling(graphs: Mapping[str, _Graph]) -> Cabling:
    hosts: dict[str, str] = {}
    switches: dict[str, str] = {}
    cables: list[Link] = []
    for opid, graph in graphs.items():
        devices = {device.id: device for group in graph.nodes or () for device in group.compounded_nodes or ()}
        # IDs are unique only within one premises.
        ids = {key: f"{key}-{opid}" if key in hosts or key in switches else key for key in devices}
        for key, device in devices.items():
            (hosts if device.tier == _HOST_TIER else switches)[ids[key]] = device.name or key
        for link in graph.links or ():
            one, _, other = link.id.partition("-*-")
            if one in devices and other in devices and devices[one].tier != devices[other].tier:
                cables += [Link(ids[one], ids[other], *ports) for ports in link.ports(one, other)]
    return replace(cabling_between("NetQ", hosts, switches, cables), switch_names=switches)
