"""One bad record costs one node, and the records of each vendor mean what the vendor means by them."""

import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from pipeline.clients import open_clients
from pipeline.errors import UpstreamError
from pipeline.model.cabling import HostCable
from pipeline.model.inventory import Identity, Inventory
from stages.discovery.providers.clouds.aws import record_of
from tests.support.cloud import serving, started
from tests.support.clouds import akamai, aws, dsx, firebird, gcp, http, lambdai, nscale, oci
from tests.support.components import make_provider
from tests.support.fabric_apis import Minerva, Nautobot, Netq
from tests.support.rest import answering


def spoil(fake, instance, spoilt):
    """Pass every record that holds the instance's ID through `spoilt`."""
    handle = fake.handle

    def hook(record):
        return spoilt(record) if instance in record.values() else record

    async def changed(request):
        reply = await handle(request)
        reply.text = json.dumps(json.loads(reply.text, object_hook=hook))
        return reply

    fake.handle = changed


@pytest.mark.parametrize("cloud", [akamai, dsx, firebird, gcp, http, lambdai, nscale, oci])
async def test_a_malformed_id_costs_one_node(cloud, monkeypatch, tmp_path):
    async with started(cloud.Fake(), monkeypatch, tmp_path) as fake:
        bad = fake.instances[3]
        spoil(fake, bad.id, lambda record: {key: ["x-3"] if of == bad.id else of for key, of in record.items()})
        found = await fake.discover()
    assert found.fabric.reasons.keys() == {"gpu003", "gpu007"}
    assert (len(found.fabric.paths), found.fabric.answered, found.fabric.partial) == (248, set(), "")
    assert ["x-3" in problem.message for problem in found.fabric.problems] == [True]


@pytest.mark.parametrize(
    ("cloud", "key"),
    [(http, "network_path"), (firebird, "networkPath"), (lambdai, "networkPath"), (nscale, "network_node_path")],
)
async def test_a_malformed_path_is_the_reason_of_its_node(cloud, key, monkeypatch, tmp_path):
    async with started(cloud.Fake(), monkeypatch, tmp_path) as fake:
        spoil(fake, fake.instances[3].id, lambda record: record | {key: ""})
        found = await fake.discover()
    assert len(found.fabric.paths) == 248
    assert f'"{key}":""' in found.fabric.reasons["gpu003"]


async def test_aws_prints_null_for_no_capacity_block(monkeypatch, tmp_path):
    async with started(aws.Fake(), monkeypatch, tmp_path) as fake:
        del fake.instances[3:]
        fake.instances[0].domain = fake.instances[1].domain = "null"
        assert (await fake.discover()).domains.domains.keys() == {"gpu002"}
    assert "do not form a path" in record_of({"InstanceId": "i-1", "NetworkNodes": ["nn-1", None]}).reason


async def discover(name, params, credentials, nodes, facets=None):
    async with open_clients() as clients:
        provider = make_provider(name, params, credentials, clients=clients)
        provider.context = replace(provider.context, facets=facets or provider.context.facets)
        return await provider.discover(Inventory.of({node: Identity(node) for node in nodes}))


async def test_akamai_prefers_the_gpu_fabric():
    switches = [("a-front", "fabric", ["gpu", "cpu"]), ("z-back", "gpu_fabric", ["gpu"])]
    data = [{"name": name, "fabric": of, "hosts": [{"host_uuid": h} for h in hosts]} for name, of, hosts in switches]
    async with serving(answering({"data": data, "page": 1, "pages": 1})) as url:
        found = await discover("akamai", {"apiUrl": url}, {"token": "t"}, ["gpu", "cpu"])
    assert found.fabric.paths == {"gpu": ("z-back",), "cpu": ("a-front",)}


async def test_a_malformed_switch_makes_the_answer_partial():
    switches = [{"leaf": {"nodes": [{"node_id": "a"}]}, "spine": {"switches": "leaf"}}]
    async with serving(answering({"switches": switches})) as url:
        found = await discover("dsx", {"base_url": url, "vpc_id": "v"}, {}, ["a"])
    assert found.fabric.paths == {"a": ("leaf",)}
    assert '{"spine":{"switches":"leaf"}}' in found.fabric.partial


async def test_nscale_says_when_its_two_apis_share_no_id():
    async def handle(request):
        if request.path == "/v2/instances":
            return web.json_response([{"metadata": {"id": "vm-1", "name": "a"}}, {"metadata": None}])
        return web.json_response({"results": [{"server_id": "s-1"}] if request.query["offset"] == "0" else []})

    async with serving(handle) as url, open_clients() as clients:
        params, credentials = {"radarApiUrl": url, "instanceApiUrl": url}, {"org": "o", "token": "t", "region": "r"}
        provider = make_provider("nscale", params, credentials, clients=clients)
        with pytest.raises(UpstreamError, match=r'"vm-1".*"s-1".*metadata service'):
            await provider.discover(Inventory.of_answers(await provider.identify_hosts(["a"])))


