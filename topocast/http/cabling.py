"""The fabric's problems, as JSON and as a list for a crew."""

import anyio
import msgspec
from aiohttp import web
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.text import one_line
from stages.normalize.cabling.problem_list import Criteria
from topocast.config.cabling import link_rate
from topocast.http.boards import board_of, shown_feed
from topocast.http.common import SERVICE, as_json, read_body
from topocast.http.status import REPLIES
from topocast.reports.check import CheckReport, check_report, crew_csv
from topocast.reports.snapshot import Sight

routes = web.RouteTableDef()


@routes.get("/v1/problems")
async def problems(request: web.Request) -> web.Response:
    return as_json(await _report(request))


@routes.post("/v1/problems")
async def problems_by_plan(request: web.Request) -> web.Response:
    """Compares the fabric with the plan, rate or counters in the body. It changes nothing."""
    shape = '{"cables": [["DEVICE", "PORT", "DEVICE", "PORT"], ...]}, or have a rate or counters'
    try:
        asked = msgspec.json.decode(await read_body(request), type=Criteria)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"the body must be {shape}: {one_line(str(error))}") from error
    if not asked:
        raise InputError(f"the body must be {shape}")
    return as_json(await _report(request, replace(asked, rate=asked.rate and link_rate(asked.rate))))


@routes.get("/v1/problems.csv")
async def problems_for_a_crew(request: web.Request) -> web.Response:
    text = await anyio.to_thread.run_sync(crew_csv, (await _report(request)).problems)
    headers = {"Content-Disposition": 'attachment; filename="problems.csv"'}
    return web.Response(body=text.encode(errors="replace"), content_type="text/csv", charset="utf-8", headers=headers)


async def _report(request: web.Request, asked: Criteria | None = None) -> CheckReport:
    service = request.app[SERVICE]
    sight = Sight.of(board_of(service, request.query.get("feed") or shown_feed(service)))
    async with request.app[REPLIES].one_report:
        return await anyio.to_thread.run_sync(check_report, sight, asked)
