"""`spread --pods` on pods that wait, with the real API server. Where kube-scheduler is theirs, it is the judge."""

import os
import random

import pytest
import yaml
from msgspec.structs import replace

from pipeline.model.topology import Node
from tests.rig.kubernetes import node
from tests.support.hosts import expand
from tests.support.kube import DOMAIN, HOSTNAME, tier
from tests.support.placement import Asker, judged_pods
from tests.support.program import ROOT
from tests.support.slurm import rack, topology

# gb-12 has lost its clique, and the two H100 Nodes never had one.
RACKS = {"rack1": expand("gb-[01-04]"), "rack2": expand("gb-[05-08]"), "rack3": expand("gb-[09-11]")}
WIRING = topology(*(rack(names, f"leaf-{name} spine", name) for name, names in RACKS.items()))
OTHERS = {"gb-12": "leaf-rack3", "h-1": "leaf-h", "h-2": "leaf-h"}
WIRING = replace(WIRING, nodes=WIRING.nodes | {name: Node(name, "", (leaf, "spine")) for name, leaf in OTHERS.items()})
SHORT_RACK = "It needs 4 Nodes in one domain; the most free is 3, in rack3, where gb-12 has no NVLink."
KUEUE = "kueue.x-k8s.io/"


@pytest.fixture
def ask(tmp_path):
    return Asker(tmp_path, WIRING)


def create_nodes(cluster, taints=None):
    manifests = []
    for name, one in WIRING.nodes.items():
        labels = {tier(number): switch for number, switch in enumerate(one.path)} | {HOSTNAME: name}
        labels |= {"nvidia.com/gpu.product": name.partition("-")[0], "nvidia.com/gpu.present": "true"}
        manifests.append(node(name, labels | ({DOMAIN: one.domain} if one.domain else {}), gpus=4))
        manifests[-1]["spec"]["taints"] = (taints or {}).get(name, [])
    cluster.create_nodes([*manifests, node("cpu-1")])


def needing(**limits):
    limits = {"nvidia.com/gpu" if name == "gpus" else name: str(amount) for name, amount in limits.items()}
    return {"containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}]}


def occupy(cluster, hosts):
    cluster.each(lambda name: cluster.create_pod(f"on-{name}", name, spec=needing(gpus=4)), expand(hosts))


def affinity(job, key, kind="podAffinity"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"job": job}}}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def gang(cluster, job, count, spec=None, annotations=None, labels=None, **metadata):
    options = {"labels": {"job": job} | (labels or {}), "metadata": {"annotations": annotations or {}} | metadata}
    spec = needing(gpus=4) | (spec or {})
    cluster.each(lambda number: cluster.create_pod(f"{job}-{number}", spec=spec, **options), range(count))


def why(ask, job, is_topology=True, key="job"):
    pending = ask.json("spread", "--pods", f"{key}={job}")["pending"]
    assert pending["isTopology"] == is_topology, pending
    assert pending["reason"].startswith("The topology is why. " if is_topology else "The topology is not why")
    return pending["reason"]


def example(name):
    return list(yaml.safe_load_all((ROOT / f"config/examples/workloads/{name}.yaml").read_text()))


def test_a_gang_with_an_affinity_is_told_what_it_lacks_before_and_after_its_first_pods_land(ask, cluster):
    create_nodes(cluster)
    occupy(cluster, "gb-[01-03,05-07]")
    gang(cluster, "train", 4, {"affinity": affinity("train", DOMAIN)})
    assert why(ask, "train").endswith(
        f"{SHORT_RACK} A job of 3 pods would start now, as would one that only prefers one domain."
    )
    assert ask.run("spread", "--pods", "job=train").stdout.startswith("Job job=train: 4 nodes, pending\n")

    cluster.request(
        "POST",
        "/api/v1/namespaces/default/pods/train-0/binding",
        {"metadata": {"name": "train-0"}, "target": {"name": "gb-09"}},
    )
    cluster.start_scheduler()
    assert sum("nodeName" in pod["spec"] for pod in judged_pods(cluster, "job")) == 3
    assert "it is tied to rack3, with 3 pods and room for 0 more, where gb-12 has no NVLink." in why(ask, "train")
    for name in expand("gb-[05-07]"):
        cluster.delete_pod(f"on-{name}")
    assert "All of it fits in rack2, so delete its pods" in why(ask, "train")
    text = ask.run("spread", "--pods", "job=train").stdout
    assert "3 nodes, as compact as" in text and "Its other pods are pending\n  The topology is why." in text


