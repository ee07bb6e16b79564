"""The probes, what the pipeline knows, and the one thing that an operator can tell it."""

import time
from collections.abc import Mapping
from typing import cast

import anyio
import msgspec
from aiohttp import web

from pipeline.errors import InputError, TopocastError
from pipeline.model.topology import Unplaced
from pipeline.reading.documents import load_json
from pipeline.reading.encoding import decode_text
from pipeline.reading.params import convert
from pipeline.runtime.status import Health
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.telemetry.logs import log
from pipeline.text import quoted
from topocast import __version__
from topocast.config.loading import blamed_on
from topocast.http.boards import Latest, board_of, guards, running_feeds, shown_feed
from topocast.http.common import SERVICE, SLOW_CLIENT_SECONDS, as_json, read_body
from topocast.reports.node import report_on
from topocast.reports.snapshot import Sight
from topocast.reports.status import Accepted, AcceptRequest, ChangeEvent, FeedStatus, HeldChange, Status
from topocast.service.service import Service

MAX_LISTED = 20
_MAX_ACCEPT_BYTES = 4096


class Replies:
    """What the routes keep between requests."""

    def __init__(self) -> None:
        self.snapshot: Latest[bytes] = Latest()
        self.unplaced: Latest[msgspec.Raw] = Latest()
        # A report walks the whole topology once for each sink.
        self.one_report = anyio.Lock()


REPLIES = web.AppKey("replies", Replies)
routes = web.RouteTableDef()


@routes.route("*", "/healthz")
async def health(request: web.Request) -> web.Response:
    return web.Response(text="OK\n")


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
        if service.board.topology.unplaced is nodes:
            return as_json(_status_of(service, cast("Mapping[str, str]", unplaced)))


def _status_of(service: Service, unplaced: Mapping[str, str]) -> Status:
    board, feeds, shown = service.board, guards(service), shown_feed(service)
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
        state=Health(state="failing" if service.store.error else "ok", error=service.store.error),
        feeds={
            key: FeedStatus(provider, own.revision, own.nodes, own.discovery)
            for key, provider, own, _ in feeds
            if own is not board
        },
        held=[
            HeldChange(hold.id, key, len(hold.lost), hold.lost[:MAX_LISTED])
            for key, _, own, _ in feeds
            if (hold := own.hold)
        ],
        shown=shown,
        recent=[ChangeEvent.of(revision, MAX_LISTED) for revision in reversed(board_of(service, shown).recent)],
    )


@routes.get("/v1/snapshot")
async def snapshot(request: web.Request) -> web.Response:
    sight = Sight.of(board_of(request.app[SERVICE], request.query.get("feed", CONFIG_FEED)))
    topology = sight.snapshot.topology
    body = await request.app[REPLIES].snapshot.get(
        topology,
        lambda: msgspec.json.encode(sight.document()),
        size=len(topology.nodes) + len(topology.unplaced),
        detail=(sight.snapshot.revision, sight.verdict),
    )
    return web.Response(body=body, content_type="application/json")


@routes.get("/v1/node")
async def node(request: web.Request) -> web.Response:
    service, key = request.app[SERVICE], request.query.get("feed", CONFIG_FEED)
    if not (name := request.query.get("name")):
        raise InputError("name the node, as in /v1/node?name=gpu01")
    async with request.app[REPLIES].one_report:
        feed = running_feeds(service).get(key)
        sinks = [actor.sink for actor in feed.sinks] if feed else []
        return as_json(await report_on(name, Sight.of(board_of(service, key)), sinks))


@routes.post("/v1/accept")
async def accept(request: web.Request) -> web.Response:
    change, feeds = _change_in(await read_body(request)), guards(request.app[SERVICE])
    with anyio.move_on_after(SLOW_CLIENT_SECONDS):
        for key, _, board, differ in feeds:
            if await differ.accept(change):
                log.info("a held change was accepted", change=change, feed=key, client=request.remote)
                return as_json(Accepted(change, key, board.revision))
        if any(board.hold and board.hold.id == change for _, _, board, _ in feeds):
            raise TopocastError("no discovery has listed the nodes since the start; try again shortly", status=503)
        another = any(board.hold for _, _, board, _ in feeds)
        instead = "another one is; look at it with topocast show --server URL" if another else "no change is"
        raise InputError(f"the change {quoted(change)} is not held, and {instead}", status=409)
    raise TopocastError(f"the change {quoted(change)} is not published yet; see /v1/status", status=503)


def _change_in(body: bytes) -> str:
    with blamed_on('the body must be {"change": "ID"}'):
        if len(body) > _MAX_ACCEPT_BYTES:
            raise InputError(f"it is over {_MAX_ACCEPT_BYTES} bytes")
        return convert(load_json(decode_text(body, "the body")), AcceptRequest).change.strip()
