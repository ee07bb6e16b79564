"""Zips the two published tables and the overrides into the one topology that sinks read. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import TypeVar

from msgspec.structs import replace

from pipeline.mappings import missing, only, updated, without
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, FacetName, Value
from pipeline.model.inventory import LOCAL_REGION, Identity
from pipeline.model.observation import Observation
from pipeline.model.overrides import Correction
from pipeline.model.topology import DOMAIN_LABEL, SUB_DOMAIN_LABEL, Node, Topology, Unknown, Unplaced
from pipeline.runtime.messages import Scope
from pipeline.secrets import redact
from stages.diff.intake import NO_REASON
from stages.diff.ledger import Columns, Ledger
from stages.diff.overrides import Corrected, apply_overrides, winners_of

T = TypeVar("T")

_NO_LABELS: Mapping[str, str] = {}


def assemble(ledger: Ledger, listed: Mapping[str, object], unknown: Mapping[FacetName, frozenset[str]]) -> Ledger:
    """`unknown` has the nodes whose provider has not answered."""
    old, listing, tables = ledger.topology, ledger.listing, ledger.tables
    winners = winners_of(listing.overrides, listed)
    found = Corrected({kind: tables[kind].published for kind in FACETS}, unknown)
    corrected = apply_overrides(listing.overrides, winners, found, listed)
    readings = list(only({**ledger.latest, **ledger.believed}, [scope.provider for scope in listing.scopes]).values())
    fabric, seen = corrected.facets[FABRIC], _believed(ledger)
    columns = Columns(
        ledger.identities,
        fabric.values,
        corrected.facets[DOMAINS].values,
        _first_wins([reading.labels for reading in readings if reading.labels]),
        verbatim=any(reading.verbatim for reading in readings),
        overridden=corrected.corrections,
    )
    unseen = {name: at for kind in FACETS for name, at in without(tables[kind].unseen, winners[kind]).items()}
    nodes = _nodes(ledger, columns, set(unseen).union(*corrected.unknown.values()))
    awaited = _unknown(ledger, corrected.unknown)
    unplaced = _unplaced(missing(listed, nodes), ledger, corrected.corrections, awaited)
    is_whole = len(ledger.believed) == len(listing.scopes)
    topology = Topology(
        nodes,
        old.unplaced if unplaced == old.unplaced else unplaced,
        fabric.switch_names,
        no_topology=any(reading.no_topology for reading in readings) or (old.no_topology and not is_whole),
        requested=readings[0].requested if readings else old.requested,
        groups=fabric.groups,
        links=fabric.links,
        problems=(*(problem for one in seen for problem in one.problems), *corrected.notes),
        descriptions=fabric.descriptions,
        unknown=awaited,
        unseen=unseen,
        corrections=corrected.corrections,
        roster=listing.roster,
        placed_by={kind: [(name, one.facet.values) for name, one in tables[kind].shares.items()] for kind in FACETS},
        cabled=tuple(cabled for one in seen for cabled in one.cabled),
        seen_domains=(*_believed(ledger, [DOMAINS]), *_only_sick(ledger)),
        pools=listing.pools,
    )
    topology.reuse_places(old)
    return replace(ledger, topology=topology, columns=columns)


def _believed(ledger: Ledger, kinds: Sequence[FacetName] = FACETS) -> list[Observation]:
    return [share.believed for kind in kinds for share in ledger.tables[kind].shares.values() if share.believed]


def _only_sick(ledger: Ledger) -> Iterable[Observation]:
    """An answer that failed because every GPU did still tells of their health."""
    latest = only(ledger.latest, ledger.tables[DOMAINS].shares).values()
    return (seen for one in latest if (seen := one.facets.get(DOMAINS)) and seen.failure and seen.unhealthy)


def _first_wins(tables: Sequence[Mapping[str, T]]) -> Mapping[str, T]:
    return tables[0] if len(tables) == 1 else {name: row for table in reversed(tables) for name, row in table.items()}


def _unknown(ledger: Ledger, names: Mapping[FacetName, frozenset[str]]) -> Unknown:
    awaited = {
        kind: tuple(name for name, share in ledger.tables[kind].shares.items() if not share.believed) for kind in FACETS
    }
    of_unlisted = frozenset(kind for kind in FACETS if awaited[kind] and not ledger.listing.roster)
    providers: dict[str, tuple[str, ...]] = {one: awaited[one] for one in FACETS if names[one] or one in of_unlisted}
    return Unknown(names[FABRIC], names[DOMAINS], of_unlisted, providers)


def _nodes(previous: Ledger, now: Columns, remembered: set[str]) -> Mapping[str, Node]:
    old, before = previous.topology.nodes, previous.columns
    if before:
        names = sorted(now.inputs().changed_since(before.inputs()))
    else:
        others = {*missing(now.paths, now.identities), *missing(now.domains, now.identities)}
        names = [*now.identities, *sorted(others)]
    made = make_nodes(names, now, old, remembered)
    return updated(old, dict.fromkeys(names if before else old) | made) if old else made


def _column(by_name: Mapping[str, T], names: list[str], default: T) -> Iterable[T]:
    """Providers mostly keep the inventory's order, and in a large table each look-up is a trip to main memory."""
    in_step = len(by_name) == len(names) and list(by_name) == names
    return by_name.values() if in_step else map(by_name.get, names, repeat(default))


def make_nodes(names: list[str], columns: Columns, old: Mapping[str, Node], remembered: set[str]) -> dict[str, Node]:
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


def _failures(ledger: Ledger) -> list[tuple[Scope, str]]:
    answers = (
        (scope, ledger.latest[scope.provider]) for scope in ledger.listing.scopes if scope.provider in ledger.latest
    )
    return [
        (scope, one.failure.message) for scope, reading in answers for one in reading.facets.values() if one.failure
    ]


def _unplaced(
    names: Sequence[str], ledger: Ledger, corrections: Mapping[str, Correction], unknown: Unknown
) -> dict[str, Unplaced]:
    scopes, old, masked, seen = ledger.listing.scopes, ledger.topology, cache(redact), _believed(ledger)
    skipped = _first_wins([one.skipped for scope in scopes if (one := ledger.inventory_of(scope.provider))])
    failures = _failures(ledger)

    def reason_for(name: str) -> str:
        if (correction := corrections.get(name)) and correction.excluded:
            return correction.exclusion()
        if not any(scope.covers(name) for scope in scopes):
            return "no provider covers it; add it to the nodes or nodeSelector of one, or exclude it"
        reasons = [*(one.reasons.get(name) for one in seen), *(why for scope, why in failures if scope.covers(name))]
        awaited = unknown.explain() if name in unknown.paths or name in unknown.domains else ""
        return masked("; ".join(dict.fromkeys(filter(None, reasons)))) or awaited or NO_REASON

    def unplaced(name: str) -> Unplaced:
        identity = ledger.identities.get(name)
        if not identity and name in skipped:
            return skipped[name]
        known = identity or old.nodes.get(name) or old.unplaced.get(name) or Identity("", "")
        return Unplaced(reason_for(name), known.instance, known.region)

    return {name: unplaced(name) for name in names}
