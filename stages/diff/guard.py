"""The loss guard: too many nodes losing their place at once is more likely a bad scan than the truth."""

from pipeline.errors import Failure
from pipeline.model.changes import Changes
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Candidate, Hold, Snapshot
from pipeline.text import some

ALWAYS_ALLOWED = 2


def hold_for(
    previous: Snapshot | None, new: Topology, changes: Changes, candidate: Candidate, max_loss: float
) -> Hold | None:
    if previous is None:
        return None
    lost = [name for name in changes.removed if name in new.unplaced or candidate.listed is None]
    lost += [
        move.node
        for move in changes.moved
        if (move.before.path and not move.after.path) or (move.before.domain and not move.after.domain)
    ]
    if len(lost) <= ALWAYS_ALLOWED or len(lost) / len(previous.topology.nodes) <= max_loss:
        return None
    from hashlib import sha256

    # New nodes are left out of the ID, or it would never hold still on a growing cluster.
    content = "\n".join([str(previous.revision), *sorted(lost), *map(str, changes.moved)])
    return Hold(sha256(content.encode()).hexdigest()[:12], tuple(sorted(lost)), changes)


def why_held(hold: Hold, old: Topology) -> Failure:
    return Failure(
        f"change {hold.id} is held: {len(hold.lost)} of {len(old.nodes)} placed nodes would lose their place "
        f"({some(hold.lost)}), which is more than guard.maxLoss allows. If that is real, run: "
        f"topocast accept {hold.id} --server URL",
        status=409,
    )
