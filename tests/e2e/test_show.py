"""`show` and `diff` on files."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from tests.support.fabrics import Layout, switch_id
from tests.support.manual import blocks, run_session
from tests.support.models import model
from tests.support.program import DATA, ROOT, TOPOCAST, in_process, save, topocast


def show_case(case, *options):
    folder = DATA / "fabrics" / case
    nodes = ",".join((folder / "nodes.txt").read_text().split())
    done = in_process("show", folder / "ibnetdiscover.txt", "--nodes", nodes, *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("case", "lines"),
    [
        ("dead-hca", [r"gpu02: a link to \S+.* is missing.*Check the adapter", r"gpu07: .* to leaf.*, leaf.* missing"]),
        ("miscabled-hca", [r"gpu03 mlx5_0 to leaf-u2-r1 port 5 .*belongs in leaf-u1-r1 port 3. Check where"]),
        ("missing-uplink", [r"leaf-u1: no uplink to .*Check the cable.*port 21", r"cn\[01-03\]  1.5:1 down to up"]),
        (
            "unnamed-hcas",
            [r"gpu08: no adapter .* carry no host name", r"no host name on .*0x\w{16} .* port 4.*rdma-ndd"],
        ),
        ("host-absent", [r"login1, node1: no adapter .*check that the node is up and cabled"]),
        ("ambiguous-short-name", [r"cn07: .*cn07\.\S+.*cn07\.\S+"]),
        ("dual-port-hca", [r"cn04: a link to .* is missing"]),
    ],
)
def test_each_fault_is_named_with_what_to_check(case, lines):
    shown = show_case(case)
    assert [line for line in lines if not re.search(line, shown)] == [], shown


def test_an_id_is_shown_with_the_name_of_the_same_switch():
    shown = topocast("show", DATA / "cases" / "group-label" / "fabric.txt").stdout
    assert "S-7e57000021000100 (rail-b and 1 more)" in shown


def test_a_healthy_fabric_has_no_problems():
    assert show_case("three-tier-rail-optimised").startswith("12 nodes placed, 0 unplaced; 3 tiers, 0 domains, 0 prob")


def test_a_node_is_shown_with_its_cables():
    shown = show_case("miscabled-hca", "--node", "gpu03")
    assert "4 cables, 3 of them to the switches of its tier-0 group" in shown
    assert (shown.count(", outside the group"), "same leaf  gpu[01-04]" in shown) == (1, True)
    assert re.search(r"mlx5_0  leaf-u2-r1 \(S-\w+\) port 5  4xNDR  miscabled", shown)
    cables = json.loads(show_case("miscabled-hca", "--node", "gpu03", "--json"))["cables"]
    assert [cables[0][key] for key in ("adapter", "port", "rate", "problems")] == ["mlx5_0", 5, "4xNDR", ["miscabled"]]
    assert not any(cable["problems"] for cable in cables[1:])
    assert json.loads(show_case("host-absent", "--node", "node1", "--json"))["reason"].startswith("no adapter")


def test_a_snapshot_keeps_the_leaf_for_nodes_with_no_path():
    text = "{switches: {leaf: {}}, blocks: [{switch: leaf, nodes: [a]}, {nodes: [b]}]}"
    saved = topocast("show", "-", "--json", stdin=text).stdout
    assert "SwitchName=no-topology Nodes=b\n" in topocast("generate", "-", stdin=saved).stdout


def test_json_has_the_promised_keys_and_reads_back_the_same():
    saved = topocast("show", "-", "--json", stdin=model("a[1-2]", "b1")).stdout
    place = {"instance": "i-b1", "path": ["leaf2", "spine"], "domain": "nvl2", "subDomain": None}
    assert [json.loads(saved)[key] for key in ("revision", "unplaced")] == [1, {}]
    assert json.loads(saved)["nodes"]["b1"] == place
    assert topocast("show", "-", "--json", stdin=saved).stdout == saved


def test_a_request_needs_no_engine_and_one_that_it_names_is_asked():
    request = {"provider": {"name": "test"}}
    assert "Node[201-202,205]" in topocast("show", "-", stdin=json.dumps(request)).stdout
    shown = topocast("show", "-", "--node", "Node201", stdin=json.dumps(request | {"engine": {"name": "graph"}}))
    assert "graph  listed as instance I21" in shown.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "-", "--node", "A1.example.org"], "did you mean a1?"),
        (["show", "-", "--server", "http://127.0.0.1:9"], "only one of"),
        (["show", "--server", "ftp://127.0.0.1"], "is not a URL"),
        (["show", "--server", "http://127.0.0.1:9/a b"], "is not a URL"),
        (["diff", "-", "missing.txt"], "cannot read missing.txt"),
    ],
)
def test_a_mistake_is_a_sentence_and_exit_2(arguments, message):
    done = topocast(*arguments, stdin=model("a[1-2]"))
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True), done.stderr


def test_a_terminal_gets_progress_and_colour(tmp_path):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    command, seen = [TOPOCAST, "show", save(tmp_path / "[red]m.yaml", model("a[1-2]")).name], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, cwd=tmp_path, env=environment):
        os.close(theirs)
        # A terminal whose program has gone gives an error, not an end of file.
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                seen += chunk
    os.close(ours)
    assert b"Reading [red]m.yaml" in seen
    assert b"\x1b[36mleaf1\x1b[0m" in seen


def test_diff_sees_a_move_and_not_a_group_that_lost_its_namesake(tmp_path):
    layout = Layout.railed([[4, 4]])
    before = save(tmp_path / "before.txt", layout.capture())
    namesake = json.loads(topocast("show", before, "--json").stdout)["nodes"]["gpu001"]["path"][0]
    layout.remove_switch(next(leaf for leaf in layout.adapters.values() if switch_id(leaf) == namesake))
    same = topocast("diff", before, "-", "--exit-code", stdin=layout.capture())
    assert (same.returncode, same.stdout) == (0, "No node came, went or moved.\n")

    for host, device in list(layout.adapters):
        if host == "gpu008":
            del layout.adapters[host, device]
        elif host == "gpu001":
            layout.plug([host], layout.adapters["gpu005", device], device)
    done = topocast("diff", before, "-", "--json", "--exit-code", stdin=layout.capture())
    told = json.loads(done.stdout)
    assert (done.returncode, told["added"], told["removed"]) == (3, [], ["gpu008"])
    assert [(move["node"], move["from"]["path"][0]) for move in told["moved"]] == [("gpu001", namesake)]


def test_the_examples_of_the_commands_page_print_what_it_says(tmp_path):
    page = ROOT / "docs" / "commands.md"
    for name, text in zip(("model.yaml", "config.yaml"), blocks(page, "yaml"), strict=True):
        save(tmp_path / name, text)
    sessions = blocks(page, "console")
    assert sessions
    for session in sessions:
        run_session(session, tmp_path, lambda text: text.replace("/srv/demo", str(tmp_path)))
