"""Slurm, through `scontrol`."""

import re
import shutil
from collections.abc import Set
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from pipeline.clients.command import run_command
from pipeline.errors import InputError, TopocastError
from pipeline.model.hostlist import expand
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
_NAME = re.compile(r"NodeName=(\S+)").match
_STATE = re.compile(r"\sState=(\S+)").search
_ADDRESS = re.compile(r"\sNodeAddr=(\S+)").search
_HOST_NAME = re.compile(r"\sNodeHostName=(\S+)").search
_PARTITIONS = re.compile(r"\sPartitions=(\S+)").search
_GPUS = re.compile(r"\sGres=(?:\S*,)?gpu\b").search
_MEMBERS = re.compile(r"\sNodes=(\S*)").search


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


async def scontrol(*arguments: str) -> str:
    return (await run_command(["scontrol", *arguments], timeout=SCONTROL_SECONDS, env=_SHOW_EVERYTHING)).check().text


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


async def show_nodes() -> dict[str, SlurmNode]:
    output = await scontrol("show", "nodes", "-o")
    return await compute(lambda: parse_nodes(output), size=output.count("\n"))


def parse_nodes(output: str) -> dict[str, SlurmNode]:
    nodes = {}
    for line in output.split("\n"):
        if name := _NAME(line):
            state, address, host_name, partitions = (
                found[1] if (found := field(line)) else "" for field in (_STATE, _ADDRESS, _HOST_NAME, _PARTITIONS)
            )
            offline, unhealthy = _condition(state)
            nodes[name[1]] = SlurmNode(offline, address, partitions, bool(_GPUS(line)), host_name, unhealthy)
    return nodes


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


def parse_partition(output: str, partition: str) -> list[str]:
    """The nodes in the output of `scontrol show partition`."""
    if not (found := _MEMBERS(output)):
        raise TopocastError(f"scontrol shows no Nodes= for partition {partition}; it said {quoted(output.strip())}")
    try:
        return [] if found[1] in ("(null)", "NONE") else expand(found[1])
    except InputError as error:
        raise TopocastError(f"partition {partition}: {error}") from error