async def test_netq_for_nvlink_alone_never_logs_in_and_tells_absence_from_no_domain():
    async with Netq().running() as fake:
        trays = [("a", "d"), ("b", "0000-00"), ("c", 7)]
        nameless = {"ID": "tray-9", "DomainUUID": "d"}
        fake.compute_nodes = lambda: [nameless, *({"Name": name, "DomainUUID": domain} for name, domain in trays)]
        found = await discover("netq", fake.params(), fake.credentials(), "abcd", ("domains",))
    assert (fake.tokens, found.fabric) == ([], None)
    assert (found.domains.domains, found.domains.answered) == ({"a": "d"}, {"b"})
    assert '"DomainUUID":7' in found.domains.reasons["c"]
    assert "tray-9" in found.domains.reasons["d"]


async def test_netq_gives_each_cables_ends():
    def cable(number):
        return {"interfaces": [{"node": "s", "interface": f"swp{number}"}, {"node": "h", "interface": f"eth{number}"}]}

    devices = [{"id": "h", "name": "a", "tier": -1}, {"id": "s", "name": "leaf", "tier": 0}, {"id": None}]
    links = [{"id": "h-*-s", "compounded_links": [cable(1), cable(2)]}]
    async with Netq().running() as fake:
        fake.graph = lambda opid: {"nodes": [{"compounded_nodes": devices}], "links": links} if opid == "0" else {}
        found = await discover("netq", fake.params(), fake.credentials(), "a", ("fabric",))
    assert found.fabric.cables == [HostCable("s", "swp1", "a", "eth1"), HostCable("s", "swp2", "a", "eth2")]
    assert (len(found.fabric.problems), found.domains) == (1, None)


def device(name, **fields):
    return {"type": "device", "name": name, **fields}


async def minerva(reply, nodes, facet):
    async with serving(answering(reply | {"complete": True})) as url:
        return await discover("minerva", {"apiUrl": url}, Minerva().credentials(), nodes, (facet,))


async def test_minerva_tells_racks_of_one_name_apart():
    racks = [("R1", "east", "ab"), ("R1", "west", "c"), ("R2", "west", "")]
    records = [{"type": "rack", "name": n, "parent": up, "children": [*map(device, of)]} for n, up, of in racks]
    records += [device("a", rack="R1"), device("b", parent="R1"), device("c", rack="R1"), device("d", parent="R2")]
    records += [device("e", rack="R1"), device("f", parent="west"), {"type": "pod", "name": "west"}]
    found = (await minerva({"nvlink": {"records": records}}, "abcdefg", "domains")).domains
    assert found.domains == {"a": "east.R1", "b": "east.R1", "c": "west.R1", "d": "R2"}
    assert (found.answered, found.reasons.keys()) == ({"f"}, {"e", "f", "g"})
    assert "lacks the nvlink layer" in (await minerva({}, "a", "domains")).domains.message


async def test_minerva_takes_nodes_for_servers_and_leaves_the_front_end_out():
    records = [device("leaf", role="leaf"), device("leaf"), device("front", role="leaf", fabricType="north-south")]
    records += [device("b", role="unknown"), {"type": None}]
    records += [
        {"type": "neighbor", "neighborType": "layer2", "from": {"device": host}, "to": {"device": switch}}
        for host in ("a", "b", "stranger")
        for switch in ("leaf", "front")
    ]
    assert (await minerva({"eastWest": {"records": records}}, "ab", "fabric")).fabric.hosts == {"leaf": ["a", "b"]}


@pytest.mark.parametrize(("unknown", "hosts"), [("", "a b c d"), ("terminations", "a b c"), ("all_interfaces", "a c")])
async def test_nautobot_reads_modules_and_breakouts_as_far_as_its_release_has_them(unknown, hosts):
    fake = Nautobot()

    def end(name):
        return {"id": f"{name}-eth0", "name": "eth0", "device": fake.device(name)}

    in_module = {"name": "eth0", "device": None, "module": {"parent_module_bay": {"parent_device": fake.device("b")}}}
    fan_out = [{"cable_end": "B", "interface": end(name)} for name in "cd"]

    async def handle(request):
        body = await request.json()
        if unknown and unknown in body["query"]:
            return web.json_response({"errors": [{"message": f"Cannot query field '{unknown}'."}]}, status=400)
        ends = [{"cable_end": "A", "interface": {"id": "p3"}}, *fan_out] if "terminations" in body["query"] else None
        ports = [
            {"name": "swp1", "cable_peer_interface": end("a")},
            {"name": "swp2", "cable_peer_interface": in_module if "module" in body["query"] else {"device": None}},
            {"name": "swp3", "id": "p3", "cable": {"terminations": ends}, "cable_peer_interface": end("c")},
            {"name": "swp4", "cable": {"status": {"name": "Planned"}}, "cable_peer_interface": end("e")},
        ]
        key = "all_interfaces" if "all_interfaces" in body["query"] else "interfaces"
        devices = [] if body["variables"]["offset"] else [fake.device("leaf") | {key: ports}]
        return web.json_response({"data": {"devices": devices}})

    async with serving(handle) as fake.url:
        cables = (await discover("nautobot", fake.params(), fake.credentials(), "abcde")).fabric.cables
    assert [cable.host for cable in cables] == hosts.split()
    assert (cables[0].port, cables[0].host_port) == ("swp1", "eth0")
