from contextlib import asynccontextmanager

import anyio
import pytest
from msgspec.structs import replace

from pipeline.clients.kubernetes.pods import KubePod, pod_cache
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.errors import InputError
from pipeline.model.pools import Pool
from pipeline.model.problems import Problem
from pipeline.state.document import REQUEST_PREFIX
from pipeline.state.store import StateStore
from stages.sink.kubernetes.slinky import read_back
from stages.sink.kubernetes.slinky.dynamic import SPEC_ANNOTATION
from stages.sink.kubernetes.slinky.workers import slurm_name
from tests.rig.kubelet import Answer
from tests.rig.slurm import Slurmctld
from tests.support.components import make_sink
from tests.support.kube import CLIQUE, deliver, open_clients_fixture, running, unanswered, until, wired  # noqa: F401
from tests.support.program import eventually
from tests.support.slurm import units

SLURMD = {"app.kubernetes.io/name": "slurmd"}
PARAMS = {
    "namespace": "slurm",
    "podSelector": {"matchLabels": SLURMD},
    "topologyConfigmapName": "topology",
    "topologyConfigPath": "topology.conf",
}
MAP = "/api/v1/namespaces/slurm/configmaps/topology"
TREE, BLOCK = {"plugin": "topology/tree"}, {"plugin": "topology/block"}
WIRING = wired(a="leaf1 top/x", b="leaf1 top/x", c="leaf2 top/y", d="leaf2 top/y")


def slurmd(cluster, node, ready=True, **labels):
    cluster.create_pod(f"pod-{node}", node, "slurm", SLURMD | labels, ready, spec={"hostname": f"w-{node}"})


def config_map(cluster, **data):
    cluster.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "topology"}, "data": data}, namespace="slurm"
    )


def text(cluster):
    return (cluster.find(MAP) or {}).get("data", {}).get("topology.conf", "")


def specs(cluster):
    found = {
        node["metadata"]["name"]: node["metadata"].get("annotations", {}) for node in cluster.items("/api/v1/nodes")
    }
    return {name: annotations[SPEC_ANNOTATION] for name, annotations in found.items() if SPEC_ANNOTATION in annotations}


@pytest.fixture
def slinky(kubelet, cluster, clients):
    """Four Nodes, three with a slurmd. Makes a sink."""
    cluster.create_nodes({name: {"rack": "r1"} if name in "bc" else {} for name in "abcd"})
    for node in "abc":
        slurmd(cluster, node, pool="big" if node in "ab" else "small")
    store = StateStore()
    return lambda params, **more: make_sink("slinky", PARAMS | params | more, clients=clients, store=store)


