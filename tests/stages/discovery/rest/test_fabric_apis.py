"""NetQ, UFM, Nautobot and Minerva, through the real client against loopback servers."""

import json

import anyio
import pytest

from pipeline.errors import Failure
from pipeline.model.inventory import Identity
from tests.support.cloud import serving
from tests.support.fabric_apis import Minerva, Nautobot, Netq, Ufm
from tests.support.fabrics import guid, switch_id, tiers_of
from tests.support.kube import until
from tests.support.program import save, topocast
from tests.support.rest import answering, discovered, domains_of, paths_of, serving_tls, short_pauses  # noqa: F401


@pytest.fixture(params=[Netq, Ufm, Nautobot, Minerva])
async def fake(request):
    async with request.param().running() as fake:
        yield fake


def only(*kinds):
    return pytest.mark.parametrize("fake", kinds, indirect=True)


async def run(fake, credentials=None, nodes=None, **params):
    credentials, nodes = credentials or fake.credentials(), nodes or fake.layout.hosts
    return await discovered(fake.provider, fake.params() | params, credentials, nodes, pageSize=5000)


def assert_right(fake, result):
    assert tiers_of(paths_of(result)) == fake.layout.tiers
    assert domains_of(result) == (fake.domains if fake.has_domains else {})
    assert result.fabric.state == "complete"


def fabric_failure(fake, result):
    failure = result if isinstance(result, Failure) else result.fabric.failure
    assert isinstance(result, Failure) or not paths_of(result)
    assert "unexpected error" not in failure.message
    assert not any(secret in failure.message for secret in fake.secrets)
    return failure


async def test_a_damaged_fabric_gives_the_right_groups(fake):
    assert_right(fake, await run(fake))
    assert len(fake.pages) >= (4 if fake.paged else 2)


async def test_throttling_is_waited_out(fake):
    fake.fault = "throttling"
    assert_right(fake, await run(fake))
    assert fake.refusals == 2


async def test_an_expired_token_is_renewed_or_reported_at_once(fake):
    fake.fault = "expired token"
    result = await run(fake)
    if fake.renews_tokens:
        assert_right(fake, result)
    else:
        failure = fabric_failure(fake, result)
        assert (failure.status, failure.transient) == (401, False)
    assert fake.refusals == 1


async def test_wrong_credentials_are_no_outage(fake):
    failure = fabric_failure(fake, await run(fake, dict.fromkeys(fake.credentials(), "mistyped")))
    assert (failure.status, failure.transient) == (401, False)


@pytest.mark.parametrize(
    ("fault", "words"),
    [("no instances", "lists no host"), ("empty body", "an empty body"), ("last page fails", "with 500")],
)
async def test_nothing_or_a_part_is_a_failure(fake, fault, words):
    fake.fault = fault
    assert words in fabric_failure(fake, await run(fake)).message


@only(Minerva)
async def test_a_repeated_cursor_is_a_failure(fake):
    fake.fault = "repeated token"
    assert "repeated a page token" in fabric_failure(fake, await run(fake)).message


async def test_tls_is_verified_unless_told_otherwise(fake, tmp_path):
    async with serving_tls(fake.handle, tmp_path) as fake.url:
        assert "certificate is not trusted" in fabric_failure(fake, await run(fake)).message
        assert not fake.pages
        assert_right(fake, await run(fake, insecureSkipVerify=True))
        assert_right(fake, await run(fake, caFile=str(tmp_path / "server.crt")))


@only(Netq, Minerva)
@pytest.mark.parametrize("status", [404, 500])
async def test_domains_fail_alone_and_can_be_switched_off(fake, status):
    fake.nmx_status = status
    result = await run(fake)
    assert (tiers_of(paths_of(result)), result.domains.state) == (fake.layout.tiers, "failed")
    assert (await run(fake, nmx=False, nvlink=False)).domains.state == "unused"


@only(Netq)
async def test_netq_keeps_ids_and_names_and_doubts_a_host_in_two_domains(fake):
    claims = [("gpu001", "a"), ("gpu002", "a"), ("gpu002", "b"), ("gpu003", "00000000-0000-0000-0000-000000000000")]
    fake.compute_nodes = lambda: [{"Name": host, "DomainUUID": domain} for host, domain in claims]
    result = await run(fake, nodes=[*fake.layout.hosts, "other"])
    assert domains_of(result) == {"gpu001": "a"}
    assert paths_of(result)["other"] == ("n1",)
    assert result.topology.switch_names["n1"] == "other-leaf"
    assert result.topology.switch_names[paths_of(result)["gpu001"][0]].startswith("gpu-leaf-u1")


