"""What slurmctld says of its nodes, its partitions and the topologies that it holds."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import anyio
from msgspec import Struct

from pipeline.clients.slurm import (
    SlurmNode,
    has_scontrol,
    is_timeout,
    parse_partition,
    scontrol,
    show_config,
    show_nodes,
    show_partitions,
    show_topology,
)
from pipeline.errors import TopocastError
from pipeline.formats.slurm_topology import Section, default_of
from pipeline.model.hostlist import compress, expand
from pipeline.model.topology import is_host_name
from pipeline.model.workload import Partition
from stages.sink.slurm.errors import NotToldError
from stages.sink.slurm.staging import Staged, staged

T = TypeVar("T")

# A file is written whether or not slurmctld answers, so it is not waited for long.
ASK_SECONDS = 15.0
POLL_SECONDS = 10.0
# On a large or busy controller, at most a twentieth of the time goes to our polls.
REST_FACTOR = 19


class Nodes(Struct, frozen=True):
    # Each node's partitions, parted by commas.
    partitions: Mapping[str, str]
    drained: frozenset[str] = frozenset()
    with_gpus: frozenset[str] = frozenset()
    # The blocks and switches that nodes name.
    named_units: frozenset[str] = frozenset()

    @classmethod
    def of(cls, nodes: Mapping[str, SlurmNode]) -> "Nodes":
        units = (unit for node in nodes.values() if node.own_topology for unit in node.own_topology.split(","))
        return cls(
            {name: node.partitions for name, node in nodes.items() if is_host_name(name)},
            frozenset(name for name, node in nodes.items() if node.unhealthy),
            frozenset(name for name, node in nodes.items() if node.has_gpus),
            frozenset(unit.rpartition(":")[2] for unit in units),
        )

    @classmethod
    def restored(cls, saved: Mapping[str, str], units: Sequence[str]) -> "Nodes":
        return cls(
            {host: names for names, hosts in saved.items() for host in expand(hosts)}, named_units=frozenset(units)
        )

    def saved(self) -> dict[str, str]:
        """Host lists by partitions, which is short."""
        grouped: defaultdict[str, list[str]] = defaultdict(list)
        for host, names in self.partitions.items():
            grouped[names].append(host)
        return {names: compress(hosts) for names, hosts in grouped.items()}


class Controller:
    """Each answer stays until there is a newer one."""

    def __init__(self) -> None:
        self.nodes: Nodes | None = None
        self.saved_nodes: Mapping[str, str] | None = None
        self.partitions: Mapping[str, Partition] = {}
        # Why its nodes are not known afresh. Nothing else is asked then.
        self.error = ""
        # Why its partitions or its topologies are not.
        self.partitions_error = self.topology_error = ""
        # By name, each topology that was asked for. `None` if they could not be read.
        self.held: Mapping[str, Section] | None = None
        # What a reconfigure would change besides the topology, as far as that was asked.
        self.staged: Staged | None = None
        self._conf: Path | None = None
        self._asked: Mapping[str, str] = {}

    async def refresh(self, saved: Mapping[str, str] | None, named: Mapping[str, str], units: Sequence[str]) -> None:
        """If scontrol fails after a restart, the `saved` nodes are used, with the topologies and units they named."""
        self.error = self.partitions_error = ""
        if not has_scontrol():
            self.nodes, self.saved_nodes, self.partitions = None, None, {}
            return
        nodes, self.error = await _tried(_ask_for_nodes)
        nodes = nodes or self.nodes or (None if saved is None else Nodes.restored(saved, units))
        if nodes and (not self.nodes or nodes.partitions != self.nodes.partitions):
            self.saved_nodes = nodes.saved()
        self.nodes = nodes
        partitions, self.partitions_error = (None, "") if self.error else await _tried(_ask_for_partitions)
        if not partitions:
            named = {name: one.topology for name, one in self.partitions.items()} or named
            members: defaultdict[str, set[str]] = defaultdict(set)
            for host, names in nodes.partitions.items() if nodes else ():
                for name in filter(None, names.split(",")):
                    members[name].add(host)
            partitions = {name: Partition(frozenset(hosts), named.get(name, "")) for name, hosts in members.items()}
        self.partitions = partitions

    async def members(self, partition: str) -> Sequence[str]:
        if known := self.partitions.get(partition):
            return list(known.nodes)
        if self.error:
            raise TopocastError(self.error)
        return parse_partition(await scontrol("show", "partition", partition, timeout=ASK_SECONDS), partition)

    async def read(self, sections: Sequence[Section], own: Container[str]) -> None:
        self._asked = topologies_to_ask(sections, own)
        is_silent = self.error or not has_scontrol()
        self.held, self.topology_error = (None, "") if is_silent else await _tried(self._ask_for_topologies)
        # An empty answer means a flat topology only from a controller that answers other questions.
        if self.partitions_error and self.held and not any(one.switches or one.blocks for one in self.held.values()):
            self.held = None

    async def config(self, conf: Path | None, timeout: float | None = None) -> Mapping[str, str]:
        """Raises if a controller that is slow, or has just answered, does not: a staged change would go unseen."""
        self._conf, self.staged = conf, None
        try:
            config = await show_config(timeout or ASK_SECONDS)
            self.staged = await staged(config, conf, timeout or ASK_SECONDS)
        except TopocastError as error:
            if self.held or is_timeout(error):
                message = f"Slurm is not reconfigured while its slurm.conf cannot be checked: {error}"
                raise NotToldError(message) from error
            return {}
        return config

    async def watch(self, needs_nodes: Callable[[], bool], notify: Callable[[], None]) -> None:
        took = 0.0
        while True:
            await anyio.sleep(max(POLL_SECONDS, took * REST_FACTOR))
            started = anyio.current_time()
            with suppress(TopocastError):
                if has_scontrol() and await self._has_changed(needs_nodes=needs_nodes()):
                    notify()
            took = min(anyio.current_time() - started, ASK_SECONDS)

    async def _has_changed(self, *, needs_nodes: bool) -> bool:
        if (self.error or needs_nodes) and (await _ask_for_nodes() != self.nodes or self.error):
            return True
        if self.staged and self.staged != await staged(await show_config(ASK_SECONDS), self._conf, ASK_SECONDS):
            return True
        held, _ = await _tried(self._ask_for_topologies)
        return bool(self.nodes) and (await _ask_for_partitions() != self.partitions or held != self.held)

    async def _ask_for_topologies(self) -> dict[str, Section]:
        return {key: await show_topology(name, ASK_SECONDS) for key, name in self._asked.items()}


def topologies_to_ask(sections: Sequence[Section], own: Container[str]) -> dict[str, str]:
    """By key, the name to ask for. Slurm's default has the empty name, since another may have that role.

    Only Slurm knows the members of others' topologies, which may come from features or from the nodes' own lines.
    """
    default = default_of(sections)
    asked = {one.name: one.name for one in sections if one.name in own or one.switches or one.blocks}
    return asked if default.other else asked | {default.name if default.name in own else "": ""}


async def _tried(ask: Callable[[], Awaitable[T]]) -> tuple[T | None, str]:
    try:
        return await ask(), ""
    except TopocastError as error:
        return None, str(error)


async def _ask_for_nodes() -> Nodes:
    if not (nodes := await show_nodes(ASK_SECONDS)):
        raise TopocastError("scontrol show nodes lists no node")
    return Nodes.of(nodes)


async def _ask_for_partitions() -> dict[str, Partition]:
    if not (partitions := await show_partitions(ASK_SECONDS)):
        raise TopocastError("scontrol show partition lists no partition")
    return partitions