@pytest.mark.parametrize(
    ("pod", "name"),
    [
        ({"hostname": "gpu-0"}, "gpu-0"),
        ({"hostname": "gpu-0", "host_network": True}, "node"),
        ({"hostname": "gpu-0", "labels": {"nodeset.slinky.slurm.net/pod-hostname": "real"}}, "real"),
        ({"host_network": True, "labels": {"nodeset.slinky.slurm.net/pod-hostname": "slinky-0"}}, "node"),
        (
            {"hostname": "h", "host_network": True, "labels": {"nodeset.slinky.slurm.net/scaling-mode": "DaemonSet"}},
            "h",
        ),
        ({"hostname": "gpu-0", "labels": {"slurm.node.name": "mine"}}, "mine"),
    ],
)
def test_slurm_names_follow_the_operator(pod, name):
    assert slurm_name(KubePod("pod", "slurm", node="node", **pod)) == name


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "give plugin"),
        (TREE | {"podSelector": {}}, "must not be empty"),
        (TREE | {"namespace": "a/b"}, "not a valid namespace"),
        (TREE | {"topologyConfigPath": "/etc/topology.conf"}, "not a ConfigMap key"),
        (TREE | {"configUpdateMode": "some"}, "skeleton-only"),
        (TREE | {"useDynamicNodes": True, "slurmVersion": "24.11"}, "need Slurm 25.05"),
        ({"topologies": {"t": TREE | {"nodes": ["a"], "podSelector": PARAMS["podSelector"]}}}, "cannot both"),
        ({"topologies": {"t": TREE | {"partition": "p"}}, "useDynamicNodes": True}, "not looked up"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(InputError, match=message):
        make_sink("slinky", PARAMS | params)


async def test_the_config_map_is_written_once_and_other_keys_survive(slinky, cluster):
    config_map(cluster, other="kept")
    assert (await deliver(slinky(BLOCK, blockSizes=[2, 4]), WIRING)).output == "OK\n"
    found = cluster.find(MAP)
    assert found["data"]["other"] == "kept"
    assert text(cluster).startswith("# block001=x\nBlockName=block001 Nodes=w-a,w-b\n")
    assert units(text(cluster))["block002"] == {"w-c"}
    stamps = {key.removeprefix("topograph.run/"): value for key, value in found["metadata"]["annotations"].items()}
    assert stamps.pop("last-updated").endswith("Z")
    assert stamps == {
        "engine": "slinky",
        "topology-managed-by": "topograph",
        "slurm-namespace": "slurm",
        "plugin": "topology/block",
        "block-sizes": "2,4",
    }
    assert not (await deliver(slinky(BLOCK, blockSizes=[2, 4]), WIRING)).changes
    assert not specs(cluster)


async def test_text_over_the_limit_is_a_clear_error(slinky, cluster):
    config_map(cluster, other="x" * ((1 << 20) - 50))
    assert "over the ConfigMap limit of 1 MiB" in (await slinky(TREE).deliver(WIRING)).message


async def test_with_no_pod_nothing_is_written(slinky, cluster):
    failure = await slinky(TREE, podSelector={"matchLabels": {"no": "such"}}).deliver(WIRING)
    assert (failure.status, "no=such" in failure.message, cluster.find(MAP)) == (502, True, None)


async def test_the_source_label_replaces_the_providers_domains(slinky, cluster):
    await deliver(slinky(BLOCK, acceleratorDomainSourceLabel="rack"), wired(a="/x", b="/x/sub"))
    assert text(cluster) == "# block001=r1\nBlockName=block001 Nodes=w-b,w-c\nBlockSizes=2\n"
    assert (await slinky(BLOCK, acceleratorDomainSourceLabel="absent").deliver(WIRING)).status == 502
    await deliver(slinky(TREE, nodeSelector={"rack": "r1"}), WIRING)
    assert units(text(cluster)) == {"leaf1": {"w-b"}, "leaf2": {"w-c"}}


async def test_a_skeleton_loads_and_slurm_accepts_the_annotations(slinky, cluster, tmp_path):
    for params, place in ((TREE, "default:top:leaf2"), (BLOCK, "default:block002")):
        await deliver(slinky(params, useDynamicNodes=True, configUpdateMode="skeleton-only"), WIRING)
        assert "Nodes=" not in text(cluster)
        assert specs(cluster)["c"] == place
        (tmp_path / "topology.conf").write_text(text(cluster))
        with Slurmctld(tmp_path, ["w-a", "w-b", "w-c"]) as slurm:
            for node, spec in specs(cluster).items():
                slurm.run("scontrol", "update", f"NodeName=w-{node}", f"Topology={spec}")
            assert list(slurm.members().values()) == [{"w-a", "w-b"}, {"w-c"}]


async def test_stale_annotations_go_and_those_of_others_stay(slinky, cluster):
    cluster.create_node("other", annotations={SPEC_ANNOTATION: "theirs:b1"})
    cluster.patch_node("a", annotations={SPEC_ANNOTATION: "default:block009"})
    await deliver(slinky(BLOCK, useDynamicNodes=True), WIRING)
    assert specs(cluster).keys() == {"a", "b", "c", "other"}
    await deliver(slinky(BLOCK, useDynamicNodes=True), wired(a="leaf1", b="leaf1", c="leaf2/y"))
    assert specs(cluster) == {"c": "default:block002", "other": "theirs:b1"}
    await deliver(slinky(BLOCK), WIRING)
    assert specs(cluster).keys() == {"other"}


async def test_mode_none_leaves_the_file_and_names_only_what_it_has(slinky, cluster):
    config_map(cluster, **{"topology.conf": "BlockName=block001\nBlockSizes=2\n"})
    plan = await deliver(slinky(BLOCK, useDynamicNodes=True, configUpdateMode="none"), WIRING)
    assert specs(cluster) == {"a": "default:block001", "b": "default:block001"}
    assert "lacks default:block002" in plan.warnings[0]
    assert text(cluster) == "BlockName=block001\nBlockSizes=2\n"


async def test_topologies_by_nodes_and_by_pod_selector(slinky, cluster):
    topologies = {
        "b": TREE | {"nodes": ["w-a,w-c"]},
        "a": BLOCK | {"podSelector": {"matchLabels": {"pool": "big"}}},
        "idle": BLOCK | {"podSelector": {"matchLabels": {"pool": "none"}}},
        "rest": {"plugin": "topology/flat", "clusterDefault": True},
    }
    await deliver(slinky({"topologies": topologies}, useDynamicNodes=True, topologyConfigPath="topology.yaml"), WIRING)
    assert specs(cluster) == {"a": "a:block1,b:top:leaf1", "b": "a:block1", "c": "b:top:leaf2"}
    assert cluster.find(MAP)["data"]["topology.yaml"].count("flat: true") == 2


async def test_a_partition_is_looked_up_in_the_controller_and_then_a_login_pod(slinky, cluster, kubelet):
    for component in ("login", "controller"):
        cluster.create_pod(component, "a", "slurm", {"app.kubernetes.io/component": component})
    kubelet.answers["controller"] = kubelet.answers["login"] = Answer("", "no luck", 1)
    sink = slinky({"topologies": {"t": TREE | {"partition": "gpu"}}}, topologyConfigPath="topology.yaml")
    failure = await sink.deliver(WIRING)
    assert (failure.status, failure.message.count("no luck")) == (500, 2)
    assert [call.pod for call in kubelet.calls] == ["controller", "login"]
    assert list(kubelet.calls[0].command) == ["scontrol", "show", "partition", "gpu"]
    kubelet.answers["login"] = Answer("PartitionName=gpu\n   Nodes=w-c\n")
    await deliver(sink, WIRING)
    assert cluster.find(MAP)["data"]["topology.yaml"].endswith("- switch: leaf2\n          nodes: w-c\n")


@pytest.mark.timeout(1200)
def test_dra_to_a_file_that_slurm_loads_following_pods_and_repairing_drift(cluster, serve, tmp_path):
    cluster.create_nodes({name: {CLIQUE: "uuid.1" if name in "ab" else "uuid.2"} for name in "abcd"})
    for node in "abc":
        slurmd(cluster, node)
    rules = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch", "create", "patch"]},
    ]
    user, kubeconfig = cluster.service_account("topocast", "slurm", rules=rules)
    params = PARAMS | BLOCK | {"useDynamicNodes": True, "stableBlocks": True}
    server = serve(
        {"provider": "dra", "sinks": [{"engine": "slinky", "params": params}]}, {"KUBECONFIG": str(kubeconfig)}
    )
    runs = server.settled()["discovery"]["runs"]

    def holds(first, second):
        wanted = {"block001": first, "block002": second}
        annotations = {node: f"default:{block}" for block, nodes in wanted.items() for node in nodes}
        blocks = {block: {f"w-{node}" for node in nodes} for block, nodes in wanted.items()}
        eventually(lambda: units(text(cluster)) == blocks and specs(cluster) == annotations)
        (tmp_path / "slurm").mkdir(exist_ok=True)
        (tmp_path / "slurm/topology.conf").write_text(text(cluster))
        with Slurmctld(tmp_path / "slurm", [f"w-{node}" for node in "abcd"]) as slurm:
            assert slurm.members() == blocks

    holds("ab", "c")
    slurmd(cluster, "d", ready=False)
    holds("ab", "cd")
    cluster.delete_pod("pod-a", "slurm")
    cluster.delete_pod("pod-b", "slurm")
    holds("", "cd")
    cluster.request("PATCH", MAP, {"data": {"topology.conf": "edited"}})
    holds("", "cd")
    cluster.request("DELETE", MAP)
    holds("", "cd")
    cluster.patch_node("c", annotations={SPEC_ANNOTATION: None})
    holds("", "cd")
    assert server.settled()["discovery"]["runs"] == runs
    assert not cluster.audit(user=user, code=403)