def test_other_reasons_are_not_blamed_on_the_topology(ask, cluster):
    create_nodes(cluster)
    gang(cluster, "fits", 4, {"affinity": affinity("fits", DOMAIN)})
    assert "it has room for these pods now" in why(ask, "fits", False)
    gang(cluster, "huge", 15, {"affinity": affinity("huge", DOMAIN)})
    assert "The job needs 15 Nodes, and only 14 that it could use are free." in why(ask, "huge", False)
    gang(cluster, "greedy", 1, needing(memory="1Ti", gpus=1))
    assert "(too little memory: gb-[01-12],h-[1-2])" in why(ask, "greedy", False)
    gang(cluster, "gated", 5, {"affinity": affinity("gated", DOMAIN), "schedulingGates": [{"name": "a.b/wait"}]})
    assert "they have the scheduling gate a.b/wait" in why(ask, "gated", False)
    gang(cluster, "follower", 1, {"affinity": affinity("leader", DOMAIN)})
    assert "their podAffinity names other pods" in why(ask, "follower", False)


def test_labels_that_are_missing_or_are_the_sites_own(ask, cluster):
    create_nodes(cluster)
    gang(cluster, "typo", 2, {"affinity": affinity("typo", tier(7))})
    assert f"No Node that the job could use has the label {tier(7)}." in why(ask, "typo")
    for name in expand("gb-[01-03]"):
        cluster.patch_node(name, {"example.com/rack": "rack1"})
    gang(cluster, "own", 4, {"affinity": affinity("own", "example.com/rack")})
    assert "in one domain; the most free is 3, in rack1, and gb-04 has no label example.com/rack." in why(ask, "own")


def test_someone_who_may_read_only_pods_is_told_so_and_still_gets_the_spread(ask, cluster, monkeypatch):
    gang(cluster, "train", 1)
    cluster.create_pod("running", "gb-01", labels={"job": "train"})
    _, kubeconfig = cluster.service_account(
        "user", rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    )
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    report = ask.json("spread", "--pods", "job=train")
    assert report["nodes"] == 1
    assert "is not known: cannot list nodes" in report["pending"]["reason"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TOPOCAST_TEST_LOADS", "1"))))
def test_there_is_room_for_just_as_many_pods_as_the_scheduler_binds(ask, cluster, seed):
    chance, names = random.Random(seed), list(WIRING.nodes)
    taints = {
        name: [{"key": chance.choice("ab"), "value": "x", "effect": "NoSchedule"}] for name in chance.sample(names, 4)
    }
    create_nodes(cluster, taints)
    for number, name in enumerate(chance.choices(names, k=8)):
        sidecar = needing(cpu="20500m")["containers"][0] | {
            "name": "side",
            "restartPolicy": chance.choice(["Always", None]),
        }
        spec = needing(gpus=chance.randint(0, 2), cpu=10, memory="100Gi") | {"initContainers": [sidecar]}
        cluster.create_pod(f"load-{number}", name, spec=spec)
    cluster.create_pod("first", "cpu-1", labels={"job": "all"})
    cluster.patch_node("cpu-1", {tier(1): "spine"})
    unwanted = {"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": chance.sample(names, 2)}]}
    rules = affinity("all", tier(1)) | chance.choice([{}, {}, affinity("all", HOSTNAME, "podAntiAffinity")])
    rules["nodeAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [unwanted]}}
    spec = needing(gpus=chance.choice([2, 4]), cpu=chance.choice([20, 30]), memory=chance.choice(["1e9", "250G"]))
    gang(cluster, "all", 26, spec | {"affinity": rules, "tolerations": [{"key": "a", "value": "x"}]})
    reason = why(ask, "all", False)
    cluster.start_scheduler()
    bound = sum("nodeName" in pod["spec"] for pod in judged_pods(cluster, "job")) - 1
    assert f"have room for {bound}." in reason or f"only {bound} that it could use" in reason


def install(cluster, *kinds):
    """CRDs that take any object, by group, version, plural, kind and scope."""
    for text in kinds:
        group, version, plural, kind, scope = text.split()
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": scope, "names": {"plural": plural, "kind": kind}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        metadata = {"name": f"{plural}.{group}"}
        cluster.apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": metadata,
                "spec": spec,
            }
        )


