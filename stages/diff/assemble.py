"""Zips the two facets into the one topology that sinks read. Pure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import TypeVar

from msgspec import Struct

from pipeline.mappings import differing, missing
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, Value
from pipeline.model.inventory import LOCAL_REGION, Identity
from pipeline.model.topology import DOMAIN_LABEL, SUB_DOMAIN_LABEL, Node, Topology, Unknown, Unplaced
from pipeline.secrets import redact
from stages.diff.knowledge import NO_REASON, Knowledge
from stages.diff.overrides import Corrected

T = TypeVar("T")

_NO_LABELS: Mapping[str, str] = {}


class Columns(Struct, frozen=True):
    """The tables that nodes are made of. Only a node whose row has changed is made again."""

    identities: Mapping[str, Identity]
    paths: Mapping[str, Value]
    domains: Mapping[str, Value]
    labels: Mapping[str, Mapping[str, str]]
    # A model's labels are published as written, except on the nodes whose domain is overridden.
    verbatim: bool
    overridden: frozenset[str]


class Assembled(Struct, frozen=True):
    topology: Topology = Topology()
    # `None` for a topology that was not made here, such as a saved one.
    columns: Columns | None = None


def assemble(
    previous: Assembled, knowledge: Knowledge, corrected: Corrected, listed: Mapping[str, object], evidence: Topology
) -> Assembled:
    """`evidence` gives the fields `unknown`, `unseen` and `placed_by`."""
    old, fabric, domains = previous.topology, corrected.facets[FABRIC], corrected.facets[DOMAINS]
    readings = [reading for memory in knowledge.providers.values() if (reading := memory.believed or memory.latest)]
    tables = [reading.labels for reading in reversed(readings) if reading.labels]
    columns = Columns(
        knowledge.identities,
        fabric.values,
        domains.values,
        tables[0] if len(tables) == 1 else {name: labels for table in tables for name, labels in table.items()},
        verbatim=any(reading.verbatim for reading in readings),
        overridden=frozenset(corrected.corrections),
    )
    nodes, changed = _nodes(previous, columns, set(evidence.unseen).union(*corrected.unknown.values()))
    unplaced = _unplaced(missing(listed, nodes), knowledge, corrected, evidence.unknown, old)
    is_whole = all(memory.believed for memory in knowledge.providers.values())
    topology = Topology(
        nodes,
        old.unplaced if unplaced == old.unplaced else unplaced,
        fabric.switch_names,
        no_topology=any(reading.no_topology for reading in readings) or (old.no_topology and not is_whole),
        requested=readings[0].requested if readings else old.requested,
        groups=fabric.groups,
        links=fabric.links,
        problems=(*fabric.problems, *domains.problems, *corrected.notes),
        descriptions=fabric.descriptions,
        unknown=evidence.unknown,
        unseen=evidence.unseen,
        corrections=corrected.corrections,
        roster=knowledge.listing.roster,
        placed_by=evidence.placed_by,
        cabled=fabric.cabled,
    )
    topology.reuse_places(old, changed)
    return Assembled(topology, columns)


def _nodes(previous: Assembled, now: Columns, remembered: set[str]) -> tuple[Mapping[str, Node], Collection[str]]:
    """The placed nodes, and the names of those that differ from the previous ones."""
    old, before = previous.topology.nodes, previous.columns
    if not before or before.verbatim != now.verbatim:
        others = {*missing(now.paths, now.identities), *missing(now.domains, now.identities)}
        nodes = _made([*now.identities, *sorted(others)], now, old, remembered)
        changed = differing(old, nodes) if old else ()
        return nodes if changed or not old else old, changed if old else nodes
    names = set(before.overridden ^ now.overridden)
    for table in ("identities", "paths", "domains", "labels"):
        names.update(differing(getattr(before, table), getattr(now, table)))
    made = _made(sorted(names), now, old, remembered)
    if not (changed := [name for name in sorted(names) if made.get(name) != old.get(name)]):
        return old, ()
    nodes = dict(old)
    for name in changed:
        if name in made:
            nodes[name] = made[name]
        else:
            del nodes[name]
    return nodes, changed


def _column(by_name: Mapping[str, T], names: list[str], default: T) -> Iterable[T]:
    """Providers mostly keep the inventory's order, and in a large table each look-up is a trip to main memory."""
    in_step = len(by_name) == len(names) and list(by_name) == names
    return by_name.values() if in_step else map(by_name.get, names, repeat(default))


def _made(names: list[str], columns: Columns, old: Mapping[str, Node], remembered: set[str]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    shared_labels: dict[tuple[int, Value], Mapping[str, str]] = {}
    identities: Mapping[str, Identity | None] = columns.identities
    verbatim, overridden = columns.verbatim, columns.overridden
    for name, identity, path, value, labels in zip(
        names,
        _column(identities, names, None),
        _column(columns.paths, names, ()),
        _column(columns.domains, names, ()),
        _column(columns.labels, names, _NO_LABELS),
        strict=True,
    ):
        if not path and not value:
            continue
        domain, sub_domain = (value[0], value[1] if len(value) > 1 else None) if value else (None, None)
        was = old.get(name) if not identity or name in remembered else None
        if was and not labels and (was.domain, was.sub_domain) == (domain, sub_domain):
            labels = was.labels
        elif value and (not verbatim or name in overridden):
            if (key := (id(labels), value)) not in shared_labels:
                own = {label: text for label, text in labels.items() if label != SUB_DOMAIN_LABEL}
                shared_labels[key] = own | dict(zip((DOMAIN_LABEL, SUB_DOMAIN_LABEL), value, strict=False))
            labels = shared_labels[key]
        known = identity or was or Identity(name, LOCAL_REGION)
        nodes[name] = Node(known.instance, known.region, path, domain, sub_domain, labels)
    return nodes


def _unplaced(
    names: Sequence[str], knowledge: Knowledge, corrected: Corrected, unknown: Unknown, old: Topology
) -> dict[str, Unplaced]:
    scopes, masked = knowledge.listing.scopes, cache(redact)
    inventories = [inventory for memory in knowledge.providers.values() if (inventory := memory.inventory)]
    failures = [
        (scope, known.failure.message)
        for scope in scopes
        for known in knowledge.providers[scope.provider].facets.values()
        if known.failure
    ]

    def reason_for(name: str) -> str:
        if (correction := corrected.corrections.get(name)) and correction.excluded:
            override = correction.overrides[0]
            return f"{override.name} excludes it" + (f": {override.why}" if override.why else "")
        if all(scope.nodes is not None and name not in scope.nodes for scope in scopes):
            return "no provider covers it; add it to the nodes or nodeSelector of one, or exclude it"
        # Guarantee 10: the provider's own reason is passed on.
        reasons = [corrected.facets[kind].reasons.get(name) for kind in FACETS]
        reasons += [message for scope, message in failures if scope.nodes is None or name in scope.nodes]
        is_unknown = name in unknown.paths or name in unknown.domains
        return (
            masked("; ".join(dict.fromkeys(filter(None, reasons)))) or (is_unknown and unknown.explain()) or NO_REASON
        )

    unplaced = {}
    for name in names:
        identity = knowledge.identities.get(name)
        skipped = None if identity else next((one.skipped[name] for one in inventories if name in one.skipped), None)
        known = identity or old.nodes.get(name) or old.unplaced.get(name) or Identity("", "")
        unplaced[name] = skipped or Unplaced(reason_for(name), known.instance, known.region)
    return unplaced
