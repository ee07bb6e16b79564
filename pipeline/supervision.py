"""Deadlines, backoff and restarts, so that no component needs its own."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from pipeline.errors import Failure, TopocastError, sole_error
from pipeline.formats.duration import format_duration
from pipeline.secrets import redact
from pipeline.telemetry.logs import log

T = TypeVar("T")

# Topograph's schedule for a failing job: five attempts, 2, 4, 8 and 16 s apart.
JOB_ATTEMPTS = 5
# Below this many nodes a pure step takes a few milliseconds, and a thread would only add latency.
_INLINE_NODES = 2_000
_STABLE_AFTER = 2.0


def backoff(failures: int, *, first: float = 2.0, longest: float = 30.0) -> float:
    """How long to wait after that many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest)


async def attempt(work: Callable[[], Awaitable[T]], *, what: str, timeout: float | None = None) -> T | Failure:
    """Run `work` under a deadline. Whatever goes wrong, a bug too, comes back as a `Failure`."""
    try:
        with anyio.move_on_after(timeout):
            return await work()
    except Exception as raised:
        return failure_of(raised, what)
    return Failure(f"{what} did not finish within {format_duration(timeout or 0)}", 504, transient=True)


def failure_of(raised: Exception, what: str) -> Failure:
    if isinstance(error := sole_error(raised), TopocastError):
        return Failure.of(error)
    log.error(f"unexpected error in {what}", exc_info=error)
    return Failure(redact(f"unexpected error in {what}: {type(error).__name__}: {error}"), 500, transient=True)


async def keep_running(
    work: Callable[[], Awaitable[None]],
    *,
    what: str,
    report: Callable[[Failure | None], None],
    longest_pause: float = 15,
) -> None:
    """Run `work` again each time it fails, until it returns. `report` hears of each failure and recovery."""
    failures, told = 0, ""

    async def recovered() -> None:
        nonlocal failures
        await anyio.sleep(_STABLE_AFTER)
        failures = 0
        report(None)

    while True:
        async with anyio.create_task_group() as tasks:
            if failures:
                tasks.start_soon(recovered)
            failure = await attempt(work, what=what)
            tasks.cancel_scope.cancel()
        if failure is None:
            return
        failures += 1
        report(failure)
        if failures == 1 or failure.message != told:
            log.warning(f"{what} failed and will start again", error=(told := failure.message))
        await anyio.sleep(backoff(failures, first=0.5, longest=longest_pause))


async def compute(step: Callable[[], T], *, size: int) -> T:
    """Run a pure step over `size` nodes, off the event loop if it is long enough to stall probes and the lease."""
    return step() if size < _INLINE_NODES else await in_thread(step)


async def in_thread(step: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(step, abandon_on_cancel=True)
