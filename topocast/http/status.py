"""The probes, and what the pipeline knows."""

import shlex
import time
from collections.abc import Mapping, Sequence
from typing import cast

import anyio
import msgspec
from aiohttp import web
from msgspec.structs import replace

from pipeline.errors import Failure, InputError
from pipeline.model.topology import Unplaced
from pipeline.runtime.components import Change
from pipeline.runtime.status import Board, Health
from pipeline.state.document import CONFIG_FEED
from pipeline.text import quoted
from stages.sink import SinkActor
from stages.sink.delivery import Sink
from topocast import __version__
from topocast.config.loading import Config
from topocast.http.access import who_may_write
from topocast.http.boards import Latest, board_of, guards, running_feeds, shown_feed
from topocast.http.callers import CALLER, Caller
from topocast.http.common import SERVICE, as_json
from topocast.http.control import whole_number
from topocast.http.domain_metrics import unhealthy_nodes
from topocast.http.rights import Right
from topocast.reports.history import MAX_LISTED, ChangeEvent, Frozen
from topocast.reports.node import report_on
from topocast.reports.snapshot import ChangeList, Sight
from topocast.reports.status import FeedStatus, HeldChange, SinkPlan, SinkWrites, Status
from topocast.service.service import Service

_MOST_CHANGES = 1_000


class Replies:
    """What the routes keep between requests."""

    def __init__(self) -> None:
        self.snapshot: Latest[bytes] = Latest()
        self.unplaced: Latest[msgspec.Raw] = Latest()
        # A report walks the whole topology once for each sink.
        self.one_report = anyio.Lock()
        self.one_past_revision = anyio.Lock()


REPLIES = web.AppKey("replies", Replies)
routes = web.RouteTableDef()


@routes.route("*", "/healthz")
async def health(request: web.Request) -> web.Response:
    return web.Response(text="OK\n", headers={"X-Topocast-Server": request.app[SERVICE].server_id})


@routes.get("/readyz")
async def readiness(request: web.Request) -> web.Response:
    if request.app[SERVICE].ready:
        return web.Response(text="OK\n")
    return web.Response(status=503, text="the Node cache is not filled yet\n")


