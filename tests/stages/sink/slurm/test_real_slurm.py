"""Against the real slurmctld."""

import json
import random
import re

import pytest

from pipeline.clients.slurm import show_nodes
from pipeline.errors import InputError
from pipeline.formats.slurm_topology import read_sections
from pipeline.model.hostlist import compress, expand
from stages.sink.slurm import safe_write
from stages.sink.slurm.check import why_fatal
from stages.sink.slurm.version import parse_version
from tests.rig.slurm import NEWEST, OLD, Slurmctld, slurm_version
from tests.support.components import make_sink
from tests.support.kube import deliver
from tests.support.program import DATA, topocast
from tests.support.slurm import rack, random_topology, rendered, topology

pytestmark = pytest.mark.timeout(1200)
suites = pytest.mark.parametrize("suite", [NEWEST, OLD])
BLOCK = {"plugin": "topology/block"}
CASES = sorted(case for case in (DATA / "conformance").iterdir() if not case.name.startswith(("error", "graph")))


def controller(folder, text, nodes, **options):
    folder.mkdir()
    (folder / ("topology.yaml" if text.startswith("- ") else "topology.conf")).write_text(text)
    return Slurmctld(folder, nodes, **options)


def assert_understood(folder, text, suite):
    """Slurm loads the text, finds in each leaf or block the nodes that we meant, and keeps a job within one."""
    is_yaml = text.startswith("- ")
    meant = {
        section.name: {u.name: set(expand(u.nodes or "")) for u in section.switches + section.blocks if not u.children}
        for section in read_sections(text, is_yaml=is_yaml)
        if not section.flat
    }
    listed = {name: set().union(*units.values()) for name, units in meant.items()}
    partitions = {
        f"p{name}": f"Nodes={compress(nodes)}" + (f" Topology={name}" if is_yaml else "")
        for name, nodes in listed.items()
    }
    with controller(folder, text, set().union(*listed.values()), suite=suite, partitions=partitions) as slurm:
        assert slurm.loaded, f"{text}\n{slurm.log}"
        for name, units in meant.items():
            assert slurm.members(*[name] * is_yaml) == units, text
            base = re.search(r"BlockSizes=(\d+)|block_sizes:\s+- (\d+)", text)
            size = min(max(map(len, units.values())), int(base[1] or base[2]) if base else 99)
            chosen = slurm.placement(size, f"--partition=p{name}")
            assert chosen and any(chosen <= nodes for nodes in units.values()), f"{chosen}\n{text}"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_newest_slurm_understands_each_conformance_case(tmp_path, case):
    assert_understood(tmp_path / "slurm", (case / "expected.txt").read_text(), NEWEST)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_old_slurm_understands_each_conformance_case_or_it_is_refused(tmp_path, case):
    request = json.loads((case / "request.json").read_text())
    request["engine"].setdefault("params", {})["slurmVersion"] = slurm_version(OLD)
    done = topocast("generate", "-", stdin=json.dumps(request), cwd=case)
    if done.returncode:
        assert re.search(r"needs Slurm 25\.05|cannot load a block below the base size", done.stderr)
    else:
        assert_understood(tmp_path / "slurm", done.stdout, OLD)


@suites
@pytest.mark.parametrize("seed", range(10))
async def test_random_clusters_with_awkward_names(tmp_path, suite, seed):
    chance, version = random.Random(seed), slurm_version(suite)
    wiring = random_topology(chance, sub_domains=seed % 2)
    sizes, nodes = chance.choice([[2], [2, 4], [2, 8, 16], [4, 8]]), list(wiring.nodes)
    entries = {"007": {"plugin": "topology/tree", "nodes": nodes}, "null": BLOCK | {"nodes": nodes[1:]}}
    forms = [{}, BLOCK, BLOCK | {"blockSizes": sizes}, *([{"topologies": entries}] if suite == NEWEST else [])]
    for number, params in enumerate(forms):
        try:
            text = await rendered(wiring, slurmVersion=version, **params)
        except InputError as error:
            assert (suite, "blockSizes" in params, "below the base size" in str(error)) == (OLD, True, True)
        else:
            assert_understood(tmp_path / str(number), text, suite)


