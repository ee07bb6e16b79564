"""The one model that every engine reads. Nothing in it may be changed: all sinks share one copy."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

DOMAIN_LABEL = "accelerator.topograph.run/domain"
SUB_DOMAIN_LABEL = "accelerator.topograph.run/sub-domain"

MAX_TIERS = 32

# Switch IDs, closest to the node first.
SwitchPath = tuple[str, ...]

# What Slurm, pdsh and a shell all take for one plain word.
is_host_name = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,252}").fullmatch


class Node(Struct, frozen=True, gc=False):
    """A placed node: it has a path, a domain or both."""

    instance: str
    region: str = ""
    path: SwitchPath = ()
    domain: str | None = None
    sub_domain: str | None = None
    labels: Mapping[str, str] = {}


class Unplaced(Struct, frozen=True, gc=False):
    reason: str
    instance: str = ""
    region: str = ""


class Problem(Struct, frozen=True):
    """Something an operator would want to fix. The message names the hosts or switches and what to check."""

    kind: str
    message: str
    nodes: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()


class Topology(Struct, frozen=True, omit_defaults=True):
    """Where every node is. The paths form a forest, and every placed node's name is a safe host name."""

    nodes: Mapping[str, Node] = {}
    unplaced: Mapping[str, Unplaced] = {}
    # Display names by switch ID, for the switches that have one.
    switch_names: Mapping[str, str] = {}
    # Whether Slurm trees list the nodes that have no path, under `no-topology`.
    no_topology: bool = False
    # The instances that were asked for, where that is fewer than the provider's own list.
    requested: frozenset[str] | None = None

    # The rest is evidence: no output depends on it, and a change to it is no new revision.
    # The real switches behind each ID that was chosen for a group of them.
    groups: Mapping[str, tuple[str, ...]] = {}
    # By node, the real switch at the end of each of its cables.
    links: Mapping[str, Sequence[str]] = {}
    problems: Sequence[Problem] = ()
    # What people call each real switch.
    descriptions: Mapping[str, str] = {}

    def pathless(self) -> list[str]:
        """The nodes that belong under `no-topology`."""
        if not self.no_topology:
            return []
        return [name for name, node in self.nodes.items() if not node.path] + [*filter(is_host_name, self.unplaced)]
