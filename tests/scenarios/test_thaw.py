"""What a freeze and a rollback must not leave undone."""

import anyio

from tests.support.driver import provider
from tests.support.scripted import findings, outage

NAMES = [f"n{number}" for number in range(8)]
GOOD = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
BAD = GOOD | {"n0": "leaf1"}


def less(table, *names):
    return {name: value for name, value in table.items() if name not in names}


async def test_thaw_publishes_a_change_that_settled_during_the_freeze(site):
    await site.start(findings(GOOD), slurm=NAMES, guard={"settle": "5m"})
    await site.freeze()
    await site.rescan(findings(BAD))
    await anyio.sleep(400)
    await site.thaw()
    await anyio.sleep(1000)
    assert site.target.leaves == BAD, (await site.look()).attention


async def test_a_rollback_that_waits_for_a_provider_is_written_once_it_answers(site):
    site.providers["a"].answer = findings(less(GOOD, "n7"))
    site.providers["b"].answer = findings({"n7": "leaf1"})
    await site.start(slurm=NAMES, providers=[provider("a", nodes="n[0-6]"), provider("b", nodes="n7")])
    await site.rescan(findings(less(BAD, "n7")), of="a")
    site.providers["b"].answer = outage()
    await site.restart(wait=10)
    assert (await site.rollback(1)).status == 200
    view = await site.rescan(findings({"n7": "leaf1"}), of="b")
    await anyio.sleep(100)
    assert site.target.leaves == GOOD, (view.sinks, view.attention)


async def test_a_bad_override_can_be_rolled_back(site):
    await site.start(findings(GOOD), slurm=NAMES)
    await site.reload(overrides=[{"nodes": "n0", "leafOf": "n7"}])
    reply = await site.rollback(1)
    assert site.target.leaves == GOOD, reply


async def test_a_rollback_that_was_thawed_is_not_put_back(site):
    await site.start(findings(GOOD), slurm=NAMES)
    await site.rescan(findings(BAD))
    await site.rollback(1)
    await site.rescan(findings(GOOD))
    await site.thaw()
    await site.stop()
    site.state_file.unlink()
    await site.start(wait=5)
    assert not (await site.look()).frozen
