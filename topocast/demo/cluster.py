"""The demo's cluster: a fabric scan, a list of racks and a config, in a scratch folder."""

from collections.abc import Collection, Iterator
from pathlib import Path

import yaml

from pipeline.model.hostlist import compress
from topocast.demo.capture import FULL_RATE, Cable, Device, capture_of

RACKS = (1, 2, 3, 4)
RACK_NODES = 18
OUTPUTS = {"tree": "tree/topology.conf", "block": "block/topology.conf", "graph": "graph/topology.json"}
_SPINES = (Device(True, 101, "spine1"), Device(True, 102, "spine2"))
_UPLINKS = RACK_NODES // len(_SPINES)
_SPARE_PORT = RACK_NODES + 1
_FIRST_UPLINK_PORT = 33


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = {f"gpu{n + 1:02d}": n // RACK_NODES + 1 for n in range(len(RACKS) * RACK_NODES)}
        self.racks = dict(self.home)
        # The nodes whose cable runs below its full rate.
        self.slow = set[str]()
        for output in OUTPUTS.values():
            (folder / output).parent.mkdir()
        # A file that was kept by hand, whose switch names the sink adopts.
        leaves = "".join(f"SwitchName=leaf{rack} Nodes={self._hosts(rack)}\n" for rack in RACKS)
        self._write(OUTPUTS["tree"], f"SwitchName=spine Switches=leaf[1-{len(RACKS)}]\n{leaves}")
        self.scan()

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
            "http": {"host": host, "port": port, "anonymous": "read", "writablePaths": []},
            "requestAggregationDelay": "300ms",
            "stateFile": "state.json",
            "providers": [
                {"name": "infiniband-file", "params": {"path": "fabric.txt"}},
                {"name": "topology-file", "params": {"path": "racks.conf"}, "facets": ["domains"]},
            ],
            # One source for both files, so that each event of the story makes one discovery.
            "sources": [{"kind": "file", "params": {"path": "fabric.txt"}}],
            "sinks": sinks,
        }
        return self._write("config.yaml", yaml.safe_dump(config, sort_keys=False))

    def scan(self, seen: Collection[int] = RACKS) -> None:
        """Save the cluster as it is now. The fabric's scan finds only the nodes of the racks in `seen`."""
        self._write("racks.conf", "".join(f"BlockName=nvl72-{rack} Nodes={self._hosts(rack)}\n" for rack in RACKS))
        self._write("fabric.txt", capture_of(self._cables(seen)))

    def _hosts(self, rack: int) -> str:
        return compress(name for name, place in self.racks.items() if place == rack)

    def _cables(self, seen: Collection[int]) -> Iterator[Cable]:
        leaves = {rack: Device(True, rack, f"leaf{rack}") for rack in RACKS}
        for rack, leaf in leaves.items():
            for uplink in range(_UPLINKS * len(_SPINES)):
                spine, number = divmod(uplink, _UPLINKS)
                yield Cable((leaf, _FIRST_UPLINK_PORT + uplink), (_SPINES[spine], (rack - 1) * _UPLINKS + number + 1))
        for number, (name, rack) in enumerate(self.racks.items()):
            if rack in seen:
                port = number % RACK_NODES + 1 if rack == self.home[name] else _SPARE_PORT
                rate = "2xNDR" if name in self.slow else FULL_RATE
                yield Cable((leaves[rack], port), (Device(False, 1001 + number, name), 1), rate)

    def _write(self, name: str, text: str) -> Path:
        draft = self.folder / ".draft"
        draft.write_text(text)
        return draft.replace(self.folder / name)
