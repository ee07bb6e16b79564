"""Oracle Cloud: the tenancy's compute hosts."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import urlencode

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.http import Api, Entry, HttpError, Page, all_pages, check_url, segment
from pipeline.errors import UpstreamError, sole_error
from pipeline.formats.marks import CONFIG_ONLY
from pipeline.model.facet import DOMAINS
from pipeline.model.inventory import Identity
from pipeline.runtime.components import ProviderContext
from pipeline.telemetry.metrics import Metric
from stages.discovery.providers.clouds import sdk
from stages.discovery.providers.clouds.base import MetadataProvider
from stages.discovery.providers.clouds.metadata import REGION, MetadataService, checked
from stages.discovery.providers.clouds.oci.signing import OciCredentials, Signatory, compute_url
from stages.discovery.providers.records import Record
from stages.discovery.providers.rest import credentials_of

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode

T = TypeVar("T")

HOSTS_AT_ONCE = 8
_LATENCY = Metric(
    "Histogram", "topograph_oci_request_latency", "Seconds per call to OCI.", ("method", "status"), sdk.LATENCY_BUCKETS
)
_MISSING = Metric("Gauge", "topograph_oci_missing_host_data", "1 for a tier that a host lacks.", ("data", "node_name"))
_TIERS = ("localBlock", "networkBlock", "hpcIsland")


class OciParams(sdk.SdkParams, frozen=True):
    federation_endpoint: Annotated[str, CONFIG_ONLY] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.federation_endpoint:
            check_url(self.federation_endpoint, "federationEndpoint")


class _Host(Entry, frozen=True, rename="camel"):
    id: str
    instance_id: str | None = None
    local_block_id: str | None = None
    network_block_id: str | None = None
    hpc_island_id: str | None = None
    gpu_memory_fabric_id: str | None = None
    # Free-form, and absent from a listing.
    additional_data: Any = None

    @property
    def rack(self) -> str:
        found = self.additional_data
        for key in ("locationDetails", "rack"):
            found = found.get(key) if isinstance(found, dict) else None
        return str(found) if isinstance(found, str | int) else ""


class _Listing(Struct, frozen=True):
    items: list[_Host]


async def _records(
    list_page: Callable[[str], Awaitable[Page[_Host]]],
    get_host: Callable[[str], Awaitable[_Host | None]],
    wanted: Mapping[str, str],
) -> list[Record]:
    hosts = [host for host in await all_pages("OCI", list_page) if host.instance_id in wanted]
    # The rack divides a GPU memory fabric, so only hosts in one need the further call.
    pending = iter([host for host in hosts if host.gpu_memory_fabric_id])
    racks: dict[str, str | None] = {}

    async def read_racks() -> None:
        for host in pending:
            details = await get_host(host.id)
            racks[host.id] = details.rack if details else None

    try:
        async with anyio.create_task_group() as tasks:
            for _ in range(HOSTS_AT_ONCE):
                tasks.start_soon(read_racks)
    except ExceptionGroup as group:
        raise sole_error(group) from None
    return [_record(host, rack, wanted) for host in hosts if (rack := racks.get(host.id, "")) is not None]


def _record(host: _Host, rack: str, names: Mapping[str, str]) -> Record:
    instance, fabric = host.instance_id or "", host.gpu_memory_fabric_id
    path = (host.local_block_id or "", host.network_block_id or "", host.hpc_island_id or "")
    for tier, switch in zip(_TIERS, path, strict=True):
        if not switch:
            _MISSING.record(1, tier, names[instance])
    return Record(instance, path if all(path) else (), fabric, f"{fabric}.{rack}" if rack else None)


class OciProvider(MetadataProvider[OciParams]):
    region_pattern = REGION
    instance_pattern = r"ocid1\.[A-Za-z0-9._-]+"
    provider_id_scheme = "oci"
    numbers_switches = True
    gauges = (_MISSING,)
    advice = "only bare metal hosts on dedicated capacity have a local block, network block and HPC island"
    metadata = MetadataService(
        "http://169.254.169.254/opc/v2",
        ("/instance/id", "/instance/canonicalRegionName"),
        {"Authorization": "Bearer Oracle"},
        variable="OCI_METADATA_BASE_URL",
    )

    def __init__(self, params: OciParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        sdk.require_extra("oci", "oci")
        self._key = credentials_of(self.context, OciCredentials) if context.credentials else None

    @classmethod
    def identity_in(cls, documents: Sequence[str]) -> Identity:
        instance, region = documents
        return Identity(checked(instance, cls.instance_pattern, "instance ID"), checked(region, REGION, "region"))

    @classmethod
    def identify_node(cls, node: "KubeNode") -> Identity | str:
        bare = node.provider_id.startswith("ocid1.")
        return super().identify_node(replace(node, provider_id=f"oci://{node.provider_id}") if bare else node)

    @classmethod
    def region_of(cls, node: "KubeNode") -> str:
        in_ocid = re.search(r"ocid1\.instance\.[^.]*\.([^.]+)\.", node.provider_id)
        return super().region_of(node) or (in_ocid[1] if in_ocid else "")

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        signatory = Signatory(self._key, self.metadata_service.url, self.params.federation_endpoint)
        tenancy = await signatory.tenancy()
        root = (self.params.endpoint or compute_url(region)).rstrip("/").removesuffix("/20160918")

        async def get(method: str, path: str, shape: type[T]) -> tuple[T, str]:
            url = f"{root}/20160918/{path}"
            api = Api(self.context.clients, "OCI", url, auth=signatory.auth_for(url))
            with sdk.timed(_LATENCY, method):
                reply = await api.send("GET")
            return api.decode(reply, shape, bad=self.bad), reply.headers.get("opc-next-page", "")

        async def list_page(token: str) -> Page[_Host]:
            query = {"compartmentId": tenancy, "computeHostInSubtree": "true", "page": token}
            query["limit"] = str(self.page_size) if self.context.page_size else ""
            path = "computeHosts?" + urlencode({key: value for key, value in query.items() if value})
            try:
                listing, following = await get("ListComputeHosts", path, _Listing)
            except HttpError as error:
                if b"NotAuthorizedOrNotFound" in error.reply.body:
                    advice = "allow reading compute-bare-metal-hosts in the tenancy"
                    raise UpstreamError(f"OCI refused to list the hosts in {region}; {advice}", status=403) from error
                raise
            return Page(listing.items, following)

        async def get_host(host: str) -> _Host | None:
            if DOMAINS not in self.context.facets:
                return _Host(host)
            try:
                return (await get("GetComputeHost", f"computeHosts/{segment(host)}", _Host))[0]
            except HttpError as error:
                if error.reply.status != 404:
                    raise
                self.bad.add({"id": host}, "the host is listed, but it is gone or may not be read")
                return None

        return await _records(list_page, get_host, instances)
