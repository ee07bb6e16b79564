"""The base of the `*-sim` providers: a model answers in place of the vendor, to the real paging and mapping."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

from msgspec import Meta, field
from msgspec.structs import replace

from pipeline.errors import UpstreamError
from pipeline.model.findings import Findings
from pipeline.model.inventory import Identity, Inventory
from pipeline.runtime.components import ProviderContext
from stages.discovery.providers.clouds.base import CloudParams, CloudProvider
from stages.discovery.providers.files.model.format import EMBEDDED_MODELS, HostGroup, read_model
from stages.discovery.providers.records import Record

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode

T = TypeVar("T")

# Each host of a model, whose name is its instance ID, with what the model says of it.
Hosts = Mapping[str, HostGroup]

_TRAITS = ("page_sizes", "regional", "has_domains", "numbers_switches", "gauges")


class SimulatorParams(CloudParams, frozen=True, kw_only=True):
    model_file_name: Annotated[str, Meta(min_length=1)]
    trim_tiers: Annotated[int, Meta(ge=0)] = 0
    api_error: int = field(name="api_error", default=0)


class Simulator(CloudProvider[SimulatorParams]):
    """Declare one as `class AwsSimulator(Simulator, of=AwsProvider)`, which takes over that provider's traits."""

    lists_nodes = True
    advice = "check that the model has this host, under as many tiers as the provider has"
    # The step that each value of `api_error` makes fail. Other values do nothing.
    api_errors: ClassVar[Mapping[int, str]] = {}

    def __init_subclass__(cls, of: type[CloudProvider[Any]] | None = None) -> None:
        super().__init_subclass__()
        if of:
            for trait in _TRAITS:
                setattr(cls, trait, getattr(of, trait))
            # No address is made of a model's region, so any will do.
            cls.region_pattern = of.region_pattern and ".+"

    def __init__(self, params: SimulatorParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._file = context.files.input(params.model_file_name, embedded=EMBEDDED_MODELS)
        self._hosts: Hosts = {}

    @abstractmethod
    async def simulate(self, hosts: Hosts, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        """`fetch`, with the vendor's replies made from `hosts`. Those are all the model's, whatever the region."""

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return [("file", {"path": str(self._file.path)})] if self._file.path else []

    async def discover(self, inventory: Inventory | None) -> Findings:
        self._hosts = {host: group for group in await read_model(self._file) for host in group.hosts}
        if step := self.api_errors.get(self.params.api_error):
            raise UpstreamError(f"failed to {step}: simulated API error")
        listed = inventory or Inventory.of({host: Identity(host, group.region) for host, group in self._hosts.items()})
        labels = {name: group.labels for name, of in listed.members.items() if (group := self._hosts.get(of.instance))}
        return replace(await super().discover(listed), inventory=None if inventory else listed, labels=labels)

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        return await self.simulate(self._hosts, region, instances)

    @classmethod
    def identify_node(cls, node: "KubeNode") -> Identity | str:
        return Identity(node.name)

    async def identify_hosts(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        return {name: Identity(name) for name in names}


def page_of(items: Sequence[T], token: str, size: int) -> tuple[Sequence[T], str]:
    """One page of a simulated listing, and the token of the next. The last page's is empty."""
    end = int(token or 0) + size
    return items[end - size : end], str(end) if end < len(items) else ""
