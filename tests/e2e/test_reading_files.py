"""Every command reads a file alike, however it was saved or handed over."""

import json
import subprocess

import openpyxl
import pytest

from tests.support.halls import Hall
from tests.support.program import DATA, TOPOCAST, save, topocast

HALL = Hall.built([[2, 2]], rails=2, spines=1, width=2, director=6)
FILES = {
    "fabric.txt": HALL.capture(),
    "plan.csv": (DATA / "plans/p2p.csv").read_text(),
    "names.map": '0x0000000000000001 "spare"\n',
    "nodes.txt": "gpu[001-002]\n",
    "model.yaml": "blocks:\n- nodes: ['n[1-2]']\n  switch: s\nswitches:\n  s: {}\n",
    "topology.conf": "SwitchName=s Nodes=n[1-2]\n",
    "config.yaml": "provider: {name: topology-file, params: {path: topology.conf}}\n",
}
COMMANDS = {
    "fabric.txt": "generate FILE",
    "plan.csv": "check fabric.txt --plan FILE",
    "names.map": "check fabric.txt --plan fabric.txt --node-name-map FILE",
    "nodes.txt": "generate fabric.txt --nodes @FILE",
    "model.yaml": "nodes FILE",
    "topology.conf": "generate FILE",
    "config.yaml": "show -c FILE",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        save(tmp_path / name, text)
    return tmp_path


def shell(line, folder):
    done = subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_from_windows_through_a_pipe_gives_what_a_clean_one_does(folder, name):
    def run(file):
        return shell(f"{TOPOCAST} {COMMANDS[name].replace('FILE', file)}", folder)

    for encoding in ("latin-1", "utf-16"):
        save(folder / encoding, f"# Salle câblée\n{FILES[name]}".replace("\n", "\r\n").encode(encoding))
    clean = run(name)
    assert clean[0] == 0, clean
    assert run("<(cat latin-1)") == clean
    assert run("- <utf-16") == clean


def test_a_file_over_its_limit_is_refused_before_it_is_parsed(folder):
    with (folder / "names.map").open("wb") as file:
        file.truncate(65 << 20)
    for given in ("names.map", "<(cat names.map)"):
        code, _, said = shell(f"{TOPOCAST} show fabric.txt --node-name-map {given}", folder)
        assert (code, "larger than the limit of 64 MiB" in said) == (2, True)


@pytest.mark.parametrize("cell", ["XFD5000", "Z1048576", "XFD1048576", "AB40"])
def test_a_stray_cell_in_a_far_corner_of_a_workbook_costs_nothing(folder, cell):
    book = openpyxl.Workbook()
    for line in FILES["plan.csv"].splitlines():
        book.active.append(line.split(","))
    book.active[cell] = "x"
    book.save(folder / "plan.xlsx")
    capped = shell(f"ulimit -d 600000; {TOPOCAST} check fabric.txt --plan plan.xlsx", folder)
    assert capped == shell(f"{TOPOCAST} check fabric.txt --plan plan.csv", folder)


def test_show_and_plan_follow_an_include_as_adoption_does(tmp_path):
    (site := tmp_path / "slurm").mkdir()
    save(site / "leaves.conf", "SwitchName=a Nodes=n[1-2]\r\nSwitchName=b Nodes=n[3-4]".encode("utf-16"))
    conf = save(site / "topology.conf", "Include leaves.conf # by hand\nSwitchName=top Switches=a,b\n")
    shown = topocast("show", conf, "--json")
    assert json.loads(shown.stdout)["nodes"]["n3"]["path"] == ["b", "top"]

    sink = {"engine": "slurm", "params": {"topologyConfigPath": str(conf), "slurmVersion": "26.05"}}
    provider = {
        "name": "topology-file",
        "params": {"path": str(save(tmp_path / "copy", "Include slurm/topology.conf"))},
    }
    config = save(tmp_path / "config.yaml", json.dumps({"provider": provider, "sinks": [sink]}))
    assert "jobs are placed as before" in topocast("plan", "-c", config).stdout

    (site / "leaves.conf").unlink()
    assert "has an Include line, but cannot read" in topocast("show", conf).stderr


def test_a_request_pasted_with_its_markdown_fence_is_told_so():
    said = topocast("generate", "-", stdin='```json\n{"provider": {"name": "test"}}\n```\n').stderr
    assert (said.startswith("error: standard input, line 1:"), said.endswith("remove the Markdown fence\n")) == (
        True,
        True,
    )


def test_a_topology_file_may_consist_of_includes(folder):
    save(folder / "all.conf", "Include topology.conf\n")
    assert topocast("generate", "all.conf", cwd=folder).stdout == "SwitchName=s Nodes=n[1-2]\n"
