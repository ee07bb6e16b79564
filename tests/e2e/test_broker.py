"""Real brokers on a real API server, with a stand-in kubelet."""

import pytest

from tests.rig.kubelet import Answer
from tests.support.brokers import EXEC_RULES, NODE_RULES, broker_fixture, daemon_set, rule  # noqa: F401
from tests.support.kube import DOMAIN
from tests.support.program import eventually, save, topocast

WORKERS = [f"worker-{number}" for number in range(4)]
FIRST, SECOND = (f"00000000-0000-0000-0000-0000000000{end}" for end in ("ab", "cd"))
SELECTOR = {"mokka.nvidia.com/type": "sgpu"}
FIELDS = "fabric.clusterUuid,fabric.cliqueId,fabric.state,fabric.status"
SOURCE = {"gpuOperatorNamespace": "topograph", "devicePluginDaemonSet": "nvidia-smi"}
PROVIDER = {
    "name": "infiniband-k8s",
    "params": {"nodeSelector": SELECTOR, "accelerator": {"source": "nvidia-smi", "nvidiaSmi": SOURCE}},
}
CLUSTER_ID = "topograph.run/cluster-id"


def identity(node):
    return {"topograph.run/instance": node, "topograph.run/region": "local"}


def test_simulated_gb200_nodes_get_their_domains_though_every_scan_fails(cluster, kubelet, serve, broker):
    cluster.create_nodes(dict.fromkeys(WORKERS, SELECTOR))
    daemon_set(cluster, "topograph", "nvidia-smi", WORKERS)
    daemon_set(cluster, "topograph", "node-data-broker", WORKERS, containers=("sidecar", "node-data-broker"))
    cluster.set_pod_ready("node-data-broker-worker-1", False, "topograph")
    kubelet.default = Answer(stderr="ibnetdiscover: iberror: failed: discover failed\n", exit_code=255)
    for node, row in zip(WORKERS, [f"{FIRST}, 0", f"{FIRST}, 0", f"{SECOND}, 0", "[N/A], [N/A]"], strict=True):
        kubelet.answers[f"nvidia-smi-{node}"] = Answer(f"{row}\n" * 4)
    user, kubeconfig = cluster.service_account("broker", "topograph", NODE_RULES + EXEC_RULES)
    rules = [rule("", "nodes", "list", "watch", "patch"), rule("", "pods", "watch"), *EXEC_RULES]
    _, own_kubeconfig = cluster.service_account("server", "topograph", rules)
    env = {"NODE_DATA_BROKER_NAME": "node-data-broker", "NODE_DATA_BROKER_NAMESPACE": "topograph"}

    server = serve({"provider": PROVIDER, "sinks": [{"engine": "k8s"}]}, env | {"KUBECONFIG": str(own_kubeconfig)})
    brokers = [broker(node, PROVIDER, {"KUBECONFIG": str(kubeconfig)}) for node in WORKERS]

    def domains():
        return [cluster.labels(node).get(DOMAIN) for node in WORKERS]

    eventually(lambda: domains() == [f"{FIRST}.0", f"{FIRST}.0", f"{SECOND}.0", None], timeout=120)
    eventually(lambda: all(each.health() == (200, "ok") for each in brokers))
    assert cluster.annotations("worker-3") == identity("worker-3")
    eventually(lambda: "no NVLink domain" in server.status()["unplaced"]["worker-3"])

    kubelet.answers["nvidia-smi-worker-3"] = Answer(f"{SECOND}, 0\n" * 4)
    eventually(lambda: domains()[3] == f"{SECOND}.0")

    assert not [key for node in WORKERS for key in cluster.labels(node) if key.startswith("fabric.")]
    discovery = server.status()["discovery"]
    assert (discovery["state"], "discover failed" in discovery["error"]) == ("degraded", True)
    assert {(call.container, " ".join(call.command)) for call in kubelet.calls} == {
        ("node-data-broker", "ibnetdiscover"),
        (
            "main",
            f"nvidia-smi --query-gpu={FIELDS} --format=csv,noheader",
        ),
        ("main", "nvidia-smi -q"),
    }
    assert sorted((event.verb, event.name) for event in cluster.writes(user=user, resource="nodes")) == [
        ("patch", node) for node in [*WORKERS, "worker-3"]
    ]

    kubelet.answers["nvidia-smi-worker-3"] = Answer("[Unknown Error], [Unknown Error]\n" * 4)
    eventually(lambda: any("nvlink-unhealthy: worker-3" in one["message"] for one in server.status()["attention"]))
    assert domains()[3] == f"{SECOND}.0"
    assert [each.stop() for each in brokers] == [0] * 4


def test_it_writes_only_changes_and_a_failed_query_removes_nothing(cluster, kubelet, broker):
    cluster.create_node("n1", annotations={"other": "kept"})
    daemon_set(cluster, "topograph", "nvidia-smi", ["n1"])
    kubelet.default = Answer(f"{FIRST}, 7\n")
    running = broker("n1", PROVIDER, refreshInterval="100ms")
    wanted = identity("n1") | {"other": "kept", CLUSTER_ID: f"{FIRST}.7"}
    eventually(lambda: cluster.annotations("n1") == wanted)

    for answer in (kubelet.default, Answer("Failed to initialize NVML\n", exit_code=9), Answer("[N/A", cut_off=True)):
        kubelet.default, calls = answer, len(kubelet.calls)
        eventually(lambda calls=calls: len(kubelet.calls) > calls + 2)
    assert (cluster.annotations("n1"), len(cluster.writes(resource="nodes"))) == (wanted, 1)
    assert running.health() == (200, "ok")
    assert running.log.count("Failed to initialize NVML") == 1

    kubelet.default = Answer("00000000-0000-0000-0000-000000000000, 0\n")
    cluster.patch_node("n1", annotations={"topograph.run/instance": "edited"})
    eventually(lambda: cluster.annotations("n1") == identity("n1") | {"other": "kept"})


def test_it_is_unready_until_its_node_exists(cluster, broker):
    running = broker("n1", {"name": "test"})
    eventually(lambda: "not found" in running.log)
    assert running.health()[0] == 503
    cluster.create_node("n1")
    eventually(lambda: running.health() == (200, "ok"))
    assert cluster.annotations("n1") == identity("n1")


@pytest.mark.parametrize(
    ("config", "node", "complaint"),
    [
        ("provider: {name: dra}", "", "NODE_NAME is not set"),
        ("healthzPort: 8080", "n1", "broker.yaml: provider: is required"),
        ("provider: {name: dra}\nhealthzPort: 0", "n1", "healthzPort: expected at least 1"),
        ("provider: {name: infiniband-k8}", "n1", "did you mean infiniband-k8s?"),
        ("provider: {name: infiniband-k8s, params: {accelerator: {source: smi}}}", "n1", "accelerator.source"),
    ],
)
def test_a_bad_start_is_explained(tmp_path, config, node, complaint):
    done = topocast("broker", "--config", save(tmp_path / "broker.yaml", config), env={"NODE_NAME": node})
    assert (done.returncode, complaint in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr


def test_version():
    assert topocast("broker", "--version").stdout.startswith("Version: ")
