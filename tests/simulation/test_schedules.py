"""The whole server in virtual time, under any order of changes and faults.

`TOPOCAST_SCHEDULES=10000 scripts/test tests/simulation` runs the long set. A failure names its seed, and
`TOPOCAST_SEED=N` plays that schedule alone, with the server's log.
"""

import io
import os
import random
import shutil
import sys
from contextlib import nullcontext, redirect_stderr

import anyio
import pytest

from tests.simulation.world import (
    CORE,
    DOMAINS,
    LEAVES,
    PROVIDER_FAULTS,
    SINK_FAULTS,
    SPARE,
    Copy,
    Events,
    Labels,
    Scanner,
    World,
)
from tests.support.driver import BACKEND_OPTIONS, open_site

ONLY_SEED = os.environ.get("TOPOCAST_SEED")
SEEDS = [int(ONLY_SEED)] if ONLY_SEED else range(int(os.environ.get("TOPOCAST_SCHEDULES", "100")))
BATCH = 50
RESCAN, MAX_DELAY, DISCOVERY_TIMEOUT, SINK_TIMEOUT = 120, 20, 60, 40
# The bound that docs/guarantees.md states.
SETTLING = RESCAN + MAX_DELAY + DISCOVERY_TIMEOUT + SINK_TIMEOUT + 30
SINKS = ["a", "b", "c"]
TWO_PROVIDERS = [{"name": "scanner", "facets": ["fabric"]}, {"name": "labels", "facets": ["domains"]}]

# For each step, the choices of its name and of each argument.
STEPS = [
    (["place"], CORE[1:], LEAVES, [*DOMAINS, None]),
    (["place"], SPARE, [*LEAVES, None], [*DOMAINS, None]),
    (["remove"], SPARE),
    (["set_domains"], [*DOMAINS, None]),
    (["break_provider"], [*PROVIDER_FAULTS, None, None, None]),
    (["break_sink"], [*SINKS, "asked"], [*SINK_FAULTS, None]),
    (["drift"], SINKS),
    (["request"], ["", "a", "asked"]),
    (["reload"], [1, 2, 3]),
    (["replace_machine"], SPARE, LEAVES, [*DOMAINS, None]),
    (["break_labels"], ["outage", "hang", "slow", None]),
    (["break_disk"], ["unreadable", "full", None]),
    (["restart", "restart", "accept", "accept", "freeze", "thaw"],),
]
PAUSES = [0, 0.05, 1, 4, 7, 30, 130]


def schedule_of(chance):
    return [([*map(chance.choice, chance.choice(STEPS))], chance.choice(PAUSES)) for _ in range(chance.randint(10, 40))]


def sinks_of(names):
    return [{"name": n, "engine": "copy", "params": {"target": n}, "timeout": f"{SINK_TIMEOUT}s"} for n in names]


