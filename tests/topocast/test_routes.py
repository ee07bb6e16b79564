"""The OpenAPI description and the table of rights, against the routes that are served."""

import json

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from openapi_spec_validator import validate

from pipeline.clients import Clients
from pipeline.state.store import StateStore
from topocast.config.loading import Config
from topocast.config.settings import Settings
from topocast.http.app import build_app
from topocast.http.openapi import description
from topocast.http.rights import needed_for
from topocast.service.service import Service


async def test_the_description_is_valid_and_lists_exactly_the_routes(tmp_path):
    validate(json.loads(json.dumps(description())))
    app = build_app(Service(Config(Settings(), tmp_path / "c.yaml"), Clients(), StateStore()))
    served = {(route.resource.canonical, route.method) for route in app.router.routes() if route.method != "HEAD"}
    described = {(path, method.upper()) for path, methods in description()["paths"].items() for method in methods}
    # Topograph's routes take any method, and refuse the wrong ones in its words.
    assert {(path, "*" if (path, "*") in served else method) for path, method in described} == served


async def test_every_route_has_a_right_and_one_that_has_none_is_refused_even_to_an_operator(tmp_path):
    async def unlisted(request):
        return web.Response()

    app = build_app(Service(Config(Settings(), tmp_path / "c.yaml"), Clients(), StateStore()))
    assert [route for route in app.router.routes() if needed_for(route) is None] == []
    app.router.add_get("/v1/unlisted", unlisted)
    async with TestClient(TestServer(app)) as client:
        assert [(await client.get(path)).status for path in ("/v1/openapi.json", "/v1/unlisted")] == [200, 403]
