"""Sorts pending pods into kinds, such as a launcher and its workers, and finds the room and the demands of each."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.kubernetes.gangs.demands import KUEUE, Asking, asks
from pipeline.clients.kubernetes.gangs.pods import Pod, requests
from pipeline.clients.kubernetes.gangs.rooms import Cluster, Flavor
from pipeline.clients.kubernetes.gangs.together import Kind, Trial
from pipeline.clients.kubernetes.resources import KubeError
from pipeline.clients.kubernetes.usage import is_gpu
from pipeline.model.workload import Gang
from pipeline.text import one_line


async def gangs_of(clients: Clients, waiting: Sequence[Pod], bound: Sequence[Pod]) -> list[Gang]:
    """One for each kind. Those with the most GPUs come first."""
    alike: dict[str, list[Pod]] = {}
    for pod in waiting:
        spec = pod.spec
        needs = sorted(requests(pod).items()), bool(spec.resource_claims)
        alike.setdefault(repr((asks(pod), needs, spec.node_selector, spec.affinity, spec.tolerations)), []).append(pod)
    sets = sorted(alike.values(), key=lambda pods: -_gpus(pods[0]))
    try:
        cluster = await Cluster.read(clients)
        kinds = [await _kind(clients, cluster, pods, sets[n + 1 :], bound) for n, pods in enumerate(sets)]
    except KubeError as error:
        # Whoever may read only their own pods still gets the spread of those that run.
        if error.code != 403:
            raise
        return [Gang(len(waiting), said=waiting[0].verdict(), unknown=str(error))]
    return _tried(cluster, _merged(kind for kind in kinds if kind.options[0].pods > 0))


def _gpus(pod: Pod) -> int:
    return sum(amount for name, amount in requests(pod).items() if is_gpu(name)) or bool(pod.spec.resource_claims)


async def _kind(
    clients: Clients, cluster: Cluster, pods: Sequence[Pod], smaller: Sequence[Sequence[Pod]], bound: Sequence[Pod]
) -> Kind:
    pod = pods[0]
    fellows = [one for one in bound if asks(one) == asks(pod)]
    asking = await Asking(clients, cluster, pod, fellows).read()
    gates = [gate.name for gate in pod.spec.scheduling_gates if not gate.name.startswith(KUEUE)]
    awaits = f"they have the scheduling gate {one_line(gates[0])}" if gates else asking.awaits
    said = pod.verdict() if pod.metadata.uid else "Kueue has not admitted the Job"
    count = len(pods)
    if (missing := asking.min_member - len(fellows)) > 0:
        # Pods of any kind make up a PodGroup's minimum, and the smallest fit most easily.
        count = min(count, missing - sum(len(others) for others in smaller if asks(others[0]) == asks(pod)))
    options = [
        Gang(count, cluster.rooms(pod, flavor), [*asking.demands, *demands], said, awaits, flavor=name)
        for name, (flavor, demands) in (asking.flavors or {"": (Flavor(), [])}).items()
    ]
    return Kind(pod, requests(pod), options)


def _merged(kinds: Iterable[Kind]) -> list[Kind]:
    """Pods that each take one of the same Nodes are counted as one kind, even if a leader asks for more memory."""
    merged: list[Kind] = []
    for kind in kinds:
        if merged and _take_same_nodes(last := merged[-1], kind):
            merged[-1] = last.but(pods=last.options[0].pods + kind.options[0].pods)
        else:
            merged.append(kind)
    return merged


def _take_same_nodes(one: Kind, other: Kind) -> bool:
    first, second = (kind.but(pods=0, said="").options for kind in (one, other))
    is_alike = 0 < _gpus(one.pod) == _gpus(other.pod) and first == second
    return is_alike and all(room.most <= 1 for gang in first for room in gang.rooms.values())


def _tried(cluster: Cluster, kinds: Sequence[Kind]) -> list[Gang]:
    ranked = (sorted(kind.options, key=lambda gang: -gang.room) for kind in kinds)
    gangs = [replace(first, others=others) for first, *others in ranked]
    demands = sum(len(gang.demands) for gang in gangs)
    if not demands or demands == len(gangs) == 1 or Trial(cluster, kinds).fits():
        return gangs
    fits_scattered = Trial(cluster, [kind.but(demands=()) for kind in kinds]).fits()
    return [replace(gang, stopped_by="demands" if fits_scattered else "room") for gang in gangs]
