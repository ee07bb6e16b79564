"""Which nodes belong in one NVLink domain, by what they report now and what they reported before."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from pipeline.model.topology import Topology
from stages.normalize.tiers.graph import inverted


class Racks(Struct, frozen=True):
    """What the providers of domains say. Nodes that are down, or whose domain an override gives, have no say."""

    domains: Mapping[str, str]
    # The nodes that are known to have no domain.
    lacking: frozenset[str]
    unhealthy: Mapping[str, str]
    # The nodes whose provider knows only reservations or a file.
    nominal: frozenset[str]

    @classmethod
    def of(cls, topology: Topology) -> "Racks":
        ignored = set(topology.roster.down if topology.roster else ())
        ignored.update(
            name
            for name, correction in topology.corrections.items()
            if any(one.exclude or one.domain or one.domain_of for one in correction.overrides)
        )
        domains, unhealthy, lacking, nominal = dict[str, str](), dict[str, str](), set[str](), set[str]()
        for seen in reversed(topology.seen_domains):
            domains.update({name: value[0] for name, value in seen.facet.values.items() if name not in ignored})
            unhealthy.update({name: said for name, said in seen.unhealthy.items() if name not in ignored})
            if not seen.partial:
                lacking.update(set(seen.answered) - seen.excluded - seen.down)
            if seen.is_nominal:
                nominal.update(seen.answered, seen.facet.values)
        lacking.difference_update(domains, ignored, topology.unknown.domains)
        listed = frozenset(name for name in lacking if name in topology.nodes or name in topology.unplaced)
        return cls(domains, listed, unhealthy, frozenset(nominal))

    def homes(self, before: Mapping[str, str]) -> dict[str, str]:
        """By node, the domain that it had when its rack was last in one piece.

        A domain goes with most of its nodes, so a tray that has moved to another rack splits nothing.
        """
        members = inverted({name: domain for name, domain in self.domains.items() if name not in self.nominal})
        origins = {}
        for domain, names in members.items():
            votes = Counter(before.get(name, domain) for name in names)
            origins[domain] = max(votes, key=lambda home: (votes[home], home == domain, home))
        pieces = inverted(origins)
        renamed = {origin: domains[0] for origin, domains in pieces.items() if len(domains) == 1}
        homes = {name: renamed.get(home, home) for name, home in before.items()}
        for domain, origin in origins.items():
            homes.update(dict.fromkeys(members[domain], renamed.get(origin, origin)))
        return homes
