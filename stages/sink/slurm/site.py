"""What the `slurm` engine asks of the Slurm on this host before it renders."""

import os
import re
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from pipeline.clients.slurm import has_scontrol, ping, scontrol, show_nodes
from pipeline.clients.slurm_conf import read_slurm_conf
from pipeline.errors import TopocastError
from pipeline.model.topology import Topology
from pipeline.supervision import compute
from pipeline.text import one_line
from stages.sink.slurm.check import why_fatal
from stages.sink.slurm.controller import ASK_SECONDS
from stages.sink.slurm.params import LayoutParams
from stages.sink.slurm.version import Version, parse_version

_VERSION_SECONDS = 5.0


async def installed_version() -> Version | None:
    with suppress(TopocastError):
        return parse_version(await scontrol("--version", timeout=_VERSION_SECONDS)) if has_scontrol() else None
    return None


async def is_loadable(content: bytes | None, version: Version, file_name: str) -> bool:
    text, is_yaml = (content or b"").decode(errors="replace"), file_name.endswith(".yaml")
    return not await compute(lambda: why_fatal(text, version, is_yaml=is_yaml), size=text.count("\n"))


async def known_to_slurm(topology: Topology, existing: bytes | None, version: Version) -> Topology:
    """Without the nodes that Slurm does not have: before 25.05 they leave a block short, which is fatal."""
    try:
        known = await show_nodes(ASK_SECONDS) if has_scontrol() else {}
    except TopocastError:
        # A controller that is down is better off with its last file, unless it cannot start on that.
        if await ping() == "down" and await is_loadable(existing, version, "topology.conf"):
            raise
        return topology
    nodes = {name: node for name, node in topology.nodes.items() if name in known}
    return replace(topology, nodes=nodes) if known else topology


async def faults_in_folder(path: Path, params: LayoutParams) -> list[str]:
    """Neighbouring files that would make Slurm ignore ours, or read it with the wrong plugin."""
    if path.name != "topology.conf":
        return []
    if await anyio.to_thread.run_sync(os.path.exists, path.with_name("topology.yaml"), abandon_on_cancel=True):
        return [f"Slurm 25.05 and later ignore {path}, as there is a topology.yaml beside it; remove one of them"]
    with suppress(TopocastError):
        settings = await read_slurm_conf(path.with_name("slurm.conf"))
        chosen = re.findall(r"(?im)^[ \t]*TopologyPlugin[ \t]*=[ \t]*(?:topology/)?(\w+)", settings)
        if not chosen:
            return [f"slurm.conf has no TopologyPlugin, so Slurm ignores {path}; add TopologyPlugin={params.plugin}"]
        if f"topology/{chosen[-1].lower()}" != params.plugin:
            return [f"slurm.conf has TopologyPlugin=topology/{one_line(chosen[-1])}; this file needs {params.plugin}"]
    return []
