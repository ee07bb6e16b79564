"""One merge patch to the labels and annotations of one Node."""

from collections.abc import Mapping

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import Edits, KubeNode, node_cache
from pipeline.text import one_line
from stages.sink.kubernetes.marks import sink_in
from stages.sink.kubernetes.writes import Write


class NodePatch(Write, frozen=True, kw_only=True):
    node: KubeNode
    labels: Edits
    annotations: Edits

    def only_marks(self) -> bool:
        return not self.labels and all(map(sink_in, self.annotations))

    def describe(self) -> str:
        lines = _lines("label", self.node.labels, self.labels)
        lines += _lines("annotation", self.node.annotations, self.annotations)
        return "\n".join([self.target, *map(one_line, lines)])

    async def make(self, clients: Clients) -> None:
        cache = await node_cache(clients)
        await cache.patch(self.node.name, self.node.uid, self.labels, self.annotations)


def node_patch(
    node: KubeNode,
    *,
    labels: Edits | None = None,
    annotations: Edits | None = None,
    step: int = 0,
    needs: frozenset[str] = frozenset(),
) -> NodePatch | None:
    """What it takes to give the Node these values, where `None` means absent. `None` if it has them."""
    labels, annotations = differences(node.labels, labels or {}), differences(node.annotations, annotations or {})
    if not labels and not annotations:
        return None
    return NodePatch(
        f"node {node.name}", name=node.name, node=node, labels=labels, annotations=annotations, step=step, needs=needs
    )


def differences(live: Mapping[str, str], wanted: Edits) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if live.get(key) != value}


def _lines(noun: str, live: Mapping[str, str], edits: Edits) -> list[str]:
    lines = []
    for key, value in sorted(edits.items()):
        if key in live:
            lines.append(f"- {noun} {key}={live[key]}")
        if value is not None:
            lines.append(f"+ {noun} {key}={value}")
    return lines
