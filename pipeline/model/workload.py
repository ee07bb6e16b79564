"""What a scheduler says of its nodes and jobs at this moment."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Scheduler = Literal["slurm", "kubernetes"]
SCHEDULER_NAMES: dict[Scheduler, str] = {"slurm": "Slurm", "kubernetes": "Kubernetes"}
BUSY = "busy"


class NodeState(Struct, frozen=True, gc=False):
    healthy: bool = True
    # Why a job cannot have the whole node now, such as `drained` or `busy`. Empty if the node is free.
    obstacle: str = ""
    # Slurm's NodeHostName. A fabric knows the node by it.
    host: str = ""


class Job(Struct, frozen=True, gc=False):
    id: str
    nodes: Sequence[str]
    name: str = ""
    # A Slurm user or a Kubernetes namespace.
    owner: str = ""
    # What the caller should know of this answer, such as that the job has ended.
    warning: str = ""
