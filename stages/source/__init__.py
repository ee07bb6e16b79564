"""Stage 1: say "look again", and why."""

import time
from contextlib import suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from pipeline.conditions import PLAN, Condition
from pipeline.errors import Failure
from pipeline.runtime.components import Source
from pipeline.runtime.messages import Trigger
from pipeline.runtime.status import Board, Health
from pipeline.supervision import keep_running
from pipeline.telemetry.tracing import LinkBudget, Span, SpanRef


def make_trigger(
    source: str,
    reason: str,
    budget: LinkBudget,
    *,
    caller: SpanRef | None = None,
    immediate: bool = False,
    provider: str = "",
) -> Trigger:
    """`caller` is the span of whoever asked, which the source span continues."""
    if not (budget.take() or caller):
        return Trigger(reason, immediate=immediate, provider=provider)
    span = Span("topocast.source", caller, attributes={"topocast.source.kind": source, "topocast.reason": reason})
    span.end()
    return Trigger(reason, span.ref, immediate, provider)


async def run_source(
    name: str,
    source: Source[Any],
    outbox: MemoryObjectSendStream[Trigger],
    *,
    budget: LinkBudget,
    board: Board,
    provider: str = "",
) -> None:
    """`provider` is the ID of the one provider that its triggers rerun. Empty for all."""
    health = board.sources[name] = Health(state="ok", updated=time.time(), since=time.time())

    def notify(reason: str) -> None:
        health.last_success = time.time()
        # A full channel already holds triggers that have yet to start a discovery, so this one would add nothing.
        # A closed one means that the feed has stopped.
        with suppress(anyio.WouldBlock, anyio.ClosedResourceError, anyio.BrokenResourceError):
            outbox.send_nowait(make_trigger(source.context.name, reason, budget, provider=provider))

    def report(failure: Failure | None) -> None:
        if not failure or failure.message != health.error:
            health.set("failing" if failure else "ok", failure.message if failure else None)
            message = f"{name}: changes may go unnoticed until the next rescan: {health.error}"
            board.conditions.set(source, Condition("source-failing", name, message, PLAN) if failure else None)
            board.touch()
        if not failure:
            notify(f"source {name} is back and may have missed changes")

    # A Kubernetes source only asks a cache, which paces its own requests.
    pause = 1 if source.uses_kubernetes else 15
    await keep_running(lambda: source.watch(notify), what=f"source {name}", report=report, longest_pause=pause)
