"""The whole server in virtual time, under any order of changes and faults.

`TOPOCAST_SCHEDULES=10000 scripts/test tests/simulation` runs the long set. A failure names its seed, and
`TOPOCAST_SEED=N` plays that schedule alone, with the server's log.
"""

import io
import math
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
    core_of,
)
from tests.support.driver import BACKEND_OPTIONS, open_site

ONLY_SEED = os.environ.get("TOPOCAST_SEED")
# Later schedules that have found a fault.
TELLING = [752, 2577, 2891, 9706]
SEEDS = [int(ONLY_SEED)] if ONLY_SEED else sorted({*range(int(os.environ.get("TOPOCAST_SCHEDULES", "100"))), *TELLING})
BATCH = 50
RESCAN, MAX_DELAY, DISCOVERY_TIMEOUT, SINK_TIMEOUT = 120, 20, 60, 40
# The bound that docs/guarantees.md states.
SETTLING = RESCAN + MAX_DELAY + DISCOVERY_TIMEOUT + SINK_TIMEOUT + 30
DAY, YEAR = 86400, 365 * 86400
# How soon a state is saved once it can be.
SAVING = 15.5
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
    (["break_disk"], ["unreadable", "full", "full", None, None, None]),
    (["restart", "kill", "accept", "accept", "delete_state", "damage_state"],),
    (["freeze", "freeze_briefly", "thaw", "thaw", "thaw"],),
    (["roll_back"], [1, 2, 5], [None, None, 1, 3]),
    (["set_clock"], [0, 3600, -3600, 30 * DAY, -30 * DAY, YEAR, -YEAR]),
]
PAUSES = [0, 0.05, 1, 4, 7, 30, 130]


def schedule_of(chance):
    return [([*map(chance.choice, chance.choice(STEPS))], chance.choice(PAUSES)) for _ in range(chance.randint(10, 40))]


def sinks_of(names):
    return [{"name": n, "engine": "copy", "params": {"target": n}, "timeout": f"{SINK_TIMEOUT}s"} for n in names]


