"""The demo's cluster: a model file in a scratch folder, and the mishaps that befall it."""

import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from pipeline.model.hostlist import compress
from stages.discovery.providers.files.model.format import DOMAIN_ANNOTATION

RACKS = (1, 2, 3, 4)
RACK_NODES = 18
OUTPUTS = {"tree": "tree/topology.conf", "block": "block/topology.conf", "graph": "graph/topology.json"}


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._home = {f"gpu{n + 1:02d}": n // RACK_NODES + 1 for n in range(len(RACKS) * RACK_NODES)}
        self._racks = dict(self._home)
        for output in OUTPUTS.values():
            (folder / output).parent.mkdir()
        self._save()

    def write_config(self, host: str, port: int) -> Path:
        # The version is given so that a real scontrol on this machine is never asked.
        slurm = {"tree": {"slurmVersion": "26.05"}, "block": {"slurmVersion": "26.05", "plugin": "topology/block"}}
        sinks = [
            {
                "name": name,
                "engine": "slurm" if name in slurm else name,
                "params": {"topologyConfigPath": path, **slurm.get(name, {})},
            }
            for name, path in OUTPUTS.items()
        ]
        config = {
            "http": {"host": host, "port": port, "writablePaths": []},
            "requestAggregationDelay": "300ms",
            "stateFile": "state.json",
            "provider": {"name": "test", "params": {"modelFileName": "cluster.yaml"}},
            "sinks": sinks,
        }
        return self._write("config.yaml", config)

    def mishaps(self) -> Iterator[str]:
        """Each step changes the cluster and says how."""
        for turn in count():
            node = f"gpu{(6 + 23 * turn) % len(self._home) + 1:02d}"
            away = self._home[node] % len(RACKS) + 1
            yield self._move(node, away, f"{node} is moved from rack {self._home[node]} to rack {away}.")
            graph_folder = (self.folder / OUTPUTS["graph"]).parent
            shutil.rmtree(graph_folder)
            yield self._move(node, self._home[node], f"The graph sink loses its folder, and {node} is moved back.")
            graph_folder.mkdir()
            yield self._rescan("The folder is back.")
            self._racks = {name: rack for name, rack in self._home.items() if rack <= 2}
            yield self._rescan("A bad scan misses two whole racks.")
            self._racks = dict(self._home)
            yield self._rescan("The next scan sees them again.")

    def _move(self, node: str, rack: int, story: str) -> str:
        self._racks[node] = rack
        return self._rescan(story)

    def _rescan(self, story: str) -> str:
        self._save()
        return story

    def _save(self) -> None:
        switches = {"core": ["spine1", "spine2"], "spine1": ["leaf1", "leaf2"], "spine2": ["leaf3", "leaf4"]}
        blocks = [
            {
                "switch": f"leaf{rack}",
                "nodes": [compress(name for name, place in self._racks.items() if place == rack)],
                "annotations": {DOMAIN_ANNOTATION: f"nvl72-{rack}"},
            }
            for rack in sorted(set(self._racks.values()))
        ]
        model = {"switches": {name: {"switches": below} for name, below in switches.items()}, "blocks": blocks}
        self._write("cluster.yaml", model)

    def _write(self, name: str, document: dict[str, Any]) -> Path:
        draft = self.folder / f".{name}"
        draft.write_text(yaml.safe_dump(document, sort_keys=False))
        return draft.replace(self.folder / name)
