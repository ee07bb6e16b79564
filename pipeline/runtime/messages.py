"""What the stages say to each other, in the order of the flow."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Generic, TypeVar

from msgspec import Struct

from pipeline.errors import Failure
from pipeline.model.facet import FACETS, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.model.observation import Observation
from pipeline.model.overrides import Override
from pipeline.model.pools import Pool
from pipeline.model.revision import Hold, Snapshot
from pipeline.model.roster import Roster
from pipeline.model.topology import Topology
from pipeline.telemetry.tracing import SpanRef

# Orders events across the process, such as a request's arrival and a discovery's start. Clocks can tie; this cannot.
tick = count(1).__next__


class Trigger(Struct, frozen=True):
    """Look again."""

    reason: str
    span: SpanRef | None = None
    immediate: bool = False
    # The ID of the one provider that this concerns. Empty for all.
    provider: str = ""


class Batch(Struct, frozen=True):
    """The triggers of one burst. Only the first few reasons are kept."""

    reasons: tuple[str, ...]
    triggers: int
    span: SpanRef
    # The `provider` of each trigger.
    providers: frozenset[str] = frozenset({""})


class Run(Struct, frozen=True):
    """One discovery, as every later message names it."""

    # When the oldest of the providers' answers began. Zero while one of them has yet to give any.
    started: int
    span: SpanRef
    # If it failed: whether another try follows soon enough to be worth waiting for.
    retrying: bool = False
    # On the monotonic clock, for metrics.
    began: float = 0.0
    reasons: tuple[str, ...] = ()


class Scope(Struct, frozen=True):
    """What one provider may speak for."""

    provider: str
    facets: tuple[FacetName, ...] = FACETS
    # `None` for every node.
    nodes: frozenset[str] | None = None
    # Whether it is the config's or a request's `provider`. Only there is a model published as written.
    is_lone: bool = True
    # Whether it takes domains from the clique label.
    reads_clique: bool = False

    def covers(self, name: str) -> bool:
        return self.nodes is None or name in self.nodes


class Listing(Struct, frozen=True):
    """The cluster's nodes as a discovery began: whom each provider speaks for, and whom each override selects."""

    scopes: Sequence[Scope] = ()
    # `None` if the providers list the nodes themselves.
    roster: Roster | None = None
    overrides: Sequence[Override] = ()
    # False for a request's, which says nothing about the nodes that its roster lacks.
    is_whole: bool = True
    pools: tuple[Pool, ...] = ()

    @property
    def down(self) -> frozenset[str]:
        return self.roster.down if self.roster else frozenset()

    @property
    def with_gpus(self) -> frozenset[str]:
        """Empty unless the scheduler lists GPUs. A pool with domains has them, whatever the scheduler says."""
        listed = self.roster.with_gpus if self.roster else frozenset()
        more = [pool.nodes for pool in self.pools if pool.domain_size]
        return listed.union(*more) if listed and more else listed


class Answer(Struct, frozen=True):
    """What one provider said."""

    started: int
    findings: Findings | Failure
    scope: Scope
    # The nodes that it was asked about, and the roster that they came from.
    inventory: Inventory | None = None
    roster: Roster | None = None
    # When it came, in seconds since the epoch.
    at: float = 0.0


class Reading(Struct, frozen=True):
    """One provider's answer, normalized."""

    started: int
    # A facet that the provider does not look for is absent.
    facets: Mapping[FacetName, Observation]
    inventory: Inventory | None = None
    roster: Roster | None = None
    labels: Mapping[str, Mapping[str, str]] = {}
    no_topology: bool = False
    verbatim: bool = False
    requested: frozenset[str] | None = None
    # Whether a model or capture was read, so that finding nothing is bad input and no outage.
    from_file: bool = False
    # What to report if finding no node turns out to be a fault.
    if_empty: Failure | None = None

    @property
    def failure(self) -> Failure | None:
        """Set if no facet is of any use."""
        failures = [seen.failure for seen in self.facets.values() if seen.failure]
        return Failure.joined(failures) if failures and len(failures) == len(self.facets) else None


A = TypeVar("A", Answer, Reading)


class Scan(Struct, Generic[A], frozen=True):
    """One discovery's result, before and after it is normalized."""

    run: Run
    listing: Listing | Failure
    # By provider ID, the latest answer of each, whether it is new in this run or not.
    answers: Mapping[str, A] = {}


class Outcome(Struct, frozen=True):
    """One for each batch."""

    run: Run
    # The newest good topology, which outlives a failed or held batch.
    snapshot: Snapshot | None
    # Why a request cannot be answered from the snapshot: every provider failed, or a change is held.
    failure: Failure | None = None
    hold: Hold | None = None
    # Whether that failure is only a wait for a person: the hold, or a freeze before the first revision.
    is_held: bool = False
    # Why part of the topology was carried forward.
    degraded: str = ""
    # If no node could be placed and a cloud said so, the topology that answers a request for text.
    all_unplaced: Topology | None = None
    # For the guard of a target that a request writes.
    scan: Scan[Reading] | None = None

    def topology(self, *, guarded: bool) -> Topology | Failure:
        """What a request gets. It is `guarded` if it writes, or joins the config's feed."""
        if self.failure:
            return self.failure if guarded else self.all_unplaced or self.failure
        assert self.snapshot
        return self.snapshot.topology

    def in_context(self, failure: Failure) -> Failure:
        """An engine's failure on this outcome. It is no fault of the request if an outage took a whole facet."""
        if not self.degraded or not self.snapshot:
            return failure
        places = self.snapshot.topology.places
        has_both = any(place.path for place in places) and any(place.domain for place in places)
        status = 502 if failure.status == 400 and not has_both else failure.status
        return Failure(f"{failure.message}; discovery is degraded: {self.degraded}", status, failure.transient)


class SinkResult(Struct, frozen=True):
    run: Run
    # What a request is answered with.
    output: str | Failure
    # If it failed: whether another try follows that a request for this sink alone should wait for.
    retrying: bool = False
