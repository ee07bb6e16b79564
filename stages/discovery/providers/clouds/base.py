"""What the providers of rented clusters share. Each adds its vendor's request, reply structs and mapping."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, ClassVar, TypeVar

from msgspec import DecodeError, Meta, Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.http import BadRecords
from pipeline.errors import InputError
from pipeline.formats.marks import CONFIG_ONLY, ENDPOINT
from pipeline.formats.params import Params
from pipeline.model.facet import FABRIC, FACETS, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import LOCAL_REGION, Identity, Inventory, NodeKeys
from pipeline.runtime.components import Provider
from pipeline.supervision import compute
from pipeline.telemetry.metrics import Metric
from pipeline.text import quoted
from stages.discovery.providers.clouds.hosts import KnownHosts, known_hosts
from stages.discovery.providers.clouds.metadata import WORD, MetadataService, check_metadata_url, no_identity
from stages.discovery.providers.records import Record, findings_of, first_of_each

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode

REGION_LABEL = "topology.kubernetes.io/region"
ZONE_LABEL = "topology.kubernetes.io/zone"


class CloudParams(Params, frozen=True):
    trim_tiers: Annotated[int, Meta(ge=0, le=2)] = 0


class MetadataParams(CloudParams, frozen=True):
    imds_url: Annotated[str, CONFIG_ONLY] = ""

    def __post_init__(self) -> None:
        check_metadata_url(self.imds_url, "imdsUrl")


# A struct can inherit fields from only one base, so each base of a REST provider's parameters has its variant.
class RestCloudParams(CloudParams, frozen=True, kw_only=True):
    ca_file: Annotated[str, ENDPOINT] = ""
    insecure_skip_verify: Annotated[bool, ENDPOINT] = False


class RestMetadataParams(MetadataParams, frozen=True, kw_only=True):
    ca_file: Annotated[str, ENDPOINT] = ""
    insecure_skip_verify: Annotated[bool, ENDPOINT] = False


class PageSizes(Struct, frozen=True):
    default: int = 100
    most: int = 1000
    least: int = 1


P = TypeVar("P", bound=CloudParams)
M = TypeVar("M", bound=MetadataParams)
T = TypeVar("T")


class CloudProvider(Provider[P]):
    page_sizes: ClassVar[PageSizes] = PageSizes()
    # Whether each region is asked apart. If not, `fetch` is called once, with no region.
    regional: ClassVar[bool] = True
    # What a region must look like. `None` takes any, and none.
    region_pattern: ClassVar[str | None] = WORD
    has_domains: ClassVar[bool] = True
    # Whether Slurm files call the switches `switch.TIER.NUMBER`.
    numbers_switches: ClassVar[bool] = False
    # Ends the reason of a node that has no path.
    advice: ClassVar[str] = "check that it is running and attached to the cluster network"
    # The scheme of a Node's `providerID`, whose last segment is the instance. Empty if that is not known to be so.
    provider_id_scheme: ClassVar[str] = ""
    instance_pattern: ClassVar[str] = WORD
    region_label: ClassVar[str] = REGION_LABEL
    # Gauges about single instances, which each discovery sets afresh.
    gauges: ClassVar[tuple[Metric, ...]] = ()
    # The running discovery's malformed records.
    bad: BadRecords

    @abstractmethod
    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        """The records of `instances`, which maps IDs to node names. More, or repeated ones, do no harm."""

    @property
    def page_size(self) -> int:
        sizes = self.page_sizes
        return max(sizes.least, min(self.context.page_size or sizes.default, sizes.most))

    @property
    def trim_tiers(self) -> int:
        return self.params.trim_tiers

    def offered_facets(self) -> Collection[FacetName]:
        return FACETS if self.has_domains else [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        for gauge in self.gauges:
            gauge.clear()
        self.bad = BadRecords(f"provider {self.context.name}")
        return await self.locate(inventory)

    async def locate(self, inventory: Inventory) -> Findings:
        return await self.findings(inventory.members, await self.records(inventory.members))

    async def records(self, members: Mapping[str, Identity]) -> dict[str, Record]:
        """By node name. If any region fails, all have."""
        for region in {identity.region for identity in members.values()}:
            self._check_region(region)
        regions: dict[str, dict[str, str]] = {}
        for name, identity in members.items():
            regions.setdefault(identity.region if self.regional else "", {})[name] = identity.instance
        records: dict[str, Record] = {}
        for region, nodes in sorted(regions.items()):
            found = first_of_each(await self.fetch(region, {instance: name for name, instance in nodes.items()}))
            records |= {name: found[instance] for name, instance in nodes.items() if instance in found}
        return records

    async def findings(self, members: Mapping[str, Identity], records: Mapping[str, Record]) -> Findings:
        self.bad.check(any_good=any(record.path or record.domain for record in records.values()))
        step = partial(
            findings_of,
            members,
            records,
            trim_tiers=self.trim_tiers,
            advice=self.advice,
            has_domains=self.has_domains,
            numbered=self.numbers_switches,
            bad=self.bad,
        )
        return await compute(step, size=len(members))

    def _check_region(self, region: str) -> None:
        if self.region_pattern and not re.fullmatch(self.region_pattern, region):
            fault = f"{quoted(region)} is not a region" if region else "must specify region"
            raise InputError(f"nodes: {fault}; give each group the region that {self.context.name} knows it by")

    def node_keys(self) -> NodeKeys:
        return NodeKeys(labels=frozenset({self.region_label}))

    @classmethod
    def identify_node(cls, node: "KubeNode") -> Identity | str:
        otherwise = "run the broker, or set nodeMetadata"
        if not cls.provider_id_scheme:
            return f"the Node lacks the instance and region annotations; {otherwise}"
        scheme, _, rest = node.provider_id.partition("://")
        instance = rest.rpartition("/")[2]
        if scheme != cls.provider_id_scheme or not re.fullmatch(cls.instance_pattern, instance):
            fault = f"names no {cls.provider_id_scheme} instance"
            return f"the Node's providerID {quoted(node.provider_id)} {fault}; {otherwise}"
        region = cls.region_of(node) or ("" if cls.regional else LOCAL_REGION)
        if not re.fullmatch(cls.region_pattern or WORD, region):
            return f"the Node has no region in the label {cls.region_label}; set it, {otherwise}"
        return Identity(instance, region)

    @classmethod
    def region_of(cls, node: "KubeNode") -> str:
        return node.labels.get(cls.region_label, "")

    async def identify_hosts(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        raise InputError(f"{self.context.name} cannot tell which instance a Slurm node is; list them under nodes")


class MetadataProvider(CloudProvider[M]):
    """A cloud whose machines can ask a metadata service who they are."""

    metadata: ClassVar[MetadataService]
    # Set once this feed's inventory has come from Slurm.
    _hosts: KnownHosts | None = None

    @classmethod
    @abstractmethod
    def identity_in(cls, documents: Sequence[str]) -> Identity:
        """Read the documents of `metadata.paths`. Raises `ValueError` or `DecodeError` if they hold something else."""

    @property
    def metadata_service(self) -> MetadataService:
        return self.metadata.at(self.params.imds_url)

    def _identity_or_reason(self, documents: Sequence[str]) -> Identity | str:
        try:
            return self.identity_in(documents)
        except (ValueError, DecodeError) as error:
            return no_identity(error)

    @classmethod
    async def own_identity(cls, service: MetadataService, clients: Clients) -> Identity:
        """For the broker, which has no credentials to build a provider with. Raises what `identity_in` does."""
        return cls.identity_in(await service.read(clients))

    async def identify_hosts(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        self._hosts = await self.context.clients.shared(known_hosts, self.context.name, self.metadata_service.url)
        return await self._hosts.identify(names, self.metadata_service, self._identity_or_reason)

    async def locate(self, inventory: Inventory) -> Findings:
        if not self._hosts:
            return await super().locate(inventory)
        members, records = inventory.members, await self.records(inventory.members)
        # A node that has lost its place may be another instance by now.
        self._hosts.note_placed({name for name, record in records.items() if record.path})
        now = await self._hosts.ask_about_lost(self.metadata_service, self._identity_or_reason)
        if replaced := {name: identity for name, identity in now.items() if members.get(name, identity) != identity}:
            members = {**members, **replaced}
            records = {name: records[name] for name in records if name not in replaced} | await self.records(replaced)
            self._hosts.note_placed({name for name, record in records.items() if record.path})
        return replace(await self.findings(members, records), silent=frozenset(inventory.skipped), identities=replaced)