def manifest(version, kind, name, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def levels(version, name, *keys):
    return manifest(version, "Topology", name, levels=[{"nodeLabel": key} for key in keys])


def install_kueue(cluster):
    kinds = (
        "resourceflavors ResourceFlavor Cluster",
        "clusterqueues ClusterQueue Cluster",
        "topologies Topology Cluster",
    )
    install(cluster, *(f"kueue.x-k8s.io v1beta2 {kind}" for kind in (*kinds, "localqueues LocalQueue Namespaced")))


def test_kueue_is_judged_by_its_queues_flavors_while_the_job_has_no_pods(ask, cluster):
    install_kueue(cluster)
    create_nodes(cluster, {name: [{"key": "pool", "effect": "NoSchedule"}] for name in WIRING.nodes})
    occupy(cluster, "gb-[01-03,05-07]")
    flavor, *others, job = example("kueue")
    flavor["spec"]["tolerations"] = [{"key": "pool", "operator": "Exists"}]
    fabric = levels(f"{KUEUE}v1beta2", "fabric", tier(1), tier(0), HOSTNAME)
    cluster.each(cluster.apply, [flavor, *others, job, fabric])
    name = job["metadata"]["name"]
    assert why(ask, name, False, "job-name").endswith(
        "now. The scheduler's own reason is: Kueue has not admitted the Job."
    )
    assert ask.json("spread", "--pods", f"job-name in (x, {name}),!a,b!=c")["nodes"] == 4
    assert "no pod matches" in ask.error("spread", "--pods", f"job-name notin ({name}),!job,job-name")

    queued = {f"{KUEUE}queue-name": "gpu"}
    gang(cluster, "whole", 4, annotations={f"{KUEUE}podset-required-topology": DOMAIN}, labels=queued)
    assert "no ResourceFlavor of its queue names a Topology with that level" in why(ask, "whole")
    cluster.apply(levels(f"{KUEUE}v1beta2", "fabric", tier(1), tier(0), DOMAIN, HOSTNAME))
    assert SHORT_RACK in why(ask, "whole")
    assert "in one leaf; the most free is 3, in leaf-rack3 (" in why(ask, name, key="job-name")
    sliced = {f"{KUEUE}podset-slice-required-topology": DOMAIN, f"{KUEUE}podset-slice-size": "2"}
    gang(cluster, "sliced", 4, annotations=sliced, labels=queued)
    assert "2 slices of 2 pods, each in one domain, and there is room for 1. With slices of 1" in why(ask, "sliced")


def test_kai_and_volcano_are_judged_by_their_pod_groups_and_by_what_the_sinks_wrote(ask, cluster):
    kai, volcano, hyper = "kai.scheduler/v1alpha1", "scheduling.volcano.sh/v1beta1", "topology.volcano.sh/v1alpha1"
    install(
        cluster,
        "kai.scheduler v1alpha1 topologies Topology Cluster",
        "scheduling.run.ai v2alpha2 podgroups PodGroup Namespaced",
        "scheduling.volcano.sh v1beta1 podgroups PodGroup Namespaced",
        "topology.volcano.sh v1alpha1 hypernodes HyperNode Cluster",
    )
    create_nodes(cluster)
    occupy(cluster, "gb-[01-03,05-07]")

    def hypernode(name, number, tier_name, kind, members):
        members = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for member in members]
        return manifest(hyper, "HyperNode", name, tier=number, tierName=tier_name, members=members)

    one_leaf = example("volcano")[0]["spec"]["networkTopology"]
    one_domain = one_leaf | {"highestTierName": "accelerator-domain"}
    constraint = {"topology": "fabric", "requiredTopologyLevel": DOMAIN}
    groups = {
        "leaf": {"networkTopology": one_leaf},
        "domain": {"networkTopology": one_domain},
        "soft": {"networkTopology": one_domain | {"mode": "soft"}},
        "elastic": {"networkTopology": one_domain, "minMember": 3},
        "unknown": {"networkTopology": {"highestTierName": "rack"}},
        "parts": {"subGroupPolicy": [{"subGroupSize": 2, "networkTopology": one_domain}]},
    }
    objects = [hypernode(f"x-{name}", 1, "accelerator-domain", "Node", names) for name, names in RACKS.items()]
    objects += [hypernode(f"filler-{name}", 1, "", "Node", [name]) for name in OTHERS]
    objects += [hypernode("leaf", 2, "fabric-tier-0", "HyperNode", ["x-rack2", "x-rack3"])]
    objects += [manifest(volcano, "PodGroup", name, **spec) for name, spec in groups.items()]
    objects += [manifest("scheduling.run.ai/v2alpha2", "PodGroup", "kai", minMember=4, topologyConstraint=constraint)]
    cluster.each(cluster.apply, [*objects, levels(kai, "other", tier(0))])
    for name in groups:
        gang(cluster, name, 4, annotations={"scheduling.k8s.io/group-name": name})
    gang(cluster, "noted", 4, annotations={"volcano.sh/network-topology-highest-tier": "1"})
    assert SHORT_RACK in why(ask, "domain") and SHORT_RACK in why(ask, "noted")
    assert "2 slices of 2 pods" in why(ask, "parts")
    assert "has room" in why(ask, "leaf", False) and "has room" in why(ask, "elastic", False)
    assert "require no one domain" in why(ask, "soft", False)
    assert "Volcano ignores the tier rack" in why(ask, "unknown", False)

    gang(cluster, "kai", 4, annotations={"pod-group-name": "kai"})
    assert "but KAI has no Topology fabric, only other." in why(ask, "kai")
    cluster.apply(levels(kai, "fabric", tier(0), DOMAIN))
    assert SHORT_RACK in why(ask, "kai")
    [job] = cluster.apply(*example("kai"))
    owner = {"apiVersion": "batch/v1", "kind": "Job"} | {key: job["metadata"][key] for key in ("name", "uid")}
    gang(cluster, "owned", 4, {"schedulerName": "kai-scheduler"}, ownerReferences=[owner])
    assert f"requires one {tier(1)}, but KAI's Topology fabric has only the levels {tier(0)}, " in why(ask, "owned")


