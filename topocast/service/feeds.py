"""What is running: the config's feed, the feeds that requests opened, and the targets that requests write."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from anyio.abc import TaskGroup

from pipeline.errors import TopocastError
from pipeline.runtime.status import Board
from pipeline.state.document import CONFIG_FEED, REQUEST_PREFIX
from pipeline.state.freeze import Freezer
from pipeline.state.migrations import with_request_guard
from pipeline.state.store import StateStore
from stages.diff import Differ
from stages.diff.journal import Journal
from stages.sink.delivery import Sink
from topocast.config.settings import Settings
from topocast.feed.actors import Feed, guard_rules
from topocast.feed.blueprint import Blueprint
from topocast.service.requests.identity import digest
from topocast.service.requests.targets import RequestTarget

T = TypeVar("T", Feed, RequestTarget)

MAX_FEEDS = 64


class Feeds:
    """All that runs under one config. `board` is where the config's own feed reports."""

    def __init__(self, tasks: TaskGroup, settings: Settings, store: StateStore, board: Board, freezer: Freezer) -> None:
        self.freezer = freezer
        self._tasks, self._settings, self._store, self._board = tasks, settings, store, board
        # Least recently used first.
        self.running: dict[str, Feed] = {}
        self.targets: dict[str, RequestTarget] = {}
        self._users: Counter[str] = Counter()

    def join(self, key: str, blueprint: Blueprint) -> Feed:
        """The feed with that key, opened if need be. It is not idle until every `join` has had its `leave`."""
        if key not in self.running:
            if idle := self._make_room(self.running):
                idle.stop()
            if key == CONFIG_FEED:
                self.running[key] = Feed(blueprint, self._settings, self._board, self._journal(key))
            else:
                # A request's feed remembers nothing. The guard's memory belongs to the target that is written.
                self.running[key] = Feed(blueprint, self._settings)
            self._tasks.start_soon(self.running[key].run)
        return self._use(self.running, key)

    def join_target(self, sink: Sink, feed: str) -> tuple[str, RequestTarget]:
        """The target that `sink` writes, with the key to `leave` it by."""
        name = sink.engine.target_group()
        key = REQUEST_PREFIX + digest(["target", name])
        if key not in self.targets:
            self._make_room(self.targets)
            if feed != CONFIG_FEED:
                self._store.state = with_request_guard(self._store.state, feed, key)
            self.targets[key] = RequestTarget(name, guard_rules(self._settings), self._journal(key))
        return key, self._use(self.targets, key)

    def leave(self, key: str) -> None:
        self._users -= Counter([key])

    def guards(self) -> Iterator[tuple[str, str, Board, Differ]]:
        """The key, provider, board and differ of each feed and target."""
        everything: dict[str, Feed | RequestTarget] = {**self.running, **self.targets}
        for key, one in everything.items():
            yield key, one.provider, one.board, one.differ

    def sinks(self) -> Iterator[tuple[str, Sink, Callable[[], None]]]:
        """Each sink with the key of its feed or target, and what to call once its held write is accepted."""
        for key, feed in self.running.items():
            yield from ((key, actor.sink, partial(actor.wake, drift=False)) for actor in feed.sinks)
        for key, target in self.targets.items():
            yield from ((key, sink, target.forget_hold) for sink in target.sinks())

    def tell(self) -> None:
        """Have each part say again what needs a person, since a freeze has begun or ended."""
        for _, _, _, differ in self.guards():
            differ.tell()
        feed = self.running.get(CONFIG_FEED)
        for actor in feed.sinks if feed else ():
            actor.report.tell()
        self._board.touch()

    def _journal(self, key: str) -> Journal:
        return Journal(self._store, key, self.freezer)

    def _use(self, table: dict[str, T], key: str) -> T:
        table[key] = table.pop(key)
        self._users[key] += 1
        return table[key]

    def _make_room(self, table: dict[str, T]) -> T | None:
        if len(table) < MAX_FEEDS:
            return None
        idle = [key for key in table if key not in self._users and key != CONFIG_FEED]
        if not idle:
            raise TopocastError(f"{MAX_FEEDS} different discoveries are under way; try again shortly", status=429)
        # One with a held change is kept for as long as another can go, so that the change can still be accepted.
        return table.pop(min(idle, key=lambda key: table[key].board.hold is not None))
