"""Slurm, through `scontrol`."""

import re
import shutil
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from pipeline.clients.command import run_command
from pipeline.errors import InputError, TopocastError
from pipeline.formats.slurm_topology import Section, is_shown, read_shown
from pipeline.model.hostlist import expand
from pipeline.model.workload import Partition
from pipeline.supervision import compute
from pipeline.text import quoted

SCONTROL_SECONDS = 60.0
# Without these, scontrol leaves out FUTURE nodes, and hidden partitions with their nodes.
_SHOW_EVERYTHING = {"SCONTROL_ALL": "1", "SCONTROL_FUTURE": "1"}

_OUT_OF_SERVICE = frozenset({"DOWN", "DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING", "FUTURE", "INVALID_REG"})
_POWER_SAVING = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "POWER"})
_MAINTENANCE = frozenset({"MAINTENANCE", "MAINT", "REBOOT_ISSUED"})
# Older versions write these flags as a mark after the state.
_MARKS = str.maketrans(
    {"*": "+NOT_RESPONDING", "~": "+POWERED_DOWN", "%": "+POWERING_DOWN", "#": "+POWERING_UP", "$": "+MAINTENANCE"}
)
_NODE_FIELDS = ("NodeName=", " State=", " NodeAddr=", " Partitions=", " Gres=", " NodeHostName=", " Topology=")
_GPUS = re.compile(r"(?:^|,)gpu\b").search
_GPU_KIND = re.compile(r"(?:^|,)gpu:([^,:(]+)").search


class SlurmNode(Struct, frozen=True):
    """What can bear on a node's place. Whether it is running a job cannot."""

    # Down, drained, in maintenance or powered off.
    offline: bool
    address: str
    partitions: str = ""
    has_gpus: bool = False
    host_name: str = ""
    # Whether it can take no job. Slurm wakes a node that it has powered off, so that one can.
    unhealthy: bool = False
    # Its own `Topology=`. That of a dynamic node, or from slurm.conf, outlasts a reconfigure.
    own_topology: str = ""
    # The type in `Gres`, such as `gb200`. With none, it is made of the count, as `gpu-4`.
    gpu_kind: str = ""


async def scontrol(*arguments: str, timeout: float = SCONTROL_SECONDS) -> str:
    return (await run_command(["scontrol", *arguments], timeout=timeout, env=_SHOW_EVERYTHING)).check().text


def is_timeout(error: TopocastError) -> bool:
    """Whether we gave up on scontrol, or it gave up on slurmctld."""
    return error.status == 504 or "timed out" in str(error).lower()


def has_scontrol() -> bool:
    return shutil.which("scontrol") is not None


async def ping() -> Literal["up", "down", "unknown"]:
    """Whether any controller answers."""
    with suppress(TopocastError):
        reply = await run_command(["scontrol", "ping"], timeout=SCONTROL_SECONDS)
        # The exit code alone will not do: releases differ on it when only some controllers are down.
        states = re.findall(r"\b(UP|DOWN)\b", reply.text)
        if "UP" in states or not (states or reply.code):
            return "up"
        if states:
            return "down"
    return "unknown"


async def show_nodes(timeout: float = SCONTROL_SECONDS) -> dict[str, SlurmNode]:
    output = await scontrol("show", "nodes", "-o", timeout=timeout)
    return await compute(lambda: parse_nodes(output), size=output.count("\n"))


def node_records(output: str) -> Iterator[str]:
    """Each node's line in the output of `scontrol show nodes -o`."""
    return (line for line in output.split("\n") if line.startswith("NodeName="))


def field(record: str, key: str) -> str:
    """The first word of a field, or nothing if it is absent. Only the fields that are asked for are looked at."""
    start = 0 if record.startswith(f"{key}=") else record.find(f" {key}=") + 1 or len(record)
    end = record.find(" ", start)
    return record[start + len(key) + 1 : end if end >= 0 else None]


