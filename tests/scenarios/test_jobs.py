"""Topograph's requests."""

import anyio
import pytest

from tests.support.driver import sink
from tests.support.scripted import Recorder, findings, outage
from topocast.plugin import Failure, Findings, TopocastError

LEAVES = {f"n{number}": "a" for number in range(8)}
MAX_FEEDS = 64
PASSIVE = {"engine": "recorder", "sinks": None, "sources": None, "requestAggregationDelay": "15s"}


async def passive(site, answer=None, **settings):
    await site.start(answer or findings(LEAVES), wait=0, **PASSIVE | settings)


def move(site, leaf):
    site.provider.answer = findings(LEAVES | {"n0": leaf})


def written(site):
    return "".join(site.targets["t"].leaves.values())


async def test_a_passive_server_discovers_only_on_request_and_engines_share_the_discovery(site):
    await passive(site)
    await anyio.sleep(1000)
    jobs = [await site.generate(prefix="1"), await site.generate(prefix="2"), await site.generate(target="t")]
    assert [await site.result(job) for job in jobs] == [(200, "1aaaaaaaa"), (200, "2aaaaaaaa"), (200, "OK\n")]
    assert site.provider.starts == [1015]


async def test_a_request_is_never_answered_by_a_discovery_that_began_before_it(site):
    site.provider.takes = 100
    await passive(site)
    job = await site.generate()
    await anyio.sleep(20)
    move(site, "b")
    assert await site.generate() == job
    assert await site.result(job) == (200, "baaaaaaa")
    move(site, "c")
    assert await site.ask() == (200, "caaaaaaa")


async def test_a_steady_stream_cannot_starve_its_result(site):
    await passive(site)
    while (await site.poll(await site.generate())).status == 202 and anyio.current_time() < 100:
        await anyio.sleep(7)
    assert anyio.current_time() == 63


async def test_a_transient_failure_gets_five_attempts_and_a_permanent_one_gets_one(site):
    await passive(site, outage("down"))
    assert await site.ask() == (502, "down\n")
    await anyio.sleep(1000)
    assert site.provider.starts == [15, 17, 21, 29, 45]
    site.provider.answer = TopocastError("who?", status=401)
    assert await site.ask() == (401, "who?\n")
    await anyio.sleep(1000)
    assert len(site.provider.starts) == 6


async def test_a_failing_write_is_tried_only_while_its_job_lives(site):
    site.targets["t"].error = TopocastError("disk full")
    await passive(site)
    assert await site.ask(target="t") == (500, "disk full\n")
    await anyio.sleep(1000)
    assert site.targets["t"].attempts == [15, 17, 21, 29, 45]


async def test_only_a_feed_that_writes_has_a_guard(site):
    other = {"url": "other"}
    await passive(site)
    await site.ask(other, target="t")
    site.provider.answer = findings({"n0": "a"})
    assert await site.ask(other) == (200, "a")
    status, message = await site.ask(other, target="t")
    assert (status, "is held" in message, written(site)) == (409, True, "aaaaaaaa")


async def test_an_older_discovery_never_overwrites_a_newer_one_from_another_feed(site):
    site.providers["slow"].answer, site.providers["slow"].takes = findings(LEAVES), 100
    await passive(site)
    slow = await site.generate({"script": "slow"}, target="t")
    await anyio.sleep(20)
    move(site, "b")
    assert await site.ask(target="t") == (200, "OK\n")
    assert ((await site.result(slow))[0], written(site)) == (409, "baaaaaaa")


async def test_a_request_for_a_sinks_target_wakes_it_or_is_refused(site):
    await site.start(findings(LEAVES), engine="recorder", sinks=[sink("t")], sources=[])
    move(site, "b")
    assert (await site.ask(target="t"), written(site)) == ((200, "OK\n"), "baaaaaaa")
    for status, message in (await site.ask(target="t", prefix="x"), await site.ask({"url": "other"}, target="t")):
        assert (status, message.startswith("the sink t owns t")) == (409, True)
    assert len(site.targets["t"].attempts) == 2


