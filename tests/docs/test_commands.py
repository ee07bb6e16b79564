"""Runs every command of the manual. Each page that has commands needs a test here, which sets the scene."""

import json
import re

import pytest
import yaml

from tests.docs.reader import Reader
from tests.rig.control_plane import program
from tests.rig.helm import Release, helm
from tests.rig.provision import outside_file
from tests.rig.slurm import Slurmctld
from tests.support.fabrics import Layout
from tests.support.manual import PAGES, blocks, commands
from tests.support.program import DATA, ROOT, eventually, free_port

CASES = DATA / "cases"
CLIQUE, DOMAIN = "nvidia.com/gpu.clique", "accelerator.topograph.run/domain"
HAND_KEPT = (
    "SwitchName=left Nodes=gpu[01-03,05]\nSwitchName=right Nodes=gpu[04,06-08]\nSwitchName=top Switches=left,right\n"
)
RACKS = "BlockName=rack1 Nodes=gpu[01-04]\nBlockName=rack2 Nodes=gpu[05-08]\n"
# Each page, and the test file that runs its commands.
FOLLOWED = {"docs/commands.md": "tests/e2e/test_show.py", "docs/placing-jobs.md": "tests/e2e/test_placing_jobs.py"}


def follows(page):
    FOLLOWED[page] = __file__
    return pytest.mark.parametrize("reader", [page], indirect=True)


@pytest.fixture
def reader(request, tmp_path, fake_command):
    reader = Reader(ROOT / request.param, tmp_path)
    fake_command("sudo", 'exec "$@"')
    yield reader
    reader.close()
    assert not reader.waiting or not reader.has_begun


@pytest.fixture
def kubectl(cluster, fake_command):
    """The real kubectl and helm. No pod runs, so what `kubectl exec` would run in one runs here."""
    fake_command("helm", f'exec {program("helm")} "$@"')
    in_pod = 'case " $* " in *" exec "*) while [ "$1" != -- ]; do shift; done; shift; exec "$@";; esac'
    fake_command("kubectl", f'{in_pod}\nexec {program("kubectl")} "$@"')


def sound_capture():
    return capture_of(Layout.railed([[4, 4]], rails=2))


def capture_of(layout):
    capture = layout.capture().replace(";gpu-", ";")
    for number, host in enumerate(sorted(layout.hosts), 1):
        capture = capture.replace(f'"{host} ', f'"gpu{number:02d} ')
    return capture


@pytest.fixture
def slurm_host(reader, fake_command):
    """A controller's host that reaches eight nodes on a sound fabric."""
    scan = reader.save("scan", sound_capture())
    for name in ("ssh", "pdsh", "ibnetdiscover"):
        fake_command(name, f"cat {scan}")
    fake_command("scontrol", '[ "$1" = show ] && seq -f "NodeName=gpu%02g State=IDLE" 8; exit 0')
    reader.save("etc/slurm/slurm.conf", "TopologyPlugin=topology/tree\nNodeName=gpu[01-08]\n")


def create_gpu_nodes(cluster, names=("gpu0", "gpu1", "gpu2", "gpu3")):
    cluster.create_nodes({name: {CLIQUE: f"rack.{number // 2}"} for number, name in enumerate(names)})


def serve_release(reader, monkeypatch):
    """Run here what the release `topocast` would run in its pod."""
    monkeypatch.setenv("POD_NAMESPACE", "topocast")
    reader.configure(Release(helm("get", "manifest", "topocast", "-n", "topocast")).config())
    server = reader.serve()
    server.settled()
    eventually(lambda: "revision: 1" in reader.type("kubectl -n topocast get configmap topocast-status -o yaml"))
    return server


def test_no_page_has_commands_that_nothing_runs(tmp_path):
    for number, page in enumerate(filter(commands, PAGES)):
        name = str(page.relative_to(ROOT))
        if name in FOLLOWED:
            assert page.name in (ROOT / FOLLOWED[name]).read_text()
        else:
            assert not Reader(page, tmp_path / str(number)).waiting, name


@follows("README.md")
def test_the_readme(reader, fake_command):
    reader.start(f"{reader.take()} --port {reader.port}", reader.port)
    (capture,) = re.findall(r"`(tests/data/\S+)`", reader.page.read_text())
    fake_command("ssh", f"cat {ROOT / capture}")
    reader.run()


@follows("docs/quickstart-slurm.md")
def test_the_slurm_quick_start(reader, slurm_host):
    target = reader.save("etc/slurm/topology.conf", HAND_KEPT)
    reader.configure(reader.page_config())
    reader.run(until="topocast status")
    assert target.read_text() == HAND_KEPT
    reader.serve().settled()
    reader.run()
    assert "SwitchName=left Nodes=gpu[01-04]\n" in target.read_text()
    assert target.with_name("topology.conf.before-topocast").read_text() == HAND_KEPT


@follows("docs/install.md")
def test_a_plan_after_installing(reader, slurm_host):
    shipped = (ROOT / "config/packaging/config.yaml").read_text()
    suggestions = re.sub(r"(?m)^# ", "", shipped[shipped.index("# provider:") :])
    reader.configure(yaml.safe_load(reader.localised(suggestions)))
    assert "1 sink would write" in reader.run()


