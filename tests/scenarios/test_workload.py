"""The scheduler is asked which nodes are busy only for a reader, and no more often for many than for one."""

import anyio
import pytest

from pipeline.clients import slurm_workload
from pipeline.errors import TopocastError
from tests.support.scripted import findings

LEAVES = {f"n{number}": "leaf" for number in range(3)}


class Scontrol:
    def __init__(self):
        self.calls, self.seconds, self.error = 0, 0.1, None

    async def __call__(self, *arguments):
        self.calls += 1
        await anyio.sleep(self.seconds)
        if self.error:
            raise TopocastError(self.error)
        return "NodeName=n0 State=ALLOCATED\nNodeName=n1 State=DOWN\nNodeName=n2 State=IDLE\nNodeName=x State=MIXED\n"


@pytest.fixture
async def scontrol(site, monkeypatch):
    monkeypatch.setattr(slurm_workload, "scontrol", fake := Scontrol())
    await site.start(findings(LEAVES), slurm=LEAVES)
    return fake


async def read(site):
    return (await site.get("/v1/workload")).json


async def test_an_idle_server_never_asks_and_readers_share_one_answer(site, scontrol):
    await site.status()
    await anyio.sleep(3600)
    assert scontrol.calls == 0
    async with anyio.create_task_group() as readers:
        for _ in range(10):
            readers.start_soon(read, site)
    answer = await read(site)
    assert (answer["scheduler"], answer["busy"], answer["unhealthy"]) == ("slurm", ["n0"], {"down": ["n1"]})
    await anyio.sleep(3600)
    assert scontrol.calls == 1


async def test_readers_who_hang_up_start_no_more_work_and_a_slow_scheduler_gets_a_long_rest(site, scontrol):
    scontrol.seconds = 10
    for _ in range(150):
        with anyio.move_on_after(0.5):
            await read(site)
        await anyio.sleep(0.5)
    assert (scontrol.calls, (await read(site))["busy"]) == (1, ["n0"])
    await anyio.sleep(200)
    await read(site)
    assert scontrol.calls == 2


async def test_a_failure_replaces_the_last_answer_and_is_not_retried_at_once(site, scontrol):
    await read(site)
    await anyio.sleep(20)
    scontrol.error = "Unable to contact slurm controller"
    answers = [await read(site) for _ in range(3)]
    assert [(one["error"], one["busy"]) for one in answers] == [(scontrol.error, [])] * 3
    assert scontrol.calls == 2
