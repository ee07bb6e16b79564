"""What every cloud provider must do, through its real client against a loopback server."""

import json
import pkgutil
from importlib import import_module

import anyio
import pytest
from aiohttp import web

from pipeline.errors import Failure
from pipeline.model.findings import Findings
from pipeline.secrets import protect_credentials
from stages.discovery.providers.clouds.base import CloudProvider
from stages.discovery.providers.clouds.simulator import Simulator
from stages.discovery.registry import PROVIDERS
from tests.support import clouds
from tests.support.cloud import INSTANCES, WITHOUT_TOPOLOGY, serving, started
from tests.support.kube import until
from tests.support.program import ROOT

NAMES = [module.name for module in pkgutil.iter_modules(clouds.__path__)]


@pytest.fixture(params=NAMES)
async def cloud(request, monkeypatch, tmp_path):
    async with started(import_module(f"{clouds.__name__}.{request.param}").Fake(), monkeypatch, tmp_path) as fake:
        protect_credentials(fake.credentials() or {})
        yield fake


def assert_complete(cloud, findings):
    assert isinstance(findings, Findings), findings
    assert findings.fabric.paths == {item.name: item.path for item in cloud.instances if item.path}
    assert len(findings.fabric.paths) == INSTANCES - 1
    domains = findings.domains.domains if findings.domains else {}
    assert domains == {item.name: item.domain for item in cloud.instances if item.domain}


def assert_failed(cloud, failure):
    assert isinstance(failure, Failure)
    assert "unexpected error" not in failure.message
    assert "discovery did not finish" not in failure.message
    assert not any(secret in failure.message for secret in cloud.secrets)


def test_every_provider_with_a_cloud_api_has_a_fake():
    kinds = {name: PROVIDERS.load(name) for name in PROVIDERS.names()}
    cloudy = {
        name for name, kind in kinds.items() if issubclass(kind, CloudProvider) and not issubclass(kind, Simulator)
    }
    assert cloudy - {"crusoe"} == set(NAMES)


def test_the_table_of_providers_is_complete():
    page = (ROOT / "docs/providers/README.md").read_text()
    assert [name for name in PROVIDERS.names() if f"`{name}`" not in page] == []


async def test_all_pages_of_both_regions_are_read(cloud):
    findings = await cloud.discover()
    assert_complete(cloud, findings)
    assert len(cloud.pages) >= 3
    bare = cloud.instances[WITHOUT_TOPOLOGY]
    assert list(findings.fabric.reasons) == [bare.name]
    assert findings.no_topology


async def test_trim_tiers_drops_the_outermost(cloud):
    findings = await cloud.discover(params={"trimTiers": 1})
    assert findings.fabric.paths == {item.name: item.path[:2] for item in cloud.instances if item.path}


async def test_throttling_is_waited_out(cloud):
    cloud.fault = "throttling"
    assert_complete(cloud, await cloud.discover())
    assert cloud.refusals == 2


async def test_an_expired_token_is_renewed_or_reported_at_once(cloud):
    cloud.fault = "expired token"
    result = await cloud.discover()
    if cloud.renews_tokens:
        assert_complete(cloud, result)
        assert len(cloud.tokens) in (2, 3)
    else:
        assert_failed(cloud, result)
        assert (result.status, result.transient) == (401, False)
    assert cloud.refusals == 1


async def test_a_missing_permission_is_no_outage(cloud):
    cloud.fault = "forbidden"
    failure = await cloud.discover()
    assert_failed(cloud, failure)
    assert (failure.status, failure.transient, cloud.refusals) == (403, False, 1)


@pytest.mark.parametrize("fault", ["repeated token", "endless reply", "empty body"])
async def test_a_broken_listing_fails_soon(cloud, fault, monkeypatch):
    if cloud.provider == "nebius" and fault == "endless reply":
        # A gRPC reply is one message, so this one never comes, and a deadline must end the wait.
        assert_complete(cloud, await cloud.discover())
        cloud.pages.clear()
        monkeypatch.setattr("stages.discovery.providers.clouds.sdk.CALL_SECONDS", 1)
    cloud.fault = fault
    assert_failed(cloud, await cloud.discover())
    assert len(cloud.pages) <= 10


async def test_an_empty_listing_places_nothing(cloud):
    cloud.fault = "no instances"
    result = await cloud.discover()
    if isinstance(result, Failure):
        assert_failed(cloud, result)
    else:
        assert (result.fabric.paths, len(result.fabric.reasons)) == ({}, INSTANCES)


async def test_a_failing_last_page_is_retried_by_one_layer(cloud):
    cloud.fault = "last page fails"
    failure = await cloud.discover()
    assert_failed(cloud, failure)
    assert failure.retried
    assert 2 <= cloud.refusals <= 5


async def test_the_program_publishes_nothing_of_a_failed_listing_and_leaks_no_secret(cloud, serve, tmp_path):
    spans = bytearray()

    async def collect(request):
        spans.extend(await request.read())
        return web.Response()

    (tmp_path / "creds.yaml").write_text(json.dumps(cloud.credentials()))
    target = tmp_path / "topology.conf"
    config = {
        "provider": {"name": cloud.provider, "params": cloud.params()},
        "pageSize": 40,
        "nodes": cloud.nodes(),
        "sources": [{"kind": "interval", "params": {"every": "10m"}}],
        "sinks": [{"engine": "slurm", "params": {"topologyConfigPath": str(target)}}],
    } | ({"credentialsPath": "creds.yaml"} if cloud.credentials() else {})
    cloud.fault, cloud.last_page_status = "last page fails", 403
    async with serving(collect) as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        server = await anyio.to_thread.run_sync(serve, config, env)
        await until(lambda: b"refused for" in spans, timeout=120)
        await until(lambda: "refused for" in server.log)
        status = await anyio.to_thread.run_sync(server.status)
        assert (status["revision"], status["discovery"]["state"]) == (0, "failing")
        assert not target.exists()
        await anyio.to_thread.run_sync(server.stop)
    for text in (server.log, json.dumps(status), spans.decode(errors="replace")):
        assert "refused for" in text
        assert not any(secret in text for secret in cloud.secrets)
