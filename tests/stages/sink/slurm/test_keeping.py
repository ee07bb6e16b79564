"""What topocast did not write, it keeps."""

import shutil

import pytest
import yaml

from pipeline.model.overrides import Correction, Override
from tests.rig.slurm import Slurmctld
from tests.support.components import make_sink
from tests.support.hosts import expand
from tests.support.program import DATA, topocast
from tests.support.slurm import ConfiguredSink, fake_scontrol, parents, rack, topology, units  # noqa: F401

SITE = """\
SwitchName=ib2 Nodes=gpu[5-8]
SwitchName=ib1 Nodes=gpu[1-4]
SwitchName=eth1 Nodes=cpu[1-2]
SwitchName=eth2 Nodes=cpu[3-4]
SwitchName=ibcore Switches=ib[1-2]
SwitchName=ethcore Switches=eth[1-2]
SwitchName=site Switches=ibcore,ethcore
"""
WIRING = rack("gpu[1-4]", "S-1 S-9"), rack("gpu[5-8]", "S-2 S-9")
HOSTS = expand("gpu[1-8],cpu[1-4]")
TREE = {"plugin": "topology/tree", "nodes": ["gpu[1-8]"]}
OTHERS = """\
- topology: plain
  flat: {alpha_step_rank: true}
- topology: loop
  ring:
    rings: [{ring: r0, nodes: "cpu[3,1,2]"}]
- topology: cube
  torus3d:
    toruses:
      - {name: t0, dims: {x: 1, y: 1, z: 2}, nodes: "cpu[3-4]"}
- topology: fabric
  flat: false
  tree:
    switches: [{switch: "de:ad", nodes: "gpu[1-8]"}]
"""


def overridden(host, **override):
    return {"corrections": {host: Correction((Override("overrides[0]", **override),))}}


async def test_switches_above_and_beside_its_own_stay_and_so_does_the_order_of_the_leaves(tmp_path):
    sink = ConfiguredSink(tmp_path, SITE)
    for _ in ("adopted", "read back from our own file"):
        text = await sink.write(*WIRING)
        assert (parents(text), list(units(text).items()), sink.held) == (parents(SITE), list(units(SITE).items()), "")
        sink.forget()


async def test_an_override_can_use_a_switch_or_a_node_that_only_the_adopted_file_has(tmp_path):
    sink = ConfiguredSink(tmp_path, SITE)
    await sink.write(*WIRING)
    text = await sink.write(*WIRING, rack("new1", "eth2"), **overridden("new1", path=("eth2",)))
    assert (units(text)["eth2"], parents(text)) == ({"cpu3", "cpu4", "new1"}, parents(SITE))
    text = await sink.write(*WIRING, **overridden("new2", leaf_of="cpu1"))
    assert (units(text)["eth1"], parents(text)) == ({"cpu1", "cpu2", "new2"}, parents(SITE))
    assert units(await sink.write(*WIRING)) == units(SITE)


async def test_names_survive_a_move_to_topology_yaml(tmp_path):
    await ConfiguredSink(tmp_path, SITE).write(*WIRING)
    text = await ConfiguredSink(tmp_path, topologies={"fabric": TREE}).write(*WIRING)
    assert [one["switch"] for one in yaml.safe_load(text)[0]["tree"]["switches"]] == ["site", "ibcore", "ib2", "ib1"]


@pytest.mark.parametrize(
    "line",
    [
        "SwitchName=ib1 \\ # the first leaf\n Nodes=gpu[1-4]",
        "SwitchName=ib1 Nodes+=gpu[1-4]",
        "SwitchName=ib1 Nodes=gpu1 Nodes=gpu[1-4]",
        'SwitchName=spare Nodes=""\nSwitchName=ib1 Nodes=gpu[1-4]',
    ],
)
async def test_a_file_that_slurm_loads_is_read_as_slurm_reads_it(tmp_path, line):
    sink = ConfiguredSink(tmp_path, SITE.replace("SwitchName=ib1 Nodes=gpu[1-4]", line))
    with Slurmctld(tmp_path, HOSTS) as slurm:
        assert slurm.loaded
        assert units(await sink.write(*WIRING)) == {leaf: hosts for leaf, hosts in slurm.members().items() if hosts}


