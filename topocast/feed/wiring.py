"""From names and parameters to components. Nothing here touches the outside, so `validate` runs all of it."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

from msgspec import Struct
from msgspec.structs import fields, replace

from pipeline.clients import Clients
from pipeline.clients.access import FileAccess
from pipeline.errors import InputError, NotInstalledError, TopocastError
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, FacetName
from pipeline.model.inventory import NodeKeys
from pipeline.model.overrides import Override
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
from pipeline.supervision import failure_of
from pipeline.telemetry.logs import log
from stages.discovery.cluster import Cluster, ProviderEntry
from stages.discovery.inventory import NodeList, identity_keys
from stages.discovery.inventory.fixed import FixedNodes, NodeGroup
from stages.discovery.registry import PROVIDERS
from stages.sink.delivery import Sink
from stages.sink.file_engine import file_target
from stages.sink.registry import ENGINES
from stages.source.registry import SOURCES
from topocast.config.loading import Config, blamed_on
from topocast.config.providers import ProviderSettings, named_hosts
from topocast.config.settings import SinkSettings, SourceSettings
from topocast.feed.blueprint import Blueprint, InventoryKind
from topocast.feed.inspection import inspector_for
from topocast.feed.request import EngineRequest
from topocast.feed.sources import ChosenSource, all_keys, default_sources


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
        if self._sources([(source, NodeKeys(), "") for source in settings.sources or []]):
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
        if not settings.provider_entries:
            return None
        try:
            kubernetes = bool(settings.engine) and ENGINES.load(settings.engine).uses_kubernetes
            return self._own_feed(self.own_providers(), kubernetes=kubernetes)
        except InputError as error:
            if isinstance(error, NotInstalledError) or settings.providers:
                raise
            return None

    def own_providers(self) -> list[ProviderEntry]:
        settings, entries = self._settings, []
        for index, chosen in enumerate(settings.provider_entries):
            where = f"providers[{index}].params" if settings.providers else settings.provider_params_key
            entries.append(self.entry(chosen, where, self._config.credentials_for(chosen.id)))
        return entries

    def feed(self) -> Blueprint:
        settings, providers, sinks = self._settings, self.own_providers(), self._sinks()
        identity = identity_keys(settings.node_metadata)
        reads = all_keys(Cluster(self._clients, providers, overrides=self._overrides()), identity)
        sources = self._sources([(source, reads, "") for source in settings.sources or []])
        others: list[Component[Any]] = [*(one for one, _ in sources.values()), *(sink.engine for sink in sinks)]
        kubernetes = any(part.uses_kubernetes for part in others)
        feed = self._own_feed(providers, kubernetes=kubernetes)
        if settings.sources is None:
            plans = [(SourceSettings("file", {"path": plan}), identity, "") for plan in settings.cabling.plans]
            sources = self._sources([*default_sources(feed.cluster, feed.inventory, identity), *plans])
        return replace(feed, sources=sources, sinks=sinks)

    def _own_feed(self, providers: Sequence[ProviderEntry], *, kubernetes: bool) -> Blueprint:
        feed = self.request_feed(providers, self._settings.nodes, kubernetes=kubernetes, overridden=True)
        return replace(feed, inspector=inspector_for(self._config, self._store, is_configured=True))

    def check_facets(self, feed: Blueprint) -> None:
        """For `validate`. A server starts all the same, so that its other sinks go on after an upgrade."""
        offered = {facet for entry in feed.cluster.providers for facet in entry.facets}
        for override, _ in feed.cluster.overrides:
            offered |= {FABRIC} if override.path else set()
            offered |= {DOMAINS} if override.domain else set()
        for index, sink in enumerate(feed.sinks):
            with blamed_on(f"{self._config.path}: sinks[{index}]"):
                sink.engine.check_facets(offered)

    def request_feed(
        self,
        providers: Sequence[ProviderEntry],
        nodes: Sequence[NodeGroup],
        *,
        kubernetes: bool,
        overridden: bool = False,
    ) -> Blueprint:
        """A feed with no sources or sinks of its own. `kubernetes` says that a component beside it uses that."""
        cluster = Cluster(self._clients, providers, overrides=self._overrides() if overridden else ())
        kind: InventoryKind
        if nodes or self._settings.inventory:
            kind = "fixed" if nodes else self._settings.inventory or "fixed"
        elif all(entry.provider.lists_nodes for entry in providers):
            kind = "provider"
        else:
            kind = "kubernetes" if kubernetes or cluster.uses_kubernetes else "slurm"
        inspector = inspector_for(self._config if overridden else None, self._store, is_configured=False)
        return Blueprint(replace(cluster, node_list=self._node_list(kind, nodes)), kind, inspector=inspector)

    def entry(
        self,
        chosen: ProviderSettings,
        where: str,
        credentials: Mapping[str, Any] | None,
        caller_params: frozenset[str] = frozenset(),
    ) -> ProviderEntry:
        provider = self.provider(chosen.name, chosen.params, where, credentials, caller_params, chosen.facets)
        offered = provider.offered_facets()
        if not (facets := tuple(facet for facet in FACETS if facet in chosen.facets and facet in offered)):
            raise InputError(
                f"{where.rpartition('.')[0] or 'provider'}.facets: with these parameters, {chosen.name} finds only "
                f"the {' and '.join(offered)}; remove facets, or choose another provider"
            )
        is_listed = chosen.id in (entry.id or entry.name for entry in self._settings.providers)
        nodes = named_hosts(chosen.nodes)
        return ProviderEntry(chosen.id or chosen.name, provider, facets, nodes, chosen.node_selector, not is_listed)

    def provider(
        self,
        name: str,
        params: Mapping[str, Any] | None,
        where: str,
        credentials: Mapping[str, Any] | None,
        caller_params: frozenset[str] = frozenset(),
        facets: tuple[FacetName, ...] = FACETS,
    ) -> Provider[Any]:
        with blamed_on(where.removesuffix(".params") if where.startswith("providers") else "provider"):
            kind = PROVIDERS.load(name)
        context = ProviderContext(
            name=name,
            clients=self._clients,
            files=self._files,
            caller_params=caller_params,
            credentials=credentials,
            page_size=size if (size := self._settings.page_size) and size > 0 else None,
            facets=facets,
        )
        typed = convert(params, kind.params_type(), where, self.unknown_keys)
        with blamed_on(f"provider {name}"):
            return kind(typed, context)

    def sink(self, chosen: SinkSettings, where: str, *, is_request: bool = False) -> Sink:
        with blamed_on(f"{where}.engine"):
            kind = ENGINES.load(chosen.engine)
        name = chosen.name or chosen.engine
        context = EngineContext(
            name=name,
            clients=self._clients,
            files=self._files,
            memory=self._store.memory("sink", name),
            is_request=is_request,
            installation=partial(self._config.installation, self._clients),
        )
        typed = convert(chosen.params, kind.params_type(), f"{where}.params", self.unknown_keys)
        with blamed_on(f"{where}.params"):
            try:
                engine: Engine[Any, Any] = kind(typed, context)
                return Sink(engine, chosen.engine, chosen.dry_run, chosen.timeout, tuple(engine.targets()))
            except TopocastError:
                raise
            except Exception as bug:
                raise failure_of(bug, f"sink {name}").error() from bug

    def request_sink(self, chosen: EngineRequest, configured: Sequence[Sink] = ()) -> Sink:
        """A request's sink is named for its targets, so that a later request for them takes over what it owns."""
        settings = SinkSettings(chosen.name, params=chosen.params or {})
        sink = self.sink(settings, "engine", is_request=True)
        if targets := sink.targets:
            from hashlib import sha256

            claims = sorted((target.name, sorted(target.selector.items())) for target in targets)
            name = REQUEST_PREFIX + sha256(ascii(claims).encode()).hexdigest()[:10]
            warnings = list(self.unknown_keys)
            sink = self.sink(replace(settings, name=name), "engine", is_request=True)
            self.unknown_keys = warnings
        with blamed_on("engine.params"):
            sink.engine.link({other.name: other.engine for other in configured})
        return sink

    def _overrides(self) -> list[tuple[Override, dict[str, str]]]:
        return [
            (
                Override(
                    f"overrides[{index}]",
                    named_hosts(one.nodes) or frozenset(),
                    tuple(switch.strip() for switch in one.path),
                    one.leaf_of.strip(),
                    one.domain.strip(),
                    one.domain_of.strip(),
                    one.exclude,
                    one.why,
                ),
                one.node_selector,
            )
            for index, one in enumerate(self._settings.overrides)
        ]

    def _node_list(self, kind: InventoryKind, nodes: Sequence[NodeGroup]) -> NodeList | None:
        if kind == "kubernetes":
            from stages.discovery.inventory.kubernetes import KubernetesNodes

            return KubernetesNodes(self._clients, self._settings.node_metadata)
        if kind == "slurm":
            from stages.discovery.inventory.slurm import SlurmNodes

            return SlurmNodes()
        return FixedNodes(nodes) if kind == "fixed" else None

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
                if file_target(path) in sink.targets:
                    raise InputError(f"sinks[{index}].params: {path} is {what}; give the sink a file of its own")
            sinks[sink.name] = sink
        engines = {name: sink.engine for name, sink in sinks.items()}
        for index, engine in enumerate(engines.values()):
            with blamed_on(f"sinks[{index}].params"):
                engine.link(engines)
        for first, second in combinations(sinks.values(), 2):
            if target := first.shared_target(second):
                raise InputError(f"sinks: {first.name} and {second.name} both write {target}; give each its own target")
        return list(sinks.values())

    def _sources(self, chosen: Sequence[ChosenSource]) -> dict[str, tuple[Source[Any], str]]:
        sources: dict[str, tuple[Source[Any], str]] = {}
        for index, (source, reads, provider) in enumerate(chosen):
            with blamed_on(f"sources[{index}].kind"):
                kind = SOURCES.load(source.kind)
            typed = convert(source.params, kind.params_type(), f"sources[{index}].params", self.unknown_keys)
            context = SourceContext(name=source.kind, clients=self._clients, files=self._files, discovery_reads=reads)
            name = f"{provider}/{source.kind}" if provider else source.kind
            with blamed_on(f"sources[{index}].params"):
                sources[f"{name}-{index}" if name in sources else name] = kind(typed, context), provider
        return sources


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
