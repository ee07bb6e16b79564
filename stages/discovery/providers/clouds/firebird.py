"""Provider `firebird`: Firebird's topology API."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from pipeline.clients.http import Entry, Login, Page, Token, all_pages, check_url
from pipeline.formats.marks import ADDRESS
from pipeline.runtime.components import ProviderContext
from stages.discovery.providers.clouds.base import CloudProvider, RestCloudParams
from stages.discovery.providers.records import Record, listed_once
from stages.discovery.providers.rest import (
    ALL_ERRORS,
    ClientCredentials,
    Wire,
    api_of,
    credentials_of,
)


class FirebirdParams(RestCloudParams, frozen=True, kw_only=True):
    api_url: Annotated[str, ADDRESS]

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


class FirebirdProvider(CloudProvider[FirebirdParams]):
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
        async def page(token: str) -> Page[_Node]:
            query = {"pageSize": str(self.page_size), "pageToken": token}
            listing = await self._api.get("topology/nodes", _Listing, self.bad, query=query)
            return Page(listing.nodes or [], listing.next_page_token)

        nodes = await all_pages("Firebird", page)
        return listed_once("Firebird", [(node.node_id, node.record()) for node in nodes], self.bad).values()
