"""Whether Slurm would start a job now, by the topologies that slurmctld holds, and if not, why."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.slurm import show_partitions, show_topology
from pipeline.formats.slurm_topology import Section
from pipeline.model.hostlist import expand
from pipeline.model.workload import BUSY, NodeState, Partition, Pending
from pipeline.text import counted, one_line
from stages.sink.slurm.placement import BlockPlacer, Placer, placer
from topocast.reports.outline import host_list

# With any other of Slurm's reasons, a job is not even tried.
_WAS_TRIED = re.compile("^(None|Resources|Priority|BadConstraints|ReqNodeNotAvail|Nodes|$)|[Tt]opolog").search
_BLAMES_TOPOLOGY = re.compile("[Tt]opolog").search


class Wait(Struct, frozen=True, rename="camel"):
    """Why a job does not start now."""

    reason: str
    is_topology: bool = False


class SlurmView(Struct, frozen=True):
    partitions: Mapping[str, Partition]
    # By the name that partitions give it, each topology that slurmctld holds.
    topologies: Mapping[str, Section]
    # The nodes that count, which may be fewer than the partitions have.
    states: Mapping[str, NodeState]

    @classmethod
    async def ask(cls, states: Mapping[str, NodeState], named: Sequence[str]) -> "SlurmView":
        """With none `named`, a job goes to the default partition, or to any if that has none of the nodes."""
        found = {name: one for name, one in (await show_partitions()).items() if not one.nodes.isdisjoint(states)}
        chosen = [name for name in named if name in found] or [name for name in found if found[name].is_default]
        partitions = {name: found[name] for name in chosen or found}
        topologies = {name: await show_topology(name) for name in {one.topology for one in partitions.values()}}
        return cls(partitions, topologies, states)

    def blocks(self) -> list[list[str]]:
        """The nodes of each base block of the first block topology."""
        section = next((one for one in self.topologies.values() if one.blocks), Section(""))
        return [expand(block.nodes or "") for block in section.blocks]

    def waits(self, job: Pending) -> dict[str, Wait | None]:
        """For each partition, why the job would not start there."""
        excluded = dict.fromkeys(job.excluded & self.states.keys(), NodeState(obstacle="excluded by the job"))
        view = replace(self, states={**self.states, **excluded}) if excluded else self
        return {name: view._wait(name, job) for name in self.partitions}

    def why_pending(self, job: Pending) -> Wait:
        said = f"Slurm's own reason is {one_line(job.reason or 'None')}"
        if not _WAS_TRIED(job.reason):
            return Wait(f"The topology is not why: {said}.")
        waits = self.waits(job)
        if not waits or None in waits.values():
            if _BLAMES_TOPOLOGY(job.reason):
                doubt = "It has room for a plain job of that size, so look at what else the job asks of its nodes"
                return Wait(f"The topology is why: {said}. {doubt}.", is_topology=True)
            return Wait(f"The topology is not why: it has room for the job now. {said}.")
        is_topology = any(wait and wait.is_topology for wait in waits.values())
        verdict = "The topology is why." if is_topology else "The topology is not why."
        return Wait(" ".join([verdict, *(wait.reason for wait in waits.values() if wait)]), is_topology)

    def _wait(self, name: str, job: Pending) -> Wait | None:
        size, segment, switches = job.nodes, job.segment, job.switches
        partition, where = self.partitions[name], f"Partition {one_line(name)}"
        hosts = partition.nodes.intersection(self.states)
        free = {host for host in hosts if not self.states[host].obstacle}
        if refusal := _refusal(partition, size):
            return Wait(f"{where} {refusal}.")
        if len(free) < size:
            return Wait(f"{where} has {counted(len(free), 'free node')}, which is {size - len(free):,} too few.")
        section = self.topologies[partition.topology]
        # Slurm refuses outright a job that its idle partition could not start.
        for nodes in (hosts, free) if len(free) < len(hosts) else (free,):
            places = placer(section, nodes)
            if not (taken := places.take(size, segment)):
                rule = " ".join(self._rule(places, section, size, segment))
                return Wait(f"{where} has {len(free):,} free nodes, but {rule}", is_topology=True)
        if (job.is_exclusive or partition.is_exclusive) and section.blocks:
            shared = [hosts for hosts in placer(section, self.states).units if self._has_job(hosts)]
            idle = free.difference(*shared)
            if shared and not (idle and placer(section, idle).take(size, segment)):
                return Wait(
                    f"{where} has {len(free):,} free nodes, but the job must have its blocks to itself, and only "
                    f"{len(idle):,} are in blocks that run no other job.",
                    is_topology=True,
                )
        if switches and section.switches and len(taken or ()) > switches:
            return Wait(
                f"{where} has room on {len(taken or ()):,} leaves, and the job asks for {switches:,}. It starts when "
                "fewer have room, or when its wait for --switches is over.",
                is_topology=True,
            )
        return None

    def _has_job(self, hosts: Iterable[str]) -> bool:
        return any(self.states[host].obstacle == BUSY for host in hosts)

    def _rule(self, places: Placer, section: Section, size: int, segment: int) -> Iterator[str]:
        if not isinstance(places, BlockPlacer):
            yield "no one tree holds that many of them, and a job cannot span two."
        elif 0 < segment < size:
            yield f"its blocks do not hold {size // segment:,} segments of {segment:,}."
        else:
            run, part, most = places.rules.limits(size)
            room = places.rules.room(size)
            start = room.index(max(room)) * run
            blocks = section.blocks[start : start + run]
            within = "one block" if run == 1 else f"an aligned run of {run:,} blocks"
            share = f", using at most {counted(most * part, 'block')} of it" if run != part * most else ""
            names = host_list([block.name for block in blocks])
            obstacles = self._obstacles(host for block in blocks for host in expand(block.nodes or ""))
            yield f"a job of {size:,} must fit in {within}{share}."
            yield f"The most room is {max(room):,}, in {names}{obstacles}."
        yield from self._ways_out(places, size, segment)

    def _obstacles(self, hosts: Iterable[str]) -> str:
        found: dict[str, list[str]] = {}
        for host in hosts:
            if host in self.states and (obstacle := self.states[host].obstacle):
                found.setdefault(obstacle, []).append(host)
        return f" ({'; '.join(f'{what}: {host_list(names)}' for what, names in found.items())})" if found else ""

    def _ways_out(self, places: Placer, size: int, segment: int) -> Iterator[str]:
        if isinstance(places, BlockPlacer):
            parts = (part for part in range(min(size - 1, places.rules.base), 0, -1) if not size % part)
            if part := next((part for part in parts if places.take(size, part)), 0):
                yield f"With --segment={part} it would start now."
        if not segment and (smaller := next((less for less in range(size - 1, 0, -1) if places.take(less)), 0)):
            yield f"A job of {counted(smaller, 'node')} would start now."


def _refusal(partition: Partition, size: int) -> str:
    if partition.obstacle:
        return f"is {partition.obstacle}"
    if size < partition.min_nodes:
        return f"takes no job of under {counted(partition.min_nodes, 'node')}"
    return f"allows a job at most {counted(most, 'node')}" if (most := partition.max_nodes) and size > most else ""
