"""A feed: the six stages, joined by their channels."""

from contextlib import ExitStack, suppress
from functools import partial

import anyio
from anyio.abc import TaskStatus

from pipeline.runtime.messages import Answer, Batch, Reading, Scan, Trigger
from pipeline.runtime.status import Board, Health
from pipeline.telemetry.tracing import LinkBudget, SpanRef
from stages.debounce import TRIGGER_BUFFER, debounce
from stages.diff import Differ
from stages.diff.guard import Rules
from stages.diff.journal import Journal
from stages.diff.lapses import LAPSE_SECONDS
from stages.discovery import Discovery
from stages.normalize import normalize
from stages.sink import SinkActor
from stages.source import make_trigger, run_source
from topocast.config.settings import Settings
from topocast.feed.blueprint import Blueprint


def guard_rules(settings: Settings, *, looks_again: bool = False) -> Rules:
    """Only a feed that `looks_again` by itself can wait for a label to come back."""
    guard = settings.guard
    lapse = LAPSE_SECONDS if guard.settle is None else min(guard.settle, LAPSE_SECONDS)
    return Rules(guard.max_loss, guard.window, guard.settle or 0, guard.approve, lapse if looks_again else 0)


class Feed:
    """With a `journal`, each discovery is judged by the last good one. Without, each stands alone."""

    def __init__(
        self,
        blueprint: Blueprint,
        settings: Settings,
        board: Board | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.blueprint, self._settings = blueprint, settings
        self.board, self.provider = board or Board(), blueprint.provider_names
        healths = self.board.discovery.providers
        self.board.discovery.providers = {
            one.id: healths.get(one.id) or Health() for one in blueprint.cluster.providers
        }
        self._discovery = Discovery(
            blueprint.cluster, self.board, timeout=settings.discovery_timeout, persistent=bool(blueprint.sinks)
        )
        self.differ = Differ(
            guard_rules(settings, looks_again=bool(blueprint.sinks)),
            self.board,
            journal,
            rescans=self._discovery,
            inspector=blueprint.inspector,
        )
        self.outcomes = self.differ.outcomes
        self.sinks = [SinkActor(sink, self.board, journal.freezer if journal else None) for sink in blueprint.sinks]
        for actor in self.sinks:
            self.outcomes.on_publish(actor.report.expect)
        self._budget = LinkBudget()
        self._scope = anyio.CancelScope()
        self._triggers, self._to_debounce = anyio.create_memory_object_stream[Trigger](TRIGGER_BUFFER)
        self._readings, self._to_diff = anyio.create_memory_object_stream[Scan[Reading]](1)

    async def run(self, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Run until stopped. If a stage crashes, its error comes out here."""
        blueprint, settings = self.blueprint, self._settings
        batches, to_discovery = anyio.create_memory_object_stream[Batch](0)
        answers, to_normalize = anyio.create_memory_object_stream[Scan[Answer]](0)
        stages = [
            *(
                partial(
                    run_source, name, source, self._triggers, budget=self._budget, board=self.board, provider=provider
                )
                for name, (source, provider) in blueprint.sources.items()
            ),
            partial(
                debounce,
                self._to_debounce,
                batches,
                quiet=settings.request_aggregation_delay,
                max_wait=settings.max_delay,
                budget=self._budget,
            ),
            partial(self._discovery.run, to_discovery, answers),
            partial(normalize, to_normalize, self._readings),
            partial(self.differ.run, self._to_diff),
        ]
        with self._scope, self._triggers, ExitStack() as stack:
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
        # If the channel is full, a discovery is already due, so this trigger can be dropped.
        # If it is closed, the feed has stopped, and has closed the mailboxes of those who wait.
        with suppress(anyio.WouldBlock, anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._triggers.send_nowait(make_trigger(source, reason, self._budget, caller=caller, immediate=immediate))

    def queue_depths(self) -> dict[str, int]:
        return {
            "debounce": self._to_debounce.statistics().current_buffer_used,
            "diff": self._to_diff.statistics().current_buffer_used,
            "sink": self.outcomes.waiting(),
        }
