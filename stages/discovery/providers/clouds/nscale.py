"""Provider `nscale`: Nscale's Radar API."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.http import BadRecords, Entry, Page, all_pages, bearer, check_url
from pipeline.errors import UpstreamError
from pipeline.formats.marks import ADDRESS
from pipeline.formats.params import Params
from pipeline.model.host_names import match_names
from pipeline.model.inventory import Identity
from pipeline.runtime.components import ProviderContext
from pipeline.text import quoted
from stages.discovery.providers.clouds.base import MetadataProvider, RestMetadataParams
from stages.discovery.providers.clouds.metadata import WORD, MetadataService, checked
from stages.discovery.providers.records import Record
from stages.discovery.providers.rest import (
    ALL_ERRORS,
    Text,
    Wire,
    api_of,
    credentials_of,
)


class NscaleParams(RestMetadataParams, frozen=True, kw_only=True):
    trim_tiers: Annotated[int, Meta(ge=0)] = 0
    radar_api_url: Annotated[str, ADDRESS]
    instance_api_url: Annotated[str, ADDRESS] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_url(self.radar_api_url, "radarApiUrl")
        if self.instance_api_url:
            check_url(self.instance_api_url, "instanceApiUrl")


class _Credentials(Params, frozen=True):
    org: Text
    token: Text
    region: str = ""


class _Server(Entry, frozen=True):
    server_id: str | None = None
    # What the first version of the API calls it.
    instance_id: str | None = None
    network_node_path: list[str] | None = None
    block_id: str | None = None


class _Listing(Wire, frozen=True):
    results: list[_Server] | None


class _Named(Wire, frozen=True):
    id: str
    name: str


class _Instance(Entry, frozen=True):
    metadata: _Named


class _Meta(Wire, frozen=True):
    server: str = field(name="serverID")
    region: str | None = field(name="regionID", default=None)


class _Metadata(Wire, frozen=True):
    meta: _Meta


async def _records(get: Callable[[int], Awaitable[_Listing]], bad: BadRecords) -> list[Record]:
    async def fetch(token: str) -> Page[_Server]:
        offset, faults = int(token or 0), len(bad.messages)
        servers = (await get(offset)).results or []
        # Malformed records count towards the offset, but a server that ignores it must not be asked for ever.
        count = len(servers) + len(bad.messages) - faults
        is_repeat = not servers and set(bad.messages[:faults]).issuperset(bad.messages[faults:])
        return Page(servers, None if is_repeat else str(offset + count))

    return [
        Record(one.server_id or one.instance_id or "", tuple(reversed(one.network_node_path or ())), one.block_id)
        for one in await all_pages("Nscale", fetch)
    ]


class NscaleProvider(MetadataProvider[NscaleParams]):
    metadata = MetadataService("http://169.254.169.254/openstack/latest/meta_data.json", paths=("",))
    _identifies_by_name = False

    def __init__(self, params: NscaleParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        credentials = credentials_of(context, _Credentials)
        self._org, self._region = credentials.org.strip(), credentials.region.strip()
        self._api = api_of(context, params, "Nscale", params.radar_api_url, ALL_ERRORS).using(bearer(credentials.token))

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        async def get(offset: int) -> _Listing:
            query = {"limit": self.page_size, "offset": offset}
            headers = {"X-Organization": self._org, "X-Region": region}
            return await self._api.get("v2/topology", _Listing, self.bad, query=query, headers=headers)

        records = await _records(get, self.bad)
        if self._identifies_by_name and records and instances.keys().isdisjoint(one.instance for one in records):
            raise UpstreamError(
                f"no ID from the instance API, such as {quoted(min(instances))}, is a server_id in the topology, such "
                f"as {quoted(records[0].instance)}; remove instanceApiUrl, and each node's metadata service is asked",
                transient=False,
            )
        return records

    @classmethod
    def identity_in(cls, documents: Sequence[str]) -> Identity:
        meta = msgspec.json.decode(documents[0], type=_Metadata).meta
        return Identity(checked(meta.server, WORD, "server ID"), checked(meta.region or "", WORD, "region"))

    @classmethod
    async def own_identity(cls, service: MetadataService, clients: Clients) -> Identity:
        """A Slurm node needs a region, but the broker writes the ID even where there is none."""
        documents = await service.read(clients)
        meta = msgspec.json.decode(documents[0], type=_Metadata).meta
        return cls.identity_in(documents) if meta.region else Identity(checked(meta.server, WORD, "server ID"), "")

    async def identify_hosts(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        if self.params.instance_api_url and self._region and not self.params.imds_url:
            self._identifies_by_name = True
            return await self._identify_by_name(names)
        return {
            name: f"it is in region {quoted(found.region)}, but the credential region is {quoted(self._region)}"
            if isinstance(found, Identity) and self._region not in ("", found.region)
            else found
            for name, found in (await super().identify_hosts(names)).items()
        }

    async def _identify_by_name(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        api = replace(self._api, url=self.params.instance_api_url)
        query = {"organizationID": self._org, "regionID": self._region}
        bad = BadRecords("Nscale")
        listed = [instance.metadata for instance in await api.get("v2/instances", list[_Instance], bad, query=query)]
        bad.check(any_good=bool(listed))
        matches = match_names((instance.name for instance in listed), names)
        absent = "the instance API lists no instance of this name in the region; check both"
        absent += f". It may be this one: {bad.messages[0]}" if bad.messages else ""
        found: dict[str, Identity | str] = {}
        for instance in listed:
            if name := matches.nodes.get(instance.name):
                twice = "several instances have this name; rename one"
                found[name] = twice if name in found else Identity(instance.id, self._region)
        return {name: found.get(name) or matches.ambiguous.get(name, absent) for name in names}
