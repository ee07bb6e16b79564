"""Decides what a request may do, which feed it joins and which sink answers it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.access import CallerAccess
from pipeline.errors import InputError
from pipeline.reading.documents import with_json_types
from pipeline.runtime.state import REQUEST_PREFIX, StateStore
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.secrets import protect_credentials
from pipeline.telemetry.logs import log
from stages.discovery.cluster import ProviderEntry
from stages.discovery.inventory.fixed import NodeGroup
from stages.discovery.registry import PROVIDERS
from stages.sink.delivery import Sink
from stages.sink.file_engine import FileParams
from topocast.config.loading import Config
from topocast.config.providers import ProviderSettings
from topocast.feed.blueprint import Blueprint
from topocast.feed.request import Request
from topocast.feed.wiring import Wiring
from topocast.service.requests.identity import digest, secret_digest


class WiredRequest(Struct, frozen=True):
    """A request with its providers and engine built."""

    feed: str
    # How to open that feed if it is not running.
    blueprint: Blueprint
    sink: Sink


class RequestValidator:
    def __init__(self, config: Config, clients: Clients, store: StateStore, standing: Blueprint | None) -> None:
        self._config, self._clients, self._store, self._standing = config, clients, store, standing
        settings = config.settings
        self._access = CallerAccess(
            config.resolve(""),
            configured=frozenset(
                _texts([settings.provider_params, *(one.params for one in settings.provider_entries)])
            ),
            model_dir=config.model_dir,
            writable=_writable_paths(config),
        )
        self._own = standing or Wiring(config, clients, store).default_feed()
        self._own_key = self._own and _feed_key(self._own, settings.nodes, None)

    def wire(self, request: Request) -> WiredRequest:
        """Raises `InputError` with the status that the job is to report."""
        settings, name = self._config.settings, request.provider.name
        wiring = Wiring(self._config, self._clients, self._store, self._access)
        providers = [self._provider(wiring, request)] if name else wiring.own_providers()
        is_configured = not name or settings.entry_for(name) is not None
        owner = self._owner(request)
        sink = owner or wiring.request_sink(request.engine, self._standing.sinks if self._standing else ())
        nodes = request.nodes or (settings.nodes if is_configured or not settings.provider_entries else [])
        kubernetes = sink.engine.uses_kubernetes or bool(self._standing and self._standing.uses_kubernetes)
        blueprint = wiring.request_feed(providers, nodes, kubernetes=kubernetes, overridden=is_configured)
        key = _feed_key(blueprint, nodes, request.provider.creds)
        for warning in wiring.unknown_keys[:5]:
            log.warning(f"in a request, {warning}")
        if self._own and (key == self._own_key or (owner and self._is_one_of_own(request, providers[0]))):
            return WiredRequest(CONFIG_FEED, self._own, sink)
        if owner:
            raise _taken(owner, "with another provider, credentials or nodes")
        return WiredRequest(key, blueprint, sink)

    def _is_one_of_own(self, request: Request, asked: ProviderEntry) -> bool:
        """Slurm's trigger script names one provider, and means the sink's whole feed."""
        own = self._own.cluster.providers if self._own and not request.nodes and not request.provider.creds else ()
        return any((entry.id, entry.provider.params) == (asked.id, asked.provider.params) for entry in own)

    def _provider(self, wiring: Wiring, request: Request) -> ProviderEntry:
        chosen, settings = request.provider, self._config.settings
        kind, entry = PROVIDERS.load(chosen.name), settings.entry_for(chosen.name) or ProviderSettings(chosen.name)
        configured, credentials = (
            _by_lower_key(settings.params_for(chosen.name)),
            self._config.credentials_for(entry.id),
        )
        own = frozenset(
            key for key, value in _by_lower_key(chosen.params or {}).items() if value != configured.get(key)
        )
        if refused := [key for key in kind.operator_params if key.lower() in own]:
            raise InputError(f"provider.params.{refused[0]} can only be set in the config", status=403)
        redirected = [key for key in kind.endpoint_params if key.lower() in own]
        # Guarantee 9: a caller cannot redirect the config's credentials.
        if redirected and credentials and not chosen.creds:
            raise InputError(
                f"provider.params.{redirected[0]} is not the config's, and configured credentials go only to "
                "configured endpoints; set it in the config's providerParams, or send provider.creds",
                status=403,
            )
        protect_credentials(chosen.creds or {})
        return wiring.entry(
            replace(entry, params=chosen.params or {}), "provider.params", chosen.creds or credentials, own
        )

    def _owner(self, request: Request) -> Sink | None:
        """The config's sink whose target the request names. It may name one that it could not write itself."""
        if not self._standing:
            return None
        asked = Wiring(self._config, self._clients, self._store).request_sink(request.engine, self._standing.sinks)
        for sink in self._standing.sinks:
            # A link in the sink's path may lead elsewhere by now.
            if asked.shared_target(replace(sink, targets=sink.engine.targets())):
                if sink.dry_run:
                    raise _taken(sink, "as a dry run")
                if type(sink.engine) is not type(asked.engine) or _comparable(sink) != _comparable(asked):
                    raise _taken(sink, "with other parameters")
                return sink
        return None


def _taken(sink: Sink, how: str) -> InputError:
    target = sink.targets[0].name
    return InputError(f"the sink {sink.name} owns {target}, {how}; match it, or change the config", status=409)


def _comparable(sink: Sink) -> object:
    # One file has many spellings, and the targets are already known to be the same.
    params = sink.engine.params
    return replace(params, topology_config_path="") if isinstance(params, FileParams) else params


def _feed_key(blueprint: Blueprint, nodes: list[NodeGroup], credentials: dict[str, Any] | None) -> str:
    providers = [part for one in blueprint.cluster.providers for part in (one.id, one.provider.params)]
    return REQUEST_PREFIX + digest([*providers, secret_digest(credentials), blueprint.inventory, nodes])


def _by_lower_key(params: Mapping[str, Any]) -> dict[str, Any]:
    """Two spellings of one key are refused later, so neither can hide behind the other."""
    return {key.lower(): with_json_types(value) for key, value in params.items() if value is not None}


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _writable_paths(config: Config) -> list[str]:
    settings = config.settings
    if settings.http.writable_paths is not None:
        return [str(config.resolve(pattern)) for pattern in settings.http.writable_paths]
    folders = [Path("/etc/slurm")]
    with suppress(KeyError):
        folders.append(Path(os.environ["SLURM_CONF"]).absolute().parent)
    paths = [folder / name for folder in folders for name in ("topology.conf", "topology.yaml")]
    if isinstance(default := _by_lower_key(settings.engine_params).get("topologyconfigpath"), str):
        paths.append(config.resolve(default))
    return [str(path) for path in paths]
