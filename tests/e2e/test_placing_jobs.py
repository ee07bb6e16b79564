"""`capacity`, `spread` and the domain metrics, judged by the real slurmctld and the real Kubernetes scheduler."""

import os
import random
import re
import subprocess
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest

from tests.rig.kubernetes import node
from tests.rig.slurm import Slurmctld
from tests.support.hosts import expand
from tests.support.manual import blocks, run_session
from tests.support.placement import Asker, judged_pods
from tests.support.program import ROOT, TOPOCAST, eventually, topocast
from tests.support.slurm import rack, topology

PAGE = ROOT / "docs/placing-jobs.md"
# As the page's racks.yaml has them.
RACKS = {"rack1": expand("gpu[01-03,09]"), "rack2": expand("gpu[04,10-12]"), "rack3": expand("gpu[05-08]")}
NODES = sorted(name for names in RACKS.values() for name in names)
MODEL = {"name": "test", "params": {"modelFileName": "racks.yaml"}}
GPUS = {"limits": {"nvidia.com/gpu": "4"}}


@pytest.fixture
def ask(tmp_path):
    (tmp_path / "racks.yaml").write_text(blocks(PAGE, "yaml")[0])
    return Asker(tmp_path, topology(*(rack(names, f"leaf-{name} spine", name) for name, names in RACKS.items())))


@pytest.fixture
def start_slurm(tmp_path_factory, fake_command):
    @contextmanager
    def start():
        folder = tmp_path_factory.mktemp("slurm")
        lines = [f"BlockName={name} Nodes={','.join(names)}\n" for name, names in RACKS.items()]
        (folder / "topology.conf").write_text("".join(lines) + "BlockSizes=4\n")
        with Slurmctld(folder, NODES) as slurm:
            for program in ("scontrol", "squeue"):
                fake_command(program, slurm.script(program))
            yield slurm

    return start


def submit(slurm, *options):
    return slurm.run("sbatch", "--parsable", "--time=600", *options, "--wrap", "true").stdout.strip()


def wait_for_jobs(slurm, count):
    eventually(lambda: len(slurm.run("squeue", "-h", "-t", "R,CF").stdout.splitlines()) == count, interval=0.2)


def set_state(slurm, name, state):
    slurm.run("scontrol", "update", f"NodeName={name}", f"State={state}", "Reason=test")


def starts_now(slurm, size):
    said = slurm.run("sbatch", "--test-only", f"-N{size}", "--exclusive", "-t5", "--wrap", "true", check=False).stderr
    start = re.search(r"to start at (\S+)", said)
    return bool(start) and (datetime.fromisoformat(start[1] + "Z").timestamp() - datetime.now().timestamp()) < 600


@pytest.mark.parametrize("seed", range(int(os.environ.get("TOPOCAST_TEST_LOADS", "3"))))
def test_capacity_agrees_with_sinfo_and_a_job_fits_when_slurm_would_start_it(ask, start_slurm, seed):
    chance = random.Random(seed)
    fates = {name: chance.choice(["job", "job", "drain", "down", "power_up", *["idle"] * 3]) for name in NODES}
    with start_slurm() as slurm:
        jobs = [submit(slurm, "-w", name) for name, fate in fates.items() if fate == "job"]
        wait_for_jobs(slurm, len(jobs))
        for name, fate in fates.items():
            if fate not in ("job", "idle") or (fate == "job" and chance.random() < 0.3):
                set_state(slurm, name, "drain" if fate == "job" else fate)
        # A job whose node is drained as it boots goes back into the queue, and would delay every later start.
        slurm.run("scancel", "--state=PENDING", "--user=root")
        told = dict(map(str.split, slurm.run("sinfo", "-h", "-N", "-o", "%N %T").stdout.splitlines()))

        def counted(names, *states):
            return sum(told[name].startswith(states) for name in names)

        assert ask.json("capacity")["domains"] == {
            domain: {"nodes": 4, "healthy": counted(names, "idle", "alloc"), "free": counted(names, "idle")}
            for domain, names in RACKS.items()
        }
        sizes = range(1, 5)
        assert [bool(ask.fitting_domains(size)) for size in sizes] == [starts_now(slurm, size) for size in sizes]


