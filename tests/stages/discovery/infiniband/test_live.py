import re
import shutil

import pytest
from msgspec.structs import replace

from pipeline.errors import Failure, InputError, UpstreamError
from pipeline.model.inventory import Identity, Inventory
from pipeline.supervision import attempt
from stages.discovery.providers.nvlink.smi import parse_clique
from tests.rig.kubelet import Answer
from tests.rig.pdsh import install_ssh
from tests.rig.provision import outside_file
from tests.support.brokers import daemon_set
from tests.support.components import make_provider
from tests.support.fabrics import Layout
from tests.support.kube import CLIQUE, open_clients_fixture  # noqa: F401

UUID = "6a130f54-faaa-4b8f-847f-be44ab70f917"
SMI = {"accelerator": {"source": " NVIDIA-SMI "}}
FIRST, SECOND = (Layout.railed([[2]], rails=1, prefix=prefix) for prefix in "ab")
LOST = "src/query_smp.c:197; umad (DR path slid 0; dlid 0; 0,1,5 Attr 0x11:0) bad status 110; Connection timed out"


def inventory(*names):
    return Inventory.of({name: Identity(name) for name in names or FIRST.hosts})


def hosts_in(findings):
    return sorted({host for hosts in findings.fabric.hosts.values() for host in hosts})


@pytest.fixture
def on_hosts(fake_command, tmp_path):
    """Scripts can print the captures $A and $B."""
    install_ssh(fake_command)
    (tmp_path / "a").write_text(FIRST.capture())
    (tmp_path / "b").write_text(SECOND.capture())
    return lambda name, script: fake_command(name, f"A={tmp_path}/a B={tmp_path}/b\n{script}")


@pytest.mark.parametrize(
    ("output", "domain"),
    [
        (f"{UUID}, 32766\r\n" * 4, f"{UUID}.32766"),
        (f"{UUID}, 0\nWARNING: infoROM is corrupted at gpu 0000:01:00.0\n", f"{UUID}.0"),
        ("00000000-0000-0000-0000-0000000000ab, 0\n", "00000000-0000-0000-0000-0000000000ab.0"),
        ("00000000-0000-0000-0000-000000000000, 0\n", ""),
        ("N/A, N/A\n", ""),
        ("[N/A], [N/A]\n", ""),
        (f"{UUID}, [N/A]\n", ""),
        ("In Progress, In Progress\n", ""),
        (f"{UUID}, 1\n[N/A], [N/A]\n", ""),
        (f"{UUID}, 1\n{UUID}, 2\n", ""),
        (", \n", ""),
    ],
)
def test_what_counts_as_a_domain(output, domain):
    clique = parse_clique(output)
    assert (clique.domain, bool(clique.reason)) == (domain, not domain)


def test_other_output_is_no_answer():
    with pytest.raises(UpstreamError, match="Unable to determine"):
        parse_clique("Unable to determine the device handle\n")


