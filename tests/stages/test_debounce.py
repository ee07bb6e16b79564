from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest

from pipeline.runtime.messages import Trigger
from pipeline.telemetry.tracing import LinkBudget
from stages.debounce import MAX_REASONS, debounce
from tests.support.components import virtual_time  # noqa: F401


@asynccontextmanager
async def debouncing(quiet=15, max_wait=60):
    triggers, inbox = anyio.create_memory_object_stream(1)
    outbox, batches = anyio.create_memory_object_stream(0)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(debounce, inbox, outbox, quiet=quiet, max_wait=max_wait, budget=LinkBudget()))

        async def send_at(*times, immediate=False):
            for moment in times:
                await anyio.sleep_until(moment)
                await triggers.send(Trigger(f"at {moment}", immediate=immediate))

        yield tasks, send_at, batches
        tasks.cancel_scope.cancel()
    triggers.close()
    batches.close()


async def received(batches, until):
    """Each batch's time and number of triggers."""
    seen = []
    with anyio.CancelScope(deadline=until):
        async for batch in batches:
            seen.append((anyio.current_time(), batch.triggers))
    return seen


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0], [(15, 1)]),
        ([0, 10, 20], [(35, 3)]),
        ([0, 16], [(15, 1), (31, 1)]),
        ([], []),
    ],
)
async def test_a_batch_trails_the_last_trigger(times, expected):
    async with debouncing() as (tasks, send_at, batches):
        tasks.start_soon(send_at, *times)
        assert await received(batches, until=500) == expected


async def test_steady_churn_cannot_starve_discovery():
    async with debouncing() as (tasks, send_at, batches):
        tasks.start_soon(send_at, *range(0, 140, 7))
        assert await received(batches, until=500) == [(60, 9), (123, 9), (148, 2)]


async def test_an_immediate_trigger_takes_the_waiting_ones_along():
    async with debouncing() as (tasks, send_at, batches):
        tasks.start_soon(send_at, 0)
        tasks.start_soon(partial(send_at, 3, immediate=True))
        assert await received(batches, until=500) == [(3, 2)]


async def test_triggers_during_a_discovery_make_one_further_batch_and_never_block_a_source():
    async with debouncing() as (_, send_at, batches):
        await send_at(*range(1000))
        assert anyio.current_time() == 999
        await anyio.sleep(1)
        batch = await batches.receive()
        assert (anyio.current_time(), batch.triggers, len(batch.reasons)) == (1000, 1000, MAX_REASONS)
        assert await received(batches, until=2000) == []


@pytest.mark.parametrize("busy_turns", [0, 10])
async def test_a_trigger_on_every_turn_of_the_event_loop_cannot_hold_a_due_batch_back(busy_turns):
    async def discover():
        for _ in range(busy_turns):
            await anyio.lowlevel.checkpoint()
        seen.append(await batches.receive())

    seen = []
    triggers, inbox = anyio.create_memory_object_stream(256)
    outbox, batches = anyio.create_memory_object_stream(0)
    async with triggers, batches, anyio.create_task_group() as tasks:
        tasks.start_soon(partial(debounce, inbox, outbox, quiet=15, max_wait=60, budget=LinkBudget()))
        tasks.start_soon(discover)
        for _ in range(100):
            await triggers.send(Trigger("again", immediate=True))
        delivered = len(seen)
        tasks.cancel_scope.cancel()
    assert delivered == 1
