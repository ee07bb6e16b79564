"""What the state file carries over a restart."""

import shutil

import pytest

from tests.support.program import DATA, topocast
from tests.support.scripted import Outside, findings, outage
from topocast.plugin import Change, Domains, Engine, Fabric, Findings, Identity, Inventory, Params, Plan, Target

ONE = findings({"n1": "a"})
RICH = Findings(
    Fabric(
        dict.fromkeys(["n1", "n2"], ("S-a", "S-c")),
        {"S-a": "leaf-a"},
        {"n4": "no adapter"},
        groups={"S-a": ("S-a", "S-b"), "S-c": ("S-c",)},
    ),
    Domains({"n1": "nvl1", "n2": "nvl1", "n3": "nvl2"}, dict.fromkeys(["n1", "n2"], "nvl1.r1")),
    Inventory.of({f"n{number}": Identity(f"i-{number}", "west") for number in range(1, 5)}),
    no_topology=True,
    labels={name: {"site": "hall"} for name in ("n1", "n2")},
)


class CounterParams(Params, frozen=True):
    target: str = ""


class Counter(Engine[CounterParams, Change]):
    """Counts its writes in its memory. It writes whenever its target is empty."""

    def targets(self):
        return [Target(self.params.target)]

    async def plan(self, topology):
        return Plan([] if Outside.current.targets[self.params.target].places else [Change("count")])

    async def apply(self, changes):
        count = (self.context.memory.recall(int) or 0) + 1
        await self.context.memory.remember(count)
        Outside.current.targets[self.params.target].places = count


def counter(name):
    return {"name": name, "engine": "counter", "params": {"target": name}}


def assert_is_rich(view):
    assert view.paths == {"n1": ("S-a", "S-c"), "n2": ("S-a", "S-c"), "n3": ()}
    assert view.domains == {"n1": "nvl1", "n2": "nvl1", "n3": "nvl2"}
    snapshot = view.snapshot
    assert (snapshot["nodes"]["n2"]["instance"], snapshot["nodes"]["n2"]["subDomain"]) == ("i-2", "nvl1.r1")
    assert (snapshot["switchNames"], snapshot["groups"]["S-a"]) == ({"S-a": "leaf-a"}, ["S-a", "S-b"])
    assert ("no adapter" in view.unplaced["n4"], snapshot["noTopology"]) == (True, True)


async def test_the_whole_topology_survives_a_restart(site):
    await site.start(RICH)
    before = await site.look()
    await site.kill()
    site.provider.takes = 10
    await site.start()
    assert_is_rich(view := await site.look())
    assert (view.revision, view.snapshot["published"]) == (1, before.snapshot["published"])
    # Regions and labels show only to engines. Had they been lost, the same answer would be a new revision.
    assert ((await site.rescan()).revision, site.target.topology.nodes["n1"].labels["site"]) == (1, "hall")


async def test_each_sinks_own_memory_survives_a_restart(site):
    site.install(Counter)
    await site.start(ONE, sinks=[counter("a")])
    site.targets.clear()
    await site.restart(sinks=[counter("a"), counter("b")])
    assert (site.targets["a"].places, site.targets["b"].places) == (2, 1)


async def test_a_stored_sample_of_format_1_opens_whole(site):
    site.state_folder.mkdir()
    shutil.copy(DATA / "state/format-1.json", site.state_file)
    site.provider.takes = 10
    await site.start(outage())
    assert_is_rich(view := await site.look())
    assert (view.revision, view.snapshot["published"]) == (7, 1_700_000_000)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"version": 1, "sec',
        b"\xff\xfe",
        b'{"version": 99, "new": 1}',
        b'{"version":1,"sections":{"feed/config":1}}',
    ],
)
async def test_damaged_or_newer_state_is_set_aside(site, content):
    site.state_folder.mkdir()
    site.state_file.write_bytes(content)
    await site.start(ONE)
    await site.restart(outage())
    (aside,) = site.state_folder.glob("state.json.unreadable-*")
    assert (aside.read_bytes(), (await site.look()).leaves) == (content, {"n1": "a"})


async def test_plan_leaves_even_a_damaged_state_alone(site):
    site.state_folder.mkdir()
    site.state_file.write_text("junk")
    sinks = [{"engine": "slurm", "params": {"topologyConfigPath": "topology.conf", "slurmVersion": "26.05"}}]
    site.configure(provider={"name": "test", "params": {"modelFileName": "small-tree.yaml"}}, sinks=sinks, sources=None)
    done = topocast("plan", "-c", site.config_file)
    assert "SwitchName" in done.stdout, done.stderr
    assert [path.read_text() for path in site.state_folder.iterdir()] == ["junk"]


async def test_requests_cannot_grow_the_state_without_end(site):
    site.install(Counter)
    await site.start(ONE, engine="counter", sinks=[counter("mine")])
    for number in range(200):
        assert (await site.ask(target=f"t{number}"))[0] == 200
    site.targets.clear()
    await site.restart()
    for name in ("t199", "t0"):
        await site.ask(target=name)
    assert [site.targets[name].places for name in ("mine", "t199", "t0")] == [2, 2, 1]