class Operator:
    """Each public method but `start`, `check` and `finish` is a step of a schedule."""

    def __init__(self, site):
        self.site, self.world = site, World(site.slurm)
        self.world.max_delay = MAX_DELAY
        self.sinks, self.asked = SINKS[:2], []
        # Whether the server has said that the freeze, and the rollback, will last.
        self.is_freeze_saved = self.is_rollback_saved = False
        # The core nodes' places under the rollback that is in force, and the sinks that must come to hold them.
        self.rollback, self.owed = None, set()
        # When the disk last changed, and whether the history can have lost revisions to its faults.
        self.disk_changed, self.history_has_gaps = -math.inf, False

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
        await self._restart(self.site.stop, all_is_saved=self._disk_has_worked_for(0))

    async def kill(self):
        await self._restart(self.site.kill, all_is_saved=self._disk_has_worked_for(SAVING))

    async def damage_state(self):
        async def stop_and_damage():
            await self.site.stop()
            with self.site.disk.mended():
                self.site.state_file.write_text("junk")

        await self._restart(stop_and_damage, all_is_saved=self._disk_has_worked_for(0))

    async def delete_state(self):
        self.site.state_file.unlink(missing_ok=True)
        self.disk_changed = anyio.current_time()

    async def _restart(self, stop, *, all_is_saved):
        site, world = self.site, self.world
        await stop()
        with site.disk.mended():
            is_lost = not site.state_file.exists() or site.state_file.read_bytes() == b"junk"
        self.history_has_gaps |= not all_is_saved
        if is_lost or not all_is_saved:
            # A node that no scan can see goes back to its saved place, and a rollback may have to be written again.
            world.floors, self.owed = {}, set()
            # The history knows of a rollback, but only the state knows of a plain freeze.
            world.is_frozen = self.is_rollback_saved or (self.is_freeze_saved and not is_lost)
            self.is_freeze_saved = world.is_frozen
            self.rollback = self.rollback if self.is_rollback_saved else None
        if is_lost:
            # There is no guard without a state, so the manual asks for a sound first scan.
            world.provider_fault = world.labels_fault = None
            await self.break_disk(None)
        world.notify = world.waiting_since = None
        world.labels_were_late |= bool(world.labels_fault)
        self.asked = []
        await site.start(wait=1 if is_lost else 0.001)

    def _disk_has_worked_for(self, seconds):
        disk = self.site.disk
        return not (disk.is_full or disk.is_unreadable) and anyio.current_time() >= self.disk_changed + seconds

    async def reload(self, sinks):
        self.sinks = SINKS[:sinks]
        self.owed &= set(self.sinks)
        self.world.labels_were_late |= bool(self.world.labels_fault)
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
        disk, faults = self.site.disk, (fault == "full", fault == "unreadable")
        if (disk.is_full, disk.is_unreadable) != faults:
            (disk.is_full, disk.is_unreadable), self.disk_changed = faults, anyio.current_time()

    async def set_clock(self, error):
        """A clock that is a year off is put right after one change. Any other stays as it is."""
        clock = self.site.clock
        before, clock.error = clock.error, error
        if abs(error) == YEAR:
            leaf, domain = self.world.truth[CORE[1]]
            self.world.change({CORE[1]: (LEAVES[LEAVES.index(leaf) - 1], domain)})
            await anyio.sleep(6)
            clock.error = before

    async def freeze(self):
        self.is_freeze_saved |= self._is_saved(await self.site.freeze())
        self.world.is_frozen = bool((await self.site.status())["frozen"])
        # It stops every write, also that of a rollback.
        self.owed = set()

    async def freeze_briefly(self):
        """It takes the place of a plain freeze, but not of a rollback's."""
        if not self.rollback:
            self.world.is_frozen = self.is_freeze_saved = False
        self.owed = set()
        self._is_saved(await self.site.freeze("20s"))

    async def thaw(self):
        self.world.is_frozen = self.is_freeze_saved = self.is_rollback_saved = False
        self.rollback, self.owed = None, set()
        if self._is_saved(await self.site.thaw()):
            self.world.rollbacks = []

    async def roll_back(self, revisions, reload_with):
        site, world = self.site, self.world
        before = (await site.status())["revision"]
        if (earlier := await site.get("/v1/snapshot", revision=(revision := max(before - revisions, 1)))).status != 200:
            return
        nodes = earlier.json["nodes"]
        wanted = core_of(
            {name: (node["path"][0] if node["path"] else None, node["domain"]) for name, node in nodes.items()}
        )
        world.rollbacks.append(wanted)
        self.owed = set(self.sinks)
        async with anyio.create_task_group() as tasks:
            if reload_with:
                tasks.start_soon(self.reload, reload_with)
            reply = await site.rollback(revision)
        self.is_rollback_saved = self._is_saved(reply)
        self.is_freeze_saved |= self.is_rollback_saved
        status = await site.status()
        if self.is_rollback_saved or (status["frozen"] and status["revision"] > before):
            world.is_frozen, self.rollback = True, wanted
        else:
            self.rollback, self.owed = None, set()

    def _is_saved(self, reply):
        assert reply.status == 200 or reply.status >= 500, reply
        assert reply.status == 200 or not self._disk_has_worked_for(SAVING), "a command failed on a sound disk"
        return reply.status == 200

    async def break_sink(self, target, fault):
        self.world.sink_faults[target] = fault

    async def drift(self, target):
        if target in self.sinks:
            self.world.targets[target] = "edited"
            self.owed.discard(target)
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

    async def check(self):
        site, world = self.site, self.world
        world.check_freshness()
        assert not world.violations
        if self._disk_has_worked_for(SAVING):
            assert site.state_file.exists(), "a deleted state was not saved again"
            assert not world.is_frozen or (await site.status())["frozen"], "a freeze was lost"

    async def finish(self):
        """Mend everything. All must then reach the truth."""
        site, world = self.site, self.world
        world.provider_fault, world.labels_fault, world.sink_faults = None, None, {}
        await self.break_disk(None)
        if world.is_frozen:
            await anyio.sleep(SETTLING)
            await self.check()
            unwritten = [name for name in self.owed if not world.holds(world.targets.get(name), self.rollback)]
            assert not unwritten, "a rollback was never written"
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
        await self.check()
        assert self.history_has_gaps or (await site.get("/v1/snapshot", revision=1)).status == 200, "history was lost"


async def play(folder, schedule, has_two_providers):
    async with open_site(folder) as site:
        operator = Operator(site)
        await operator.start(has_two_providers=has_two_providers)
        for (step, *arguments), pause in schedule:
            print(f"{anyio.current_time():8.2f}", step, *arguments, file=sys.stderr)
            await getattr(operator, step)(*arguments)
            await anyio.sleep(pause)
            await operator.check()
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
