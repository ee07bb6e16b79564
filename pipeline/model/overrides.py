"""The operator's corrections to what the providers find."""

from collections.abc import Sequence

from msgspec import Struct

from pipeline.model.facet import SwitchPath


class Override(Struct, frozen=True):
    """One entry of `overrides`, with the nodes that it names or selects."""

    # Its key path in the config, such as `overrides[2]`.
    name: str
    nodes: frozenset[str] = frozenset()
    path: SwitchPath = ()
    leaf_of: str = ""
    domain: str = ""
    domain_of: str = ""
    exclude: bool = False
    why: str = ""


class Correction(Struct, frozen=True):
    """The overrides that apply to one node, and what discovery found for it."""

    overrides: tuple[Override, ...]
    path: SwitchPath = ()
    domain: str | None = None

    @property
    def excluded(self) -> bool:
        return any(override.exclude for override in self.overrides)

    def exclusion(self) -> str:
        override = self.overrides[0]
        return f"{override.name} excludes it" + (f": {override.why}" if override.why else "")


def excluded_nodes(overrides: Sequence[Override]) -> frozenset[str]:
    """A later entry wins, so one that places a node ends its exclusion."""
    excluded = frozenset[str]()
    for override in overrides:
        excluded = excluded | override.nodes if override.exclude else excluded - override.nodes
    return excluded
