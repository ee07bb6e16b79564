"""What differs between two topologies."""

from msgspec import Struct

from pipeline.mappings import differing
from pipeline.model.topology import Node, Topology
from pipeline.text import counted, one_line


class Move(Struct, frozen=True, gc=False):
    node: str
    before: Node
    after: Node

    def __str__(self) -> str:
        return f"{self.node}: {place_of(self.before)} -> {place_of(self.after)}"


class Changes(Struct, frozen=True):
    """The nodes that gained a place, lost it, or have another path or domain, each sorted by name."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    moved: tuple[Move, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.moved)

    def __str__(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "moved": self.moved}
        told = [f"{counted(len(nodes), 'node')} {verb}" for verb, nodes in counts.items() if nodes]
        return ", ".join(told) or "no node moved"


def compare(old: Topology, new: Topology) -> Changes:
    before, after = old.nodes, new.nodes
    if not before:
        return Changes(added=tuple(sorted(after)))
    names = sorted(differing(before, after))
    moves = (Move(name, before[name], after[name]) for name in names if name in before and name in after)
    return Changes(
        added=tuple(name for name in names if name not in before),
        removed=tuple(name for name in names if name not in after),
        moved=tuple(move for move in moves if move.before.place != move.after.place),
    )


def place_of(node: Node) -> str:
    """A node's place in words, widest switch first."""
    parts = ["/".join(reversed(node.path))] if node.path else []
    if node.domain:
        parts.append(f"domain {node.domain}" + (f" ({node.sub_domain})" if node.sub_domain else ""))
    return one_line(", ".join(parts))
