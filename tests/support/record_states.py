"""Runs a release and keeps what it saved: `python -m tests.support.record_states VERSION CHECKOUT [CASE...]`."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.rig.fixtures import SCHEDULER_CRDS
from tests.rig.kubernetes import Cluster
from tests.rig.provision import outside_file
from tests.support.fabrics import Layout, guid
from tests.support.kube import CLIQUE
from tests.support.models import file_sink, model, model_config
from tests.support.program import Server, eventually, save
from tests.support.saved_states import (
    COLLECTIONS,
    RECORDED_IN,
    REQUEST,
    STATES,
    restore_objects,
    unpack,
)

TREE = file_sink("tree", "slurm", "topology.conf")
BLOCKS = file_sink("blocks", "slurm", "blocks.conf", plugin="topology/block", blockSizes=[4], stableBlocks=True)
FABRIC = {"name": "infiniband-file", "params": {"path": "fabric.txt"}}
RACKS = {"name": "topology-file", "params": {"path": "racks.conf"}, "facets": ["domains"]}
FIRST, SECOND = model("n[1-4]", "n[5-8]"), model("n[1-4]", "n[5-8]", "n[9-12]")
MOVED = model("n[1-3,5]", "n[4,6-8]", "n[9-12]")


class Recording:
    def __init__(self, version, checkout):
        self.version, self._checkout, self.server = version, checkout, None

    def put(self, name, text):
        save(RECORDED_IN / name, text)

    def serve(self, config, env=None):
        self.config = config if "stateConfigMap" in config else config | {"stateFile": "state.json"}
        if self.version != "0.1.0":
            self.config |= {"history": {"keep": "36500d"}}
        self.server = Server(RECORDED_IN, self.config, env)
        python = f"import sys; sys.path.insert(0, {self._checkout!r}); from topocast.cli import main; main()"
        self.server.start([sys.executable, "-c", python, "serve", "-c", self.server.config_path])
        assert eventually(self.server.status)["version"] == self.version
        return self.server

    def publish(self, name, text):
        revision = self.server.status()["revision"]
        self.put(name, text)
        self.server.settled(revision + 1)

    def post(self, route, body):
        assert self.server.call(f"/v1/{route}", body)[0] == 200

    def get(self, route):
        code, text = self.server.call(f"/v1/{route}")
        return json.loads(text) if code == 200 else None

    def finish(self):
        """Note what the release says, and stop it."""
        status = self.server.status()
        history = (self.get("history") or {}).get("revisions", [])
        said = {
            "revision": status["revision"],
            "held": [one["change"] for one in status["held"]],
            "frozen": status.get("frozen"),
            "snapshot": self.get("snapshot"),
            "problems": (self.get("problems") or {}).get("problems"),
            "history": history,
            "earlier": {one["revision"]: self.get(f"snapshot?revision={one['revision']}")["nodes"] for one in history},
        }
        assert self.server.stop() == 0
        self.put("said.json", json.dumps(said, separators=(",", ":")) + "\n")
        self.put("config.yaml", yaml.safe_dump(self.config))


def _replace_switch(layout, old):
    def renamed(name):
        return f"new-{name}" if name == old else name

    layout.adapters = {adapter: renamed(switch) for adapter, switch in layout.adapters.items()}
    layout.cables = [(renamed(lower), upper) for lower, upper in layout.cables]


def _move(layout, host, beside):
    for rail in ("mlx5_0", "mlx5_1"):
        layout.plug([host], layout.adapters[beside, rail], rail)


def plain(run):
    layout, config = Layout.railed([[4, 4]], rails=2, spines=1), {"provider": FABRIC, "sinks": [TREE]}
    if run.version != "0.1.0":
        run.put("racks.conf", "BlockName=rack1 Nodes=gpu[001-004]\nBlockName=rack2 Nodes=gpu[005-008]\n")
        run.put(
            "topology.conf",
            "SwitchName=ib1 Nodes=gpu[001-004]\nSwitchName=ib2 Nodes=gpu[005-008]\n"
            "SwitchName=eth Nodes=cpu[1-2]\nSwitchName=core Switches=ib[1-2],eth\n",
        )
        config = {
            "providers": [FABRIC, RACKS],
            "overrides": [{"nodes": "gpu008", "leafOf": "gpu001", "why": "its adapters carry the wrong name"}],
            "cabling": {"accepted": [{"kind": "missing-rail", "nodes": "gpu002", "why": "new cable ordered"}]},
            "sinks": [TREE, BLOCKS],
        }
        del layout.adapters["gpu002", "mlx5_1"]
    run.put("fabric.txt", layout.port_list())
    run.serve(config).settled()
    _move(layout, "gpu004", "gpu005")
    run.publish("fabric.txt", layout.port_list())
    # From here on, only the state knows the name of the second group of leaves.
    _replace_switch(layout, min(["gpu-leaf-u2-r0", "gpu-leaf-u2-r1"], key=guid))
    _move(layout, "gpu003", "gpu005")
    run.publish("fabric.txt", layout.port_list())


def _two_revisions(run):
    run.put("model.yaml", FIRST)
    run.serve(model_config(TREE, BLOCKS)).settled()
    run.publish("model.yaml", SECOND)


def holding(run):
    _two_revisions(run)
    run.put("model.yaml", model("n[1-4]"))
    eventually(lambda: run.server.status()["held"])


def suspect(run):
    _two_revisions(run)
    run.put("model.yaml", model("other[1-4]", "other[5-8]"))
    eventually(lambda: run.server.status()["held"])


def frozen(run):
    _two_revisions(run)
    run.post("freeze", {"why": "firmware upgrade"})
    runs = run.server.status()["discovery"]["runs"]
    run.put("model.yaml", MOVED)
    eventually(lambda: run.server.status()["discovery"]["runs"] > runs)


def rolled_back(run):
    _two_revisions(run)
    run.publish("model.yaml", MOVED)
    run.post("rollback", {"revision": 2})
    eventually(lambda: "Nodes=n[1-4]" in (RECORDED_IN / "topology.conf").read_text())


def request(run):
    run.put("model.yaml", FIRST)
    run.serve({"modelDir": ".", "engineParams": {"topologyConfigPath": "topology.conf"}})
    assert run.server.generate(REQUEST) == (200, "OK\n")


def kubernetes(run):
    slinky = {
        "namespace": "slurm",
        "podSelector": {"matchLabels": {"app": "slurmd"}},
        "topologyConfigmapName": "topology",
        "topologyConfigPath": "topology.conf",
        "plugin": "topology/tree",
    }
    config = {
        "provider": {"name": "kubernetes", "params": {"topologyLabels": ["leaf", "spine"], "acceleratorLabel": CLIQUE}},
        "leaderElection": {"lease": "topocast"},
        "stateConfigMap": "state",
        "sinks": [
            {"name": "labels", "engine": "k8s"},
            *({"engine": engine} for engine in ("nfd", "volcano")),
            *({"engine": engine, "params": {"name": "fabric"}} for engine in ("kueue", "kai")),
            {"engine": "slinky", "params": slinky},
        ],
    }

    with _cluster() as cluster:
        for name, rack in {"n1": 1, "n2": 1, "n3": 1, "n4": 2, "n5": 2}.items():
            cluster.create_node(name, _rack(rack))
            cluster.create_pod(f"slurmd-{name}", name, "slurm", {"app": "slurmd"}, spec={"hostname": name})
        _move_a_node(run, cluster, config, "n3", 2)


def kubernetes_upgraded(run):
    config, _ = unpack("0.1.0/kubernetes", RECORDED_IN)
    with _cluster() as cluster:
        restore_objects(cluster, RECORDED_IN)
        _move_a_node(run, cluster, config, "n4", 1)


@contextmanager
def _cluster():
    with Cluster() as cluster:
        cluster.apply(*(outside_file(f"crds/{name}.yaml") for name in SCHEDULER_CRDS))
        cluster.create_namespace("nfd")
        yield cluster


def _rack(number):
    return {"leaf": f"leaf{number}", "spine": "spine", CLIQUE: f"nvl{number}"}


def _move_a_node(run, cluster, config, name, rack):
    revision = run.serve(config, cluster.env | {"NFD_NAMESPACE": "nfd"}).settled()["revision"]
    cluster.patch_node(name, _rack(rack))
    run.server.settled(revision + 1)
    run.finish()
    objects = [cluster.find(f"{path}/{one['metadata']['name']}") for path in COLLECTIONS for one in cluster.items(path)]
    for one in objects:
        del one["metadata"]["resourceVersion"]
    run.put("objects.jsonl", "".join(json.dumps(one, separators=(",", ":")) + "\n" for one in objects))


@contextmanager
def _stopping(run):
    try:
        yield
    finally:
        if run.server:
            run.server.stop()


def main(version, checkout, *names):
    first = [plain, holding, request, kubernetes]
    for case in first if version == "0.1.0" else [*first, suspect, frozen, rolled_back, kubernetes_upgraded]:
        name, run = case.__name__.replace("_", "-"), Recording(version, str(Path(checkout).resolve()))
        if names and name not in names:
            continue
        RECORDED_IN.mkdir()
        try:
            with _stopping(run):
                case(run)
                if run.server.process.poll() is None:
                    run.finish()
            shutil.rmtree(STATES / version / name, ignore_errors=True)
            shutil.copytree(RECORDED_IN, STATES / version / name, ignore=shutil.ignore_patterns("*.log", "*.lock"))
        finally:
            print(run.server.log[-1500:] if run.server and sys.exception() else name)
            shutil.rmtree(RECORDED_IN)


if __name__ == "__main__":
    main(*sys.argv[1:])
