"""One provider's answer as facets that hold only the nodes it speaks for."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from pipeline.errors import Failure, TopocastError
from pipeline.mappings import missing, without
from pipeline.model.cabling import Cabling
from pipeline.model.facet import DOMAINS, FABRIC, Facet, FacetName, Value
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Inventory
from pipeline.model.observation import Observation
from pipeline.model.problems import Problem
from pipeline.runtime.messages import Answer, Reading
from pipeline.secrets import redact
from stages.normalize.forest import as_forest


def reading_of(answer: Answer) -> Reading:
    findings, scope, given = answer.findings, answer.scope, answer.inventory
    if isinstance(findings, Failure) and not findings.is_empty_answer:
        return Reading(answer.started, dict.fromkeys(scope.facets, Observation(failure=findings)), given, answer.roster)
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
        _observations(answer, findings, inventory),
        inventory,
        answer.roster,
        findings.labels,
        no_topology=findings.no_topology,
        verbatim=verbatim,
        requested=requested,
        # A simulator has its own list too, but stands for a cloud.
        from_file=findings.verbatim or (findings.inventory is not None and not findings.no_topology),
    )


def _observations(answer: Answer, findings: Findings, inventory: Inventory) -> dict[FacetName, Observation]:
    fabric, domains, scope = findings.fabric, findings.domains, answer.scope
    if isinstance(fabric, Cabling) and FABRIC in scope.facets:
        from stages.normalize.tiers import build_tiers

        fabric = build_tiers(fabric, inventory.names, inventory.with_gpus)
    elif isinstance(fabric, Fabric):
        fabric = as_forest(fabric)
    common = Observation(
        silent=findings.silent.union(inventory.skipped),
        excluded=frozenset(findings.excluded),
        down=answer.roster.down if answer.roster else frozenset(),
        at=answer.at,
    )
    seen: dict[FacetName, Observation] = {}
    if isinstance(fabric, Fabric):
        paths = _of_members(fabric.paths, inventory)
        seen[FABRIC] = replace(
            _with_notes(common, fabric),
            facet=Facet(paths, fabric.switch_names, fabric.groups, fabric.links, fabric.descriptions),
            answered=fabric.answered,
            provisional=fabric.provisional,
            aliases=fabric.aliases,
            cabled=(replace(fabric.cabled, provider=scope.provider),) if fabric.cabled else (),
        )
    elif isinstance(fabric, Failure):
        seen[FABRIC] = Observation(failure=fabric)
    if isinstance(domains, Domains) and domains.failure:
        seen[DOMAINS] = Observation(failure=domains.failure, unhealthy=domains.unhealthy)
    elif isinstance(domains, Domains):
        if domains.answered is None:
            domains = _as_far_as_seen(domains, fabric if isinstance(fabric, Fabric) else None, inventory, common.silent)
        values = _of_members(_domain_values(domains), inventory)
        seen[DOMAINS] = replace(
            _with_notes(common, domains),
            facet=Facet(values),
            answered=domains.answered or (),
            unhealthy=domains.unhealthy,
            is_nominal=domains.is_nominal,
        )
    elif domains:
        seen[DOMAINS] = Observation(failure=domains)
    return {kind: one for kind, one in seen.items() if kind in scope.facets}


def _as_far_as_seen(domains: Domains, fabric: Fabric | None, inventory: Inventory, silent: frozenset[str]) -> Domains:
    """Domains that come with the fabric, and do not say whom they cover, have the same gaps."""
    if not fabric:
        return replace(domains, answered=without(inventory.members, silent))
    return replace(domains, answered=without(fabric.paths, silent), partial=domains.partial or fabric.partial)


def _with_notes(common: Observation, found: Fabric | Domains) -> Observation:
    return replace(common, reasons=found.reasons, problems=found.problems, partial=redact(found.partial))


def _of_members(values: Mapping[str, Value], inventory: Inventory) -> Mapping[str, Value]:
    if not all(values.values()):
        values = {name: value for name, value in values.items() if value}
    return without(values, missing(values, inventory.members))


def _domain_values(found: Domains) -> dict[str, Value]:
    shared = {domain: (domain,) if domain else () for domain in set(found.domains.values())}
    values: dict[str, Value] = dict(zip(found.domains, map(shared.__getitem__, found.domains.values()), strict=True))
    values |= {name: (*values[name], sub) for name, sub in found.sub_domains.items() if sub and values.get(name)}
    return values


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
