"""What a running server finds by memory, and what the config's `cabling` makes of it."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.model.roster import Roster
from pipeline.reading.params import convert
from pipeline.runtime.state import StateStore
from tests.support.halls import Hall
from tests.support.inspection import topology_of
from topocast.config.loading import Config
from topocast.config.settings import Settings
from topocast.feed import cable_monitor
from topocast.feed.inspection import inspector_for


class Watched:
    """A hall of twelve nodes that a scheduler lists, and a clock that each scan moves on by a minute."""

    def __init__(self, folder):
        self.hall, self.now, self.store, self.folder = Hall.built([[4, 4, 4]]), 1000.0, StateStore(), folder
        self.roster = Roster({wire.host: "" for wire in self.hall.wires if wire.host})
        self.start()

    def start(self, **cabling):
        config = Config(convert({"cabling": cabling}, Settings), self.folder / "config.yaml")
        self.inspector = inspector_for(config, self.store)

    async def scan(self, *without, partial=""):
        self.now += 60
        hall = Hall()
        hall.wires = [wire for wire in self.hall.wires if wire not in without]
        hall.remove(*without)
        return list(await self.inspector.inspect(topology_of(hall, partial, roster=self.roster), None, remembers=True))

    async def faults(self, *without, partial=""):
        return [one.kind for one in await self.scan(*without, partial=partial) if one.severity == "fault"]


@pytest.fixture
async def site(tmp_path, monkeypatch):
    site = Watched(tmp_path)
    monkeypatch.setattr(cable_monitor, "time", SimpleNamespace(time=lambda: site.now))
    assert await site.scan() == []
    return site


@pytest.mark.parametrize(("switch", "nodes"), [("spine-p0-r1-2", 0), ("leaf-u2-r0", 4)])
async def test_a_dead_switch_is_one_problem_that_keeps_its_date_across_a_restart(site, switch, nodes):
    [problem] = await site.scan(switch)
    assert (problem.kind, len(problem.nodes), problem.since) == ("missing-switch", nodes, site.now)
    assert problem.message.startswith(switch)
    site.start()
    assert await site.scan(switch) == [problem]
    assert await site.scan() == []


async def test_a_switch_that_is_replaced_is_not_missed(site):
    assert await site.faults("spine-p0-r1-2") == ["missing-switch"]
    for wire in site.hall.wires:
        wire.upper = wire.upper.replace("spine-p0-r1-2", "new-spine")
    assert await site.scan() == []


async def test_a_cable_that_has_gone_is_told_once_and_one_that_has_moved_not_at_all(site):
    [problem] = await site.scan("gpu002 mlx5_1")
    assert (problem.kind, *map(str, problem.cables)) == ("missing-rail", "gpu002 mlx5_1 to leaf-u1-r1 port 2")
    site.hall.move(site.hall.wire("gpu002 mlx5_1"), "leaf-u1-r1")
    site.hall.move(site.hall.wire("leaf-u1-r0"), "spine-p0-r0-0")
    assert await site.scan() == []


async def test_a_loss_that_all_peers_share_shows_only_by_memory(site):
    trunks = [site.hall.wire(f"leaf-u{unit}-r{rail}") for unit in (1, 2, 3) for rail in range(4)]
    assert await site.faults(*trunks) == ["missing-cable"] * 12


async def test_nodes_that_are_down_or_have_left_are_ignored(site):
    unit = [f"gpu00{number}" for number in range(1, 5)]
    leaves = [f"leaf-u1-r{rail}" for rail in range(4)]
    assert await site.faults("gpu009") == ["missing-cable"]
    site.roster = replace(site.roster, down=frozenset(["gpu009", *unit]))
    assert await site.faults("gpu009", *leaves) == []
    site.roster = replace(site.roster, down=frozenset())
    assert set(await site.faults(*leaves)) == {"missing-switch"}
    site.roster = Roster({name: "" for name in site.roster.machines if name not in unit})
    assert await site.faults(*leaves) == []


async def test_a_partial_scan_opens_nothing_and_closes_nothing(site):
    assert await site.faults("spine-p0-r1-2", "gpu002 mlx5_1", partial="timeouts") == []
    assert await site.scan() == []
    before = await site.scan("spine-p0-r1-2", "gpu002 mlx5_1")
    assert await site.scan("spine-p0-r1-2", "gpu002 mlx5_1", partial="timeouts") == before


async def test_a_link_flaps_on_its_third_return_until_it_is_steady_but_a_restarting_node_does_not(site):
    found = []
    for _ in range(3):
        await site.scan("gpu002 mlx5_1", "gpu007")
        found.append([(one.kind, one.nodes) for one in await site.scan()])
    assert found == [[], [], [("flapping-link", ("gpu002",))]]
    site.now += 3600
    assert await site.scan() == []


@pytest.mark.parametrize(
    ("accepted", "faults"),
    [
        ({"kind": "slow-link", "nodes": "gpu[001-002]"}, 1),
        ({"kind": "slow-link", "switches": "SPINE-p0-r0-*"}, 1),
        ({"kind": "slow-link", "switches": ["leaf-u[1-2]-r0"]}, 0),
        ({"kind": "slow-link", "nodes": "gpu003"}, 2),
        ({"kind": "missing-rail", "nodes": "gpu002"}, 2),
    ],
)
async def test_an_accepted_fault_is_a_note_with_its_reason(site, accepted, faults):
    site.hall.wire("gpu002 mlx5_0").rate = site.hall.wire("leaf-u2-r0").rate = "1xNDR"
    site.start(accepted=[accepted | {"why": "ordered"}])
    notes = [one.message for one in await site.scan() if one.severity == "note"]
    assert [message.endswith("Accepted: ordered") for message in notes] == [True] * (2 - faults)


def test_a_misspelt_kind_is_refused():
    with pytest.raises(InputError, match="did you mean slow-link"):
        convert({"cabling": {"accepted": [{"kind": "slow_link", "why": "x"}]}}, Settings)


async def test_a_plan_is_read_again_when_it_changes_and_a_bad_one_is_a_fault(site):
    site.start(plans=["plan.csv"])
    assert await site.faults() == ["bad-plan"]
    (site.folder / "plan.csv").write_text(site.hall.ndt())
    assert await site.faults("gpu002 mlx5_1") == ["plan-missing"]
    site.roster = replace(site.roster, down=frozenset(["gpu002"]))
    assert await site.faults("gpu002") == []
