"""The running feeds: the config's, and those that requests opened."""

from collections import Counter

from anyio.abc import TaskGroup

from pipeline.errors import TopocastError
from pipeline.runtime.state import StateStore
from pipeline.runtime.status import Board
from pipeline.runtime.stored_snapshot import CONFIG_FEED, FEED
from topocast.config.settings import Settings
from topocast.feed.actors import Feed
from topocast.feed.wiring import Blueprint

MAX_FEEDS = 64


class Feeds:
    """All the feeds of one config. `board` is where the config's own reports."""

    def __init__(self, tasks: TaskGroup, settings: Settings, store: StateStore, board: Board) -> None:
        self._tasks, self._settings, self._store, self._board = tasks, settings, store, board
        # Least recently used first.
        self.running: dict[str, Feed] = {}
        self._users: Counter[str] = Counter()

    def join(self, key: str, blueprint: Blueprint, *, remembers: bool) -> Feed:
        """The feed with that key, opened if need be. It is not idle until every `join` has had its `leave`."""
        if key not in self.running:
            self._make_room()
            self.running[key] = Feed(blueprint, self._settings, self._board if key == CONFIG_FEED else None)
            self._tasks.start_soon(self.running[key].run)
        feed = self.running[key] = self.running.pop(key)
        if remembers or key == CONFIG_FEED:
            feed.differ.remember_in(self._store.memory(FEED, key))
        self._users[key] += 1
        return feed

    def leave(self, key: str) -> None:
        self._users -= Counter([key])

    def _make_room(self) -> None:
        if len(self.running) < MAX_FEEDS:
            return
        idle = [key for key in self.running if key not in self._users and key != CONFIG_FEED]
        if not idle:
            raise TopocastError(f"{MAX_FEEDS} different discoveries are under way; try again shortly", status=429)
        # One with a held change is kept for as long as another can go, so that the change can still be accepted.
        self.running.pop(min(idle, key=lambda key: self.running[key].board.hold is not None)).stop()