def queue(cluster, **flavors):
    """Each flavor is a Topology's name and a GPU product. Returns what makes a gang of this queue."""
    version, groups = f"{KUEUE}v1beta2", [{"flavors": [{"name": name} for name in flavors]}]
    for name, (fabric, product) in flavors.items():
        labels = {"nvidia.com/gpu.product": product}
        cluster.apply(manifest(version, "ResourceFlavor", name, topologyName=fabric, nodeLabels=labels))
    cluster.apply(manifest(version, "ClusterQueue", "gpu", resourceGroups=groups))
    cluster.apply(manifest(version, "LocalQueue", "gpu", clusterQueue="gpu"))

    def queued(job, count, key, **notes):
        notes = {f"{KUEUE}podset-{name.replace('_', '-')}": text for name, text in notes.items()}
        notes[f"{KUEUE}podset-required-topology"] = key
        gang(cluster, job, count, annotations=notes, labels={f"{KUEUE}queue-name": "gpu"})

    return queued


def test_kueue_gives_a_pod_set_one_flavor_with_its_own_topology(ask, cluster):
    install_kueue(cluster)
    create_nodes(cluster)
    occupy(cluster, "gb-[01-04,06-08,10-11]")
    cluster.apply(levels(f"{KUEUE}v1beta2", "racks", tier(1), tier(0), DOMAIN))
    cluster.apply(levels(f"{KUEUE}v1beta2", "units", tier(1), tier(0)))
    queued = queue(cluster, h100=("units", "h"), gb200=("racks", "gb"))
    queued("five", 5, tier(1))
    reason = why(ask, "five", False)
    assert "needs 5 Nodes, and only 3 that it could use are free" in reason
    assert reason.endswith("Kueue gives these pods one ResourceFlavor, and gb200 has the most room.")
    queued("three", 3, tier(1))
    assert "without the level accelerator.topograph.run/domain: gb-12" in why(ask, "three")
    queued("two", 2, tier(0))
    assert "it has room" in why(ask, "two", False)


