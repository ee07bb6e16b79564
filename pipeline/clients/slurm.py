"""Slurm, through `scontrol`."""

import re

from msgspec import Struct

from pipeline.clients.command import run_command

SCONTROL_SECONDS = 60.0

_OFFLINE_STATES = frozenset({"DOWN", "FUTURE", "NOT_RESPONDING", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"})
_NAME = re.compile(r"NodeName=(\S+)").match
_STATE = re.compile(r"\sState=(\S+)").search
_ADDRESS = re.compile(r"\sNodeAddr=(\S+)").search


class SlurmNode(Struct, frozen=True):
    """What can bear on a node's place. Whether it is running a job cannot."""

    offline: bool
    address: str


async def scontrol(*arguments: str) -> str:
    return (await run_command(["scontrol", *arguments], timeout=SCONTROL_SECONDS)).check().text


async def show_nodes() -> dict[str, SlurmNode]:
    return parse_nodes(await scontrol("show", "nodes", "-o"))


def parse_nodes(output: str) -> dict[str, SlurmNode]:
    nodes = {}
    for line in output.split("\n"):
        if name := _NAME(line):
            state, address = _STATE(line), _ADDRESS(line)
            flags = state[1] if state else ""
            # Older versions write NOT_RESPONDING and POWERED_DOWN as a trailing * and ~.
            offline = flags.endswith(("*", "~")) or not _OFFLINE_STATES.isdisjoint(flags.split("+"))
            nodes[name[1]] = SlurmNode(offline, address[1] if address else "")
    return nodes
