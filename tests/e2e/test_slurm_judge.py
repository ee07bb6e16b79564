"""The loop with the real slurmctld: what a write would do to jobs, the write, and what slurmctld then holds."""

import json
import re

import pytest
import yaml

from tests.rig.slurm import OLD, Slurmctld
from tests.support.components import make_sink
from tests.support.hosts import expand
from tests.support.manual import blocks
from tests.support.models import model
from tests.support.program import DATA, ROOT, eventually, save, topocast
from tests.support.slurm import ConfiguredSink, fake_scontrol, rack, topology, units  # noqa: F401
from tests.support.slurm_site import Site, group_of, trays

pytestmark = pytest.mark.timeout(1200)
BLOCK = {"plugin": "topology/block"}
LIVE = {"reconfigure": True, "minReconfigureInterval": "0s", "slurmVersion": ""}
FOUR = [host for number in (1, 2, 3, 4) for host in trays(number)]


def nvl72(number, size=18, leaf=None):
    return rack(trays(number)[:size], f"leaf{leaf or (number + 1) // 2} core", f"clique{number}")


def two_leaves(first="n[1-4]", second="n[5-8]"):
    return rack(first, "leaf1 top", "a"), rack(second, "leaf2 top", "b")


@pytest.fixture
async def started(tmp_path, fake_command):
    """Starts slurmctld on the first file of a sink that has not asked it."""
    running = []

    async def start(sink, racks, hosts, **options):
        await sink.write(*racks, params={"reconfigure": False})
        running.append(slurm := Slurmctld(tmp_path, hosts, **options).__enter__())
        slurm.install_scontrol(fake_command)
        return slurm

    yield start
    for slurm in running:
        slurm.__exit__()


def racks_of(slurm, count, *options):
    return sorted({group_of(host) for host in slurm.placement(count, *options)})


async def test_a_setting_that_is_made_and_removed_is_held_first_and_leaves_no_trace(tmp_path, started):
    sink, racks = ConfiguredSink(tmp_path, **BLOCK, **LIVE), [nvl72(number) for number in (1, 2, 3, 4)]
    slurm, before = await started(sink, racks, FOUR), sink.path.read_text()
    await sink.write(*racks, params={"blockSizes": [16]})
    refused = {size for size in (16, 17, 19, 33, 64, 65, 72) if not slurm.placement(size)}
    told = re.findall(r"jobs of (\d+) to (\d+) nodes would be refused", sink.held)
    assert refused == {size for size in refused | {16, 64} if any(int(a) <= size <= int(b) for a, b in told)} != set()
    assert (await sink.write(*racks), sink.held) == (before, "")
    assert [len(racks_of(slurm, size)) for size in (19, 36, 72)] == [2, 2, 4]


async def test_the_base_rises_when_half_built_racks_are_completed(tmp_path, started):
    sink = ConfiguredSink(tmp_path, **BLOCK, **LIVE)
    slurm = await started(sink, [nvl72(number, 8) for number in (1, 2, 3, 4)], FOUR)
    await sink.write(nvl72(1), nvl72(2, 8), nvl72(3), nvl72(4, 8))
    assert (racks_of(slurm, 32, "--segment=16"), racks_of(slurm, 36), sink.held) == (["r1", "r3"], ["r1", "r3"], "")


