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
from pipeline.runtime.components import Provider
from pipeline.runtime.state import REQUEST_PREFIX, StateStore
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.secrets import protect_credentials
from pipeline.telemetry.logs import log
from stages.discovery.inventory.fixed import NodeGroup
from stages.discovery.registry import PROVIDERS
from stages.sink import Sink
from stages.sink.file_engine import FileParams
from topocast.config.loading import Config
from topocast.feed.request import Request
from topocast.feed.wiring import Blueprint, Wiring, shared_target
from topocast.service.requests.identity import digest, secret_digest


class Order(Struct, frozen=True):
    """A request, wired."""

    feed: str
    # How to open that feed if it is not running.
    blueprint: Blueprint
    sink: Sink
    # Whether `sink` is one of the config's, which is woken and not run.
    standing: bool = False


class RequestValidator:
    def __init__(self, config: Config, clients: Clients, store: StateStore, standing: Blueprint | None) -> None:
        self._config, self._clients, self._store, self._standing = config, clients, store, standing
        settings = config.settings
        self._access = CallerAccess(
            config.resolve(""),
            configured=frozenset(_texts([settings.all_provider_params, settings.provider_params])),
            model_dir=config.model_dir,
            writable=_writable_paths(config),
        )
        own = standing or Wiring(config, clients, store).default_feed()
        self._own_key = own and _feed_key(own, settings.nodes, None)

    def order(self, request: Request) -> Order:
        """Raises `InputError` with the status that the job is to report."""
        settings = self._config.settings
        wiring = Wiring(self._config, self._clients, self._store, self._access)
        provider = self._provider(wiring, request)
        owner = self._owner(request)
        sink = owner or wiring.request_sink(request.engine, self._standing.sinks if self._standing else ())
        nodes = request.nodes or (settings.nodes if settings.provider_name in ("", request.provider.name) else [])
        kubernetes = sink.engine.uses_kubernetes or bool(self._standing and self._standing.uses_kubernetes)
        blueprint = wiring.lone_feed(provider, nodes, kubernetes=kubernetes)
        key = _feed_key(blueprint, nodes, request.provider.creds)
        if owner and key != self._own_key:
            raise _taken(owner, "with another provider, credentials or nodes")
        for warning in wiring.unknown_keys[:5]:
            log.warning(f"in a request, {warning}")
        return Order(CONFIG_FEED if key == self._own_key else key, blueprint, sink, standing=owner is not None)

    def _provider(self, wiring: Wiring, request: Request) -> Provider[Any]:
        chosen = request.provider
        kind = PROVIDERS.load(chosen.name)
        configured = _by_lower_key(self._config.settings.params_for(chosen.name))
        own = frozenset(
            key for key, value in _by_lower_key(chosen.params or {}).items() if value != configured.get(key)
        )
        if refused := [key for key in kind.operator_params if key.lower() in own]:
            raise InputError(f"provider.params.{refused[0]} can only be set in the config", status=403)
        redirected = [key for key in kind.endpoint_params if key.lower() in own]
        if redirected and self._config.credentials and not chosen.creds:
            raise InputError(
                f"provider.params.{redirected[0]} is not the config's, and configured credentials go only to "
                "configured endpoints; set it in the config's providerParams, or send provider.creds",
                status=403,
            )
        protect_credentials(chosen.creds or {})
        credentials = chosen.creds or self._config.credentials
        return wiring.provider(chosen.name, chosen.params, "provider.params", credentials, own)

    def _owner(self, request: Request) -> Sink | None:
        """The config's sink whose target the request names. It may name one that it could not write itself."""
        if not self._standing:
            return None
        asked = Wiring(self._config, self._clients, self._store).request_sink(request.engine, self._standing.sinks)
        for sink in self._standing.sinks:
            if shared_target(asked, sink):
                if sink.dry_run:
                    raise _taken(sink, "as a dry run")
                if type(sink.engine) is not type(asked.engine) or _comparable(sink) != _comparable(asked):
                    raise _taken(sink, "with other parameters")
                return sink
        return None


def _taken(sink: Sink, how: str) -> InputError:
    target = sink.engine.targets()[0].name
    return InputError(f"the sink {sink.name} owns {target}, {how}; match it, or change the config", status=409)


def _comparable(sink: Sink) -> object:
    # One file has many spellings, and the targets are already known to be the same.
    params = sink.engine.params
    return replace(params, topology_config_path="") if isinstance(params, FileParams) else params


def _feed_key(blueprint: Blueprint, nodes: list[NodeGroup], credentials: dict[str, Any] | None) -> str:
    provider = blueprint.provider
    identity = [provider.context.name, provider.params, secret_digest(credentials), blueprint.inventory, nodes]
    return REQUEST_PREFIX + digest(identity)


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
