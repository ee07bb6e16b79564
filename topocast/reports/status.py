"""The JSON of `GET /v1/status`, `GET /v1/events` and `POST /v1/accept`."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from pipeline.formats.params import Params
from pipeline.runtime.status import DiscoveryHealth, Health, SinkHealth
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


class AcceptRequest(Params, frozen=True):
    """The ID of the held change."""

    change: str


class Accepted(Struct, frozen=True):
    """The change is published, as that revision of that feed. With `resend`, only a new request writes it."""

    change: str
    feed: str
    revision: int
    resend: bool = False


class SinkPlan(Struct, frozen=True):
    """All that a dry run would change, each as a line or a diff."""

    sink: str
    changes: Sequence[str]
