import time

import pytest

from pipeline.state.store import StateStore
from stages.sink.slurm import safe_write
from tests.support.components import make_sink
from tests.support.kube import deliver, running, until
from tests.support.slurm import fake_scontrol, rack, topology, units  # noqa: F401

BEFORE, AFTER = topology(rack("n[1-2]", "leaf")), topology(rack("n[1-3]", "leaf"))
DOWN = "Slurmctld(primary) at head is DOWN"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "topology.conf"


@pytest.fixture
def sink(path, scontrol, monkeypatch):
    """Makes a new engine each time, as requests do, over one memory."""
    monkeypatch.setattr(safe_write, "PINGS", 1)
    store, params = StateStore(), {"topologyConfigPath": str(path), "reconfigure": True, "minReconfigureInterval": "0s"}
    return lambda **more: make_sink("slurm", params | more, store=store)


async def test_only_a_change_is_written_and_reconfigured(sink, path, scontrol):
    plan = await sink().engine.plan(BEFORE)
    assert "scontrol reconfigure" in plan.changes[-1].describe()
    assert not path.exists()
    await deliver(sink(), BEFORE)
    assert scontrol.seen == path.read_text()
    assert not (await deliver(sink(), BEFORE)).changes
    assert scontrol.count("reconfigure") == 1


async def test_a_file_that_topograph_wrote_is_left_alone(sink, path, scontrol):
    path.write_text(
        f"\n{'#' * 63}\n# Another program's words\n# topology/tree\n{'#' * 63}\nSwitchName=leaf Nodes=n[1-2]\n"
    )
    before = path.stat().st_ino
    await deliver(sink(), BEFORE)
    assert (path.stat().st_ino, scontrol.count("reconfigure")) == (before, 0)


async def test_mode_and_symlink_are_kept_through_a_write_and_a_rollback(sink, path, scontrol):
    real = path.with_name("real.conf")
    real.write_bytes(b"old \xff\n")
    real.chmod(0o640)
    path.symlink_to(real)
    scontrol.answer("reconfigure", "slurm_reconfigure error: Invalid user id", code=1)
    failure = await sink().deliver(AFTER)
    assert (failure.status, failure.transient) == (500, True)
    assert "Invalid user id" in failure.message
    assert "n[1-3]" in scontrol.seen
    assert real.read_bytes() == b"old \xff\n"
    scontrol.answer("reconfigure")
    await deliver(sink(), AFTER)
    assert (path.is_symlink(), real.stat().st_mode & 0o777, real.read_text()) == (True, 0o640, scontrol.seen)


async def test_a_refused_first_file_is_removed(sink, path, scontrol):
    scontrol.answer("reconfigure", "refused", code=1)
    assert "removed again" in (await sink().deliver(BEFORE)).message
    assert not path.exists()


async def test_a_first_file_stays_for_a_controller_that_cannot_start_without_it(sink, path, scontrol):
    scontrol.answer("ping", DOWN, code=1)
    scontrol.answer("reconfigure", "Unable to contact slurm controller", code=1)
    for _ in range(2):
        assert "Unable to contact" in (await sink().deliver(BEFORE)).message
        assert units(path.read_text()) == {"leaf": {"n1", "n2"}}


@pytest.mark.parametrize(
    ("old", "is_put_back"),
    [("", False), ("SwitchName=a Switches=missing\n", False), ("SwitchName=a Nodes=n1\n", True)],
)
async def test_a_controller_that_is_down_is_left_a_file_to_start_on(sink, path, scontrol, old, is_put_back):
    path.write_text(old)
    scontrol.answer("ping", DOWN, code=1)
    scontrol.answer("reconfigure", "Unable to contact slurm controller", code=1)
    for _ in range(2):
        assert "Unable to contact" in (await sink().deliver(BEFORE)).message
        assert path.read_text() == (old if is_put_back else scontrol.seen)


@pytest.mark.parametrize(("filler", "is_kept"), [("", True), ("BlockName=b\n", False)])
async def test_old_slurm_that_is_down_keeps_its_file_unless_that_is_the_cause(sink, path, scontrol, filler, is_kept):
    path.write_text(old := f"BlockName=a Nodes=n1\n{filler}BlockSizes=1\n")
    scontrol.answer("ping", DOWN, code=1)
    for call in ("reconfigure", "show nodes -o"):
        scontrol.answer(call, "Unable to contact slurm controller", code=1)
    await sink(plugin="topology/block", slurmVersion="24.11").deliver(topology(rack("n[1-2]", "", "domain")))
    assert (path.read_text() == old) == is_kept


def test_the_default_plugin_is_the_same_parameter_as_the_tree(sink):
    assert sink().engine.params == sink(plugin="topology/tree").engine.params


async def test_a_tree_of_only_unplaced_nodes_is_not_written(sink, path):
    failure = await sink().deliver(topology(rack("n[1-2]", "", "domain"), no_topology=True))
    assert ("needs switches" in failure.message, path.exists()) == (True, False)


async def test_a_controller_that_dies_gets_its_old_file_and_later_a_reconfigure(sink, path, scontrol):
    await deliver(sink(), BEFORE)
    old = path.read_text()
    scontrol.answer("ping", DOWN)
    assert "does not answer" in (await sink().deliver(AFTER)).message
    assert path.read_text() == old
    scontrol.answer("ping", f"{DOWN}\nSlurmctld(backup) at spare is UP", code=1)
    assert len((await deliver(sink(), BEFORE)).changes) == 1
    assert scontrol.seen == old


async def test_a_refused_change_that_goes_away_leaves_nothing_owed(sink, scontrol):
    await deliver(sink(), BEFORE)
    scontrol.answer("reconfigure", "refused", code=1)
    await sink().deliver(AFTER)
    assert not (await deliver(sink(), BEFORE)).changes


async def test_cancellation_puts_the_old_file_back(sink, path, scontrol):
    await deliver(sink(), BEFORE)
    scontrol.answer("reconfigure", first="sleep 600")
    async with running(sink().deliver, AFTER):
        await until(lambda: "n[1-3]" in scontrol.seen)
    await until(lambda: "n[1-2]" in path.read_text())


async def test_reconfigures_are_spaced_and_the_write_waits_too(sink, path, scontrol, monkeypatch):
    await deliver(sink(), BEFORE)
    assert 3000 < (await deliver(sink(minReconfigureInterval="1h"), AFTER)).wait <= 3600
    assert "n[1-2]" in path.read_text()
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert not (await deliver(sink(minReconfigureInterval="1h"), AFTER)).wait
    assert scontrol.count("reconfigure") == 2


async def test_a_failed_write_causes_no_reconfigure(sink, tmp_path, scontrol):
    failure = await sink(topologyConfigPath=str(tmp_path / "missing" / "topology.conf")).deliver(BEFORE)
    assert "cannot write" in failure.message
    assert scontrol.count("reconfigure") == 0


async def test_old_slurm_is_not_given_nodes_that_it_lacks(sink, path, scontrol):
    scontrol.answer("--version", "slurm 24.11.5")
    scontrol.has_nodes(a1="IDLE", a2="IDLE", b1="IDLE", b2="DOWN", b3="IDLE")
    await deliver(sink(plugin="topology/block"), topology(rack("a[1-3]", "", "a"), rack("b[1-3]", "", "b")))
    assert sorted(units(path.read_text()).values(), key=min) == [{"a1", "a2"}, {"b1", "b2", "b3"}]
    assert path.read_text().endswith("BlockSizes=2,4\n")
