"""An OTLP/HTTP receiver."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from msgspec import Struct
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench.programs import listening


class Span(Struct, frozen=True):
    name: str
    # Seconds since the epoch.
    start: float


@asynccontextmanager
async def collecting() -> AsyncIterator[tuple[dict[str, str], list[Span]]]:
    """The variables that turn tracing on, and the growing list of spans."""
    spans: list[Span] = []

    async def receive(request: web.Request) -> web.Response:
        for part in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            for scope in part.scope_spans:
                spans.extend(Span(span.name, span.start_time_unix_nano / 1e9) for span in scope.spans)
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    async with listening(app) as port:
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}"}, spans
