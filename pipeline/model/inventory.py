"""The nodes whose place is wanted."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model.host_names import Aliases, NodeNames
from pipeline.model.topology import Unplaced, is_host_name

LOCAL_REGION = "local"
CLIQUE_LABEL = "nvidia.com/gpu.clique"
INSTANCE_ANNOTATION = "topograph.run/instance"
REGION_ANNOTATION = "topograph.run/region"

_BAD_NAME = (
    "the name is not a host name; rename the node using letters, digits, '.', '_' and '-', not starting with '-'"
)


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
    aliases: Aliases = {}
    # The nodes that are known to have GPUs. It is empty if the list of nodes does not tell.
    with_gpus: frozenset[str] = frozenset()

    @property
    def names(self) -> Collection[str]:
        """The members' names as `match_names` and pdsh want them, with their aliases."""
        return NodeNames(self.members, self.aliases) if self.aliases else self.members.keys()

    @classmethod
    def of(
        cls,
        members: Mapping[str, Identity],
        skipped: Mapping[str, str] | None = None,
        offline: frozenset[str] = frozenset(),
    ) -> "Inventory":
        """`skipped` gives the reason for each node that has no identity."""
        unplaced = {name: Unplaced(reason) for name, reason in (skipped or {}).items()}
        # A bad name costs only its own node.
        if not all(map(is_host_name, members)):
            for name, identity in members.items():
                if not is_host_name(name):
                    unplaced[name] = Unplaced(_BAD_NAME, identity.instance, identity.region)
            members = {name: identity for name, identity in members.items() if name not in unplaced}
        return cls(members, unplaced, offline)

    @classmethod
    def of_answers(cls, answers: Mapping[str, Identity | str]) -> "Inventory":
        """Each answer is the node's identity, or the reason why it has none."""
        members = {name: answer for name, answer in answers.items() if not isinstance(answer, str)}
        return cls.of(members, {name: answer for name, answer in answers.items() if isinstance(answer, str)})

    def with_offline(self, down: frozenset[str]) -> "Inventory":
        return replace(self, offline=frozenset(name for name in down if name in self.members or name in self.skipped))

    def limited_to(self, names: Collection[str]) -> "Inventory":
        return replace(
            self,
            members={name: identity for name, identity in self.members.items() if name in names},
            skipped={name: node for name, node in self.skipped.items() if name in names},
        )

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


def broker_mark(installation: str) -> str:
    """The annotation in which an installation's broker lists those that it has written on a Node."""
    return f"{installation}.broker.topocast/annotations"
