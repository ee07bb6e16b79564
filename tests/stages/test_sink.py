import math

import anyio
import pytest

from pipeline.errors import TopocastError
from pipeline.supervision import compute
from tests.support.components import virtual_time  # noqa: F401
from tests.support.simulated import Overwrite, RecordingEngine, ScriptedProvider, findings, rediscover, running_feed


@pytest.mark.parametrize("fault", [{"takes": math.inf}, {"error": TopocastError("no")}, {"error": ValueError("bug")}])
async def test_a_stuck_sink_delays_nobody_and_catches_up_with_the_newest_snapshot(fault):
    provider, stuck, healthy = ScriptedProvider(findings({"n1": "v0"})), RecordingEngine("stuck"), RecordingEngine()
    vars(stuck).update(fault)
    async with running_feed(provider, stuck, healthy, timeout=30) as feed:
        for version in range(1, 41):
            await rediscover(feed, provider, findings({"n1": f"v{version}"}))
        assert [time for time, _ in healthy.writes] == [0, *provider.starts[1:]]
        assert (feed.board.sinks["stuck"].state, feed.board.sinks["stuck"].revision) == ("failing", 0)
        assert feed.outcomes.waiting() <= 1
        stuck.takes, stuck.error = 0, None
        await anyio.sleep(60)
        assert [leaves for _, leaves in stuck.writes] == [{"n1": "v40"}]
        assert (feed.board.sinks["stuck"].state, feed.board.sinks["stuck"].revision) == ("ok", 41)


async def test_no_change_means_no_write_and_no_revision():
    provider, engine = ScriptedProvider(findings({"n1": "a"})), RecordingEngine()
    async with running_feed(provider, engine) as feed:
        await rediscover(feed, provider, findings({"n1": "a"}))
        assert (len(engine.writes), feed.board.revision, feed.board.discovery.runs) == (1, 1, 2)
        assert feed.board.sinks["recorder"].state == "ok"


async def test_drift_is_repaired_without_a_discovery():
    provider, engine = ScriptedProvider(findings({"n1": "a"})), RecordingEngine()
    async with running_feed(provider, engine):
        await anyio.sleep(10)
        engine.live = {}
        engine.wake()
        await anyio.sleep(1)
    assert (engine.live, len(provider.starts)) == ({"n1": "a"}, 1)


async def test_a_fight_with_another_writer_backs_off_but_a_real_change_does_not_wait():
    provider, engine = ScriptedProvider(findings({"n1": "a"})), RecordingEngine()
    async with running_feed(provider, engine) as feed:
        for _ in range(1200):
            await anyio.sleep(0.25)
            engine.live = {}
            engine.wake()
        assert 10 < len(engine.writes) < 25
        await rediscover(feed, provider, findings({"n1": "b"}))
        assert engine.live == {"n1": "b"}


async def test_a_dry_run_reports_its_plan_and_writes_nothing():
    engine = RecordingEngine()
    async with running_feed(ScriptedProvider(findings({"n1": "a"})), engine, dry_run=True) as feed:
        await anyio.sleep(10)
        assert (engine.writes, feed.board.sinks["recorder"].planned) == ([], ("leaves",))


async def test_a_change_that_cannot_describe_itself_fails_only_its_sink(monkeypatch):
    monkeypatch.setattr(Overwrite, "describe", lambda self: 1 / 0)
    # Virtual time would run ahead of a thread.
    monkeypatch.setattr("stages.sink.delivery.in_thread", lambda step: compute(step, size=0))
    async with running_feed(ScriptedProvider(findings({"n1": "a"})), RecordingEngine(), dry_run=True) as feed:
        await anyio.sleep(10)
        assert (feed.board.discovery.state, "ZeroDivisionError" in feed.board.sinks["recorder"].error) == ("ok", True)
