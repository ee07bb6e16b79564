"""A clique label that is missing only for a while, as when NVIDIA's DRA driver restarts."""

import anyio
import pytest

from tests.support.scripted import Scripted, listing
from topocast.plugin import Domains, Findings, NodeKeys

DOMAINS = {f"n{number:02d}": f"nvl{number // 8}" for number in range(16)}


class Cliques(Scripted):
    def node_keys(self):
        return NodeKeys(frozenset({"nvidia.com/gpu.clique"}))


def without(*names, **moved):
    found = {name: domain for name, domain in DOMAINS.items() if name not in names} | moved
    return Findings(domains=Domains(found), inventory=listing(DOMAINS))


async def start(site, **settings):
    site.install(Cliques)
    pools = [{"name": "racks", "nodes": "n[00-15]", "domainSize": 8}]
    await site.start(without(), slurm=DOMAINS, provider="cliques", pools=pools, **settings)


@pytest.mark.parametrize("names", [["n00"], list(DOMAINS)[:8], list(DOMAINS)])
async def test_each_short_absence_passes_unnoticed_even_over_a_restart(site, names):
    await start(site)
    for restarts in (False, True):
        await site.rescan(without(*names))
        await anyio.sleep(45)
        if restarts:
            await site.restart()
        status = await site.status()
        assert (status["revision"], status["discovery"]["state"], status["attention"]) == (1, "ok", [])
        assert (await site.rescan(without())).revision == 1


async def test_a_lasting_absence_is_published_with_no_further_trigger_and_a_move_does_not_wait(site):
    await start(site)
    assert (await site.rescan(without("n00", n01="nvl1"))).domains == DOMAINS | {"n01": "nvl1"}
    await anyio.sleep(40)
    await site.rescan(without("n00", "n02"))
    await anyio.sleep(25)
    assert DOMAINS.keys() - (await site.look()).domains.keys() == {"n00"}
    await anyio.sleep(40)
    assert DOMAINS.keys() - (await site.look()).domains.keys() == {"n00", "n02"}
    assert "no-nvlink" in str((await site.status())["attention"])


async def test_when_no_label_comes_back_discovery_fails_and_stays_so(site):
    await start(site)
    await site.rescan(without(*DOMAINS))
    await anyio.sleep(61)
    for _ in range(20):
        view = await site.look()
        assert (view.state, view.domains) == ("failing", DOMAINS)
        await anyio.sleep(7)


async def test_a_node_that_was_down_gets_its_minute_when_it_is_back(site):
    await start(site)
    site.slurm.down = {"n00"}
    await site.rescan(without("n00"))
    await anyio.sleep(600)
    site.slurm.down = set()
    assert (await site.rescan()).domains == DOMAINS


async def test_a_settling_time_of_zero_turns_it_off(site):
    await start(site, guard={"settle": "0s"})
    assert "n00" not in (await site.rescan(without("n00"))).domains
