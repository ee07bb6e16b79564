"""Slurm, through `scontrol`."""

import re
import shutil
from contextlib import suppress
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

_OFFLINE_STATES = frozenset({"DOWN", "FUTURE", "NOT_RESPONDING", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_NAME = re.compile(r"NodeName=(\S+)").match
_STATE = re.compile(r"\sState=(\S+)").search
_ADDRESS = re.compile(r"\sNodeAddr=(\S+)").search
_PARTITIONS = re.compile(r"\sPartitions=(\S+)").search
_GPUS = re.compile(r"\sGres=(?:\S*,)?gpu\b").search
_MEMBERS = re.compile(r"\sNodes=(\S*)").search


class SlurmNode(Struct, frozen=True):
    """What can bear on a node's place. Whether it is running a job cannot."""

    offline: bool
    address: str
    partitions: str = ""
    has_gpus: bool = False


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
            state, address, partitions = (
                found[1] if (found := field(line)) else "" for field in (_STATE, _ADDRESS, _PARTITIONS)
            )
            # Older versions write NOT_RESPONDING and POWERED_DOWN as a trailing * and ~.
            offline = state.endswith(("*", "~")) or not _OFFLINE_STATES.isdisjoint(state.split("+"))
            nodes[name[1]] = SlurmNode(offline, address, partitions, bool(_GPUS(line)))
    return nodes


def parse_partition(output: str, partition: str) -> list[str]:
    """The nodes in the output of `scontrol show partition`."""
    if not (found := _MEMBERS(output)):
        raise TopocastError(f"scontrol shows no Nodes= for partition {partition}; it said {quoted(output.strip())}")
    try:
        return [] if found[1] in ("(null)", "NONE") else expand(found[1])
    except InputError as error:
        raise TopocastError(f"partition {partition}: {error}") from error
