"""One reader of `/v1/events`."""

import re
from itertools import pairwise

import anyio

from tests.support.scripted import findings

RECENT = 20


def ids(parts):
    return [int(found) for found in re.findall(r"^id: (\d+)", "".join(text for _, text in parts), re.MULTILINE)]


async def publish(site, *revisions, pause=1):
    for revision in revisions:
        site.provider.answer = findings({"n1": f"leaf{revision}"})
        site.notify("changed")
        await anyio.sleep(pause)


async def test_a_quiet_stream_says_something_every_fifteen_seconds(site):
    await site.start(findings({"n1": "leaf1"}))
    async with site.stream("/v1/events") as parts:
        await anyio.sleep(100)
    times = [1, *(when for when, _ in parts), anyio.current_time()]
    assert all(later - earlier <= 15 for earlier, later in pairwise(times))
    body = "".join(text for _, text in parts).partition("\r\n\r\n")[2]
    assert {line[0] for line in body.splitlines() if line} == {":"}


async def test_a_reader_gets_every_revision_of_a_flurry_in_order(site):
    await site.start(findings({"n1": "leaf1"}))
    async with site.stream("/v1/events") as parts:
        await anyio.sleep(1)
        await publish(site, *range(2, 41), pause=0.01)
        await anyio.sleep(1)
    assert ids(parts) == list(range(2, 41))


async def test_a_reader_that_is_far_behind_gets_the_newest_revisions_in_order(site):
    await site.start(findings({"n1": "leaf1"}))
    await publish(site, *range(2, 51))
    async with site.stream("/v1/events", {"Last-Event-ID": "1"}) as parts:
        await anyio.sleep(1)
    assert ids(parts) == list(range(51 - RECENT, 51))


async def test_a_reader_that_comes_back_gets_what_it_missed(site):
    await site.start(findings({"n1": "leaf1"}))
    await publish(site, 2, 3)
    async with site.stream("/v1/events", {"Last-Event-ID": "1"}) as parts:
        await anyio.sleep(1)
        await publish(site, 4)
    assert ids(parts) == [2, 3, 4]
