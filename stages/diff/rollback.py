"""The topologies that stand while writing is frozen. Pure."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pipeline.mappings import only
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, Facet, FacetName
from pipeline.model.overrides import Override
from pipeline.model.roster import Roster
from pipeline.model.topology import Node, Topology, Unknown, Unplaced
from stages.diff.assemble import make_nodes
from stages.diff.keeping import keeping
from stages.diff.ledger import Columns, Ledger
from stages.diff.overrides import Corrected, apply_overrides, winners_of


def with_evidence(published: Topology, fresh: Topology) -> Topology:
    """`published` with what is known now: a freeze stops writes, and hides no fault."""
    corrected = [name for name in fresh.corrections if published.nodes.get(name) == fresh.nodes.get(name)]
    topology = replace(
        published,
        links=fresh.links,
        problems=fresh.problems,
        descriptions={**published.descriptions, **fresh.descriptions},
        unseen=fresh.unseen,
        corrections={**published.corrections, **only(fresh.corrections, corrected)},
        # The places are still those of the machines that were listed then.
        roster=fresh.roster and replace(fresh.roster, machines={**fresh.roster.machines, **published.machines}),
        placed_by=fresh.placed_by,
        cabled=fresh.cabled,
        seen_domains=fresh.seen_domains,
        pools=fresh.pools,
    )
    topology.reuse_places(published)
    return topology


def rolled_back(earlier: Topology, present: Topology, ledger: Ledger) -> Topology:
    """`earlier` with today's overrides, unless those are all that there is to undo."""
    topology = _restored(earlier, present, ledger, ledger.listing.overrides)
    if ledger.listing.overrides and topology.nodes == present.nodes:
        bare = _restored(earlier, present, ledger, ())
        agreed = [name for name in topology.corrections if bare.nodes.get(name) == topology.nodes.get(name)]
        return replace(bare, corrections=only(topology.corrections, agreed))
    return topology


def _restored(earlier: Topology, present: Topology, ledger: Ledger, overrides: Sequence[Override]) -> Topology:
    """`earlier`, except for what it could not know.

    That is the nodes that have come, gone or become another machine since, and a facet whose provider had not answered.
    """
    roster = ledger.listing.roster
    same = {name: node for name, node in earlier.nodes.items() if _is_same_machine(name, earlier, present, roster)}
    facets = _facets(replace(earlier, nodes=same), present)
    listed: dict[str, Node | Unplaced] = {**present.unplaced, **present.nodes, **same}
    found = Corrected(facets, dict.fromkeys(FACETS, frozenset()))
    corrected = apply_overrides(overrides, winners_of(overrides, listed), found, listed)
    fabric, domains = corrected.facets[FABRIC], corrected.facets[DOMAINS]
    # A node's labels go with its domain.
    sources = {**present.nodes, **same}
    sources |= {name: node for name, node in present.nodes.items() if node.domain and not sources[name].domain}
    sources |= {name: node for name, node in same.items() if name not in domains.values}
    labels = {name: sources[name].labels for name in corrected.corrections if name in sources}
    columns = Columns(only(ledger.identities, present.unplaced), fabric.values, domains.values, labels)
    nodes = make_nodes(list(listed), columns, sources, set())
    unplaced = {name: node for name, node in present.unplaced.items() if name not in nodes}
    for name in corrected.corrections.keys() - nodes.keys():
        if corrected.corrections[name].excluded:
            unplaced[name] = Unplaced(corrected.corrections[name].exclusion(), listed[name].instance)
    return replace(
        present,
        nodes=nodes,
        unplaced=unplaced,
        switch_names=only(fabric.switch_names, sorted(fabric.switches())),
        no_topology=earlier.no_topology,
        groups=only(fabric.groups, sorted(fabric.switches())),
        unknown=_still_unknown(earlier.unknown, present.unknown, corrected.facets),
        corrections={**corrected.corrections, **ledger.topology.corrections},
    )


def _is_same_machine(name: str, earlier: Topology, present: Topology, roster: Roster | None) -> bool:
    if roster and name not in roster.machines:
        return False
    today = present.nodes.get(name) or present.unplaced.get(name)
    if today and today.instance not in ("", earlier.nodes[name].instance):
        return False
    then, now = ((one or Roster()).machines.get(name) for one in (earlier.roster, roster or present.roster))
    return not then or not now or then == now


def _facets(earlier: Topology, present: Topology) -> dict[FacetName, Facet]:
    facets, today = earlier.facets(), present.facets()
    for kind in FACETS:
        spoken_for = facets[kind].values if kind in earlier.unknown.providers else earlier.nodes
        staying = today[kind].without(spoken_for)
        facets[kind] = keeping(kind, facets[kind], staying, absent=staying.values)
    return facets


def _still_unknown(then: Unknown, now: Unknown, facets: Mapping[FacetName, Facet]) -> Unknown:
    """What is unknown now stays so, unless the earlier revision knew it. Sinks must not take it for none."""
    known = {kind: facets[kind].values for kind in FACETS}
    providers = only(now.providers, then.providers)
    return Unknown(
        now.paths.difference(known[FABRIC]) if FABRIC in providers else frozenset(),
        now.domains.difference(known[DOMAINS]) if DOMAINS in providers else frozenset(),
        now.of_unlisted.intersection(providers),
        providers,
    )
