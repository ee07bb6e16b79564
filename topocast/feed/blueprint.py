"""The components of one feed, built and checked but not yet running."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from pipeline.runtime.components import Component, Source
from stages.diff import Inspector
from stages.discovery.cluster import Cluster
from stages.sink.delivery import Sink

InventoryKind = Literal["fixed", "provider", "kubernetes", "slurm"]


class Blueprint(Struct, frozen=True):
    cluster: Cluster
    inventory: InventoryKind
    # By name, each source and the ID of the one provider that it reruns. Empty for all.
    sources: Mapping[str, tuple[Source[Any], str]] = {}
    sinks: Sequence[Sink] = ()
    inspector: Inspector | None = None

    @property
    def provider_names(self) -> str:
        return ", ".join(entry.id for entry in self.cluster.providers)

    @property
    def uses_kubernetes(self) -> bool:
        parts: list[Component[Any]] = [*(one for one, _ in self.sources.values()), *(s.engine for s in self.sinks)]
        return self.cluster.uses_kubernetes or any(part.uses_kubernetes for part in parts)
