"""Google Cloud: `physicalHostTopology` in Compute Engine's list of instances. A region here is a zone."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import anyio
from msgspec import Struct, field

from pipeline.clients.http import Api, Entry, HttpError, Page, all_pages, segment
from pipeline.clients.retries import with_retries
from pipeline.errors import UpstreamError
from pipeline.formats.marks import CONFIG_ONLY_IF_SET
from pipeline.model.inventory import Identity, NodeKeys
from pipeline.runtime.components import ProviderContext
from pipeline.telemetry.metrics import Metric
from stages.discovery.providers.clouds import sdk
from stages.discovery.providers.clouds.base import ZONE_LABEL, MetadataProvider, PageSizes
from stages.discovery.providers.clouds.gcp.credentials import DefaultCredentials
from stages.discovery.providers.clouds.metadata import REGION, MetadataService, checked
from stages.discovery.providers.records import Record

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode

# A sub-block is an NVLink domain on these machine types, and a mere enclosure on all others.
NVLINK_MACHINE_TYPES = ("a4x-",)
_ID_ANNOTATION = "container.googleapis.com/instance_id"
_FIELDS = "nextPageToken,items(id,name,machineType,resourceStatus)"

_LATENCY = Metric(
    "Histogram",
    "topograph_gcp_request_latency",
    "Seconds per call to Compute Engine.",
    ("method",),
    sdk.LATENCY_BUCKETS,
)
_MISSING = {
    part: Metric("Gauge", f"topograph_gcp_missing_{part}", "1 for an instance that lacks it.", ("instance_name",))
    for part in ("resource_status", "physical_host_topology", "topology_info")
}


class GcpParams(sdk.SdkParams, frozen=True):
    project_id: Annotated[str, CONFIG_ONLY_IF_SET] = field(name="project_id", default="")
    nvlink_machine_types: tuple[str, ...] = NVLINK_MACHINE_TYPES
    # The Helm chart reads these two, and passes them on with the rest.
    service_account_keys_secret: Any = None
    workload_identity_federation: Any = None


class _Place(Struct, frozen=True):
    subblock: str | None = None
    block: str | None = None
    cluster: str | None = None


class _Status(Struct, frozen=True, rename="camel"):
    physical_host_topology: _Place | None = None


class _Instance(Entry, frozen=True, rename="camel"):
    id: str | int
    name: str = ""
    machine_type: str = ""
    resource_status: _Status | None = None


class _Listing(Struct, frozen=True, rename="camel"):
    items: list[_Instance] = []
    next_page_token: str | None = None


async def _records(
    list_page: Callable[[str], Awaitable[_Listing]], wanted: Mapping[str, str], nvlink_types: tuple[str, ...]
) -> list[Record]:
    async def page(token: str) -> Page[_Instance]:
        listing = await list_page(token)
        return Page(listing.items, listing.next_page_token)

    # A `providerID` has the instance's name and not its ID. No name is a number, so the two cannot be confused.
    items = await all_pages("Compute Engine", page)
    return [_record(key, item, nvlink_types) for item in items for key in (str(item.id), item.name) if key in wanted]


def _record(key: str, item: _Instance, nvlink_types: tuple[str, ...]) -> Record:
    place = item.resource_status and item.resource_status.physical_host_topology
    if place and place.subblock and place.block and place.cluster:
        nvlink = item.machine_type.rpartition("/")[2].startswith(nvlink_types)
        return Record(key, (place.subblock, place.block, place.cluster), place.subblock if nvlink else None)
    part = "topology_info" if place else "physical_host_topology" if item.resource_status else "resource_status"
    _MISSING[part].record(1, item.name or key)
    return Record(key)


class GcpProvider(MetadataProvider[GcpParams]):
    page_sizes = PageSizes(default=500, most=500)
    region_pattern = REGION
    region_label = ZONE_LABEL
    provider_id_scheme = "gce"
    gauges = tuple(_MISSING.values())
    advice = (
        "the region must be a zone, and only running instances of A3 High and later, H4D, "
        "or those with a placement or workload policy have a topology"
    )
    metadata = MetadataService(
        "http://metadata.google.internal/computeMetadata/v1",
        ("/instance/id", "/instance/zone"),
        {"Metadata-Flavor": "Google"},
        variable="GCE_METADATA_HOST",
    )

    def __init__(self, params: GcpParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        sdk.require_extra("gcp", "google.auth")

    @classmethod
    def identity_in(cls, documents: Sequence[str]) -> Identity:
        zone = checked(documents[1], f"(?:[a-z0-9-]+/)*{REGION}", "zone").rpartition("/")[2]
        return Identity(checked(documents[0], "[0-9]{1,20}", "instance ID"), zone)

    def node_keys(self) -> NodeKeys:
        return super().node_keys() | NodeKeys(annotations=frozenset({_ID_ANNOTATION}))

    @classmethod
    def region_of(cls, node: "KubeNode") -> str:
        zone = re.fullmatch(r"gce://[^/]*/([^/]+)/[^/]+", node.provider_id)
        return super().region_of(node) or (zone[1] if zone else "")

    @classmethod
    def identify_node(cls, node: "KubeNode") -> Identity | str:
        number, zone = node.annotations.get(_ID_ANNOTATION, ""), cls.region_of(node)
        if number.isdigit() and re.fullmatch(REGION, zone):
            return Identity(number, zone)
        return super().identify_node(node)

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        credentials = DefaultCredentials(self.context.clients, self.metadata_service)
        project = self.params.project_id.strip() or await credentials.project()
        root = self.params.endpoint or os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "")
        root = root.rstrip("/").removesuffix("/compute/v1") or "https://compute.googleapis.com"
        api = Api(self.context.clients, "Compute Engine", root, auth=credentials.login())
        path = f"compute/v1/projects/{segment(project)}/zones/{region}/instances"

        async def list_page(token: str) -> _Listing:
            query = {"maxResults": str(self.page_size), "pageToken": token, "fields": _FIELDS}
            began = anyio.current_time()
            try:
                return await api.get(path, _Listing, self.bad, query=query)
            except HttpError as error:
                if error.status == 403 and b"ratelimitexceeded" in error.reply.body.lower():
                    raise UpstreamError(
                        f"Compute Engine limits the rate of reads in {region}; raise its quota"
                    ) from error
                raise
            finally:
                _LATENCY.record(anyio.current_time() - began, "ListInstances")

        return await _records(
            lambda token: with_retries(lambda: list_page(token)), instances, self.params.nvlink_machine_types
        )