async def test_a_topology_that_names_no_node_names_slurms_nodes(cluster, clients, slinky):
    topology = wired(**{"w-a": "leaf1", "w-b": "leaf2", "w-z": "leaf2"})
    await deliver(slinky(TREE), topology)
    assert units(text(cluster)) == {"leaf1": {"w-a"}, "leaf2": {"w-b"}, "no-topology": {"w-c"}}

    # A request's nodes are listed whether or not they have pods, as by Topograph.
    params = PARAMS | TREE | {"useDynamicNodes": True}
    await deliver(make_sink("slinky", params, name=f"{REQUEST_PREFIX}1", is_request=True, clients=clients), topology)
    assert text(cluster) == "SwitchName=leaf1 Nodes=w-a\nSwitchName=leaf2 Nodes=w-b,w-z\n"
    assert specs(cluster) == {"a": "default:leaf1", "b": "default:leaf2"}


async def test_a_refused_config_map_is_500_and_annotates_nothing(cluster, slinky):
    frozen = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "topology"}, "immutable": True}
    cluster.apply(frozen, namespace="slurm")
    failure = await slinky(BLOCK | {"useDynamicNodes": True}).deliver(WIRING)
    assert (failure.status, "immutable" in failure.message, specs(cluster)) == (500, True, {})