def parse_nodes(output: str) -> dict[str, SlurmNode]:
    nodes = {}
    for record in node_records(output):
        # As `field` does, without a call for each of 70,000 values.
        values = [record.partition(key)[2].partition(" ")[0] for key in _NODE_FIELDS]
        name, state, address, partitions, gres, host_name, own = values
        offline, unhealthy = _condition(state)
        nodes[name] = SlurmNode(
            offline, address, partitions, has_gpus(gres), host_name, unhealthy, own, _gpu_kind(gres)
        )
    return nodes


def has_gpus(gres: str) -> bool:
    return bool(_GPUS(gres))


@lru_cache(256)
def _gpu_kind(gres: str) -> str:
    if found := _GPU_KIND(gres):
        return f"gpu-{found[1]}" if found[1].isdigit() else found[1]
    return "gpu" if _GPUS(gres) else ""


def state_flags(state: str) -> set[str]:
    return set(state.translate(_MARKS).split("+"))


def is_unhealthy(flags: Set[str]) -> bool:
    """A node that is powered off or still starting does not respond either, and that is no fault."""
    return bool(flags & _OUT_OF_SERVICE) or ("NOT_RESPONDING" in flags and not flags & _POWER_SAVING)


@lru_cache(256)
def _condition(state: str) -> tuple[bool, bool]:
    """Whether a node in this state is offline, and whether it is unhealthy."""
    unhealthy = is_unhealthy(flags := state_flags(state))
    return unhealthy or bool(flags & (_POWER_SAVING | _MAINTENANCE)), unhealthy


async def show_partitions(timeout: float = SCONTROL_SECONDS) -> dict[str, Partition]:
    return parse_partitions(await scontrol("show", "partition", "-o", timeout=timeout))


def is_exclusive(record: str) -> bool:
    """Whether a job or a partition has `--exclusive=topo`. Releases differ in where they show that."""
    return "TOPO" in (field(record, "Exclusive"), field(record, "OverSubscribe")) or " ExclusiveTopo=YES" in record


def parse_partitions(output: str) -> dict[str, Partition]:
    partitions = {}
    for record in output.split("\n"):
        if record.startswith("PartitionName="):
            keys = ("PartitionName", "State", "MinNodes", "MaxNodes")
            name, state, least, most = (field(record, key) for key in keys)
            partitions[name] = Partition(
                frozenset(parse_partition(record, name)),
                field(record, "Topology").removeprefix("(null)"),
                "" if state in ("UP", "") else state.lower(),
                int(most) if most.isdecimal() else None,
                field(record, "Default") == "YES",
                int(least) if least.isdecimal() else 0,
                is_exclusive(record),
            )
    return partitions


async def show_topology(name: str = "", timeout: float = SCONTROL_SECONDS) -> Section:
    """What slurmctld holds, by default as its default topology. One that is flat or unknown to it is empty."""
    return parse_topology(await scontrol("show", "topology", *filter(None, [name]), timeout=timeout), name)


def parse_topology(output: str, name: str) -> Section:
    if output.strip() and not (is_shown(output) or "RingName=" in output or "Torus" in output):
        raise TopocastError(f"scontrol show topology printed no topology; it said {quoted(output.strip())}")
    return read_shown(output, name)


async def show_config(timeout: float = SCONTROL_SECONDS) -> dict[str, str]:
    lines = (await scontrol("show", "config", timeout=timeout)).split("\n")
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def parse_partition(output: str, partition: str) -> list[str]:
    """The nodes in the output of `scontrol show partition`."""
    if " Nodes=" not in (record := " ".join(["", *output.split()])):
        raise TopocastError(f"scontrol shows no Nodes= for partition {partition}; it said {quoted(output.strip())}")
    try:
        return [] if (nodes := field(record, "Nodes")) in ("(null)", "NONE") else expand(nodes)
    except InputError as error:
        raise TopocastError(f"partition {partition}: {error}") from error
