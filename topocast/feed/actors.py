"""A feed: the six stages, joined by their channels."""

from contextlib import ExitStack, suppress
from functools import partial

import anyio
from anyio.abc import TaskStatus

from pipeline.model.changes import Changes
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Acceptance, Batch, Candidate, Observation, Outcome, Trigger
from pipeline.runtime.status import Board
from pipeline.telemetry.tracing import LinkBudget, SpanRef
from stages.debounce import debounce
from stages.diff import Differ
from stages.discovery import discover
from stages.normalize import normalize
from stages.sink import SinkActor
from stages.source import make_trigger, run_source
from topocast.config.settings import Settings
from topocast.feed.wiring import Blueprint

# Debounce empties this channel at once, so it only has to hold what sources say in one turn of the event loop.
TRIGGER_BUFFER = 256


class Feed:
    def __init__(self, blueprint: Blueprint, settings: Settings, board: Board | None = None) -> None:
        self.blueprint, self._settings = blueprint, settings
        self.board = board or Board()
        self.outcomes: Fanout[Outcome] = Fanout()
        self.differ = Differ(max_loss=settings.guard.max_loss, board=self.board)
        self.sinks = [SinkActor(sink, self.board) for sink in blueprint.sinks]
        self._budget = LinkBudget()
        self._scope = anyio.CancelScope()
        self._triggers, self._to_debounce = anyio.create_memory_object_stream[Trigger](TRIGGER_BUFFER)
        self._verdicts, self._to_diff = anyio.create_memory_object_stream[Candidate | Acceptance](1)

    async def run(self, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Run until stopped. If a stage crashes, its error comes out here."""
        blueprint, settings = self.blueprint, self._settings
        batches, to_discovery = anyio.create_memory_object_stream[Batch](0)
        observations, to_normalize = anyio.create_memory_object_stream[Observation](0)
        stages = [
            *(
                partial(run_source, name, source, self._triggers, budget=self._budget, board=self.board)
                for name, source in blueprint.sources.items()
            ),
            partial(
                debounce,
                self._to_debounce,
                batches,
                quiet=settings.request_aggregation_delay,
                max_wait=settings.max_delay,
                budget=self._budget,
            ),
            partial(
                discover,
                to_discovery,
                observations,
                provider=blueprint.provider,
                list_nodes=blueprint.list_nodes,
                timeout=settings.discovery_timeout,
                persistent=bool(self.sinks),
            ),
            partial(normalize, to_normalize, self._verdicts.clone()),
            partial(self.differ.run, self._to_diff, self.outcomes),
        ]
        with self._scope, self._triggers, self._verdicts, ExitStack() as stack:
            stack.callback(self.outcomes.close)
            for sink in self.sinks:
                stack.callback(sink.results.close)
                stages.append(partial(sink.run, stack.enter_context(self.outcomes.subscribe())))
            async with anyio.create_task_group() as tasks:
                for stage in stages:
                    tasks.start_soon(stage)
                task_status.started()

    def stop(self) -> None:
        self._scope.cancel()

    def trigger(self, source: str, reason: str, *, caller: SpanRef | None = None, immediate: bool = False) -> None:
        # A full channel is as good as a delivery, and a stopped feed closes the mailboxes of those who wait.
        with suppress(anyio.WouldBlock, anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._triggers.send_nowait(make_trigger(source, reason, self._budget, caller=caller, immediate=immediate))

    async def accept(self, change: str) -> bool:
        """Publish the held change with that ID. False if it is not the one that is held."""
        if not (hold := self.board.hold) or hold.id != change:
            return False
        with self.outcomes.subscribe() as mailbox:
            await self._verdicts.send(Acceptance(change))
            async for outcome in mailbox:
                if not outcome.hold or outcome.hold.id != change:
                    # A discovery may have ended the hold first, by showing something else.
                    published = outcome.snapshot.changes if outcome.snapshot else Changes()
                    return {*published.removed, *(move.node for move in published.moved)} >= set(hold.lost)
        return False

    def queue_depths(self) -> dict[str, int]:
        return {
            "debounce": self._to_debounce.statistics().current_buffer_used,
            "diff": self._to_diff.statistics().current_buffer_used,
            "sink": self.outcomes.waiting(),
        }