def test_the_manuals_session_and_batch_script_run_and_other_jobs_get_a_clear_message(
    ask, start_slurm, fake_command, tmp_path, serve
):
    with start_slurm() as slurm:
        submit(slurm, "-J", "train", "-N4", "--segment=1", "-w", "gpu[01-02,05,09]")
        wait_for_jobs(slurm, 1)
        sink = {"engine": "graph", "params": {"topologyConfigPath": "graph.json"}}
        set_state(slurm, "gpu12", "drain")
        run_session("".join(blocks(PAGE, "console")), tmp_path)

        fake_command("srun", 'cat "$SLURM_HOSTFILE"')
        inside = {"SLURM_JOB_ID": "1", "PATH": f"{Path(TOPOCAST).parent}{os.pathsep}{os.environ['PATH']}"}
        ranks = subprocess.check_output(["sh", "-c", blocks(PAGE, "sh")[0]], cwd=tmp_path, env=os.environ | inside)
        assert ranks.decode().split() == [name for name in expand("gpu[01-02,09,05]") for _ in range(4)]

        held = submit(slurm, "--hold")
        assert "Slurm's own reason is JobHeldUser" in ask.run("spread", "--job", held).stdout
        assert "is pending, so it has no nodes" in ask.error("spread", "--job", held, "--format", "hostfile")
        assert "Slurm has no job 999" in ask.error("spread", "--job", 999)
        array = submit(slurm, "--array=1-2")
        wait_for_jobs(slurm, 3)
        last = ask.json("spread", "--job", array)
        assert (last["job"], last["nodes"]) == (f"{array}_2", 1)
        assert ask.json("spread", "--job", f"{array}_1")["groups"] != last["groups"]

        server = serve({"provider": MODEL, "modelDir": str(tmp_path), "inventory": "slurm", "sinks": [sink]})
        server.settled()
        assert healthy_nodes(server) == {"rack1": 4, "rack2": 3, "rack3": 4}
        for origin in (["--server", server.url], ["-c", server.config_path]):
            assert topocast("capacity", *origin).stdout.startswith("Slurm: 12 nodes, 11 healthy, 5 free\n")


def test_a_line_break_in_the_name_of_a_job_forges_no_row_of_the_real_squeue(ask, start_slurm):
    name = "x\n99|99|RUNNING|root|gpu[01,05]|None|forged"
    with start_slurm() as slurm:
        job = submit(slurm, "-J", name, "-N2")
        eventually(lambda: slurm.run("squeue", "-h", "-t", "R,CF", "-o", "%i").stdout.split() == [job], interval=0.2)
        assert [(one["job"], one["name"]) for one in ask.json("spread")["jobs"]] == [(job, name)]


def healthy_nodes(server):
    found = re.findall(r'topocast_domain_healthy_nodes\{domain="(.*)"\} (.*)', server.call("/metrics")[1])
    return {domain: float(count) for domain, count in found}


def create_racks(cluster):
    cluster.create_nodes([node(name, {"rack": rack}, gpus=4) for rack, names in RACKS.items() for name in names])


def cordon(cluster, name, cordoned=True):
    cluster.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": cordoned}})


def containers(resources, kind="containers"):
    return {kind: [{"name": kind.lower(), "image": "none", "resources": resources}]}


def finish(cluster, name, phase="Succeeded"):
    cluster.request("PATCH", f"/api/v1/namespaces/default/pods/{name}/status", {"status": {"phase": phase}})


def load(cluster, name, fate):
    one_gpu = {"limits": {"nvidia.com/gpu": "1"}}
    if fate == "cordoned":
        cordon(cluster, name)
    elif fate == "NotReady":
        cluster.patch_node_status(name, ready=False)
        # No controller runs here to add the taint by which the scheduler learns of it.
        taints = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
        cluster.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})
    elif fate == "sick GPU":
        cluster.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"allocatable": {"nvidia.com/gpu": "3"}}})
    else:
        resources = {"limits": {"cpu": "1", "nvidia.com/gpu": "0"}} if fate == "no GPU" else one_gpu
        cluster.create_pod(name, name, spec=containers(resources, "initContainers" if fate == "init" else "containers"))
        if fate in ("Succeeded", "Failed"):
            finish(cluster, name, fate)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TOPOCAST_TEST_LOADS", "1"))))
