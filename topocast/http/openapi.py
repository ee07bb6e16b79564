"""`/v1/openapi.json`. The schemas come from the structs that the routes read and write."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import msgspec
from aiohttp import web

from stages.normalize.cabling.problem_list import Criteria
from topocast import __version__
from topocast.feed.request import Request
from topocast.http.common import as_json
from topocast.http.rights import ROUTES, Right
from topocast.reports.check import CheckReport
from topocast.reports.history import ChangeEvent, FreezeRequest, Frozen, Revisions, RollbackRequest, RolledBack, Thawed
from topocast.reports.node import NodeReport
from topocast.reports.rescan import Rescanned
from topocast.reports.snapshot import SnapshotDocument
from topocast.reports.status import Accepted, AcceptRequest, SinkPlan, SinkWrites, Status, Workload

_SHAPES = (
    Request,
    AcceptRequest,
    Accepted,
    Status,
    SnapshotDocument,
    NodeReport,
    ChangeEvent,
    SinkPlan,
    SinkWrites,
    Workload,
    Revisions,
    FreezeRequest,
    Frozen,
    Thawed,
    Rescanned,
    RollbackRequest,
    RolledBack,
    CheckReport,
    Criteria,
)
_SCHEMAS = "#/components/schemas/{name}"

routes = web.RouteTableDef()


@routes.get("/v1/openapi.json")
async def openapi(request: web.Request) -> web.Response:
    return as_json(description())


def _text(meaning: str, *kinds: str) -> dict[str, Any]:
    return {"description": meaning, "content": {k: {"schema": {"type": "string"}} for k in kinds or ["text/plain"]}}


def _json(meaning: str, shape: type | None) -> dict[str, Any]:
    schema = {"$ref": _SCHEMAS.format(name=shape.__name__)} if shape else {"type": "object"}
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}


def _parameter(name: str, meaning: str, *, place: str = "query", required: bool = False) -> dict[str, Any]:
    return {"name": name, "in": place, "description": meaning, "required": required, "schema": {"type": "string"}}


def _get(summary: str, replies: Mapping[int | str, object], *parameters: dict[str, Any]) -> dict[str, Any]:
    responses = {str(code): _text(reply) if isinstance(reply, str) else reply for code, reply in replies.items()}
    return {"get": {"summary": summary, "parameters": parameters, "responses": responses}}


def _post(
    summary: str, body: dict[str, Any], replies: Mapping[int | str, object], *parameters: dict[str, Any]
) -> dict[str, Any]:
    refusals: dict[int | str, object] = {
        403: "This caller may not do that, or it came from another site's page.",
        429: "Other large bodies are being read.",
        408: "The body came too slowly.",
        413: "The body is too large.",
    }
    return {"post": _get(summary, {**refusals, **replies}, *parameters)["get"] | {"requestBody": body}}


def _paths() -> dict[str, dict[str, Any]]:
    feed = _parameter("feed", "A key of `feeds` in the status. Default: `config`.")
    revision = _parameter("revision", "An earlier revision of the config's feed. Default: the newest.")
    request = _json("Every part is optional, and the config fills in what is missing.", Request)
    result: dict[int | str, object] = {
        200: "The engine's output.",
        202: "The job is waiting or running.",
        400: "The request is bad.",
        404: "No job has this ID.",
        "default": "The job failed. This is its status and message; 409 is a held change or another writer's target.",
    }
    return {
        "/v1/generate": _post(
            "Start a job",
            request,
            {202: "The job's ID.", 400: "The request is bad.", 429: "Too many jobs.", "default": "It was refused."},
        ),
        "/v1/topology": _get("A job's result", result, _parameter("uid", "The job's ID.", required=True)),
        "/v1/lookup": _post("The result of the job that this request would start", request, result),
        "/v1/status": _get("How each stage and sink is doing", {200: _json("The status.", Status)}),
        "/v1/snapshot": _get(
            "The published topology",
            {
                200: _json("The snapshot.", SnapshotDocument),
                400: "A bad revision.",
                404: "No such feed, or the revision is not kept.",
            },
            feed,
            revision,
        ),
        "/v1/node": _get(
            "Where one node is, why, and what each sink says of it",
            {200: _json("The report.", NodeReport), 400: "No name was given.", 404: "No such node or feed."},
            _parameter("name", "The node's name.", required=True),
            feed,
            revision,
        ),
        "/v1/problems": _get(
            "The fabric's problems, faults first", {200: _json("The report.", CheckReport), 404: "No such feed."}, feed
        )
        | _post(
            "The same, compared with what is in the body. It changes nothing",
            _json("A cable plan, a rate, or readings of the error counters.", Criteria) | {"required": True},
            {
                200: _json("The report.", CheckReport),
                400: "The body is no plan, or there are no cables to compare it with.",
                404: "No such feed.",
            },
            feed,
        ),
        "/v1/problems.csv": _get(
            "One row for each bad cable", {200: _text("The list.", "text/csv"), 404: "No such feed."}, feed
        ),
        "/v1/events": _get(
            "Changes as they are published",
            {
                200: _text("An event `change` for each revision. Its data is a ChangeEvent.", "text/event-stream"),
                429: "Too many streams are open.",
            },
            _parameter("status", "If present, an event `status` also says when the status may have changed."),
            _parameter("Last-Event-ID", "Start with the recent revisions after this one.", place="header"),
        ),
        "/v1/accept": _post(
            "Publish a held change",
            _json("The change.", AcceptRequest) | {"required": True},
            {
                200: _json("It is published.", Accepted),
                400: "The body is bad.",
                409: "That change is not held, or writing is frozen.",
            },
        ),
        "/v1/plan": _get(
            "All that a sink in a dry run would change",
            {200: _json("The changes.", SinkPlan), 404: "No such sink."},
            _parameter("sink", "The sink's name.", required=True),
        ),
        "/v1/sink": _get(
            "A sink's past writes, what the last one changed, and any write that is held",
            {200: _json("The writes.", SinkWrites), 404: "No such sink."},
            _parameter("name", "The sink's name.", required=True),
        ),
        "/v1/workload": _get(
            "Which nodes the scheduler has busy or out of service",
            {200: _json("Its last answer, which all readers share.", Workload)},
        ),
        "/v1/history": _get(
            "The revisions that are kept",
            {200: _json("Newest first.", Revisions), 400: "A parameter is bad."},
            _parameter("node", "Only those that changed this node's place."),
            _parameter("since", "A duration such as `24h`, an ISO date, or seconds since the epoch."),
            _parameter("before", "Only those before this revision."),
            _parameter("limit", "At most this many revisions. The default is 200."),
            _parameter("listed", "At most this many nodes in each list of changes. The counts stay whole."),
        ),
        "/v1/freeze": _post(
            "Stop new revisions and every write",
            _json("Both keys are optional.", FreezeRequest),
            {200: _json("Writing is frozen.", Frozen), 400: "The body is bad."},
        ),
        "/v1/rescan": _post(
            "Discover now, and wait for the result",
            _json("It is not read.", None),
            {200: _json("What has changed.", Rescanned), 409: "The server discovers only for requests."},
        ),
        "/v1/thaw": _post("Resume writing", _json("It is not read.", None), {200: _json("It has resumed.", Thawed)}),
        "/v1/rollback": _post(
            "Publish an earlier revision again, and freeze",
            _json("The revision.", RollbackRequest) | {"required": True},
            {
                200: _json("It is published.", RolledBack),
                400: "The body is bad.",
                404: "That revision is not kept.",
                409: "The server has no sinks.",
            },
        ),
        "/v1/openapi.json": _get("This description", {200: _json("OpenAPI 3.1.", None)}),
        "/healthz": _get("Whether the process is alive", {200: "It is."}),
        "/readyz": _get("Whether the config is loaded and the caches are filled", {200: "They are.", 503: "Not yet."}),
        "/metrics": _get("Prometheus metrics", {200: "The text format."}),
        "/": _get("The status page", {200: _text("The page.", "text/html")}),
        "/assets/{name}": _get(
            "A file of the status page",
            {200: _text("The file.", "text/css", "text/javascript", "image/svg+xml"), 404: "No such file."},
            _parameter("name", "The file's name.", place="path", required=True),
        ),
    }


@cache
def description() -> dict[str, Any]:
    paths = _paths()
    for path, methods in paths.items():
        for method, operation in methods.items():
            if (right := ROUTES.get((method.upper(), path), ROUTES.get(("*", path), Right.WRITE))) is not Right.NONE:
                operation["description"] = f"Needs the right to {right.name.lower()}."
                operation["responses"].setdefault("403", _text("This caller may not do that."))
                operation["security"] = [{}, {"bearer": []}, *([{"basic": []}] if method == "get" else [])]
                operation["responses"]["401"] = _text("A token would allow this, and it is missing or wrong.")
            if path.startswith("/v1/"):
                operation["responses"]["503"] = _text("No replica is leading. Try again after Retry-After.")
    return {
        "openapi": "3.1.0",
        "info": {"title": "topocast", "version": __version__, "license": {"name": "Apache-2.0"}},
        "paths": paths,
        "components": {
            "schemas": msgspec.json.schema_components(_SHAPES, ref_template=_SCHEMAS)[1],
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "basic": {"type": "http", "scheme": "basic", "description": "Any name, and the token as password."},
            },
        },
    }
