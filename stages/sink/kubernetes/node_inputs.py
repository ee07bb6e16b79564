"""What a sink reads from Nodes without writing to them: a selector, and someone else's domain label."""

from collections.abc import Mapping

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.model.topology import Place
from pipeline.runtime.components import Wake
from stages.sink.kubernetes.values import Groups, listed

# A place, the source label's value, and the Nodes that have both.
Selected = tuple[Place, str, tuple[str, ...]]


class NodeInputs(Struct, frozen=True):
    """With neither a selector nor a source label, Nodes are not even watched."""

    selector: Mapping[str, str] = {}
    source_label: str = ""

    async def select(self, clients: Clients, groups: Groups) -> list[Selected]:
        """A node that has no Node is not outside the selector."""
        if not self.selector and not self.source_label:
            return [(place, "", names) for place, names in groups.items()]
        cache = await node_cache(clients)
        await cache.filled()
        alike: dict[tuple[Place, str], list[str]] = {}
        for place, names in groups.items():
            for name in names:
                if (source := self._view(cache.items.get(name))) is not None:
                    alike.setdefault((place, source), []).append(name)
        return [(place, source, tuple(names)) for (place, source), names in alike.items()]

    async def watch(self, clients: Clients, wake: Wake) -> None:
        def changed(old: KubeNode | None, new: KubeNode | None) -> None:
            if self._view(old) != self._view(new):
                wake(drift=False)

        if self.selector or self.source_label:
            await (await node_cache(clients)).follow(changed)

    def proviso(self) -> str:
        """What to add to a statement about a node that was made without a look at its Node."""
        text = f"; only if the Node has {listed(self.selector)}" if self.selector else ""
        return text + (f"; its label {self.source_label}, if set, replaces the domain" if self.source_label else "")

    def _view(self, node: KubeNode | None) -> str | None:
        if node is None:
            return ""
        return node.labels.get(self.source_label, "").strip() if node.matches(self.selector) else None
