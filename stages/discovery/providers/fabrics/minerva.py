"""Provider `minerva`: east-west cabling and NVLink racks from Minerva's topology export."""

from collections.abc import Sequence
from functools import partial

from msgspec import field

from pipeline.clients.http import Page, StaticAuth, all_pages, check_url
from pipeline.errors import UpstreamError
from pipeline.model.cabling import Cabling
from pipeline.model.findings import Domains, Findings
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import attempt, compute
from stages.discovery.providers.fabrics.devices import cabling_between, domains_of
from stages.discovery.providers.rest import TLS_PARAMS, KeyCredentials, RestParams, Wire, api_of, credentials_of

_MAX_PAGE_SIZE = 500
_SWITCH_ROLES = ("leaf", "spine", "super_spine")


class MinervaParams(RestParams, frozen=True):
    api_url: str
    nvlink: bool = True

    def __post_init__(self) -> None:
        check_url(self.api_url, "apiUrl", https=True)


class _End(Wire, frozen=True):
    device: str | None = None


class _Record(Wire, frozen=True, rename="camel"):
    type: str
    name: str | None = None
    role: str | None = None
    rack: str | None = None
    neighbor_type: str | None = None
    source: _End | None = field(default=None, name="from")
    to: _End | None = None


class _Layer(Wire, frozen=True):
    records: list[_Record] | None = None


class _Export(Wire, frozen=True, rename="camel"):
    east_west: _Layer | None = None
    nvlink: _Layer | None = None
    next_cursor: str | None = None
    complete: bool | None = None


class MinervaProvider(Provider[MinervaParams]):
    endpoint_params = ("apiUrl", *TLS_PARAMS)

    def __init__(self, params: MinervaParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        key = credentials_of(context, KeyCredentials).api_key.strip()
        self._api = api_of(context, params, "Minerva", params.api_url).using(StaticAuth({"X-Api-Key": key}))

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        records = await self._export("east-west")
        fabric = await compute(lambda: _cabling(records), size=len(records))
        if not self.params.nvlink:
            return Findings(fabric)
        return Findings(fabric, await attempt(partial(self._domains, inventory), what="reading Minerva's NVLink layer"))

    async def _domains(self, inventory: Inventory) -> Domains:
        records = await self._export("nvlink")
        claims = [(record.name or "", record.rack or "") for record in records if record.type == "device"]
        return await compute(lambda: domains_of("Minerva", claims, inventory), size=len(claims))

    async def _export(self, layer: str) -> list[_Record]:
        body = {"layers": [layer], "deviceLimit": min(self.context.page_size or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE)}

        async def fetch(cursor: str) -> Page[_Record]:
            page = await self._api.post(
                "v2/export-topology", _Export, json=body | {"cursor": cursor} if cursor else body
            )
            if not page.complete and not page.next_cursor:
                raise UpstreamError(f"Minerva's export of the {layer} layer ends before it is complete")
            part = page.nvlink if layer == "nvlink" else page.east_west
            return Page((part and part.records) or [], None if page.complete else page.next_cursor)

        return await all_pages("Minerva", fetch)


def _cabling(records: Sequence[_Record]) -> Cabling:
    roles = {record.name: record.role for record in records if record.type == "device" and record.name}
    ends = (
        (record.source.device or "", record.to.device or "")
        for record in records
        if record.type == "neighbor" and record.neighbor_type == "layer2" and record.source and record.to
    )
    # Either end may report a cable, or both. One between two leaves or two spines makes no tier.
    cables = {(min(one, other), max(one, other)) for one, other in ends if roles.get(one) != roles.get(other)}
    hosts = {name: name for name, role in roles.items() if role == "server"}
    switches = {name: name for name, role in roles.items() if role in _SWITCH_ROLES}
    return cabling_between("Minerva", hosts, switches, sorted(cables))
