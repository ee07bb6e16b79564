"""The providers `CLOUD-sim`: a model answers in place of a cloud, and says only as much as that cloud would."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from pipeline.errors import InputError, UpstreamError
from pipeline.model.facet import FABRIC, FACETS, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import Identity, Inventory
from pipeline.runtime.components import ProviderContext
from pipeline.supervision import compute
from stages.discovery.providers.clouds import crusoe
from stages.discovery.providers.clouds.base import CloudParams, CloudProvider
from stages.discovery.providers.files.model.format import EMBEDDED_MODELS, HostGroup, read_model
from stages.discovery.providers.records import Record, findings_of

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode

_TIERS = 3


def _whole(host: str, group: HostGroup) -> Record:
    return Record(host, group.path, group.domain)


def _crusoe(host: str, group: HostGroup) -> Record:
    return crusoe.record_of(host, {crusoe.CLIQUE: group.domain or "", **group.labels})


def _dsx(host: str, group: HostGroup) -> Record:
    """It lists hosts under their switches, so one that has no switch has no domain either."""
    return Record(host, group.path[:_TIERS], group.domain) if group.path else Record(host)


def _gcp(host: str, group: HostGroup) -> Record:
    return (
        Record(host, group.path[:_TIERS], group.domain and group.path[0]) if len(group.path) >= _TIERS else Record(host)
    )


def _lambdai(host: str, group: HostGroup) -> Record:
    return Record(host, group.path, group.domain and f"{group.domain}.simulation")


def _nebius(host: str, group: HostGroup) -> Record:
    return Record(host, group.path if len(group.path) == _TIERS else (), group.domain)


def _oci(host: str, group: HostGroup) -> Record:
    rack = f"{group.domain}.{group.sub_domain}" if group.domain and group.sub_domain else None
    return Record(host, group.path[:_TIERS] if len(group.path) >= _TIERS else (), group.domain, rack)


class _Cloud(Struct, frozen=True):
    record: Callable[[str, HostGroup], Record]
    # The values of `api_error`, which are Topograph's: those that fail with 502, those that are the status to fail
    # with, and those that leave every host without a place. Other values do nothing.
    failing: Collection[int] = ()
    statuses: Collection[int] = ()
    emptying: Collection[int] = ()
    needs_region: bool = True
    has_domains: bool = True
    numbers_switches: bool = False


_CLOUDS = {
    "akamai-sim": _Cloud(_whole, (1,), statuses=range(400, 600), needs_region=False, has_domains=False),
    "aws-sim": _Cloud(_whole, (4, 5)),
    "crusoe-sim": _Cloud(_crusoe, needs_region=False),
    "dsx-sim": _Cloud(_dsx, (2, 3), needs_region=False),
    "firebird-sim": _Cloud(_whole, (1,), statuses=(400, 404, 429), needs_region=False, has_domains=False),
    "gcp-sim": _Cloud(_gcp, (2, 3)),
    "lambdai-sim": _Cloud(_lambdai, (2, 3)),
    "nebius-sim": _Cloud(_nebius, (2, 3), emptying=(4, 5)),
    "nscale-sim": _Cloud(_whole, (2,)),
    "oci-sim": _Cloud(_oci, (2, 3, 4, 5), numbers_switches=True),
}


class SimulatorParams(CloudParams, frozen=True, kw_only=True):
    model_file_name: Annotated[str, Meta(min_length=1)]
    trim_tiers: Annotated[int, Meta(ge=0)] = 0
    api_error: int = field(name="api_error", default=0)


class Simulator(CloudProvider[SimulatorParams]):
    """A host's name in the model is its instance ID."""

    lists_nodes = True
    # No address is made of a model's region, so any will do.
    regional, region_pattern = False, None
    advice = "check that the model has this host, under as many tiers as the provider has"

    def __init__(self, params: SimulatorParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._cloud = _CLOUDS[context.name]
        self._file = context.files.input(params.model_file_name, embedded=EMBEDDED_MODELS)
        self._hosts: Mapping[str, HostGroup] = {}

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return [("file", {"path": str(self._file.path)})] if self._file.path else []

    def offered_facets(self) -> Collection[FacetName]:
        return FACETS if self._cloud.has_domains else [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        self._hosts = {host: group for group in await read_model(self._file) for host in group.hosts}
        listed = inventory or Inventory.of({host: Identity(host, group.region) for host, group in self._hosts.items()})
        if self._cloud.needs_region and not all(identity.region for identity in listed.members.values()):
            raise InputError(
                f"nodes: must specify region; give each group the region that {self.context.name} knows it by"
            )
        records = await self.records(listed.members)
        findings = await compute(lambda: self._findings(listed.members, records), size=len(listed.members))
        labels = {name: group.labels for name, of in listed.members.items() if (group := self._hosts.get(of.instance))}
        return replace(findings, inventory=None if inventory else listed, labels=labels)

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        cloud, error = self._cloud, self.params.api_error
        if error in cloud.failing or error in cloud.statuses:
            status = error if error in cloud.statuses else None
            raise UpstreamError("failed to get the topology: simulated API error", status=status)
        known = (host for host in instances if host in self._hosts)
        return [Record(host) if error in cloud.emptying else cloud.record(host, self._hosts[host]) for host in known]

    def _findings(self, members: Mapping[str, Identity], records: Mapping[str, Record]) -> Findings:
        return findings_of(
            members,
            records,
            trim_tiers=self.trim_tiers,
            advice=self.advice,
            has_domains=self._cloud.has_domains,
            numbered=self._cloud.numbers_switches,
        )

    @classmethod
    def identify_node(cls, node: "KubeNode") -> Identity | str:
        return Identity(node.name)

    async def identify_hosts(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        return {name: Identity(name) for name in names}