TEXTS = [
    "SwitchName=a Nodes=n[1-4]\n",
    "SwitchName=t Switches=a,b\nSwitchName=a Nodes=n[1-4]\nSwitchName=b\n",
    "SwitchName=a Nodes=\n",
    "SwitchName=a Nodes=n[1-\n",
    "SwitchName=a Nodes=n[4-1]\n",
    "SwitchName=a b Nodes=n1\n",
    "SwitchName=a Nodes=n1 Colour=red\n",
    f"SwitchName={'a' * 65} Nodes=n1\n",
    "SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2\n",
    "SwitchName=t Switches=a,b\nSwitchName=a Nodes=n1\n",
    "SwitchName=t Switches=a Nodes=n2\nSwitchName=a Nodes=n1\n",
    "SwitchName=t Switches=u,a\nSwitchName=u Switches=t\nSwitchName=a Nodes=n1\n",
    f"SwitchName=t Switches=s{'9' * 22}\nSwitchName=s{'9' * 22} Nodes=n1\n",
    "BlockName=a Nodes=n[1-4]\nBlockName=b\nBlockSizes=4\n",
    "BlockName=a Nodes=n[1-3]\nBlockSizes=4\n",
    "BlockName=a Nodes=n[1-4]\nBlockSizes=4,12\n",
    "BlockName=a Nodes=n[1-4]\nBlockSizes=0\n",
    "BlockName=a Nodes=n[1-2]\nBlockName=a Nodes=n[3-4]\nBlockSizes=2\n",
    "BlockName=a Nodes=n[1-3]\nBlockSizes=3,6\n",
]
YAML_TEXTS = ["- topology: t\n  tree:\n    switches: []\n", "- topology: t\n  flat: true\n", "- topology: [\n", ""]


@suites
def test_the_checker_agrees_with_slurm(tmp_path, suite):
    version = parse_version(slurm_version(suite))
    for number, text in enumerate(TEXTS + (YAML_TEXTS if suite == NEWEST else [])):
        with controller(tmp_path / str(number), text, expand("n[1-4]"), suite=suite) as slurm:
            assert slurm.loaded == (why_fatal(text, version, is_yaml=text.startswith("- ")) is None), text


def two_racks(first, second):
    return topology(rack(first, "leaf1 top", "a"), rack(second, "leaf2 top", "b"))


@suites
@pytest.mark.parametrize("foreground", [False, True])
async def test_the_engine_reconfigures_and_rolls_back(tmp_path, fake_command, monkeypatch, suite, foreground):
    monkeypatch.setattr(safe_write, "PINGS", 1)
    path, first = tmp_path / "slurm/topology.conf", await rendered(two_racks("n[1-4]", "n[5-8]"), **BLOCK)
    params = {"topologyConfigPath": str(path), "reconfigure": True, "minReconfigureInterval": "0s"}
    with controller(path.parent, first, expand("n[1-8]"), suite=suite, foreground=foreground) as slurm:
        fake_command("scontrol", slurm.script("scontrol"))
        await deliver(make_sink("slurm", params | BLOCK), two_racks("n[1,3,5,7]", "n[2,4,6,8]"))
        assert slurm.placement(4) in ({"n1", "n3", "n5", "n7"}, {"n2", "n4", "n6", "n8"})
        good = path.read_text()
        # A tree is fatal to a controller that has the block plugin.
        failure = await make_sink("slurm", params).deliver(two_racks("n[1-4]", "n[5-8]"))
        assert "is back" in failure.message
        assert path.read_text() == good
        if not foreground:
            assert slurm.members()["block001"] == {"n1", "n3", "n5", "n7"}


@suites
async def test_nodes_in_any_state_are_listed_and_partitions_are_found(tmp_path, fake_command, suite):
    folder, partitions = tmp_path / "slurm", {"gpu": "Nodes=n[1-2] Hidden=YES"}
    slurm = controller(folder, "SwitchName=a Nodes=n[1-3]\n", expand("n[1-3]"), suite=suite, partitions=partitions)
    with (folder / "slurm.conf").open("a") as settings:
        settings.write("NodeName=later CPUs=1 State=FUTURE\n")
    with slurm:
        fake_command("scontrol", slurm.script("scontrol"))
        slurm.run("scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=x State=IDLE")
        nodes = await show_nodes()
        assert nodes.keys() == {"n1", "n2", "n3", "later"}
        assert all(node.offline for node in nodes.values())
        entries = {"t": {"plugin": "topology/tree", "partition": "gpu"}}
        assert (await rendered(topology(rack("n[1-3]", "a")), topologies=entries)).endswith("nodes: n[1-2]\n")