def test_a_gang_fits_a_domain_when_the_kubernetes_scheduler_binds_all_of_it_there(ask, cluster, seed):
    create_racks(cluster)
    fates = ["cordoned", "NotReady", "sick GPU", "running", "init", "no GPU", "Succeeded", "Failed"]
    loaded = dict(zip(random.Random(seed).sample(NODES, len(fates)), fates, strict=True))
    for name, fate in loaded.items():
        load(cluster, name, fate)
    mark = cluster.mark()
    domains = ask.json("capacity")["domains"]
    assert sorted((event.verb, event.resource) for event in cluster.audit(mark)) == [
        ("list", "nodes"),
        ("list", "pods"),
    ]
    fitting = {size: set(ask.fitting_domains(size)) for size in range(1, 5)}

    cluster.start_scheduler()
    for domain in RACKS:
        for number in range(4):
            spec = containers(GPUS) | {"nodeSelector": {"rack": domain}}
            cluster.create_pod(f"{domain}-{number}", labels={"job-name": domain}, spec=spec)
    pods = judged_pods(cluster, "job-name")
    bound = {d: sum("nodeName" in p["spec"] for p in pods if p["metadata"]["name"].startswith(d)) for d in RACKS}
    assert {domain: counts["free"] for domain, counts in domains.items()} == bound
    assert fitting == {size: {domain for domain in RACKS if bound[domain] >= size} for size in fitting}
    assert sum(counts["healthy"] for counts in domains.values()) == 10
    assert ask.json("capacity")["total"]["free"] == 0


