"""What the `slurm` engine asks of the Slurm on this host before it renders."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from pipeline.clients.files import read_file
from pipeline.clients.slurm import has_scontrol, parse_partition, ping, scontrol, show_nodes
from pipeline.clients.slurm_conf import read_includes
from pipeline.errors import TopocastError
from pipeline.model.hostlist import compress, expand
from pipeline.model.topology import Topology, is_host_name
from pipeline.supervision import compute
from pipeline.text import one_line
from stages.sink.slurm.check import why_fatal
from stages.sink.slurm.params import LayoutParams
from stages.sink.slurm.version import Version, parse_version

_MAX_SLURM_CONF_BYTES = 32 << 20
POLL_SECONDS = 10.0
# On a large or busy controller, at most a twentieth of the time goes to our polls.
_REST_FACTOR = 19


class SlurmNodes:
    """The nodes that Slurm has, as they were last seen."""

    def __init__(self) -> None:
        # Each node's partitions. `None` until scontrol has answered.
        self.partitions: Mapping[str, str] | None = None
        # The same as host lists by partitions, which is short enough to save.
        self.saved: Mapping[str, str] | None = None
        self.drained = frozenset[str]()
        self.error = ""

    async def refresh(self, saved: Mapping[str, str] | None) -> None:
        """If scontrol fails, the last list stays, or after a restart the `saved` one."""
        self.error = ""
        if not has_scontrol():
            self.partitions = self.saved = None
            return
        try:
            partitions, self.drained = await _ask_for_nodes()
        except TopocastError as error:
            self.error = str(error)
            if self.partitions is None and saved is not None:
                self.partitions = {host: names for names, hosts in saved.items() for host in expand(hosts)}
                self.saved = saved
            return
        if partitions != self.partitions:
            grouped: defaultdict[str, list[str]] = defaultdict(list)
            for host, names in partitions.items():
                grouped[names].append(host)
            self.partitions, self.saved = partitions, {names: compress(hosts) for names, hosts in grouped.items()}

    async def watch(self, is_needed: Callable[[], bool], notify: Callable[[], None]) -> None:
        took = 0.0
        while True:
            await anyio.sleep(max(POLL_SECONDS, took * _REST_FACTOR))
            started = anyio.current_time()
            if has_scontrol() and (self.error or is_needed()):
                with suppress(TopocastError):
                    if await _ask_for_nodes() != (self.partitions, self.drained) or self.error:
                        notify()
            took = min(anyio.current_time() - started, 15)


async def _ask_for_nodes() -> tuple[dict[str, str], frozenset[str]]:
    if not (nodes := await show_nodes()):
        raise TopocastError("scontrol show nodes lists no node")
    partitions = {name: node.partitions for name, node in nodes.items() if is_host_name(name)}
    return partitions, frozenset(name for name, node in nodes.items() if node.unhealthy)


async def installed_version() -> Version | None:
    with suppress(TopocastError):
        return parse_version(await scontrol("--version")) if has_scontrol() else None
    return None


async def partition_members(params: LayoutParams) -> dict[str, list[str]]:
    asked = {name: entry.partition for name, entry in params.topologies.items() if entry.asks_partition}
    nodes = {
        partition: parse_partition(await scontrol("show", "partition", partition), partition)
        for partition in sorted(set(asked.values()))
    }
    return {name: nodes[partition] for name, partition in asked.items()}


async def is_loadable(content: bytes | None, version: Version, file_name: str) -> bool:
    text, is_yaml = (content or b"").decode(errors="replace"), file_name.endswith(".yaml")
    return not await compute(lambda: why_fatal(text, version, is_yaml=is_yaml), size=text.count("\n"))


async def known_to_slurm(topology: Topology, existing: bytes | None, version: Version) -> Topology:
    """Without the nodes that Slurm does not have: before 25.05 they leave a block short, which is fatal."""
    try:
        known = await show_nodes() if has_scontrol() else {}
    except TopocastError:
        # A controller that is down is better off with its last file, unless it cannot start on that.
        if await ping() == "down" and await is_loadable(existing, version, "topology.conf"):
            raise
        return topology
    nodes = {name: node for name, node in topology.nodes.items() if name in known}
    return replace(topology, nodes=nodes) if known else topology


async def warnings_about_folder(path: Path, params: LayoutParams) -> list[str]:
    """Neighbouring files that would make Slurm ignore ours, or read it with the wrong plugin."""
    if path.name != "topology.conf":
        return []
    if await anyio.to_thread.run_sync(os.path.exists, path.with_name("topology.yaml"), abandon_on_cancel=True):
        return [f"Slurm 25.05 and later ignore {path}, as there is a topology.yaml beside it"]
    with suppress(TopocastError):
        conf = path.with_name("slurm.conf")
        settings = await read_includes(await read_file(conf, _MAX_SLURM_CONF_BYTES), conf)
        chosen = re.findall(r"(?im)^[ \t]*TopologyPlugin[ \t]*=[ \t]*(?:topology/)?(\w+)", settings.decode())
        if chosen and f"topology/{chosen[-1].lower()}" != params.plugin:
            return [f"slurm.conf has TopologyPlugin=topology/{one_line(chosen[-1])}; this file needs {params.plugin}"]
    return []