@routes.get("/v1/status")
async def status(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    # All of one reply must tell of the same moment.
    while True:
        nodes = service.board.topology.unplaced

        def encode(nodes: Mapping[str, Unplaced] = nodes) -> msgspec.Raw:
            return msgspec.Raw(msgspec.json.encode({name: node.reason for name, node in nodes.items()}))

        unplaced = await request.app[REPLIES].unplaced.get(nodes, encode, size=len(nodes))
        unhealthy = await _marked_unhealthy(service)
        if service.board.topology.unplaced is nodes:
            reasons = cast("Mapping[str, str]", unplaced)
            return as_json(_status_of(service, reasons, unhealthy, request[CALLER]))


async def _marked_unhealthy(service: Service) -> list[str]:
    topology = service.board.topology
    found = await unhealthy_nodes(service, topology) if topology.nodes else None
    # With no scheduler to ask, the metrics fall back on the unseen nodes, which the snapshot marks already.
    return sorted(name for name in found if name in topology.nodes) if found and found is not topology.unseen else []


def _reaching(config: Config, caller: Caller) -> tuple[str, str]:
    """The options with which a command reaches this server, and who can run it where, if that needs saying."""
    http = config.settings.http
    note = "" if caller.right is Right.WRITE else f"Only {who_may_write(http)} can run commands that change something. "
    if caller.local_host and not http.ssl:
        token = ["--token-file", str(config.resolve(http.token_file))] if http.token_file else []
        return shlex.join(["--server", f"http://{caller.local_host}", *token]), note.strip()
    # The config leads a command past any proxy, and to the certificates.
    where = (
        "in the server's pod, with kubectl exec" if config.settings.leader_election.lease else "on the server's host"
    )
    # Not `-c`, which `topocast status` must leave in the commands that read the config for themselves.
    return shlex.join(["--config", str(config.path.absolute())]), f"{note}Run this {where}."


def _status_of(service: Service, unplaced: Mapping[str, str], unhealthy: list[str], caller: Caller) -> Status:
    board, feeds, shown = service.board, guards(service), shown_feed(service)
    options, note = _reaching(service.config, caller)
    return Status(
        version=__version__,
        time=time.time(),
        provider=", ".join(entry.id for entry in service.config.settings.provider_entries),
        revision=board.revision,
        nodes=board.nodes,
        unplaced=unplaced,
        sources=board.sources,
        discovery=board.discovery,
        sinks=board.sinks,
        config=service.config_health,
        state=Health(state="failing" if service.store.trouble.error else "ok", error=service.store.trouble.error),
        feeds={
            key: FeedStatus(provider, own.revision, own.nodes, own.discovery)
            for key, provider, own, _ in feeds
            if own is not board
        },
        held=[
            HeldChange(hold.id, key, hold.cause, ChangeList.of(hold.changes, MAX_LISTED))
            for key, _, own, _ in feeds
            if (hold := own.hold)
        ],
        shown=shown,
        recent=[ChangeEvent.of(revision, MAX_LISTED) for revision in reversed(board_of(service, shown).recent)],
        attention=service.attention(options),
        frozen=Frozen.of(freeze, board.waiting) if (freeze := service.control.freezer.freeze) else None,
        unhealthy=unhealthy,
        passive=not service.config.settings.sinks,
        command_options=options,
        command_note=note,
        named=board.named,
    )


async def _sight_of(request: web.Request) -> Sight:
    service, feed = request.app[SERVICE], request.query.get("feed", CONFIG_FEED)
    board, revision = board_of(service, feed), whole_number(request, "revision")
    if revision is None or (board.snapshot and revision == board.revision):
        return Sight.of(board)
    if feed != CONFIG_FEED:
        raise InputError("only the config's feed keeps earlier revisions", status=404)
    # Each reader would otherwise build a whole topology of its own, all at the same time.
    async with request.app[REPLIES].one_past_revision:
        past = await service.store.history.snapshot_at(revision, board.snapshot)
    return Sight(past, names=board.switch_names, blocks=board.blocks)


@routes.get("/v1/snapshot")
async def snapshot(request: web.Request) -> web.Response:
    sight = await _sight_of(request)
    topology = sight.snapshot.topology
    body = await request.app[REPLIES].snapshot.get(
        topology,
        lambda: msgspec.json.encode(sight.document()),
        size=len(topology.nodes) + len(topology.unplaced),
        detail=(sight.snapshot.revision, sight.verdict, sight.names, sight.blocks),
    )
    return web.Response(body=body, content_type="application/json")


@routes.get("/v1/node")
async def node(request: web.Request) -> web.Response:
    service, key = request.app[SERVICE], request.query.get("feed", CONFIG_FEED)
    if not (name := request.query.get("name")):
        raise InputError("name the node, as in /v1/node?name=gpu01")
    async with request.app[REPLIES].one_report:
        sight, feed, board = await _sight_of(request), running_feeds(service).get(key), board_of(service, key)
        sinks = [actor.sink for actor in feed.sinks] if feed and sight.snapshot is board.snapshot else []
        unwritten = {sink.name: why for sink in sinks if (why := _why_unwritten(board, sink.name))}
        report = await report_on(name, sight, [sink for sink in sinks if sink.name not in unwritten])
        return as_json(
            replace(report, sinks={one.name: unwritten.get(one.name) or report.sinks.get(one.name) for one in sinks})
        )


def _why_unwritten(board: Board, sink: str) -> str:
    """An engine explains what it would write, which is worth saying only if its target holds that."""
    health = board.sinks[sink]
    if health.dry_run and (health.changes or health.state != "ok"):
        return "not written, as the sink is a dry run"
    if health.state == "ok" and health.revision == board.revision:
        return ""
    holds = f"; its target last held revision {health.revision}" if health.revision else ""
    return f"not written, as the sink is {health.state if health.state != 'ok' else 'still writing'}{holds}"


def _sink_called(request: web.Request, name: str) -> SinkActor:
    feed = running_feeds(request.app[SERVICE]).get(CONFIG_FEED)
    if not (actor := next((one for one in (feed.sinks if feed else ()) if one.sink.name == name), None)):
        raise InputError(f"there is no sink {quoted(name)}; /v1/status lists them", status=404)
    return actor


async def _described(request: web.Request, sink: Sink, changes: Sequence[Change]) -> list[str]:
    async with request.app[REPLIES].one_report:
        if isinstance(lines := await sink.describe(changes), Failure):
            raise lines.error()
    return lines


@routes.get("/v1/plan")
async def plan(request: web.Request) -> web.Response:
    actor = _sink_called(request, request.query.get("sink", ""))
    return as_json(SinkPlan(actor.sink.name, await _described(request, actor.sink, actor.report.unwritten)))


@routes.get("/v1/sink")
async def sink_writes(request: web.Request) -> web.Response:
    service, sink = request.app[SERVICE], _sink_called(request, request.query.get("name", "")).sink
    last, held, hurts = service.board.last_writes.get(sink.name, ()), sink.gate.changes, sink.gate.harms
    writes = [write for write in service.store.writes() if write.sink == sink.name]
    last_lines = await _described(request, sink, last[:_MOST_CHANGES])
    held_lines = await _described(request, sink, held[:_MOST_CHANGES])
    return as_json(SinkWrites(sink.name, sink.target_names, writes, last_lines, len(last), held_lines, hurts))
