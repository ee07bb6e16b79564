"""What a node keeps, and what is held."""

import anyio
import pytest

from tests.support.fabrics import Layout
from tests.support.scripted import findings, listing, outage
from topocast.plugin import Findings

NAMES = [f"n{number:02d}" for number in range(16)]
PATHS = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
DOMAINS = {name: f"nvl{index // 8}" for index, name in enumerate(NAMES)}
WHOLE = findings(PATHS, DOMAINS)


def lacking(names, paths=PATHS, domains=DOMAINS):
    return findings(*({n: value for n, value in table.items() if n not in names} for table in (paths, domains)))


async def test_an_unseen_node_keeps_its_place_until_an_operator_accepts_its_loss(site):
    await site.start(WHOLE, slurm=NAMES)
    since = (await site.rescan(lacking(["n00"]))).unseen["n00"]
    view = await site.rescan()
    assert (view.revision, view.state, view.unseen) == (1, "ok", {"n00": since})
    assert (await site.accept(view.unseen_change)).status == 200
    view = await site.look()
    assert (view.placed, view.unseen_change) == (NAMES[1:], None)


async def test_an_unseen_node_follows_its_leaf_to_a_new_id(site):
    await site.start(findings(PATHS), slurm=NAMES)
    view = await site.rescan(findings({name: (f"new-{PATHS[name]}", "new-spine") for name in NAMES[1:]}))
    assert view.paths["n00"] == ("new-leaf0", "new-spine")


async def test_a_domain_is_lost_only_by_a_positive_answer_about_a_node_that_is_up(site):
    site.slurm.down = {"n01"}
    await site.start(WHOLE, slurm=NAMES)
    view = await site.rescan(findings(PATHS, {name: DOMAINS[name] for name in NAMES[3:]}, silent=frozenset({"n02"})))
    assert [view.domains.get(name) for name in NAMES[:3]] == [None, "nvl0", "nvl0"]


async def test_a_rack_that_is_powered_off_is_neither_held_nor_removed(site):
    await site.start(WHOLE, slurm=NAMES)
    site.slurm.down = set(NAMES[:8])
    view = await site.rescan(lacking(NAMES[:8]))
    assert (view.state, view.placed, len(site.target.writes), view.attention) == ("ok", NAMES, 1, {})


async def test_accepting_a_scan_that_missed_many_does_not_unplace_those_that_are_down(site):
    site.slurm.down = {"n00"}
    await site.start(WHOLE, slurm=NAMES)
    view = await site.rescan(lacking(NAMES[:8]))
    assert (view.hold.changes["removed"], view.placed) == (NAMES[1:8], NAMES)
    assert (await site.accept(view.hold.id)).status == 200
    assert (await site.look()).placed == ["n00", *NAMES[8:]]