@follows("docs/control.md")
def test_status_history_freeze_and_rollback(reader):
    def wire(leaf1, leaf2):
        lines = f"SwitchName=spine Switches=leaf[1-2]\nSwitchName=leaf1 Nodes={leaf1}\nSwitchName=leaf2 Nodes={leaf2}\n"
        return str(reader.save("wiring.conf", lines))

    provider = {"name": "topology-file", "params": {"path": wire("gpu[01-04]", "gpu[05-08]")}}
    target = reader.folder / "topology.conf"
    reader.configure(
        {"provider": provider, "sinks": [{"engine": "slurm", "params": {"topologyConfigPath": str(target)}}]}
    )
    server = reader.serve()
    server.settled()
    wire("gpu[01-04,07]", "gpu[05-06,08]")
    server.settled(2)
    reader.run()
    assert "SwitchName=leaf2 Nodes=gpu[05-08]\n" in target.read_text()


@follows("docs/combining.md")
def test_two_providers_and_an_override(reader):
    reader.save("fabric.txt", sound_capture())
    reader.save("racks.conf", RACKS)
    reader.configure(reader.page_config(), "config.yaml")
    reader.run()


@follows("docs/adopting.md")
def test_the_example_of_adoption(reader):
    before, after = re.findall(r"(?ms)^```\n(SwitchName.*?)^```", reader.page.read_text())
    target = reader.save("topology.conf", before)
    capture = reader.save("fabric.txt", capture_of(Layout.railed([[3, 5]], rails=2)))
    sink = {"engine": "slurm", "params": {"topologyConfigPath": str(target), "slurmVersion": "26.05"}}
    reader.configure({"provider": {"name": "infiniband-file", "params": {"path": str(capture)}}, "sinks": [sink]})
    reader.serve().settled()
    assert sorted(re.findall(r"(?m)^SwitchName.*", target.read_text())) == sorted(after.splitlines())


@follows("docs/cabling.md")
def test_checking_the_cables(reader, fake_command):
    layout = Layout.railed([[4, 4]], rails=2)
    layout.descriptions = {("gpu006", "mlx5_0"): "gpu006 mlx5_1", ("gpu006", "mlx5_1"): "gpu006 mlx5_0"}
    both_ends = r'("gpu03 mlx5_1"(?: lid 3 |\n.*))4xNDR'
    reader.save("fabric.txt", re.sub(both_ends, r"\g<1>1xSDR", capture_of(layout)))
    reader.configure({"provider": {"name": "infiniband-file", "params": {"path": "fabric.txt"}}}, "config.yaml")
    fake_command("scontrol", 'echo "$@"')
    assert "update NodeName=gpu[03,06] State=DRAIN" in reader.run()


@follows("docs/inputs.md")
def test_the_inputs(reader, fake_command):
    reader.save("fabric.txt", (CASES / "existing-topology-file/fabric.txt").read_text())
    reader.save("etc/slurm/topology.conf", (CASES / "existing-topology-file/topology.conf").read_text())
    reader.save("etc/slurm/slurm.conf", (CASES / "nodes-from-slurm-conf/slurm.conf").read_text())
    fake_command("aws", f"cat {CASES}/saved-json-as-input/topology.json")
    assert "nodes placed, 0 unplaced" in reader.run()


@follows("docs/providers/infiniband-file.md")
def test_a_saved_capture(reader, slurm_host):
    assert "Nodes=gpu[01-04]" in reader.run()


@follows("docs/providers/azure.md")
def test_azure(reader, fake_command):
    case = CASES / "sharp-topology"
    # pdsh runs the page's command on each node, against what ibstat prints there.
    fake_command("ibstat", 'printf "Port 1:\\n\\t\\tPort GUID: %s\\n\\t\\tLink layer: InfiniBand\\n" "$GUID"')
    fake_command("pdsh", f'while read -r host guid; do echo "$host $(GUID=$guid sh -c "$3")"; done < {case}/guids.txt')
    fake_command("sharp_cmd", f"cp {case}/topology.txt sharp.txt")
    assert "SwitchName=" in reader.run()
    assert (reader.folder / "guids.txt").read_text().split() == (case / "guids.txt").read_text().split()
    reader.configure(reader.page_config(), "config.yaml")
    assert "1 sink would write" in reader.type("topocast plan -c config.yaml")


@follows("docs/api.md")
def test_a_request_with_curl(reader):
    reader.configure({})
    reader.serve()
    submit, read = reader.take().split("\n")
    assert "SwitchName=" in reader.type(f"{submit}\nuntil {read} | grep SwitchName; do sleep 0.1; done")


