"""Every kind of INPUT, through the commands."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.adapters import cabling_of
from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
from stages.normalize.tiers import build_tiers
from tests.rig.infiniband import SimulatedFabric
from tests.rig.provision import unavailable
from tests.support.fabrics import Layout, tiers_of
from tests.support.models import model
from tests.support.program import DATA, TOPOCAST, save, topocast
from topocast.feed.input_kinds import kind_of
from topocast.feed.node_lists import listed_nodes

CASES = DATA / "cases"


class FabricWithTools(SimulatedFabric):
    def run(self, tool, *arguments):
        """What an InfiniBand tool prints on gpu001."""
        path = f"{os.defpath}:/usr/sbin"
        program = shutil.which(tool, path=path) or unavailable(tool, "install Debian's infiniband-diags and opensm")
        env = {"PATH": path, "IBSIM_SOCKNAME": self._socket, "SIM_HOST": "gpu001 mlx5_0"}
        env |= dict.fromkeys(("OSM_TMP_DIR", "OSM_CACHE_DIR"), str(self._folder))
        command = ["ibsim-run", program, *arguments]
        return subprocess.run(command, cwd=self._folder, env=env, capture_output=True, check=True, timeout=120).stdout


@pytest.mark.parametrize(
    ("case", "arguments", "leaves"),
    [
        ("iblinkinfo", ["links.txt"], [["moth01", "moth02"], ["moth03", "moth04"]]),
        ("ibdiagnet", ["ibdiagnet2.db_csv"], [["bee1", "bee2"], ["bee3", "bee4"]]),
        ("subnet-lst", ["opensm-subnet.lst"], [["owl1", "owl2"], ["owl3", "owl4"]]),
        ("sharp-topology", ["topology.txt", "--node-name-map", "guids.txt"], [["vm1", "vm2"]]),
        ("saved-json-as-input", ["topology.json"], [["i-0cc0", "i-0cc1"], ["i-0cc2", "i-0cc3"]]),
        ("lldp-text-formats", ["lldp.txt"], [["yew01", "yew02"], ["yew03", "yew04"]]),
    ],
)
def test_a_saved_file_gives_its_leaves(case, arguments, leaves):
    done = topocast("show", *arguments, "--json", cwd=CASES / case)
    assert (done.returncode, done.stderr) == (0, "")
    shown = json.loads(done.stdout)
    assert tiers_of({name: node["path"] for name, node in shown["nodes"].items()})[0] == leaves


def test_the_real_tools_agree_on_one_fabric(tmp_path, fake_command):
    layout = Layout.railed([[2, 3], [2, 2]], rails=2, per_rail=False)
    with FabricWithTools(layout, tmp_path, fake_command) as fabric:
        run = fabric.run
        captures = [run("iblinkinfo"), run("iblinkinfo", "-l")]
        run("opensm", "--once", "-D", "0x43", "-f", "opensm.log")
        captures += [(tmp_path / "opensm-subnet.lst").read_bytes(), run("iblinkinfo"), run("iblinkinfo", "-l")]
        partial = [run("iblinkinfo", "--switches-only"), run("iblinkinfo", "-l", "--switches-only")]
        reference = parse_capture(planned := run("ibnetdiscover"), "ibnetdiscover")

    def cables(scan):
        return {
            (key, port, switch.adapters.get(far, far), far_port, rate)
            for key, switch in scan.switches.items()
            for port, far, far_port, rate in switch.ports
        }

    assert len(cables(reference)) == len(layout.adapters) + 2 * len(layout.cables)
    for capture in [*captures, *partial]:
        scan = parse_capture(capture, "capture")
        assert (cables(scan), bool(scan.partial)) == (cables(reference), capture in partial)
        assert tiers_of(build_tiers(cabling_of(scan), layout.hosts).paths) == layout.tiers
    plan = save(tmp_path / "plan.txt", planned)
    for capture in captures[2:]:
        done = topocast("check", "-", "--plan", plan, "--json", stdin=capture)
        count = len(layout.adapters) + len(layout.cables)
        told = json.loads(done.stdout)
        assert (told["problems"], told["plan"]) == ([], {"cables": count, "matched": count})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((CASES / "omnipath-xml/topology.xml").read_text(), "Omni-Path.*opa2rm"),
        ('# ibdiagnet\n"MF0;leaf1:MQM9700/U1", Mellanox, 0x7e57000000010100, LID 3\n', "net_dump.*db_csv"),
        ("\n==============NVSMI LOG==============\n\nTimestamp : Tue\nAttached GPUs : 8\n", "nvidia-smi -q"),
        ((CASES / "nodes-from-slurm-conf/slurm.conf").read_text(), "--nodes @FILE"),
        ((CASES / "sharp-topology/guids.txt").read_text(), "--node-name-map"),
        ("CA 'mlx5_0'\n\tCA type: MT4129\n\tPort 1:\n", "is not a request(?!.*YAML)"),
        ("[core]\nname: a: b\n", "is not a request(?!.*YAML)"),
        ("racks: [a\nrows: b\n", "read as YAML"),
    ],
)
def test_a_file_that_is_not_read_is_named(text, message):
    with pytest.raises(InputError, match=message):
        kind_of(text.encode(), "file")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('# 3 1[  ] ==( 4X Active/ LinkUp)==> 6 1[  ] "n2"\nSwitchName=a Nodes=n2\n', "topology"),
        ('[{"cluster_default": true, "topology": "t"}]', "topology"),
        ('{"provider": {"name": "lldp-sim", "params": {"lldpFileName": "lldp.txt"}}}', "request"),
        ('{"nodes": {"n1": {"path": ["lldp-02ee00000001"]}}, "revision": 1}', "snapshot"),
    ],
)
def test_a_mention_of_another_format_does_not_mislead(text, kind):
    assert kind_of(text.encode(), "file") == kind


def test_a_file_of_blocks_gives_the_racks_beside_another_provider(tmp_path):
    save(tmp_path / "racks.conf", "BlockName=r1 Nodes=cn[01-02]\nBlockName=r2 Nodes=cn[03-08]\n")
    providers = [
        {"name": "topology-file", "params": {"path": "racks.conf"}},
        {"name": "infiniband-file", "params": {"path": str(CASES / "existing-topology-file/fabric.txt")}},
    ]
    done = topocast("show", "-c", save(tmp_path / "c.yaml", json.dumps({"providers": providers})), "--json")
    node = json.loads(done.stdout)["nodes"]["cn03"]
    assert (done.returncode, node["domain"], node["path"][0]) == (0, "r2", "S-7e570000f1000100")


def test_nodes_may_come_from_slurm_conf_and_a_setting_is_no_host(tmp_path):
    case = CASES / "nodes-from-slurm-conf"
    assert listed_nodes(f"@{case}/slurm.conf") == [f"cn0{number}" for number in range(1, 9)]
    save(tmp_path / "nodes.conf", "nodename=b[1-2] \\\n  CPUs=4\n#NodeName=old\nInclude slurm.conf\n")
    conf = save(tmp_path / "slurm.conf", b'# \xe9\nNodeName="a1" Reason="b c"\nInclude nodes.conf\n')
    assert set(listed_nodes(f"@{conf}")) == {"a1", "b1", "b2"}
    assert listed_nodes("NodeName=a[1-2] CPUs=4") == ["a1", "a2"]
    with pytest.raises(InputError, match=r"Nodes=a2.* is not a host name"):
        listed_nodes("a1 Nodes=a2")


def test_diff_matches_groups_by_members_and_leaves_out_what_one_side_cannot_say():
    case = CASES / "existing-topology-file"
    done = topocast("diff", "topology.conf", "fabric.txt", "--json", cwd=case)
    told = json.loads(done.stdout)
    assert ([move["node"] for move in told["moved"]], told["added"], told["removed"]) == (["cn04", "cn05"], [], [])
    done = topocast("diff", "-", "fabric.txt", stdin=model("cn[01-04]", "cn[05-07]"), cwd=case)
    assert (done.stdout.splitlines()[1:], "fabric.txt has no domains" in done.stderr) == (["1 node added"], True)


def test_generate_reads_a_saved_snapshot():
    text = model("n[1-4]", "n[5-8]")
    saved = topocast("show", "-", "--json", stdin=text).stdout
    done = topocast("generate", "-", "--format", "yaml", stdin=saved)
    assert (done.returncode, done.stdout) == (0, topocast("generate", "-", "--format", "yaml", stdin=text).stdout)
    edited = topocast("generate", "-", stdin=saved.replace('"n1"', '"n1\\nSwitchName=x"'))
    assert (edited.returncode, "is not a host name" in edited.stderr) == (2, True)


def test_the_graph_cannot_steer_a_terminal_and_is_piped_as_it_is(tmp_path):
    blocks = [{"switch": "s", "nodes": ["n1"], "labels": {"note": "a\u009b\u202eb"}}]
    path = save(tmp_path / "model.json", json.dumps({"switches": {"s": {}}, "blocks": blocks}))
    piped = topocast("generate", path, "--format", "graph").stdout
    screen, terminal = pty.openpty()
    subprocess.run([TOPOCAST, "generate", path, "--format", "graph"], stdout=terminal, check=True, timeout=120)
    shown = os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert ("a\u009b\u202eb" in piped, shown.isascii(), json.loads(shown)) == (True, True, json.loads(piped))
