"""What else the real slurmctld holds, and what else may change around a sink: partitions, pools and others' files."""

import json

import pytest

from tests.e2e.test_slurm_judge import LIVE, started, two_leaves  # noqa: F401
from tests.rig.slurm import Slurmctld
from tests.support.components import make_sink
from tests.support.hosts import expand
from tests.support.models import file_sink, model, model_config
from tests.support.program import eventually, save, topocast
from tests.support.slurm import ConfiguredSink, fake_scontrol, rack, topology  # noqa: F401

pytestmark = pytest.mark.timeout(1200)
HOSTS = expand("n[1-8]")
LIMITS = [("large", 4), ("large", 5), ("eth", 3), ("eth", 4)]
REWIRED = (*two_leaves(second="n[5-6]"), rack("n[7-8]", "leaf3 top"))
OURS = {"plugin": "topology/tree", "nodes": ["n[1-8]"]}
THEIRS = "- topology: eth\n  cluster_default: {}\n  tree:\n    switches:\n    - {{switch: e1, nodes: '{}'}}\n"


def add_to_slurm_conf(slurm, line):
    save(slurm.folder / "slurm.conf", f"{(slurm.folder / 'slurm.conf').read_text()}{line}\n")
    slurm.run("scontrol", "reconfigure")


@pytest.mark.parametrize("change", ["update PartitionName=gpu State=DOWN", "create PartitionName=new Nodes=n[1-4]"])
async def test_no_reconfigure_undoes_what_scontrol_has_done_to_a_partition(tmp_path, started, change):  # noqa: F811
    sink = ConfiguredSink(tmp_path, **LIVE)
    slurm = await started(sink, two_leaves(), HOSTS, partitions={"gpu": "Nodes=ALL", "off": "Nodes=n1 State=DRAIN"})
    slurm.run("scontrol", *change.split())
    before = slurm.run("sinfo", "--format=%R %a").stdout
    await sink.write(*REWIRED)
    name = change.split()[1].removeprefix("PartitionName=")
    assert f"has done to partition {name}. Add ReconfigFlags=KeepPartInfo" in sink.conditions("scheduler-stale")[0]
    assert slurm.reconfigures == 0
    add_to_slurm_conf(slurm, "ReconfigFlags=KeepPartInfo")
    await sink.write(*two_leaves())
    assert (slurm.reconfigures, sink.plan.conditions) == (1, [])
    assert sorted(slurm.run("sinfo", "--format=%R %a").stdout.split("\n")) == sorted(before.split("\n"))


async def test_a_controller_too_slow_to_say_what_is_staged_is_not_reconfigured(tmp_path, started, fake_command):  # noqa: F811
    sink = ConfiguredSink(tmp_path, **LIVE)
    slurm = await started(sink, two_leaves(), HOSTS)
    fake_command(
        "scontrol", f'[ "$1" != show ] || {{ echo Socket timed out >&2; exit 1; }}\n{slurm.script("scontrol")}'
    )
    failure = await make_sink("slurm", sink.params, store=sink.store).deliver(topology(*REWIRED))
    assert ("cannot be checked" in failure.message, "leaf3" in sink.path.read_text()) == (True, True)
    assert "leaf3" not in slurm.members()


async def test_a_live_move_keeps_the_node_in_a_topology_that_only_slurm_can_list(tmp_path, fake_command):
    sink = ConfiguredSink(tmp_path, THEIRS.format("false", "feature{fast}"), topologies={"ib": OURS}, **LIVE)
    await sink.write(*two_leaves(), params={"reconfigure": False})
    slurm = Slurmctld(tmp_path, HOSTS, partitions={"all": "Nodes=ALL Topology=ib", "eth": "Nodes=ALL Topology=eth"})
    save(tmp_path / "slurm.conf", (tmp_path / "slurm.conf").read_text().replace("CPUs=1", "CPUs=1 Features=fast"))
    with slurm:
        slurm.install_scontrol(fake_command)
        await sink.write(*two_leaves("n[1-3]", "n[4-8]"))
        assert (slurm.reconfigures, sink.plan.conditions, slurm.members("ib")["leaf1"]) == (0, [], {"n1", "n2", "n3"})
        assert slurm.placement(8, "--partition=eth") == set(HOSTS)


async def test_giving_the_default_back_to_a_worse_tree_is_held_and_then_stale(tmp_path, started):  # noqa: F811
    racks = two_leaves("n[1,3,5,7]", "n[2,4,6,8]")
    sink = ConfiguredSink(tmp_path, THEIRS.format("true", "n[1-8]"), topologies={"ib": OURS | {"clusterDefault": True}})
    slurm = await started(sink, racks, HOSTS, partitions={"named": "Nodes=ALL Topology=ib"})
    await sink.write(*racks, params={"topologies": {"ib": OURS}})
    assert "all: jobs of 2 to 4 nodes would be spread over more hardware" in sink.held
    assert "in topology eth; run scontrol reconfigure" in sink.conditions("scheduler-stale")[0]
    slurm.run("scontrol", "reconfigure")
    await sink.write(*racks, params={"topologies": {"ib": OURS}})
    assert sink.plan.conditions == []


