"""Provider `lldp-bm`: `lldpctl` on every node, through pdsh."""

import shlex
from collections.abc import Collection
from typing import Annotated

from pipeline.clients.pdsh import Reply, run_on_hosts
from pipeline.errors import UpstreamError
from pipeline.formats.marks import CONFIG_ONLY
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute
from stages.discovery.providers.fabrics.lldp.neighbours import QUERY_SECONDS, Neighbour, parse_neighbours, query
from stages.discovery.providers.fabrics.lldp.selection import LldpParams, Selection


class BareMetalParams(LldpParams, frozen=True):
    socket: Annotated[str, CONFIG_ONLY] = ""
    sudo: Annotated[bool, CONFIG_ONLY] = False


class BareMetalProvider(Provider[BareMetalParams]):
    def __init__(self, params: BareMetalParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._selection = Selection(params)

    def offered_facets(self) -> Collection[FacetName]:
        return [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        command = shlex.join([*(["sudo"] if self.params.sudo else []), *query(self.params.socket)])
        replies = await run_on_hosts(inventory.names, command, timeout=QUERY_SECONDS)

        def read() -> Findings:
            return self._selection.findings({node: _neighbours(reply) for node, reply in replies.items()}, inventory)

        # A node's answer is about as much work as ten nodes elsewhere.
        return await compute(read, size=10 * len(replies))


def _neighbours(reply: Reply) -> list[Neighbour] | str:
    if not reply.answered:
        return f"lldpctl gave no answer: {reply.error or 'it printed nothing'}"
    try:
        return parse_neighbours(reply.stdout)
    except UpstreamError as error:
        return str(error)
