"""What `capacity` and `spread` compute and print, with a scripted Slurm."""

import shlex
import sys

import pytest

from pipeline.model.hostlist import expand
from pipeline.model.problems import Problem
from tests.support.fabrics import Layout
from tests.support.placement import Asker
from tests.support.slurm import rack, topology
from topocast.http import domain_metrics

FAULTS = [
    Problem("missing-rail", "a1 lacks a rail", ("a1",), ("leaf-a0",)),
    Problem("missing-uplink", "leaf b lacks an uplink", switches=("lb", "s1")),
    Problem("slow-link", "spine 1 has a slow uplink", switches=("s1", "core")),
    Problem("slow-link", "accepted", ("a2",), ("leaf-a0",), "note"),
]
RACKS = topology(
    rack("a[1-4]", "la s1 core", "A"),
    rack("b[1-4]", "lb s1 core", "B"),
    rack("c[1-6]", "lc s2 core", "C"),
    groups={"la": ("leaf-a0", "leaf-a1")},
    problems=FAULTS,
)


@pytest.fixture
def ask(tmp_path):
    return Asker(tmp_path, RACKS)


@pytest.fixture
def states(fake_command):
    def install(changed=(), more=""):
        nodes = dict.fromkeys(RACKS.nodes, "IDLE") | {n: s for hosts, s in dict(changed).items() for n in expand(hosts)}
        lines = [f"NodeName={name} State={state} Partitions=all,{name[0]}" for name, state in nodes.items() if state]
        fake_command("scontrol", "cat <<END\n" + "\n".join([*lines, more]) + "\nEND")

    return install


@pytest.mark.parametrize(
    ("state", "healthy", "free"),
    [
        *((state, 4, 4) for state in ("IDLE+CLOUD+POWERED_DOWN", "IDLE+NOT_RESPONDING+POWERING_UP", "IDLE~")),
        *((state, 4, 3) for state in ("MIXED", "IDLE+COMPLETING", "IDLE+RESERVED", "IDLE+POWERING_DOWN", "ALLOCATED#")),
        *(
            (state, 3, 3)
            for state in ("MIXED+DRAIN", "DOWN+POWERED_DOWN", "IDLE+NOT_RESPONDING", "IDLE*", "FUTURE", "")
        ),
    ],
)
def test_a_slurm_state_is_free_taken_or_unhealthy(ask, states, state, healthy, free):
    states({"a1": state})
    report = ask.json("capacity")
    assert report["domains"]["A"] == report["leaves"]["la"] == {"nodes": 4, "healthy": healthy, "free": free}


def test_fits_come_tightest_first_and_widen_only_when_they_must(ask, states):
    states({"a1": "ALLOCATED", "c1": "DOWN"})

    def fits(*options):
        return [tuple(fit.values()) for fit in ask.json("capacity", "--fit", *options)["fits"]]

    assert fits(4) == [("domain", "B", 4), ("domain", "C", 5), ("tier-0", "lb", 4), ("tier-0", "lc", 5)]
    assert fits(6) == [("tier-1", "s1", 7)]
    assert fits(8, "--segment", 4) == [("tier-2", "core", 8)]
    assert fits(12, "--segment", 4) == fits(13) == []
    assert (
        "No domain has room. The nearest is C, which is 1 short (down: c1)." in ask.run("capacity", "--fit", 6).stdout
    )
    assert "No domain is that large: the largest has 6." in ask.run("capacity", "--fit", 13).stdout
    assert (
        "room for 2 segments of 4, each in one domain, which leaves 4 free"
        in ask.run("capacity", "--segment", 4).stdout
    )


def test_a_terminal_gets_bars_and_faults_are_marked(ask, states, monkeypatch):
    states({"a2": "ALLOCATED", "a3": "IDLE+DRAIN", "login": "IDLE"})
    monkeypatch.setattr("topocast.reports.capacity_text.is_terminal", lambda: True)
    lines = ask.run("capacity").stdout.splitlines()
    assert lines[3] == "A           4        3     2  ██████████░░░░xxxx  drained: a3  cabling fault: a1"
    assert lines[-1] == "Not counted, as they have no place in the topology: login"


def test_a_partition_narrows_the_count(ask, states):
    states()
    assert list(ask.json("capacity", "--partition", "a,c")["domains"]) == ["A", "C"]
    assert "its partitions are: a, all, b, c" in ask.error("capacity", "--partition", "gpu")
    assert "does not go with --partition" in ask.error("capacity", "--partition", "a", "--selector", "x=y")


def test_nodes_are_matched_by_full_name_and_by_host_name(ask, states, fake_command):
    states({"a[1-2]": "", "A2.example.com": "DOWN"}, "NodeName=node1 NodeHostName=a1 State=IDLE Partitions=all")
    report = ask.json("capacity")
    assert (report["domains"]["A"], report["faulty"]) == ({"nodes": 4, "healthy": 3, "free": 3}, ["node1"])
    fake_command("squeue", squeue((7, "a3,b1,node1", "x")))
    assert ask.run("spread", "--job", 7, "--format", "hostfile").stdout.split() == ["a3", "node1", "b1"]


def squeue(*jobs):
    """A script that prints running jobs, each a number, nodes and a name, in the format that it is asked for."""
    program = f"""
import re, sys
(form,) = (word.removeprefix("--format=") for word in sys.argv if word.startswith("--format="))
for number, nodes, name in {jobs!r}:
    cells = dict(A=number, i=number, T="RUNNING", u="ada", N=nodes, r="None", j=name)
    print(re.sub("%(.)", lambda found: str(cells[found[1]]), form))
"""
    return f'{shlex.join([sys.executable, "-c", program])} "$@"'


