"""Takes a `Hall` through the real parser and tiers to what the inspection reads."""

from msgspec.structs import replace

from pipeline.model.topology import Node, Topology, Unplaced
from stages.discovery.providers.fabrics.infiniband.adapters import cabling_of
from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
from stages.discovery.providers.fabrics.infiniband.chips import with_whole_switches
from stages.normalize.cabling.comparison import compare_devices
from stages.normalize.tiers import build_tiers


def topology_of(hall, partial="", roster=None, counters=None):
    """`hall` may also be a capture's text."""
    scan = parse_capture((hall if isinstance(hall, str) else hall.capture()).encode(), "hall.txt")
    scan.partial = partial
    cabling = replace(cabling_of(with_whole_switches(scan)), counters=counters)
    fabric = build_tiers(cabling, set().union(*cabling.hosts.values()))
    nodes = {name: Node(name, path=path) for name, path in fabric.paths.items()}
    unplaced = {name: Unplaced("unseen") for name in (roster.machines if roster else ()) if name not in nodes}
    return Topology(
        nodes, unplaced, groups=fabric.groups, descriptions=fabric.descriptions, cabled=(fabric.cabled,), roster=roster
    )


def faults_of(hall, rate=""):
    return [problem for problem in compare_devices(*topology_of(hall).cabled, rate) if problem.severity == "fault"]
