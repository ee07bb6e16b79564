"""Lets a sink go on while a provider has not answered, by taking what is unknown from the sink's own target. Pure."""

from collections.abc import Mapping

from pipeline.model.facet import DOMAINS, FABRIC
from pipeline.model.topology import Place, Topology
from stages.sink.kubernetes.values import Groups


def with_unknown_from(target: Mapping[str, Place], groups: Groups, topology: Topology) -> Groups:
    """`groups`, with each unknown facet as `target` has it. The topology's own value there may be far out of date."""
    known = {name: place for place, names in groups.items() for name in names}
    members: dict[Place, list[str]] = {}
    for name in sorted({*known, *target}):
        unknown, found, written = topology.unknown_facets(name), known.get(name, Place()), target.get(name, Place())
        fabric, domains = (written if facet in unknown else found for facet in (FABRIC, DOMAINS))
        if fabric.path or domains.domain:
            members.setdefault(Place(fabric.path, domains.domain, domains.sub_domain), []).append(name)
    return {place: tuple(names) for place, names in members.items()}
