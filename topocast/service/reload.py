"""Follows the config and the files that it names. A bad version is refused, and the old one keeps running."""

import signal
from collections.abc import AsyncIterator, Mapping
from functools import partial
from pathlib import Path

import anyio

from pipeline.clients.files import Signature, signature, watch_file
from pipeline.conditions import PASSING_KINDS
from pipeline.errors import Failure, InputError
from pipeline.supervision import attempt
from pipeline.telemetry.logs import log
from topocast.config.loading import Config, apply_environment, load_config
from topocast.config.security import load_security
from topocast.service.service import Service

# An editor may write a file in several steps.
_SETTLE_SECONDS = 0.3
# Short at first, so that the fix for a config that hangs is not kept waiting. It doubles while passes are cut short.
_FIRST_PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.2


async def follow_config(service: Service, hangups: AsyncIterator[signal.Signals], last_read: Config) -> Config:
    """Reload on each change. Returns a good config that the server has to be set up afresh for."""
    watched = _signatures(service.config)
    # Starting takes a while, and no watch was running then.
    missed = _differs_on_disk(last_read) or (last_read == service.config and _would_change(service))
    patience, started = _FIRST_PATIENCE_SECONDS, anyio.current_time()
    while True:
        if not missed:
            await _next_change(watched, hangups)
        missed = False
        if _would_change(service):
            has_ended = await _first_pass(service, deadline=started + patience)
            longest = 2 * service.config.settings.discovery_timeout + _FIRST_PATIENCE_SECONDS
            patience, started = (
                _FIRST_PATIENCE_SECONDS if has_ended else min(2 * patience, longest),
                anyio.current_time(),
            )
        # Taken before each file is read, as it may change again while the reload is under way.
        watched = {path: signature(path) for path in watched}
        latest = service.config

        async def reload() -> Config | None:
            nonlocal latest
            latest = load_config(service.config.path)
            if _is_running(latest, service):
                return None
            apply_environment(latest.settings)
            if _foundations(latest) != _foundations(service.config):
                Service(latest, service.clients, service.store)
                return latest
            service.reconfigure(latest)
            return None

        before = service.security
        async with service.control.turn:
            result = await attempt(reload, what="reloading the config")
            if isinstance(result, Config):
                service.control.feeds = None
                return result
        if result or service.security is not before or service.config_health.state != "ok":
            report_reload(service, result)
        # A refused config may be waiting for a file that only it names.
        named = _signatures(service.config) | _signatures(latest)
        watched = {path: watched.get(path, now) for path, now in named.items()}


async def _first_pass(service: Service, *, deadline: float) -> bool:
    """Wait until a discovery has ended, and the sinks and requests have had it. False if the deadline came first.

    A reload starts the pipeline afresh, so one after another could keep it from ever writing.
    """

    def is_under_way() -> bool:
        is_busy = service.results.pending or any(one.kind in PASSING_KINDS for one in service.conditions())
        return service.is_leader and bool(is_busy or not service.jobs)

    if is_under_way() and anyio.current_time() < deadline:
        log.info("a reload waits for the discovery that the last one started")
    while is_under_way() and anyio.current_time() < deadline:  # noqa: ASYNC110
        await anyio.sleep(_POLL_SECONDS)
    return not is_under_way()


def report_reload(service: Service, failure: Failure | None) -> None:
    if failure:
        apply_environment(service.config.settings)
        log.error("the new config is refused, and the old one keeps running", error=failure.message)
    else:
        log.info("reloaded the config", config=str(service.config.path))
    service.note_reload(failure)


async def _next_change(seen: Mapping[Path, Signature], hangups: AsyncIterator[signal.Signals]) -> None:
    async with anyio.create_task_group() as tasks:

        def changed() -> None:
            tasks.cancel_scope.deadline = min(tasks.cancel_scope.deadline, anyio.current_time() + _SETTLE_SECONDS)

        for path, last in seen.items():
            tasks.start_soon(partial(watch_file, path, changed, since=last))
        async for _ in hangups:
            changed()


def _is_running(config: Config, service: Service) -> bool:
    return config == service.config and load_security(config).is_same_as(service.security)


def _would_change(service: Service) -> bool:
    """A config that cannot be read is refused, which changes nothing."""
    try:
        return not _is_running(load_config(service.config.path), service)
    except Exception:
        return False


def _differs_on_disk(config: Config) -> bool:
    try:
        return load_config(config.path) != config
    except InputError:
        return True


def _signatures(config: Config) -> dict[Path, Signature]:
    settings = config.settings
    names = [settings.credentials_path, *(one.credentials_path for one in settings.providers)]
    names += [settings.http.token_file, settings.http.read_token_file]
    if settings.http.ssl:
        names += [settings.ssl.cert, settings.ssl.key, settings.ssl.ca_cert]
    paths = [config.path.absolute(), *(config.resolve(name) for name in names if name)]
    return {path: signature(path) for path in paths}


def _foundations(config: Config) -> tuple[object, ...]:
    """What the socket, the lease, the state store and the shared clients were set up with."""
    settings = config.settings
    listener = settings.http.host, settings.http.port, settings.http.ssl, settings.ssl.require_client_cert
    clients = settings.env, settings.kube_client
    return listener, clients, settings.state_file, settings.state_config_map, settings.leader_election
