"""Inputs as sites have them, through the commands that read them."""

import json

import pytest

from tests.support.program import DATA, topocast


def run(case, command, *options):
    return topocast(command, "fabric.txt", *options, cwd=DATA / "cases" / case)


@pytest.mark.parametrize(
    ("case", "devices"), [("core-cable-lost", ["spine2-r1", "core2"]), ("xdr-one-cable", ["leaf20", "spine1"])]
)
def test_one_lost_cable_is_one_row_that_names_both_ends(case, devices):
    done = run(case, "check")
    summary, _, _, heading, row = done.stdout.splitlines()
    assert (done.returncode, summary, heading.split()[:3]) == (3, "1 fault, 0 notes", ["AT", "TO", "FAULT"])
    assert row.split()[0:4:3] == devices


@pytest.mark.parametrize(
    ("case", "cables", "matched", "kinds"),
    [
        ("xdr-plan", 12, 12, []),
        ("plan-netbox", 10, 8, ["plan-wrong"]),
        ("plan-source-destination", 10, 8, ["plan-wrong"]),
    ],
)
def test_plans(case, cables, matched, kinds):
    report = json.loads(run(case, "check", "--plan", "plan.csv", "--json").stdout)
    assert (report["plan"], [one["kind"] for one in report["problems"]]) == (
        {"cables": cables, "matched": matched},
        kinds,
    )


def test_a_leaf_with_no_hosts_is_not_above_the_spines():
    top, *leaves = run("idle-leaf-ratio", "show").stdout.splitlines()[2:]
    assert (top.endswith("12 nodes"), [leaf.endswith("1:1 down to up") for leaf in leaves]) == (True, [True] * 3)


def test_only_the_nodes_of_sinfos_table_are_hosts():
    shown = json.loads(run("nodes-from-sinfo", "show", "--nodes", "@sinfo.txt", "--json").stdout)
    assert (sorted(shown["nodes"]), shown["unplaced"]) == ([f"lynx0{number}" for number in range(1, 7)], {})


def test_an_input_with_no_cables_does_not_pass_for_a_sound_fabric():
    done = topocast("check", "-", stdin="blocks: [{switch: leaf, nodes: [a]}]\nswitches: {leaf: {}}")
    assert done.stdout == "This source reports no cables, so none was checked.\n"
