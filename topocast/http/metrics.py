"""`/metrics`: the gauges are read off the status board at each scrape."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from aiohttp import web
from prometheus_client import REGISTRY, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pipeline.conditions import KINDS
from pipeline.runtime.status import Board, SinkHealth
from pipeline.telemetry import metrics
from topocast import __version__
from topocast.http.common import SERVICE, Handler
from topocast.http.domain_metrics import domain_metrics
from topocast.service.service import Service

MAX_MISSING_SERIES = 1_000
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})

HTTP_SECONDS = metrics.Metric(
    "Histogram",
    "topograph_http_request_duration_seconds",
    "Time taken to answer an HTTP request.",
    ["method", "path", "proto", "from", "status"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10),
)

disable_created_metrics()  # type: ignore[no-untyped-call]
routes = web.RouteTableDef()


@routes.route("*", "/metrics")
async def exposition(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    body = generate_latest(REGISTRY) + generate_latest(BoardCollector(service, await domain_metrics(service)))
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


@web.middleware
async def measured(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Every label has a handful of values, whatever clients send."""
    started = time.monotonic()
    response = await handler(request)
    resource = request.match_info.route.resource
    HTTP_SECONDS.record(
        time.monotonic() - started,
        request.method if request.method in _METHODS else "other",
        resource.canonical if resource else "other",
        "HTTP/1.0" if request.version == (1, 0) else "HTTP/1.1",
        "local" if request.remote in ("127.0.0.1", "::1") else "remote",
        str(response.status),
    )
    return response


def _gauge(name: str, documentation: str, labels: list[str], values: Mapping[tuple[str, ...], float | None]) -> Metric:
    family = GaugeMetricFamily(name, documentation, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value or 0)
    return family


class BoardCollector(Collector):
    def __init__(self, service: Service, domains: Iterable[Metric]) -> None:
        self._service, self._domains = service, domains

    def collect(self) -> Iterable[Metric]:
        service, board = self._service, self._service.board
        feeds = list(service.feeds.running.values()) if service.feeds else []
        yield _gauge("topograph_version", "The running version.", ["version"], {(__version__,): 1})
        yield CounterMetricFamily("topograph_validation_error", "Never raised; kept for old queries.", labels=["type"])
        missing = ((feed.provider, node) for feed in feeds for node in feed.board.topology.unplaced)
        yield _gauge(
            "topograph_missing_topology",
            "1 for a node that the provider could not place.",
            ["provider", "node"],
            dict.fromkeys(islice(missing, MAX_MISSING_SERIES), 1),
        )
        yield _gauge("topocast_leader", "1 on the replica that writes.", [], {(): service.is_leader})
        depths: dict[tuple[str, ...], float] = {("requests",): len(service.results.pending)}
        for feed in feeds:
            for queue, depth in feed.queue_depths().items():
                depths[queue,] = depths.get((queue,), 0) + depth
        yield _gauge("topocast_queue_depth", "Messages waiting in front of a stage.", ["queue"], depths)
        # A standby has nothing to say, and must not be taken for a healthy leader or for one that is starting.
        kinds = Counter(entry.kind for entry in service.conditions()) if service.is_leader else None
        entries: dict[tuple[str, ...], float] = {} if kinds is None else {(kind,): kinds[kind] for kind in KINDS}
        yield _gauge("topocast_attention", "Entries in the list of what needs a person.", ["kind"], entries)
        problems: Counter[tuple[str, ...]] = Counter((one.kind, one.severity) for one in board.topology.problems)
        yield _gauge("topocast_problems", "Open problems of the fabric.", ["kind", "severity"], problems)
        yield from _discovery_metrics(board)
        yield from _sink_metrics(board)
        yield from self._domains


def _discovery_metrics(board: Board) -> Iterable[Metric]:
    health, topology = board.discovery, board.topology
    yield _gauge("topocast_revision", "The newest published revision.", [], {(): board.revision})
    nodes = {("placed",): len(topology.nodes), ("unplaced",): len(topology.unplaced)}
    yield _gauge("topocast_nodes", "Nodes with and without a place.", ["state"], dict(nodes.items()))
    states = ("pending", "ok", "degraded", "held", "failing")
    yield _gauge(
        "topocast_discovery_state", "1 for discovery's state.", ["state"], {(s,): s == health.state for s in states}
    )
    yield CounterMetricFamily("topocast_discoveries", "Discoveries that have ended, in any way.", health.runs)
    name = "topocast_discovery_last_success_timestamp_seconds"
    yield _gauge(name, "When a discovery last gave a topology.", [], {(): health.last_success})


def _sink_metrics(board: Board) -> Iterable[Metric]:
    sinks = board.sinks.items()
    yield _gauge(
        "topocast_sink_state",
        "1 for the sink's state.",
        ["sink", "state"],
        {(name, state): state == sink.state for name, sink in sinks for state in ("pending", "ok", "failing")},
    )
    yield _gauge(
        "topocast_sink_last_success_timestamp_seconds",
        "When the sink last found or made its target right.",
        ["sink"],
        {(name,): sink.last_success for name, sink in sinks},
    )
    yield _gauge(
        "topocast_sink_lag_revisions",
        "Revisions that the sink has yet to apply.",
        ["sink"],
        {(name,): board.revision - sink.revision for name, sink in sinks},
    )
    yield _gauge(
        "topocast_sink_lag_seconds",
        "The age of the oldest revision that the sink has yet to apply.",
        ["sink"],
        {(name,): _lag(board, sink) for name, sink in sinks},
    )


def _lag(board: Board, sink: SinkHealth) -> float:
    if not board.snapshot or sink.revision >= board.revision:
        return 0
    return time.time() - (sink.behind_since or board.snapshot.published)
