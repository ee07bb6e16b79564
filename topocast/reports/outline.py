"""A snapshot's paths, folded back into a tree for drawing."""

import re
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from pipeline.model.facet import SwitchPath
from pipeline.model.hostlist import compress
from pipeline.text import counted, one_line
from topocast.reports.snapshot import SnapshotDocument

_NUMBERS = re.compile(r"([0-9]{1,30})")


class Branch(Struct):
    """A switch, or a group of them. The root stands for none, and holds the nodes that have no path."""

    switch: str
    name: str = ""
    note: str = ""
    below: dict[str, "Branch"] = {}
    hosts: list[str] = []
    total: int = 0
    order: str = ""

    def children(self) -> list["Branch"]:
        return sorted(self.below.values(), key=lambda child: (naturally(child.order), naturally(child.name)))

    def descendants(self) -> Iterator["Branch"]:
        for child in self.children():
            yield child
            yield from child.descendants()


def outline(document: SnapshotDocument) -> Branch:
    by_path: dict[SwitchPath, list[str]] = {}
    for name, place in document.nodes.items():
        by_path.setdefault(place.path, []).append(name)
    root = Branch("", total=len(document.nodes))
    for path, hosts in by_path.items():
        branch = root
        for switch in reversed(path):
            if switch not in branch.below:
                name, note = switch_name(document, switch), _note(document, switch)
                branch.below[switch] = Branch(switch, name, note, order=_order(document, switch))
            branch = branch.below[switch]
            branch.total += len(hosts)
        branch.hosts = hosts
    return root


def by_domain(document: SnapshotDocument, hosts: Iterable[str]) -> dict[str | None, list[str]]:
    found: dict[str | None, list[str]] = {}
    for host in hosts:
        found.setdefault(document.nodes[host].domain, []).append(host)
    return found


def naturally(name: str) -> list[int | str]:
    """A sort key under which leaf2 comes before leaf10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBERS.split(name))]


def host_list(names: Collection[str]) -> str:
    return one_line(compress(names))


def switch_name(document: SnapshotDocument, switch: str) -> str:
    return one_line(document.switch_names.get(switch, switch))


def _note(document: SnapshotDocument, switch: str) -> str:
    """What stands behind an ID: the switch's description, and how many more share its work."""
    members = document.groups.get(switch, (switch,))
    # The ID may be that of a switch which has gone. No other switch's name may then stand beside it.
    if not (own := document.descriptions.get(switch) if switch in members else ""):
        return counted(len(members), "switch", "switches") if len(members) > 1 else ""
    return one_line(own) + (f" and {len(members) - 1} more" if len(members) > 1 else "")


def _order(document: SnapshotDocument, switch: str) -> str:
    """Groups are listed by the first of their switches' names, which follows the racks as an ID does not."""
    return min((document.descriptions.get(member, "") for member in document.groups.get(switch, (switch,))), default="")


def summary(document: SnapshotDocument) -> str:
    tiers = max((len(place.path) for place in document.nodes.values()), default=0)
    return (
        f"{counted(len(document.nodes), 'node')} placed, {len(document.unplaced):,} unplaced; "
        f"{counted(tiers, 'tier')}, {counted(len(document.domains), 'domain')}, "
        f"{counted(len(document.problems), 'problem')}"
    )
