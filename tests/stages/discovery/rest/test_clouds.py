"""What is particular to each REST cloud. The contract test has what they share."""

import json
from datetime import UTC, datetime, timedelta

import anyio
import pytest
from aiohttp import web

from pipeline.clients import Clients, open_clients
from pipeline.clients.pdsh import Reply
from pipeline.errors import Failure, InputError
from pipeline.formats.marks import ENDPOINT, marked
from pipeline.model.inventory import Identity
from tests.support.brokers import own_identity
from tests.support.cloud import serving, started
from tests.support.clouds import dsx, firebird, lambdai, nscale
from tests.support.components import make_provider, wiring
from tests.support.rest import answering, discovered, domains_of, paths_of, short_pauses  # noqa: F401

LOCAL = "http://127.0.0.1:9"
# The least that each provider can be built with, around its URL.
SETUPS = {
    "nscale": (lambda url: {"radarApiUrl": url}, {"org": "o", "token": "t"}),
    "lambdai": (lambda url: {"url": url}, {"workspaceId": "w", "token": "t"}),
    "firebird": (lambda url: {"apiUrl": url}, {"clientId": "c", "clientSecret": "s"}),
    "akamai": (lambda url: {"apiUrl": url}, {"token": "t"}),
    "dsx": (lambda url: {"base_url": url, "vpc_id": "v"}, {"token": "t"}),
    "http": (lambda url: {"request": {"url": url}, "auth": {"type": "apiKey"}}, {"apiKey": "k"}),
    "netq": (lambda url: {"apiUrl": url}, {"username": "u", "password": "p"}),
    "ufm": (lambda url: {"apiUrl": url}, {"token": "t"}),
    "nautobot": (lambda url: {"endpoint": url, "deviceRole": "a", "switchRoles": "b"}, {"token": "t"}),
    "minerva": (lambda url: {"apiUrl": url}, {"apiKey": "k"}),
}


async def answered(name, document, status=200, nodes=("a", "b")):
    params, credentials = SETUPS[name]
    async with serving(answering(document, status)) as url:
        return await discovered(name, params(url), credentials, nodes)


@pytest.mark.parametrize("name", SETUPS)
def test_credentials_go_only_where_a_parameter_says(name):
    params, credentials = SETUPS[name]
    provider = make_provider(name, params(LOCAL), credentials)
    address = next(iter(params(LOCAL)))
    assert {address, "caFile", "insecureSkipVerify"} <= set(marked(provider.params_type(), ENDPOINT))
    with pytest.raises(InputError, match="is required"):
        make_provider(name, {key: value for key, value in params(LOCAL).items() if key != address}, credentials)
    for url in ("127.0.0.1", "ftp://127.0.0.1", "https://user:hidden@127.0.0.1", "https://127.0.0.1:x"):
        with pytest.raises(InputError, match=r"not a URL|holds a user name") as caught:
            make_provider(name, params(url), credentials)
        assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("name", sorted(SETUPS.keys() - {"dsx"}))
def test_a_missing_credential_is_named(name):
    params, credentials = SETUPS[name]
    with pytest.raises(InputError, match=r"credentials\.\w+: is required.*credentialsPath"):
        make_provider(name, params(LOCAL), None)
    with pytest.raises(InputError, match="must not be empty"):
        make_provider(name, params(LOCAL), dict.fromkeys(credentials, " "))


@pytest.mark.parametrize("name", ["firebird", "dsx", "http", "minerva"])
def test_plain_http_is_for_loopback_only(name):
    params, credentials = SETUPS[name]
    with pytest.raises(InputError, match="must start with https://"):
        make_provider(name, params("http://api.example.com"), credentials)


@pytest.mark.parametrize(
    ("name", "sent", "reported"),
    [
        ("nscale", 404, 404),
        ("firebird", 400, 400),
        ("akamai", 503, 503),
        ("lambdai", 404, 502),
        ("dsx", 404, 404),
        ("dsx", 500, 502),
        ("http", 404, 502),
    ],
)
async def test_statuses_pass_through_as_in_topograph(name, sent, reported):
    failure = await answered(name, {"error": {"code": "E1", "message": "no", "details": "really"}}, sent)
    assert failure.status == reported
    assert "E1: no: really" in failure.message


@pytest.mark.parametrize("name", ["nscale", "lambdai", "akamai", "dsx", "http"])
async def test_another_apis_json_is_not_taken_for_an_empty_list(name):
    assert isinstance(await answered(name, {"status": "ok"}), Failure)


async def test_nscale_reads_the_first_versions_field(monkeypatch, tmp_path):
    async with started(nscale.Fake(), monkeypatch, tmp_path) as fake:
        fake.id_field = "instance_id"
        assert len((await fake.discover()).fabric.paths) == 249


