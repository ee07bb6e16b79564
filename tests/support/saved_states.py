"""What earlier releases saved, and how to put it where a test's server finds it."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import yaml

from tests.support.program import DATA

STATES = DATA / "state"
RECORDED_IN = Path("/tmp/topocast-sample")
REQUEST = {
    "provider": {"name": "test", "params": {"modelFileName": "model.yaml"}},
    "engine": {"name": "slurm", "params": {"plugin": "topology/block"}},
}
COLLECTIONS = [
    "/api/v1/nodes",
    "/api/v1/namespaces/slurm/pods",
    "/api/v1/namespaces/slurm/configmaps",
    "/api/v1/namespaces/default/configmaps",
    "/apis/coordination.k8s.io/v1/namespaces/default/leases",
    "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/nfd/nodefeatures",
    "/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/nfd/nodefeaturegroups",
    "/apis/kueue.x-k8s.io/v1beta2/topologies",
    "/apis/kai.scheduler/v1alpha1/topologies",
    "/apis/topology.volcano.sh/v1alpha1/hypernodes",
]


def _names_from(folder):
    """The texts in a state that depend on its folder. Both releases name a request's memory after its target's path."""
    target = f"file {folder.resolve()}/topology.conf"
    guard = sha256(json.dumps(["target", target], separators=(",", ":")).encode()).hexdigest()[:24]
    sink = sha256(ascii([(target, [])]).encode()).hexdigest()[:10]
    return f"request-{guard}", f"request-{sink}", str(folder)


def unpack(case, folder):
    """Copy a case such as `0.2.0/frozen` to `folder`. Returns its config, and what its release last said."""
    shutil.copytree(STATES / case, folder, dirs_exist_ok=True)
    if (state := folder / "state.json").exists():
        text = state.read_text()
        for old, new in zip(_names_from(RECORDED_IN), _names_from(folder), strict=True):
            text = text.replace(old, new)
        state.write_text(text)
    return yaml.safe_load((folder / "config.yaml").read_text()), json.loads((folder / "said.json").read_text())


def restore_objects(cluster, folder):
    """Put an unpacked case's objects in a cluster that has the schedulers' CRDs. Returns them."""
    objects = [json.loads(line) for line in (folder / "objects.jsonl").read_text().splitlines()]
    for one in objects:
        cluster.restore(one)
    return objects
