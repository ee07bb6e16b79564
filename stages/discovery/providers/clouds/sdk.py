"""Keeps vendors' SDKs optional, bounded and off the event loop."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Annotated, TypeVar

import anyio

from pipeline.clients.http import check_url
from pipeline.errors import NotInstalledError, UpstreamError
from pipeline.formats.duration import format_duration
from pipeline.formats.marks import CONFIG_ONLY
from pipeline.telemetry.metrics import Metric
from pipeline.telemetry.tracing import child_span
from stages.discovery.providers.clouds.base import MetadataParams

T = TypeVar("T")

CALL_SECONDS = 30.0
MAX_THREADS = 32
# `endpoint` is among them because a machine's own credentials would follow a caller to any address.
LATENCY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

_threads = threading.BoundedSemaphore(MAX_THREADS)


class SdkParams(MetadataParams, frozen=True):
    endpoint: Annotated[str, CONFIG_ONLY] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.endpoint:
            check_url(self.endpoint, "endpoint")


def require_extra(extra: str, module: str) -> None:
    """Looks for the SDK without importing it."""
    with suppress(ImportError):
        if find_spec(module):
            return
    raise NotInstalledError(
        f"its SDK is not installed. In a checkout of topocast, run pip install '.[{extra}]', "
        f"or build the image with --build-arg EXTRAS={extra}"
    )


async def in_thread(work: Callable[[], T], what: str) -> T:
    """Run a blocking call under a deadline. The thread is a daemon, so a stuck one never delays the exit."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            if result.set_running_or_notify_cancel():
                result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        finally:
            _threads.release()

    with deadline(what):
        while not _threads.acquire(blocking=False):  # noqa: ASYNC110
            await anyio.sleep(0.05)
        threading.Thread(target=run, name="sdk", daemon=True).start()
        return await asyncio.wrap_future(result)


@contextmanager
def deadline(what: str) -> Iterator[None]:
    with child_span("topocast.request", {"topocast.request": what}):
        with anyio.move_on_after(CALL_SECONDS) as scope:
            yield
        if scope.cancelled_caught:
            raise UpstreamError(f"{what} did not finish within {format_duration(CALL_SECONDS)}", status=504)


@contextmanager
def timed(metric: Metric, *labels: str) -> Iterator[None]:
    """Record how long the block took. The metric's last label is the outcome."""
    began, status = anyio.current_time(), "Error"
    try:
        yield
        status = "Success"
    finally:
        metric.record(anyio.current_time() - began, *labels, status)
