"""Follows each runbook from its first command to its last, on a mixed cluster with the real slurmctld or API server."""

import re

import pytest
import yaml

from tests.rig.helm import Release, helm
from tests.rig.kubelet import Answer
from tests.rig.kubernetes import node
from tests.rig.provision import outside_file
from tests.support.fabrics import Layout, switch_id
from tests.support.hosts import expand
from tests.support.manual import blocks
from tests.support.program import eventually, topocast
from tests.support.slurm_site import Site

pytestmark = pytest.mark.timeout(1200)
TIER, DOMAIN = "fabric.topograph.run/tier-", "accelerator.topograph.run/domain"


def snippet(reader, word):
    """The page's first YAML block with this word."""
    return yaml.safe_load(reader.localised(next(text for text in blocks(reader.page, "yaml") if word in text)))


@pytest.mark.parametrize("reader", ["docs/runbook-slurm.md"], indirect=True)
def test_slurm(reader, fake_command):
    def configure(config, name="config.yaml"):
        config["sinks"][0]["params"]["minReconfigureInterval"] = "0s"
        reader.configure(config, f"etc/topocast/{name}")

    def recable(recabled):
        site.recabled = recabled
        site.show()

    (reader.folder / "etc/slurm").rmdir()
    (ansible := reader.folder / "srv/ansible/roles/slurm/files").mkdir(parents=True)
    with Site(reader.folder / "etc", fake_command, "tree", racks=2) as site:
        fake_command("sbatch", site.slurm.script("sbatch"))
        hand_kept, in_use = site.slurm.members(), site.path.with_name("topology.yaml")
        recable({"hgx1n8": "hgx2"})
        configure(config := reader.page_config())
        reader.run(until="topocast status")
        assert (site.path.read_text(), site.slurm.reconfigures) == (site.hand_kept(), 0)

        server = reader.serve()
        reader.run(until="next.yaml")
        assert (site.spread(16, "cpu"), len(site.spread(68, "all"))) == ({"cpu"}, 5)

        configure(config := config | snippet(reader, "topologies"), "next.yaml")
        reader.run(until="topocast freeze")
        assert (ansible / "topology.yaml").read_text() == in_use.read_text()
        assert (len(site.spread(18, "gb200")), site.spread(16, "cpu")) == (1, {"cpu"})

        config["sinks"][0]["params"] |= snippet(reader, "afterWrite")
        reloads = reader.log.count("reloaded the config")
        configure(config)
        eventually(lambda: reader.log.count("reloaded the config") > reloads)
        reader.run(until="topocast rescan")
        recable({})
        reader.run(until="topocast rollback")
        reader.run(until="topocast thaw")
        assert "hgx1n8" in site.slurm.members("fabric")["ib-hgx2"]
        reader.run(until="topocast validate")
        eventually(lambda: "hgx1n8" in site.slurm.members("fabric")["ib-hgx1"])
        eventually(lambda: "hgx1n[1-8]" in (ansible / "topology.yaml").read_text())

        server.settled()
        assert "would write: slurm" not in reader.run(until="cp -a")
        reader.stop()
        reader.run(until="topocast status")
        server = reader.serve()
        reader.run(until="sed -i")
        assert server.settled()["attention"] == []

        reader.stop()
        reader.run()
        assert site.slurm.members() == hand_kept


