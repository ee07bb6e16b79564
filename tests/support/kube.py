"""For tests that run Kubernetes components in process, against the real API server."""

import json
import ssl
from contextlib import asynccontextmanager

import aiohttp
import anyio
import pytest
from aiohttp import web
from msgspec.structs import replace

from pipeline.clients import open_clients
from pipeline.clients.kubernetes.nodes import node_cache
from pipeline.errors import Failure
from pipeline.model.topology import Node, Topology, Unknown
from tests.support.program import eventually

CLIQUE = "nvidia.com/gpu.clique"
DOMAIN = "accelerator.topograph.run/domain"
SUB_DOMAIN = "accelerator.topograph.run/sub-domain"
HOSTNAME = "kubernetes.io/hostname"


def tier(number):
    return f"fabric.topograph.run/tier-{number}"


def wired(**nodes):
    """A topology from `name="leaf spine/domain/sub-domain"`."""
    parts = {name: [*text.split("/"), "", ""] for name, text in nodes.items()}
    return Topology({n: Node(n, "", tuple(p[0].split()), p[1] or None, p[2] or None) for n, p in parts.items()})


def unanswered(facet, topology):
    """The topology while the provider of that facet has not answered."""
    names = {"paths" if facet == "fabric" else "domains": frozenset(topology.nodes)}
    return replace(topology, unknown=Unknown(**names, providers={facet: ("slow",)}))


async def seen(clients, check):
    """Wait until the Node cache passes `check`."""
    cache = await node_cache(clients)
    await until(lambda: check(cache.items))


async def until(check, timeout=45):
    """Like `eventually`, but the event loop keeps running."""
    with anyio.fail_after(timeout):
        while not (value := check()):
            await anyio.sleep(0.02)
    return value


async def deliver(sink, topology):
    result = await sink.deliver(topology)
    assert not isinstance(result, Failure), result.message
    return result


@asynccontextmanager
async def running(function, *arguments):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(function, *arguments)
        yield
        tasks.cancel_scope.cancel()


@pytest.fixture(name="clients")
async def open_clients_fixture():
    async with open_clients() as clients:
        yield clients


class FaultyProxy:
    """Stands before the API server. `faults[verb]` lists the statuses that the next such requests get; None passes."""

    def __init__(self, cluster, session):
        self.faults, self.seen = {"list": [], "watch": [], "patch": []}, []
        self._cluster, self._session = cluster, session
        self._tls = ssl.create_default_context(cafile=cluster.plane.certificate)
        self._watches = set()

    def silence(self):
        """The watches that are open now stay open and say nothing more."""
        self._watches.clear()

    async def handle(self, request):
        verb = "watch" if "watch" in request.query else {"GET": "list"}.get(request.method, request.method.lower())
        self.seen.append(verb)
        if self.faults.get(verb) and (code := self.faults[verb].pop(0)):
            status = {"kind": "Status", "code": code, "message": "injected"}
            if verb == "watch" and code == 410:
                return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
            headers = {"Retry-After": "1"} if code == 429 else {}
            return web.json_response(status, status=code, headers=headers)
        headers = {"Authorization": f"Bearer {self._cluster.plane.tokens[self._cluster.user]}"}
        headers["Content-Type"] = request.content_type
        url, body, reply = self._cluster.url + request.path_qs, await request.read(), web.StreamResponse()
        self._watches.add(key := object())
        async with self._session.request(request.method, url, data=body, headers=headers, ssl=self._tls) as answer:
            reply.set_status(answer.status)
            await reply.prepare(request)
            async for chunk in answer.content.iter_any():
                if key in self._watches:
                    await reply.write(chunk)
        if key not in self._watches:
            await anyio.sleep_forever()
        return reply


def write_kubeconfig(path, cluster_entry, user=None, **context):
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster_entry}],
        "users": [{"name": "test", "user": user or {}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", **context}}],
    }
    path.write_text(json.dumps(config))
    return path


@pytest.fixture(name="proxy")
async def faulty_proxy(cluster, tmp_path, monkeypatch):
    async with aiohttp.ClientSession() as session:
        proxy, application = FaultyProxy(cluster, session), web.Application()
        application.router.add_route("*", "/{path:.*}", proxy.handle)
        runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server = {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}
        monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "proxy.kubeconfig", server)))
        yield proxy
        await runner.cleanup()


def refuse_writes_to(cluster, resource, name, group=""):
    """Have admission deny every change to one object. Returns the function that lifts the ban."""
    prefix = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [group], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]}
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": f"object.metadata.name != '{name}'", "message": "this one is frozen"}],
    }
    binding = {"policyName": "freeze", "validationActions": ["Deny"]}
    common = {"apiVersion": prefix, "metadata": {"name": "freeze"}}
    cluster.apply(
        common | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    path = f"/apis/{group}/v1alpha1/{resource}/{name}" if group else f"/api/v1/{resource}/{name}"
    probe = {"metadata": {"labels": {"probe": "yes"}}}

    def refused():
        return cluster.call("PATCH", path, probe, query={"dryRun": "All"})[0] == 422

    def lift():
        cluster.request("DELETE", f"/apis/{prefix}/validatingadmissionpolicybindings/freeze")
        eventually(lambda: not refused())

    eventually(refused)
    return lift
