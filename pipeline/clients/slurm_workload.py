"""Slurm's nodes and jobs as they are now. Each function makes one call, whatever the cluster's size."""

import os
import re
from functools import cache
from secrets import token_hex

from msgspec import Struct

from pipeline.clients.command import run_command
from pipeline.clients.slurm import (
    SCONTROL_SECONDS,
    field,
    has_gpus,
    is_exclusive,
    is_unhealthy,
    node_records,
    scontrol,
    state_flags,
)
from pipeline.errors import InputError, TopocastError
from pipeline.model.hostlist import expand
from pipeline.model.workload import BUSY, Job, NodeState, Pending
from pipeline.text import one_line, quoted, some

# What to call an unhealthy node, by how one of its flags begins.
_AILMENTS = {"DOWN": "down", "DRAIN": "drained", "FAIL": "failing", "NOT_RESPONDING": "not responding"}
_TAKEN = {
    "ALLOCATED": BUSY,
    "MIXED": BUSY,
    "COMPLETING": BUSY,
    "MAINTENANCE": "reserved",
    "MAINT": "reserved",
    "RESERVED": "reserved",
    "PLANNED": "planned for a waiting job",
    "BLOCKED": "kept idle for an exclusive job",
    "POWERING_DOWN": "powering down",
    "REBOOT_ISSUED": "rebooting",
    "UNKNOWN": "not yet registered",
}

_JOB_ID = re.compile(r"[0-9]+(?:[_+][0-9]+)?").fullmatch
# In the order of the fields of `_Row`.
_JOB_COLUMNS = ("%A", "%i", "%T", "%u", "%N", "%r", "%j")
_HOLDING_NODES = ("RUNNING", "CONFIGURING")


class _Row(Struct, frozen=True, gc=False):
    # Each task of an array and each part of a heterogeneous job has a number of its own, beside an ID such as 7_2.
    number: str
    id: str
    state: str
    user: str
    nodes: str
    reason: str
    name: str

    def job(self, warning: str = "") -> Job:
        return Job(self.id, expand(self.nodes), self.name, self.user, warning)


async def node_states(partition: str | None = None) -> dict[str, NodeState]:
    """`partition` may name several, parted by commas."""
    output = await scontrol("show", "nodes", "-o")
    wanted = {name.strip() for name in (partition or "").split(",")} - {""}
    has_partitions = " Partitions=" in output
    states, known = {}, set[str]()
    for record in node_records(output):
        partitions = field(record, "Partitions").split(",")
        known.update(partitions)
        if not wanted or not wanted.isdisjoint(partitions):
            healthy, obstacle = _judge(field(record, "State"))
            if has_partitions and partitions == [""]:
                obstacle = obstacle or "in no partition"
            states[field(record, "NodeName")] = NodeState(
                healthy, obstacle, field(record, "NodeHostName"), has_gpus(field(record, "Gres"))
            )
    if unknown := wanted - known:
        others = some(sorted(known - {""}), 20) or "none"
        raise InputError(f"Slurm has no node in a partition {quoted(min(unknown))}; its partitions are: {others}")
    return states


@cache
def _judge(state: str) -> tuple[bool, str]:
    if is_unhealthy(flags := state_flags(state)):
        words = (word for start, word in _AILMENTS.items() if any(flag.startswith(start) for flag in flags))
        return False, next(words, "out of service")
    return True, next((word for flag, word in _TAKEN.items() if flag in flags), "")


async def running_jobs() -> list[Job]:
    return [row.job() for row in await _squeue(f"--states={','.join(_HOLDING_NODES)}") if row.nodes]


async def find_job(job_id: str) -> Job:
    if not _JOB_ID(job_id):
        raise InputError(f"{quoted(job_id)} is not a Slurm job ID, such as 1234, 1234_7 or 1234+1")
    rows = await _squeue("--states=all", f"--jobs={job_id}")
    if not rows:
        raise InputError(
            f"Slurm has no job {job_id}. If it has ended, give its nodes with --hosts; "
            f"sacct -X -j {job_id} -o nodelist%200 lists them"
        )
    # The number of an array is also that of its last task, and squeue answers with every task.
    row = next((row for row in rows if job_id in (row.number, row.id)), rows[0])
    others = [other.id for other in rows if other is not row and other.state in _HOLDING_NODES]
    parts = f"; its other running parts are {some(others)}" if others else ""
    state = row.state.lower().replace("_", " ")
    if row.state == "PENDING":
        return Job(row.id, (), row.name, row.user, f"job {job_id} is pending{parts}", await _pending(row))
    if not row.nodes:
        reason = f" ({one_line(row.reason)})" if row.reason not in ("", "None") else ""
        raise InputError(f"job {job_id} is {state}{reason}, so it has no nodes{parts}")
    if row.state not in _HOLDING_NODES:
        return row.job(f"job {job_id} is not running ({state}); these are the nodes that it had{parts}")
    return row.job(f"this is only {row.id}{parts}" if others else "")


async def _pending(row: _Row) -> Pending:
    # The job's name comes before its state, and can hold anything.
    record = (await scontrol("show", "job", row.number, "-o")).rpartition(" JobState=PENDING")[2].partition("\n")[0]

    def number(key: str) -> int:
        found = re.match("[0-9]+", field(record, key))
        return int(found[0]) if found else 0

    partitions = field(record, "Partition").split(",")
    excluded = frozenset(expand(field(record, "ExcNodeList").removeprefix("(null)")))
    size, segment, switches = number("NumNodes") or 1, number("SegmentSize"), number("Switches")
    return Pending(row.reason, size, partitions, segment, switches, excluded, is_exclusive(record))


async def _squeue(*options: str) -> list[_Row]:
    # People set such variables as SQUEUE_USERS in their profiles, and they would hide jobs.
    for name in [name for name in os.environ if name.startswith("SQUEUE_")]:
        del os.environ[name]
    # Any user can put anything in a job's name, line breaks included, so cells are parted by a random mark.
    mark = f"|{token_hex(8)}|"
    command = ["squeue", "--all", "--noheader", f"--format={mark.join(('', *_JOB_COLUMNS, ''))}", *options]
    reply = await run_command(command, timeout=SCONTROL_SECONDS)
    if reply.code and "Invalid job id" in reply.stderr:
        return []
    text = reply.check().text
    # What follows a row's last mark is its line break.
    cells, width = text.split(mark)[1:], len(_JOB_COLUMNS) + 1
    if len(cells) % width or (text.strip() and not cells):
        raise TopocastError(f"squeue did not print the columns that it was asked for; it said {quoted(text.strip())}")
    return [_Row(*cells[start : start + width - 1]) for start in range(0, len(cells), width)]
