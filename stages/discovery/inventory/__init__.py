"""Where a feed's list of nodes comes from: the request or config, Kubernetes, or Slurm."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from msgspec import Meta, field

from pipeline.model.inventory import INSTANCE_ANNOTATION, REGION_ANNOTATION, Inventory, NodeKeys
from pipeline.reading.params import Params

ListNodes = Callable[[], Awaitable[Inventory]]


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
