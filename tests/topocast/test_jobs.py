"""Requests against a whole service, in virtual time, with a provider and an engine that live in memory."""

from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure, TopocastError, UpstreamError
from pipeline.reading.params import Params, convert
from pipeline.runtime.components import Change, Engine, Plan, Provider, Target
from pipeline.runtime.state import StateStore
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from tests.support.components import virtual_time  # noqa: F401
from tests.support.simulated import findings
from topocast.config.loading import Config
from topocast.config.settings import Settings
from topocast.feed.request import Request
from topocast.service.feeds import MAX_FEEDS
from topocast.service.requests.identity import request_id
from topocast.service.service import Service


class World:
    def __init__(self):
        self.leaves = {f"n{n}": "a" for n in range(8)}
        self.error = self.write_error = None
        self.takes, self.starts, self.credentials, self.targets, self.writes = {}, [], [], {}, []


class LabParams(Params, frozen=True):
    url: str = ""
    program: str = ""


class Lab(Provider[LabParams]):
    lists_nodes, endpoint_params, operator_params = True, ("url",), ("program",)

    async def discover(self, inventory):
        leaves, error = dict(self.world.leaves), self.world.error
        self.world.starts.append(anyio.current_time())
        self.world.credentials.append(self.context.credentials)
        await anyio.sleep(self.world.takes.get(self.params.url, 0))
        if error:
            raise error
        return findings(leaves)


class NoteParams(Params, frozen=True):
    target: str = ""
    prefix: str = ""


class Note(Engine[NoteParams, Change]):
    def targets(self):
        return [Target(self.params.target)] if self.params.target else []

    async def plan(self, topology):
        text = self.params.prefix + "".join(node.path[0] for node in topology.nodes.values())
        if not self.params.target:
            return Plan(output=text)
        return Plan([] if self.world.targets.get(self.params.target) == text else [Change(text)])

    async def apply(self, changes):
        self.world.writes.append(anyio.current_time())
        if self.world.write_error:
            raise self.world.write_error
        self.world.targets[self.params.target] = changes[0].target


@pytest.fixture
def world(monkeypatch):
    world = World()
    for registry, component in ((PROVIDERS, Lab), (ENGINES, Note)):
        monkeypatch.setattr(component, "world", world, raising=False)
        monkeypatch.setitem(registry._built_in, component.__name__.lower(), f"{__name__}:{component.__name__}")
    return world


def config_of(credentials=None, **settings):
    return Config(convert({"provider": "lab", "engine": "note"} | settings, Settings), Path("c.yaml"), credentials)


class Client:
    def __init__(self, service):
        self.service = service

    def post(self, provider=None, creds=None, nodes=(), **engine):
        body = {"provider": {"params": provider, "creds": creds}, "engine": {"params": engine}}
        body["nodes"] = [{"instances": {name: name for name in nodes}}] if nodes else []
        request = convert(body, Request).completed(self.service.config.settings)
        self.service.jobs.submit(uid := request_id(request), request)
        return uid

    def get(self, uid):
        answer = self.service.results.read(uid, max_wait=self.service.config.settings.max_delay)
        return (answer.status, answer.body.decode()) if answer else (404, "")

    async def result(self, uid):
        while (reply := self.get(uid))[0] == 202:
            await anyio.sleep(0.5)
        return reply


@asynccontextmanager
async def service(**settings):
    running = Service(config_of(**settings), Clients(), StateStore())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(running.run)
        await running.running_jobs()
        yield Client(running)
        tasks.cancel_scope.cancel()


async def test_a_passive_server_discovers_only_on_request_and_engines_share_the_discovery(world):
    async with service() as client:
        await anyio.sleep(1000)
        uids = [client.post(prefix="1"), client.post(prefix="2"), client.post(target="t")]
        assert [await client.result(uid) for uid in uids] == [(200, "1aaaaaaaa"), (200, "2aaaaaaaa"), (200, "OK\n")]
    assert world.starts == [1015]


async def test_a_request_is_never_answered_by_a_discovery_that_began_before_it(world):
    world.takes[""] = 100
    async with service() as client:
        uid = client.post()
        await anyio.sleep(20)
        world.leaves["n0"] = "b"
        assert client.post() == uid
        assert await client.result(uid) == (200, "baaaaaaa")
        world.leaves["n0"] = "c"
        assert await client.result(client.post()) == (200, "caaaaaaa")


async def test_a_steady_stream_cannot_starve_its_result(world):
    async with service() as client:
        while client.get(client.post())[0] == 202:
            await anyio.sleep(7)
        assert anyio.current_time() == 63


async def test_a_transient_failure_gets_five_attempts_and_a_permanent_one_gets_one(world):
    async with service() as client:
        world.error = UpstreamError("down")
        assert await client.result(client.post()) == (502, "down\n")
        world.error = UpstreamError("who?", status=401)
        assert await client.result(client.post()) == (401, "who?\n")
        await anyio.sleep(1000)
    assert len(world.starts) == 6
    assert world.starts[:5] == [15, 17, 21, 29, 45]


async def test_a_failing_write_is_tried_only_while_its_job_lives(world):
    world.write_error = TopocastError("disk full")
    async with service() as client:
        assert await client.result(client.post(target="t")) == (500, "disk full\n")
        await anyio.sleep(1000)
    assert world.writes == [15, 17, 21, 29, 45]


