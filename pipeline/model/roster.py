"""The cluster's nodes as the scheduler or the operator lists them, which no provider can influence."""

from collections.abc import Mapping

from msgspec import Struct

from pipeline.model.host_names import Aliases


class Roster(Struct, frozen=True):
    # Every node, with what tells it from another machine of the same name. Empty where the list cannot tell.
    machines: Mapping[str, str] = {}
    # Nodes that the scheduler has down, drained or powered off, so that nobody expects to see them.
    down: frozenset[str] = frozenset()
    with_gpus: frozenset[str] = frozenset()
    # Kubernetes Nodes that no provider's selector matches. A topology does not list them.
    unselected: frozenset[str] = frozenset()
    # Nodes that can take no job: down, drained or not responding. One that is powered off to save energy can.
    unhealthy: frozenset[str] = frozenset()
    aliases: Aliases = {}
    # The nodes that have each kind of GPU, and those of each of Slurm's partitions.
    by_gpu: Mapping[str, frozenset[str]] = {}
    partitions: Mapping[str, frozenset[str]] = {}

    def has_other_machine(self, name: str, uid: str) -> bool:
        """Whether the Node with this UID has taken the name of the one that is listed here."""
        return self.machines.get(name, "") not in ("", machine_of(uid))


def machine_of(uid: str) -> str:
    """The end of a UID is enough to tell two Nodes apart, and keeps the saved state within a ConfigMap."""
    return uid[-8:]
