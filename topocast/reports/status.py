"""The JSON of `GET /v1/status`, `GET /v1/events` and `POST /v1/accept`."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from pipeline.formats.params import Params
from pipeline.model.workload import Scheduler
from pipeline.runtime.status import DiscoveryHealth, Harm, Health, SinkHealth
from pipeline.state.document import Write
from topocast.reports.attention import Attention
from topocast.reports.history import ChangeEvent, Frozen
from topocast.reports.snapshot import ChangeList


class HeldChange(Struct, frozen=True):
    """A change that the guard keeps back, and what accepting it would publish."""

    change: str
    feed: str
    cause: str
    changes: ChangeList


class FeedStatus(Struct, frozen=True):
    """A feed that a request opened."""

    provider: str
    revision: int
    nodes: int
    discovery: DiscoveryHealth


class Status(Struct, frozen=True, kw_only=True, rename="camel"):
    """`nodes` counts the inventory. `shown` is the feed that the page shows, and `recent` holds its last revisions."""

    version: str
    time: float
    provider: str
    revision: int
    nodes: int
    unplaced: Mapping[str, str]
    sources: Mapping[str, Health]
    discovery: DiscoveryHealth
    sinks: Mapping[str, SinkHealth]
    config: Health
    state: Health
    feeds: Mapping[str, FeedStatus]
    held: Sequence[HeldChange]
    shown: str
    recent: Sequence[ChangeEvent]
    attention: Sequence[Attention]
    frozen: Frozen | None = None
    # The placed nodes that the scheduler has down, drained, cordoned or not ready.
    unhealthy: Sequence[str] = ()
    # Whether the config has no sinks. `sinks` is also empty until the state has been read.
    passive: bool = False
    # The options with which a command reaches this server.
    command_options: str = ""
    # Who can run the commands, and where. Empty for a local caller who may write.
    command_note: str = ""
    # When the names that the sinks give to switches and blocks last changed. The snapshot has them.
    named: float = 0.0


class AcceptRequest(Params, frozen=True):
    """The ID of the held change."""

    change: str


class Accepted(Struct, frozen=True):
    """The change is published, as that revision of that feed. With `resend`, only a new request writes it."""

    change: str
    feed: str
    revision: int
    resend: bool = False


class SinkWrites(Struct, frozen=True, rename="camel"):
    """What a sink has written, and what it is kept from writing. Each change is a line or a diff."""

    sink: str
    targets: Sequence[str]
    # Newest first.
    writes: Sequence[Write]
    # The first changes of its last write since the server started, and how many there were.
    last_write: Sequence[str]
    last_changes: int
    held: Sequence[str]
    hurts: Sequence[Harm]


class Workload(Struct, frozen=True):
    """What the scheduler said of the nodes at the time `at`, or the `error` that says why that is not known."""

    at: float
    scheduler: Scheduler | None = None
    error: str | None = None
    # The nodes that run a job.
    busy: Sequence[str] = ()
    # By the scheduler's reason, those that it has out of service.
    unhealthy: Mapping[str, Sequence[str]] = {}
    # By its reason, the others that a job cannot have now, such as the reserved ones.
    withheld: Mapping[str, Sequence[str]] = {}


class SinkPlan(Struct, frozen=True):
    """All that a dry run would change, each as a line or a diff."""

    sink: str
    changes: Sequence[str]
