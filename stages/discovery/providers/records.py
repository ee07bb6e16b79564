"""From what a cloud says of each instance to findings. Pure."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct

from pipeline.model.facet import SwitchPath
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Identity
from pipeline.text import quoted


class Record(Struct, frozen=True, gc=False):
    """One instance. `path` is closest first, and blank tiers in it are skipped."""

    instance: str
    path: SwitchPath = ()
    domain: str | None = None
    sub_domain: str | None = None
    # Why it has no path and what to do, where the provider knows better than the general advice.
    reason: str = ""


def findings_of(
    members: Mapping[str, Identity],
    records: Mapping[str, Record],
    *,
    trim_tiers: int,
    advice: str,
    has_domains: bool,
    numbered: bool,
) -> Findings:
    """`records` are by node name. `advice` tells which instances have a topology at all."""
    paths: dict[str, SwitchPath] = {}
    reasons: dict[str, str] = {}
    trimmed = {path: _trim(path, trim_tiers) for path in {record.path for record in records.values()}}
    for name, identity in members.items():
        record = records.get(name)
        if record and trimmed[record.path]:
            paths[name] = trimmed[record.path]
        else:
            reasons[name] = _reason(identity, record, advice)
    domains = {name: record.domain for name, record in records.items() if record.domain and record.domain.strip()}
    sub_domains = {name: part for name in domains if (part := records[name].sub_domain)}
    fabric = Fabric(paths, _numbered(trimmed) if numbered else {}, reasons)
    return Findings(fabric, Domains(domains, sub_domains) if has_domains else None, no_topology=True)


def _trim(path: SwitchPath, tiers: int) -> SwitchPath:
    return tuple(switch for switch in path[: max(len(path) - tiers, 0)] if switch.strip())


def _reason(identity: Identity, record: Record | None, advice: str) -> str:
    instance = f"instance {quoted(identity.instance, 120)}"
    if record is None:
        return f"the provider does not list {instance}; check the ID and the region {quoted(identity.region)}; {advice}"
    if _trim(record.path, 0):
        return "trimTiers leaves it no switch; lower trimTiers"
    return record.reason or f"the provider gives no switches for {instance}; {advice}"


def _numbered(trimmed: Mapping[SwitchPath, SwitchPath]) -> dict[str, str]:
    """`switch.TIER.NUMBER`, counting in the order of the IDs from the outermost tier inward."""
    names: dict[str, str] = {}
    counts: Counter[int] = Counter()
    for path in sorted(trimmed, key=lambda path: path[::-1]):
        for tier, switch in enumerate(trimmed[path], 1):
            if switch not in names:
                counts[tier] += 1
                names[switch] = f"switch.{tier}.{counts[tier]}"
    return names


def first_of_each(records: Iterable[Record]) -> dict[str, Record]:
    by_instance: dict[str, Record] = {}
    for record in records:
        by_instance.setdefault(record.instance, record)
    return by_instance
