"""What a rollback must not lose, and what must not undo it."""

import anyio
import pytest

from tests.support.driver import provider, sink
from tests.support.scripted import findings, outage
from topocast.plugin import Domains, Findings

NAMES = [f"n{number}" for number in range(8)]
GOOD = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
BAD = GOOD | {"n0": "leaf1"}
RACKS = {name: f"rack{index // 4}" for index, name in enumerate(NAMES)}
SEVEN = {name: rack for name, rack in RACKS.items() if name != "n7"}


async def two_revisions(site, **settings):
    await site.start(findings(GOOD), slurm=NAMES, **settings)
    await site.rescan(findings(BAD))


async def two_revisions_without_domains(site):
    """The target has domains from before this installation, and their provider does not answer."""
    site.target.places = {name: ((), rack) for name, rack in RACKS.items()}
    site.providers["labels"].answer = outage()
    providers = [provider("scripted", "fabric"), provider("labels", "domains")]
    await two_revisions(site, providers=providers, sinks=[sink(params={"piecemeal": True})])
    assert (site.target.leaves, site.target.domains) == (BAD, RACKS)


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_rollback_leaves_the_domains_alone_while_their_provider_has_not_answered(site, restarts):
    await two_revisions_without_domains(site)
    if restarts:
        # The write is then left to the next server.
        site.target.error = outage()
    await site.rollback(1)
    if restarts:
        await site.stop()
        site.target.error = None
        await site.start(wait=10)
    assert (site.target.leaves, site.target.domains) == (GOOD, RACKS)
    await site.thaw()
    await anyio.sleep(1)
    assert (site.target.leaves, site.target.domains) == (BAD, RACKS)
    await site.rescan(Findings(domains=Domains(RACKS | {"n0": "rack1"})), of="labels")
    assert site.target.domains == RACKS | {"n0": "rack1"}


async def test_a_rollback_to_a_time_when_the_domains_were_not_known_removes_none(site):
    await two_revisions_without_domains(site)
    await site.rescan(Findings(domains=Domains(RACKS)), of="labels")
    await site.rollback(1)
    assert (site.target.leaves, site.target.domains) == (GOOD, RACKS)


async def start_with_a_tray_in_no_domain(site):
    site.providers["labels"].answer = Findings(domains=Domains(SEVEN, answered=NAMES))
    await site.start(
        findings(GOOD), slurm=NAMES, providers=[provider("scripted", "fabric"), provider("labels", "domains")]
    )


async def test_a_revision_that_a_late_provider_has_confirmed_is_rolled_back_to_whole(site):
    await start_with_a_tray_in_no_domain(site)
    site.providers["scripted"].answer, site.providers["labels"].takes = findings(BAD), 20
    await site.reload(pageSize=7, wait=30)
    confirmed, site.providers["labels"].takes = (await site.look()).revision, 0
    await site.rescan(Findings(domains=Domains(RACKS)), of="labels")
    assert site.target.domains == RACKS
    await site.rollback(confirmed)
    assert (site.target.leaves, site.target.domains) == (BAD, SEVEN)


async def test_a_late_provider_adds_nothing_to_a_rollback_that_was_whole(site):
    await start_with_a_tray_in_no_domain(site)
    await site.rescan(findings(BAD))
    await site.rescan(findings(GOOD))
    await site.rollback(1)
    site.providers["labels"].answer, site.providers["labels"].takes = Findings(domains=Domains(RACKS)), 20
    await site.reload(pageSize=7, wait=30)
    assert (site.target.leaves, site.target.domains) == (GOOD, SEVEN)


@pytest.mark.parametrize("is_newer", [False, True], ids=["set before the revision", "set since"])
async def test_a_rollback_keeps_the_overrides(site, is_newer):
    overrides = [{"nodes": "n1", "path": ["own", "spine"]}, {"nodes": "n7", "exclude": True, "why": "sold"}]
    await two_revisions(site, overrides=None if is_newer else overrides)
    await site.reload(overrides=overrides)
    before = await site.look()
    await site.rollback(1)
    view = await site.look()
    assert site.target.leaves == view.leaves == {name: GOOD[name] for name in NAMES[:7]} | {"n1": "own"}
    assert (view.snapshot["overridden"], view.unplaced) == (before.snapshot["overridden"], before.unplaced)
    assert set(view.attention) == {"frozen"}


async def test_a_rollback_is_not_answered_with_the_failure_of_an_earlier_write(site):
    async def mend():
        await anyio.sleep(32)
        site.target.error = None

    await two_revisions(site)
    # This write outlasts the freeze's wait for it, and fails once the rollback is published.
    site.target.takes, site.target.error = 30, outage()
    await site.rescan(findings(BAD | {"n1": "leaf1"}))
    site.target.takes = 5
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(mend)
        assert (await site.rollback(1)).json["unwritten"] == {}


@pytest.mark.parametrize("is_writing", [True, False], ids=["behind another write", "during its own write"])
async def test_a_reload_during_a_rollback_still_gets_it_written(site, is_writing):
    await two_revisions(site)
    site.target.takes = 10
    if is_writing:
        await site.rescan(findings(BAD | {"n1": "leaf1"}))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(site.rollback, 1)
        await anyio.sleep(0.1)
        await site.reload(discoveryTimeout="299s")
    await anyio.sleep(60)
    view = await site.look()
    assert (site.target.leaves, view.leaves, bool(view.frozen)) == (GOOD, GOOD, True)
    assert ((await site.history())[0]["revision"], view.sinks["main"]["revision"]) == (view.revision, view.revision)


@pytest.mark.parametrize("order", ["freeze first", "rollback first"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_timed_freeze_that_runs_out_does_not_end_a_rollback(site, order, restarts):
    await two_revisions(site)
    if order == "freeze first":
        await site.freeze("1m")
    await site.rollback(1)
    if order == "rollback first":
        await site.freeze("1m")
    if restarts:
        await site.restart()
    await anyio.sleep(300)
    assert (site.target.leaves, bool((await site.look()).frozen)) == (GOOD, True)
    await site.thaw()
    await anyio.sleep(1)
    assert site.target.leaves == BAD
