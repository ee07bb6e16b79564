"""What a scheduler says of its nodes and jobs at this moment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct

from pipeline.text import counted

Scheduler = Literal["slurm", "kubernetes"]
SCHEDULER_NAMES: dict[Scheduler, str] = {"slurm": "Slurm", "kubernetes": "Kubernetes"}
BUSY, SHORT, NO_GPUS, NOT_SELECTED = "busy", "short of a GPU", "without GPUs", "not selected"


class NodeState(Struct, frozen=True, gc=False):
    healthy: bool = True
    # Why a job cannot have the whole node now, such as `drained` or `busy`. Empty if the node is free.
    obstacle: str = ""
    # Slurm's NodeHostName. A fabric knows the node by it.
    host: str = ""
    has_gpus: bool = False


class Partition(Struct, frozen=True):
    """One of Slurm's partitions."""

    nodes: frozenset[str] = frozenset()
    # The topology that it names. With none it has the default one.
    topology: str = ""
    # Why it starts no job, such as `down`. Empty if it is up.
    obstacle: str = ""
    max_nodes: int | None = None
    is_default: bool = False
    min_nodes: int = 0
    # Whether each of its jobs must have its blocks to itself.
    is_exclusive: bool = False


class Trial(Struct, frozen=True):
    """A job on an idle partition, and where it would run before and after a write."""

    partition: str
    nodes: int
    before: str
    after: str
    # What the write does to it, as in `would be refused`. Empty if nothing.
    effect: str = ""
    # Whether that is harm which nobody has asked for.
    hurts: bool = False


def runs(trials: Iterable[Trial]) -> Iterator[tuple[Trial, int]]:
    """The smallest job of each range of sizes that fare alike, and the largest size."""
    for _, run in groupby(trials, key=lambda one: (one.partition, one.effect, one.hurts)):
        alike = list(run)
        yield alike[0], alike[-1].nodes


def effects(trials: Iterable[Trial]) -> Iterator[tuple[str, bool]]:
    """A sentence for each such range, and whether its jobs are hurt."""
    for first, most in runs(trials):
        span = f"{first.nodes:,} to {most:,} nodes" if most > first.nodes else counted(most, "node")
        if first.effect:
            yield f"{first.partition}: jobs of {span} {first.effect}", first.hurts


class Pending(Struct, frozen=True):
    # The scheduler's own word for why it waits.
    reason: str
    nodes: int
    partitions: Sequence[str]
    segment: int = 0
    # The most leaves that it may span, while it still insists on that.
    switches: int = 0
    # The nodes that it must not have, and whether it must have its blocks to itself.
    excluded: frozenset[str] = frozenset()
    is_exclusive: bool = False


class Room(Struct, frozen=True, gc=False):
    """How many pods of one kind a Node can take now, and how many if it were empty."""

    now: int = 0
    most: int = 0
    # Why it can take none.
    obstacle: str = ""
    product: str = ""


class Demand(Struct, frozen=True):
    """That pods stay in one of some groups of Nodes."""

    # A label's key, or a tier of HyperNodes.
    key: str
    # By Node, its group as the scheduler sees it. For Kueue and KAI that is a path, such as `spine/leaf`.
    groups: Mapping[str, str]
    # The Node of each pod that they must join.
    placed: Sequence[str] = ()
    # If it is not 0, only each slice of so many pods must stay together.
    slice: int = 0
    # By Node, why the scheduler ignores it although it is in a group.
    left_out: Mapping[str, str] = {}
    # Why the scheduler cannot meet it, however much room there is.
    flaw: str = ""
    is_label: bool = True
    # Whose it is, such as a PodGroup's. Pods of any kind with the same owner and key need the same group.
    owner: str = ""


class Gang(Struct, frozen=True):
    """Pending pods that are alike."""

    pods: int
    rooms: Mapping[str, Room] = {}
    demands: Sequence[Demand] = ()
    # The scheduler's own words.
    said: str = ""
    # What they wait for, if that is not room.
    awaits: str = ""
    # Why the rest could not be read.
    unknown: str = ""
    # Where Kueue has a choice of ResourceFlavors: the one with the most room, and the same pods with each other.
    flavor: str = ""
    others: Sequence["Gang"] = ()
    # What stopped a trial of all the job's kinds of pod and all their demands at once.
    stopped_by: Literal["", "room", "demands"] = ""

    @property
    def room(self) -> int:
        return sum(one.now for one in self.rooms.values())


class Job(Struct, frozen=True, gc=False):
    id: str
    nodes: Sequence[str]
    name: str = ""
    # A Slurm user or a Kubernetes namespace.
    owner: str = ""
    # What the caller should know of this answer, such as that the job has ended.
    warning: str = ""
    # What it asks for, if it has not started.
    pending: Pending | None = None
    # On Kubernetes, its pods that have no Node yet.
    gangs: Sequence[Gang] = ()
