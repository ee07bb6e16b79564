"""How each stage of a feed is doing. A stage writes its own record and calls `Board.touch`."""

import time
from collections import deque
from typing import Literal

from msgspec import Struct

from pipeline.model.changes import Changes
from pipeline.model.topology import Topology
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Hold, Snapshot

RECENT_CHANGES = 20

State = Literal["pending", "ok", "failing", "degraded", "held"]


class Health(Struct, kw_only=True, rename="camel"):
    """Times are seconds since the epoch."""

    state: State = "pending"
    error: str | None = None
    updated: float | None = None
    last_success: float | None = None
    # When it came into this state.
    since: float | None = None

    def set(self, state: State, error: str | None = None) -> None:
        now = time.time()
        self.since = self.since if self.since and state == self.state else now
        self.state, self.error, self.updated = state, error, now
        if state in ("ok", "degraded"):
            self.last_success = self.updated


class DiscoveryHealth(Health, kw_only=True, rename="camel"):
    runs: int = 0
    # The ID of the change that is held.
    change: str | None = None
    providers: dict[str, Health] = {}


class Contest(Struct, frozen=True):
    """Another writer keeps undoing a sink's writes. It counts as over at `until`, unless it goes on."""

    target: str
    since: float
    until: float


class SinkHealth(Health, kw_only=True, rename="camel"):
    engine: str
    dry_run: bool = False
    # The newest revision that the target holds in full.
    revision: int = 0
    # When the oldest revision that it lacks was published.
    behind_since: float | None = None
    # What its last plan changed, or in a dry run would change: how many things, and the first few.
    changes: int = 0
    planned: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    attention: tuple[str, ...] = ()
    contested: Contest | None = None


class Revision(Struct, frozen=True):
    """A published snapshot, without its topology."""

    revision: int
    changes: Changes
    published: float
    trace_id: str
    cause: str = ""


class Board:
    def __init__(self) -> None:
        self.updates: Fanout[None] = Fanout()
        self.reset()

    def reset(self) -> None:
        self.sources: dict[str, Health] = {}
        self.discovery = DiscoveryHealth()
        # For each provider that is being asked: since when, and the seconds that it usually takes.
        self.discovering: dict[str, tuple[float, float]] = {}
        self.sinks: dict[str, SinkHealth] = {}
        self.snapshot: Snapshot | None = None
        # What the last discovery saw, kept only while nothing is published: its reasons say why.
        self.unpublished = Topology()
        # How many nodes the last inventory had.
        self.nodes = 0
        self.hold: Hold | None = None
        # The ID that accepts the loss of the nodes which are up and unseen.
        self.unseen_change: str | None = None
        self.recent: deque[Revision] = deque(maxlen=RECENT_CHANGES)

    @property
    def revision(self) -> int:
        return self.snapshot.revision if self.snapshot else 0

    @property
    def topology(self) -> Topology:
        return self.snapshot.topology if self.snapshot else self.unpublished

    def touch(self) -> None:
        self.updates.publish(None)
