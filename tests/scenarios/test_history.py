"""Every revision that is kept can be listed and looked at."""

import random
import shutil

import anyio
import pytest

from tests.support.scripted import findings, listing, outage
from topocast.plugin import Domains, Fabric, Findings


def answer(revision, chance):
    names = [f"n{number}" for number in chance.sample(range(8), 6)]
    paths = {name: (leaf,) for name in names if (leaf := chance.choice(["a", "a", "b", None]))}
    # Enough nodes stay that no answer is taken for another cluster's.
    paths |= {f"anchor{number}": ("a",) for number in range(8)} | {"mover": (f"leaf{revision}",)}
    domains = {name: "d" for name in paths if name.startswith("anchor") or chance.random() < 0.5}
    fabric = Fabric(paths, {"a": f"name{revision // 3}"}, answered=names)
    return Findings(fabric, Domains(domains), listing([*names, *paths]), no_topology=revision % 2 == 0)


def shown(snapshot):
    return [snapshot[key] for key in ("revision", "published", "nodes", "unplaced", "switchNames", "noTopology")]


async def twenty_revisions(site, *, hours=0, **settings):
    """Their snapshots, `hours` apart. The state as it was at the eighth is left in `older-state`."""
    chance = random.Random(0)
    await site.start(answer(1, chance), guard={"maxLoss": 1}, **settings)
    made = [await site.snapshot()]
    for revision in range(2, 21):
        site.clock.error += hours * 3600
        if hold := (await site.rescan(answer(revision, chance))).hold:
            await site.accept(hold.id)
        made.append(await site.snapshot())
        if revision == 8:
            shutil.copy(site.state_file, site.folder / "older-state")
    assert [one["revision"] for one in made] == list(range(1, 21))
    return made


@pytest.mark.parametrize("state", ["newest", "older", "none"])
async def test_every_revision_is_rebuilt_from_whichever_is_the_present_one(site, state):
    made = await twenty_revisions(site)
    await site.stop()
    if state != "newest":
        site.state_file.unlink()
    if state == "older":
        shutil.copy(site.folder / "older-state", site.state_file)
    site.provider.takes = 100
    await site.start(outage())
    assert [shown(await site.snapshot(revision=one["revision"])) for one in made] == [*map(shown, made)]
    site.provider.takes = 0
    await site.restart(findings({name: f"last-{name}" for name in made[-1]["nodes"]}))
    assert (await site.look()).revision == 21


async def test_revisions_are_found_by_node_and_time_and_expire(site):
    made = await twenty_revisions(site, hours=1, history={"keep": "570m"})
    places = [one["nodes"].get("n1") for one in made]
    expected = [number + 1 for number in range(19, 9, -1) if places[number] != places[number - 1]]
    assert [one["revision"] for one in await site.history(node="n1")] == expected
    assert [one["revision"] for one in await site.history(since="90m")] == [20, 19]
    reply = await site.get("/v1/snapshot", revision=10)
    assert (reply.status, "revision 10 is not kept; the oldest is 11" in reply.text) == (404, True)


async def test_a_damaged_file_is_set_aside(site):
    site.state_folder.mkdir()
    site.history_file.write_bytes(b"junk" * 1000)
    await site.start(findings({"n1": "a"}))
    await site.rescan(findings({"n1": "b"}))
    assert len(await site.history()) == 2
    assert [path.read_bytes()[:4] for path in site.state_folder.glob("*.history.unreadable-*")] == [b"junk"]


async def test_a_history_that_could_not_be_written_catches_up(site):
    await site.start(findings({"n1": "a"}))
    site.disk.is_full = True
    await site.rescan(findings({"n1": "b"}))
    view = await site.rescan(findings({"n1": "c"}))
    assert ("state-failing" in view.attention, site.target.leaves) == (True, {"n1": "c"})
    site.disk.is_full = False
    await anyio.sleep(16)
    assert (await site.look()).attention == {}
    await site.kill()
    await site.start()
    assert [one["revision"] for one in await site.history()] == [3, 2, 1]