def test_capacity_counts_only_the_nodes_that_the_scheduler_gives_to_a_pod_of_four_gpus(ask, cluster):
    pool = [{"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}]
    nodes = {name: node(name, {"nvidia.com/gpu.present": "true"}, gpus=4) for name in NODES}
    taints = {
        "gpu01": ("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule"),
        "gpu02": ("ToBeDeletedByClusterAutoscaler", "NoSchedule"),
        "gpu03": ("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule"),
        "gpu04": ("example.com/no-topology", "NoSchedule"),
        "gpu09": ("nvidia.com/gpu", "NoSchedule"),
    }
    for name, one in nodes.items():
        one["spec"]["taints"] = pool + [
            {"key": taints[name][0], "effect": taints[name][1]} for _ in taints.keys() & {name}
        ]
    nodes["gpu05"]["status"]["capacity"]["nvidia.com/gpu"] = "3"
    nodes["gpu06"]["status"]["capacity"]["nvidia.com/gpu"] = "0"
    del nodes["gpu10"]["status"]["capacity"]["nvidia.com/gpu"]
    nodes["gpu11"]["status"]["capacity"] |= {"nvidia.com/gpu": "3", "cpu": "32"}
    nodes["gpu11"]["metadata"]["labels"]["nvidia.com/gpu.count"] = "4"
    cluster.create_nodes(list(nodes.values()))
    report = ask.json("capacity", "--fit", 3)
    assert [fit["level"] for fit in report["fits"]] == ["tier-1"]
    assert "(tainted node.cloudprovider.kubernetes.io/uninitialized: gpu01; " in ask.run("capacity", "--fit", 3).stdout

    cluster.start_scheduler()
    tolerations = [{"key": key, "operator": "Exists"} for key in ("dedicated", "nvidia.com/gpu")]
    cluster.each(lambda name: cluster.create_pod(name, spec=containers(GPUS) | {"tolerations": tolerations}), NODES)
    bound = {pod["spec"].get("nodeName") for pod in judged_pods(cluster)} - {None}
    assert bound == {"gpu03", "gpu07", "gpu08", "gpu09", "gpu12"}
    assert {rack: one["free"] for rack, one in report["domains"].items()} == {
        rack: len(bound.intersection(names)) for rack, names in RACKS.items()
    }


def test_a_node_whose_gpus_a_dra_driver_offers_is_free_with_none_allocatable(ask, cluster):
    nodes = [node(name) for name in RACKS["rack3"]]
    for one in nodes:
        one["status"]["capacity"]["nvidia.com/gpu"] = "0"
    cluster.create_nodes(nodes)
    spec = {"driver": "gpu.nvidia.com", "nodeName": "gpu05", "pool": {"name": "gpu05", "resourceSliceCount": 1}}
    cluster.request("POST", "/apis/resource.k8s.io/v1/resourceslices", {"metadata": {"name": "gpu05"}, "spec": spec})
    assert ask.json("capacity")["domains"]["rack3"] == {"nodes": 4, "healthy": 4, "free": 1}


def test_spread_finds_a_jobs_pods(ask, cluster):
    create_racks(cluster)
    for name in ("gpu01", "gpu02", "gpu05", "gpu12", ""):
        cluster.create_pod(f"p{name}", name, labels={"job-name": "train"}, spec=containers(GPUS))
    finish(cluster, "pgpu12")
    cluster.create_pod("other", "gpu10", "team", labels={"job-name": "train"}, spec=containers(GPUS))
    cluster.create_pod("waiting", labels={"job-name": "next"})

    report = ask.json("spread", "--pods", "job-name=train")
    assert (report["nodes"], report["levels"]["domain"]) == (3, {"spans": 2, "best": 1})
    assert "podset-required-topology: accelerator.topograph.run/domain" in report["advice"][0]
    assert "kai.scheduler/topology: " in report["advice"][1]
    assert "1 pending pod with no node yet" in ask.run("spread", "--pods", "job-name=train").stderr
    assert ask.json("spread", "--pods", "job-name=train", "-n", "team")["nodes"] == 1
    assert [job["job"] for job in ask.json("spread")["jobs"]] == ["default/train", "team/train"]
    assert "require no one domain or switch" in ask.json("spread", "--pods", "job-name=next")["pending"]["reason"]
    assert "is pending, so it has no nodes" in ask.error("spread", "--pods", "job-name=next", "--format", "hostfile")
    assert "no pod matches" in ask.error("spread", "--pods", "job-name=none")
    assert "is not a label selector" in ask.error("spread", "--pods", "a b c")
    assert ask.json("capacity", "--selector", "rack=rack1")["domains"] == {
        "rack1": {"nodes": 4, "healthy": 4, "free": 2}
    }


def test_only_a_claim_on_a_gpu_takes_a_node(ask, cluster):
    create_racks(cluster)
    claims = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
    for name, driver in (("gpu01", "gpu.nvidia.com"), ("gpu05", "compute-domain.nvidia.com")):
        requests = [{"name": "one", "exactly": {"deviceClassName": driver}}]
        cluster.request("POST", claims, {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}})
        pod = cluster.create_pod(name, name, spec={"resourceClaims": [{"name": "one", "resourceClaimName": name}]})
        status = {
            "allocation": {"devices": {"results": [{"request": "one", "driver": driver, "pool": name, "device": "d"}]}},
            "reservedFor": [{"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}],
        }
        cluster.request("PATCH", f"{claims}/{name}/status", {"status": status})
    assert [counts["free"] for counts in ask.json("capacity")["domains"].values()] == [3, 4, 4]


def test_the_metrics_follow_a_cordon_with_no_discovery(cluster, serve):
    create_racks(cluster)
    provider = {"name": "kubernetes", "params": {"topologyLabels": ["rack"], "acceleratorLabel": "rack"}}
    server = serve({"provider": provider, "sinks": [{"engine": "k8s"}]})
    runs = server.settled()["discovery"]["runs"]
    cordon(cluster, "gpu01")
    eventually(lambda: healthy_nodes(server) == {"rack1": 3, "rack2": 4, "rack3": 4})
    assert server.status()["discovery"]["runs"] == runs
    cluster.patch_node_status("gpu05", ready=False)
    eventually(lambda: healthy_nodes(server) == {"rack1": 3, "rack2": 4, "rack3": 3})