class Operator:
    """Each public method but `start` and `finish` is a step of a schedule."""

    def __init__(self, site):
        self.site, self.world = site, World(site.slurm)
        self.world.max_delay = MAX_DELAY
        self.sinks, self.asked = SINKS[:2], []

    async def start(self, *, has_two_providers):
        self.site.threads.quiet_file = self.site.config_file
        self.site.install(Events, Scanner, Labels, Copy)
        await self.site.start(
            requestAggregationDelay="5s",
            maxAggregationDelay=f"{MAX_DELAY}s",
            discoveryTimeout=f"{DISCOVERY_TIMEOUT}s",
            **({"providers": TWO_PROVIDERS} if has_two_providers else {"provider": "scanner"}),
            engine="copy",
            sources=[{"kind": "events"}, {"kind": "interval", "params": {"every": f"{RESCAN}s"}}],
            sinks=sinks_of(self.sinks),
        )

    async def restart(self):
        world, attention = self.world, (await self.site.status())["attention"]
        await self.site.stop()
        if any(entry["kind"] == "state-failing" for entry in attention):
            # What could not be saved is lost, so a node that no scan can see goes back to its saved place.
            world.floors, world.is_frozen = {}, False
        world.notify = world.waiting_since = None
        self.asked = []
        await self.site.start(wait=0.001)

    async def reload(self, sinks):
        self.sinks = SINKS[:sinks]
        await self.site.reload(sinks=sinks_of(self.sinks), wait=0)

    async def place(self, node, leaf, domain):
        self.world.change({node: (leaf, domain)})

    async def remove(self, node):
        self.world.change({node: None})

    async def set_domains(self, domain):
        self.world.change({name: (self.world.truth[name][0], domain) for name in CORE[1:]})

    async def break_provider(self, fault):
        self.world.provider_fault = fault
        self.world.change({})

    async def replace_machine(self, node, leaf, domain):
        self.world.replace_machine(node, (leaf, domain))

    async def break_labels(self, fault):
        self.world.labels_fault = fault
        self.world.change({})

    async def break_disk(self, fault):
        self.site.disk.is_full, self.site.disk.is_unreadable = fault == "full", fault == "unreadable"

    async def freeze(self):
        self.world.is_frozen |= (await self.site.freeze()).status == 200

    async def thaw(self):
        self.world.is_frozen = False
        await self.site.thaw()

    async def break_sink(self, target, fault):
        self.world.sink_faults[target] = fault

    async def drift(self, target):
        if target in self.sinks:
            self.world.targets[target] = "edited"
            self.world.wakers.get(target, lambda: None)()

    async def request(self, target):
        if (job := await self.site.generate(target=target)).status == 202:
            self.asked.append(job)

    async def accept(self):
        """As an operator would, only after checking that the last scan was sound."""
        await anyio.sleep(0.01)
        view = await self.site.look()
        change = view.hold.id if view.hold else view.unseen_change
        is_sound = view.status["discovery"]["runs"] and self.world.last_scan_fault in (None, "slow")
        if change and is_sound and not view.frozen:
            await self.site.accept(change)

    async def finish(self):
        """Mend everything. All must then reach the truth."""
        site, world = self.site, self.world
        world.provider_fault, world.labels_fault, world.sink_faults = None, None, {}
        await self.break_disk(None)
        await self.thaw()
        await anyio.sleep(SETTLING)
        # A hold comes first, and then the few nodes that were unplugged while the scheduler had them up.
        for _ in range(2):
            await self.accept()
        await anyio.sleep(1)
        assert {name: world.targets.get(name) for name in self.sinks} == dict.fromkeys(self.sinks, world.placed())
        view = await site.look()
        assert {view.state, *(sink["state"] for sink in view.sinks.values())} == {"ok"}
        # A request's own sink has the default deadline, and may have hung once.
        with anyio.fail_after(600):
            for job in self.asked:
                while (await site.poll(job)).status == 202:
                    await anyio.sleep(50)
        assert not world.violations


async def play(folder, schedule, has_two_providers):
    async with open_site(folder) as site:
        operator = Operator(site)
        await operator.start(has_two_providers=has_two_providers)
        for (step, *arguments), pause in schedule:
            print(f"{anyio.current_time():8.2f}", step, *arguments, file=sys.stderr)
            await getattr(operator, step)(*arguments)
            await anyio.sleep(pause)
            operator.world.check_freshness()
            assert not operator.world.violations
        await operator.finish()


@pytest.mark.parametrize("first", range(0, len(SEEDS), BATCH))
def test_no_target_is_ever_given_a_bad_topology_and_all_reach_the_truth(tmp_path, first):
    for seed in SEEDS[first : first + BATCH]:
        chance = random.Random(seed)
        (folder := tmp_path / str(seed)).mkdir()
        try:
            with nullcontext() if ONLY_SEED else redirect_stderr(io.StringIO()):
                anyio.run(play, folder, schedule_of(chance), chance.random() < 0.5, backend_options=BACKEND_OPTIONS)
        except Exception as error:
            raise AssertionError(f"the schedule of TOPOCAST_SEED={seed} fails") from error
        shutil.rmtree(folder)
