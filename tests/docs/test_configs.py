"""Runs `topocast plan` on the manual's configs, in a small site that has what they name."""

import re

import pytest
import yaml
from click.testing import CliRunner

from tests.docs.test_commands import CLIQUE, RACKS, sound_capture
from tests.docs.test_manual import CONFIGS
from tests.rig.provision import outside_file
from tests.support.program import DATA
from topocast.cli import cli

# Other providers need a vendor's API or agents on the nodes, and have tests of their own. Here the stand-ins feed
# their sinks.
RUNS_HERE = {"test", "dra", "kubernetes", "crusoe", "infiniband-file", "infiniband-bm", "topology-file"}
STAND_INS = [{"name": "infiniband-file", "params": {"path": "fabric.txt"}}, {"name": "dra"}]
NEED_CRDS = {"kueue", "kai", "volcano", "nfd"}
NODES = [f"gpu{number:02d}" for number in range(1, 9)]

_PDSH = """case "$*" in
*nvidia-smi*) seq -f 'gpu%02g: 6a130f54-faaa-4b8f-847f-be44ab70f917, 1' 8;;
*) cat fabric.txt;;
esac"""
_SCONTROL = """case "$*" in
--version) echo slurm 26.05.0;;
*partition*) echo "PartitionName=$3 Nodes=gpu[01-08]";;
show*) seq -f 'NodeName=gpu%02g State=IDLE' 8;;
esac"""


@pytest.fixture
def site(tmp_path, cluster, fake_command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NFD_NAMESPACE", "node-feature-discovery")
    for name in ("fabric.txt", "rail0.txt", "rail1.txt"):
        (tmp_path / name).write_text(sound_capture())
    (tmp_path / "racks.conf").write_text(RACKS)
    (tmp_path / "model.yaml").write_text("{switches: {leaf: {}}, blocks: [{switch: leaf, nodes: [gpu01]}]}")
    for name, sample in (("sharp.txt", "topology.txt"), ("guids.txt", "guids.txt")):
        (tmp_path / name).write_bytes((DATA / "cases/sharp-topology" / sample).read_bytes())
    fake_command("pdsh", _PDSH)
    fake_command("scontrol", _SCONTROL)
    eks = {f"topology.k8s.aws/network-node-layer-{layer}": f"nn-{layer}" for layer in (1, 2, 3)}
    cluster.create_nodes({name: eks | {CLIQUE: "rack.0", "nvidia.com/gpu.present": "true"} for name in NODES})
    for namespace in ("slurm", "node-feature-discovery"):
        cluster.create_namespace(namespace)
    slurmd = {"app.kubernetes.io/name": "slurmd", "app.kubernetes.io/component": "worker", "slurm.node.name": "gpu01"}
    cluster.create_pod("slurmd-0", "gpu01", "slurm", slurmd)


def failed_plans(folder, *, with_crds):
    failures = {}
    for name, text in CONFIGS.items():
        config = yaml.safe_load(re.sub(r"/etc/slurm/|/var/lib/topocast/", f"{folder}/", text))
        engines = {sink["engine"] for sink in config.get("sinks", [])}
        if not engines or bool(engines & NEED_CRDS) != with_crds:
            continue
        providers = config.get("providers") or [config["provider"]]
        if not {one if isinstance(one, str) else one["name"] for one in providers} <= RUNS_HERE:
            config = {"providers": STAND_INS, "sinks": config["sinks"]}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        result = CliRunner().invoke(cli, ["plan", "-c", "config.yaml"])
        if result.exit_code or "would write" not in result.output:
            failures[name] = result.output[-600:]
    return failures


def test_each_config_would_write_its_targets(site, tmp_path):
    assert failed_plans(tmp_path, with_crds=False) == {}


def test_each_config_for_a_scheduler_would_write_its_objects(site, tmp_path, cluster):
    for path in sorted(outside_file("crds").glob("*.yaml")):
        cluster.apply(path)
    assert failed_plans(tmp_path, with_crds=True) == {}
