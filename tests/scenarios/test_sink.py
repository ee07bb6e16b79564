"""Each sink keeps its own target right, whatever happens to the others."""

import math

import anyio
import pytest

from tests.support.driver import sink
from tests.support.scripted import Overwrite, Recorder, findings
from topocast.plugin import TopocastError

ONE = findings({"n1": "a"})


@pytest.mark.parametrize("fault", [{"takes": math.inf}, {"error": TopocastError("no")}, {"error": ValueError("bug")}])
async def test_a_stuck_sink_delays_nobody_and_catches_up_with_the_newest_snapshot(site, fault):
    vars(stuck := site.targets["stuck"]).update(fault)
    await site.start(findings({"n1": "v0"}), sinks=[sink("stuck", timeout="30s"), sink()])
    for version in range(1, 41):
        view = await site.rescan(findings({"n1": f"v{version}"}))
    assert [time for time, _ in site.target.writes] == site.provider.starts
    assert (view.sinks["stuck"]["state"], view.sinks["stuck"]["revision"]) == ("failing", 0)
    stuck.takes, stuck.error = 0, None
    await anyio.sleep(60)
    assert [leaves for _, leaves in stuck.writes] == [{"n1": "v40"}]
    health = (await site.look()).sinks["stuck"]
    assert (health["state"], health["revision"]) == ("ok", 41)


async def test_no_change_means_no_write_and_no_revision(site):
    await site.start(ONE)
    view = await site.rescan(findings({"n1": "a"}))
    assert (len(site.target.writes), view.revision, view.status["discovery"]["runs"]) == (1, 1, 2)
    assert view.sinks["main"]["state"] == "ok"


async def test_drift_is_repaired_without_a_discovery(site):
    await site.start(ONE, wait=10)
    site.target.places = {}
    site.target.wake()
    await anyio.sleep(1)
    assert (site.target.leaves, len(site.provider.starts)) == ({"n1": "a"}, 1)


async def test_a_fight_with_another_writer_backs_off_but_a_real_change_does_not_wait(site):
    await site.start(ONE)
    for _ in range(1200):
        await anyio.sleep(0.25)
        site.target.places = {}
        site.target.wake()
    assert 10 < len(site.target.writes) < 25
    assert "sink-contested" in (await site.look()).attention
    await site.rescan(findings({"n1": "b"}))
    assert site.target.leaves == {"n1": "b"}


async def test_a_dry_run_reports_its_plan_and_writes_nothing(site):
    await site.start(ONE, sinks=[sink(dryRun=True)], wait=10)
    assert (site.target.attempts, (await site.look()).sinks["main"]["planned"]) == ([], ["main"])


async def test_a_change_that_cannot_describe_itself_fails_only_its_sink(site, monkeypatch):
    monkeypatch.setattr(Overwrite, "describe", lambda self: 1 / 0)
    await site.start(ONE, sinks=[sink(dryRun=True)], wait=10)
    view = await site.look()
    assert (view.state, "ZeroDivisionError" in view.sinks["main"]["error"]) == ("ok", True)


@pytest.mark.parametrize("ending", ["restart", "reload"])
async def test_a_write_that_a_stop_or_a_reload_cuts_into_is_in_the_history(site, monkeypatch, ending):
    async def slow_read_back(self, plan):
        await anyio.sleep(60 * bool(plan.changes))
        return plan

    await site.start(ONE)
    monkeypatch.setattr(Recorder, "read_back", slow_read_back)
    await site.rescan(findings({"n1": "b"}))
    assert site.target.leaves == {"n1": "b"}
    await getattr(site, ending)(wait=30, history={"keep": "1h"})
    causes = [write["cause"] for write in (await site.get("/v1/history")).json["writes"]]
    assert causes == ["interrupted: revision 2: changed", "revision 1: the pipeline started"]
    assert ((await site.look()).attention, len(site.target.writes)) == ({}, 2)
