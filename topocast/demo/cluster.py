"""The demo's cluster: what its tools would print, and a config, in a scratch folder."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import yaml

from pipeline.model.hostlist import compress
from topocast.demo.capture import Cable, Device, capture_of, counters_of

RACKS = (1, 2, 3, 4)
RACK_NODES = 18
OUTPUTS = {"tree": "tree/topology.conf", "block": "block/topology.conf", "graph": "graph/topology.json"}
FABRIC, COUNTERS, CLIQUES = "fabric.txt", "counters.txt", "cliques.txt"
_SPINES = (Device(True, 101, "spine1"), Device(True, 102, "spine2"))
_UPLINKS = RACK_NODES // len(_SPINES)
_SPARE_PORT = RACK_NODES + 1
_FIRST_UPLINK_PORT = 33


class Cluster:
    def __init__(self, folder: Path, host: str, port: int) -> None:
        self.folder, self._host, self._port = folder, host, port
        self.home = {f"gpu{n + 1:02d}": n // RACK_NODES + 1 for n in range(len(RACKS) * RACK_NODES)}
        self.racks = dict(self.home)
        # By node, the errors that its cable has had.
        self.errors: dict[str, int] = {}
        # The nodes whose NVLink is cut off from the rest of their rack.
        self.cut_off = set[str]()
        for output in OUTPUTS.values():
            (folder / output).parent.mkdir()
        # Files that were kept by hand, whose names the sinks adopt.
        leaves = "".join(f"SwitchName=leaf{rack} Nodes={self._hosts(rack)}\n" for rack in RACKS)
        self._write(OUTPUTS["tree"], f"SwitchName=spine Switches=leaf[1-{len(RACKS)}]\n{leaves}")
        blocks = "".join(f"BlockName=rack{rack} Nodes={self._hosts(rack)}\n" for rack in RACKS)
        self._write(OUTPUTS["block"], f"{blocks}BlockSizes={RACK_NODES}\n")
        self.scan()

    def write_config(self, block_sizes: Sequence[int] = ()) -> Path:
        blocks: dict[str, object] = {"plugin": "topology/block"}
        if block_sizes:
            blocks["blockSizes"] = list(block_sizes)
        slurm: dict[str, dict[str, object]] = {
            "tree": {"slurmVersion": "26.05"},
            "block": {"slurmVersion": "26.05", **blocks},
        }
        sinks = [
            {
                "name": name,
                "engine": "slurm" if name in slurm else name,
                "params": {"topologyConfigPath": path, **slurm.get(name, {})},
            }
            for name, path in OUTPUTS.items()
        ]
        config = {
            "http": {"host": self._host, "port": self._port, "anonymous": "read", "writablePaths": []},
            "requestAggregationDelay": "300ms",
            "stateFile": "state.json",
            "provider": {"name": "demo", "params": {"path": FABRIC}},
            "pools": [{"name": "gb200", "nodes": compress(self.home), "domainSize": RACK_NODES}],
            "cabling": {"counters": True},
            # A cable counts as mended once its errors have not grown for this long. The default is an hour.
            "guard": {"window": "100ms"},
            # The last file that a scan saves, so that each event of the story makes one discovery.
            "sources": [{"kind": "file", "params": {"path": FABRIC}}],
            "sinks": sinks,
        }
        return self._write("config.yaml", yaml.safe_dump(config, sort_keys=False))

    def scan(self, seen: Collection[int] = RACKS) -> None:
        """Save the cluster as it is now. The fabric's scan finds only the nodes of the racks in `seen`."""
        cliques = (f"{name}: nvl72-{rack}, {1 + (name in self.cut_off)}\n" for name, rack in self.racks.items())
        self._write(CLIQUES, "".join(cliques))
        self._write(COUNTERS, counters_of(self._cables(seen), self.errors))
        self._write(FABRIC, capture_of(self._cables(seen)))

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
                yield Cable((leaves[rack], port), (Device(False, 1001 + number, name), 1))

    def _write(self, name: str, text: str) -> Path:
        draft = self.folder / ".draft"
        draft.write_text(text)
        return draft.replace(self.folder / name)
