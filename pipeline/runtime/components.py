"""The three contracts that components fulfil: `Source`, `Provider` and `Engine`.

A constructor checks its parameters and touches nothing outside the process, since `validate` calls it.
Components raise `TopocastError`; retries, deadlines, logs and traces belong to the stage that runs them.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar, get_args

from msgspec import Struct, field

from pipeline.clients import Clients
from pipeline.clients.access import FileAccess
from pipeline.conditions import Condition
from pipeline.formats.params import Params
from pipeline.model.facet import FACETS, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import Identity, Inventory, NodeKeys
from pipeline.model.topology import Topology
from pipeline.model.workload import Trial
from pipeline.runtime.pool_limit import PoolLimit
from pipeline.state.store import Memory

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode


class Context(Struct, frozen=True, kw_only=True):
    """What a component is given besides its parameters."""

    # The sink's name, or else the name that the component was chosen by.
    name: str
    clients: Clients
    files: FileAccess
    # The parameters, in lower case, that an HTTP caller chose and the operator did not.
    caller_params: frozenset[str] = frozenset()


class SourceContext(Context, frozen=True, kw_only=True):
    discovery_reads: NodeKeys = NodeKeys()


class ProviderContext(Context, frozen=True, kw_only=True):
    # `None` when there is no credentials file and the request brought none.
    credentials: Mapping[str, Any] | None = None
    page_size: int | None = None
    # The facets that are wanted of it. It may skip the work for any other.
    facets: tuple[FacetName, ...] = FACETS
    # Whether the config asks for the error counters of the ports.
    reads_counters: bool = False
    # Its section of the state store. Only a provider of the config has one.
    memory: Memory | None = None


async def _no_installation() -> str:
    return ""


class EngineContext(Context, frozen=True, kw_only=True):
    # This sink's section of the state store.
    memory: Memory
    # Whether a request or `generate` made the sink, and not the config.
    is_request: bool = False
    is_dry_run: bool = False
    # What tells this installation's marks of ownership from another's, as a valid label value.
    installation: Callable[[], Awaitable[str]] = _no_installation
    # Every topology that the engine is given has passed this.
    pool: PoolLimit = field(default_factory=PoolLimit)


class Change(Struct, frozen=True):
    """One write that a plan asks for. An engine's subclass carries what `apply` needs."""

    target: str
    # False for what an engine only notes for itself. That is applied, but nobody is told of a write.
    is_write: ClassVar[bool] = True

    def only_marks(self) -> bool:
        """Whether it only records who keeps something that is right already. People see the others first."""
        return False

    def describe(self) -> str:
        """The change in words or as a diff, for `topocast plan` and dry runs."""
        return self.target


P = TypeVar("P", bound=Params)
C = TypeVar("C", bound=Change)


class Plan(Struct, Generic[C], frozen=True):
    changes: Sequence[C] = ()
    # What a request is answered with.
    output: str = "OK\n"
    # Shown in status, without failing the sink.
    warnings: Sequence[str] = ()
    # Seconds until the target may be written. The sink plans afresh after them.
    wait: float = 0.0
    # What the sink waits for, if these changes do not yet give the target all that it should hold.
    pending: str = ""
    # What a person must do although the sink works, each with its cause and the next step.
    attention: Sequence[str] = ()
    # Why the target is written, where a new topology is not why. Such a write is held if it would hurt a job.
    cause: str = ""
    # Places trial jobs by the target as it is and as it would be.
    trials: Callable[[], Sequence[Trial]] | None = None
    # The ID to accept, if the stage has held the write.
    held: str = ""
    # What is wrong with the scheduler's side, as `Engine.read_back` has found it.
    conditions: Sequence[Condition] = ()
    # What could not be checked there. Status shows it among the warnings.
    unchecked: Sequence[str] = ()
    # Whether the scheduler has said what it holds, and that was compared with the target. `None` if the scheduler
    # reads the target itself.
    is_compared: bool | None = None

    @property
    def writes(self) -> list[C]:
        return [change for change in self.changes if change.is_write]


class Target(Struct, frozen=True):
    """Something that only one writer may have, named in words: `file /etc/slurm/topology.conf`."""

    name: str
    # For targets on Kubernetes Nodes: the labels that limit the claim to some of them.
    selector: Mapping[str, str] | None = None

    def overlaps(self, other: "Target") -> bool:
        ours, theirs = self.selector or {}, other.selector or {}
        return self.name == other.name and all(theirs.get(key, value) == value for key, value in ours.items())

    def within(self, pool: str) -> "Target":
        """No node is in two pools, so a pool limits a claim as a label does. No label has the empty key."""
        return Target(self.name, {**self.selector, "": pool}) if pool and self.selector is not None else self


