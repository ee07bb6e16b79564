"""The history under a wrong clock, a flipped bit and its own size."""

import random
import shutil
import tracemalloc

import anyio
import pytest

from tests.support.scripted import findings

YEAR = 365 * 86400


def leaves(revision):
    return {"n0": f"leaf{revision}", "n1": "steady", "n2": "steady"}


async def revise(site, *revisions):
    for revision in revisions:
        site.provider.answer = findings(leaves(revision))
        site.notify("changed")
        await anyio.sleep(0.1)


async def numbers(site, **query):
    return [one["revision"] for one in await site.history(**query)]


@pytest.mark.parametrize("error", [YEAR, -YEAR], ids=["ahead", "behind"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_revision_made_while_the_clock_is_a_year_off_costs_no_other(site, error, restarts):
    await site.start(findings(leaves(1)))
    await revise(site, 2)
    site.clock.error = error
    if restarts:
        await site.restart()
    await revise(site, 3)
    await anyio.sleep(60)
    site.clock.error = 0
    await revise(site, 4)
    await anyio.sleep(60)
    assert set(await numbers(site)) >= {1, 2, 4}
    for revision in (1, 2, 4):
        reply = await site.rollback(revision)
        assert (reply.status, site.target.leaves) == (200, leaves(revision)), reply


def places_to_flip(data, part):
    """Offsets and bits. Most of a small database is unused, so only its header and bytes that are set count."""
    chance = random.Random(0)
    if part == "header":
        return [(offset, 2) for offset in (0, 16, 18, 19, 20, 21, 28, 31, 44, 47, 52, 59, 63)]
    page = int.from_bytes(data[16:18])
    used = [at for at in (range(100, page) if part == "schema" else range(page, len(data))) if data[at]]
    texts = [at for at in used if data[at : at + 7] == b"changed"]
    return [(at, 7) for at in texts] + [(at, chance.randrange(8)) for at in chance.sample(used, 25)]


@pytest.mark.parametrize("part", ["header", "schema", "rows"])
async def test_a_flipped_bit_never_costs_the_revisions_that_come_later(site, part):
    await site.start(findings(leaves(1)))
    await revise(site, 2, 3)
    await site.stop()
    sound, state, broken = site.history_file.read_bytes(), site.state_file.read_bytes(), {}
    for offset, bit in places_to_flip(sound, part):
        for path in site.state_folder.glob("state.json.history*"):
            path.unlink()
        site.history_file.write_bytes(sound[:offset] + bytes([sound[offset] ^ 1 << bit]) + sound[offset + 1 :])
        site.state_file.write_bytes(state)
        await site.start(findings(leaves(3)))
        await revise(site, 4)
        wanted = (await site.status())["revision"]
        await revise(site, 5)
        await site.restart()
        listed, rolled_back = await site.get("/v1/history"), await site.rollback(wanted)
        if listed.status != 200 or wanted not in [one["revision"] for one in listed.json["revisions"]]:
            broken[offset, bit] = f"history: {listed.text[:150]}"
        elif (rolled_back.status, site.target.leaves) != (200, leaves(4)):
            broken[offset, bit] = f"rollback: {rolled_back.text[:150]}"
        await site.stop()
    assert broken == {}


@pytest.mark.parametrize("whole_folder", [False, True])
async def test_a_deleted_history_never_costs_the_revisions_that_come_later(site, whole_folder):
    await site.start(findings(leaves(1)))
    shutil.rmtree(site.state_folder) if whole_folder else site.history_file.unlink()
    await revise(site, 2, 3)
    await site.restart()
    assert ((await site.rollback(2)).status, site.target.leaves) == (200, leaves(2))


async def test_the_history_comes_in_pages_of_two_hundred(site):
    await site.start(findings(leaves(1)))
    await revise(site, *range(2, 231))
    assert await numbers(site) == list(range(230, 30, -1))
    assert await numbers(site, before=31) == list(range(30, 0, -1))
    assert await numbers(site, before=100, limit=3) == [99, 98, 97]
    assert len(await numbers(site, node="n0")) == 200


async def test_a_reply_takes_little_memory_however_large_the_revisions_and_the_limit(site):
    """In full, these revisions take 27 MB."""
    names, count = [f"gpu{number:04d}" for number in range(5000)], 22

    def shifted(revision):
        return findings({name: f"leaf-{(at + revision * 50) // 50 % 100:032d}" for at, name in enumerate(names)})

    await site.start(shifted(1))
    for revision in range(2, count + 1):
        site.provider.answer = shifted(revision)
        site.notify("changed")
        await anyio.sleep(1)
    tracemalloc.start()
    try:
        length = await site.length_of("/v1/history?limit=1000000")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 << 20 < 24 << 20 < length
    moved = {one["revision"]: one["changes"]["counts"]["moved"] for one in await site.history(listed=1)}
    assert moved == {1: 0} | dict.fromkeys(range(2, count + 1), 5000)
