"""The probes, and what the pipeline knows."""

from typing import Any

import msgspec
from aiohttp import web

from topocast import __version__
from topocast.service import Service

SERVICE = web.AppKey("service", Service)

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
    return web.Response(body=msgspec.json.encode(status_of(request.app[SERVICE])), content_type="application/json")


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
        "state": {"error": service.store.error},
    }
