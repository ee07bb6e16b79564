"""Provider `infiniband-bm`: `ibnetdiscover` and `nvidia-smi` on the nodes, through pdsh."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pipeline.clients.command import run_command
from pipeline.clients.pdsh import run_on_host
from pipeline.errors import InputError, UpstreamError
from pipeline.formats.marks import CONFIG_ONLY
from pipeline.model.findings import Findings
from pipeline.model.host_names import Aliases
from pipeline.model.hostlist import expand
from pipeline.model.inventory import Inventory
from pipeline.model.topology import is_host_name
from pipeline.runtime.components import ProviderContext
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.live import LiveParams, LiveProvider, Output, Scanners
from stages.discovery.providers.nvlink.smi import domains_by_pdsh


class BareMetalParams(LiveParams, frozen=True):
    # Unset, the scan is local only if this host has ibnetdiscover and no pdsh.
    local: Annotated[bool | None, CONFIG_ONLY] = None
    scan_from: Annotated[str, CONFIG_ONLY] = ""
    sudo: Annotated[bool, CONFIG_ONLY] = True


class BareMetalProvider(LiveProvider[BareMetalParams]):
    def __init__(self, params: BareMetalParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        if params.accelerator.label or params.accelerator.compute_domain_cliques:
            raise InputError("accelerator: infiniband-bm cannot read Kubernetes; use the source nvidia-smi or none")
        if params.local and params.scan_from:
            raise InputError("local and scanFrom are both set; keep one")
        self._scan_from = [*dict.fromkeys(expand(params.scan_from))]
        for host in self._scan_from:
            if not is_host_name(host):
                raise InputError(f"scanFrom: {quoted(host)} is not a host name")

    async def discover(self, inventory: Inventory | None) -> Findings:
        if inventory and len({identity.region for identity in inventory.members.values()}) > 1:
            raise InputError("nodes: an InfiniBand cluster has one region; put all the nodes in one group")
        return await super().discover(inventory)

    async def scanners(self, inventory: Inventory) -> Scanners:
        local = self.params.local
        if local is None and not self._scan_from:
            local = not shutil.which("pdsh") and bool(shutil.which("ibnetdiscover"))
        if local:
            return Scanners(["localhost"], self._run_here)
        return Scanners(self._scan_from or [*inventory.members], partial(self._run_there, inventory.aliases))

    async def domains(self, inventory: Inventory) -> Findings:
        return await domains_by_pdsh(inventory)

    async def _run_here(self, _host: str, command: Sequence[str]) -> Output:
        sudo = ["sudo"] if self.params.sudo and os.geteuid() else []
        return Output.of(await run_command([*sudo, *command], timeout=self.params.scan_timeout))

    async def _run_there(self, aliases: Aliases, host: str, command: Sequence[str]) -> Output:
        line = " ".join(["sudo", *command] if self.params.sudo else command)
        reply = await run_on_host(host, line, timeout=self.params.scan_timeout, aliases=aliases)
        return Output(reply.stdout.encode(), reply.stderr, UpstreamError(reply.error) if reply.error else None)
