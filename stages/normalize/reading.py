"""One provider's answer as facets that hold only the nodes it speaks for."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from pipeline.errors import Failure, TopocastError
from pipeline.mappings import missing, without
from pipeline.model.cabling import Cabling
from pipeline.model.facet import DOMAINS, FABRIC, Facet, FacetName, Value
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Inventory
from pipeline.model.problems import Problem
from pipeline.runtime.messages import Answer, Reading
from pipeline.secrets import redact
from stages.normalize.forest import as_forest


def reading_of(answer: Answer) -> Reading:
    findings, scope, given = answer.findings, answer.scope, answer.inventory
    if isinstance(findings, Failure) and not findings.is_empty_answer:
        return Reading(answer.started, dict.fromkeys(scope.facets, findings), given, answer.roster)
    if isinstance(findings, Failure):
        return replace(reading_of(replace(answer, findings=Findings.nothing(scope.facets))), if_empty=findings)
    _check_types(findings)
    verbatim = findings.verbatim and scope.is_lone
    inventory = (findings.inventory if verbatim else None) or given or findings.inventory or Inventory()
    requested = None
    if given and inventory is not given:
        requested = frozenset(identity.instance for identity in given.members.values())
    elif not given and scope.nodes is not None:
        inventory = inventory.limited_to(scope.nodes)
    if corrected := {name: identity for name, identity in findings.identities.items() if name in inventory.members}:
        inventory = replace(inventory, members={**inventory.members, **corrected})
    return Reading(
        answer.started,
        _facets(findings, inventory, scope.facets, scope.provider),
        inventory,
        answer.roster,
        findings.labels,
        no_topology=findings.no_topology,
        verbatim=verbatim,
        requested=requested,
        # A simulator has its own list too, but stands for a cloud.
        from_file=findings.verbatim or (findings.inventory is not None and not findings.no_topology),
    )


def _facets(
    findings: Findings, inventory: Inventory, wanted: Collection[FacetName], provider: str
) -> dict[FacetName, Facet | Failure]:
    fabric, domains = findings.fabric, findings.domains
    if isinstance(fabric, Cabling) and FABRIC in wanted:
        from stages.normalize.tiers import build_tiers

        fabric = build_tiers(fabric, inventory.names)
    elif isinstance(fabric, Fabric):
        fabric = as_forest(fabric)
    common = Facet(silent=findings.silent.union(inventory.skipped), excluded=frozenset(findings.excluded))
    facets: dict[FacetName, Facet | Failure] = {}
    if isinstance(fabric, Fabric):
        facets[FABRIC] = replace(
            _facet(common, fabric, fabric.paths, inventory),
            answered=fabric.answered,
            provisional=fabric.provisional,
            switch_names=fabric.switch_names,
            groups=fabric.groups,
            links=fabric.links,
            descriptions=fabric.descriptions,
            cabled=(replace(fabric.cabled, provider=provider),) if fabric.cabled else (),
        )
    elif isinstance(fabric, Failure):
        facets[FABRIC] = fabric
    if isinstance(domains, Domains):
        answered = domains.answered
        if answered is None:
            answered = without(fabric.paths if isinstance(fabric, Fabric) else inventory.members, common.silent)
        facets[DOMAINS] = replace(_facet(common, domains, _domain_values(domains), inventory), answered=answered)
    elif domains:
        facets[DOMAINS] = domains
    return {name: facet for name, facet in facets.items() if name in wanted}


def _facet(common: Facet, found: Fabric | Domains, values: Mapping[str, Value], inventory: Inventory) -> Facet:
    if not all(values.values()):
        values = {name: value for name, value in values.items() if value}
    return replace(
        common,
        values=without(values, missing(values, inventory.members)),
        reasons=found.reasons,
        problems=found.problems,
        partial=redact(found.partial),
    )


def _domain_values(found: Domains) -> dict[str, Value]:
    shared = {domain: (domain,) if domain else () for domain in set(found.domains.values())}
    values: dict[str, Value] = dict(zip(found.domains, map(shared.__getitem__, found.domains.values()), strict=True))
    return values | {name: (*values[name], sub) for name, sub in found.sub_domains.items() if sub and values.get(name)}


def _check_types(findings: Findings) -> None:
    """A plugin's mistake must fail its own batch here, and not a later stage or a sink."""
    fabric, domains = findings.fabric, findings.domains
    _require("Findings.fabric", [fabric], Fabric | Cabling | Failure | None)
    _require("Findings.domains", [domains], Domains | Failure | None)
    _require("Findings.inventory", [findings.inventory], Inventory | None)
    if isinstance(fabric, Fabric):
        _require("a path in Fabric.paths", fabric.paths.values(), tuple)
        _require("a switch in Fabric.paths", set[str]().union(*set(fabric.paths.values())), str)
        _require("a name in Fabric.switch_names", fabric.switch_names.values(), str)
    if isinstance(domains, Domains):
        for table in (domains.domains, domains.sub_domains):
            _require("a name in Domains", table.values(), str | None)
    for facet in (fabric, domains):
        if isinstance(facet, Fabric | Cabling | Domains):
            _require("a reason", facet.reasons.values(), str)
            _require("a problem", facet.problems, Problem)


def _require(what: str, values: Collection[object], wanted: object) -> None:
    for found in set(map(type, values)):
        if not issubclass(found, wanted):  # type: ignore[arg-type]
            raise TopocastError(f"the provider gave {found.__name__} as {what}; that is a bug in it", transient=False)