@pytest.mark.parametrize("answer", [lacking(["n00"]), outage(), lacking(NAMES[:8])], ids=["unseen", "outage", "held"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_another_machine_inherits_nothing(site, answer, restarts):
    site.instances["n00"] = "first"
    await site.start(WHOLE, slurm=NAMES)
    site.instances["n00"] = "second"
    await (site.restart if restarts else site.rescan)(answer)
    if restarts and isinstance(answer, Exception):
        # A saved topology that nothing has confirmed reaches no sink.
        assert len(site.target.writes) == 1
    else:
        assert (await site.look()).placed == sorted(site.target.leaves) == NAMES[1:]


async def test_additions_and_moves_flow_on_during_a_hold_and_its_id_stays(site):
    await site.start(WHOLE)
    first = (await site.rescan(lacking(NAMES[:6]))).hold
    view = await site.rescan(lacking(NAMES[:6], PATHS | {"new": "leaf4", "n15": "leaf2"}))
    assert (view.hold.id, view.hold.changes["removed"]) == (first.id, NAMES[:6])
    assert view.leaves == site.target.leaves == PATHS | {"new": "leaf4", "n15": "leaf2"}


async def test_a_facet_is_judged_by_the_nodes_that_had_it(site):
    paths = {f"n{number:03d}": f"leaf{number // 18}" for number in range(300)}
    await site.start(findings(paths, dict.fromkeys(list(paths)[:72], "nvl")))
    view = await site.rescan(findings(paths, {"n000": "nvl"}))
    assert (view.hold.changes["counts"]["moved"], len(view.domains)) == (71, 72)


@pytest.mark.parametrize("restarts", [False, True])
async def test_small_losses_add_up_within_the_window(site, restarts):
    paths = {f"n{number:03d}": f"leaf{number // 16}" for number in range(128)}
    await site.start(findings(paths))
    for step in range(1, 13):
        await (site.restart if restarts else site.rescan)(findings(dict(list(paths.items())[: int(128 * 0.76**step)])))
    view = await site.look()
    assert (len(view.placed), view.state) == (97, "held")


async def test_losses_stop_counting_after_the_window_or_when_the_nodes_return(site):
    await site.start(WHOLE)
    for answer, pause in ((lacking(NAMES[:4]), 0), (lacking(NAMES[12:]), 3700), (lacking(NAMES[9:]), 0)):
        assert not (await site.rescan(answer)).hold
        await anyio.sleep(pause)
    assert (await site.look()).placed == NAMES[:9]


def scan(layout, partial=""):
    return Findings(layout.cabling(partial), inventory=listing(layout.hosts))


def rewired(leaf_of, spines=("spine",)):
    layout = Layout()
    for index, host in enumerate(SOUND.hosts):
        layout.plug([host], leaf_of(index))
    layout.join(sorted(set(layout.adapters.values())), spines)
    return layout


SOUND = Layout.railed([[4, 4, 4, 4]], rails=1)
SUSPECT = [
    (scan(Layout.railed([[4, 4, 4, 4]], rails=1, prefix="other"), "one timeout"), "another cluster"),
    (scan(rewired(lambda index: "storage")), "on 1 leaf"),
    (scan(rewired(lambda index: f"gpu-leaf-u{index // 4 + 1}-r0", spines=())), "separates 12 nodes"),
    (scan(rewired(lambda index: f"storage{index % 4}")), "never seen before"),
]


@pytest.mark.parametrize(("answer", "reason"), SUSPECT)
async def test_a_suspect_scan_is_held_whole_and_the_right_one_after_it_passes(site, answer, reason):
    await site.start(scan(SOUND))
    view = await site.rescan(answer)
    assert (reason in view.hold.reason, view.revision, view.unplaced) == (True, 1, {})
    site.provider.answer = scan(SOUND)
    await anyio.sleep(3)
    view = await site.look()
    assert (view.state, view.revision) == ("ok", 1)


@pytest.mark.parametrize(("answer", "reason"), SUSPECT)
async def test_allowing_any_loss_lets_no_suspect_scan_through(site, answer, reason):
    await site.start(scan(SOUND), guard={"maxLoss": 1})
    view = await site.rescan(answer)
    assert (view.state, view.revision) == ("held", 1)
    assert reason in view.hold.reason


async def test_allowing_any_loss_lets_a_plain_loss_through(site):
    await site.start(WHOLE, guard={"maxLoss": 1})
    assert (await site.rescan(lacking(NAMES[2:]))).placed == NAMES[:2]


@pytest.mark.parametrize(
    "layout",
    [
        rewired(lambda index: f"replaced{index // 4}"),
        rewired(lambda index: f"gpu-leaf-u{index % 4 + 1}-r0"),
        Layout.railed([[4] * 12], rails=1),
    ],
    ids=["new switches", "recabled", "tripled"],
)
async def test_a_large_but_plausible_change_is_not_suspect(site, layout):
    await site.start(scan(SOUND))
    view = await site.rescan(scan(layout))
    assert (view.hold, view.revision) == (None, 2)


@pytest.mark.parametrize("paths", [{name: PATHS[name] for name in NAMES[8:]}, {f"other{n}": "leaf" for n in range(9)}])
async def test_a_hold_survives_a_restart_into_an_outage_and_can_then_be_accepted(site, paths):
    await site.start(findings(PATHS))
    hold = (await site.rescan(findings(paths))).hold
    site.provider.takes = 2
    await site.restart(outage())
    assert (await site.look()).hold.id == hold.id
    await anyio.sleep(2)
    assert (await site.accept(hold.id)).status == 200
    assert (await site.look()).placed == sorted(paths)


async def test_an_empty_scan_is_tried_again(site):
    await site.start(findings({}), wait=61)
    assert site.provider.starts == [0, 2, 6, 14, 30, 60]


async def test_the_empty_topology_is_published_when_every_node_has_gone(site):
    await site.start(WHOLE, slurm=NAMES)
    site.slurm.nodes.clear()
    view = await site.rescan(findings({}))
    assert (site.target.leaves, view.state) == ({}, "ok")


async def test_no_sink_writes_a_saved_topology_before_a_discovery_confirms_it(site):
    await site.start(lacking(NAMES[4:]))
    await site.stop()
    site.target.places, site.target.writes = {name: ((PATHS[name], "spine"), DOMAINS[name]) for name in NAMES}, []
    await site.start(outage(), wait=100)
    assert (site.target.writes, (await site.look()).sinks["main"]["state"]) == ([], "pending")
    view = await site.rescan(WHOLE)
    assert (site.target.writes, view.sinks["main"]["state"]) == ([], "ok")


@pytest.mark.parametrize(("lasts", "revisions"), [(50, 1), (70, 3)])
async def test_a_change_that_does_not_last_for_the_settling_time_causes_no_revision(site, lasts, revisions):
    await site.start(WHOLE, slurm=NAMES, guard={"settle": "1m"})
    await site.rescan(findings(PATHS, {name: DOMAINS[name] for name in NAMES[1:]}))
    await anyio.sleep(lasts)
    # No source tells of the recovery, so the end of the settling time must bring its own look.
    site.provider.answer = WHOLE
    await anyio.sleep(30)
    view = await site.rescan()
    assert (view.revision, view.domains["n00"]) == (revisions, "nvl0")


async def test_with_approve_every_move_waits_and_an_addition_does_not(site):
    await site.start(findings(PATHS), guard={"approve": True})
    held = await site.rescan(findings(PATHS | dict.fromkeys([*NAMES[:4], "new"], ("leaf0", "half", "spine"))))
    assert {held.paths[name] for name in ("n00", "new")} == {("leaf0", "spine")}
    assert (await site.accept(held.hold.id)).status == 200
    view = await site.look()
    assert {view.paths[name] for name in ("n00", "new")} == {("leaf0", "half", "spine")}
    assert view.snapshot["changes"] == held.hold.changes
