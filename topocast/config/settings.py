"""The keys of the config file. Topograph's server config is a subset."""

from ipaddress import ip_address
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.duration import Duration
from pipeline.formats.params import Params, if_empty, refuse_dry_run
from pipeline.model.facet import FACETS
from stages.discovery.inventory import NodeMetadata
from stages.discovery.inventory.fixed import NodeGroup
from topocast.config.cabling import CablingSettings
from topocast.config.providers import Name, OverrideSettings, PoolSettings, ProviderChoice, ProviderSettings

DEFAULT_PORT = 49021
MAX_SINKS = 64
MAX_PROVIDERS = 16


def _require_positive(**durations: float | None) -> None:
    for key, seconds in durations.items():
        if seconds is not None and seconds <= 0:
            raise InputError(f"{key} must be more than zero")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


class Http(Params, frozen=True):
    host: str = ""
    port: Annotated[int, Meta(ge=0, le=65535)] = DEFAULT_PORT
    ssl: bool = False
    writable_paths: list[str] | None = None
    token_file: str = ""
    read_token_file: str = ""
    anonymous: Literal["none", "read", "write"] = "none"
    # Names or numeric IDs.
    operator_users: tuple[str | int, ...] = ("slurm",)
    reachable_hosts: tuple[str, ...] = ()


class Ssl(Params, frozen=True):
    cert: str = ""
    key: str = ""
    ca_cert: str = field(name="ca_cert", default="")
    require_client_cert: bool = False


class Listener(Params, frozen=True):
    """The part of a config that tells a command where its server is."""

    http: Http = Http()
    ssl: Ssl = Ssl()


class SourceSettings(Params, frozen=True):
    kind: str
    params: dict[str, Any] = {}


class SinkSettings(Params, frozen=True):
    engine: str
    # Defaults to the engine's.
    name: Name = ""
    params: dict[str, Any] = {}
    # Left blank it is a mistake, and not a licence to write.
    dry_run: Annotated[bool, if_empty(True)] = False
    timeout: Duration = Duration(600)

    def __post_init__(self) -> None:
        _require_positive(timeout=self.timeout)


class Guard(Params, frozen=True):
    max_loss: Annotated[float, Meta(ge=0, le=1)] = 0.25
    window: Duration = Duration(3600)
    settle: Duration | None = None
    approve: bool = False


class History(Params, frozen=True):
    keep: Duration = Duration(90 * 86400)


class LeaderElection(Params, frozen=True):
    lease: str = ""


class KubeClient(Params, frozen=True):
    qps: Annotated[float, Meta(ge=0)] = 0
    burst: Annotated[int, Meta(ge=0)] = 0


class Settings(Params, frozen=True):
    http: Http = Http()
    ssl: Ssl = Ssl()
    request_aggregation_delay: Duration = Duration(15)
    max_aggregation_delay: Duration | None = None
    discovery_timeout: Duration = Duration(300)
    provider: str | ProviderChoice = ""
    provider_params: dict[str, Any] = {}
    providers: Annotated[list[ProviderSettings], Meta(max_length=MAX_PROVIDERS)] = []
    overrides: list[OverrideSettings] = []
    pools: list[PoolSettings] = []
    engine: str = ""
    engine_params: dict[str, Any] = {}
    page_size: int | None = None
    credentials_path: str = ""
    env: dict[str, str] = {}
    node_metadata: NodeMetadata | None = None
    nodes: list[NodeGroup] = []
    inventory: Literal["kubernetes", "slurm"] | None = None
    sources: list[SourceSettings] | None = None
    sinks: Annotated[list[SinkSettings], Meta(max_length=MAX_SINKS)] = []
    guard: Guard = Guard()
    history: History = History()
    cabling: CablingSettings = CablingSettings()
    status_config_map: str = ""
    state_file: str = ""
    state_config_map: str = ""
    leader_election: LeaderElection = LeaderElection()
    kube_client: KubeClient = KubeClient()
    model_dir: str = ""

    def __post_init__(self) -> None:
        _require_positive(
            requestAggregationDelay=self.request_aggregation_delay,
            maxAggregationDelay=self.max_aggregation_delay,
            discoveryTimeout=self.discovery_timeout,
            **{"history.keep": self.history.keep},
        )
        if self.status_config_map and self.status_config_map == self.state_config_map:
            raise InputError("statusConfigMap and stateConfigMap are the same; give each its own")
        if self.state_file and self.state_config_map:
            raise InputError("stateFile and stateConfigMap are both set; keep one")
        for key, name in (
            ("stateConfigMap", self.state_config_map),
            ("statusConfigMap", self.status_config_map),
            ("leaderElection.lease", self.leader_election.lease),
        ):
            if name:
                from pipeline.clients.kubernetes.names import check_object_name

                check_object_name(name, key)
        self._check_providers()
        self._check_pools()
        for where, keys in (("engineParams", self.engine_params), ("providerParams", self.provider_params)):
            for key in keys:
                refuse_dry_run(key, where)
        for name, value in self.env.items():
            if not name or "=" in name or "\0" in name + value:
                raise InputError("env: a name is empty or holds '=', or a name or value holds a null character")

    def _check_providers(self) -> None:
        if self.providers and self.provider_name:
            raise InputError("provider and providers are both set; keep one")
        if self.sinks and not self.provider_entries:
            raise InputError("provider: is required when there are sinks")
        ids = [entry.id for entry in self.provider_entries]
        for index, name in enumerate(ids):
            if name in ids[:index]:
                raise InputError(f"providers[{index}].id: two providers are called {name}; give each its own id")

    def _check_pools(self) -> None:
        names = [pool.name for pool in self.pools]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise InputError(f"pools[{index}].name: two pools are called {name}; give each its own name")

    @property
    def provider_entries(self) -> list[ProviderSettings]:
        """`providers`, or `provider` in the same form. Each has its `id`."""
        if not self.provider_name:
            return [replace(entry, id=entry.id or entry.name) for entry in self.providers]
        facets = FACETS if isinstance(self.provider, str) else self.provider.facets
        return [ProviderSettings(self.provider_name, self.all_provider_params, facets, id=self.provider_name)]

    def entry_for(self, provider: str) -> ProviderSettings | None:
        """The configured provider that a request which gives this name means."""
        return next((entry for entry in self.provider_entries if entry.name == provider), None)

    @property
    def provider_name(self) -> str:
        return self.provider if isinstance(self.provider, str) else self.provider.name

    @property
    def provider_params_key(self) -> str:
        return "providerParams" if isinstance(self.provider, str) else "provider.params"

    @property
    def all_provider_params(self) -> dict[str, Any]:
        return with_defaults({} if isinstance(self.provider, str) else self.provider.params, self.provider_params)

    def params_for(self, provider: str) -> dict[str, Any]:
        """The defaults for a request. `providerParams` apply whichever provider it names, as in Topograph."""
        return entry.params if (entry := self.entry_for(provider)) else self.provider_params

    @property
    def max_delay(self) -> float:
        return self.max_aggregation_delay or 4 * self.request_aggregation_delay


def with_defaults(params: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """`params`, plus each top-level key of `defaults` that it lacks in any spelling."""
    given = {key.lower() for key in params}
    return params | {key: value for key, value in defaults.items() if key.lower() not in given}
