"""Providers `firebird` and `firebird-sim`: Firebird's topology API."""

from collections.abc import Awaitable, Callable, Iterable, Mapping

from pipeline.clients.http import BadRecords, Entry, Login, Page, Token, all_pages, check_url
from pipeline.errors import UpstreamError
from pipeline.runtime.components import ProviderContext
from stages.discovery.providers.clouds.base import CloudProvider, RestCloudParams
from stages.discovery.providers.clouds.simulator import Hosts, Simulator, page_of
from stages.discovery.providers.records import Record, listed_once
from stages.discovery.providers.rest import (
    ALL_ERRORS,
    TLS_PARAMS,
    ClientCredentials,
    Wire,
    api_of,
    credentials_of,
)


class FirebirdParams(RestCloudParams, frozen=True, kw_only=True):
    api_url: str

    def __post_init__(self) -> None:
        check_url(self.api_url, "apiUrl", https=True)


class _Grant(Wire, frozen=True, rename="camel"):
    access_token: str
    expires_in: float | None = None


class _Node(Entry, frozen=True, rename="camel"):
    node_id: str
    network_path: list[str] | None = None

    def record(self) -> Record:
        path = tuple(self.network_path or ())
        if all(map(str.strip, path)):
            return Record(self.node_id, path)
        return Record(self.node_id, reason="Firebird's path for it has a blank switch; report that to Firebird")


class _Listing(Wire, frozen=True, rename="camel"):
    nodes: list[_Node] | None
    next_page_token: str | None = None


async def _records(get: Callable[[str], Awaitable[_Listing]], bad: BadRecords) -> list[Record]:
    async def fetch(token: str) -> Page[_Node]:
        listing = await get(token)
        return Page(listing.nodes or [], listing.next_page_token)

    nodes = await all_pages("Firebird", fetch)
    return [*listed_once("Firebird", [(node.node_id, node.record()) for node in nodes], bad).values()]


class FirebirdProvider(CloudProvider[FirebirdParams]):
    endpoint_params = ("apiUrl", *TLS_PARAMS)
    regional = False
    region_pattern = None
    has_domains = False

    def __init__(self, params: FirebirdParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        client = credentials_of(context, ClientCredentials)
        api = api_of(context, params, "Firebird", params.api_url, ALL_ERRORS)

        async def log_in() -> Token:
            body = {
                "grantType": "client_credentials",
                "clientId": client.client_id,
                "clientSecret": client.client_secret,
            }
            grant = await api.post("auth/token", _Grant, json=body)
            return Token(grant.access_token, grant.expires_in or None)

        self._api = api.using(Login(context.clients, (api.url, client), log_in))

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        size = self.page_size
        return await _records(
            lambda token: self._api.get(
                "topology/nodes", _Listing, self.bad, query={"pageSize": size, "pageToken": token}
            ),
            self.bad,
        )


class FirebirdSimulator(Simulator, of=FirebirdProvider):
    api_errors = {1: "get the topology"}

    async def simulate(self, hosts: Hosts, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        if (status := self.params.api_error) in (400, 404, 429):
            raise UpstreamError(f"Firebird answered with {status}: simulated API error", status=status)
        nodes = [_Node(host, list(group.path)) for host, group in hosts.items()]

        async def get(token: str) -> _Listing:
            page, following = page_of(nodes, token, self.page_size)
            return _Listing(list(page), following)

        return await _records(get, self.bad)
