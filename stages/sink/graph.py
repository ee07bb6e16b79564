"""Engine `graph`: each instance's switches and labels, as JSON."""

from collections.abc import Mapping

import msgspec

from pipeline.model.topology import Topology
from pipeline.text import escape_like_go
from stages.sink.file_engine import FileEngine, FileParams


class _Instance(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    network_layers: list[str]
    labels: Mapping[str, str] | None = None


class GraphEngine(FileEngine[FileParams]):
    def render(self, topology: Topology) -> str:
        names, nodes = topology.switch_names, topology.nodes.values()
        layers = {path: [names.get(switch, switch) for switch in path] for path in {node.path for node in nodes}}
        distinct = {id(node.labels): node.labels for node in nodes}
        labels = {key: dict(sorted(mapping.items())) or None for key, mapping in distinct.items()}
        instances = [_Instance(node.instance, layers[node.path], labels[id(node.labels)]) for node in nodes]
        if topology.no_topology:
            instances += [_Instance(node.instance, []) for node in topology.unplaced.values() if node.instance]
        if topology.requested is not None:
            instances = [instance for instance in instances if instance.id in topology.requested]
        instances.sort(key=lambda instance: instance.id)
        return escape_like_go(msgspec.json.encode({"instances": instances}).decode())

    def explain(self, node: str, topology: Topology) -> str | None:
        placed = topology.nodes.get(node)
        return f"listed as instance {placed.instance}" if placed else None
