"""Racks whose NVLink is down, split or unhealthy."""

import pytest

from tests.support.scripted import findings
from topocast.plugin import Domains, Failure, Findings

RACKS = {rack: [f"{rack}{tray}" for tray in range(1, 7)] for rack in "abc"}
H100 = ["h1", "h2", "h3"]
SOUND = {name: f"uuid-{rack}.1" for rack, names in RACKS.items() for name in names}


def answer(changes=(), **more):
    """All racks share their leaves. A domain of `None` is none."""
    domains = {name: domain for name, domain in (SOUND | dict(changes)).items() if domain}
    paths = dict.fromkeys(SOUND, "leaf1") | dict.fromkeys(H100, "leaf2")
    return Findings(findings(paths).fabric, Domains(domains, **more))


def told(view):
    return [(one["kind"], one["nodes"]) for one in view.problems]


@pytest.fixture
async def start(site):
    async def start(first, **settings):
        site.slurm.gres = dict.fromkeys(SOUND, "gpu:b200:4") | site.slurm.gres
        await site.start(first, slurm=[*SOUND, *H100], **settings)
        return await site.look()

    return start


async def test_a_mixed_cluster_is_green_and_a_half_built_rack_is_a_note(site, start):
    assert (await start(answer())).problems == []
    site.slurm.nodes = [name for name in site.slurm.nodes if name not in RACKS["c"][3:]]
    view = await site.rescan()
    assert (told(view), view.attention) == ([("short-domain", RACKS["c"][:3])], {})


async def test_each_rack_that_is_down_is_one_fault_though_the_guard_holds_the_loss(site, start):
    await start(answer())
    view = await site.rescan(answer(dict.fromkeys(RACKS["a"] + RACKS["b"])))
    assert (told(view), view.state) == ([("no-nvlink", RACKS["a"]), ("no-nvlink", RACKS["b"])], "held")
    assert "no-nvlink" in view.attention["cabling-fault"]["message"]
    assert 'topocast_problems{kind="no-nvlink",severity="fault"} 2' in (await site.get("/metrics")).text
    assert (await site.rescan(answer())).problems == []


async def test_a_tray_without_a_domain_is_a_fault_unless_it_is_down(site, start):
    assert told(await start(answer({"a1": None}))) == [("no-nvlink", ["a1"])]
    site.slurm.down = {"a1"}
    assert (await site.rescan()).problems == []


@pytest.mark.parametrize(
    ("gres", "pools", "faults"),
    [
        ("gpu:4", [], []),
        ("gpu:gb200:4", [], ["no-nvlink"]),
        ("gpu:4", [{"name": "p", "nodes": [*SOUND], "domainSize": 6}], ["no-nvlink"]),
        ("gpu:gb200:4", [{"name": "p", "nodes": [*SOUND], "domainSize": 0}], []),
    ],
)
async def test_with_no_domain_anywhere_the_pool_decides(site, start, gres, pools, faults):
    site.slurm.gres = dict.fromkeys(SOUND, gres)
    assert (await start(answer(dict.fromkeys(SOUND)), pools=pools)).faults == faults


async def test_a_node_outside_any_reservation_is_sound(start):
    assert (await start(answer({"a1": None}, is_nominal=True))).problems == []


async def test_cliques_that_add_up_to_one_rack_are_split_from_the_start(start):
    assert told(await start(answer(dict.fromkeys(RACKS["b"][3:], "uuid-b.2")))) == [("split-domain", RACKS["b"])]


async def test_a_split_is_remembered_across_a_restart_and_can_be_accepted(site, start):
    await start(answer())
    view = await site.rescan(answer(dict.fromkeys(RACKS["b"][3:], "other")))
    assert told(view) == [("split-domain", RACKS["b"])]
    await site.restart()
    assert (await site.look()).problems == view.problems
    await site.reload(cabling={"accepted": [{"kind": "split-domain", "nodes": "b[1-6]", "why": "two tenants"}]})
    assert (await site.look()).attention == {}


async def test_a_renamed_domain_and_a_moved_tray_split_nothing(site, start):
    await start(answer())
    assert (await site.rescan(answer(dict.fromkeys(RACKS["a"], "uuid-a.7")))).problems == []
    assert (await site.rescan(answer({"a1": "uuid-b.1", "b1": "uuid-a.1"}))).problems == []


async def test_unhealthy_trays_of_a_rack_are_one_fault(start):
    sick = dict.fromkeys(["a1", "a2", "h1"], "Bandwidth: Degraded") | {"b1": "[Unknown Error]"}
    view = await start(answer({"b1": None}, unhealthy=sick))
    assert told(view) == [("nvlink-unhealthy", ["a1", "a2"]), ("nvlink-unhealthy", ["b1"])]
    assert "[Unknown Error]" in view.problems[1]["message"]


@pytest.mark.parametrize("was_sound", [True, False])
async def test_when_no_gpu_answers_the_rack_is_unhealthy_and_keeps_its_domain(site, start, was_sound):
    sick = answer(dict.fromkeys(SOUND), unhealthy=dict.fromkeys(RACKS["a"], "[Unknown Error]"), failure=Failure("none"))
    first = await start(answer() if was_sound else sick, pools=[{"name": "p", "nodes": [*SOUND], "domainSize": 6}])
    view = await site.rescan(sick)
    assert (told(view), view.revision) == ([("nvlink-unhealthy", RACKS["a"])], first.revision)
    assert (await site.rescan(answer())).problems == []
