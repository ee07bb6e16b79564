"""One reader of the event stream, in virtual time."""

import re
from contextlib import asynccontextmanager
from itertools import pairwise
from types import SimpleNamespace

import anyio

from pipeline.model.changes import Changes
from pipeline.runtime.status import RECENT_CHANGES, Board, Revision
from tests.support.components import virtual_time  # noqa: F401
from topocast.http.events import Reader


class Stream:
    def __init__(self):
        config = SimpleNamespace(settings=SimpleNamespace(sinks=["one"]))
        self.service = SimpleNamespace(board=Board(), config=config, is_leader=True)
        self.written, self.delay = [], 0

    async def write(self, data):
        self.written.append((anyio.current_time(), data.decode()))
        await anyio.sleep(self.delay)

    def publish(self, *revisions):
        self.service.board.recent.extend(Revision(revision, Changes(), 0, "") for revision in revisions)
        self.service.board.touch()

    def ids(self):
        return [int(found) for _, text in self.written for found in re.findall(r"^id: (\d+)", text, re.MULTILINE)]

    @asynccontextmanager
    async def reading(self, last_id=""):
        """The block ends only if the stream does, once leadership is lost."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(Reader(self.service, last_id, with_status=False).follow, self)
            await anyio.sleep(1)
            yield
            self.service.is_leader = False


async def test_a_quiet_stream_says_something_every_fifteen_seconds():
    stream = Stream()
    stream.publish(1)
    async with stream.reading():
        await anyio.sleep(100)
    times = [when for when, _ in stream.written] + [anyio.current_time()]
    assert all(0 < later - earlier <= 15 for earlier, later in pairwise(times))
    assert all(text.startswith(":") for _, text in stream.written)


async def test_a_slow_reader_gets_the_newest_revisions_in_order():
    stream = Stream()
    stream.delay = 20
    async with stream.reading():
        stream.publish(*range(1, 101))
        await anyio.sleep(60)
    assert stream.ids() == list(range(101 - RECENT_CHANGES, 101))


async def test_a_reader_that_comes_back_gets_what_it_missed():
    stream = Stream()
    stream.publish(1, 2, 3)
    async with stream.reading(last_id="1"):
        stream.publish(4)
        await anyio.sleep(1)
    assert stream.ids() == [2, 3, 4]