async def test_pods_that_are_unready_or_missing_change_no_size(cluster, clients):
    racks = wired(**{f"n{number}": f"/rack{number // 4}" for number in range(8)})
    cluster.create_nodes({name: {} for name in racks.nodes})
    for name in ("n0", "n1", "n4"):
        slurmd(cluster, name)
    sink = make_sink("slinky", PARAMS | BLOCK | {"useDynamicNodes": True}, clients=clients)
    await deliver(sink, racks)
    assert text(cluster).endswith("BlockSizes=4,8\n")
    assert list(units(text(cluster)).values()) == [{"w-n0", "w-n1"}, {"w-n4"}]

    cluster.set_pod_ready("pod-n0", False, "slurm")
    pods = await pod_cache(clients, "slurm", LabelSelector(SLURMD))
    await until(lambda: not pods.items["pod-n0"].ready)
    assert not (await deliver(sink, racks)).changes
    request = make_sink("slinky", PARAMS | BLOCK, name=f"{REQUEST_PREFIX}1", is_request=True, clients=clients)
    await deliver(request, racks)
    assert "w-n0" not in text(cluster)


async def test_a_hand_kept_text_is_copied_and_its_names_are_adopted(slinky, cluster):
    theirs = "SwitchName=left Nodes=w-a,w-b\nSwitchName=right Nodes=w-c\nSwitchName=root Switches=left,right\n"
    config_map(cluster, **{"topology.conf": f"# Ours.\n{theirs}"})
    sink = slinky(TREE)
    await deliver(sink, WIRING)
    await deliver(sink, wired(a="leaf1 top", b="leaf2 top", c="leaf2 top"))
    assert units(text(cluster)) == {"left": {"w-a"}, "right": {"w-b", "w-c"}}
    assert cluster.find(MAP)["data"]["topology.conf.before-topocast"] == f"# Ours.\n{theirs}"


async def test_only_the_facet_of_the_plugin_is_waited_for(slinky, cluster):
    assert (await deliver(slinky(BLOCK), unanswered("domains", WIRING))).pending
    assert not text(cluster)
    assert not (await deliver(slinky(BLOCK), unanswered("fabric", WIRING))).pending
    assert not (
        await deliver(slinky(BLOCK, acceleratorDomainSourceLabel="rack"), unanswered("domains", WIRING))
    ).pending
    slinky(BLOCK, acceleratorDomainSourceLabel="rack").engine.check_facets(["fabric"])
    with pytest.raises(InputError, match="domains"):
        slinky(BLOCK).engine.check_facets(["fabric"])


async def test_a_pool_limits_the_nodes_that_have_a_place(slinky, cluster):
    await deliver(slinky(BLOCK, pool="racks"), replace(WIRING, pools=(Pool("racks", frozenset("ab")),)))
    assert units(text(cluster)) == {"block001": {"w-a", "w-b"}}


@asynccontextmanager
async def reading_back(sink, monkeypatch):
    """Gives a function that waits for a plan whose conditions are of just these kinds, and returns it."""

    async def plan_with(topology, *kinds):
        with anyio.fail_after(60):
            while True:
                plan = await deliver(sink, topology)
                if (plan.is_compared or plan.unchecked) and tuple(one.kind for one in plan.conditions) == kinds:
                    return plan
                await anyio.sleep(0.1)

    for name in ("POLL_SECONDS", "RETRY_SECONDS", "REST_FACTOR"):
        monkeypatch.setattr(read_back, name, 0.1)
    async with running(sink.engine.watch, lambda drift=True: None):
        yield plan_with


