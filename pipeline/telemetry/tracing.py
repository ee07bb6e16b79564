"""Spans that cross stages inside messages. Without a tracer they cost a random number, for the ID that logs carry."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from random import getrandbits
from typing import TYPE_CHECKING

from msgspec import Struct

from pipeline.errors import Failure

if TYPE_CHECKING:
    from opentelemetry import trace

MAX_LINKS = 16
_FLUSH_SECONDS = 1.5

Attributes = Mapping[str, str | int | bool]

current_trace_id: ContextVar[str | None] = ContextVar("current_trace_id", default=None)
_tracer: "trace.Tracer | None" = None


class SpanRef(Struct, frozen=True):
    trace_id: str
    context: "trace.SpanContext | None" = None


class Span:
    """Exported only once it has ended."""

    def __init__(
        self,
        name: str,
        parent: SpanRef | None = None,
        *,
        links: Sequence[SpanRef] = (),
        attributes: Attributes | None = None,
        start_ns: int | None = None,
    ) -> None:
        self._span: trace.Span | None = None
        if _tracer is None:
            self.ref = parent or SpanRef(f"{getrandbits(128):032x}")
            return
        from opentelemetry import context
        from opentelemetry import trace as api

        within = context.Context()
        if parent and parent.context:
            within = api.set_span_in_context(api.NonRecordingSpan(parent.context), within)
        linked = [api.Link(link.context) for link in links if link.context]
        self._span = _tracer.start_span(name, within, attributes=attributes, links=linked, start_time=start_ns)
        own = self._span.get_span_context()
        self.ref = SpanRef(f"{own.trace_id:032x}", own)

    def note(self, key: str, value: str | int | bool) -> None:
        if self._span:
            self._span.set_attribute(key, value)

    def fail(self, failure: Failure) -> None:
        if self._span:
            from opentelemetry.trace import StatusCode

            self._span.set_status(StatusCode.ERROR, failure.message)

    def end(self) -> None:
        if self._span:
            self._span.end()


class LinkBudget:
    """Caps the source spans made for one batch, so that their number does not grow with the nodes."""

    def __init__(self) -> None:
        self._left = MAX_LINKS

    def take(self) -> bool:
        self._left -= 1
        return self._left >= 0

    def renew(self) -> None:
        self._left = MAX_LINKS


def caller_span(headers: Mapping[str, str]) -> SpanRef | None:
    """The span that an HTTP caller's `traceparent` names."""
    if _tracer is None:
        return None
    from opentelemetry.trace import get_current_span
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    remote = get_current_span(TraceContextTextMapPropagator().extract(headers)).get_span_context()
    return SpanRef(f"{remote.trace_id:032x}", remote) if remote.is_valid else None


def _wanted(environ: Mapping[str, str]) -> bool:
    exporter = environ.get("OTEL_TRACES_EXPORTER", "").strip().lower()
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or exporter == "none":
        return False
    endpoint = environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    return bool(endpoint) or "otlp" in exporter


@contextmanager
def tracing(version: str) -> Iterator[None]:
    """Export spans over OTLP/HTTP, if the standard `OTEL_*` variables ask for it."""
    global _tracer
    if not _wanted(os.environ):
        yield
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "topocast", "service.version": version})
    provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    _tracer = provider.get_tracer("topocast", version)
    try:
        yield
    finally:
        _tracer = None
        # With the receiver down, the exporter would retry for longer than we may take to stop.
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)
