"""Provider `akamai`: Akamai Cloud's topology API."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Annotated

import msgspec

from pipeline.clients.http import Entry, Page, all_pages, bearer, check_url
from pipeline.errors import UpstreamError
from pipeline.formats.marks import ADDRESS
from pipeline.model.inventory import Identity
from pipeline.runtime.components import ProviderContext
from stages.discovery.providers.clouds.base import MetadataProvider, PageSizes, RestMetadataParams
from stages.discovery.providers.clouds.metadata import WORD, MetadataService, SessionToken, checked
from stages.discovery.providers.records import Record
from stages.discovery.providers.rest import (
    ALL_ERRORS,
    TokenCredentials,
    Wire,
    api_of,
    credentials_of,
)
from stages.discovery.providers.uplinks import records_under


class AkamaiParams(RestMetadataParams, frozen=True, kw_only=True):
    # With a default, any request could send another provider's `token` to Akamai.
    api_url: Annotated[str, ADDRESS]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url(self.api_url, "apiUrl")


class _Uplink(Wire, frozen=True):
    device: str | None = None


class _Host(Entry, frozen=True):
    host_uuid: str
    region: str | None = None


class _Switch(Entry, frozen=True):
    is_shared = True

    name: str
    uplink: _Uplink | None = None
    hosts: list[_Host] | None = None
    # `gpu_fabric`, or `fabric` for the front-end network.
    fabric: str | None = None


class _Listing(Wire, frozen=True):
    data: list[_Switch] | None
    page: int
    pages: int


async def _records(get: Callable[[int], Awaitable[_Listing]]) -> list[Record]:
    async def fetch(token: str) -> Page[_Switch]:
        number = int(token or 1)
        listing = await get(number)
        if listing.page != number:
            raise UpstreamError(f"Akamai sent page {listing.page} when asked for page {number}", transient=False)
        return Page(listing.data or [], str(number + 1) if number < listing.pages else None)

    switches = await all_pages("Akamai", fetch)
    on_gpu_fabric = {host.host_uuid for one in switches if one.fabric == "gpu_fabric" for host in one.hosts or ()}
    return records_under(
        ((switch.name, switch.uplink.device or "") for switch in switches if switch.uplink),
        (
            (host.host_uuid, switch.name, None)
            for switch in switches
            for host in switch.hosts or ()
            if switch.fabric == "gpu_fabric" or host.host_uuid not in on_gpu_fabric
        ),
    )


class AkamaiProvider(MetadataProvider[AkamaiParams]):
    page_sizes = PageSizes(most=500)
    region_pattern = None
    has_domains = False
    metadata = MetadataService(
        "http://169.254.169.254/v1",
        paths=("/instance",),
        headers={"Accept": "application/json"},
        token=SessionToken("/token", {"Metadata-Token-Expiry-Seconds": "3600"}, "Metadata-Token"),
    )

    def __init__(self, params: AkamaiParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        token = credentials_of(context, TokenCredentials).token
        self._api = api_of(context, params, "Akamai", params.api_url, ALL_ERRORS).using(bearer(token))

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        query = {"region": region, "page_size": str(self.page_size)}
        return await _records(
            lambda page: self._api.get("topology", _Listing, self.bad, query=query | {"page": str(page)})
        )

    @classmethod
    def identity_in(cls, documents: Sequence[str]) -> Identity:
        host = msgspec.json.decode(documents[0], type=_Host)
        return Identity(checked(host.host_uuid, WORD, "host UUID"), checked(host.region, WORD, "region"))