async def test_a_rack_that_is_alone_on_its_leaves_mispairs_no_other(tmp_path, started):
    sink, racks = (
        ConfiguredSink(tmp_path, **BLOCK, **LIVE),
        [nvl72(number, leaf=number // 2 + 1) for number in range(1, 6)],
    )
    slurm = await started(sink, racks, [*FOUR, *trays(5)])
    first = racks_of(slurm, 36)
    slurm.occupy(sorted(slurm.placement(36)))
    assert sorted([first, racks_of(slurm, 36)]) == [["r2", "r3"], ["r4", "r5"]]


async def test_a_topology_has_the_nodes_of_every_partition_that_names_it(tmp_path, started):
    sink = ConfiguredSink(tmp_path, topologies={"nvlink": BLOCK | {"nodes": ["n[1-8]"]}}, **LIVE)
    partitions = {"old": "Nodes=n[1-4] Topology=nvlink", "new": "Nodes=n[5-8] Topology=nvlink"}
    slurm = await started(sink, two_leaves(), expand("n[1-8]"), partitions=partitions)
    await sink.write(*two_leaves(), params={"topologies": {"nvlink": BLOCK | {"partition": "old"}}})
    assert (slurm.placement(4, "--partition=new"), sink.plan.conditions) == (set(expand("n[5-8]")), [])


async def test_slurms_own_settings_that_defeat_the_topology_are_named_with_their_cure(tmp_path, started):
    entries = {"nvlink": BLOCK | {"nodes": ["n[1-8]"]}, "rest": {"plugin": "topology/flat", "clusterDefault": True}}
    sink, hosts = ConfiguredSink(tmp_path, topologies=entries, **LIVE), expand("n[1-8],cpu[1-2]")
    slurm = await started(sink, two_leaves(), hosts, partitions={"gpu": "Nodes=n[1-8]", "cpu": "Nodes=cpu[1-2]"})
    slurm.run("scontrol", "update", "PartitionName=all", "Nodes=cpu[1-2]")
    await sink.write(*two_leaves())
    flat, unused = sink.conditions("scheduler-config")
    assert flat.startswith("partition gpu has GPUs, but its topology rest is flat") and "add Topology=nvlink" in flat
    assert unused.startswith("no partition uses topology nvlink; add Topology=nvlink to partition gpu")
    slurm.run("scontrol", "update", "PartitionName=gpu", "Topology=nvlink")
    await sink.write(*two_leaves())
    assert sink.plan.conditions == []
    slurm.run("scontrol", "update", "PartitionName=gpu", "Nodes=n[1-8],cpu1")
    await sink.write(*two_leaves())
    assert sink.conditions("scheduler-config")[0].startswith("partition gpu has cpu1, which topology nvlink lacks")


def test_the_manuals_topology_yaml_example_is_green_only_once_partitions_use_it(tmp_path, fake_command, serve):
    example = next(text for text in blocks(ROOT / "docs/runbook-slurm.md", "yaml") if "topologies" in text)
    entries = yaml.safe_load(example)["sinks"][0]["params"]["topologies"]
    with Site(tmp_path, fake_command, "partitions", racks=2) as site:
        config = site.config(sources=[])
        config["sinks"][0]["params"]["topologies"] = entries
        server = serve(config)
        assert site.discover(server)["attention"] == []
        assert (len(site.spread(18, "gb200")), len(site.spread(8, "hgx"))) == (1, 1)
        # The sink answers with a reconfigure, which would undo a change that is not in slurm.conf.
        settings = site.path.with_name("slurm.conf")
        save(settings, settings.read_text().replace("Topology=nvlink", "Topology=fabric"))
        site.slurm.run("scontrol", "reconfigure")
        assert [entry["kind"] for entry in eventually(lambda: site.discover(server)["attention"])] == [
            "scheduler-config"
        ]
        server.stop()


@pytest.mark.parametrize("params", [{}, BLOCK], ids=["tree", "block"])
async def test_without_reconfigure_nothing_is_done_to_slurmctld_and_it_is_stale(tmp_path, started, params):
    sink, moved = ConfiguredSink(tmp_path, **params), two_leaves("n[1-3,5]", "n[4,6-8]")
    slurm = await started(sink, two_leaves(), expand("n[1-8]"))
    await sink.write(*two_leaves())
    held = slurm.members()
    assert (sink.plan.conditions, sink.plan.unchecked) == ([], [])
    await sink.write(*moved)
    assert "it has n[4-5] in another place; run scontrol reconfigure" in sink.conditions("scheduler-stale")[0]
    assert (slurm.members(), slurm.reconfigures) == (held, 0)
    slurm.run("scontrol", "reconfigure")
    await sink.write(*moved)
    assert sink.plan.conditions == []


async def test_a_move_is_made_live_in_every_topology_and_a_running_job_keeps_its_nodes(tmp_path, started):
    nodes = {"nodes": ["n[1-8]"]}
    entries = {"fabric": {"plugin": "topology/tree", **nodes}, "nvlink": BLOCK | nodes}
    sink = ConfiguredSink(tmp_path, topologies=entries, **LIVE)
    slurm = await started(sink, two_leaves(), expand("n[1-8]"), partitions={"gpu": "Nodes=ALL Topology=nvlink"})
    slurm.occupy(["n3", "n4"])
    moved = rack("n[1-3]", "leaf1 top", "a"), rack("n4", "leaf2 top", "a"), two_leaves()[1]
    blocks = slurm.members("nvlink")
    await sink.write(*moved)
    assert (slurm.members("fabric")["leaf2"], slurm.members("nvlink")) == (set(expand("n[4-8]")), blocks)
    assert (slurm.reconfigures, sink.plan.conditions) == (0, [])
    assert slurm.run("squeue", "--noheader", "--format=%N").stdout == "n[3-4]\n"
    slurm.run("scontrol", "update", "NodeName=n1", "Topology=fabric:leaf2")
    await sink.write(*moved)
    assert (slurm.members("fabric")["leaf1"], slurm.members("nvlink")) == (set(expand("n[1-3]")), blocks)


async def test_a_tree_that_routes_messages_is_reconfigured_and_not_moved_live(tmp_path, started):
    sink = ConfiguredSink(tmp_path, **LIVE)
    slurm = await started(sink, two_leaves(), expand("n[1-8]"))
    save(tmp_path / "slurm.conf", (tmp_path / "slurm.conf").read_text() + "TopologyParam=RouteTree\n")
    slurm.run("scontrol", "reconfigure")
    await sink.write(*two_leaves("n[1-3]", "n[4-8]"))
    assert (slurm.reconfigures, slurm.members()["leaf1"]) == (1, {"n1", "n2", "n3"})


async def test_a_staged_slurm_conf_is_never_loaded(tmp_path, started):
    sink, rewired = ConfiguredSink(tmp_path, **LIVE), (*two_leaves(second="n[5-6]"), rack("n[7-8]", "leaf3 top"))
    slurm = await started(sink, two_leaves(), expand("n[1-8]"))
    slurm.configure(expand("n[1-8]"), {"night": "Nodes=ALL"})
    await sink.write(*two_leaves("n[1-3]", "n[4-8]"))
    assert (slurm.members()["leaf1"], sink.plan.conditions) == ({"n1", "n2", "n3"}, [])
    assert "leaf3" in await sink.write(*rewired)
    assert "slurm.conf has changes that slurmctld has not loaded" in sink.conditions("scheduler-stale")[0]
    answer = await make_sink("slurm", sink.params, is_request=True).deliver(topology(*rewired))
    assert "is written but not loaded" in answer.pending
    assert (slurm.reconfigures, "night" in slurm.run("scontrol", "show", "partition").stdout) == (0, False)
    slurm.configure(expand("n[1-8]"))
    await sink.write(*rewired)
    assert (slurm.reconfigures, "leaf3" in slurm.members(), sink.plan.conditions) == (1, True, [])


async def test_a_controller_that_never_takes_the_file_is_reconfigured_only_once(tmp_path, started):
    slurm = await started(ConfiguredSink(tmp_path), two_leaves(), expand("n[1-8]"))
    sink = make_sink("slurm", {"topologyConfigPath": str(tmp_path / "elsewhere.conf"), **LIVE})
    for _ in range(3):
        plan = await sink.deliver(topology(rack("n[1-8]", "other")))
    assert (slurm.reconfigures, "check that Slurm reads this file" in plan.conditions[0].message) == (1, True)


async def test_after_write_runs_before_slurm_is_told_and_its_failure_is_the_sinks(tmp_path, scontrol, fake_command):
    sink = ConfiguredSink(tmp_path, afterWrite=["share", "--all"], **LIVE)
    fake_command("share", "echo no route >&2; exit 1")
    for _ in range(2):
        failure = await make_sink("slurm", sink.params, store=sink.store).deliver(topology(*two_leaves()))
        assert ("afterWrite failed" in failure.message, "no route" in failure.message) == (True, True)
    assert scontrol.count("reconfigure") == 0
    fake_command("share", f'[ "$1" = --all ] && cat "$2" >>{tmp_path}/shared')
    text = await sink.write(*two_leaves())
    assert ((tmp_path / "shared").read_text(), scontrol.count("reconfigure")) == (text, 1)
    fake_command("share", "exit 1")
    quiet = make_sink("slurm", sink.params | {"reconfigure": False}, store=sink.store)
    assert "afterWrite failed" in (await quiet.deliver(topology(rack("n1", "leaf")))).message
    fake_command("share", f'cat "$2" >{tmp_path}/shared')
    assert await sink.write(rack("n1", "leaf"), params={"reconfigure": False}) == (tmp_path / "shared").read_text()


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "there is no scontrol"), ("echo down >&2; exit 1", "down"), ("exec sleep 600", "did not finish")],
)
async def test_files_are_written_whatever_scontrol_does(tmp_path, fake_command, monkeypatch, script, cause):
    if cause == "did not finish":
        monkeypatch.setattr("stages.sink.slurm.controller.ASK_SECONDS", 0.2)
    sink = ConfiguredSink(tmp_path, topologies={"t": BLOCK | {"nodes": ["n[1-8]"]}})
    await sink.write(*two_leaves())
    if script:
        fake_command("scontrol", script)
    text = await sink.write(
        *two_leaves("n[1-3,5]", "n[4,6-8]"), params={"topologies": {"t": BLOCK | {"partition": "gpu"}}}
    )
    assert ("n[1-3,5]" in text, [cause in note for note in sink.notes("is not checked")]) == (True, [True])


