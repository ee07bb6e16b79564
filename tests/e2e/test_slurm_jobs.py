"""Faults that once refused or scattered jobs, each put to the real slurmctld."""

import json
import resource
from pathlib import Path

import pytest
import yaml

from tests.rig.slurm import NEWEST, OLD, Slurmctld
from tests.support.models import model, model_config
from tests.support.program import ROOT, eventually, save
from tests.support.slurm import ConfiguredSink, rack
from tests.support.slurm_site import CPU, Site, group_of, trays

pytestmark = pytest.mark.timeout(1200)
LIVE = {"plugin": "topology/block", "reconfigure": True, "minReconfigureInterval": "0s", "slurmVersion": ""}


def test_the_example_config_over_a_hand_kept_file(tmp_path, fake_command, serve):
    text = (ROOT / "config/examples/slurm.yaml").read_text()
    with Site(tmp_path, fake_command, "tree", racks=1) as site:
        members = site.slurm.members()
        server = serve(yaml.safe_load(text.replace("/etc/slurm", str(site.path.parent))))
        assert (server.settled()["attention"], site.slurm.reconfigures, server.stop()) == ([], 1, 0)
        assert site.slurm.members() == members
        assert (site.spread(16, "cpu"), len(site.spread(50, "all"))) == ({"cpu"}, 4)
        assert site.path.with_name("topology.conf.before-topocast").read_text() == site.hand_kept()


def test_a_rack_that_is_powered_off_and_on_costs_no_reconfigure_and_no_wait(tmp_path, fake_command, serve):
    with Site(tmp_path, fake_command, "block") as site:
        server = serve(site.config(sources=[{"kind": "slurm", "params": {"every": "200ms"}}]))
        site.discover(server)
        written = site.path.read_text(), site.slurm.reconfigures

        def unseen():
            return {
                name
                for name, node in json.loads(server.call("/v1/snapshot")[1])["nodes"].items()
                if node.get("unseenSince")
            }

        site.set_power(trays(2), is_on=False)
        eventually(lambda: unseen() == set(trays(2)), timeout=120)
        site.set_power(trays(2), is_on=True)
        assert len(site.spread(60, "gb200")) == 4
        eventually(lambda: not unseen(), timeout=120)
        server.settled()
        assert (site.path.read_text(), site.slurm.reconfigures) == written
        server.stop()


def nvl72(number, hosts=None, domain=None):
    """The order of the domains' IDs is not that of the racks."""
    return rack(hosts or trays(number), f"leaf{number} spine{(number + 1) // 2} core", domain or "-zaybxcw"[number])


def controller(sink, racks, suite=NEWEST, others=()):
    """It starts on a file that gives nothing to adopt."""
    sink.path.write_text("BlockName=start Nodes=placeholder\nBlockSizes=1\n")
    hosts = [host for number in range(1, racks + 1) for host in trays(number)]
    return Slurmctld(sink.path.parent, [*hosts, *others, "placeholder"], suite=suite)


def racks_of(slurm, count):
    return sorted({group_of(host) for host in slurm.placement(count)})


@pytest.mark.parametrize("suite", [NEWEST, OLD])
async def test_seven_racks_take_large_jobs_and_a_stray_tray_scatters_none(tmp_path, fake_command, suite):
    sink, racks = ConfiguredSink(tmp_path, **LIVE), [nvl72(number) for number in range(1, 8)]
    with controller(sink, 7, suite) as slurm:
        slurm.install_scontrol(fake_command)
        sink.path.unlink()
        await sink.write(*racks)
        assert [len(racks_of(slurm, count)) for count in (16, 72, 90, 126)] == [1, 4, 5, 7]
        await sink.write(*racks, nvl72(1, "r1n05", "a clique of its own"))
        assert [len(racks_of(slurm, count)) for count in (16, 18, 36)] == [1, 1, 2]
        assert racks_of(slurm, 90)


async def test_given_sizes_pair_racks_under_one_spine_and_a_spare_node_fails_nothing(tmp_path, fake_command):
    naming = {"nodeNameRegexp": r"^r(\d+)n", "format": "rack$1"}
    sink = ConfiguredSink(tmp_path, **LIVE, blockSizes=[18, 36], blockName=naming)
    with controller(sink, 4, others=["spare"]) as slurm:
        slurm.install_scontrol(fake_command)
        sink.path.unlink()
        await sink.write(*map(nvl72, (1, 2, 3)), nvl72(4, [*trays(4)[1:], "spare"]))
        assert list(slurm.members()) == ["rack1", "rack2", "rack3", "rack4"]
        assert racks_of(slurm, 36) in (["r1", "r2"], ["r3", "r4", "spare"])


async def test_an_adoption_whose_sizes_would_refuse_a_job_is_held(tmp_path, fake_command):
    hosts = {number: trays(number)[: 17 + number % 2] for number in (1, 2, 3, 4)}
    lines = [f"BlockName=b{number} Nodes={','.join(names)}\n" for number, names in hosts.items()]
    sink = ConfiguredSink(tmp_path, f"{''.join(lines)}BlockSizes=18\n", **LIVE)
    with Slurmctld(tmp_path, [host for names in hosts.values() for host in names]) as slurm:
        slurm.install_scontrol(fake_command)
        before = racks_of(slurm, 36)
        await sink.write(*(nvl72(*item) for item in hosts.items()))
        assert "all: jobs of 36 nodes would be refused" in sink.held
        assert (before, racks_of(slurm, 36)) == (["r1", "r3"], [])


async def test_nodes_that_no_file_has_listed_run_jobs_with_their_partition(tmp_path, fake_command):
    sink = ConfiguredSink(tmp_path, "SwitchName=leaf Nodes=r1n01\n", reconfigure=True)
    with Slurmctld(tmp_path, [*trays(1), *CPU]) as slurm:
        slurm.install_scontrol(fake_command)
        await sink.write(rack(trays(1), "lone"))
        assert (racks_of(slurm, 18), racks_of(slurm, 34)) == (["r1"], ["cpu", "r1"])


@pytest.mark.parametrize(("topologies", "code"), [(1000, 400), (15, 200)])
def test_limits_hold_for_a_requests_whole_output(serve, tmp_path, topologies, code):
    save(tmp_path / "model.yaml", model("n[1-2]"))
    server = serve(model_config())
    pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[5])
    cap = pages * resource.getpagesize() + (300 << 20)
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap, cap))
    entry = {"plugin": "topology/block", "nodes": ["n1"], "blockSizes": [1, 32768 if code == 400 else 512]}
    params = {"topologies": {f"t{number}": entry for number in range(topologies)}}
    status, text = server.generate({"engine": {"name": "slurm", "params": params}})
    assert (status, "500,000 blocks" in text) == (code, code == 400)
