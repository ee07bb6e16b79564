"""Which rack each node is in. A rack goes by the name of the NVLink domain that it had when it was last whole."""

from collections import Counter
from collections.abc import Mapping

from pipeline.model.hostlist import compress
from pipeline.model.topology import Topology
from stages.normalize.cabling.problem_list import ProblemList


def homes_of(topology: Topology) -> dict[str, str]:
    """By node, its rack, where that is not its domain."""
    remembered = topology.problems.homes if isinstance(topology.problems, ProblemList) else {}
    members: dict[str | None, list[str]] = {}
    for place, names in topology.places.items():
        members.setdefault(place.domain, []).extend(names)
    without = [name for name in (*members.pop(None, ()), *topology.unplaced) if name not in topology.corrections]
    homes = {name: remembered[name] for name in without if name in remembered}
    racks = {domain: _commonest(names, remembered, domain) for domain, names in members.items() if domain}
    _join_by_faults(topology, racks, homes)
    for domain, rack in racks.items():
        if rack != domain:
            homes.update(dict.fromkeys(members[domain], rack))
    return homes


def _join_by_faults(topology: Topology, racks: dict[str, str], homes: dict[str, str]) -> None:
    """With no memory of the whole rack, the checks may still have seen which domains and nodes belong together."""
    for problem in topology.problems:
        if problem.kind in ("split-domain", "no-nvlink", "nvlink-unhealthy"):
            domains = {name: node.domain if (node := topology.nodes.get(name)) else None for name in problem.nodes}
            pieces = set(filter(None, domains.values()))
            if pieces and problem.kind == "split-domain":
                racks.update(dict.fromkeys(pieces, min(map(racks.__getitem__, pieces))))
            if lost := [name for name, domain in domains.items() if not domain and name not in homes]:
                homes.update(dict.fromkeys(lost, compress(lost)))


def _commonest(names: list[str], remembered: Mapping[str, str], domain: str) -> str:
    votes = Counter(remembered.get(name, domain) for name in names) if remembered else {domain: 1}
    return max(votes, key=lambda rack: (votes[rack], rack == domain, rack))
