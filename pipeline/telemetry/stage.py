"""The span, duration and log context of one stage's work on one batch."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.telemetry.metrics import Metric
from pipeline.telemetry.tracing import Attributes, Span, SpanRef, current_span, current_trace_id

STAGE_SECONDS = Metric(
    "Histogram",
    "topocast_stage_duration_seconds",
    "Time that a stage spent on one batch.",
    ["stage"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300),
)


@contextmanager
def stage_span(stage: str, parent: SpanRef, attributes: Attributes | None = None) -> Iterator[Span]:
    span = Span(f"topocast.{stage}", parent, attributes=attributes)
    token, span_token = current_trace_id.set(span.ref.trace_id), current_span.set(span)
    started = time.perf_counter()
    try:
        yield span
    finally:
        STAGE_SECONDS.record(time.perf_counter() - started, stage)
        current_trace_id.reset(token)
        current_span.reset(span_token)
        span.end()