def test_a_scheduler_that_does_not_answer_is_named_with_its_reason(ask, fake_command, states):
    fake_command("scontrol", "echo 'Unable to contact slurm controller' >&2; exit 1")
    both = ask.error("capacity", code=1)
    assert "Slurm: scontrol show: Unable to contact slurm controller" in both
    assert "Kubernetes: cannot reach Kubernetes" in both
    assert "no answer from Slurm" in ask.error("capacity", "--scheduler", "slurm", code=1)
    states({"a[1-4],b[1-4],c[1-6]": "", "other": "IDLE"})
    assert "none of the nodes of Slurm has a place" in ask.error("capacity", "--scheduler", "slurm")


def test_spread_names_the_spans_the_stragglers_and_the_cure(ask):
    report = ask.json("spread", "--hosts", "a[1-4],b[1-3],c1,lost")
    spans = {level: (span["spans"], span["best"]) for level, span in report["levels"].items()}
    assert spans == {"domain": (3, 2), "tier-0": (3, 2), "tier-1": (2, 1), "tier-2": (1, 1)}
    assert (report["nodes"], report["unplaced"]) == (9, ["lost"])
    assert report["stragglers"] == [{"level": "domain", "name": "C", "nodes": ["c1"]}]
    advice = " ".join(ask.json("spread", "--hosts", "a[1-4],b[1-3],c1")["advice"])
    assert "--segment=4" in advice
    assert "--switches=2" in advice
    assert "podset-preferred-topology: accelerator.topograph.run/domain" in advice
    assert not ask.json("spread", "--hosts", "a[1-4],b[1-3]")["advice"]


@pytest.mark.parametrize(
    ("hosts", "faults"), [("a[2-3]", []), ("a1", [0]), ("b1", [1]), ("a2,b1", [1]), ("a2,c1", [2]), ("c[1-6]", [])]
)
def test_a_job_has_only_the_faults_that_its_traffic_meets(ask, hosts, faults):
    found = ask.json("spread", "--hosts", hosts)["problems"]
    assert [problem["message"] for problem in found] == [FAULTS[index].message for index in faults]


def test_the_faults_in_a_capture_reach_only_the_jobs_on_those_cables(ask):
    fabric = Layout.railed([[8, 8, 8, 8]], spines=4)
    del fabric.adapters["gpu002", "mlx5_1"]
    fabric.cables.remove(("gpu-leaf-u2-r0", "gpu-spine-p0-r0-1"))
    ask.path.write_text(fabric.capture())

    def kinds(hosts):
        return [problem["kind"] for problem in ask.json("spread", "--hosts", hosts)["problems"]]

    assert kinds("gpu[001-002]") == ["missing-rail"]
    assert kinds("gpu[001,009]") == ["missing-uplink"]
    assert kinds("gpu[001,017]") == []


def test_an_unplaced_node_is_named_and_never_dropped_from_a_hostfile(ask):
    result = ask.run("spread", "--hosts", "lost,b1", "--format", "hostfile", "--tasks-per-node", 2)
    assert result.stdout == "b1\nb1\nlost\nlost\n"
    assert "1 unplaced node, listed last: lost (not in the topology)" in result.stderr
    assert "none of these nodes has a place" in ask.error("spread", "--hosts", "lost")
    assert "error: --hosts: the host list" in ask.error("spread", "--hosts", "a[1-")
    assert "a hostfile is for one job" in ask.error("spread", "--format", "hostfile")


def test_hosts_may_come_from_a_file_with_a_line_for_each_task(ask, tmp_path):
    (tmp_path / "hosts").write_bytes(b"# mine\r\nb1\r\na1\r\nb1\r\n")
    assert ask.run("spread", "--hosts", f"@{tmp_path}/hosts", "--format", "hostfile").stdout == "a1\nb1\n"
    assert '--hosts: "slots=4" is not a host name' in ask.error("spread", "--hosts", "a1 slots=4")


@pytest.mark.parametrize("name", ["x\n9|9|RUNNING|root|a1,c1|None|forged", "x\n9|9|RUNNING|root|a[|None|", "\n\n"])
def test_a_line_break_in_the_name_of_a_job_forges_no_row(ask, fake_command, name):
    fake_command("squeue", squeue((1, "a[1-2]", name), (2, "b[1-2]", "next")))
    assert [(job["job"], job["name"]) for job in ask.json("spread")["jobs"]] == [("1", name), ("2", "next")]


def test_running_jobs_are_listed_worst_first(ask, fake_command, monkeypatch):
    jobs = squeue((1, "c[1-4]", "tidy"), (2, "a2,c5", "a|b"), (3, "a3,b1", "x"))
    fake_command("squeue", f'[ -n "$SQUEUE_USERS" ] || {jobs}')
    monkeypatch.setenv("SQUEUE_USERS", "me")
    assert [(job["job"], job["name"]) for job in ask.json("spread")["jobs"]] == [
        ("2", "a|b"),
        ("3", "x"),
        ("1", "tidy"),
    ]


def test_domains_past_the_limit_share_one_series(monkeypatch):
    monkeypatch.setattr(domain_metrics, "MAX_DOMAIN_SERIES", 1)

    def series(unhealthy):
        families = domain_metrics.domain_families(RACKS, unhealthy)
        return [{sample.labels["domain"]: sample.value for sample in family.samples} for family in families]

    assert series({"a1", "b1", "c1"}) == [{"A": 4, "(other)": 10}, {"A": 3, "(other)": 8}]
    assert series(None) == [{"A": 4, "(other)": 10}, {}]