@pytest.mark.parametrize(
    ("text", "cause"),
    [("SwitchName=a Nodes=feature{rack1}\n", "feature{rack1}"), ("RingName=r0 Nodes=gpu[1-4]\n", "rings")],
)
async def test_a_file_that_cannot_be_kept_is_left_as_it_is(tmp_path, text, cause):
    sink = ConfiguredSink(tmp_path, text)
    failure = await make_sink("slurm", sink.params).deliver(topology(*WIRING))
    assert (cause in failure.message, sink.path.read_text()) == (True, text)


async def test_an_unreadable_file_is_left_to_a_slurmctld_that_runs(tmp_path, scontrol):
    scontrol.has_partitions(all="gpu[1-8]")
    sink = ConfiguredSink(tmp_path, "SwitchName=a Nodes=gpu[1-8] KeyOfALaterRelease=1\n")
    assert "is left as it is, as line 1" in (await make_sink("slurm", sink.params).deliver(topology(*WIRING))).message


async def test_an_edit_after_a_first_write_that_was_taken_back_is_copied(tmp_path, scontrol):
    sink = ConfiguredSink(tmp_path, SITE, reconfigure=True, minReconfigureInterval="0s")
    scontrol.answer("reconfigure", "refused", code=1)
    assert "is back" in (await make_sink("slurm", sink.params, store=sink.store).deliver(topology(*WIRING))).message
    sink.path.write_text(edited := SITE.replace("ibcore", "fast"))
    scontrol.answer("reconfigure")
    assert "fast" in parents(await sink.write(*WIRING))
    assert (tmp_path / "topology.conf.before-topocast.2").read_text() == edited


async def test_other_topologies_and_the_default_stay_and_slurm_loads_them(tmp_path, fake_command):
    sink = ConfiguredSink(tmp_path, OTHERS, topologies={"fabric": TREE}, reconfigure=True)
    partitions = {"ring": "Nodes=cpu[1-3] Topology=loop", "gpu": "Nodes=gpu[1-8] Topology=fabric"}
    with Slurmctld(tmp_path, HOSTS, partitions=partitions) as slurm:
        slurm.install_scontrol(fake_command)
        text = await sink.write(*WIRING)
        assert (slurm.loaded, slurm.reconfigures, sink.plan.conditions) == (True, 1, [])
        assert sorted(slurm.members("fabric").values(), key=min) == [set(part) for part in WIRING]
    others = {item["topology"]: item for item in yaml.safe_load(OTHERS)[:3]}
    assert {item["topology"]: item for item in yaml.safe_load(text) if "tree" not in item} == others
    assert yaml.safe_load(text)[0]["topology"] == "plain"
    assert "'de:ad'" in text
    fake_command("scontrol", "exit 1")
    sink.path.unlink()
    assert await sink.write(*WIRING, params={"reconfigure": False}) == text


async def test_a_topology_that_is_added_and_removed_leaves_no_trace(tmp_path):
    sink = ConfiguredSink(tmp_path, topologies={"fabric": TREE})
    text = await sink.write(*WIRING)
    more = {"topologies": {"fabric": TREE, "a": {"plugin": "topology/flat", "clusterDefault": True}}}
    assert await sink.write(*WIRING, params=more) != text == await sink.write(*WIRING)


def generated(case, tmp_path):
    folder = shutil.copytree(DATA / "cases" / case, tmp_path / case)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    done = topocast("generate", "-c", "config.yaml", cwd=folder)
    assert (done.returncode, {path.name: path.read_bytes() for path in folder.iterdir()}) == (0, files), done.stderr
    return done.stdout


def test_names_with_a_colon_stay(tmp_path):
    text, before = (
        generated("adopt-colon-names", tmp_path),
        (DATA / "cases/adopt-colon-names/topology.conf").read_text(),
    )
    assert (units(text), parents(text)) == (units(before), parents(before))


