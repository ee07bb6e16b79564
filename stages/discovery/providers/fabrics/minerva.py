"""Provider `minerva`: east-west cabling and NVLink racks from Minerva's topology export."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from pipeline.clients.http import BadRecords, Entry, Page, StaticAuth, all_pages, check_url
from pipeline.errors import UpstreamError
from pipeline.formats.marks import ADDRESS, CHOOSES_DATA
from pipeline.model.cabling import Cabling
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, FacetName
from pipeline.model.findings import Domains, Findings
from pipeline.model.host_names import match_names
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import attempt, compute
from stages.discovery.providers.fabrics.devices import Link, cabling_between, domains_of
from stages.discovery.providers.rest import KeyCredentials, RestParams, Wire, api_of, credentials_of

_MAX_PAGE_SIZE = 500
_SWITCH_ROLES = ("leaf", "spine", "super_spine")
_NO_ROLE = (None, "", "unknown")


class MinervaParams(RestParams, frozen=True):
    api_url: Annotated[str, ADDRESS]
    nvlink: Annotated[bool, CHOOSES_DATA] = True

    def __post_init__(self) -> None:
        check_url(self.api_url, "apiUrl", https=True)


class _End(Wire, frozen=True):
    device: str | None = None


class _Child(Entry, frozen=True):
    name: str | None = None


class _Record(Entry, frozen=True, rename="camel"):
    type: str
    name: str | None = None
    role: str | None = None
    fabric_type: str | None = None
    rack: str | None = None
    parent: str | None = None
    children: list[_Child] | None = None
    neighbor_type: str | None = None
    source: _End | None = field(default=None, name="from")
    to: _End | None = None


class _Layer(Wire, frozen=True):
    records: list[_Record] | None = None


class _Export(Wire, frozen=True, rename="camel"):
    east_west: _Layer | None = None
    nvlink: _Layer | None = None
    # An object, to be sent back as it came.
    next_cursor: Any = None
    complete: bool | None = None


class MinervaProvider(Provider[MinervaParams]):
    def __init__(self, params: MinervaParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        key = credentials_of(context, KeyCredentials).api_key.strip()
        self._api = api_of(context, params, "Minerva", params.api_url).using(StaticAuth({"X-Api-Key": key}))

    def offered_facets(self) -> Collection[FacetName]:
        return FACETS if self.params.nvlink else [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        fabric = await self._cabling(inventory) if FABRIC in self.context.facets else None
        if not self.params.nvlink or DOMAINS not in self.context.facets:
            return Findings(fabric)
        return Findings(fabric, await attempt(partial(self._domains, inventory), what="reading Minerva's NVLink layer"))

    async def _cabling(self, inventory: Inventory) -> Cabling:
        records = await self._export("east-west", bad := BadRecords("Minerva"))
        cabling = await compute(lambda: _cabling(records, inventory), size=len(records))
        return replace(cabling, problems=bad.problems())

    async def _domains(self, inventory: Inventory) -> Domains:
        records = await self._export("nvlink", bad := BadRecords("Minerva"))
        return await compute(lambda: domains_of("Minerva", _racks(records), inventory, bad), size=len(records))

    async def _export(self, layer: str, bad: BadRecords) -> list[_Record]:
        body = {"layers": [layer], "deviceLimit": min(self.context.page_size or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)}

        async def fetch(cursor: str) -> Page[_Record]:
            paged = body | {"cursor": msgspec.Raw(cursor)} if cursor else body
            page = await self._api.post("v2/export-topology", _Export, json=paged, bad=bad)
            if not page.complete and not page.next_cursor:
                raise UpstreamError(f"Minerva's export of the {layer} layer ends before it is complete")
            if not (part := page.nvlink if layer == "nvlink" else page.east_west):
                advice = "; without NVLink, set nvlink: false" if layer == "nvlink" else ""
                raise UpstreamError(f"Minerva's reply lacks the {layer} layer{advice}", transient=False)
            return Page(part.records or [], None if page.complete else msgspec.json.encode(page.next_cursor).decode())

        records = await all_pages("Minerva", fetch)
        bad.check(any_good=bool(records))
        return records


def _cabling(records: Sequence[_Record], inventory: Inventory) -> Cabling:
    devices = [(record.name, record) for record in records if record.type == "device" and record.name]
    roles = {name: record.role for name, record in devices if record.role not in _NO_ROLE}
    front_end = {name for name, record in devices if record.fabric_type == "north-south"}
    ends = _neighbours(records)
    # A server may have no record of its own, or no role in it.
    roles |= dict.fromkeys(match_names(set[str]().union(*ends) - roles.keys(), inventory.names).nodes, "server")
    # Either end may report a cable, or both. One between two leaves or two spines makes no tier.
    pairs = {(min(one, other), max(one, other)) for one, other in ends if roles.get(one) != roles.get(other)}
    hosts = {name: name for name, role in roles.items() if role == "server"}
    switches = {name: name for name, role in roles.items() if role in _SWITCH_ROLES and name not in front_end}
    # A pair of devices stands for all the cables between them, so no single cable is known.
    return replace(cabling_between("Minerva", hosts, switches, [Link(*pair) for pair in sorted(pairs)]), cables=())


def _neighbours(records: Sequence[_Record]) -> set[tuple[str, str]]:
    return {
        (record.source.device or "", record.to.device or "")
        for record in records
        if record.type == "neighbor" and record.neighbor_type == "layer2" and record.source and record.to
    }


def _racks_by_name(records: Sequence[_Record]) -> dict[str, dict[str, set[str | None]]]:
    """The racks of each name, with their children. A name that racks share gets the parent's before it."""
    members: dict[tuple[str, str], set[str | None]] = {}
    for record in records:
        if record.type == "rack" and record.name:
            listed = (child.name for child in record.children or ())
            members.setdefault((record.parent or "", record.name), set()).update(listed)
    uses = Counter(name for _, name in members)
    namesakes: dict[str, dict[str, set[str | None]]] = {}
    for (parent, name), children in members.items():
        namesakes.setdefault(name, {})[f"{parent}.{name}" if parent and uses[name] > 1 else name] = children
    return namesakes


def _racks(records: Sequence[_Record]) -> list[tuple[str, str]]:
    """Each device with its rack, or with "" if it is in none."""
    namesakes = _racks_by_name(records)
    # A device's parent may also be a pod or a data centre.
    no_racks = {record.name for record in records if record.type not in ("rack", "gpu")} - namesakes.keys()
    claims = []
    for record in records:
        if record.type == "device" and record.name:
            rack = record.rack or (record.parent not in no_racks and record.parent) or ""
            candidates = namesakes.get(rack, {rack: set()})
            listing = [domain for domain, children in candidates.items() if record.name in children]
            claims += [(record.name, domain) for domain in listing or candidates]
    return claims
