"""Every kind of INPUT, through the commands."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.fabrics import tiers_of
from tests.support.models import model
from tests.support.program import DATA, TOPOCAST, save, topocast

CASES = DATA / "cases"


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


def test_a_file_of_blocks_gives_the_racks_beside_another_provider(tmp_path):
    save(tmp_path / "racks.conf", "BlockName=r1 Nodes=cn[01-02]\nBlockName=r2 Nodes=cn[03-08]\n")
    providers = [
        {"name": "topology-file", "params": {"path": "racks.conf"}},
        {"name": "infiniband-file", "params": {"path": str(CASES / "existing-topology-file/fabric.txt")}},
    ]
    done = topocast("show", "-c", save(tmp_path / "c.yaml", json.dumps({"providers": providers})), "--json")
    node = json.loads(done.stdout)["nodes"]["cn03"]
    assert (done.returncode, node["domain"], node["path"][0]) == (0, "r2", "S-7e570000f1000100")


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
