"""Decides what a request may do, which feed it joins and which sink answers it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.access import CallerAccess, real_path
from pipeline.errors import InputError
from pipeline.formats.marks import ADDRESS, CHOOSES_DATA, CONFIG_ONLY, ENDPOINT, Marked, marked
from pipeline.formats.slurm_topology import OTHER_FORM
from pipeline.secrets import names_a_secret, protect_credentials
from pipeline.state.document import CONFIG_FEED, REQUEST_PREFIX
from pipeline.state.store import StateStore
from pipeline.telemetry.logs import log
from stages.discovery.cluster import ProviderEntry
from stages.discovery.inventory.fixed import NodeGroup
from stages.discovery.registry import PROVIDERS
from stages.sink.delivery import Sink
from stages.sink.file_engine import FileParams, FileTarget, file_target
from stages.sink.registry import ENGINES
from topocast.config.loading import Config
from topocast.config.providers import ProviderSettings
from topocast.feed.blueprint import Blueprint
from topocast.feed.request import ProviderRequest, Request
from topocast.feed.wiring import Wiring
from topocast.service.requests.identity import digest, secret_digest
from topocast.service.requests.labels import check_labels_of
from topocast.service.requests.logins import LoginRules
from topocast.service.requests.parameters import chosen, value_at


class WiredRequest(Struct, frozen=True):
    """A request with its providers and engine built."""

    feed: str
    # How to open that feed if it is not running.
    blueprint: Blueprint
    sink: Sink


class RequestValidator:
    def __init__(self, config: Config, clients: Clients, store: StateStore, own: Blueprint | None) -> None:
        self._config, self._clients, self._store = config, clients, store
        # The config's feed, and the same if it has sinks.
        self._own, self._standing = own, own if own and own.sinks else None
        settings = config.settings
        self._configured = frozenset(
            _texts([settings.provider_params, *(one.params for one in settings.provider_entries)])
        )
        self._own_key = self._own and _feed_key(self._own, settings.nodes, None)
        own = own or Wiring(config, clients, store).feed([], [], kubernetes=False, is_configured=True)
        self._logins = LoginRules(settings, own.cluster)

    def wire(self, request: Request) -> WiredRequest:
        """Raises `InputError` with the status that the job is to report."""
        settings, name = self._config.settings, request.provider.name
        wiring = Wiring(self._config, self._clients, self._store, self._access(request.engine.name))
        providers = [self._provider(wiring, request)] if name else wiring.own_providers()
        is_configured = not name or settings.entry_for(name) is not None
        owner = self._owner(request)
        sink = owner or self._sink(wiring, request)
        check_labels_of(request, settings)
        nodes = request.nodes or (settings.nodes if is_configured or not settings.provider_entries else [])
        kubernetes = sink.engine.uses_kubernetes or bool(self._standing and self._standing.uses_kubernetes)
        blueprint = wiring.feed(providers, nodes, kubernetes=kubernetes, is_configured=is_configured)
        key = _feed_key(blueprint, nodes, request.provider.creds)
        for warning in wiring.unknown_keys[:5]:
            log.warning(f"in a request, {warning}")
        if self._own and (key == self._own_key or (owner and self._is_one_of_own(request, providers[0]))):
            return WiredRequest(CONFIG_FEED, self._own, sink)
        if owner:
            raise _taken(owner, "with another provider, credentials or nodes")
        cluster = self._logins.applied_to(blueprint.cluster, is_configured=is_configured)
        return WiredRequest(key, replace(blueprint, cluster=cluster), sink)

    def _access(self, engine: str) -> CallerAccess:
        config = self._config
        return CallerAccess(
            config.resolve(""),
            configured=self._configured,
            model_dir=config.model_dir,
            writable=_writable_paths(config, engine),
        )

    def _sink(self, wiring: Wiring, request: Request) -> Sink:
        kept = marked(ENGINES.load(request.engine.name).params_type(), CONFIG_ONLY)
        if refused := next(chosen(kept, request.engine.params or {}, self._config.settings.engine_params), None):
            raise InputError(f"engine.params.{refused} can only be set in the config", status=403)
        sink = wiring.request_sink(request.engine, self._standing.sinks if self._standing else ())
        for what, path in self._config.own_files().items():
            if file_target(path) in sink.targets:
                raise InputError(f"a request may not write {what}", status=403)
        return sink

    def _is_one_of_own(self, request: Request, asked: ProviderEntry) -> bool:
        """Slurm's trigger script names one provider, and means the sink's whole feed."""
        own = self._own.cluster.providers if self._own and not request.nodes and not request.provider.creds else ()
        return any((entry.id, entry.provider.params) == (asked.id, asked.provider.params) for entry in own)

    def _provider(self, wiring: Wiring, request: Request) -> ProviderEntry:
        asked, settings = request.provider, self._config.settings
        kind, entry = PROVIDERS.load(asked.name), settings.entry_for(asked.name) or ProviderSettings(asked.name)
        shape, credentials = kind.params_type(), self._config.credentials_for(entry.id)
        params, configured = asked.params or {}, settings.params_for(asked.name)
        kept = {**marked(shape, CONFIG_ONLY), **_plain(kind.operator_params)}
        if refused := next(chosen(kept, params, configured), None):
            raise InputError(f"provider.params.{refused} can only be set in the config", status=403)
        redirected = [*chosen({**marked(shape, ENDPOINT), **_plain(kind.endpoint_params)}, params, configured)]
        # A caller cannot redirect the config's credentials.
        if redirected and credentials and not asked.creds:
            raise InputError(
                f"provider.params.{redirected[0]} is not the config's, and configured credentials go only to "
                "configured endpoints; set it in the config's providerParams, or send provider.creds",
                status=403,
            )
        if key := next(chosen(marked(shape, CHOOSES_DATA), params, configured), None):
            # An address that the config gives may trust this machine without credentials.
            lent = [value_at(configured, address) for address in marked(shape, ADDRESS) if address not in redirected]
            _check_nothing_is_borrowed(key, asked, credentials, lent[0] if lent else None)
        protect_credentials(asked.creds or {})
        own = frozenset(chosen(_plain(map(str.lower, params)), params, configured))
        return wiring.entry(replace(entry, params=params), "provider.params", asked.creds or credentials, own)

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
        for sink in self._standing.sinks:
            if _other_forms(sink) & {target.name for target in asked.targets} or _other_forms(asked) & {
                target.name for target in sink.engine.targets()
            }:
                raise _taken(sink, "and Slurm reads only one of topology.conf and topology.yaml")
        return None


def _plain(paths: Iterable[str]) -> Marked:
    return {path: {} for path in paths}


def _check_nothing_is_borrowed(key: str, asked: ProviderRequest, credentials: object, address: object) -> None:
    """`address` is the config's, if the request goes there. For provider `http` it is a section, and may hold keys."""
    fault = f"provider.params.{key} is not the config's, and chooses what is fetched or extracted; set it in the config"
    if (credentials or address) and not asked.creds:
        raise InputError(f"{fault}, or send provider.creds", status=403)
    if isinstance(address, dict) and _holds_keys(address):
        raise InputError(f"{fault}, or send a request parameter too, as the config's holds keys", status=403)


