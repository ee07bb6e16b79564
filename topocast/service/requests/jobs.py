"""Carries each request through a feed to its answer."""

import time
from contextlib import ExitStack, suppress

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream

from pipeline.errors import Failure, TopocastError
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Outcome, SinkResult, tick
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.supervision import JOB_ATTEMPTS, backoff
from pipeline.telemetry.logs import log
from pipeline.telemetry.metrics import Metric
from pipeline.telemetry.tracing import SpanRef
from stages.sink import Sink
from topocast.feed.actors import Feed
from topocast.feed.request import Request
from topocast.service.feeds import Feeds
from topocast.service.requests.results import Answer, Results, Ticket
from topocast.service.requests.validator import Order, RequestValidator
from topocast.service.requests.writers import Writers

MAX_PENDING = 1024
MAX_PENDING_BYTES = 256 << 20
# What the five attempts take when each fails at once. Slow ones get no more, so that the caller hears the cause.
_RETRY_SECONDS = 30.0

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
        self, tasks: TaskGroup, desk: RequestValidator, feeds: Feeds, results: Results, *, quiet: float
    ) -> None:
        self._tasks, self._desk, self._feeds, self._results, self._quiet = tasks, desk, feeds, results, quiet
        self._writers = Writers()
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
            self._start(ticket, None)

    def _start(self, ticket: Ticket, caller: SpanRef | None) -> Failure | None:
        try:
            order = self._desk.order(ticket.request)
            feed = self._feeds.join(order.feed, order.blueprint, remembers=bool(order.sink.engine.targets()))
        except TopocastError as error:
            failure = Failure.of(error)
            self._answer(ticket, failure, started=tick(), began=time.monotonic())
            self._results.finish(ticket)
            return failure
        self._feed_of[ticket.uid] = feed
        self._tasks.start_soon(self._work, ticket, order, feed, ticket.arrived)
        feed.trigger("http", "a request", caller=caller)
        return None

    async def _work(self, ticket: Ticket, order: Order, feed: Feed, after: int) -> None:
        """Answer until no submission is newer than the answer. If the feed stops, the ticket stays pending."""
        with ExitStack() as stack, suppress(anyio.EndOfStream):
            outcomes = stack.enter_context(feed.outcomes.subscribe())
            actor = next((actor for actor in feed.sinks if actor.sink is order.sink), None)
            results = stack.enter_context(actor.results.subscribe()) if actor else None
            while not ticket.is_current:
                outcome = await self._discovery(ticket, outcomes, after)
                after = outcome.run.started
                output = outcome.topology(guarded=order.feed == CONFIG_FEED or bool(order.sink.engine.targets()))
                if isinstance(output, Failure):
                    self._answer(ticket, output, started=after, began=outcome.run.began)
                    continue
                answer = await (_woken(results, after) if results else self._deliver(order.sink, output, outcome))
                if isinstance(answer, Failure):
                    answer = outcome.in_context(answer)
                self._answer(ticket, answer, started=after, began=outcome.run.began)
            del self._feed_of[ticket.uid]
            self._feeds.leave(order.feed)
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

    async def _deliver(self, sink: Sink, topology: Topology, outcome: Outcome) -> str | Failure:
        attempts, give_up_at = 0, anyio.current_time() + _RETRY_SECONDS
        while True:
            attempts += 1
            async with self._writers.turn(sink, outcome.run.started) as is_newest:
                if not is_newest:
                    return Failure("another request has since written a newer topology to the same target", 409)
                plan = await sink.deliver_now(topology, outcome.run.span if attempts == 1 else None)
            if not isinstance(plan, Failure):
                for warning in plan.warnings[:5]:
                    log.warning(warning, sink=sink.name, trace_id=outcome.run.span.trace_id)
                return plan.output
            if not plan.transient or plan.retried or attempts == JOB_ATTEMPTS or anyio.current_time() >= give_up_at:
                return plan
            await anyio.sleep(backoff(attempts))

    def _answer(self, ticket: Ticket, output: str | Failure, *, started: int, began: float) -> None:
        if isinstance(output, Failure):
            answer = Answer(output.status, f"{output.message}\n".encode(errors="replace"))
            log.warning("a request failed", uid=ticket.uid, status=output.status, error=output.message)
        else:
            answer = Answer(200, output.encode())
            log.info("a request was answered", uid=ticket.uid)
        _measure(ticket.request, answer.status, began)
        ticket.resolve(answer, started=started)


async def _woken(results: MemoryObjectReceiveStream[SinkResult], started: int) -> str | Failure:
    """What a sink of the config made of that discovery or a later one. It goes on retrying by itself."""
    while (result := await results.receive()).run.started < started:
        pass
    return result.output


def _measure(request: Request, status: int, began: float) -> None:
    REQUEST_SECONDS.record(time.monotonic() - began, request.provider.name, request.engine.name, str(status))
