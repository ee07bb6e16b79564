"""For tests of the REST providers and their client."""

import base64
import ssl
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pipeline.clients import open_clients
from pipeline.errors import Failure
from pipeline.model.facet import FACETS
from pipeline.model.inventory import Identity, Inventory
from pipeline.runtime.messages import Answer, Listing, Scope
from pipeline.secrets import protect_credentials
from pipeline.supervision import attempt
from stages.diff.guard import Rules
from stages.diff.ledger import Ledger
from stages.diff.step import step
from stages.normalize.reading import reading_of
from tests.support.components import make_provider


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Import this into a test module."""
    monkeypatch.setattr("pipeline.clients.retries.FIRST_PAUSE", 0.001)


def basic_header(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def answering(document, status=200):
    async def handle(request):
        return web.json_response(document, status=status)

    return handle


@asynccontextmanager
async def serving_tls(handler, folder):
    """The URL of a loopback server whose self-signed certificate is `server.crt` in `folder`."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=api"
    options = "-addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
    subprocess.run(f"{command} {options}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    server = RawTestServer(handler)
    await server.start_server(ssl=context)
    try:
        yield f"https://127.0.0.1:{server.port}"
    finally:
        await server.close()


async def discovered(name, params, credentials=None, nodes=None, **settings):
    """The normalized result of one discovery, or its failure. `nodes` is names, or a map from name to identity."""
    members = nodes if isinstance(nodes, dict) else {node: Identity(node) for node in nodes or ()}
    inventory = None if nodes is None else Inventory.of(members)
    protect_credentials(credentials or {})
    async with open_clients() as clients:

        async def discover():
            return await make_provider(name, params, credentials, clients=clients, **settings).discover(inventory)

        findings = await attempt(discover, what="discovery", timeout=120)
    if isinstance(findings, Failure):
        return findings
    scope = Scope(name)
    reading = reading_of(Answer(1, findings, scope, inventory))
    topology = step(Ledger(), Listing([scope]), {name: reading}, rules=Rules(), now=1).topology
    return SimpleNamespace(topology=topology, **{kind: _state(reading.facets.get(kind)) for kind in FACETS})


def _state(seen):
    if seen and not seen.failure:
        return SimpleNamespace(state="partial" if seen.partial else "complete", failure=Failure(seen.partial))
    return SimpleNamespace(state="failed" if seen else "unused", failure=seen and seen.failure)


def paths_of(candidate):
    assert not isinstance(candidate, Failure), candidate
    return {name: node.path for name, node in candidate.topology.nodes.items() if node.path}


def domains_of(candidate):
    return {name: node.domain for name, node in candidate.topology.nodes.items() if node.domain}
