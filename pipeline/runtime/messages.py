"""What the stages say to each other, in the order of the flow."""

from itertools import count
from typing import Literal

from msgspec import Struct

from pipeline.errors import Failure
from pipeline.model.changes import Changes
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.model.topology import Topology
from pipeline.telemetry.tracing import SpanRef

# Orders events across the process, such as a request's arrival and a discovery's start. Clocks can tie; this cannot.
tick = count(1).__next__


class Trigger(Struct, frozen=True):
    """Look again."""

    reason: str
    span: SpanRef | None = None
    immediate: bool = False


class Batch(Struct, frozen=True):
    """The triggers of one burst. Only the first few reasons are kept."""

    reasons: tuple[str, ...]
    triggers: int
    span: SpanRef


class Run(Struct, frozen=True):
    """One discovery, as every later message names it."""

    started: int
    span: SpanRef
    # If it failed: whether another try follows soon enough to be worth waiting for.
    retrying: bool = False
    # On the monotonic clock, for metrics.
    began: float = 0.0


class Observation(Struct, frozen=True):
    run: Run
    findings: Findings | Failure
    # The list that the provider was given, if any.
    inventory: Inventory | None = None


class Facet(Struct, frozen=True):
    state: Literal["unused", "complete", "partial", "failed"] = "unused"
    failure: Failure | None = None


class Candidate(Struct, frozen=True):
    """The topology as one discovery alone shows it."""

    run: Run
    topology: Topology | Failure
    fabric: Facet = Facet()
    domains: Facet = Facet()
    # The inventory, if it came from elsewhere than the provider. Only then is leaving it no loss.
    listed: Inventory | None = None
    silent: frozenset[str] = frozenset()
    # Whether a model or capture was read, so that finding nothing is bad input and no outage.
    from_file: bool = False


class Acceptance(Struct, frozen=True):
    """An operator's word that a held change is real."""

    change: str


class Snapshot(Struct, frozen=True):
    revision: int
    topology: Topology
    changes: Changes = Changes()
    # Seconds since the epoch.
    published: float = 0.0
    trace_id: str = ""


class Hold(Struct, frozen=True):
    """A change that the loss guard keeps back."""

    id: str
    lost: tuple[str, ...]
    changes: Changes


class Outcome(Struct, frozen=True):
    """One for each batch."""

    run: Run
    # The newest good topology, which outlives a failed or held batch.
    snapshot: Snapshot | None
    # What this discovery alone showed, with no memory and no guard.
    observed: Topology | Failure
    # Why the snapshot does not reflect this batch.
    failure: Failure | None = None
    hold: Hold | None = None
    # Why it does so only in part.
    degraded: str = ""

    def topology(self, *, guarded: bool) -> Topology | Failure:
        """What a request gets: the `guarded` snapshot, or else what this discovery saw."""
        if not guarded:
            return self.observed
        if self.failure:
            return self.failure
        assert self.snapshot
        return self.snapshot.topology

    def in_context(self, failure: Failure) -> Failure:
        """An engine's failure on this outcome. It is no fault of the request if an outage took a whole facet."""
        if not self.degraded or isinstance(self.observed, Failure):
            return failure
        nodes = self.observed.nodes.values()
        has_both = any(node.path for node in nodes) and any(node.domain for node in nodes)
        status = 502 if failure.status == 400 and not has_both else failure.status
        return Failure(f"{failure.message}; discovery is degraded: {self.degraded}", status, failure.transient)


class SinkResult(Struct, frozen=True):
    run: Run
    # What a request is answered with.
    output: str | Failure
