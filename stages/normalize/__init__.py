"""Stage 4: from what a provider saw to the one topology model. Pure."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import repeat
from typing import TypeVar

from anyio.abc import ObjectReceiveStream, ObjectSendStream

from pipeline.errors import Failure
from pipeline.model.cabling import Cabling
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Inventory
from pipeline.model.topology import DOMAIN_LABEL, SUB_DOMAIN_LABEL, Node, Topology, Unplaced
from pipeline.runtime.messages import Candidate, Facet, Observation
from pipeline.secrets import redact
from pipeline.supervision import attempt, compute
from pipeline.telemetry.stage import stage_span
from stages.normalize.forest import as_forest

T = TypeVar("T")

_UNKNOWN = "the provider knows nothing of it; check its name and instance ID, and that it is running"
_NO_LABELS: Mapping[str, str] = {}


async def normalize(inbox: ObjectReceiveStream[Observation], outbox: ObjectSendStream[Candidate]) -> None:
    async with inbox, outbox:
        async for observation in inbox:
            with stage_span("normalize", observation.run.span) as span:
                step = partial(compute, partial(candidate_of, observation), size=_size(observation))
                candidate = await attempt(step, what="normalize")
                if isinstance(candidate, Failure):
                    span.fail(candidate)
                    candidate = Candidate(observation.run, candidate)
            await outbox.send(candidate)
            # At 100,000 nodes these are worth freeing while we wait.
            del observation, step, candidate


def _size(observation: Observation) -> int:
    findings = observation.findings
    if isinstance(findings, Failure):
        return 0
    cables = sum(map(len, findings.fabric.hosts.values())) if isinstance(findings.fabric, Cabling) else 0
    return cables + sum(len(listed.members) for listed in (observation.inventory, findings.inventory) if listed)


def candidate_of(observation: Observation) -> Candidate:
    findings, given = observation.findings, observation.inventory
    if isinstance(findings, Failure):
        return Candidate(observation.run, findings, listed=given)
    inventory = (findings.inventory if findings.verbatim else None) or given or findings.inventory or Inventory()
    fabric = findings.fabric
    if isinstance(fabric, Cabling):
        from stages.normalize.tiers import build_tiers

        fabric = build_tiers(fabric, inventory.members.keys())
    elif isinstance(fabric, Fabric):
        fabric = as_forest(fabric)
    requested = None
    if given and inventory is not given:
        requested = frozenset(identity.instance for identity in given.members.values())
    return Candidate(
        observation.run,
        _topology(inventory, fabric, findings, requested),
        fabric=_facet(fabric),
        domains=_facet(findings.domains),
        listed=given if inventory is given else None,
        silent=(findings.silent | inventory.offline) - findings.excluded,
        # A simulator has its own list too, but stands for a cloud.
        from_file=findings.verbatim or (findings.inventory is not None and not findings.no_topology),
    )


def _facet(found: Fabric | Domains | Failure | None) -> Facet:
    if found is None:
        return Facet("unused")
    if isinstance(found, Failure):
        return Facet("failed", found)
    return Facet("partial", Failure(redact(found.partial))) if found.partial else Facet("complete")


def _column(by_name: Mapping[str, T], names: list[str], default: T) -> Iterable[T]:
    """Providers mostly keep the inventory's order, and in a large table each look-up is a trip to main memory."""
    return by_name.values() if list(by_name) == names else map(by_name.get, names, repeat(default))


def _topology(
    inventory: Inventory, found: Fabric | Failure | None, findings: Findings, requested: frozenset[str] | None
) -> Topology:
    fabric = found if isinstance(found, Fabric) else Fabric({})
    domains = findings.domains if isinstance(findings.domains, Domains) else Domains({})
    failed = next((facet.message for facet in (found, findings.domains) if isinstance(facet, Failure)), None)
    nodes: dict[str, Node] = {}
    unplaced = dict(inventory.skipped)
    shared_labels: dict[tuple[int, str, str | None], Mapping[str, str]] = {}
    corrected = {name: identity for name, identity in findings.identities.items() if name in inventory.members}
    members = {**inventory.members, **corrected} if corrected else inventory.members
    names = list(members)
    for name, identity, path, domain, sub_domain, labels in zip(
        names,
        members.values(),
        _column(fabric.paths, names, ()),
        _column(domains.domains, names, None),
        _column(domains.sub_domains, names, None),
        _column(findings.labels, names, _NO_LABELS),
        strict=True,
    ):
        if not path and not domain:
            reasons = "; ".join(filter(None, (fabric.reasons.get(name), domains.reasons.get(name), failed)))
            unplaced[name] = Unplaced(redact(reasons) or _UNKNOWN, identity.instance, identity.region)
            continue
        domain, sub_domain = (domain, sub_domain or None) if domain else (None, None)
        if domain and not findings.verbatim:
            if (key := (id(labels), domain, sub_domain)) not in shared_labels:
                more = {SUB_DOMAIN_LABEL: sub_domain} if sub_domain else {}
                shared_labels[key] = {**labels, DOMAIN_LABEL: domain, **more}
            labels = shared_labels[key]
        nodes[name] = Node(identity.instance, identity.region, path, domain, sub_domain, labels)
    return Topology(
        nodes,
        unplaced,
        switch_names=fabric.switch_names,
        no_topology=findings.no_topology,
        requested=requested,
        groups=fabric.groups,
        links=fabric.links,
        descriptions=fabric.descriptions,
        problems=(*fabric.problems, *domains.problems),
    )
