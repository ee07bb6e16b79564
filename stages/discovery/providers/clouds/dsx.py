"""Provider `dsx`: the topology API of NVIDIA DSX."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Struct, field
from msgspec.structs import replace

from pipeline.clients.http import Api, Auth, Entry, Login, Page, Token, all_pages, bearer, check_url, segment
from pipeline.clients.http.oauth import client_token, token_endpoint
from pipeline.errors import InputError
from pipeline.formats.marks import ADDRESS, CHOOSES_DATA
from pipeline.runtime.components import ProviderContext
from stages.discovery.providers.clouds.base import CloudProvider, PageSizes, RestCloudParams
from stages.discovery.providers.records import Record
from stages.discovery.providers.rest import Text, Wire, api_of, credentials_of
from stages.discovery.providers.uplinks import records_under


class DsxParams(RestCloudParams, frozen=True, kw_only=True):
    base_url: Annotated[str, ADDRESS] = field(name="base_url")
    vpc_id: Annotated[Text, CHOOSES_DATA] = field(name="vpc_id")


class _Credentials(Struct, frozen=True):
    token: Text = ""
    client_id: str = ""
    client_secret: str = ""
    token_url: str = ""
    issuer_url: str = ""
    scopes: str | tuple[str, ...] = ()

    def __post_init__(self) -> None:
        oauth = (self.client_id, self.client_secret, self.token_url or self.issuer_url)
        if self.token and any(oauth):
            raise InputError("give token or an OAuth client, not both")
        if any(oauth) and not all(oauth):
            raise InputError("an OAuth client needs client_id, client_secret, and token_url or issuer_url")
        for key, url in (("token_url", self.token_url), ("issuer_url", self.issuer_url)):
            if url:
                check_url(url, key, https=True)


class _Node(Entry, frozen=True):
    node_id: str
    accelerated_network_id: str | None = None


class _Switch(Entry, frozen=True):
    is_shared = True

    # Those below it.
    switches: list[str | None] | None = None
    nodes: list[_Node] | None = None


class _Listing(Wire, frozen=True):
    switches: list[dict[str, _Switch]] | None
    next_page_token: str | None = None


def _oauth(api: Api, client: _Credentials) -> Auth:
    async def log_in() -> Token:
        url = client.token_url or await token_endpoint(replace(api, url=client.issuer_url))
        scopes = client.scopes.replace(",", " ").split() if isinstance(client.scopes, str) else client.scopes
        return await client_token(replace(api, url=url), client.client_id, client.client_secret, scopes)

    return Login(api.clients, client, log_in)


class DsxProvider(CloudProvider[DsxParams]):
    page_sizes = PageSizes(default=1000, least=100)
    regional = False
    region_pattern = None

    def __init__(self, params: DsxParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        client = credentials_of(context, _Credentials)
        # With no credentials, a sidecar authenticates.
        check_url(params.base_url, "base_url", https=bool(client.token or client.client_id))
        self._path = f"v1/topology/vpcs/{segment(params.vpc_id.strip())}/nodes"
        self._api = api_of(context, params, "DSX", params.base_url, passed=range(400, 500))
        if client.token or client.client_id:
            self._api = self._api.using(bearer(client.token) if client.token else _oauth(self._api, client))

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        async def page(token: str) -> Page[dict[str, _Switch]]:
            query = {"page_size": str(self.page_size), "page_token": token}
            listing = await self._api.get(self._path, _Listing, self.bad, query=query)
            return Page(listing.switches or [], listing.next_page_token)

        switches = [named for entry in await all_pages("DSX", page, status=422) for named in entry.items()]
        return records_under(
            ((child, name) for name, switch in switches for child in switch.switches or () if child),
            ((node.node_id, name, node.accelerated_network_id) for name, one in switches for node in one.nodes or ()),
        )
