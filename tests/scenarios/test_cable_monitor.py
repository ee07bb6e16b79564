"""What a running server finds by memory, and what the config's `cabling` makes of it."""

import anyio
import pytest

from tests.support.cabled import Cabled
from tests.support.scripted import findings, outage


@pytest.fixture
async def fabric(site):
    fabric = Cabled(site)
    await fabric.start()
    view = await site.look()
    assert (view.state, view.problems) == ("ok", [])
    return fabric


@pytest.mark.parametrize(("switch", "nodes"), [("spine-p0-r1-2", 0), ("leaf-u2-r0", 4)])
async def test_a_dead_switch_is_one_problem_that_keeps_its_date_across_a_restart(site, fabric, switch, nodes):
    [problem] = (await fabric.scan(switch)).problems
    assert (problem["kind"], len(problem["nodes"])) == ("missing-switch", nodes)
    assert 0 <= site.clock.now() - problem["since"] < 1
    assert problem["message"].startswith(switch)
    await site.restart()
    assert (await fabric.scan(switch)).problems == [problem]
    assert (await fabric.scan()).problems == []


async def test_a_switch_that_is_replaced_is_not_missed(fabric):
    assert (await fabric.scan("spine-p0-r1-2")).faults == ["missing-switch"]
    for wire in fabric.hall.wires:
        wire.upper = wire.upper.replace("spine-p0-r1-2", "new-spine")
    assert (await fabric.scan()).problems == []


async def test_a_cable_that_has_gone_is_told_once_and_one_that_has_moved_not_at_all(fabric):
    [problem] = (await fabric.scan("gpu002 mlx5_1")).problems
    [(host, leaf)] = (cable["ends"] for cable in problem["cables"])
    assert (problem["kind"], host["device"], host["adapter"]) == ("missing-rail", "gpu002", "mlx5_1")
    assert (leaf["device"], leaf["port"]) == ("leaf-u1-r1", 2)
    fabric.hall.move(fabric.hall.wire("gpu002 mlx5_1"), "leaf-u1-r1")
    fabric.hall.move(fabric.hall.wire("leaf-u1-r0"), "spine-p0-r0-0")
    assert (await fabric.scan()).problems == []


async def test_a_loss_that_all_peers_share_shows_only_by_memory(fabric):
    trunks = [fabric.hall.wire(f"leaf-u{unit}-r{rail}") for unit in (1, 2, 3) for rail in range(4)]
    assert (await fabric.scan(*trunks)).faults == ["missing-cable"] * 12


async def test_nodes_that_are_down_or_have_left_are_ignored(site, fabric):
    unit = [f"gpu00{number}" for number in range(1, 5)]
    leaves = [f"leaf-u1-r{rail}" for rail in range(4)]
    assert (await fabric.scan("gpu009")).faults == ["missing-cable"]
    site.slurm.down = {"gpu009", *unit}
    assert (await fabric.scan("gpu009", *leaves)).faults == []
    site.slurm.down = set()
    assert set((await fabric.scan(*leaves)).faults) == {"missing-switch"}
    site.slurm.nodes = [name for name in site.slurm.nodes if name not in unit]
    assert (await fabric.scan(*leaves)).faults == []


async def test_a_partial_scan_opens_nothing_and_closes_nothing(fabric):
    gone = "spine-p0-r1-2", "gpu002 mlx5_1"
    assert (await fabric.scan(*gone, partial=True)).faults == []
    assert (await fabric.scan()).problems == []
    before = await fabric.scan(*gone)
    after = await fabric.scan(*gone, partial=True)
    assert (len(before.faults), after.state, after.problems) == (2, "degraded", before.problems)


async def test_a_link_flaps_on_its_third_return_until_it_is_steady_but_a_restarting_node_does_not(fabric):
    found = []
    for _ in range(3):
        await fabric.scan("gpu002 mlx5_1", "gpu007")
        found.append([(one["kind"], one["nodes"]) for one in (await fabric.scan()).problems])
    assert found == [[], [], [("flapping-link", ["gpu002"])]]
    await anyio.sleep(3600)
    assert (await fabric.scan()).problems == []