@follows("docs/quickstart-kubernetes.md")
def test_the_kubernetes_quick_start(reader, cluster, kubectl, monkeypatch):
    create_gpu_nodes(cluster)
    reader.configure(reader.page_config(), "config.yaml")
    reader.run(until="helm install")
    assert not cluster.writes()
    reader.run(until="kubectl")
    serve_release(reader, monkeypatch)
    assert "rack.1" in reader.run()
    (sink,) = yaml.safe_load(reader.config_path.read_text())["sinks"]
    assert sink.get("name", sink["engine"]) == reader.page_config()["sinks"][0]["name"]


@follows("docs/kwok.md")
def test_fake_nodes(reader, cluster, kubectl):
    reader.save("kwok.yaml", reader.localised((ROOT / "config/examples/kwok.yaml").read_text()))
    reader.replacements["config/examples/"] = ""
    reader.run(until="topocast serve")
    reader.serve(reader.take()).settled()
    assert "leaf02" in reader.run()
    eventually(lambda: cluster.labels("1101")["fabric.topograph.run/tier-0"])


@follows("docs/helm.md")
def test_the_chart(reader, cluster, kubectl, monkeypatch):
    create_gpu_nodes(cluster)
    reader.run(until="kubectl")
    serve_release(reader, monkeypatch)
    assert "rack.1" in reader.run(until="helm get values")
    Release.install({"provider": {"name": "dra"}}, name="topograph")
    assert "has been upgraded" in reader.run()
    for values in blocks(reader.page, "yaml"):
        assert Release.render(yaml.safe_load(values)).config()


@follows("docs/kubectl.md")
def test_operating_with_kubectl(reader, cluster, kubectl, monkeypatch):
    names = [f"gpu{number:02d}" for number in range(1, 9)]
    create_gpu_nodes(cluster, names)
    reader.save("values.yaml", "provider: {name: dra}\nconfig: {guard: {settle: 0s}}\n")
    reader.type("helm install topocast config/helm/topocast -n topocast --create-namespace -f values.yaml")
    server = serve_release(reader, monkeypatch)
    assert "+ gpu07" in reader.run(until="topocast accept")
    for name in names[:4]:
        cluster.patch_node(name, labels={CLIQUE: None})
    eventually(lambda: re.search("lose.*gpu04", json.dumps(server.status()["attention"])))
    example = re.search(r"accept (\w+)", reader.waiting[0][0])[1]
    reader.replacements[example] = server.status()["discovery"]["change"]
    reader.run()
    eventually(lambda: DOMAIN not in cluster.labels("gpu04"))


@follows("docs/broker.md")
def test_a_broker(reader, cluster):
    cluster.create_node("gpu-01")
    port = free_port()
    config = yaml.safe_load(blocks(reader.page, "yaml")[0]) | {"healthzPort": port, "healthzHost": "127.0.0.1"}
    reader.save("broker.yaml", yaml.safe_dump(config))
    reader.start(reader.take(), port)
    eventually(lambda: cluster.annotations("gpu-01")["topograph.run/instance"] == "gpu-01")


@follows("docs/engines/nfd.md")
def test_listing_nfds_groups(reader, cluster, kubectl):
    cluster.apply(outside_file("crds/nfd-api-crds.yaml"))
    cluster.create_namespace("node-feature-discovery")
    cluster.create_nodes({"gpu1": {"rack": "leaf1"}})
    reader.configure(
        reader.page_config() | {"provider": {"name": "kubernetes", "params": {"topologyLabels": ["rack"]}}}
    )
    reader.serve().settled()
    assert "leaf1" in reader.run()


def submit_to_slurm(reader, fake_command):
    """Run the rest of the page on a real slurmctld, with the file that its plugin calls for."""
    model = "".join(f"BlockName=rack{n} Nodes=r{n}n[01-18]\nSwitchName=leaf{n} Nodes=r{n}n[01-18]\n" for n in (1, 2))
    reader.save("wiring.conf", model + "SwitchName=spine Switches=leaf[1-2]\n")
    nodes = [f"r{rack}n{number:02d}" for rack in (1, 2) for number in range(1, 19)]
    while reader.waiting:
        command = reader.take()
        form = "tree" if "--switches" in command else "block"
        reader.type(f"topocast generate wiring.conf --format {form} > /etc/slurm/topology.conf")
        with Slurmctld(reader.folder / "etc/slurm", nodes) as slurm:
            reader.save("etc/slurm/train.sh", "#!/bin/sh\n")
            for name in ("sbatch", "scontrol"):
                fake_command(name, slurm.script(name))
            # The client runs in slurmctld's root, where etc/slurm is this folder too.
            assert re.search(
                "Submitted batch job|BlockName=", reader.type(command.replace("train.sh", "etc/slurm/train.sh"))
            )


@follows("docs/engines/slurm.md")
def test_submitting_jobs(reader, fake_command):
    submit_to_slurm(reader, fake_command)


@follows("docs/engines/slinky.md")
def test_seeding_slinkys_file(reader, cluster, kubectl, fake_command):
    cluster.create_namespace("slurm")
    reader.run(until="scontrol")
    assert "BlockName=" in cluster.find("/api/v1/namespaces/slurm/configmaps/slurm-topology")["data"]["topology.conf"]
    submit_to_slurm(reader, fake_command)
