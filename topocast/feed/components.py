"""From names and parameters to components. Nothing here touches the outside, so `validate` runs all of it."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.access import FileAccess
from pipeline.errors import InputError, TopocastError
from pipeline.formats.params import convert
from pipeline.model.facet import FACETS, FacetName
from pipeline.runtime.components import (
    Engine,
    EngineContext,
    Provider,
    ProviderContext,
    Source,
    SourceContext,
)
from pipeline.runtime.pool_limit import PoolLimit, PoolParams
from pipeline.state.document import REQUEST_PREFIX
from pipeline.state.store import Memory, StateStore
from pipeline.supervision import failure_of
from stages.discovery.cluster import ProviderEntry
from stages.discovery.registry import PROVIDERS
from stages.sink.delivery import Sink
from stages.sink.file_engine import file_target
from stages.sink.registry import ENGINES
from stages.source.registry import SOURCES
from topocast.config.loading import Config, blamed_on
from topocast.config.providers import ProviderSettings, named_hosts
from topocast.config.settings import SinkSettings
from topocast.feed.request import EngineRequest
from topocast.feed.sources import ChosenSource


class Components:
    """Builds them with a config's settings. `files` is the operator's access unless another is given."""

    def __init__(self, config: Config, clients: Clients, store: StateStore, files: FileAccess | None = None) -> None:
        self._config, self._settings = config, config.settings
        self._clients, self._store = clients, store
        self._files = files or FileAccess(config.resolve(""), model_dir=config.model_dir)
        self.unknown_keys = list(config.unknown_keys)

    def own_providers(self) -> list[ProviderEntry]:
        settings, entries = self._settings, []
        for index, chosen in enumerate(settings.provider_entries):
            where = f"providers[{index}].params" if settings.providers else settings.provider_params_key
            entries.append(self.entry(chosen, where, self._config.credentials_for(chosen.id), is_own=True))
        return entries

    def entry(
        self,
        chosen: ProviderSettings,
        where: str,
        credentials: Mapping[str, Any] | None,
        caller_params: frozenset[str] = frozenset(),
        *,
        is_own: bool = False,
    ) -> ProviderEntry:
        memory = self._store.memory("provider", chosen.id) if is_own else None
        provider = self.provider(chosen.name, chosen.params, where, credentials, caller_params, chosen.facets, memory)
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
        memory: Memory | None = None,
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
            reads_counters=memory is not None and self._settings.cabling.counters,
            memory=memory,
        )
        typed = convert(params, kind.params_type(), where, self.unknown_keys)
        with blamed_on(f"provider {name}"):
            return kind(typed, context)

    def sink(self, chosen: SinkSettings, where: str, *, is_request: bool = False) -> Sink:
        with blamed_on(f"{where}.engine"):
            kind = ENGINES.load(chosen.engine)
        name = chosen.name or chosen.engine
        pool, params = ("", chosen.params) if is_request else _take_pool(chosen.params, kind, f"{where}.params")
        context = EngineContext(
            name=name,
            clients=self._clients,
            files=self._files,
            memory=self._store.memory("sink", name, is_dry=chosen.dry_run),
            is_request=is_request,
            is_dry_run=chosen.dry_run,
            installation=partial(self._config.installation, self._clients),
            pool=PoolLimit(pool, self._settings.pools),
        )
        typed = convert(params, kind.params_type(), f"{where}.params", self.unknown_keys)
        with blamed_on(f"{where}.params"):
            try:
                engine: Engine[Any, Any] = kind(typed, context)
                targets = tuple(target.within(pool) for target in engine.targets())
                return Sink(engine, chosen.engine, chosen.dry_run, chosen.timeout, targets)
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

            claims = sorted((target.name, sorted((target.selector or {}).items())) for target in targets)
            name = REQUEST_PREFIX + sha256(ascii(claims).encode()).hexdigest()[:10]
            warnings = list(self.unknown_keys)
            sink = self.sink(replace(settings, name=name), "engine", is_request=True)
            self.unknown_keys = warnings
        with blamed_on("engine.params"):
            sink.engine.link({other.name: other.engine for other in configured})
        return sink

    def own_sinks(self) -> list[Sink]:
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

    def sources(self, chosen: Sequence[ChosenSource]) -> dict[str, tuple[Source[Any], str]]:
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


def _take_pool(params: dict[str, Any], kind: type[Engine[Any, Any]], where: str) -> tuple[str, dict[str, Any]]:
    """Any sink may have `pool`. An engine that declares it is shown every node, and heeds it itself."""
    if "pool" in kind.params_type().__struct_fields__:
        return "", params
    return convert(params, PoolParams, where, []).pool, {k: v for k, v in params.items() if str(k).lower() != "pool"}
