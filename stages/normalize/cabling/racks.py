"""Which nodes belong in one NVLink domain, by what they report now and what they reported before."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import filterfalse
from operator import itemgetter

from msgspec import Struct

from pipeline.mappings import differing, only, regrouped, updated, without
from pipeline.model.facet import Value
from pipeline.model.topology import Topology
from stages.normalize.tiers.graph import inverted


class Racks(Struct, frozen=True):
    """What the providers of domains say. Nodes that are down, or whose domain an override gives, have no say."""

    values: Mapping[str, Value] = {}
    domains: Mapping[str, str] = {}
    # The sorted nodes of each domain.
    members: Mapping[str, tuple[str, ...]] = {}
    # The nodes that are known to have no domain.
    lacking: frozenset[str] = frozenset()
    unhealthy: Mapping[str, str] = {}
    # The nodes whose provider knows only reservations or a file.
    nominal: frozenset[str] = frozenset()

    @classmethod
    def of(cls, topology: Topology, before: "Racks | None" = None) -> "Racks":
        """Every sink waits for this, so only what differs from `before` is worked out."""
        before, ignored = before or cls(), _ignored(topology)
        values: Mapping[str, Value] = {}
        unhealthy, lacking, nominal = dict[str, str](), set[str](), set[str]()
        for seen in reversed(topology.seen_domains):
            values = {**values, **seen.facet.values} if values else seen.facet.values
            unhealthy.update(without(seen.unhealthy, ignored))
            if not seen.partial:
                lacking.update(
                    set(filterfalse(seen.facet.values.__contains__, seen.answered)) - seen.excluded - seen.down
                )
            if seen.is_nominal:
                nominal.update(seen.answered, seen.facet.values)
        values = without(values, ignored)
        changed = differing(before.values, values)
        found = only(values, changed)
        joining = dict(zip(found, map(itemgetter(0), found.values()), strict=True))
        unexplained = lacking - ignored - topology.unknown.domains
        return cls(
            values,
            updated(before.domains, dict.fromkeys(changed) | joining),
            regrouped(before.members, only(before.domains, changed), joining),
            frozenset(n for n in unexplained if n not in values and (n in topology.nodes or n in topology.unplaced)),
            unhealthy,
            frozenset(nominal),
        )

    def away(self, homes: Mapping[str, str], among: Iterable[str]) -> list[str]:
        """Those of the nodes that report another domain than their home."""
        return [name for name in among if name in self.domains and homes.get(name) != self.domains[name]]

    def homes(self, before: Mapping[str, str], away: Iterable[str]) -> Mapping[str, str]:
        """By node, the domain that it had when its rack was last in one piece.

        A domain goes with most of its nodes, so a tray that has moved to another rack splits nothing.
        """
        away = [name for name in away if name not in self.nominal]
        touched = {*map(self.domains.__getitem__, away), *only(before, away).values()} & self.members.keys()
        origins = {}
        for domain in touched:
            votes = Counter(before.get(name, domain) for name in self.members[domain])
            origins[domain] = max(votes, key=lambda home: (votes[home], home == domain, home))
        renamed = {home: now[0] for home, now in inverted(origins).items() if len(now) == 1 and now[0] != home}
        homes = {name: renamed[home] for name, home in before.items() if home in renamed} if renamed else {}
        for domain, origin in origins.items():
            homes.update(dict.fromkeys(self.members[domain], renamed.get(origin, origin)))
        return updated(before, homes)


def _ignored(topology: Topology) -> set[str]:
    overridden = (
        name
        for name, correction in topology.corrections.items()
        if any(one.exclude or one.domain or one.domain_of for one in correction.overrides)
    )
    return {*overridden, *(topology.roster.down if topology.roster else ())}
