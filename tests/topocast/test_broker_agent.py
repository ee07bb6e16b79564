from functools import partial

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.supervision import attempt
from stages.discovery.registry import PROVIDERS
from tests.support.brokers import node_provider
from tests.support.kube import open_clients_fixture  # noqa: F401
from topocast.broker.agent import EAGER_LOOKS, Agent, pause_after


def identity(cluster):
    return [cluster.annotations("n1").get(f"topograph.run/{key}") for key in ("instance", "region")]


@pytest.mark.parametrize("name", PROVIDERS.names())
async def test_no_provider_needs_credentials_or_parameters(name, clients):
    asking = partial(node_provider(clients, name).identity_annotations, KubeNode("n1", "", {}, {}, ""))
    found = await attempt(asking, what="identity")
    if name in ("akamai", "aws", "gcp", "nebius", "nscale", "oci"):
        assert "the metadata service" in found.message
    elif name == "lambdai":
        assert "providerID" in found.message
    else:
        local = {"topograph.run/instance": "n1", "topograph.run/region": "local"}
        assert found == ({} if name in ("dsx", "firebird", "http") else local)


async def test_an_identity_from_the_metadata_service(cluster, clients):
    answers = {}

    async def metadata(request):
        answer = answers.get(request.path.rpartition("/")[2])
        return web.Response(text=answer) if answer else web.Response(status=404)

    cluster.create_node("n1")
    async with RawTestServer(metadata) as server:
        agent = Agent("n1", node_provider(clients, "aws", imdsUrl=str(server.make_url("/latest"))), clients, 30)
        assert (await agent.look(), agent.ready, identity(cluster)) == (False, False, [None, None])
        answers |= {"token": "short-lived", "instance-id": "i-0a1", "region": "us-east-1"}
        assert (await agent.look(), agent.ready, identity(cluster)) == (True, True, ["i-0a1", "us-east-1"])


async def test_an_identity_from_the_node(cluster, clients):
    cluster.create_node("n1", provider_id="lambda://a1")
    agent = Agent("n1", node_provider(clients, "lambdai"), clients, 30)
    assert not await agent.look()
    cluster.patch_node("n1", {"topology.kubernetes.io/region": "west"})
    assert (await agent.look(), identity(cluster)) == (True, ["a1", "west"])


def test_it_looks_sooner_while_something_is_missing_but_not_for_ever():
    assert [pause_after(looks, 30) for looks in (0, 1, 2, 3, 4, EAGER_LOOKS, EAGER_LOOKS + 1)] == [
        30,
        1,
        2,
        4,
        5,
        5,
        30,
    ]