def _holds_keys(request: dict[str, Any]) -> bool:
    url = urlsplit(str(value_at(request, "url")))
    names = [*(value_at(request, "headers") or ()), *(value_at(request, "query") or ()), *parse_qs(url.query)]
    return "@" in url.netloc or any(map(names_a_secret, names))


def _other_forms(sink: Sink) -> set[str]:
    """The targets that a topology.yaml hides from Slurm, or that would hide a topology.conf."""
    names = {target.name for target in sink.engine.targets()}
    others = {name.replace(one, other) for name in names for one, other in OTHER_FORM.items() if one in name}
    if isinstance(sink.engine, FileTarget) and (path := sink.engine.path()):
        # Either name may be a link.
        spellings = [one for one in (path, real_path(path)) if one.name in OTHER_FORM]
        others = {file_target(one.with_name(OTHER_FORM[one.name])).name for one in spellings}
    return others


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


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _writable_paths(config: Config, engine: str) -> list[str]:
    settings = config.settings
    if settings.http.writable_paths is not None:
        return [str(config.resolve(pattern)) for pattern in settings.http.writable_paths]
    folders = [Path("/etc/slurm")]
    with suppress(KeyError):
        folders.append(Path(os.environ["SLURM_CONF"]).absolute().parent)
    of_slurm = [folder / name for folder in folders for name in OTHER_FORM]
    # slurmctld does not start on another engine's output.
    paths = [*of_slurm] if engine == "slurm" else []
    if isinstance(name := value_at(settings.engine_params, "topologyConfigPath"), str):
        default = config.resolve(name)
        if engine == settings.engine or real_path(default) not in map(real_path, of_slurm):
            paths.append(default)
    return [str(path) for path in paths]
