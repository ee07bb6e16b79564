"""Which feed a reader means, and the replies that are too large to build for each reader."""

from collections.abc import Callable
from typing import Generic, TypeVar

import anyio

from pipeline.errors import InputError
from pipeline.runtime.status import Board
from pipeline.state.document import CONFIG_FEED
from pipeline.supervision import compute
from pipeline.text import quoted
from stages.diff import Differ
from topocast.feed.actors import Feed
from topocast.service.service import Service

T = TypeVar("T")


def running_feeds(service: Service) -> dict[str, Feed]:
    return dict(service.feeds.running) if service.feeds else {}


def guards(service: Service) -> list[tuple[str, str, Board, Differ]]:
    return list(service.feeds.guards()) if service.feeds else []


def board_of(service: Service, feed: str) -> Board:
    if feed == CONFIG_FEED:
        return service.board
    if found := next((board for key, _, board, _ in guards(service) if key == feed), None):
        return found
    raise InputError(f"there is no feed {quoted(feed)}; /v1/status lists them", status=404)


def shown_feed(service: Service) -> str:
    """The config's, unless the server is passive and has only what requests made it discover."""
    if service.board.snapshot or service.config.settings.sinks:
        return CONFIG_FEED
    times = {key: board.discovery.updated or 0 for key, _, board, _ in guards(service) if board.snapshot}
    return max(reversed(times), key=times.__getitem__, default=CONFIG_FEED)


class Latest(Generic[T]):
    """The last value built from some large, unchanging object. Readers that come together share one build."""

    def __init__(self) -> None:
        self._lock = anyio.Lock()
        self._kept: tuple[object, object, T] | None = None

    async def get(self, source: object, build: Callable[[], T], *, size: int, detail: object = None) -> T:
        """`source` is compared by identity, and `detail` by value."""
        async with self._lock:
            if not self._kept or self._kept[0] is not source or self._kept[1] != detail:
                self._kept = None
                self._kept = source, detail, await compute(build, size=size)
            return self._kept[2]
