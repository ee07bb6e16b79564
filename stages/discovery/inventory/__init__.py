"""Where a feed's list of nodes comes from: the request or config, Kubernetes, or Slurm."""

from abc import ABC, abstractmethod
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, field

from pipeline.formats.params import Params
from pipeline.model.inventory import INSTANCE_ANNOTATION, REGION_ANNOTATION, Inventory, NodeKeys
from pipeline.model.roster import Roster
from pipeline.runtime.components import Provider


class NodeList(ABC):
    uses_kubernetes: ClassVar[bool] = False

    @abstractmethod
    async def roster(self) -> Roster: ...

    @abstractmethod
    async def inventory(self, provider: Provider[Any], roster: Roster, names: frozenset[str] | None) -> Inventory:
        """These nodes of the roster, or all of them, as the provider's API calls them."""


class NodeField(Params, frozen=True):
    type: Literal["label", "annotation"]
    key: Annotated[str, Meta(min_length=1)]


class NodeMetadata(Params, frozen=True):
    """Where a Kubernetes Node's identity is written, in place of the two annotations."""

    instance_id: NodeField = field(name="instanceID")
    region: NodeField


def identity_keys(metadata: NodeMetadata | None) -> NodeKeys:
    if metadata is None:
        return NodeKeys(annotations=frozenset({INSTANCE_ANNOTATION, REGION_ANNOTATION}))
    fields = (metadata.instance_id, metadata.region)
    return NodeKeys(
        labels=frozenset(place.key for place in fields if place.type == "label"),
        annotations=frozenset(place.key for place in fields if place.type == "annotation"),
    )