@pytest.mark.parametrize(
    ("accepted", "faults"),
    [
        ({"kind": "slow-link", "nodes": "gpu[001-002]"}, 1),
        ({"kind": "slow-link", "switches": "SPINE-p0-r0-*"}, 1),
        ({"kind": "slow-link", "switches": ["leaf-u[1-2]-r0"]}, 0),
        ({"kind": "slow-link", "nodes": "gpu003"}, 2),
        ({"kind": "missing-rail", "nodes": "gpu002"}, 2),
    ],
)
async def test_an_accepted_fault_is_a_note_with_its_reason(site, fabric, accepted, faults):
    fabric.hall.wire("gpu002 mlx5_0").rate = fabric.hall.wire("leaf-u2-r0").rate = "1xNDR"
    await site.restart(cabling={"accepted": [accepted | {"why": "ordered"}]})
    view = await fabric.scan()
    notes = [one["message"] for one in view.problems if one["severity"] == "note"]
    assert [message.endswith("Accepted: ordered") for message in notes] == [True] * (2 - faults)
    assert len(view.faults) == faults


async def test_a_misspelt_kind_is_refused(site, fabric):
    await site.reload(cabling={"accepted": [{"kind": "slow_link", "why": "x"}]})
    assert "did you mean slow-link" in (await site.look()).attention["config-refused"]["message"]


async def test_a_plan_is_read_again_when_it_changes_and_a_bad_one_is_a_fault(site, fabric):
    await site.restart(cabling={"plans": ["plan.csv"]})
    assert (await fabric.scan()).faults == ["bad-plan"]
    (site.folder / "plan.csv").write_text(fabric.hall.ndt())
    assert (await fabric.scan("gpu002 mlx5_1")).faults == ["plan-missing"]
    site.slurm.down = {"gpu002"}
    assert (await fabric.scan("gpu002")).faults == []


async def test_a_rescan_says_at_once_what_was_broken_and_mended(site, fabric):
    fabric.save("gpu002 mlx5_1")
    broken = (await site.post("/v1/rescan")).json
    assert ([one["nodes"] for one in broken["opened"]], broken["closed"], broken["faults"]) == ([["gpu002"]], [], 1)
    fabric.save()
    mended = (await site.post("/v1/rescan")).json
    assert (mended["opened"], mended["closed"], mended["faults"]) == ([], broken["opened"], 0)


async def test_a_rescan_waits_for_a_slow_provider_and_tells_of_a_failure(site):
    await site.start(findings({"a": "leaf1", "b": "leaf1"}))
    site.provider.answer, site.provider.takes = findings({"a": "leaf1", "b": "leaf1", "c": "leaf2"}), 100
    reply = await site.post("/v1/rescan")
    assert (reply.text[0], reply.json["changes"]["added"], site.target.leaves["c"]) == (" ", ["c"], "leaf2")
    site.provider.answer, site.provider.takes = outage(), 0
    assert (await site.post("/v1/rescan")).json["discovery"]["state"] == "failing"


async def test_adapters_that_lose_their_descriptions_keep_their_hosts(site, fabric):
    before = await site.look()
    adapters = [wire.lower for wire in fabric.hall.wires if wire.host and wire.host < "gpu007"]
    fabric.hall.descriptions = dict.fromkeys(adapters, "MT4129 ConnectX7 Mellanox Technologies")
    for view in (await fabric.scan(), await site.restart() or await site.look()):
        assert (view.paths, view.attention, view.unseen) == (before.paths, {}, {})
        assert [(one["kind"], one["severity"]) for one in view.problems] == [("unnamed-adapter", "note")]


async def test_counters_that_no_provider_reads_need_attention(site):
    await Cabled(site).start(cabling={"counters": True})
    assert "cabling.counters is set" in (await site.look()).attention["discovery-degraded"]["message"]
