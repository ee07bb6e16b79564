"""The nodes whose place is wanted."""

from collections.abc import Mapping

from msgspec import Struct

from pipeline.model.topology import Unplaced, is_host_name

LOCAL_REGION = "local"
INSTANCE_ANNOTATION = "topograph.run/instance"
REGION_ANNOTATION = "topograph.run/region"

_BAD_NAME = "the name is no host name: rename the node using letters, digits, '.', '_' and '-', not starting with '-'"


class Identity(Struct, frozen=True, gc=False):
    """What a provider's API calls a node."""

    instance: str
    region: str = LOCAL_REGION


class Inventory(Struct, frozen=True):
    """Build one with `Inventory.of`, which keeps names that could pass for options or syntax away from providers."""

    members: Mapping[str, Identity] = {}
    # Nodes that count, but that no provider can be asked about.
    skipped: Mapping[str, Unplaced] = {}
    # Nodes known to be down. They keep their last place while they cannot be seen.
    offline: frozenset[str] = frozenset()
    # Whether this is the `nodes` of a request or config, and not a scheduler's list.
    fixed: bool = False

    @classmethod
    def of(
        cls,
        members: Mapping[str, Identity],
        skipped: Mapping[str, str] | None = None,
        offline: frozenset[str] = frozenset(),
    ) -> "Inventory":
        """`skipped` gives the reason for each node that has no identity."""
        unplaced = {name: Unplaced(reason) for name, reason in (skipped or {}).items()}
        if not all(map(is_host_name, members)):
            for name, identity in members.items():
                if not is_host_name(name):
                    unplaced[name] = Unplaced(_BAD_NAME, identity.instance, identity.region)
            members = {name: identity for name, identity in members.items() if name not in unplaced}
        return cls(members, unplaced, offline)

    def by_region(self) -> dict[str, dict[str, str]]:
        """Region, then instance, then node name."""
        regions: dict[str, dict[str, str]] = {}
        for name, identity in self.members.items():
            regions.setdefault(identity.region, {})[identity.instance] = name
        return regions


class NodeKeys(Struct, frozen=True):
    """What discovery reads of a Kubernetes Node besides its name and `providerID`. Only a change to these matters."""

    labels: frozenset[str] = frozenset()
    annotations: frozenset[str] = frozenset()
    readiness: bool = False

    def __or__(self, other: "NodeKeys") -> "NodeKeys":
        return NodeKeys(
            self.labels | other.labels, self.annotations | other.annotations, self.readiness or other.readiness
        )