async def test_an_idle_feed_makes_room_and_busy_ones_do_not(site):
    await passive(site)
    jobs = [await site.generate({"url": str(number)}) for number in range(MAX_FEEDS)]
    assert (await site.generate({"url": "one more"})).status == 429
    assert {(await site.result(job))[0] for job in jobs} == {200}
    assert (await site.ask({"url": "one more"}))[0] == 200
    assert len((await site.status())["feeds"]) == MAX_FEEDS


async def test_the_hundred_most_recently_used_results_are_kept(site):
    await passive(site)
    jobs = [await site.generate(prefix=str(number)) for number in range(100)]
    await anyio.sleep(16)
    await site.poll(jobs[0])
    await site.ask(prefix="newest")
    assert [(await site.poll(job)).status for job in jobs[:3]] == [200, 404, 200]


async def test_configured_credentials_go_only_to_configured_endpoints(site):
    (site.folder / "credentials.yaml").write_text("token: of-the-operator\n")
    await passive(site, credentialsPath="credentials.yaml", providerParams={"url": "home"})
    for params in ({"url": "away"}, {"URL": "away"}, {"program": "/bin/sh"}):
        assert (await site.ask(params))[0] == 403
    assert (await site.ask({"url": "home", "URL": "away"}))[0] in (400, 403)
    assert (await site.ask({"URL": "away", "url": "home"}))[0] in (400, 403)
    assert (await site.ask({"url": "home"}))[0] == 200
    assert (await site.ask({"url": "away"}, creds={"token": "of-the-caller"}))[0] == 200
    assert site.provider.credentials == [{"token": "of-the-operator"}, {"token": "of-the-caller"}]


async def test_a_secret_that_a_server_echoes_is_masked(site):
    await passive(site, TopocastError("bad token s3cret-of-the-caller", status=401))
    assert await site.ask(creds={"token": "s3cret-of-the-caller"}) == (401, "bad token ***\n")


async def test_a_reload_loses_no_waiting_request(site):
    await passive(site)
    job = await site.generate()
    await anyio.sleep(5)
    await site.reload(requestAggregationDelay="1s")
    assert await site.result(job) == (200, "aaaaaaaa")
    assert [5 <= start <= 8 for start in site.provider.starts] == [True]


@pytest.mark.parametrize(("domains", "status"), [(None, 400), (Failure("the NVLink manager is down"), 502)])
async def test_an_output_that_needs_a_facet_which_failed_is_an_outage(site, domains, status):
    whole = findings(LEAVES)
    await passive(site, Findings(whole.fabric, domains, whole.inventory), engine="slurm")
    code, text = await site.ask(plugin="topology/block", slurmVersion="26.05")
    assert (code, "manager is down" in text) == (status, bool(domains))


async def test_the_guard_follows_the_target_and_compares_only_the_listed_nodes(site):
    names = list(LEAVES)
    await passive(site)
    assert (await site.ask(target="t"))[0] == 200
    assert (await site.ask(target="t", nodes=names[:2]))[0] == 200
    site.provider.answer = findings({"n0": "a"})
    for nodes in (names, [*names, "one-more"]):
        status, message = await site.ask(target="t", nodes=nodes)
        assert (status, "is held" in message, written(site)) == (409, True, "aa")


async def test_an_engine_that_cannot_name_its_targets_fails_only_its_job(site, monkeypatch):
    await passive(site)
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "targets", lambda self: 1 / 0)
        assert (await site.ask(target="t"))[0] == 500
    assert (await site.ask(target="t"))[0] == 200


async def test_a_write_whose_discovery_fails_needs_attention(site):
    await passive(site, TopocastError("who?", status=401))
    assert await site.ask(target="t") == (401, "who?\n")
    assert any("who?" in entry["message"] for entry in (await site.status())["attention"])
