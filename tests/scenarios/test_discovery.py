"""When a provider is asked, and asked again."""

import math

import anyio

from tests.support.scripted import findings, outage
from topocast.plugin import Failure, Findings, InputError

ONE = findings({"n1": "a"})


async def test_an_older_result_never_overwrites_a_newer_one(site):
    site.provider.takes = 100
    await site.start(findings({"n1": "old"}), requestAggregationDelay="15s")
    site.provider.answer, site.provider.takes = findings({"n1": "new"}), 1
    for _ in range(5):
        site.notify("rewired")
        await anyio.sleep(18)
    await anyio.sleep(500)
    assert site.provider.starts == [0, 100]
    assert site.target.writes == [(100, {"n1": "old"}), (101, {"n1": "new"})]


async def test_an_outage_is_retried_with_backoff_until_it_ends(site):
    await site.start(outage("the API is down"), wait=100)
    view = await site.look()
    assert (view.state, view.error) == ("failing", "the API is down")
    site.provider.answer = ONE
    await anyio.sleep(1000)
    assert ((await site.look()).state, site.target.leaves) == ("ok", {"n1": "a"})
    assert site.provider.starts == [0, 2, 6, 14, 30, 60, 90, 120]


async def test_a_permanent_error_is_not_retried_like_an_outage(site):
    await site.start(InputError("wrong password"), wait=700)
    assert site.provider.starts == [0, 300, 600]


async def test_a_degraded_discovery_is_repeated_slowly_until_it_is_whole(site):
    await site.start(Findings(ONE.fabric, Failure("no answer"), ONE.inventory), wait=500)
    site.provider.answer = ONE
    await anyio.sleep(2000)
    assert site.provider.starts == [0, 60, 180, 420, 720]


async def test_a_trigger_cuts_the_backoff_short(site):
    await site.start(outage(), requestAggregationDelay="1s", wait=31)
    site.provider.answer = ONE
    site.notify("fixed")
    await anyio.sleep(100)
    assert site.provider.starts == [0, 2, 6, 14, 30, 32]


async def test_a_provider_that_never_answers_meets_the_deadline(site):
    site.provider.takes = math.inf
    await site.start(ONE, discoveryTimeout="20s", wait=21)
    assert (await site.look()).error == "discovery by scripted did not finish within 20s"
    site.provider.takes = 0
    await anyio.sleep(2)
    assert (await site.look()).state == "ok"


async def test_a_bug_in_a_provider_fails_the_batch_and_not_the_process(site):
    await site.start(KeyError("oops"))
    view = await site.look()
    assert (view.state, "KeyError" in view.error) == ("failing", True)
