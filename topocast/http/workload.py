"""`/v1/workload`: which nodes are busy. The scheduler is asked only while somebody reads, and once for all readers."""

import math
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

import anyio
from aiohttp import web
from anyio.abc import TaskGroup

from pipeline.clients import Clients, slurm_workload
from pipeline.clients.slurm import has_scontrol
from pipeline.errors import Failure
from pipeline.model.topology import Topology
from pipeline.model.workload import BUSY, SHORT, NodeState, Scheduler
from pipeline.state.document import CONFIG_FEED
from pipeline.supervision import attempt, compute
from topocast.http.boards import running_feeds
from topocast.http.common import SERVICE, as_json
from topocast.reports.levels import renames
from topocast.reports.status import Workload
from topocast.service.service import Service

ASK_SECONDS = 30.0
REST_SECONDS = 15.0
# A large or busy scheduler spends at most a twentieth of its time on us.
_REST_FACTOR = 19

routes = web.RouteTableDef()


class _Asker:
    """Asks in a task of its own, so that a reader who hangs up can neither repeat the question nor spoil the answer."""

    def __init__(self, tasks: TaskGroup, scheduler: Scheduler) -> None:
        self._tasks, self._scheduler = tasks, scheduler
        self._due, self._answered = -math.inf, anyio.Event()
        self._answer = Workload(0)

    async def latest(self, service: Service) -> Workload:
        if anyio.current_time() >= self._due:
            self._due, self._answered = math.inf, anyio.Event()
            self._tasks.start_soon(self._ask, service)
        await self._answered.wait()
        return self._answer

    async def _ask(self, service: Service) -> None:
        started, work = anyio.current_time(), partial(_workload, self._scheduler, service)
        found = await attempt(work, what="asking the scheduler", timeout=ASK_SECONDS)
        self._answer = Workload(time.time(), self._scheduler, found.message) if isinstance(found, Failure) else found
        now = anyio.current_time()
        self._due = now + max(REST_SECONDS, (now - started) * _REST_FACTOR)
        self._answered.set()


@asynccontextmanager
async def _open_asker(_clients: Clients, scheduler: Scheduler) -> AsyncIterator[_Asker]:
    async with anyio.create_task_group() as tasks:
        yield _Asker(tasks, scheduler)


@routes.get("/v1/workload")
async def workload(request: web.Request) -> web.Response:
    service = request.app[SERVICE]
    if not (scheduler := _scheduler_of(service)):
        return as_json(Workload(time.time(), error="this server has no scheduler that it can ask"))
    asker = await service.clients.shared(_open_asker, scheduler)
    return as_json(await asker.latest(service))


def _scheduler_of(service: Service) -> Scheduler | None:
    if not (feed := running_feeds(service).get(CONFIG_FEED)):
        return None
    blueprint = feed.blueprint
    engines = {sink.engine_name for sink in blueprint.sinks}
    if blueprint.inventory == "slurm" or ("slurm" in engines and has_scontrol()):
        return "slurm"
    # Slinky's pods hold their GPUs whether or not Slurm has a job on them.
    return "kubernetes" if blueprint.uses_kubernetes and "slinky" not in engines else None


async def _workload(scheduler: Scheduler, service: Service) -> Workload:
    if scheduler == "slurm":
        states = await slurm_workload.node_states()
    else:
        from pipeline.clients.kubernetes.workload import node_states

        sinks = feed.blueprint.sinks if (feed := running_feeds(service).get(CONFIG_FEED)) else ()
        taints = [taint for sink in sinks for taint in sink.engine.startup_taints()]
        found = await node_states(service.clients, service.board.topology, taints)
        # Kubernetes would still give such a Node a job, but its tray is broken.
        states = {name: NodeState(False, SHORT) if state.obstacle == SHORT else state for name, state in found.items()}
    return await compute(partial(_sorted_out, scheduler, states, service.board.topology), size=len(states))


def _sorted_out(scheduler: Scheduler, states: Mapping[str, NodeState], topology: Topology) -> Workload:
    hosts = {name: state.host for name, state in states.items()}
    own = {theirs: ours for ours, theirs in renames(topology, hosts).items()}
    known = {own.get(name, name): state for name, state in states.items()}
    if topology.nodes and topology.nodes.keys().isdisjoint(known):
        return Workload(time.time(), scheduler, "the scheduler has none of these nodes")
    unhealthy, withheld = dict[str, list[str]](), dict[str, list[str]]()
    for name, state in sorted(known.items()):
        if state.obstacle and (name in topology.nodes or name in topology.unplaced):
            (withheld if state.healthy else unhealthy).setdefault(state.obstacle, []).append(name)
    return Workload(time.time(), scheduler, None, withheld.pop(BUSY, []), unhealthy, withheld)
