"""Stage 2: one batch for each burst of triggers."""

import math
import time

import anyio
from anyio.abc import ObjectReceiveStream
from anyio.streams.memory import MemoryObjectSendStream
from msgspec import Struct

from pipeline.runtime.messages import Batch, Trigger
from pipeline.telemetry.stage import STAGE_SECONDS
from pipeline.telemetry.tracing import MAX_LINKS, Attributes, LinkBudget, Span, SpanRef

MAX_REASONS = 8
# This stage empties its channel at once, so that only has to hold what sources say in one turn of the event loop.
TRIGGER_BUFFER = 256


class _Burst(Struct, frozen=True):
    began_ns: int
    # The upper bound, which no trigger can push back.
    latest: float
    due: float = math.inf
    triggers: int = 0
    reasons: tuple[str, ...] = ()
    links: tuple[SpanRef, ...] = ()
    providers: frozenset[str] = frozenset()

    def including(self, trigger: Trigger, quiet: float) -> "_Burst":
        now = anyio.current_time()
        # Once a burst is due it waits only for discovery, and later triggers do not hold it back.
        latest = now if trigger.immediate or self.due <= now else self.latest
        reasons = self.reasons if trigger.reason in self.reasons else (*self.reasons, trigger.reason)[:MAX_REASONS]
        links = (*self.links, trigger.span)[:MAX_LINKS] if trigger.span else self.links
        # A flood may have filled the channel, and a trigger that was dropped may have been for any provider.
        providers = self.providers | {trigger.provider if self.triggers < TRIGGER_BUFFER - 1 else ""}
        # No trigger pushes a batch past its bound.
        due = min(now + quiet, latest)
        return _Burst(self.began_ns, latest, due, self.triggers + 1, reasons, links, providers)


async def debounce(
    inbox: ObjectReceiveStream[Trigger],
    outbox: MemoryObjectSendStream[Batch],
    *,
    quiet: float,
    max_wait: float,
    budget: LinkBudget,
) -> None:
    """Send a batch `quiet` seconds after the last trigger, and no later than `max_wait` after the first.

    `outbox` has no buffer. While discovery is busy the batch stays here and grows, so that all the triggers that
    arrive during one discovery make one further batch.
    """
    burst: _Burst | None = None
    ended = False
    offer = anyio.CancelScope()

    async def collect() -> None:
        nonlocal burst, ended
        async for trigger in inbox:
            burst = (burst or _Burst(time.time_ns(), anyio.current_time() + max_wait)).including(trigger, quiet)
            offer.cancel()
        ended = True
        offer.cancel()

    async with inbox, outbox, anyio.create_task_group() as tasks:
        tasks.start_soon(collect)
        while burst or not ended:
            with anyio.CancelScope() as offer:
                # Nothing is awaited before a due batch is offered, or a flood of triggers could cancel every offer.
                if not burst or burst.due > anyio.current_time():
                    await anyio.sleep_until(burst.due if burst else math.inf)
                if offered := burst:
                    await _hand_over(offered, outbox)
                    budget.renew()
                    # A trigger that came in the instant of delivery may be too late for that discovery.
                    burst = None if burst is offered else burst


async def _hand_over(burst: _Burst, outbox: MemoryObjectSendStream[Batch]) -> None:
    attributes: Attributes = {"topocast.triggers": burst.triggers, "topocast.reasons": burst.reasons}
    span = Span("topocast.debounce", links=burst.links, attributes=attributes, start_ns=burst.began_ns)
    batch = Batch(burst.reasons, burst.triggers, span.ref, burst.providers)
    try:
        # A due batch leaves before the next trigger can cancel it.
        outbox.send_nowait(batch)
    except anyio.WouldBlock:
        await outbox.send(batch)
    span.end()
    STAGE_SECONDS.record((time.time_ns() - burst.began_ns) / 1e9, "debounce")