def test_new_parameters_are_planned_held_accepted_and_in_the_history(tmp_path, fake_command, serve):
    with Site(tmp_path, fake_command, "partitions") as site:
        config = site.config(sources=[])
        server = serve(config)
        site.discover(server)
        before = site.path.read_text()
        config["sinks"][0]["params"]["topologies"]["nvlink"]["blockSizes"] = [16]
        server.configure(config)
        (entry,) = eventually(lambda: [one for one in server.status()["attention"] if one["kind"] == "held"])
        assert ("gb200: jobs of 35 to 36 nodes would be spread" in entry["message"], site.path.read_text()) == (
            True,
            before,
        )
        assert "gb200: jobs of 67 to 72 nodes would be refused" in topocast("plan", "-c", server.config_path).stdout
        jobs = json.loads(topocast("plan", "-c", server.config_path, "--json").stdout)["sinks"]["slurm"]["jobs"]
        refused = {job["nodes"] for job in jobs if job["partition"] == "gb200" and job["after"] == "refused"}
        assert topocast(*entry["command"].split()[1:]).returncode == 0
        eventually(lambda: site.path.read_text() != before)
        assert site.discover(server)["attention"] == []
        assert refused == {size for size in range(1, 73) if not site.spread(size, "gb200")}
        writes = json.loads(server.call("/v1/history")[1])["writes"]
        assert (writes[0]["sink"], writes[0]["cause"]) == ("slurm", "new parameters")
        server.stop()


