"""Runs every command of the manual. Each page that has commands needs a test here, which sets the scene."""

import re

import pytest
import yaml

from tests.docs.reader import Reader
from tests.rig.helm import Release, helm
from tests.rig.slurm import Slurmctld
from tests.support.fabrics import Layout
from tests.support.manual import PAGES, blocks, commands
from tests.support.program import DATA, ROOT, eventually, free_port

CASES = DATA / "cases"
CLIQUE = "nvidia.com/gpu.clique"
RACKS = "BlockName=rack1 Nodes=gpu[01-04]\nBlockName=rack2 Nodes=gpu[05-08]\n"
# Each page, and the test file that runs its commands.
FOLLOWED = {"docs/commands.md": "tests/e2e/test_show.py", "docs/placing-jobs.md": "tests/e2e/test_placing_jobs.py"}
FOLLOWED |= dict.fromkeys(["docs/runbook-slurm.md", "docs/runbook-kubernetes.md"], "tests/docs/test_runbooks.py")


def follows(page):
    FOLLOWED[page] = __file__
    return pytest.mark.parametrize("reader", [page], indirect=True)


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


@pytest.mark.parametrize("reader", ["docs/install.md"], indirect=True)
def test_a_plan_with_what_the_packages_config_suggests(reader, slurm_host):
    shipped = (ROOT / "config/packaging/config.yaml").read_text()
    suggestions = re.sub(r"(?m)^# ", "", shipped[shipped.index("# provider:") :])
    reader.configure(yaml.safe_load(reader.localised(suggestions)))
    assert "1 sink would write" in reader.type("topocast plan")


@follows("docs/configuration.md")
def test_two_providers_and_an_override(reader):
    reader.save("fabric.txt", sound_capture())
    reader.save("racks.conf", RACKS)
    reader.configure(reader.page_config(), "config.yaml")
    reader.run()


@follows("docs/cabling.md")
def test_checking_the_cables(reader, fake_command):
    layout = Layout.railed([[4, 4]], rails=2)
    layout.descriptions = {("gpu006", "mlx5_0"): "gpu006 mlx5_1", ("gpu006", "mlx5_1"): "gpu006 mlx5_0"}
    both_ends = r'("gpu03 mlx5_1"(?: lid 3 |\n.*))4xNDR'
    reader.save("fabric.txt", re.sub(both_ends, r"\g<1>1xSDR", capture_of(layout)))
    reader.configure({"provider": {"name": "infiniband-file", "params": {"path": "fabric.txt"}}}, "config.yaml")
    fake_command("scontrol", 'echo "$@"')
    assert "update NodeName=gpu[03,06] State=DRAIN" in reader.run()


@follows("docs/providers/clouds.md")
def test_azure(reader, fake_command):
    case = CASES / "sharp-topology"
    # pdsh runs the page's command on each node, against what ibstat prints there.
    fake_command("ibstat", 'printf "Port 1:\\n\\t\\tPort GUID: %s\\n\\t\\tLink layer: InfiniBand\\n" "$GUID"')
    fake_command("pdsh", f'while read -r host guid; do echo "$host $(GUID=$guid sh -c "$3")"; done < {case}/guids.txt')
    fake_command("sharp_cmd", f"cp {case}/topology.txt sharp.txt")
    assert "SwitchName=" in reader.run()
    assert (reader.folder / "guids.txt").read_text().split() == (case / "guids.txt").read_text().split()
    reader.configure(
        {"provider": {"name": "infiniband-file", "params": {"path": "sharp.txt", "nodeNameMap": "guids.txt"}}}
    )
    assert "0 unplaced" in reader.type("cp sharp.txt guids.txt etc/topocast && topocast show")


@follows("docs/api.md")
def test_a_request_with_curl(reader):
    reader.configure({})
    reader.serve()
    submit, read = reader.take().split("\n")
    assert "SwitchName=" in reader.type(f"{submit}\nuntil {read} | grep SwitchName; do sleep 0.1; done")


@follows("docs/kwok.md")
def test_fake_nodes(reader, cluster, kubectl):
    reader.save("kwok.yaml", reader.localised((ROOT / "config/examples/kwok.yaml").read_text()))
    reader.replacements["config/examples/"] = ""
    reader.run(until="topocast serve")
    reader.serve(reader.take()).settled()
    assert "leaf02" in reader.run()
    eventually(lambda: cluster.labels("1101")["fabric.topograph.run/tier-0"])


@follows("docs/broker.md")
def test_a_broker(reader, cluster):
    cluster.create_node("gpu-01")
    port = free_port()
    config = yaml.safe_load(blocks(reader.page, "yaml")[0]) | {"healthzPort": port, "healthzHost": "127.0.0.1"}
    reader.save("broker.yaml", yaml.safe_dump(config))
    reader.start(reader.take(), port)
    eventually(lambda: cluster.annotations("gpu-01")["topograph.run/instance"] == "gpu-01")


@follows("docs/helm.md")
def test_pruning_a_sink(reader, cluster, kubectl, monkeypatch):
    monkeypatch.setenv("POD_NAMESPACE", "topocast")
    reader.save("values.yaml", "provider: {name: dra}\n")
    reader.type("helm install topocast config/helm/topocast -n topocast --create-namespace -f values.yaml")
    reader.configure(Release(helm("get", "manifest", "topocast", "-n", "topocast")).config())
    assert "Found nothing to remove for the sink" in reader.run()


@follows("docs/migrating.md")
def test_upgrading_topographs_release(reader, cluster, kubectl):
    Release.install({"provider": {"name": "dra"}}, name="topograph")
    assert "has been upgraded" in reader.run()


@follows("docs/engines/slinky.md")
def test_seeding_slinkys_file(reader, cluster, kubectl):
    cluster.create_namespace("slurm")
    reader.run()
    seed = cluster.find("/api/v1/namespaces/slurm/configmaps/slurm-topology")["data"]["topology.conf"]
    with Slurmctld(reader.save("etc/slurm/topology.conf", seed).parent, ["gpu01"]) as slurm:
        assert slurm.loaded