def test_a_ring_beside_the_adopted_tree_stays(tmp_path):
    before = yaml.safe_load((DATA / "cases/adopt-drops-topology/topology.yaml").read_text())
    assert yaml.safe_load(generated("adopt-drops-topology", tmp_path)) == before


@pytest.mark.parametrize(("text", "kind"), [(None, "ring"), (OTHERS.split("- topology")[3], "torus3d")])
def test_a_ring_or_torus_is_refused_by_name(text, kind):
    text = f"- topology{text}" if text else (DATA / "cases/ring-or-torus/topology.conf").read_text()
    done = topocast("show", "-", stdin=text)
    assert (done.returncode, f"describes a {kind}" in done.stderr) == (2, True)


def test_the_saved_output_of_scontrol_show_topology_is_read(tmp_path):
    text = topocast("generate", str(DATA / "cases/scontrol-topology/live.txt")).stdout
    assert list(units(text).values()) == [set(expand(f"lark[{part}]")) for part in ("01-03,08", "04-07", "09-12")]
    (tmp_path / "topology.conf").write_text(
        "BlockName=a Nodes=gpu[1-4]\nBlockName=b\nBlockName=c Nodes=gpu[5-8]\nBlockSizes=4,8\n"
    )
    with Slurmctld(tmp_path, HOSTS) as slurm:
        (tmp_path / "live.txt").write_text(slurm.run("scontrol", "show", "topology").stdout)
    assert topocast("diff", "topology.conf", "live.txt", cwd=tmp_path).stdout == "No node came, went or moved.\n"
    assert topocast("check", "live.txt", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    "body",
    [
        '  tree: {switches: [{switch: s, nodes: "feature{eth}"}]}\n',
        "  block: {block_sizes: 2, blocks: [{block: b, nodes: cpu1}]}\n",
        "  flat: true\n  flat: true\n",
    ],
)
async def test_a_topology_that_is_added_by_hand_stays_however_it_is_spelt(tmp_path, body):
    sink = ConfiguredSink(tmp_path, topologies={"fabric": TREE})
    sink.path.write_text(f"{await sink.write(*WIRING)}- topology: mine\n{body}")
    text = await sink.write(rack("gpu[1-3]", "S-1 S-9"), rack("gpu[4-8]", "S-2 S-9"))
    assert ("gpu[4-8]" in text, yaml.safe_load(text)[1]) == (True, {"topology": "mine"} | yaml.safe_load(body))


async def test_a_default_that_the_sink_displaces_for_a_while_comes_back(tmp_path):
    others = "- topology: a\n  flat: true\n- topology: mine\n  cluster_default: true\n  flat: true\n"
    sink = ConfiguredSink(tmp_path, others, topologies={"fabric": TREE})
    for entry, default in ((TREE, "mine"), (TREE | {"clusterDefault": True}, "fabric"), (TREE, "mine")):
        items = yaml.safe_load(await sink.write(*WIRING, params={"topologies": {"fabric": entry}}))
        assert [item["topology"] for item in items if item.get("cluster_default")] == [default]


async def test_requests_with_no_memory_keep_others_topologies_and_drop_their_own(tmp_path):
    (tmp_path / "many.yaml").write_text(OTHERS)
    for name in ("fabric", "fabric", "renamed"):
        params = {"topologyConfigPath": str(tmp_path / "many.yaml"), "topologies": {name: TREE}}
        await make_sink("slurm", params, is_request=True).deliver(topology(*WIRING))
    names = [item["topology"] for item in yaml.safe_load((tmp_path / "many.yaml").read_text())]
    assert names == ["plain", "cube", "loop", "renamed"]


async def test_a_move_to_topology_yaml_that_drops_nodes_is_held(tmp_path):
    await ConfiguredSink(tmp_path).write(*WIRING)
    sink = ConfiguredSink(tmp_path, topologies={"fabric": TREE | {"nodes": ["gpu[1-4]"]}})
    await sink.write(*WIRING)
    assert "jobs of 5 to 8 nodes would be refused" in sink.held
