"""History, accept, freeze, thaw and rollback."""

from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec
from aiohttp import web

from pipeline.errors import InputError
from pipeline.formats.documents import load_json
from pipeline.formats.duration import parse_duration
from pipeline.formats.encoding import decode_text
from pipeline.formats.params import convert
from pipeline.state.document import CONFIG_FEED
from pipeline.state.history import MAX_REVISION
from pipeline.state.record import Record
from pipeline.supervision import compute
from pipeline.telemetry.logs import log
from pipeline.text import quoted
from topocast.config.loading import blamed_on
from topocast.http.common import SERVICE, as_json, read_body
from topocast.reports.history import (
    DEFAULT_LIMIT,
    ChangeEvent,
    FreezeRequest,
    Frozen,
    RollbackRequest,
    RolledBack,
    Thawed,
    parse_since,
)
from topocast.reports.snapshot import ChangeList, Sight
from topocast.reports.status import Accepted, AcceptRequest

T = TypeVar("T")

_MAX_BODY_BYTES = 4096

routes = web.RouteTableDef()


async def small_body(request: web.Request, shape: type[T], form: str) -> T:
    """`form` shows what the body should look like."""
    body = await read_body(request)
    with blamed_on(f"the body must be {form}"):
        if len(body) > _MAX_BODY_BYTES:
            raise InputError(f"it is over {_MAX_BODY_BYTES} bytes")
        text = decode_text(body, "the body")
        return convert(load_json(text) if text.strip() else None, shape)


def whole_number(request: web.Request, name: str) -> int | None:
    if (text := request.query.get(name)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 17 and int(text) <= MAX_REVISION):
        raise InputError(f"{name}: expected a whole number, got {quoted(text)}")
    return int(text)


@routes.get("/v1/history")
async def history(request: web.Request) -> web.StreamResponse:
    node, since = request.query.get("node", "").strip(), request.query.get("since", "")
    before, limit, listed = (whole_number(request, name) for name in ("before", "limit", "listed"))
    with blamed_on("since"):
        oldest = parse_since(since) if since else 0
    node = node.encode(errors="replace").decode()
    store = request.app[SERVICE].store
    records = store.history.records(before=before or 0, limit=limit or DEFAULT_LIMIT, node=node, since=oldest)
    # One revision can move every node, so each is sent before the next is unpacked.
    response, opening = web.StreamResponse(headers={"Content-Type": "application/json"}), b'{"revisions":['
    with suppress(ConnectionError):
        async for record in records:
            text = await compute(partial(_encoded, record, node, listed), size=len(record.packed) // 10)
            await response.prepare(request)
            await response.write(opening + text)
            opening = b","
        await response.prepare(request)
        writes = [] if node or before else [one for one in store.writes() if one.at >= oldest][: limit or DEFAULT_LIMIT]
        rest = msgspec.json.encode(
            {"writes": writes, "switchNames": Sight.of(request.app[SERVICE].board).topology.switch_names}
        )
        await response.write_eof(opening.removesuffix(b",") + b"]," + rest[1:])
    return response


def _encoded(record: Record, node: str, listed: int | None) -> bytes:
    return msgspec.json.encode(ChangeEvent.with_places(record, node=node, listed=listed))


@routes.post("/v1/accept")
async def accept(request: web.Request) -> web.Response:
    service, asked = request.app[SERVICE], await small_body(request, AcceptRequest, '{"change": "ID"}')
    change = asked.change.strip()
    feed, revision = await service.control.accept(change)
    log.info("a held change was accepted", change=change, feed=feed, client=request.remote)
    return as_json(Accepted(change, feed, revision, feed != CONFIG_FEED or not service.config.settings.sinks))


@routes.post("/v1/freeze")
async def freeze_writing(request: web.Request) -> web.Response:
    asked = await small_body(request, FreezeRequest, '{"for": "2h", "why": "TEXT"}, or empty')
    with blamed_on("for"):
        seconds = parse_duration(asked.duration) if asked.duration else None
        if seconds is not None and not 0 < seconds <= 3650 * 86400:
            raise InputError("must be more than zero, and at most ten years")
    frozen = await request.app[SERVICE].control.freeze(seconds, asked.why)
    log.warning("writing is frozen", why=asked.why or None, duration=asked.duration or None, client=request.remote)
    return as_json(Frozen.of(frozen, request.app[SERVICE].board.waiting))


@routes.post("/v1/thaw")
async def thaw_writing(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    ended = await service.control.thaw(client=request.remote)
    return as_json(Thawed(ended is not None, ended.refused if ended else 0, service.board.revision))


@routes.post("/v1/rollback")
async def rollback(request: web.Request) -> web.Response:
    asked = await small_body(request, RollbackRequest, '{"revision": N}')
    snapshot, unwritten = await request.app[SERVICE].control.roll_back(asked.revision)
    log.warning("rolled back and frozen", to=asked.revision, revision=snapshot.revision, client=request.remote)
    return as_json(RolledBack(snapshot.revision, ChangeList.of(snapshot.changes), unwritten))
