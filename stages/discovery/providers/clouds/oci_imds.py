"""Oracle Cloud without credentials: each Slurm node's metadata service says where it is."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from pipeline.clients.pdsh import Reply
from pipeline.errors import TopocastError
from pipeline.model.findings import Findings
from pipeline.model.host_names import NodeNames
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider
from pipeline.supervision import compute
from stages.discovery.providers.clouds.base import MetadataParams
from stages.discovery.providers.clouds.hosts import documents_or_reason, sweep
from stages.discovery.providers.clouds.oci import OciProvider
from stages.discovery.providers.records import Record, findings_of

_SERVICE = replace(OciProvider.metadata, paths=("/host/rdmaTopologyData",))
_HOST_SERVICE = replace(_SERVICE, paths=("/host",))
_ADVICE = "only bare metal hosts on dedicated capacity have topology data"
_CURL_HTTP_ERROR = 22


class _Place(Struct, frozen=True):
    local_block: str | None = field(name="customerLocalBlock", default=None)
    network_block: str | None = field(name="customerNetworkBlock", default=None)
    island: str | None = field(name="customerHPCIslandId", default=None)
    fabric: str | None = field(name="customerGpuMemoryFabric", default=None)


class _Host(Struct, frozen=True, rename="camel"):
    rack_id: str | None = None
    network_block_id: str | None = None
    rdma_topology_data: _Place | None = None


class OciImdsProvider(Provider[MetadataParams]):
    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        members, service = inventory.members, _SERVICE.at(self.params.imds_url)
        replies = await sweep(inventory.names, service)
        answers = {name: documents_or_reason(reply, service) for name, reply in replies.items()}
        if replies and all(reply.error and reply.code != _CURL_HTTP_ERROR for reply in replies.values()):
            raise TopocastError(f"no node could be asked. {min(answers)}: {answers[min(answers)]}")
        records = await compute(lambda: {name: _record(name, answers[name]) for name in members}, size=len(members))
        # Shapes with no RDMA data still know their rack and network block.
        lacking = NodeNames((name for name in members if _has_no_data(replies[name], records[name])), inventory.aliases)
        service = _HOST_SERVICE.at(self.params.imds_url)
        for name, reply in (await sweep(lacking, service)).items():
            if not _is_not_found(reply):
                records[name] = _record(name, documents_or_reason(reply, service), is_host=True)
        return await compute(lambda: self._findings(inventory, records), size=len(members))

    def _findings(self, inventory: Inventory, records: Mapping[str, Record]) -> Findings:
        findings = findings_of(
            inventory.members,
            records,
            trim_tiers=self.params.trim_tiers,
            advice=_ADVICE,
            has_domains=True,
            numbered=True,
        )
        return replace(findings, silent=frozenset(name for name, record in records.items() if record.reason))


def _is_not_found(reply: Reply) -> bool:
    return reply.code == _CURL_HTTP_ERROR and "404" in reply.error


def _has_no_data(reply: Reply, record: Record) -> bool:
    return _is_not_found(reply) or not (record.reason or record.domain or any(record.path))


def _record(name: str, answer: Sequence[str] | str, *, is_host: bool = False) -> Record:
    """One with a reason stands for a node that gave no answer, and keeps its last place."""
    if isinstance(answer, str):
        return Record(name, reason=f"{answer}; {_ADVICE}")
    try:
        if is_host:
            host = msgspec.json.decode(answer[0], type=_Host)
            rdma = host.rdma_topology_data
            place = rdma if rdma and rdma != _Place() else _Place(host.rack_id, host.network_block_id)
        else:
            place = msgspec.json.decode(answer[0] or "null", type=_Place | None) or _Place()
    except msgspec.DecodeError:
        return Record(name, reason=f"its metadata service answered with something other than a topology; {_ADVICE}")
    return Record(name, (place.local_block or "", place.network_block or "", place.island or ""), place.fabric)
