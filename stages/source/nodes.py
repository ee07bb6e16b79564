"""Kubernetes Nodes that come, go, or change in a way that discovery reads."""

from collections.abc import Callable

from pipeline.clients.kubernetes.names import check_label_key, check_labels
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.formats.marks import NodeSelector
from pipeline.formats.params import Params
from pipeline.model.inventory import NodeKeys
from pipeline.runtime.components import Source


class NodesParams(Params, frozen=True):
    node_selector: NodeSelector = {}
    # Further labels whose changes count.
    node_labels: tuple[str, ...] = ()
    node_readiness: bool = False

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")
        for key in self.node_labels:
            check_label_key(key, "nodeLabels")


class NodesSource(Source[NodesParams]):
    uses_kubernetes = True

    async def watch(self, notify: Callable[[str], None]) -> None:
        params, cache = self.params, await node_cache(self.context.clients)
        reads = self.context.discovery_reads | NodeKeys(frozenset(params.node_labels), readiness=params.node_readiness)

        def selected(node: KubeNode | None) -> KubeNode | None:
            return node if node and node.matches(params.node_selector) else None

        def changed(old: KubeNode | None, new: KubeNode | None) -> None:
            if old and new:
                old = cache.with_own_edits(old, new)
            if reason := _reason(selected(old), selected(new), reads):
                notify(reason)

        await cache.follow(changed)


def _reason(old: KubeNode | None, new: KubeNode | None, reads: NodeKeys) -> str | None:
    if not old or not new:
        return f"node {new.name} came" if new else f"node {old.name} went" if old else None
    if (old.uid, old.provider_id) != (new.uid, new.provider_id):
        return f"node {new.name} is another instance"
    # A node that returns to service may have been moved or repaired while it was down.
    if old.ready != new.ready and (new.ready or reads.readiness):
        return f"node {new.name} is {'ready' if new.ready else 'not ready'}"
    changed = [key for key in reads.labels if old.labels.get(key) != new.labels.get(key)]
    changed += [key for key in reads.annotations if old.annotations.get(key) != new.annotations.get(key)]
    return f"{min(changed)} changed on node {new.name}" if changed else None
