"""A stand-in for the API server, for loads that the real one cannot produce on a small machine.

It lists, watches and stores any resource over TLS. It ignores selectors and validates nothing.
"""

import json
import ssl
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import anyio
import msgspec
from aiohttp import web
from msgspec import Struct

from bench.cluster import SINK_ENVIRONMENT, STATUS, Manifest, name_of, node, slurmd_pod
from bench.programs import listening

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/slurm/pods"
_KEPT_EVENTS = 20_000
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_CERTIFICATE = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=stand-in"
    " -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
)


class Call(Struct, frozen=True, gc=False):
    verb: str
    resource: str
    time: float


class _Collection:
    def __init__(self) -> None:
        self.objects: dict[str, Manifest] = {}
        self.version = 1
        self.events: deque[tuple[str, Manifest]] = deque(maxlen=_KEPT_EVENTS)
        self.news = anyio.Event()

    def store(self, manifest: Manifest, *, deleted: bool = False) -> Manifest:
        self.version += 1
        name = manifest["metadata"]["name"]
        kind = "DELETED" if deleted else "MODIFIED" if name in self.objects else "ADDED"
        stamps = {"uid": f"uid-{name}", "resourceVersion": str(self.version)}
        stored = self.objects[name] = manifest | {"metadata": manifest["metadata"] | stamps}
        if deleted:
            del self.objects[name]
        self.events.append((kind, stored))
        self.news.set()
        self.news = anyio.Event()
        return stored

    def events_after(self, version: int) -> bytes:
        if (behind := self.version - version) > len(self.events):
            return b'{"type": "ERROR", "object": {"code": 410}}\n'
        events = reversed(list(islice(reversed(self.events), behind)))
        return msgspec.json.Encoder().encode_lines({"type": kind, "object": found} for kind, found in events)


class StandIn:
    def __init__(self) -> None:
        self.env: dict[str, str] = {}
        self.calls: list[Call] = []
        self.collections: defaultdict[str, _Collection] = defaultdict(_Collection)
        self._beats = count()

    def populate(self, nodes: int, *, bare: bool = False) -> None:
        """Nodes as the real server sends them, with a slurmd pod on each."""
        status = msgspec.Raw(msgspec.json.encode(STATUS))
        fields: Manifest = {"f:metadata": {"f:labels": {f"f:{key}": {} for key in node(0)["metadata"]["labels"]}}}
        managed = msgspec.Raw(msgspec.json.encode([{"manager": "kubelet", "fieldsV1": fields}]))
        for number in range(nodes):
            manifest = node(number, bare=bare)
            if not bare:
                manifest["status"], manifest["metadata"]["managedFields"] = status, managed
            self.collections[NODES].store(manifest)
            self.collections[PODS].store(slurmd_pod(number))

    def heartbeat(self) -> None:
        nodes = self.collections[NODES]
        beat = next(self._beats)
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"{beat:020d}"}
        status = STATUS | {"conditions": [*STATUS["conditions"][:-1], ready]}
        nodes.store(nodes.objects[name_of(beat % len(nodes.objects))] | {"status": status})

    def patch(self, path: str, name: str, edits: Manifest) -> Manifest:
        collection = self.collections[path]
        return collection.store(_merged(collection.objects[name], edits))

    async def handle(self, request: web.Request) -> web.StreamResponse:
        parts = request.path.split("/")
        length = (4 if parts[1] == "api" else 5) + (2 if "namespaces" in parts else 0)
        path, name = "/".join(parts[:length]), "".join(parts[length:])
        verb = _VERBS[request.method]
        if verb == "get" and not name:
            verb = "watch" if "watch" in request.query else "list"
        self.calls.append(Call(verb, parts[length - 1], time.time()))
        collection = self.collections[path]
        if verb == "watch":
            return await _watch(request, collection)
        if name and name not in collection.objects:
            return web.json_response({"message": "not found"}, status=404)
        if verb == "list":
            reply = _page(collection, int(request.query.get("continue", 0)), int(request.query["limit"]))
        elif verb == "get":
            reply = collection.objects[name]
        elif verb == "delete":
            reply = collection.store(collection.objects[name], deleted=True)
        else:
            body = await request.json()
            reply = self.patch(path, name, body) if verb == "patch" else collection.store(body)
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")


def _page(collection: _Collection, start: int, limit: int) -> Manifest:
    more = str(start + limit) if start + limit < len(collection.objects) else ""
    items = list(islice(collection.objects.values(), start, start + limit))
    return {"metadata": {"resourceVersion": str(collection.version), "continue": more}, "items": items}


async def _watch(request: web.Request, collection: _Collection) -> web.StreamResponse:
    response, seen = web.StreamResponse(), int(request.query["resourceVersion"])
    await response.prepare(request)
    end = anyio.current_time() + float(request.query["timeoutSeconds"])
    while anyio.current_time() < end:
        if seen < collection.version:
            lines, seen = collection.events_after(seen), collection.version
            await response.write(lines)
        else:
            with anyio.CancelScope(deadline=end):
                await collection.news.wait()
    return response


def _merged(old: Any, edits: Any) -> Any:
    if not isinstance(edits, dict):
        return edits
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in edits.items()}
    return {key: value for key, value in merged.items() if value is not None}


@asynccontextmanager
async def standing_in(folder: Path) -> AsyncIterator[StandIn]:
    await anyio.run_process(_CERTIFICATE.split(), cwd=folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    stand_in, app = StandIn(), web.Application(client_max_size=4 << 20)
    app.router.add_route("*", "/{path:.*}", stand_in.handle)
    async with listening(app, ssl_context=tls) as port:
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "tls.crt"}
        kubeconfig = {
            "current-context": "bench",
            "clusters": [{"name": "bench", "cluster": server}],
            "users": [{"name": "bench", "user": {"token": "accepted-unread"}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        stand_in.env = {"KUBECONFIG": str(folder / "kubeconfig"), **SINK_ENVIRONMENT}
        yield stand_in