def test_kueue_and_kai_take_a_domain_under_two_leaves_for_two(ask, cluster):
    install_kueue(cluster)
    install(cluster, "kai.scheduler v1alpha1 topologies Topology Cluster")
    create_nodes(cluster)
    occupy(cluster, "gb-[05-07,09-10]")
    for name in ("gb-03", "gb-04"):
        cluster.patch_node(name, {tier(0): "other"})
    queue(cluster, gb200=("fabric", "gb"))("kueue", 4, DOMAIN)
    notes = {"kai.scheduler/topology": "fabric", "kai.scheduler/topology-required-placement": DOMAIN}
    gang(cluster, "kai", 4, annotations=notes)
    for job, version in (("kueue", f"{KUEUE}v1beta2"), ("kai", "kai.scheduler/v1alpha1")):
        cluster.apply(levels(version, "fabric", tier(0), DOMAIN))
        cut = "the most free is 2, in one of the 2 parts into which the Topology's higher levels cut rack1."
        assert cut in why(ask, job)
        cluster.apply(levels(version, "fabric", DOMAIN, tier(0)))
        assert "it has room" in why(ask, job, False)


def test_slices_must_fit_inside_the_group_that_has_room_for_the_whole(ask, cluster):
    install_kueue(cluster)
    create_nodes(cluster)
    occupy(cluster, "gb-[07-08,11-12]")
    cluster.patch_node("gb-04", {DOMAIN: "alone"})
    cluster.apply(levels(f"{KUEUE}v1beta2", "fabric", tier(0), DOMAIN))
    queue(cluster, gb200=("fabric", "gb"))("sliced", 4, tier(0), slice_required_topology=DOMAIN, slice_size="2")
    assert "all 4 pending pods at once, in one leaf and with each slice in one domain." in why(ask, "sliced")
    cluster.patch_node("gb-04", {DOMAIN: "rack1"})
    assert "it has room" in why(ask, "sliced", False)


def mixed(cluster, job, specs, spec=None, annotations=None):
    for number, own in enumerate(specs):
        metadata = {"annotations": annotations or {}}
        cluster.create_pod(f"{job}-{number}", labels={"job": job}, spec=own | (spec or {}), metadata=metadata)


def test_kinds_of_pod_in_one_pod_group_must_fit_together(ask, cluster):
    install(
        cluster,
        "scheduling.volcano.sh v1beta1 podgroups PodGroup Namespaced",
        "topology.volcano.sh v1alpha1 hypernodes HyperNode Cluster",
    )
    create_nodes(cluster)
    occupy(cluster, "gb-[01,05]")
    for name, names in RACKS.items():
        members = [{"type": "Node", "selector": {"exactMatch": {"name": member}}} for member in names]
        spec = {"tier": 1, "tierName": "accelerator-domain", "members": members}
        cluster.apply(manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, **spec))

    def group(job, least, *gpus):
        spec = {"minMember": least, "networkTopology": {"highestTierName": "accelerator-domain"}}
        cluster.apply(manifest("scheduling.volcano.sh/v1beta1", "PodGroup", job, **spec))
        mixed(cluster, job, [needing(gpus=count) for count in gpus], annotations={"scheduling.k8s.io/group-name": job})
        return job

    assert why(ask, group("thirteen", 4, 1, 4, 4, 4)).endswith("all 4 pending pods at once, in one domain.")
    assert "it has room" in why(ask, group("twelve", 5, 1, 1, 2, 4, 4), False)
    assert "it has room" in why(ask, group("elastic", 3, 1, 4, 4, 4), False)
    assert "all 4 pending pods at once" in why(ask, group("broken-up", 4, 3, 3, 3, 2))


def test_kinds_of_pod_with_one_affinity_must_fit_together(ask, cluster):
    create_nodes(cluster)
    occupy(cluster, "gb-[01-03,05-07]")
    worker, launcher = needing(gpus=4), needing(cpu=1)

    def job(name, specs, key=DOMAIN, **rules):
        mixed(cluster, name, specs, {"affinity": affinity(name, key) | rules})
        return name

    assert "it has room" in why(ask, job("beside", [launcher, *[worker] * 3]), False)
    apart = affinity("apart", HOSTNAME, "podAntiAffinity")
    assert "all 4 pending pods at once" in why(ask, job("apart", [launcher, *[worker] * 3], **apart))
    assert SHORT_RACK in why(ask, job("leader", [needing(gpus=4, cpu=2), *[worker] * 3]))
    assert "too little memory" in why(ask, job("greedy", [worker, needing(gpus=4, memory="1Ti")]), False)
    crowd = job("crowd", [needing(gpus=1), *[worker] * 8], tier(1))
    assert "even if they were scattered" in why(ask, crowd, False)
