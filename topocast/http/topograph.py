"""Topograph's routes, with its statuses and texts."""

import anyio
from aiohttp import web

from pipeline.errors import InputError, TopocastError
from pipeline.formats.documents import load_json
from pipeline.formats.encoding import decode_text
from pipeline.formats.params import convert
from pipeline.supervision import compute
from pipeline.telemetry.tracing import caller_span
from pipeline.text import one_line
from stages.discovery.providers.files.model import faked_submission
from topocast.config.settings import Settings
from topocast.feed.request import Request
from topocast.http.common import SERVICE, SLOW_CLIENT_SECONDS, plain, read_body
from topocast.service.jobs import REQUEST_SECONDS
from topocast.service.requests.identity import request_id
from topocast.service.service import Service

# What a parsed value takes in memory, however short its text.
_VALUE_BYTES = 64

routes = web.RouteTableDef()


@routes.route("*", "/v1/generate")
async def generate(http: web.Request) -> web.Response:
    service = http.app[SERVICE]
    uid, request = await _request_of(http)
    if request.provider.name == "test":
        faked_submission(request.provider.params)
    body = await read_body(http)
    size = len(body) + _VALUE_BYTES * sum(map(body.count, (b",", b"[", b"{")))
    with anyio.move_on_after(SLOW_CLIENT_SECONDS):
        (await service.running_jobs()).submit(uid, request, caller_span(http.headers), size=size)
        return plain(202, uid)
    raise TopocastError("the pipeline is not running on this replica; try again shortly", status=503)


@routes.route("*", "/v1/lookup")
async def lookup(http: web.Request) -> web.Response:
    uid, _ = await _request_of(http)
    return _result(http.app[SERVICE], uid)


@routes.route("*", "/v1/topology")
async def topology(http: web.Request) -> web.Response:
    if http.method != "GET":
        return plain(405, "invalid request method\n")
    if not (uid := http.query.get("uid")):
        return plain(400, "must specify request uid\n")
    return _result(http.app[SERVICE], uid)


def _result(service: Service, uid: str) -> web.Response:
    if answer := service.results.read(uid, max_wait=service.config.settings.max_delay):
        return web.Response(status=answer.status, body=answer.body, content_type="text/plain", charset="utf-8")
    return plain(404, f"request ID {one_line(uid)} not found\n")


async def _request_of(http: web.Request) -> tuple[str, Request]:
    try:
        if http.method != "POST":
            raise InputError("Invalid request method", status=405)
        body, settings = await read_body(http), http.app[SERVICE].config.settings
        return await compute(lambda: _parse(body, settings), size=len(body) // 16)
    except TopocastError as error:
        REQUEST_SECONDS.record(0, "", "", str(error.status))
        raise


def _parse(body: bytes, settings: Settings) -> tuple[str, Request]:
    try:
        text = decode_text(body, "the body")
        request = convert(load_json(text) if text.strip() else None, Request, secret=True)
    except InputError as error:
        raise InputError(f"failed to parse payload: {error}") from error
    request = request.completed(settings)
    return request_id(request), request