class Wake(Protocol):
    def __call__(self, *, drift: bool = True) -> None:
        """Have the sink plan again. `drift` is true if its target changed, and false if another input did."""


class Component(Generic[P]):
    uses_kubernetes: ClassVar[bool] = False
    params: P

    @classmethod
    def params_type(cls) -> type[Params]:
        """The struct that the class names in its bases, as in `class Csv(Engine[CsvParams, Change])`."""
        for ancestor in cls.__mro__:
            for base in vars(ancestor).get("__orig_bases__", ()):
                for argument in get_args(base):
                    if isinstance(argument, type) and issubclass(argument, Params):
                        return argument
        return Params


class Source(Component[P], ABC):
    def __init__(self, params: P, context: SourceContext) -> None:
        self.params, self.context = params, context

    @abstractmethod
    async def watch(self, notify: Callable[[str], None]) -> None:
        """Call `notify` with a reason whenever the topology may have changed. It never blocks."""


class Provider(Component[P], ABC):
    # Whether its findings hold their own inventory, as those from a model or capture do.
    lists_nodes: ClassVar[bool] = False
    # A plugin's way to give parameters the marks `ENDPOINT` and `CONFIG_ONLY`, by their key paths.
    endpoint_params: ClassVar[tuple[str, ...]] = ()
    operator_params: ClassVar[tuple[str, ...]] = ()

    def __init__(self, params: P, context: ProviderContext) -> None:
        self.params, self.context = params, context

    @abstractmethod
    async def discover(self, inventory: Inventory | None) -> Findings:
        """Find where the nodes are. `inventory` is `None` only for a provider that lists nodes."""

    def offered_facets(self) -> Collection[FacetName]:
        """The facets that its findings can hold. Until it has answered, sinks treat these as unknown."""
        return FACETS

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        """The kinds and parameters of the sources that suit it, besides the inventory's and the rescan."""
        return ()

    def node_selector(self) -> Mapping[str, str]:
        """The labels that limit a Kubernetes inventory."""
        return {}

    def node_keys(self) -> NodeKeys:
        """What `discover` and `identify_node` read of a Kubernetes Node."""
        return NodeKeys()

    @classmethod
    def identify_node(cls, node: "KubeNode") -> Identity | str:
        """The identity of a Node that has no identity annotations, or why it has none. The broker asks the class."""
        return Identity(node.name)

    async def identify_hosts(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        """For each of Slurm's nodes, its identity or why it has none."""
        return {name: Identity(name) for name in names}


class Engine(Component[P], ABC, Generic[P, C]):
    def __init__(self, params: P, context: EngineContext) -> None:
        self.params, self.context = params, context

    @abstractmethod
    async def plan(self, topology: Topology) -> Plan[C]:
        """Compare the whole topology with the live target. Writes nothing."""

    @abstractmethod
    async def apply(self, changes: Sequence[C]) -> None:
        """Make the changes of the latest plan. Never called with none."""

    async def read_back(self, plan: Plan[C]) -> Plan[C]:
        """`plan`, with what the scheduler now holds wrongly and what could not be checked. It follows any writes."""
        return plan

    async def text(self, topology: Topology) -> str | None:
        """The file that it would write, for `topocast generate`. `None` if it writes none."""
        return None

    def switch_names(self, topology: Topology) -> Mapping[str, str]:
        """By ID, the operator's own names for switches, where the target has such."""
        return {}

    def block_nodes(self) -> Mapping[str, str]:
        """By name, the host list of each block that the target has, or had until all of its nodes left."""
        return {}

    def startup_taints(self) -> Sequence[str]:
        """The keys of the taints that it takes off new Nodes. No job tolerates them."""
        return ()

    def targets(self) -> Sequence[Target]:
        """What it writes. An engine with no target only returns text."""
        return ()

    def target_group(self) -> str:
        """Requests whose engines give the same text here write in turn, under one guard."""
        return min(target.name for target in self.targets())

    def needed_facets(self) -> Collection[FacetName]:
        """While one of these is unknown for any node, the sink waits. An engine that heeds `unknown` needs none."""
        return FACETS

    async def plan_recovery(self, topology: Topology) -> Plan[C]:
        """What may be done while the sink waits, or has only a saved topology that may be far out of date."""
        return Plan()

    def link(self, sinks: Mapping[str, "Engine[Any, Any]"]) -> None:
        """Meet the config's sinks, by name, once all are built."""

    async def watch(self, wake: Wake) -> None:
        """Call `wake` whenever the target or another input may have changed."""

    def check_facets(self, offered: Collection[FacetName]) -> None:
        """Raise `InputError` if the sink can never work with providers that find only these facets."""

    def explain(self, node: str, topology: Topology) -> str | None:
        """What this sink says of a node, for `topocast show --node`."""
        return None