@only(Netq)
async def test_check_finds_a_tray_that_netq_has_in_no_domain(fake, tmp_path):
    fake.domains["gpu003"] = "00000000-0000-0000-0000-000000000000"
    config = {
        "provider": {"name": "netq", "params": fake.params()},
        "credentialsPath": str(save(tmp_path / "credentials.yaml", json.dumps(fake.credentials()))),
        "nodes": [{"region": "local", "instances": {host: host for host in fake.layout.hosts}}],
    }
    file = save(tmp_path / "config.yaml", json.dumps(config))
    done = await anyio.to_thread.run_sync(topocast, "check", "-c", file, "--json")
    found = [(one["kind"], one["nodes"]) for one in json.loads(done.stdout)["problems"] if "nvlink" in one["kind"]]
    assert (done.returncode, found) == (3, [("no-nvlink", ["gpu003"])])


@only(Ufm)
async def test_ufm_takes_a_token_system_names_and_the_infiniband_options(fake):
    fake.described = False
    assert_right(fake, await run(fake, {"token": fake.secret}, apiUrl=f"{fake.url}/ufmRest/"))
    paths = paths_of(await run(fake, pins={"gpu001": "gpu-leaf-u2-r0"}))
    assert paths["gpu001"] == paths["gpu005"]
    assert paths["gpu001"][0] in {switch_id(f"gpu-leaf-u2-r{rail}") for rail in range(4)}


@only(Ufm)
async def test_ufm_is_partial_if_its_lists_disagree_about_a_switch(fake):
    fake.unlisted = ["gpu001"]
    assert_right(fake, await run(fake))
    fake.unlisted = ["gpu-leaf-u1-r0"]
    result = await run(fake)
    assert result.fabric.state == "partial"
    assert guid("gpu-leaf-u1-r0") in result.fabric.failure.message


@only(Ufm)
async def test_ufm_tells_apart_the_adapters_of_one_system(fake):
    def cable(number, leaf):
        ends = {"source_guid": guid("gpu001"), "source_port": "1", "destination_guid": guid(leaf)}
        name = f"{number:016x}_1:{guid(leaf)}_{number}"
        return ends | {"destination_port": number, "source_port_node_description": "gpu001 mlx5_0", "name": name}

    fake.links = lambda: [cable(1, "gpu-leaf-u1-r0"), cable(2, "gpu-leaf-u1-r0"), cable(3, "gpu-leaf-u2-r0")]
    result = await run(fake, excludeDevices=["0x0000000000000003"])
    assert result.topology.links["gpu001"] == (switch_id("gpu-leaf-u1-r0"),) * 2


@only(Nautobot)
async def test_nautobot_matches_uuid_serial_and_name_and_trims(fake):
    fake.deleted = ["gpu016"]
    instances = {"a": guid("gpu001"), "b": "SN-gpu002", "c": "gpu003", "gpu009": "i-9", "gpu016": "gpu016"}
    nodes = {name: Identity(instance) for name, instance in instances.items()}
    paths = paths_of(await run(fake, nodes=nodes))
    assert tiers_of(paths)[0] == [["a", "b", "c"], ["gpu009"]]
    assert paths_of(await run(fake, nodes=nodes, trimTiers=1)) == {name: path[:-1] for name, path in paths.items()}


@pytest.mark.parametrize(
    ("kind", "reply", "words"),
    [
        (Nautobot, {"data": {"devices": []}, "errors": [{"message": "Select a valid choice"}]}, "a valid choice"),
        (Minerva, {"eastWest": {"records": []}, "complete": False}, "before it is complete"),
        (Netq, {"access_token": "t", "premises": []}, "0 premises"),
        (Ufm, {"error": "starting"}, "JSON in an unexpected form"),
    ],
)
async def test_a_fault_under_status_200_is_a_failure(kind, reply, words):
    fake = kind()
    async with serving(answering(reply)) as fake.url:
        assert words in fabric_failure(fake, await run(fake)).message


@only(Ufm)
async def test_the_program_follows_recabling_and_outlasts_an_empty_answer(fake, serve, tmp_path):
    (tmp_path / "creds.yaml").write_text(json.dumps(fake.credentials()))
    target = tmp_path / "topology.conf"
    config = {
        "provider": {"name": "ufm", "params": fake.params()},
        "credentialsPath": "creds.yaml",
        "requestAggregationDelay": "50ms",
        "nodes": [{"region": "local", "instances": {host: host for host in fake.layout.hosts}}],
        "sources": [{"kind": "interval", "params": {"every": "1s"}}],
        "sinks": [{"engine": "slurm", "params": {"topologyConfigPath": str(target)}}],
    }
    server = await anyio.to_thread.run_sync(serve, config)
    await until(lambda: target.exists() and "Nodes=gpu[001-004]" in target.read_text())
    before, fake.fault = target.read_text(), "no instances"
    await until(lambda: "lists no host" in server.log)
    assert target.read_text() == before
    for rail in range(4):
        fake.layout.plug(["gpu004"], f"gpu-leaf-u2-r{rail}", f"mlx5_{rail}")
    fake.fault = None
    await until(lambda: "Nodes=gpu[004-008]" in target.read_text())
