"""How fast requests may leave: `KUBE_QPS` and `KUBE_BURST` if set, and always the server's `Retry-After`."""

import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from pipeline.errors import InputError
from pipeline.text import quoted

MAX_IN_FLIGHT = 64
MAX_PAUSE = 30.0
# Topograph's values, for when only one of the two variables is set.
DEFAULT_QPS, DEFAULT_BURST = 5.0, 10


class Pace:
    def __init__(self, qps: float = math.inf, burst: int = 1) -> None:
        self._interval, self._burst = 1 / qps, burst
        self._turn = anyio.Lock(fast_acquire=True)
        self._slots = anyio.Semaphore(MAX_IN_FLIGHT, fast_acquire=True)
        self._bucket_full_at = self._paused_until = -math.inf

    @classmethod
    def from_environment(cls) -> "Pace":
        qps, burst = _setting("KUBE_QPS", float), _setting("KUBE_BURST", int)
        return cls(qps or DEFAULT_QPS, int(burst or DEFAULT_BURST)) if qps or burst else cls()

    def pause(self, seconds: float) -> None:
        """Hold every request back, since the server is overloaded for all of them."""
        self._paused_until = max(self._paused_until, anyio.current_time() + min(seconds, MAX_PAUSE))

    def pause_left(self) -> float:
        return max(0.0, self._paused_until - anyio.current_time())

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._slots:
            async with self._turn:
                await self._take_token()
            yield

    async def _take_token(self) -> None:
        earliest = self._bucket_full_at - (self._burst - 1) * self._interval
        waited_for = anyio.current_time()
        while (until := max(earliest, self._paused_until)) > waited_for:
            waited_for = until
            await anyio.sleep_until(until)
        self._bucket_full_at = max(self._bucket_full_at, anyio.current_time()) + self._interval


def _setting(variable: str, kind: type[float] | type[int]) -> float:
    text = os.environ.get(variable, "").strip()
    try:
        value = float(kind(text or "0"))
    except (ValueError, OverflowError):
        value = math.nan
    if not 0 <= value < math.inf:
        wanted = "a whole number" if kind is int else "a number"
        raise InputError(f"{variable} is {quoted(text)}; set it to {wanted} that is not negative, or leave it out")
    return value
