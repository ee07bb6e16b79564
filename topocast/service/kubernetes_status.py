"""Shows the server's status to those who have only kubectl: a ConfigMap with `status.yaml`, and Events."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from heapq import nsmallest
from shlex import quote
from typing import Any

import anyio
import yaml
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.nodes import node_cache
from pipeline.clients.kubernetes.objects import ObjectCache, object_cache
from pipeline.clients.kubernetes.resources import CONFIG_MAPS, KubeError
from pipeline.clients.kubernetes.stream import Scope
from pipeline.conditions import PASSING_KINDS, Condition
from pipeline.errors import Failure
from pipeline.runtime.status import Board, Health
from pipeline.secrets import redact
from pipeline.supervision import attempt
from pipeline.telemetry.logs import log
from pipeline.text import one_line
from topocast import __version__
from topocast.config.loading import DEFAULT_PATHS, Config
from topocast.reports.attention import Attention
from topocast.service.kubernetes_events import Event, Subject, record, timestamp
from topocast.service.kubernetes_gangs import GangWatch
from topocast.service.kubernetes_news import News

KEY = "status.yaml"
# Lists and messages are cut, so that the text stays readable and always fits in a ConfigMap.
MAX_LISTED = 50
MAX_MESSAGE = 1000
MAX_REVISIONS = 5
MAX_UNSENT_EVENTS = 200
# Their labels and objects are what gangs are placed by.
_GANG_ENGINES = ("k8s", "nfd", "kueue", "kai", "volcano")
# A change passes through several states within moments, and only the last is worth a write.
SETTLE_SECONDS = 1.0
# Some things come to need attention by time alone, with no update to the board.
POLL_SECONDS = 5.0
_DEADLINE = 60.0


async def publish_status(
    clients: Clients, config: Config, board: Board, attention: Callable[[str], Sequence[Attention]]
) -> None:
    """Runs on the leader, for as long as it has one config, if that sets `statusConfigMap`."""
    publisher = _Publisher(clients, config, board, attention)
    async with anyio.create_task_group() as tasks:
        if any(sink.engine in _GANG_ENGINES and not sink.dry_run for sink in config.settings.sinks):
            tasks.start_soon(publisher.gangs.run)
        await _keep_published(publisher, board)


async def _keep_published(publisher: "_Publisher", board: Board) -> None:
    told = None
    with board.updates.subscribe() as updates:
        while True:
            await anyio.sleep(SETTLE_SECONDS)
            # Either may lack a permission that the other has.
            results = [
                await attempt(publisher.write_status, what="writing the status ConfigMap", timeout=_DEADLINE),
                await attempt(publisher.send_events, what="sending Events", timeout=_DEADLINE),
            ]
            error = next((result.message for result in results if isinstance(result, Failure)), None)
            if error and error != told:
                log.warning("the status cannot be shown in Kubernetes", error=error)
            told, message = error, f"Kubernetes does not show this status: {error}"
            board.conditions.set(publisher, Condition("status-failing", "", message) if error else None)
            with anyio.move_on_after(POLL_SECONDS):
                await (anyio.sleep_forever() if error else updates.receive())


class _Publisher:
    def __init__(
        self, clients: Clients, config: Config, board: Board, attention: Callable[[str], Sequence[Attention]]
    ) -> None:
        self._clients, self._board, self._name = clients, board, config.settings.status_config_map
        path = config.path.absolute()
        self._entries = partial(attention, "" if path == DEFAULT_PATHS[0] else f"-c {quote(str(path))}")
        self._news = News(board)
        self._unsent: deque[Event] = deque(maxlen=MAX_UNSENT_EVENTS)
        self._pod = os.environ.get("POD_NAME", "")
        self.gangs = GangWatch(clients, board)
        self._note = "" if config.settings.sinks else "the config has no sinks, so nothing is kept current"

    async def write_status(self) -> None:
        cache = await self._cache()
        await cache.filled()
        text = status_text(
            self._board, self._attention(cache.resource.namespace), self._pod, self._note or self.gangs.note
        )
        if not (live := cache.items.get(self._name)):
            await cache.create(self._name, {"data": {KEY: text}})
        elif live.data.get(KEY) != text:
            await cache.patch(live, {"data": {KEY: text}})

    async def send_events(self) -> None:
        clients, cache = self._clients, await self._cache()
        live, namespace = cache.items.get(self._name), cache.resource.namespace
        subject = Subject("ConfigMap", self._name, live.uid if live else "", namespace)
        self._unsent += self._news.of_attention(subject, self._attention(namespace))
        # Reading the items starts no watch. Where nothing else reads Nodes, the nodes are not Kubernetes's.
        self._unsent += self._news.of_nodes(subject, (await node_cache(clients)).items)
        # Those in our own namespace go first, as Events for Nodes need a permission in another.
        for event in sorted(self._unsent, key=lambda event: not event.subject.namespace):
            try:
                await record(clients, event)
            except KubeError as error:
                if error.code in (400, 422):
                    # It would be refused for ever, and hold up the rest.
                    self._unsent.remove(event)
                raise
            self._unsent.remove(event)

    async def _cache(self) -> ObjectCache:
        clients = self._clients
        maps = CONFIG_MAPS.within((await kube_client(clients)).namespace)
        return await object_cache(clients, Scope(maps, fields=f"metadata.name={self._name}"))

    def _attention(self, namespace: str) -> list[Attention]:
        return [replace(entry, command=in_pod(entry.command, namespace, self._pod)) for entry in self._entries()]


def in_pod(command: str, namespace: str, pod: str) -> str:
    """The command as kubectl runs it in the leader's pod, where it finds the server and its token by the config."""
    return f"kubectl exec -n {namespace} {pod} -- {command}" if pod and command.startswith("topocast ") else command


