"""What is published, and what is kept back."""

from msgspec import Struct

from pipeline.model.changes import Changes
from pipeline.model.topology import Topology


class Revision(Struct, frozen=True):
    """One publication. Times are seconds since the epoch."""

    revision: int
    changes: Changes = Changes()
    published: float = 0.0
    trace_id: str = ""
    cause: str = ""


class Snapshot(Revision, frozen=True, kw_only=True):
    """A revision with its topology."""

    topology: Topology
    # False for one from the saved state, until a provider has answered in this process. It may be far out of date.
    confirmed: bool = True

    def without_topology(self) -> Revision:
        return Revision(self.revision, self.changes, self.published, self.trace_id, self.cause)


class Hold(Struct, frozen=True):
    """A change that waits for an operator to accept it."""

    id: str
    # All that accepting it would publish.
    changes: Changes
    cause: str
    since: float
