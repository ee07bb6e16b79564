"""How each stage of a feed is doing. A stage writes its own record, raises its conditions and calls `Board.touch`."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from pipeline.conditions import Condition, Conditions
from pipeline.model.changes import Changes
from pipeline.model.revision import Hold, Revision, Snapshot
from pipeline.model.topology import Topology
from pipeline.runtime.components import Change
from pipeline.runtime.fanout import Fanout

RECENT_CHANGES = 20
# The owner of the conditions that a discovery's outcome raises.
DIFF = "diff"
STARTING = Condition("starting", "", "no discovery has ended since the server started")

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


class Harm(Struct, frozen=True):
    """Jobs of `fewest` to `most` nodes fare alike. `before` and `after` say where the smallest would run."""

    partition: str
    fewest: int
    most: int
    effect: str
    before: str
    after: str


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
    # The ID of a write that is held, its cause, and the first of the jobs that it would hurt.
    change: str | None = None
    held_for: str = ""
    hurts: Sequence[Harm] = ()
    # Whether slurmctld, or for Kubernetes' own schedulers the API server, was last seen to hold what the sink wrote.
    read_back: Literal["same", "stale", "unchecked"] = "unchecked"
    # The taints that it takes off new Nodes.
    startup_taints: Sequence[str] = ()


class Board:
    def __init__(self) -> None:
        self.updates: Fanout[None] = Fanout()
        self.reset()

    def reset(self) -> None:
        self.conditions = Conditions()
        self.sources: dict[str, Health] = {}
        self.discovery = DiscoveryHealth()
        self.sinks: dict[str, SinkHealth] = {}
        # By sink and then by ID, the operator's own names for switches.
        self._switch_names: dict[str, Mapping[str, str]] = {}
        # By sink and then by name, the host list of each block.
        self._blocks: dict[str, Mapping[str, str]] = {}
        # When either last changed.
        self.named = 0.0
        # By sink, its last write in this process.
        self.last_writes: dict[str, Sequence[Change]] = {}
        # By sink, the revision that its state and error are about.
        self.tried: dict[str, int] = {}
        self.snapshot: Snapshot | None = None
        # What the last discovery saw, kept only while nothing is published: its reasons say why.
        self.unpublished = Topology()
        # How many nodes the last inventory had.
        self.nodes = 0
        self.hold: Hold | None = None
        # What a thaw would publish.
        self.waiting = Changes()
        self.recent: deque[Revision] = deque(maxlen=RECENT_CHANGES)

    def restart(self, *, has_sinks: bool, has_providers: bool) -> None:
        """For a new config. What the old one's discoveries found stands until the new one's replace it."""
        self.last_writes = {name: writes for name, writes in self.last_writes.items() if name in self.sinks}
        self.sources, self.sinks, self._switch_names, self._blocks, self.named = {}, {}, {}, {}, 0.0
        self.conditions.keep_only([DIFF, STARTING.kind] if has_sinks else [])
        if not has_sinks:
            # Nothing discovers until a request comes, so nothing would ever end the old config's failure or hold.
            self.discovery, self.hold = DiscoveryHealth(), None
        elif self.discovery.state == "pending":
            self.conditions.set(STARTING.kind, STARTING)
        if not has_providers:
            self.snapshot, self.unpublished, self.nodes = None, Topology(), 0

    @property
    def revision(self) -> int:
        return self.snapshot.revision if self.snapshot else 0

    @property
    def topology(self) -> Topology:
        return self.snapshot.topology if self.snapshot else self.unpublished

    def note_names(self, sink: str, switches: Mapping[str, str], blocks: Mapping[str, str]) -> None:
        if (switches, blocks) != (self._switch_names.get(sink, {}), self._blocks.get(sink, {})):
            self._switch_names[sink], self._blocks[sink], self.named = switches, blocks, time.time()

    @property
    def blocks(self) -> list[tuple[str, str]]:
        return [block for blocks in self._blocks.values() for block in blocks.items()]

    @property
    def switch_names(self) -> dict[str, str]:
        return {switch: name for names in self._switch_names.values() for switch, name in names.items()}

    def touch(self) -> None:
        self.updates.publish(None)