class LabelledCluster:
    """GB200 racks, H100s and CPU Nodes, with the labels that Topograph gave them before dgx4 was recabled."""

    def __init__(self, cluster):
        self.leaves = {host: f"leaf{rack}" for rack in (1, 2) for host in expand(f"r{rack}n[01-18]")}
        self.leaves |= {"dgx1": "leaf3", "dgx2": "leaf3", "dgx3": "leaf4", "dgx4": "leaf4"}
        self._kubelet = cluster.kubelet
        gpus = [node(host, self._labels(host), gpus=4) for host in self.leaves]
        cluster.create_nodes([*gpus, *(node(host, {f"{TIER}0": "no-topology"}) for host in ("cpu1", "cpu2"))])
        self.recable("dgx4", "leaf3")
        cluster.create_namespace("topograph")
        labels = {"app": "topograph"}
        pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "topograph"}]}}
        deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "topograph"}}
        spec = {"selector": {"matchLabels": labels}, "template": pod}
        cluster.apply(deployment | {"spec": spec}, namespace="topograph")

    def _labels(self, host):
        labels = {"nvidia.com/gpu.present": "true", "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
        labels |= {f"{TIER}0": switch_id(self.leaves[host]), f"{TIER}1": switch_id("spine")}
        if host.startswith("r"):
            clique = f"rack{host[1]}.0"
            labels |= {"nvidia.com/gpu.product": "NVIDIA-GB200", "nvidia.com/gpu.clique": clique, DOMAIN: clique}
        return labels

    def recable(self, moved, leaf):
        self.leaves[moved], layout = leaf, Layout()
        for host, switch in self.leaves.items():
            layout.plug([host], switch)
        layout.join(sorted(set(self.leaves.values())), ["spine"])
        self._kubelet.default = Answer(layout.capture())


@pytest.mark.parametrize("reader", ["docs/runbook-kubernetes.md"], indirect=True)
def test_kubernetes(reader, cluster, kubectl):
    def mount_config():
        """As the kubelet would."""
        release = Release(helm("get", "manifest", "topocast", "-n", "topocast"))
        reader.configure(release.config())
        return release

    site = LabelledCluster(cluster)
    before = cluster.all_labels()
    reader.save("values.yaml", blocks(reader.page, "yaml")[0])
    reader.run(until="kubectl")
    release = mount_config()
    broker = release.pod("DaemonSet")
    cluster.create_pod("broker", "r1n01", "topocast", broker["metadata"]["labels"], spec=broker["spec"])
    # What runs in the pod has only the rights that the chart has granted.
    user, kubeconfig = cluster.service_account(release.pod()["spec"]["serviceAccountName"], "topocast")
    eventually(lambda: cluster.allowed(user, "list", "nodes"))
    in_pod = release.env() | {"POD_NAMESPACE": "topocast", "KUBECONFIG": str(kubeconfig)}
    as_pod = " ".join(["env", *(f"{name}={value}" for name, value in in_pod.items()), "topocast"])
    reader.replacements["-- topocast"] = f"-- {as_pod}"
    server = reader.serve(f"{as_pod} serve")
    reader.run(until="kubectl -n topograph scale")
    assert cluster.all_labels() == before
    assert "a node is unplaced" not in reader.log

    reader.run(until="topocast status")
    mount_config()
    reader.run(until="topocast rescan")
    changed = {name: labels.get(f"{TIER}0") for name, labels in cluster.all_labels().items() if labels != before[name]}
    assert changed == {"dgx4": switch_id("leaf3"), "cpu1": None, "cpu2": None}

    for crd in ("kueue.x-k8s.io_topologies", "kai.scheduler_topologies", "topology.volcano.sh_hypernodes"):
        cluster.apply(outside_file(f"crds/{crd}.yaml"))
    config = yaml.safe_load(reader.config_path.read_text())
    config["sinks"] += map(yaml.safe_load, re.findall(r"`(\{engine: .*?\})` \|", reader.page.read_text()))
    done = topocast("plan", "-c", reader.save("more.yaml", yaml.safe_dump(config)), env=in_pod | cluster.env)
    assert done.stdout.count("fabric-gb200") >= 2 and "3 sinks would write" in done.stdout, done

    site.recable("dgx4", "leaf4")
    reader.run(until="topocast status")
    reader.stop()
    server = reader.serve(f"{as_pod} serve")
    reader.run(until="pruneOnUninstall")
    assert server.settled()["attention"] == []
    assert cluster.labels("dgx4") == before["dgx4"]

    reader.stop()
    reader.run()
    # The command of the Job, which tests/shipping runs as Helm's hook.
    done = topocast("prune", "--all", "--yes", "-c", reader.config_path, env={"POD_NAMESPACE": "topocast"})
    assert done.returncode == 0, done.stderr
    assert not [key for labels in cluster.all_labels().values() for key in labels if "topograph" in key]
