"""A state or a history that is deleted, damaged or on a full disk."""

import shutil

import anyio
import pytest

from tests.support.scripted import findings

GOOD = {f"n{number}": f"leaf{number // 4}" for number in range(8)}
BAD = GOOD | {"n0": "leaf1"}
HALF = dict(list(GOOD.items())[:4])
# The promised 15 s, and a moment for the write.
SAVED_WITHIN = 15.5


async def two_revisions(site):
    await site.start(findings(GOOD))
    await site.rescan(findings(BAD))


async def is_failing(site):
    return "state-failing" in (await site.look()).attention


async def unanswered_restart(site):
    """The view of a new server, which has only what was saved."""
    site.provider.takes = 100
    await site.start()
    return await site.look()


@pytest.mark.parametrize("whole_folder", [False, True])
async def test_a_deleted_state_is_saved_again_though_nothing_changes(site, whole_folder):
    await two_revisions(site)
    await site.freeze(why="firmware")
    shutil.rmtree(site.state_folder) if whole_folder else site.state_file.unlink()
    await anyio.sleep(SAVED_WITHIN)
    assert site.state_file.exists()
    await site.kill()
    view = await unanswered_restart(site)
    assert (view.revision, view.leaves, view.frozen["why"]) == (2, BAD, "firmware")


async def test_a_deleted_state_that_cannot_be_saved_again_needs_attention_until_it_can(site):
    await two_revisions(site)
    site.disk.is_full = True
    site.state_file.unlink()
    await anyio.sleep(SAVED_WITHIN)
    assert await is_failing(site)
    site.disk.is_full = False
    await anyio.sleep(SAVED_WITHIN)
    assert (site.state_file.exists(), (await site.look()).attention) == (True, {})


@pytest.mark.parametrize("file", ["state_file", "history_file"])
async def test_a_file_that_is_set_aside_needs_attention(site, file):
    await two_revisions(site)
    await site.stop()
    getattr(site, file).write_bytes(b"junk" * 1000)
    await site.start(wait=60)
    assert (await is_failing(site), site.target.leaves) == (True, BAD)


async def test_a_history_that_is_damaged_under_a_running_server_needs_attention(site):
    await two_revisions(site)
    site.history_file.write_bytes(b"junk" * 1000)
    await site.rescan(findings(GOOD))
    assert (await is_failing(site), site.target.leaves) == (True, GOOD)


async def test_a_full_disk_is_one_kind_of_attention_until_there_is_room(site):
    await site.start(findings(GOOD))
    site.disk.is_full = True
    view = await site.rescan(findings(BAD))
    assert (set(view.attention), site.target.leaves) == ({"state-failing"}, BAD)
    site.disk.is_full = False
    await anyio.sleep(SAVED_WITHIN)
    assert (await site.look()).attention == {}


@pytest.mark.parametrize("damage", ["garbled", "cut short", "deleted"])
async def test_a_rollback_outlasts_the_loss_of_the_state(site, damage):
    await two_revisions(site)
    await site.rollback(1)
    await site.stop()
    if damage == "deleted":
        site.state_file.unlink()
    else:
        site.state_file.write_bytes(b"junk" if damage == "garbled" else site.state_file.read_bytes()[:100])
    writes = len(site.target.writes)
    await site.start(wait=60)
    view = await site.look()
    assert (site.target.writes[writes:], view.leaves, bool(view.frozen)) == ([], GOOD, True)
    assert "state-failing" in view.attention or damage == "deleted"
    await site.restart(wait=60)
    assert (site.target.leaves, bool((await site.look()).frozen)) == (GOOD, True)
    assert (await site.thaw()).status == 200
    await anyio.sleep(1)
    assert site.target.leaves == BAD


async def test_a_rollback_that_was_thawed_does_not_come_back_with_the_loss_of_the_state(site):
    await two_revisions(site)
    await site.rollback(1)
    await site.thaw()
    await anyio.sleep(1)
    await site.stop()
    site.state_file.write_text("junk")
    await site.start(findings(BAD | {"n1": "leaf1"}))
    assert ((await site.look()).frozen, site.target.leaves["n1"]) == (None, "leaf1")


async def ready_to_freeze(site):
    return site.freeze, lambda view: bool(view.frozen)


async def ready_to_thaw(site):
    await site.freeze()
    return site.thaw, lambda view: not view.frozen


async def ready_to_accept(site):
    hold = (await site.rescan(findings(HALF))).hold
    return lambda: site.accept(hold.id), lambda view: (view.leaves, view.hold) == (HALF, None)


async def ready_to_roll_back(site):
    return lambda: site.rollback(1), lambda view: (view.leaves, bool(view.frozen)) == (GOOD, True)


COMMANDS = [ready_to_freeze, ready_to_thaw, ready_to_accept, ready_to_roll_back]


@pytest.mark.parametrize("ready", COMMANDS)
async def test_a_command_that_cannot_be_saved_takes_effect_and_says_that_it_may_not_last(site, ready):
    await two_revisions(site)
    command, has_effect = await ready(site)
    site.disk.is_full = True
    reply = await command()
    await anyio.sleep(1)
    view = await site.look()
    assert (reply.status // 100, has_effect(view), "state-failing" in view.attention) == (5, True, True), reply
    assert site.target.leaves == view.leaves


@pytest.mark.parametrize("ready", COMMANDS)
@pytest.mark.parametrize("when", ["once there is room", "at a clean stop"])
async def test_a_command_that_could_not_be_saved_is_saved_later(site, ready, when):
    await two_revisions(site)
    command, has_effect = await ready(site)
    site.disk.is_full = True
    await command()
    await anyio.sleep(1)
    site.disk.is_full = False
    if when == "once there is room":
        await anyio.sleep(SAVED_WITHIN)
        assert not await is_failing(site)
    await (site.stop if when == "at a clean stop" else site.kill)()
    assert has_effect(await unanswered_restart(site))


async def test_revisions_made_on_a_full_disk_are_listed_and_can_be_rolled_back_to(site):
    await site.start(findings(GOOD))
    site.disk.is_full = True
    await site.rescan(findings(BAD))
    await site.rescan(findings(BAD | {"n1": "leaf1"}))
    assert [one["revision"] for one in await site.history()] == [3, 2, 1]
    for revision, leaves in ((2, BAD), (1, GOOD)):
        reply = await site.rollback(revision)
        assert (reply.status // 100, site.target.leaves) == (5, leaves), reply
    site.disk.is_full = False
    await site.restart()
    assert [one["revision"] for one in await site.history()] == [5, 4, 3, 2, 1]
