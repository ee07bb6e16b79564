"""The probes, and what the pipeline knows."""

from typing import Any

from aiohttp import web

from topocast import __version__
from topocast.http.common import SERVICE, as_json
from topocast.service import Service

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
    return as_json(status_of(request.app[SERVICE]))


def status_of(service: Service) -> dict[str, Any]:
    board = service.board
    return {
        "version": __version__,
        "revision": board.revision,
        "nodes": board.nodes,
        "unplaced": {name: node.reason for name, node in board.topology.unplaced.items()},
        "sources": board.sources,
        "discovery": board.discovery,
        "sinks": board.sinks,
        "config": service.config_health,
        "state": {"error": service.store.error},
    }
