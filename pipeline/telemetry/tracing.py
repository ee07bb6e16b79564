"""Spans that cross stages inside messages. Without a tracer they cost a random number, for the ID that logs carry."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from random import getrandbits
from typing import TYPE_CHECKING

from msgspec import Struct

from pipeline.errors import Failure, InputError, TopocastError

if TYPE_CHECKING:
    from opentelemetry import trace
    from opentelemetry.sdk.trace.export import SpanExporter

MAX_LINKS = 16
# A sink may patch thousands of Nodes, and a trace with a span for each is of no use.
MAX_CHILDREN = 64
_FLUSH_SECONDS = 1.5

Attribute = str | int | bool | Sequence[str]
Attributes = Mapping[str, Attribute]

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
        self.children, self.has_ended = 0, False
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

    def note(self, key: str, value: Attribute) -> None:
        if self._span:
            self._span.set_attribute(key, value)

    def fail(self, failure: Failure) -> None:
        if self._span:
            from opentelemetry.trace import StatusCode

            self._span.set_status(StatusCode.ERROR, failure.message)

    def end(self) -> None:
        self.has_ended = True
        if self._span:
            self._span.end()


current_span: ContextVar[Span | None] = ContextVar("current_span", default=None)


@contextmanager
def child_span(name: str, attributes: Attributes | None = None) -> Iterator[Span | None]:
    """A span under the one that this task is working in. Outside a stage, or with no tracer, there is none."""
    if _tracer is None or not (parent := current_span.get()) or parent.has_ended or parent.children >= MAX_CHILDREN:
        yield None
        return
    parent.children += 1
    span = Span(name, parent.ref, attributes=attributes)
    token = current_span.set(span)
    try:
        yield span
    except TopocastError as error:
        span.fail(Failure.of(error))
        raise
    finally:
        current_span.reset(token)
        span.end()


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


def _exporter(environ: Mapping[str, str]) -> "SpanExporter":
    from importlib import import_module

    variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    variable = next((name for name in variables if environ.get(name, "").strip()), variables[-1])
    protocol = environ.get(variable, "").strip().lower() or "http/protobuf"
    if not (transport := {"http/protobuf": "http", "grpc": "grpc"}.get(protocol)):
        raise InputError(f"{variable}: traces cannot be sent as {protocol}; use http/protobuf or grpc")
    try:
        module = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter")
    except ImportError as error:
        raise InputError(
            f"{variable}: sending traces over gRPC needs the package opentelemetry-exporter-otlp-proto-grpc; install "
            "it, or use http/protobuf and the collector's HTTP port, usually 4318"
        ) from error
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter


@contextmanager
def tracing(version: str) -> Iterator[None]:
    """Export spans over OTLP, if the standard `OTEL_*` variables ask for it."""
    global _tracer
    if not _wanted(os.environ):
        yield
        return
    exporter = _exporter(os.environ)
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": "topocast", "service.version": version})
    provider = TracerProvider(resource=resource.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    _tracer = provider.get_tracer("topocast", version)
    try:
        yield
    finally:
        _tracer = None
        # With the receiver down, the exporter would retry for longer than we may take to stop.
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)
