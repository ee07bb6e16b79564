"""Oracle Cloud without credentials: each Slurm node's metadata service says where it is."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from pipeline.errors import TopocastError
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider
from pipeline.supervision import compute
from stages.discovery.providers.clouds.base import MetadataParams
from stages.discovery.providers.clouds.hosts import documents_or_reason, sweep
from stages.discovery.providers.clouds.oci import OciProvider
from stages.discovery.providers.records import Record, findings_of

_SERVICE = replace(OciProvider.metadata, paths=("/host/rdmaTopologyData",))
_ADVICE = "only hosts on dedicated capacity have RDMA topology data"
_CURL_HTTP_ERROR = 22


class _Place(Struct, frozen=True):
    local_block: str | None = field(name="customerLocalBlock", default=None)
    network_block: str | None = field(name="customerNetworkBlock", default=None)
    island: str | None = field(name="customerHPCIslandId", default=None)
    fabric: str | None = field(name="customerGpuMemoryFabric", default=None)


class OciImdsProvider(Provider[MetadataParams]):
    operator_params = ("imdsUrl",)

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        members, service = inventory.members, _SERVICE.at(self.params.imds_url)
        replies = await sweep(inventory.names, service)
        answers = {name: documents_or_reason(reply, service) for name, reply in replies.items()}
        if replies and all(reply.error and reply.code != _CURL_HTTP_ERROR for reply in replies.values()):
            raise TopocastError(f"no node could be asked. {min(answers)}: {answers[min(answers)]}")
        return await compute(lambda: self._findings(inventory, answers), size=len(members))

    def _findings(self, inventory: Inventory, answers: Mapping[str, Sequence[str] | str]) -> Findings:
        records = {name: _record(name, answer) for name, answer in answers.items()}
        findings = findings_of(
            inventory.members,
            records,
            trim_tiers=self.params.trim_tiers,
            advice=_ADVICE,
            has_domains=True,
            numbered=True,
        )
        return replace(findings, silent=frozenset(name for name, record in records.items() if record.reason))


def _record(name: str, answer: Sequence[str] | str) -> Record:
    """One with a reason stands for a node that gave no answer, and keeps its last place."""
    if isinstance(answer, str):
        return Record(name, reason=f"{answer}; {_ADVICE}")
    try:
        place = msgspec.json.decode(answer[0], type=_Place)
    except msgspec.DecodeError:
        return Record(name, reason=f"its metadata service answered with something other than a topology; {_ADVICE}")
    return Record(name, (place.local_block or "", place.network_block or "", place.island or ""), place.fabric)