async def test_a_held_write_has_no_faults_yet_and_a_new_name_does_not_release_it(tmp_path, started):  # noqa: F811
    sink = ConfiguredSink(tmp_path, topologies={"ib": OURS}, **LIVE)
    await started(sink, two_leaves(), HOSTS)
    before, fewer = sink.path.read_text(), sink.params | {"topologies": {"ib": OURS | {"nodes": ["n[1-4]"]}}}
    for name in ("slurm", "renamed"):
        plan = await make_sink("slurm", fewer, name, store=sink.store).deliver(topology(*two_leaves()))
        assert "jobs of 5 to 8 nodes would be refused" in plan.pending
        assert (plan.conditions, sink.path.read_text()) == ([], before)


@pytest.mark.parametrize(
    ("plugin", "pools", "params", "harm"),
    [
        ("block", {"nodes": "n[1-8]", "domainSize": 18}, {}, "would be refused"),
        ("block", {"nodes": "n[1-4]"}, {"pool": "p"}, "would be refused"),
        ("tree", {"nodes": "n[1-4]"}, {"pool": "p"}, "would be spread over more hardware"),
    ],
    ids=["a pool's nodes", "blocks of one pool", "a tree of one pool"],
)
def test_pools_are_parameters_to_the_gate(tmp_path, serve, scontrol, plugin, pools, params, harm):
    scontrol.has_partitions(all="n[1-8]", rest="n[5-8]")
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5,7]", "n[6,8]"))
    sink = file_sink("slurm", "slurm", tmp_path / "topology.conf", plugin=f"topology/{plugin}")
    unused = {"name": "p", **pools, "nodes": "n[1-4]" if params else "other[1-18]"}
    server = serve(model_config(sink) | {"pools": [unused]})
    server.settled()
    before = (tmp_path / "topology.conf").read_text()
    limited = sink | {"params": sink["params"] | params}
    server.configure(model_config(limited) | {"pools": [{"name": "p", **pools}]})
    (held,) = eventually(lambda: [one for one in server.status()["attention"] if one["kind"] == "held"])
    assert (harm in held["message"], (tmp_path / "topology.conf").read_text()) == (True, before)


def test_a_write_that_is_completed_later_keeps_its_cause(tmp_path, serve, fake_command):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    save(tmp_path / "topology.conf", "SwitchName=theirs Nodes=n[1-8]\n")
    fake_command("share", f"test -e {tmp_path}/mended")
    server = serve(model_config(file_sink("slurm", "slurm", tmp_path / "topology.conf", afterWrite=["share"])))
    eventually(lambda: server.status()["sinks"]["slurm"]["state"] == "failing")
    (tmp_path / "mended").touch()
    server.settled()
    writes = json.loads(server.call("/v1/history")[1])["writes"]
    assert [write["cause"] for write in writes] == ["taking over another writer's file"]


def test_generate_keeps_a_rollback_and_plan_shows_what_a_thaw_would_do(tmp_path, serve):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    server = serve(model_config(file_sink("slurm", "slurm", tmp_path / "topology.conf")) | {"stateFile": "state.json"})
    server.settled()
    good = (tmp_path / "topology.conf").read_text()
    save(tmp_path / "model.yaml", model("n[1-3]", "n[4-8]"))
    server.settled(2)
    assert topocast("rollback", 1, "-c", server.config_path).returncode == 0
    printed, planned = (topocast(command, "-c", server.config_path) for command in ("generate", "plan"))
    assert (printed.stdout, "until a thaw" in printed.stderr) == (good, True)
    assert "This is what a thaw would do" in planned.stdout
    assert "+SwitchName=leaf2 Nodes=n[4-8]" in planned.stdout


def test_capacity_and_spread_heed_limits_exclusions_and_blocks_that_a_job_wants_alone(tmp_path, fake_command):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    save(tmp_path / "topology.conf", topocast("generate", tmp_path / "model.yaml", "--format", "block").stdout)
    partitions = {"all": "Nodes=n[1-8]", "large": "Nodes=n[1-8] MinNodes=5", "eth": "Nodes=e[1-3]"}
    with Slurmctld(tmp_path, [*HOSTS, "e1", "e2", "e3"], partitions=partitions) as slurm:
        slurm.install_scontrol(fake_command)
        fake_command("squeue", slurm.script("squeue"))

        def ask(*words):
            done = topocast(*words, tmp_path / "model.yaml", "--json")
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        fits = [bool(ask("capacity", "--fit", size, "--partition", name)["fits"]) for name, size in LIMITS]
        assert fits == [False, True, True, False]
        assert "3 free" in topocast("capacity", tmp_path / "model.yaml", "--fit", 3, "--partition", "eth").stdout
        for host in ("n1", "n5"):
            slurm.occupy([host])
        for options, why in (("-N3 -xn[2,6]", "excluded by the job: n2"), ("-N2 --exclusive=topo", "to itself")):
            job = slurm.run("sbatch", "--parsable", "-o/dev/null", *options.split(), "--wrap", "true").stdout.strip()
            pending = ask("spread", "--job", job)["pending"]
            assert (pending["isTopology"], why in pending["reason"]) == (True, True), pending
            slurm.run("scancel", job)
