import math

import anyio
from msgspec.structs import replace

from pipeline.errors import Failure, InputError, UpstreamError
from tests.support.components import virtual_time  # noqa: F401
from tests.support.simulated import RecordingEngine, ScriptedProvider, findings, running_feed


async def test_an_older_result_never_overwrites_a_newer_one():
    provider, engine = ScriptedProvider(findings({"n1": "old"})), RecordingEngine()
    provider.takes = 100
    async with running_feed(provider, engine) as feed:
        await anyio.sleep(1)
        provider.answer, provider.takes = findings({"n1": "new"}), 1
        for _ in range(5):
            feed.trigger("test", "rewired")
            await anyio.sleep(18)
        await anyio.sleep(500)
    assert provider.starts == [0, 100]
    assert engine.writes == [(100, {"n1": "old"}), (101, {"n1": "new"})]


async def test_an_outage_is_retried_with_backoff_until_it_ends():
    provider, engine = ScriptedProvider(UpstreamError("the API is down")), RecordingEngine()
    async with running_feed(provider, engine) as feed:
        await anyio.sleep(100)
        assert (feed.board.discovery.state, feed.board.discovery.error) == ("failing", "the API is down")
        provider.answer = findings({"n1": "a"})
        await anyio.sleep(1000)
        assert (feed.board.discovery.state, engine.live) == ("ok", {"n1": "a"})
    assert provider.starts == [0, 2, 6, 14, 30, 60, 90, 120]


async def test_a_feed_without_sinks_gives_up_after_five_attempts():
    provider = ScriptedProvider(UpstreamError("the API is down"))
    async with running_feed(provider):
        await anyio.sleep(1000)
    assert provider.starts == [0, 2, 6, 14, 30]


async def test_a_permanent_error_is_not_retried_like_an_outage():
    provider = ScriptedProvider(InputError("wrong password"))
    async with running_feed(provider, RecordingEngine()):
        await anyio.sleep(700)
    assert provider.starts == [0, 300, 600]


async def test_a_degraded_discovery_is_repeated_slowly_until_it_is_whole():
    provider = ScriptedProvider(replace(findings({"n1": "a"}), domains=Failure("no answer")))
    async with running_feed(provider, RecordingEngine()):
        await anyio.sleep(500)
        provider.answer = findings({"n1": "a"})
        await anyio.sleep(5000)
    assert provider.starts == [0, 60, 180, 420, 720]


async def test_a_trigger_cuts_the_backoff_short():
    provider = ScriptedProvider(UpstreamError("the API is down"))
    async with running_feed(provider, RecordingEngine(), requestAggregationDelay="1s") as feed:
        await anyio.sleep(31)
        provider.answer = findings({"n1": "a"})
        feed.trigger("test", "fixed")
        await anyio.sleep(100)
    assert provider.starts == [0, 2, 6, 14, 30, 32]


async def test_a_provider_that_never_answers_meets_the_deadline():
    provider = ScriptedProvider(findings({"n1": "a"}))
    provider.takes = math.inf
    async with running_feed(provider, RecordingEngine(), discoveryTimeout="20s") as feed:
        await anyio.sleep(21)
        assert feed.board.discovery.error == "discovery by scripted did not finish within 20s"
        provider.takes = 0
        await anyio.sleep(2)
        assert feed.board.discovery.state == "ok"


async def test_a_bug_in_a_provider_fails_the_batch_and_not_the_process():
    async with running_feed(ScriptedProvider(KeyError("oops")), RecordingEngine()) as feed:
        await anyio.sleep(1)
        assert feed.board.discovery.state == "failing"
        assert "KeyError" in feed.board.discovery.error
