"""`/v1/events`: a server-sent event for each revision. Nothing is queued for a reader: it is sent what it lacks."""

from contextlib import suppress

import anyio
import msgspec
from aiohttp import web

from pipeline.errors import TopocastError
from pipeline.model.revision import Revision
from topocast.http.boards import board_of, guards, shown_feed
from topocast.http.common import SERVICE
from topocast.reports.history import ChangeEvent
from topocast.service.service import Service

MAX_SUBSCRIBERS = 128
MAX_LISTED = 1_000
KEEP_ALIVE_SECONDS = 10.0
# Only the config's board wakes us. The feeds of requests, and leadership, are looked at this often.
_LOOK_SECONDS = 1.0
_REST_SECONDS = 0.05

STREAMS = web.AppKey("streams", set[anyio.CancelScope])
routes = web.RouteTableDef()


async def end_streams(app: web.Application) -> None:
    for stream in app[STREAMS]:
        stream.cancel()


@routes.get("/v1/events", allow_head=False)
async def events(request: web.Request) -> web.StreamResponse:
    service, streams = request.app[SERVICE], request.app[STREAMS]
    if len(streams) >= MAX_SUBSCRIBERS:
        raise TopocastError(f"{MAX_SUBSCRIBERS} event streams are open already; close one", status=429)
    reader = Reader(service, request.headers.get("Last-Event-ID", ""), with_status="status" in request.query)
    response = web.StreamResponse(
        headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    )
    with anyio.CancelScope() as stream, suppress(ConnectionError):
        streams.add(stream)
        try:
            await response.prepare(request)
            await reader.follow(response)
        finally:
            streams.discard(stream)
    return response


class Reader:
    def __init__(self, service: Service, last_id: str, *, with_status: bool) -> None:
        self._service, self._with_status = service, with_status
        self._feed = shown_feed(service)
        recent = board_of(service, self._feed).recent
        self._sent: Revision | None = recent[-1] if recent else None
        if last_id.isascii() and last_id.isdigit() and len(last_id) < 20:
            self._sent = next((known for known in reversed(recent) if known.revision <= int(last_id)), None)
        self._pulse: object = None

    async def follow(self, response: web.StreamResponse) -> None:
        """Until this replica stops leading, after which the reader's next call reaches the new leader."""
        with self._service.board.updates.subscribe() as updates:
            news, due = b": connected\n\n", 0.0
            while self._service.is_leader:
                news += self._changes() + self._status()
                if news or anyio.current_time() >= due:
                    await response.write(news or b": keep-alive\n\n")
                    news, due = b"", anyio.current_time() + KEEP_ALIVE_SECONDS
                    await anyio.sleep(_REST_SECONDS)
                with anyio.move_on_after(_LOOK_SECONDS):
                    await updates.receive()

    def _changes(self) -> bytes:
        missed: list[Revision] = []
        feed = shown_feed(self._service)
        for revision in reversed(board_of(self._service, feed).recent):
            if revision is self._sent:
                break
            missed.append(revision)
        if feed != self._feed:
            # Another feed's past is no news.
            self._feed, missed = feed, missed[:1]
        self._sent = missed[0] if missed else self._sent
        return b"".join(
            b"event: change\nid: %d\ndata: %s\n\n" % (r.revision, msgspec.json.encode(ChangeEvent.of(r, MAX_LISTED)))
            for r in reversed(missed)
        )

    def _status(self) -> bytes:
        if not self._with_status:
            return b""
        service, board = self._service, self._service.board
        healths = [service.config_health, board.discovery, *board.sources.values(), *board.sinks.values()]
        healths += [own.discovery for _, _, own, _ in guards(service)]
        before, self._pulse = (
            self._pulse,
            (board.revision, service.conditions(), [health.updated for health in healths]),
        )
        return b'event: status\ndata: {"revision":%d}\n\n' % board.revision if self._pulse != before else b""
