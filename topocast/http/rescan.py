"""A discovery on demand."""

from contextlib import suppress

import anyio
import msgspec
from aiohttp import web

from pipeline.errors import TopocastError
from topocast.http.common import SERVICE
from topocast.reports.rescan import Rescanned
from topocast.reports.snapshot import Sight

# A scan can take minutes. Clients and proxies hang up on silence, and JSON may start with spaces.
_SILENCE_SECONDS = 30.0

routes = web.RouteTableDef()


@routes.post("/v1/rescan")
async def rescan(request: web.Request) -> web.StreamResponse:
    service, response = request.app[SERVICE], web.StreamResponse(headers={"Content-Type": "application/json"})
    before, refusal = Sight.of(service.board), None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_keep_open, request, response)
        try:
            await service.control.rescan()
        except TopocastError as error:
            refusal = error
        tasks.cancel_scope.cancel()
    if refusal and not response.prepared:
        raise refusal
    report = await anyio.to_thread.run_sync(Rescanned.between, before, Sight.of(service.board))
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write_eof(str(refusal).encode() if refusal else msgspec.json.encode(report))
    return response


async def _keep_open(request: web.Request, response: web.StreamResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await anyio.sleep(_SILENCE_SECONDS)
            await response.prepare(request)
            await response.write(b" ")
