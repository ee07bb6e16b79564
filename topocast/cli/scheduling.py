"""What `capacity` and `spread` share: getting the topology, and choosing the scheduler to ask."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

import click
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients, slurm_workload
from pipeline.errors import InputError, TopocastError
from pipeline.model.topology import Topology
from pipeline.model.workload import SCHEDULER_NAMES, NodeState, Scheduler
from pipeline.runtime.status import SinkHealth
from pipeline.telemetry.logs import log
from pipeline.text import some
from topocast.cli.origin import Origin
from topocast.config.settings import Settings
from topocast.reports.levels import renames
from topocast.reports.origins import look_at_config, prepared_config
from topocast.reports.snapshot import SnapshotDocument
from topocast.reports.starting import SlurmView

T = TypeVar("T")

_ENGINES: dict[Scheduler, tuple[str, ...]] = {
    "slurm": ("slurm", "slinky"),
    "kubernetes": ("k8s", "nfd", "kueue", "kai", "volcano"),
}

scheduler_option = click.option(
    "--scheduler",
    type=click.Choice(list(SCHEDULER_NAMES)),
    help="The scheduler to ask. Default: the config's, else whichever answers.",
)


class Site(Struct, frozen=True):
    topology: Topology
    # The schedulers that may run its jobs, in the order in which they are asked.
    schedulers: Sequence[Scheduler]
    slurm: SlurmView | None = None
    startup_taints: Sequence[str] = ()


class _Shown(Struct, frozen=True):
    shown: str
    sinks: Mapping[str, SinkHealth] = {}


def named_scheduler(scheduler: Scheduler | None, options: Mapping[str, tuple[object, Scheduler]]) -> Scheduler | None:
    """`options` has the value of each option that only one scheduler has, with that scheduler."""
    because = f"--scheduler {scheduler}"
    for option, (value, owner) in options.items():
        if value is None:
            continue
        if not str(value).strip():
            raise click.UsageError(f"{option} is empty")
        if scheduler not in (None, owner):
            raise click.UsageError(f"{option} is for {SCHEDULER_NAMES[owner]}, so it does not go with {because}")
        scheduler, because = owner, option
    return scheduler


async def load_site(origin: Origin, scheduler: Scheduler | None, clients: Clients) -> Site:
    configured: list[Scheduler] = []
    taints: list[str] = []
    if origin.server is not None:
        remote = origin.remote()
        status = remote.call("/v1/status", _Shown)
        document = remote.call("/v1/snapshot", SnapshotDocument, feed=status.shown)
        taints = [taint for sink in status.sinks.values() for taint in sink.startup_taints]
        topology, error = document.topology(), document.discovery.error
    else:
        if origin.argument is None:
            config = prepared_config(origin.config_path)
            look, configured = await look_at_config(config, clients), _configured(config.settings)
            taints = [taint for sink in look.sinks for taint in sink.engine.startup_taints()]
        else:
            look = await origin.look(clients)
        topology, error = look.sight.topology, look.sight.verdict.error
        if look.failure and not topology.nodes:
            raise look.failure.error()
    if not topology.nodes:
        raise TopocastError(f"the topology places no node yet: {error or 'topocast show says why'}")
    if error:
        log.warning(f"the topology may be out of date: {error}")
    return Site(topology, [scheduler] if scheduler else configured or list(SCHEDULER_NAMES), startup_taints=taints)


def _configured(settings: Settings) -> list[Scheduler]:
    engines = {sink.engine for sink in settings.sinks} or {settings.engine}
    served = [scheduler for scheduler, names in _ENGINES.items() if not engines.isdisjoint(names)]
    return served or ([settings.inventory] if settings.inventory else [])


async def first_answer(schedulers: Sequence[Scheduler], ask: Callable[[Scheduler], Awaitable[T]]) -> T:
    failures = []
    for scheduler in schedulers:
        try:
            return await ask(scheduler)
        except TopocastError as error:
            if len(schedulers) == 1 and isinstance(error, InputError):
                raise
            failures.append(f"{SCHEDULER_NAMES[scheduler]}: {error}")
    if len(failures) == 1:
        raise TopocastError(f"no answer from {failures[0]}")
    raise TopocastError("\n  ".join(["no scheduler gave an answer", *failures]))


def in_scheduler_names(topology: Topology, hosts: Mapping[str, str]) -> Topology:
    """A capture may know a node by its full name or its host name. Output uses the name that the scheduler takes."""
    if not (names := renames(topology, hosts)):
        return topology
    return replace(
        topology,
        nodes={names.get(name, name): node for name, node in topology.nodes.items()},
        problems=[replace(one, nodes=tuple(names.get(name, name) for name in one.nodes)) for one in topology.problems],
    )


async def with_slurm_hosts(topology: Topology) -> Topology:
    states = await slurm_workload.node_states()
    return in_scheduler_names(topology, {name: state.host for name, state in states.items()})


async def slurm_view(states: Mapping[str, NodeState], partitions: Sequence[str]) -> SlurmView | None:
    try:
        view = await SlurmView.ask(states, partitions)
    except TopocastError as error:
        log.warning(f"Slurm's partitions and the rules of its topology are left out: {error}")
        return None
    return view if view.partitions else None


def require_common_nodes(topology: Topology, names: Sequence[str], whose: str) -> None:
    if topology.nodes.keys().isdisjoint(names):
        raise InputError(
            f"none of {whose} has a place in this topology: they are {some(names, 3) or 'none'}, "
            f"and it places {some(topology.nodes, 3)}"
        )