def controller(cluster, kubelet, slurm):
    def answer(call):
        done = slurm.run(*call.command, check=False)
        return Answer(done.stdout, done.stderr, done.returncode)

    cluster.create_pod("controller", "d", "slurm", {"app.kubernetes.io/component": "controller"})
    kubelet.answers["controller"] = answer


async def test_slurmctld_is_stale_until_it_has_loaded_the_config_map(slinky, cluster, kubelet, tmp_path, monkeypatch):
    sink, moved = slinky(BLOCK), wired(a="leaf1/x", b="leaf1/y", c="leaf2/y", d="leaf2/x")
    await deliver(sink, WIRING)
    (tmp_path / "topology.conf").write_text(text(cluster))
    with Slurmctld(tmp_path, ["w-a", "w-b", "w-c"]) as slurm:
        controller(cluster, kubelet, slurm)
        async with reading_back(sink, monkeypatch) as plan_with:
            assert (await plan_with(WIRING)).is_compared
            (stale,) = (await plan_with(moved, "scheduler-stale")).conditions
            assert ("it has w-b in another place" in stale.message, stale.after) == (True, 300)
            (tmp_path / "topology.conf").write_text(text(cluster))
            slurm.run("scontrol", "reconfigure")
            await plan_with(moved)

            # The partition has a node that is in no block, which only a fault of its own excuses.
            lost = wired(a="leaf1", b="leaf1/y", c="leaf2/y")
            _, lacking = (await plan_with(lost, "scheduler-stale", "scheduler-config")).conditions
            assert lacking.message.startswith("partition all has w-a, which topology default lacks")
            await plan_with(replace(lost, problems=[Problem("no-nvlink", "a", ("a",))]), "scheduler-stale")


async def test_dynamic_nodes_are_read_back_by_their_places(slinky, cluster, kubelet, tmp_path, monkeypatch):
    sink = slinky(TREE, useDynamicNodes=True, configUpdateMode="skeleton-only")
    await deliver(sink, WIRING)
    (tmp_path / "topology.conf").write_text(text(cluster))
    with Slurmctld(tmp_path, ["w-a", "w-b", "w-c"]) as slurm:
        controller(cluster, kubelet, slurm)
        async with reading_back(sink, monkeypatch) as plan_with:
            await plan_with(WIRING, "scheduler-stale")
            for node, spec in specs(cluster).items():
                slurm.run("scontrol", "update", f"NodeName=w-{node}", f"Topology={spec}")
            assert (await plan_with(WIRING)).is_compared


async def test_a_controller_that_cannot_be_asked_is_a_note_and_delays_no_write(slinky, cluster, kubelet, monkeypatch):
    cluster.create_pod("controller", "d", "slurm", {"app.kubernetes.io/component": "controller"})
    kubelet.answers["controller"] = Answer(stderr="no luck", exit_code=1)
    async with reading_back(sink := slinky(TREE), monkeypatch) as plan_with:
        (note,) = (await plan_with(WIRING)).unchecked
        assert "is not checked: in controller, scontrol said" in note
        kubelet.answers["controller"], calls = Answer(hang=True), len(kubelet.calls)
        await until(lambda: len(kubelet.calls) > calls)
        with anyio.fail_after(30):
            await deliver(sink, wired(a="leaf1 top", b="leaf2 top", c="leaf2 top"))
        assert units(text(cluster))["leaf2"] == {"w-b", "w-c"}


async def test_a_topology_has_the_nodes_of_every_partition_that_names_it(slinky, cluster, kubelet, tmp_path):
    named = {"topologyConfigPath": "topology.yaml"}
    await deliver(slinky({"topologies": {"t": TREE | {"nodes": ["w-a,w-b,w-c"]}}}, **named), WIRING)
    (tmp_path / "topology.yaml").write_text(before := cluster.find(MAP)["data"]["topology.yaml"])
    partitions = {"old": "Nodes=w-a,w-b Topology=t", "new": "Nodes=w-c Topology=t"}
    with Slurmctld(tmp_path, ["w-a", "w-b", "w-c"], partitions=partitions) as slurm:
        controller(cluster, kubelet, slurm)
        plan = await deliver(slinky({"topologies": {"t": TREE | {"partition": "old"}}}, **named), WIRING)
    assert (plan.held, plan.is_compared, cluster.find(MAP)["data"]["topology.yaml"]) == ("", False, before)
