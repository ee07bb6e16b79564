"""What slurmctld holds of the ConfigMap. It is asked beside the writes, since an exec may hang on a sick kubelet."""

from collections.abc import Callable, Iterator, Mapping

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.slurm import parse_nodes, parse_topology
from pipeline.conditions import PLAN, Condition
from pipeline.errors import TopocastError
from pipeline.formats.slurm_topology import Section
from pipeline.model.workload import Partition
from pipeline.runtime.components import Plan
from pipeline.supervision import compute
from stages.sink.kubernetes.slinky.scontrol import (
    Scontrol,
    ask_for_partitions,
    first_answer,
    pods_to_try,
    scontrol_pods,
)
from stages.sink.kubernetes.slinky.workers import Workers
from stages.sink.kubernetes.writes import Write
from stages.sink.slurm.controller import REST_FACTOR, Nodes, topologies_to_ask
from stages.sink.slurm.read_back import as_held, config_faults, difference, excused_in
from stages.sink.slurm.render import Rendered

POLL_SECONDS = 30.0
# Each refusal is an entry in the API server's audit log.
RETRY_SECONDS = 120.0
# The kubelet may take two minutes to bring a ConfigMap into a pod, and the operator only acts after that.
ARRIVAL_SECONDS = 300.0


class _Answer(Struct, frozen=True):
    nodes: Nodes
    partitions: Mapping[str, Partition]
    held: Mapping[str, Section]


class ReadBack:
    def __init__(self, clients: Clients, namespace: str, target: str) -> None:
        self._clients, self._namespace, self._target = clients, namespace, target
        self._rendered: Rendered | None = None
        self._has_rendered = anyio.Event()
        # Text says why there is none. It is empty while no pod has `scontrol`.
        self._answer: _Answer | str = ""

    async def judged(self, plan: Plan[Write], rendered: Rendered, workers: Workers) -> Plan[Write]:
        """`rendered` is what the ConfigMap holds."""
        self._rendered = rendered
        self._has_rendered.set()
        if isinstance(answer := self._answer, str):
            note = f"what slurmctld holds and how its partitions use it is not checked: {answer}"
            return replace(plan, unchecked=[note] if answer else [], is_compared=False)
        found = self._conditions(answer, rendered, workers)
        conditions = await compute(lambda: [*found], size=len(answer.nodes.partitions))
        return replace(plan, conditions=conditions, is_compared=True)

    async def watch(self, notify: Callable[[], None]) -> None:
        pods = await scontrol_pods(self._clients, self._namespace)
        with pods.subscribed(lambda old, new: None):
            await self._has_rendered.wait()
            while True:
                started, before, pause = anyio.current_time(), self._answer, POLL_SECONDS
                try:
                    self._answer = await first_answer(pods, self._ask) if pods_to_try(pods) else ""
                    pause = max(pause, (anyio.current_time() - started) * REST_FACTOR)
                except TopocastError as error:
                    self._answer, pause = str(error), RETRY_SECONDS
                if self._answer != before:
                    notify()
                await anyio.sleep(pause)

    async def _ask(self, scontrol: Scontrol) -> _Answer:
        rendered = self._rendered
        assert rendered
        listed = await scontrol("--all", "show", "nodes", "-o")
        nodes = await compute(lambda: Nodes.of(parse_nodes(listed)), size=listed.count("\n"))
        held = {
            key: parse_topology(await scontrol("show", "topology", *filter(None, [name])), name)
            for key, name in topologies_to_ask(rendered.sections, rendered.written).items()
        }
        return _Answer(nodes, await ask_for_partitions(scontrol), held)

    def _conditions(self, answer: _Answer, rendered: Rendered, workers: Workers) -> Iterator[Condition]:
        sections, nodes, target = as_held(rendered.sections, rendered.written, answer.held), answer.nodes, self._target
        # A node whose pod has gone stays in Slurm for a while, and takes no jobs.
        if found := difference(sections, rendered.written, answer.held, nodes.partitions.keys() - nodes.drained):
            advice = "run scontrol reconfigure in the controller's pod, or turn on the operator's inplaceReconfigure"
            message = f"slurmctld does not hold {target}: it has {found}; {advice}"
            yield Condition("scheduler-stale", target, message, PLAN, after=ARRIVAL_SECONDS)
        by_host = workers.slurm.by_host
        excused = nodes.drained.union(*(by_host.get(host, ()) for host in excused_in(workers.cluster.topology)))
        faults = config_faults(
            sections, rendered.written, answer.partitions, replace(nodes, drained=excused), workers.topology
        )
        for subject, fault in faults:
            yield Condition("scheduler-config", subject, fault, PLAN, after=ARRIVAL_SECONDS)
