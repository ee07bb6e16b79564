"""From names and parameters to components. Nothing here touches the outside, so `validate` runs all of it."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import fields, replace

from pipeline.clients import Clients
from pipeline.clients.access import FileAccess
from pipeline.errors import InputError, NotInstalledError
from pipeline.model.inventory import NodeKeys
from pipeline.reading.params import convert
from pipeline.runtime.components import (
    Component,
    Engine,
    EngineContext,
    Provider,
    ProviderContext,
    Source,
    SourceContext,
)
from pipeline.runtime.state import REQUEST_PREFIX, StateStore
from pipeline.telemetry.logs import log
from stages.discovery.inventory import ListNodes, identity_keys
from stages.discovery.inventory.fixed import NodeGroup, fixed_nodes
from stages.discovery.registry import PROVIDERS
from stages.sink import Sink
from stages.sink.file_engine import file_target
from stages.sink.registry import ENGINES
from stages.source.registry import SOURCES
from topocast.config.loading import Config, blamed_on
from topocast.config.settings import SinkSettings, SourceSettings
from topocast.feed.request import EngineRequest

InventoryKind = Literal["fixed", "provider", "kubernetes", "slurm"]


class Blueprint(Struct, frozen=True):
    """The components of one feed."""

    provider: Provider[Any]
    inventory: InventoryKind
    list_nodes: ListNodes | None
    sources: Mapping[str, Source[Any]] = {}
    sinks: Sequence[Sink] = ()

    @property
    def uses_kubernetes(self) -> bool:
        parts: list[Component[Any]] = [self.provider, *self.sources.values(), *(sink.engine for sink in self.sinks)]
        return self.inventory == "kubernetes" or any(part.uses_kubernetes for part in parts)


class Wiring:
    """Builds components with a config's settings. `files` is the operator's access unless another is given."""

    def __init__(self, config: Config, clients: Clients, store: StateStore, files: FileAccess | None = None) -> None:
        self._config, self._settings = config, config.settings
        self._clients, self._store = clients, store
        self._files = files or FileAccess(config.resolve(""), model_dir=config.model_dir)
        self.unknown_keys = list(config.unknown_keys)

    def configured_feed(self) -> Blueprint | None:
        """The feed that keeps the config's sinks current. A config with none is passive and has only defaults."""
        settings = self._settings
        with blamed_on(self._config.path):
            self._check_defaults()
            if settings.sinks:
                return self.feed()
            self._check_passive()
            return None

    def _check_passive(self) -> None:
        """A request can override what is wrong here, so like an unknown key it stops only `validate`."""
        settings = self._settings
        self.default_feed()
        if self._sources(settings.sources or [], NodeKeys()):
            log.warning("sources have no effect without sinks; engine and engineParams make no sink")
        if settings.provider_name:
            kind = PROVIDERS.load(settings.provider_name).params_type()
            self.unknown_keys += _faults_of_defaults(settings.all_provider_params, kind, settings.provider_params_key)
        if settings.engine:
            kind = ENGINES.load(settings.engine).params_type()
            self.unknown_keys += _faults_of_defaults(settings.engine_params, kind, "engineParams")
        self.unknown_keys = list(dict.fromkeys(self.unknown_keys))

    def default_feed(self) -> Blueprint | None:
        """A passive config's feed. It has none if it leaves the provider, or a required parameter, to requests."""
        settings = self._settings
        if not settings.provider_name:
            return None
        try:
            kubernetes = bool(settings.engine) and ENGINES.load(settings.engine).uses_kubernetes
            return self.lone_feed(self._own_provider(), settings.nodes, kubernetes=kubernetes)
        except NotInstalledError:
            raise
        except InputError:
            return None

    def _own_provider(self) -> Provider[Any]:
        settings = self._settings
        where = settings.provider_params_key
        return self.provider(settings.provider_name, settings.all_provider_params, where, self._config.credentials)

    def feed(self) -> Blueprint:
        settings, provider = self._settings, self._own_provider()
        sinks = self._sinks()
        reads = provider.node_keys() | NodeKeys(frozenset(provider.node_selector()))
        reads |= identity_keys(settings.node_metadata)
        sources = self._sources(settings.sources or [], reads)
        others: list[Component[Any]] = [*sources.values(), *(sink.engine for sink in sinks)]
        kind = self.inventory_kind(provider, settings.nodes, kubernetes=any(part.uses_kubernetes for part in others))
        if settings.sources is None:
            sources = self._sources(_fitting_sources(provider, kind), reads)
        return Blueprint(provider, kind, self.lister(kind, provider, settings.nodes), sources, sinks)

    def lone_feed(self, provider: Provider[Any], nodes: Sequence[NodeGroup], *, kubernetes: bool) -> Blueprint:
        """A feed for requests, which has no sources or sinks of its own."""
        kind = self.inventory_kind(provider, nodes, kubernetes=kubernetes)
        return Blueprint(provider, kind, self.lister(kind, provider, nodes))

    def provider(
        self,
        name: str,
        params: Mapping[str, Any] | None,
        where: str,
        credentials: Mapping[str, Any] | None,
        caller_params: frozenset[str] = frozenset(),
    ) -> Provider[Any]:
        with blamed_on("provider"):
            kind = PROVIDERS.load(name)
        context = ProviderContext(
            name=name,
            clients=self._clients,
            files=self._files,
            caller_params=caller_params,
            credentials=credentials,
            page_size=size if (size := self._settings.page_size) and size > 0 else None,
        )
        typed = convert(params, kind.params_type(), where, self.unknown_keys)
        with blamed_on(f"provider {name}"):
            return kind(typed, context)

    def sink(self, chosen: SinkSettings, where: str) -> Sink:
        with blamed_on(f"{where}.engine"):
            kind = ENGINES.load(chosen.engine)
        name = chosen.name or chosen.engine
        context = EngineContext(
            name=name, clients=self._clients, files=self._files, memory=self._store.memory("sink", name)
        )
        typed = convert(chosen.params, kind.params_type(), f"{where}.params", self.unknown_keys)
        with blamed_on(f"{where}.params"):
            engine: Engine[Any, Any] = kind(typed, context)
            # Asked now, so that a bad target is blamed on its sink.
            engine.targets()
        return Sink(engine, chosen.engine, chosen.dry_run, chosen.timeout)

    def request_sink(self, chosen: EngineRequest, configured: Sequence[Sink] = ()) -> Sink:
        """A request's sink is named for its targets, so that a later request for them takes over what it owns."""
        settings = SinkSettings(chosen.name, params=chosen.params or {})
        sink = self.sink(settings, "engine")
        if targets := sink.engine.targets():
            from hashlib import sha256

            claims = sorted((target.name, sorted(target.selector.items())) for target in targets)
            name = REQUEST_PREFIX + sha256(ascii(claims).encode()).hexdigest()[:10]
            warnings = list(self.unknown_keys)
            sink = self.sink(replace(settings, name=name), "engine")
            self.unknown_keys = warnings
        with blamed_on("engine.params"):
            sink.engine.link({other.name: other.engine for other in configured})
        return sink

    def inventory_kind(self, provider: Provider[Any], nodes: Sequence[NodeGroup], *, kubernetes: bool) -> InventoryKind:
        if nodes:
            return "fixed"
        if self._settings.inventory:
            return self._settings.inventory
        if provider.lists_nodes:
            return "provider"
        return "kubernetes" if kubernetes or provider.uses_kubernetes else "slurm"

    def lister(self, kind: InventoryKind, provider: Provider[Any], nodes: Sequence[NodeGroup]) -> ListNodes | None:
        if kind == "kubernetes":
            from stages.discovery.inventory.kubernetes import kubernetes_nodes

            return partial(kubernetes_nodes, provider, self._settings.node_metadata)
        if kind == "slurm":
            from stages.discovery.inventory.slurm import slurm_nodes

            return partial(slurm_nodes, provider)
        return fixed_nodes(nodes) if kind == "fixed" else None

    def _check_defaults(self) -> None:
        settings = self._settings
        if settings.page_size is not None and settings.page_size <= 0:
            log.warning("pageSize is not positive, so each provider's default is used")
        for key, registry, name in (
            ("provider", PROVIDERS, settings.provider_name),
            ("engine", ENGINES, settings.engine),
        ):
            if name:
                with blamed_on(key):
                    registry.load(name)

    def _sinks(self) -> list[Sink]:
        sinks: dict[str, Sink] = {}
        for index, chosen in enumerate(self._settings.sinks):
            sink = self.sink(chosen, f"sinks[{index}]")
            if sink.name in sinks:
                raise InputError(f"sinks[{index}].name: two sinks are called {sink.name}; give each its own name")
            if sink.name.startswith(REQUEST_PREFIX):
                raise InputError(f"sinks[{index}].name: names starting with {REQUEST_PREFIX} are kept for requests")
            for what, path in self._config.own_files().items():
                if file_target(path) in sink.engine.targets():
                    raise InputError(f"sinks[{index}].params: {path} is {what}; give the sink a file of its own")
            sinks[sink.name] = sink
        engines = {name: sink.engine for name, sink in sinks.items()}
        for index, engine in enumerate(engines.values()):
            with blamed_on(f"sinks[{index}].params"):
                engine.link(engines)
        for first, second in combinations(sinks.values(), 2):
            if target := shared_target(first, second):
                raise InputError(f"sinks: {first.name} and {second.name} both write {target}; give each its own target")
        return list(sinks.values())

    def _sources(self, chosen: Sequence[SourceSettings], reads: NodeKeys) -> dict[str, Source[Any]]:
        sources: dict[str, Source[Any]] = {}
        for index, source in enumerate(chosen):
            with blamed_on(f"sources[{index}].kind"):
                kind = SOURCES.load(source.kind)
            typed = convert(source.params, kind.params_type(), f"sources[{index}].params", self.unknown_keys)
            context = SourceContext(name=source.kind, clients=self._clients, files=self._files, discovery_reads=reads)
            with blamed_on(f"sources[{index}].params"):
                sources[f"{source.kind}-{index}" if source.kind in sources else source.kind] = kind(typed, context)
        return sources


def shared_target(first: Sink, second: Sink) -> str | None:
    theirs = second.engine.targets()
    return next((own.name for own in first.engine.targets() if any(own.overlaps(other) for other in theirs)), None)


def _faults_of_defaults(params: Mapping[str, Any], kind: type[Struct], where: str) -> list[str]:
    """Defaults that lack a required parameter leave it to requests, which is no fault."""
    faults: list[str] = []
    try:
        convert(params, kind, where, faults)
    except InputError as error:
        required = {field.encode_name.lower() for field in fields(kind) if field.required}
        if params and required <= {key.lower() for key in params}:
            faults.append(str(error))
    return faults


def _fitting_sources(provider: Provider[Any], inventory: InventoryKind) -> list[SourceSettings]:
    sources = [SourceSettings(kind, dict(params)) for kind, params in provider.default_sources()]
    if inventory == "kubernetes" or provider.uses_kubernetes:
        sources.append(SourceSettings("nodes", {"nodeSelector": dict(provider.node_selector())}))
    if inventory == "slurm":
        sources.append(SourceSettings("slurm"))
    return [*sources, SourceSettings("interval")]