def test_the_operators_names_are_shown_everywhere(tmp_path, fake_command, serve):
    with Site(tmp_path, fake_command, "tree", racks=1) as site:
        server = serve(site.config(sources=[]))
        site.discover(server)
        for origin in (["--server", server.url], ["-c", server.config_path]):
            for command in (["show"], ["capacity"], ["spread", "--hosts", "hgx1n1,hgx2n1"]):
                assert "ib-hgx1" in topocast(*command, *origin).stdout, (command, origin)
        assert "ib-hgx1" in topocast("history", "--server", server.url, "--node", "hgx1n1").stdout
        server.stop()


def test_a_request_that_would_hurt_jobs_gets_409_until_it_is_accepted(tmp_path, fake_command, serve):
    with Site(tmp_path, fake_command, "block") as site:
        config = site.config(http={"writablePaths": [str(site.path)]})
        server, params = serve(config | {"sinks": []}), config["sinks"][0]["params"]
        assert server.generate({"engine": {"name": "slurm", "params": params}})[0] == 200
        request, before = {"engine": {"name": "slurm", "params": params | {"blockSizes": [16]}}}, site.path.read_text()
        status, text = server.generate(request)
        assert (status, "would hurt jobs" in text, site.path.read_text()) == (409, True, before)
        (entry,) = server.status()["attention"]
        assert "Send the request" in topocast(*entry["command"].split()[1:]).stdout
        assert (server.generate(request)[0], server.status()["attention"]) == (200, [])
        hook = {"engine": {"name": "slurm", "params": params | {"afterWrite": ["true"]}}}
        assert server.generate(hook)[0] == 403
        server.stop()