def status_text(board: Board, attention: Sequence[Attention], leader: str, note: str = "") -> str:
    """Holds nothing that a discovery changes unless it finds something new, so that there is no write at rest."""
    topology, hold = board.topology, board.hold
    is_passing = all(entry.kind in PASSING_KINDS for entry in attention)
    providers = {name: _health(health) for name, health in board.discovery.providers.items()}
    notes = [*filter(None, [note]), *_notes(board)]
    document = {
        "status": "ok" if not attention else "in progress" if is_passing else "needs attention",
        "attention": [
            _filled(kind=one.kind, message=_cut(one.message), since=timestamp(one.since), command=one.command)
            for one in _of_every_kind(attention)
        ],
    } | _filled(
        attentionNotListed=max(0, len(attention) - MAX_LISTED),
        held=hold and {"change": hold.id, "changes": str(hold.changes), "lost": hold.changes.lost()[:MAX_LISTED]},
        notes=[_cut(one) for one in notes[:MAX_LISTED]],
        notesNotListed=max(0, len(notes) - MAX_LISTED),
    )
    document |= {
        "revision": board.revision,
        "nodes": {"placed": len(topology.nodes), "unplaced": len(topology.unplaced)},
        "discovery": _health(board.discovery) | _filled(providers=providers),
        "sinks": {
            name: _health(sink) | {"engine": sink.engine, "revision": sink.revision} | _filled(dryRun=sink.dry_run)
            for name, sink in board.sinks.items()
        },
    }
    document |= _filled(
        recent=[
            {"revision": one.revision, "published": timestamp(one.published), "changes": str(one.changes)}
            for one in list(reversed(board.recent))[:MAX_REVISIONS]
        ],
        unplaced={name: _cut(topology.unplaced[name].reason) for name in nsmallest(MAX_LISTED, topology.unplaced)},
        leader=leader,
        version=__version__,
    )
    # A command that is folded over two lines could not be pasted.
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1 << 20)


def _notes(board: Board) -> Iterator[str]:
    for name, sink in board.sinks.items():
        yield from (f"{name}: {warning}" for warning in sink.warnings)
    yield from (f"{one.kind}: {one.message}" for one in board.topology.problems if one.severity == "note")


def _of_every_kind(attention: Sequence[Attention]) -> list[Attention]:
    """The first entries, where the first of each kind comes before the second of any."""
    seen: dict[str, int] = {}
    ranks = []
    for entry in attention:
        seen[entry.kind] = seen.get(entry.kind, 0) + 1
        ranks.append(seen[entry.kind])
    return [attention[index] for index in sorted(nsmallest(MAX_LISTED, range(len(ranks)), key=ranks.__getitem__))]


def _health(health: Health) -> dict[str, Any]:
    # The attention list tells of a hold, with a command that works from here.
    return _filled(state=health.state, error="" if health.state == "held" else _cut(health.error or ""))


def _cut(message: str) -> str:
    text = one_line(redact(message))
    return text if len(text) <= MAX_MESSAGE else f"{text[:MAX_MESSAGE]}..."


def _filled(**parts: object) -> dict[str, Any]:
    return {name: part for name, part in parts.items() if part}
