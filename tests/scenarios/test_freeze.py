"""A freeze stops writes. It does not stop the server from telling the truth."""

import anyio
import pytest

from tests.support.cabled import Cabled
from tests.support.driver import sink
from tests.support.scripted import Overwrite, findings

NAMES = [f"n{number}" for number in range(8)]
LEAVES = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
SPINE = "spine-p0-r1-2"


@pytest.mark.parametrize("rolled_back", [False, True])
async def test_a_target_that_is_deleted_during_a_freeze_needs_attention(site, rolled_back):
    file = site.folder / "topology.conf"
    params = {"topologyConfigPath": str(file), "slurmVersion": "26.05"}
    await site.start(findings(LEAVES), sinks=[{"name": "controller", "engine": "slurm", "params": params}])
    await site.rescan(findings(LEAVES | {"n0": "leaf1"}))
    await (site.rollback(1) if rolled_back else site.freeze())
    assert set((await site.rescan(findings(LEAVES | {"n1": "leaf1"}))).attention) == {"frozen"}
    file.unlink()
    await anyio.sleep(30)
    messages = [entry["message"] for kind, entry in (await site.look()).attention.items() if kind != "frozen"]
    assert (["controller" in message for message in messages], file.exists()) == ([True], False)
    await site.thaw()
    await anyio.sleep(30)
    assert (file.exists(), (await site.look()).attention) == (True, {})


@pytest.fixture
async def fabric(site):
    """Frozen, with the move of a node to another unit waiting."""
    fabric = Cabled(site)
    await fabric.start()
    await site.freeze()
    for rail in range(4):
        fabric.hall.move(fabric.hall.wire(f"gpu001 mlx5_{rail}"), f"leaf-u2-r{rail}")
    return fabric


async def test_cabling_faults_stay_current_while_a_change_waits(site, fabric):
    view = await fabric.scan(SPINE)
    assert (view.revision, view.faults, "cabling-fault" in view.attention) == (1, ["missing-switch"], True)
    assert SPINE in (await site.get("/v1/problems")).text
    view = await fabric.scan()
    assert (view.revision, view.faults, set(view.attention)) == (1, [], {"frozen"})


async def test_a_restart_while_a_change_waits_keeps_the_faults_and_the_switches_names(site):
    fabric = Cabled(site)
    await fabric.start()
    before = await fabric.scan(SPINE)
    await site.freeze()
    site.slurm.nodes.remove("gpu012")
    await site.restart()
    view = await site.look()
    assert (view.placed, "leaf-u1-r0" in str(before.snapshot["descriptions"])) == (before.placed, True)
    assert (view.problems, view.snapshot["descriptions"]) == (before.problems, before.snapshot["descriptions"])


@pytest.mark.parametrize("seen", [4, 7], ids=["a hold", "an unseen node"])
async def test_accept_is_not_offered_while_it_would_be_refused(site, seen):
    await site.start(findings(LEAVES), slurm=NAMES)
    view = await site.rescan(findings(dict(list(LEAVES.items())[:seen])))
    change = view.hold.id if view.hold else view.unseen_change
    await site.freeze()
    commands = [entry["command"] for entry in (await site.status())["attention"]]
    assert [command for command in commands if "topocast accept" in command] == []
    assert (await site.accept(change)).status == 409
    await site.thaw()
    assert (await site.accept(change)).status == 200


@pytest.mark.parametrize("restarts", [False, True])
async def test_status_lists_what_a_thaw_would_publish(site, restarts):
    await site.start(findings(LEAVES))
    await site.freeze()
    waiting = (await site.look()).frozen["waiting"]
    assert not waiting or not any(waiting["counts"].values())
    await site.rescan(findings({name: LEAVES[name] for name in NAMES[:7]} | {"n0": "leaf1", "new": "leaf0"}))
    if restarts:
        await site.restart()
    waiting = (await site.look()).frozen["waiting"]
    assert (waiting["added"], waiting["removed"], [one["node"] for one in waiting["moved"]]) == (
        ["new"],
        ["n7"],
        ["n0"],
    )
    await site.thaw()
    assert (await site.snapshot())["changes"] == waiting


async def test_status_says_that_a_thaw_would_undo_a_rollback(site):
    await site.start(findings(LEAVES))
    await site.rescan(findings(LEAVES | {"n0": "leaf1"}))
    await site.rollback(1)
    [move] = (await site.look()).frozen["waiting"]["moved"]
    assert (move["node"], move["from"]["path"][0], move["to"]["path"][0]) == ("n0", "leaf0", "leaf1")


async def test_what_an_engine_only_notes_for_itself_is_no_write_that_a_freeze_stops(site, monkeypatch):
    await site.start(findings({"n0": "leaf0"}))
    await site.freeze()
    monkeypatch.setattr(Overwrite, "is_write", False)
    site.target.places = {}
    site.target.wake()
    await anyio.sleep(1)
    assert set((await site.look()).attention) == {"frozen"}


async def test_a_freeze_before_the_first_revision_is_no_failure_of_discovery(site):
    await site.start(findings({}), sinks=[sink()])
    await site.freeze("2h")
    view = await site.rescan(findings(LEAVES))
    assert (view.revision, view.state, view.hold, [*view.attention]) == (0, "held", None, ["frozen"])
    assert view.error == "nothing is published yet, and writing is frozen; run topocast thaw"
    await site.thaw()
    await anyio.sleep(30)
    view = await site.look()
    assert (view.revision, view.attention) == (1, {})