@pytest.mark.parametrize(
    ("name", "params", "complaint"),
    [
        ("bm", {"accelerator": None}, "accelerator: is empty"),
        ("bm", {"accelerator": "nvidia-smi"}, "accelerator: expected a mapping"),
        ("bm", {"accelerator": {"nvidiaSmi": {}}}, "accelerator.source: is required"),
        ("bm", {"accelerator": {"source": "kubernetes-label", "kubernetesLabel": {"key": "a"}}}, "cannot read Kub"),
        ("bm", {"adapters": ["mlx5_0; true"]}, "adapters[0]"),
        ("bm", {"adapters": ["mlx5_0\n"]}, "adapters[0]"),
        ("bm", {"adapters": ["-h"]}, "adapters[0]"),
        ("bm", {"scanFrom": "-x"}, "is not a host name"),
        ("k8s", {"accelerator": {"source": "kubernetes-label"}}, "kubernetesLabel.key is required"),
        ("k8s", {"broker": {"namespace": "a/b"}}, "is not a valid namespace"),
    ],
)
def test_bad_parameters(name, params, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        make_provider(f"infiniband-{name}", params)


async def test_a_node_that_does_not_answer_costs_only_its_own_domain(on_hosts):
    on_hosts("ibnetdiscover", "cat $A")
    on_hosts("nvidia-smi", f'echo "{UUID}, 1"; if [ $HOST = a002 ]; then echo "{UUID}, 2"; fi')
    found = await make_provider("infiniband-bm", SMI).discover(inventory("a001", "a002", "down1"))
    assert (found.domains.domains, found.silent) == ({"a001": f"{UUID}.1"}, {"down1"})
    assert (found.domains.partial, found.fabric.partial) == ("", "")
    assert [problem.nodes for problem in found.domains.problems] == [("a002",)]


REPORT = """GPU 00000008:01:00.0
    Fabric
        State                             : Completed
        Status                            : Success
        Health
            Bandwidth                     : $bandwidth
            Route Unhealthy               : False
            Incorrect Configuration       : N/A
    Processes
        Status                            : Running"""


async def test_the_fabrics_state_and_health_are_read_from_nodes_with_gpus(on_hosts, tmp_path):
    on_hosts("ibnetdiscover", "cat $A")
    on_hosts(
        "nvidia-smi",
        f"""echo $HOST >> {tmp_path}/asked; bandwidth=Full; [ $HOST = a002 ] && bandwidth=Degraded
        case "$HOST $1" in
        *" -q") echo "{REPORT}";;
        a003*) echo "[N/A], [N/A], In Progress, [N/A]";;
        *) echo "{UUID}, 1, Completed, Success";;
        esac""",
    )
    gpus = frozenset({"a001", "a002", "a003"})
    found = await make_provider("infiniband-bm", SMI).discover(replace(inventory(*gpus, "cpu1"), with_gpus=gpus))
    assert found.domains.unhealthy == {"a002": "Bandwidth: Degraded", "a003": "State: In Progress"}
    assert set((tmp_path / "asked").read_text().split()) == gpus


async def test_a_broken_driver_is_unhealthy_and_trays_that_disagree_are_one_rack(on_hosts):
    on_hosts("ibnetdiscover", "cat $A")
    on_hosts(
        "nvidia-smi",
        f"""case $HOST in
        a001) echo "Failed to initialize NVML: Driver/library version mismatch"; exit 18;;
        a002) echo "Failed to initialize NVML: Insufficient Permissions"; exit 4;;
        b*) echo "{UUID}, 1"; echo "[N/A], [N/A]";;
        c*) echo "{UUID}, 2"; echo "[N/A], [N/A]";;
        esac""",
    )
    found = await make_provider("infiniband-bm", SMI).discover(inventory("a001", "a002", "b1", "b2", "c1"))
    assert (set(found.domains.unhealthy), found.silent) == ({"a001"}, {"a001", "a002"})
    assert [problem.nodes for problem in found.domains.problems] == [("b1", "b2"), ("c1",)]


async def test_the_facets_fail_apart(on_hosts):
    provider = make_provider("infiniband-bm", SMI)
    on_hosts("ibnetdiscover", "cat $A")
    on_hosts("nvidia-smi", "echo 'no driver'; exit 9")
    found = await provider.discover(inventory())
    assert (hosts_in(found), "no driver" in found.domains.message) == (FIRST.hosts, True)

    on_hosts("ibnetdiscover", "exec sleep 60")
    on_hosts("nvidia-smi", f'echo "{UUID}, 1"')
    found = await attempt(lambda: provider.discover(inventory()), what="discovery", timeout=8)
    assert isinstance(found.fabric, Failure)
    assert len(found.domains.domains) == 2


@pytest.mark.parametrize("first", ["head -n 11 $A", "echo hello", "cat $B; exit 1"])
async def test_a_bad_scan_is_replaced_by_another_nodes(on_hosts, first):
    on_hosts("ibnetdiscover", f"if [ $HOST = a001 ]; then {first}; else cat $A; fi")
    found = await make_provider("infiniband-bm").discover(inventory())
    assert (hosts_in(found), found.fabric.partial) == (FIRST.hosts, "")


@pytest.mark.parametrize(
    ("warning", "partial"),
    [
        (LOST, True),
        ("ibwarn: [7] _do_madrpc: timeout after 3 retries, 3000 ms", True),
        ("ibwarn: [7] sim_connect: attached as client 0", False),
        ("sudo: unable to resolve host a001: Connection timed out", False),
        ("Sessions have an idle timeout of 15 minutes", False),
    ],
)
async def test_only_lost_packets_make_a_scan_partial(on_hosts, warning, partial):
    on_hosts("ibnetdiscover", f"cat $A; echo '{warning}' >&2")
    assert bool((await make_provider("infiniband-bm").discover(inventory())).fabric.partial) == partial


async def test_a_subnet_that_stops_answering_is_reported_and_not_lost(on_hosts):
    provider, everyone = make_provider("infiniband-bm"), inventory(*FIRST.hosts, *SECOND.hosts)
    on_hosts("ibnetdiscover", "case $HOST in a*) cat $A;; *) cat $B;; esac")
    assert hosts_in(await provider.discover(everyone)) == [*everyone.members]
    on_hosts("ibnetdiscover", "case $HOST in a*) cat $A;; *) echo 'no port' >&2; exit 1;; esac")
    found = await provider.discover(everyone)
    assert found.silent == set(SECOND.hosts)
    assert found.fabric.partial == "the subnet of b001, b002 could not be scanned. b001: no port (exit code 1)"


async def test_each_adapter_is_scanned_from_the_chosen_host(on_hosts):
    on_hosts("ibnetdiscover", 'case "$HOST $*" in "sm1 -C mlx5_0") cat $A;; "sm1 -C mlx5_4 -P 2") cat $B;; esac')
    provider = make_provider("infiniband-bm", {"adapters": ["mlx5_0", "mlx5_4:2"], "scanFrom": "sm[1-2]"})
    assert hosts_in(await provider.discover(inventory())) == FIRST.hosts + SECOND.hosts


async def test_with_no_pdsh_the_scan_is_local(on_hosts, monkeypatch):
    script = on_hosts("ibnetdiscover", f"{shutil.which('cat')} $A")
    monkeypatch.setenv("PATH", str(script.parent))
    assert hosts_in(await make_provider("infiniband-bm").discover(inventory())) == FIRST.hosts


async def test_pods_scan_and_cliques_fill_the_gaps(cluster, kubelet, clients):
    nodes = {"a001": {CLIQUE: "own.1", "gpu": "y"}, "a002": {"gpu": "y"}, "outside": {CLIQUE: "own.1"}}
    cluster.create_nodes(nodes)
    daemon_set(cluster, "default", "scan", FIRST.hosts)
    kubelet.answers = {"scan-a001": Answer(FIRST.capture(), cut_off=True), "scan-a002": Answer(FIRST.capture(), LOST)}
    accelerator = {"source": "kubernetes-label", "kubernetesLabel": {"key": CLIQUE}}
    params = {"broker": {"daemonSet": "scan"}, "nodeSelector": {"gpu": "y"}, "accelerator": accelerator}
    provider = make_provider("infiniband-k8s", params, clients=clients)

    found = await provider.discover(inventory(*nodes))
    assert (hosts_in(found), "from a002: a part of the fabric" in found.fabric.partial) == (FIRST.hosts, True)
    assert (found.domains.domains, found.domains.partial) == ({"a001": "own.1"}, "")
    insisting = params | {"accelerator": accelerator | {"computeDomainCliques": True}}
    found = await make_provider("infiniband-k8s", insisting, clients=clients).discover(inventory())
    assert "install the CRD" in found.domains.partial

    daemons = [{"nodeName": name, "cliqueID": f"{UUID}.2", "ipAddress": "127.0.0.1"} for name in nodes]
    clique = {"apiVersion": "resource.nvidia.com/v1beta1", "kind": "ComputeDomainClique", "metadata": {"name": "c"}}
    cluster.apply(outside_file("crds/resource.nvidia.com_computedomaincliques.yaml"), clique | {"daemons": daemons})
    assert (await provider.discover(inventory(*nodes))).domains.domains == {"a001": "own.1", "a002": f"{UUID}.2"}
    found = await make_provider("dra", clients=clients).discover(inventory("a001", "a002"))
    assert found.domains.domains == {"a001": "own.1", "a002": f"{UUID}.2"}
    cluster.request("DELETE", cluster.path_of(clique))
    assert (await provider.discover(inventory())).silent == {"a002"}


async def test_scans_start_from_nodes_with_gpus(on_hosts, tmp_path):
    on_hosts("ibnetdiscover", f"echo $HOST >> {tmp_path}/scanned; cat $A")
    await make_provider("infiniband-bm", {}).discover(replace(inventory(), with_gpus=frozenset(FIRST.hosts[-1:])))
    assert (tmp_path / "scanned").read_text().split() == FIRST.hosts[-1:]