async def test_nscale_finds_slurm_nodes_in_the_instance_api():
    listed = [{"metadata": {"id": f"s{n}", "name": name}} for n, name in enumerate(["a", "twin", "twin"])]
    async with serving(answering(listed)) as url, open_clients() as clients:
        params, credentials = {"radarApiUrl": url, "instanceApiUrl": url}, {"org": "o", "token": "t", "region": "r1"}
        found = await make_provider("nscale", params, credentials, clients=clients).identify_hosts(["a", "twin", "c"])
    assert found["a"] == Identity("s0", "r1")
    assert "several instances" in found["twin"]
    assert "no instance" in found["c"]


async def test_nscale_keeps_to_the_region_of_its_credentials(monkeypatch):
    regions = {"a": "r1", "b": "r2", "c": None}
    documents = ({"meta": {"serverID": f"s-{name}", "regionID": region}} for name, region in regions.items())

    async def handle(request):
        assert request.path == "/meta.json"
        return web.json_response(next(documents))

    async def run_here(names, script, timeout):
        return {name: Reply((await anyio.run_process(["sh", "-c", script])).stdout.decode()) for name in names}

    monkeypatch.setattr("stages.discovery.providers.clouds.hosts.run_on_hosts", run_here)
    async with serving(handle) as url, open_clients() as clients:
        params = {"radarApiUrl": LOCAL, "imdsUrl": f"{url}/meta.json"}
        provider = make_provider("nscale", params, {"org": "o", "token": "t", "region": "r1"}, clients=clients)
        found = await provider.identify_hosts(list(regions))
    assert found["a"] == Identity("s-a", "r1")
    assert 'in region "r2"' in found["b"]
    assert "is not a valid region" in found["c"]


@pytest.mark.parametrize(("name", "identity"), [("nscale", Identity("s1", "")), ("akamai", Identity("u1", "us-ord"))])
async def test_a_machine_asks_the_metadata_service_who_it_is(name, identity, monkeypatch):
    async def handle(request):
        if (request.method, request.path) == ("PUT", "/v1/token"):
            return web.Response(text=f"for-{request.headers['Metadata-Token-Expiry-Seconds']}")
        if request.path == "/v1/instance" and request.headers["Metadata-Token"] == "for-3600":
            return web.json_response({"host_uuid": "u1", "region": "us-ord"})
        assert request.path == "/openstack/latest/meta_data.json"
        return web.json_response({"meta": {"serverID": "s1"}})

    async with serving(handle) as url, open_clients() as clients:
        monkeypatch.setenv("TOPOCAST_METADATA_URL", url)
        assert await own_identity(name, clients) == identity


@pytest.mark.parametrize("chosen", ["url", "cafile", "insecureskipverify"])
def test_lambdas_workload_identity_goes_to_no_endpoint_of_a_callers(chosen, monkeypatch):
    monkeypatch.setenv("LAMBDA_ROLE_LRN", "lrn:iam:1")
    build, own = wiring(Clients()).provider, frozenset({chosen})
    with pytest.raises(InputError, match="only to a configured endpoint") as caught:
        build("lambdai", {"url": LOCAL}, "params", {"workspaceId": "w"}, own)
    assert caught.value.status == 403
    assert build("lambdai", {"url": LOCAL}, "params", {"workspaceId": "w", "token": "mine"}, own)


async def test_a_request_gets_the_configs_identity_only_at_the_configs_url(serve, monkeypatch, tmp_path):
    async with started(lambdai.Fake(), monkeypatch, tmp_path) as fake, lambdai.Fake().running() as other:
        (tmp_path / "creds.yaml").write_text(json.dumps(fake.credentials()))
        config = {"provider": "lambdai", "providerParams": fake.params(), "credentialsPath": "creds.yaml"}
        server = await anyio.to_thread.run_sync(serve, config | {"requestAggregationDelay": "10ms"})

        async def ask(**provider):
            body = {"provider": {"name": "lambdai", **provider}, "engine": {"name": "slurm"}, "nodes": fake.nodes()}
            return await anyio.to_thread.run_sync(server.generate, body)

        status, text = await ask()
        assert status == 200
        assert "SwitchName=leaf-1 Nodes=gpu[025-049]" in text
        assert "SwitchName=no-topology Nodes=gpu007" in text
        for creds in ({}, fake.credentials()):
            assert (await ask(params=other.params(), creds=creds))[0] == 403
        assert (other.tokens, other.refusals) == ([], 0)