async def test_only_a_feed_that_writes_has_a_guard(world):
    other = {"url": "other"}
    async with service() as client:
        await client.result(client.post(other, target="t"))
        world.leaves = {"n0": "a"}
        assert await client.result(client.post(other)) == (200, "a")
        status, message = await client.result(client.post(other, target="t"))
        assert (status, "is held" in message, world.targets) == (409, True, {"t": "aaaaaaaa"})


async def test_an_older_discovery_never_overwrites_a_newer_one_from_another_feed(world):
    world.takes["slow"] = 100
    async with service() as client:
        slow = client.post({"url": "slow"}, target="t")
        await anyio.sleep(20)
        world.leaves["n0"] = "b"
        assert await client.result(client.post(target="t")) == (200, "OK\n")
        assert ((await client.result(slow))[0], world.targets) == (409, {"t": "baaaaaaa"})


async def test_a_request_for_a_sinks_target_wakes_it_or_is_refused(world):
    async with service(sinks=[{"engine": "note", "params": {"target": "t"}}], sources=[]) as client:
        await anyio.sleep(1)
        world.leaves["n0"] = "b"
        assert (await client.result(client.post(target="t")), world.targets) == ((200, "OK\n"), {"t": "baaaaaaa"})
        for uid in (client.post(target="t", prefix="x"), client.post({"url": "other"}, target="t")):
            status, message = await client.result(uid)
            assert (status, message.startswith("the sink note owns t")) == (409, True)
    assert len(world.writes) == 2


async def test_an_idle_feed_makes_room_and_busy_ones_do_not(world):
    async with service() as client:
        uids = [client.post({"url": str(number)}) for number in range(MAX_FEEDS)]
        with pytest.raises(TopocastError) as refused:
            client.post({"url": "one more"})
        assert refused.value.status == 429
        assert {(await client.result(uid))[0] for uid in uids} == {200}
        assert (await client.result(client.post({"url": "one more"})))[0] == 200
        assert len(client.service.feeds.running) == MAX_FEEDS


async def test_the_hundred_most_recently_used_results_are_kept(world):
    async with service() as client:
        uids = [client.post(prefix=str(number)) for number in range(100)]
        await anyio.sleep(16)
        client.get(uids[0])
        await client.result(client.post(prefix="newest"))
        assert [client.get(uid)[0] for uid in uids[:3]] == [200, 404, 200]


async def test_configured_credentials_go_only_to_configured_endpoints(world):
    async with service(credentials={"token": "of-the-operator"}, providerParams={"url": "home"}) as client:
        for params in ({"url": "away"}, {"URL": "away"}, {"program": "/bin/sh"}):
            assert (await client.result(client.post(params)))[0] == 403
        assert (await client.result(client.post({"url": "home", "URL": "away"})))[0] in (400, 403)
        assert (await client.result(client.post({"URL": "away", "url": "home"})))[0] in (400, 403)
        assert (await client.result(client.post({"url": "home"})))[0] == 200
        assert (await client.result(client.post({"url": "away"}, {"token": "of-the-caller"})))[0] == 200
    assert world.credentials == [{"token": "of-the-operator"}, {"token": "of-the-caller"}]


async def test_a_secret_that_a_server_echoes_is_masked(world):
    world.error = UpstreamError("bad token s3cret-of-the-caller", status=401)
    async with service() as client:
        assert await client.result(client.post(creds={"token": "s3cret-of-the-caller"})) == (401, "bad token ***\n")


async def test_a_reload_loses_no_waiting_request(world):
    async with service() as client:
        uid = client.post()
        await anyio.sleep(5)
        client.service.reconfigure(config_of(requestAggregationDelay="1s"))
        assert await client.result(uid) == (200, "aaaaaaaa")
    assert world.starts == [5]


@pytest.mark.parametrize(("domains", "status"), [(None, 400), (Failure("the NVLink manager is down"), 502)])
async def test_an_output_that_needs_a_facet_which_failed_is_an_outage(world, monkeypatch, domains, status):
    async def discover(self, inventory):
        return replace(findings(world.leaves), domains=domains)

    monkeypatch.setattr(Lab, "discover", discover)
    async with service(engine="slurm") as client:
        code, text = await client.result(client.post(plugin="topology/block", slurmVersion="26.05"))
    assert (code, "manager is down" in text) == (status, bool(domains))


async def test_the_guard_follows_the_target_and_compares_only_the_listed_nodes(world):
    names = list(world.leaves)
    async with service() as client:
        assert (await client.result(client.post(target="t")))[0] == 200
        assert (await client.result(client.post(target="t", nodes=names[:2])))[0] == 200
        world.leaves = {"n0": "a"}
        for nodes in (names, [*names, "one-more"]):
            status, message = await client.result(client.post(target="t", nodes=nodes))
            assert (status, "is held" in message, world.targets) == (409, True, {"t": "aa"})


async def test_an_engine_that_cannot_name_its_targets_fails_only_its_job(world, monkeypatch):
    async with service() as client:
        with monkeypatch.context() as patch:
            patch.setattr(Note, "targets", lambda self: 1 / 0)
            assert (await client.result(client.post(target="t")))[0] == 500
        assert (await client.result(client.post(target="t")))[0] == 200


async def test_a_write_whose_discovery_fails_needs_attention(world):
    world.error = UpstreamError("who?", status=401)
    async with service() as client:
        assert await client.result(client.post(target="t")) == (401, "who?\n")
        assert any("who?" in one.message for one in client.service.attention())