def test_capacity_and_spread_answer_as_slurm_would(tmp_path, fake_command):
    with Site(tmp_path, fake_command, "partitions") as site:
        save(tmp_path / "config.yaml", yaml.safe_dump(site.config()))
        fake_command("squeue", site.slurm.script("squeue"))

        def ask(*words):
            done = topocast(*words, "-c", tmp_path / "config.yaml", "--json")
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        site.slurm.occupy(["r1n01"], "--partition=gb200")
        site.slurm.run("scontrol", "update", "NodeName=r3n01", "State=DRAIN", "Reason=test")
        fit = ["capacity", "--partition", "gb200", "--fit"]
        assert [bool(ask(*fit, *more)["fits"]) for more in (["35"], ["36"], ["36", "--segment", "18"])] == [
            True,
            False,
            True,
        ]
        site.slurm.run("sbatch", "-N36", "--partition=gb200", "-o/dev/null", "--wrap", "true")
        site.slurm.run("sbatch", "-N2", "--partition=cpu", "--hold", "-o/dev/null", "--wrap", "true")
        assert ask("spread", "--job", "2")["pending"] == {
            "isTopology": True,
            "reason": "The topology is why. Partition gb200 has 70 free nodes, but a job of 36 must fit in an aligned "
            "run of 2 blocks. The most room is 35, in rack[1-2] (busy: r1n01). With --segment=18 it would start now. "
            "A job of 35 nodes would start now.",
        }
        assert ask("spread", "--job", "3")["pending"]["reason"].endswith("not why: Slurm's own reason is JobHeldUser.")
        site.slurm.run("scontrol", "update", "PartitionName=gb200", "State=DOWN")
        assert ask(*fit, "1")["waits"]["gb200"]["reason"] == "Partition gb200 is down."


@pytest.mark.parametrize(
    ("case", "size"),
    [
        ("block-inferred-uneven-domains", 7),
        ("block-name-named-group-inferred", 11),
        ("yaml-block-inferred-tree-order", 11),
    ],
)
def test_topographs_answer_refuses_or_scatters_a_job_that_ours_does_not(tmp_path, case, size):
    spans = []
    for name in ("topograph.txt", "expected.txt"):
        text, folder = (DATA / "conformance" / case / name).read_text(), tmp_path / name
        folder.mkdir()
        (folder / ("topology.yaml" if text.startswith("- ") else "topology.conf")).write_text(text)
        hosts = [host for listed in re.findall(r"(?:Nodes=|nodes: )(\S+)", text) for host in expand(listed)]
        with Slurmctld(folder, hosts) as slurm:
            chosen = slurm.placement(size)
            spans.append(sum(not chosen.isdisjoint(nodes) for nodes in slurm.members().values()))
    assert spans == ([2, 1] if size == 7 else [0, 3])


