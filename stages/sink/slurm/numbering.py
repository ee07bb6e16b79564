"""What a sink remembers of each topology that it writes. It is saved as JSON, so fields may only be added."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct


class Slot(Struct, frozen=True, array_like=True, gc=False):
    """A position in the file, and who last had it."""

    name: str
    domain: str = ""
    group: str = ""
    hosts: str = ""
    # A vacant slot's group has left. A group that is last is too small to hold a position of its own.
    state: Literal["", "vacant", "last"] = ""


class KeptBlock(Struct, frozen=True):
    """The nodes of an adopted block that have never been placed."""

    name: str
    hosts: str
    # The placed nodes of that block, whose domain they stay with.
    neighbours: str


class AdoptedTree(Struct, frozen=True):
    # By switch ID, the name that it took from the adopted file.
    names: Mapping[str, str] = {}
    # By the name of their leaf, the nodes that have never been placed.
    kept: Mapping[str, str] = {}
    # By name, the parent of each switch of that file that is still needed.
    parents: Mapping[str, str] = {}
    # For each discovered tree, the switch that held it and a few of its nodes. Nodes outlast a root's ID.
    roots: tuple[tuple[str, str], ...] = ()
    # By adopted name, the switch's tier and a few of its nodes, which show its successor if it is replaced.
    witnesses: Mapping[str, tuple[int, str]] = {}


class Numbering(Struct, frozen=True):
    """The names, order and sizes of one topology."""

    # The base size that the slots were made for, or 0 if that is not known.
    base: int
    slots: tuple[Slot, ...]
    # Whether `base` was chosen by the rules of a configured sink. Any other is inferred afresh.
    unattended: bool = False
    # Set if the blocks are not in the fabric's order: it was not known, or an earlier release went by name.
    order: Literal["", "unknown", "name"] = ""
    # Sizes that would refuse a job which the adopted file allowed.
    omitted_sizes: tuple[int, ...] = ()
    # The base that was written, where a release before 25.05 could not load the one that the slots were cut for.
    lowered_base: int = 0
    kept: tuple[KeptBlock, ...] = ()
    tree: AdoptedTree | None = None