@pytest.mark.parametrize(("left", "exchanges"), [(3600, 1), (-1, 4)])
async def test_lambda_keeps_its_key_until_expires_at(left, exchanges, monkeypatch, tmp_path):
    async with started(lambdai.Fake(), monkeypatch, tmp_path) as fake, open_clients() as clients:
        fake.expiry = {"expires_in": 3600, "expires_at": (datetime.now(UTC) + timedelta(seconds=left)).isoformat()}
        for _ in range(2):
            await make_provider("lambdai", fake.params(), fake.credentials(), clients=clients).discover(
                fake.inventory()
            )
    assert len(fake.tokens) == exchanges


async def test_lambda_has_a_domain_only_with_both_parts():
    links = {"a": {"domain_id": "d", "clique_id": 0}, "b": {"domain_id": "d", "clique_id": ""}}
    data = [{"id": name, "networkPath": [{"id": "leaf"}], "nvlink": link} for name, link in links.items()]
    assert domains_of(await answered("lambdai", {"data": data})) == {"a": "d.0"}


async def test_firebird_loses_one_node_to_a_blank_switch_and_is_partial_with_a_duplicate(monkeypatch, tmp_path):
    async with started(firebird.Fake(), monkeypatch, tmp_path) as fake:
        fake.instances[0].path = ("leaf-0", " ", "core")
        assert "blank switch" in (await fake.discover()).fabric.reasons["gpu000"]
        fake.instances.append(fake.instances[1])
        fabric = (await fake.discover()).fabric
        assert "twice" in fabric.partial
        assert "gpu001" in fabric.paths


async def test_akamai_takes_one_of_several_uplinks_and_survives_a_loop():
    uplinks = [("l1", "s2"), ("l1", "s1"), ("l2", "x"), ("x", "l2")]
    data = [{"name": name, "uplink": {"device": up}} for name, up in uplinks]
    data += [{"name": leaf, "hosts": [{"host_uuid": host}]} for leaf, host in [("l1", "a"), ("l2", "b")]]
    for listed in (data, data[::-1]):
        result = await answered("akamai", {"data": listed, "page": 1, "pages": 1})
        assert paths_of(result) == {"a": ("l1", "s1")}
        assert "same switch twice" in result.topology.unplaced["b"].reason


async def test_dsx_works_behind_a_sidecar_and_keeps_the_vpc_in_one_segment():
    seen = []

    async def handle(request):
        seen.append((request.raw_path, request.headers.get("Authorization")))
        return web.json_response({"switches": [{"leaf": {"nodes": [{"node_id": "a"}]}}]})

    async with serving(handle) as url:
        result = await discovered("dsx", {"base_url": url, "vpc_id": "../x?y"}, None, ["a"], pageSize=5)
    assert paths_of(result) == {"a": ("leaf",)}
    assert seen == [("/v1/topology/vpcs/..%2Fx%3Fy/nodes?page_size=100", None)]


async def test_dsx_reports_a_repeated_token_as_422(monkeypatch, tmp_path):
    async with started(dsx.Fake(), monkeypatch, tmp_path) as fake:
        fake.fault = "repeated token"
        assert (await fake.discover()).status == 422


@pytest.mark.parametrize("credentials", [{"client_id": "c"}, {"token": "t", "client_secret": "s"}])
def test_dsx_refuses_half_a_client(credentials):
    with pytest.raises(InputError, match="OAuth client"):
        make_provider("dsx", SETUPS["dsx"][0](LOCAL), credentials)


@pytest.mark.parametrize(
    ("name", "suffix"), [("nscale", ""), ("lambdai", ".simulation"), ("dsx", ""), ("firebird", None), ("akamai", None)]
)
@pytest.mark.parametrize("model", ["large.yaml", "nvl72.yaml", "small-tree.yaml"])
async def test_a_simulator_gives_the_models_topology(name, suffix, model):
    written = await discovered("test", {"modelFileName": model})
    simulated = await discovered(f"{name}-sim", {"modelFileName": model, "api_error": 99}, pageSize=3)
    depth = 3 if name == "dsx" else None
    assert paths_of(simulated) == {host: path[:depth] for host, path in paths_of(written).items()} != {}
    wanted = {} if suffix is None else {host: domain + suffix for host, domain in domains_of(written).items()}
    assert domains_of(simulated) == wanted


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("nscale", {2: 502}),
        ("lambdai", {2: 502, 3: 502}),
        ("dsx", {2: 502, 3: 502}),
        ("firebird", {1: 502, 400: 400, 404: 404, 429: 429}),
        ("akamai", {1: 502, 400: 400, 418: 418, 599: 599}),
    ],
)
async def test_a_simulator_fails_on_demand(name, statuses):
    for value, status in statuses.items():
        assert (await discovered(f"{name}-sim", {"modelFileName": "small-tree", "api_error": value})).status == status
