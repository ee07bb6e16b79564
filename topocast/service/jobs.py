"""Carries each request through a feed to its answer."""

import time
from contextlib import ExitStack, suppress

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream
from msgspec.structs import replace

from pipeline.errors import Failure, TopocastError
from pipeline.model.revision import Snapshot
from pipeline.runtime.messages import Outcome, SinkResult, tick
from pipeline.state.document import CONFIG_FEED
from pipeline.supervision import JOB_ATTEMPTS, failure_of
from pipeline.telemetry.logs import log
from pipeline.telemetry.metrics import Metric
from pipeline.telemetry.tracing import SpanRef
from stages.sink import answer_request
from topocast.feed.actors import Feed
from topocast.feed.request import Request
from topocast.service.feeds import Feeds
from topocast.service.requests.results import Answer, Results, Ticket
from topocast.service.requests.targets import RequestTarget
from topocast.service.requests.validator import RequestValidator, WiredRequest

MAX_PENDING = 1024
MAX_PENDING_BYTES = 256 << 20

REQUEST_SECONDS = Metric(
    "Histogram",
    "topograph_request_duration_seconds",
    "Time that an attempt to answer a request took, and rejected requests.",
    ["provider", "engine", "status"],
    buckets=(1, 2.5, 5, 7.5, 10, 12.5, 15, 17.5, 20, 25, 30),
)


class Jobs:
    """The jobs under one config. `results` outlives it, so that a reload loses no request."""

    def __init__(
        self, tasks: TaskGroup, validator: RequestValidator, feeds: Feeds, results: Results, *, quiet: float
    ) -> None:
        self._tasks, self._validator, self._feeds, self._results, self._quiet = tasks, validator, feeds, results, quiet
        self._feed_of: dict[str, Feed] = {}

    def submit(self, uid: str, request: Request, caller: SpanRef | None = None, *, size: int = 0) -> None:
        """Raises `TopocastError` only if there is no room for the request. Any other fault is the job's answer."""
        pending = self._results.pending
        if uid not in pending and (
            len(pending) >= MAX_PENDING or size + sum(other.size for other in pending.values()) > MAX_PENDING_BYTES
        ):
            raise TopocastError(f"{len(pending)} requests are waiting; try again shortly", status=429)
        ticket = self._results.open(uid)
        ticket.size = size
        ticket.submit(request, quiet=self._quiet)
        if feed := self._feed_of.get(uid):
            feed.trigger("http", "a request", caller=caller)
        elif (failure := self._start(ticket, caller)) and failure.status == 429:
            raise failure.error()

    def resume(self) -> None:
        """Take over the requests that were waiting under the last config."""
        for ticket in list(self._results.pending.values()):
            # They have waited already, and one reload after another must not start their wait afresh.
            self._start(ticket, None, immediate=True)

    def _start(self, ticket: Ticket, caller: SpanRef | None, *, immediate: bool = False) -> Failure | None:
        with ExitStack() as joined:
            try:
                request = self._validator.wire(ticket.request)
                feed = self._feeds.join(request.feed, request.blueprint)
                joined.callback(self._feeds.leave, request.feed)
                target = None
                if request.sink.targets and request.sink.is_request:
                    key, target = self._feeds.join_target(request.sink, request.feed)
                    joined.callback(self._feeds.leave, key)
            except Exception as error:
                failure = failure_of(error, "a request")
                self._answer(ticket, failure, started=tick(), began=time.monotonic())
                self._results.finish(ticket)
                return failure
            self._feed_of[ticket.uid] = feed
            self._tasks.start_soon(self._work, ticket, request, feed, target, ticket.arrived, joined.pop_all())
        feed.trigger("http", "a request", caller=caller, immediate=immediate)
        return None

    async def _work(
        self,
        ticket: Ticket,
        request: WiredRequest,
        feed: Feed,
        target: RequestTarget | None,
        after: int,
        stack: ExitStack,
    ) -> None:
        """Answer until no submission is newer than the answer. If the feed stops, the ticket stays pending."""
        sink, from_config = request.sink, request.feed == CONFIG_FEED
        with stack, suppress(anyio.EndOfStream):
            outcomes = stack.enter_context(feed.outcomes.subscribe())
            # Before the sink has a listener, which it would count as another refused request.
            now = tick()
            if sink.targets and (refusal := await self._feeds.freezer.refusal(sink.target_names)):
                self._answer(ticket, refusal, started=now, began=time.monotonic())
            actor = next((actor for actor in feed.sinks if actor.sink is sink), None)
            results = stack.enter_context(actor.results.subscribe()) if actor else None
            while not ticket.is_current:
                outcome = await self._discovery(ticket, outcomes, after)
                after = outcome.run.started
                answer: str | Failure
                try:
                    if isinstance(topology := outcome.topology(guarded=from_config or bool(sink.targets)), Failure):
                        answer = target.noting(topology) if target else topology
                    elif results:
                        answer = await _written_by_sink(results, outcome)
                    elif target:
                        answer = await target.write(sink, outcome, feed.provider, from_config=from_config)
                    else:
                        outcome = replace(outcome, snapshot=Snapshot(1, topology=topology))
                        answer = await answer_request(sink, outcome)
                except anyio.EndOfStream:
                    raise
                except Exception as error:
                    # Whatever a request brings about ends its job, and never the server.
                    answer = failure_of(error, "a request")
                self._answer(ticket, answer, started=after, began=outcome.run.began)
            del self._feed_of[ticket.uid]
            self._results.finish(ticket)

    async def _discovery(self, ticket: Ticket, outcomes: MemoryObjectReceiveStream[Outcome], after: int) -> Outcome:
        """The first outcome that began after `after` and is not about to be tried again."""
        attempts = 0
        while True:
            outcome = await outcomes.receive()
            if outcome.run.started > after:
                attempts += 1
                if not (outcome.failure and outcome.run.retrying and attempts < JOB_ATTEMPTS):
                    return outcome
                _measure(ticket.request, outcome.failure.status, outcome.run.began)

    def _answer(self, ticket: Ticket, output: str | Failure, *, started: int, began: float) -> None:
        if isinstance(output, Failure):
            answer = Answer(output.status, f"{output.message}\n".encode(errors="replace"))
            log.warning("a request failed", uid=ticket.uid, status=output.status, error=output.message)
        else:
            answer = Answer(200, output.encode())
            log.info("a request was answered", uid=ticket.uid)
        _measure(ticket.request, answer.status, began)
        ticket.resolve(answer, started=started)


async def _written_by_sink(results: MemoryObjectReceiveStream[SinkResult], outcome: Outcome) -> str | Failure:
    """What a sink of the config made of that discovery or a later one. It goes on retrying by itself."""
    while (result := await results.receive()).run.started < outcome.run.started:
        pass
    return result.output


def _measure(request: Request, status: int, began: float) -> None:
    REQUEST_SECONDS.record(time.monotonic() - began, request.provider.name, request.engine.name, str(status))