async def test_slurm_conf_is_checked_again_at_the_last_moment_and_must_be_readable(tmp_path, started, fake_command):
    sink, rewired = ConfiguredSink(tmp_path, **LIVE), topology(*two_leaves(second="n[5-6]"), rack("n[7-8]", "l3 top"))
    slurm = await started(sink, two_leaves(), expand("n[1-8]"))
    fake_command("stage", f"echo '# tonight' >>{tmp_path}/slurm.conf")
    failure = await make_sink("slurm", sink.params | {"afterWrite": ["stage"]}, store=sink.store).deliver(rewired)
    assert ("slurm.conf has changes" in failure.message, slurm.reconfigures) == (True, 0)
    fake_command("scontrol", f'[ "$2" != config ] || exit 1\n{slurm.script("scontrol")}')
    failure = await make_sink("slurm", sink.params, store=sink.store).deliver(rewired)
    assert ("cannot be checked" in failure.message, "l3" in slurm.members()) == (True, False)


async def test_a_leaf_that_a_node_names_stays_until_the_node_is_moved_off_it(tmp_path, started):
    sink = ConfiguredSink(tmp_path, **LIVE)
    slurm = await started(sink, two_leaves(second="n[5-7]"), expand("n[1-7]"))
    save(tmp_path / "slurm.conf", (tmp_path / "slurm.conf").read_text() + "MaxNodeCount=8\n")
    slurm.run("scontrol", "reconfigure")
    slurm.run("scontrol", "create", "NodeName=n8", "CPUs=1", "State=CLOUD", "Topology=default:leaf2")
    engine, swapped = (
        make_sink("slurm", sink.params, store=sink.store),
        topology(two_leaves()[0], rack("n[5-8]", "leaf9 top")),
    )
    for _ in range(4):
        plan = await engine.deliver(swapped)
    assert (plan.changes, plan.conditions) == ([], [])
    assert slurm.members() == {"leaf1": set(expand("n[1-4]")), "leaf9": set(expand("n[5-8]"))}


def test_generate_takes_the_id_of_a_write_that_it_has_held(tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    params = {"plugin": "topology/block", "topologyConfigPath": str(tmp_path / "topology.conf")}

    def generate(*options, **more):
        provider = {"name": "test", "params": {"modelFileName": "model.yaml"}}
        request = {"provider": provider, "engine": {"name": "slurm", "params": params | more}}
        return topocast("generate", "-", *options, stdin=json.dumps(request), cwd=tmp_path)

    assert generate().returncode == 0
    held = generate(blockSizes=[3])
    assert (held.returncode, "BlockSizes=4,8" in (tmp_path / "topology.conf").read_text()) == (2, True)
    assert generate(*held.stderr.split()[-2:], blockSizes=[3]).returncode == 0
    assert (tmp_path / "topology.conf").read_text().endswith("BlockSizes=3\n")


@pytest.mark.parametrize("params", [{}, BLOCK], ids=["tree", "block"])
async def test_an_old_release_is_read_back_and_reconfigured_for_a_move(tmp_path, started, params):
    sink = ConfiguredSink(tmp_path, **params, **LIVE)
    slurm = await started(sink, two_leaves(), expand("n[1-8]"), suite=OLD)
    await sink.write(*two_leaves())
    assert (slurm.reconfigures, sink.plan.conditions, sink.plan.unchecked) == (0, [], [])
    await sink.write(*two_leaves("n[1-3,5]", "n[4,6-8]"), params={"reconfigure": False})
    assert "n[4-5] in another place" in sink.conditions("scheduler-stale")[0]
    await sink.write(*two_leaves("n[1-3,5]", "n[4,6-8]"))
    assert (slurm.reconfigures, sink.plan.conditions) == (1, [])
