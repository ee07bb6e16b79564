"""From what a cloud says of each instance to findings. Pure."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct

from pipeline.clients.http import BadRecords
from pipeline.errors import UpstreamError
from pipeline.model.facet import SwitchPath
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Identity
from pipeline.text import quoted

K = TypeVar("K", bound=Hashable)

# What APIs print for no value. Taken for a name, it would put every such instance in one domain.
_NO_VALUE = frozenset({"", "null", "none", "n/a", "<nil>"})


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
    bad: BadRecords | None = None,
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
            fault = bad.mentions.get(identity.instance) if bad and not record else None
            reasons[name] = fault or _reason(identity, record, advice)
    # An API leaves the path out while an instance stops or starts, so only trimming says for sure that there is none.
    answered = {name for name in reasons if name in records and _trim(records[name].path, 0)}
    fabric = Fabric(
        paths,
        _numbered(trimmed) if numbered else {},
        reasons,
        partial=bad.partial if bad else "",
        problems=bad.problems() if bad else (),
        answered=answered,
    )
    return Findings(fabric, _domains(records) if has_domains else None, no_topology=True)


def _domains(records: Mapping[str, Record]) -> Domains:
    domains = {name: record.domain for name, record in records.items() if record.domain and is_value(record.domain)}
    return Domains(domains, {name: part for name in domains if (part := records[name].sub_domain)}, is_nominal=True)


def is_value(text: str) -> bool:
    return text.strip().lower() not in _NO_VALUE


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


def listed_once(service: str, listed: Sequence[tuple[K, Record]], bad: BadRecords) -> dict[K, Record]:
    """For an API that lists each key once. One that comes twice may have pushed another off its page."""
    records: dict[K, Record] = {}
    for key, record in listed:
        if key in records:
            fault = f"{service} listed {quoted(record.instance)} twice, so its pages may also lack some"
            bad.add({"id": record.instance, "path": record.path}, "it is listed twice", is_shared=True)
            differing = Record(record.instance, reason=f"{service} lists it twice, in different places; remove one")
            records[key] = record if records[key] == record else differing
        else:
            records[key] = record
    if len(listed) >= 2 * len(records) > 0:
        raise UpstreamError(fault)
    return records


def first_of_each(records: Iterable[Record]) -> dict[str, Record]:
    by_instance: dict[str, Record] = {}
    for record in records:
        by_instance.setdefault(record.instance, record)
    return by_instance
