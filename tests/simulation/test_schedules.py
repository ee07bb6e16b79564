"""The whole service in virtual time, under any order of changes and faults.

`TOPOCAST_SCHEDULES=10000 scripts/test tests/simulation` runs the long set.
"""

import logging
import os
from pathlib import Path

import anyio
import looptime
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from pipeline.clients import Clients
from pipeline.reading.params import convert
from pipeline.runtime.state import StateStore
from pipeline.telemetry.logs import log
from stages.discovery.inventory import slurm
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from stages.source.registry import SOURCES
from tests.simulation import world as simulated
from tests.simulation.world import CORE, DOMAINS, LEAVES, PROVIDER_FAULTS, SINK_FAULTS, SPARE, World
from topocast.config.loading import Config
from topocast.config.settings import Settings
from topocast.feed.request import Request
from topocast.service.control import freeze, thaw
from topocast.service.requests.identity import request_id
from topocast.service.service import Service

SCHEDULES = int(os.environ.get("TOPOCAST_SCHEDULES", "200"))
RESCAN, MAX_DELAY, DISCOVERY_TIMEOUT, SINK_TIMEOUT = 120, 20, 60, 40
# The bound that docs/guarantees.md states.
SETTLING = RESCAN + MAX_DELAY + DISCOVERY_TIMEOUT + SINK_TIMEOUT + 30
SINKS = ["a", "b", "c"]

one_of = st.sampled_from
STEPS = st.one_of(
    st.tuples(st.just("place"), one_of(CORE[1:]), one_of(LEAVES), one_of([*DOMAINS, None])),
    st.tuples(st.just("place"), one_of(SPARE), one_of([*LEAVES, None]), one_of([*DOMAINS, None])),
    st.tuples(st.just("remove"), one_of(SPARE)),
    st.tuples(st.just("set_domains"), one_of([*DOMAINS, None])),
    st.tuples(st.just("break_provider"), one_of([*PROVIDER_FAULTS, None])),
    st.tuples(st.just("break_sink"), one_of([*SINKS, "asked"]), one_of([*SINK_FAULTS, None])),
    st.tuples(st.just("drift"), one_of(SINKS)),
    st.tuples(st.just("request"), one_of(["", "a", "asked"])),
    st.tuples(st.just("reload"), st.integers(1, len(SINKS))),
    st.tuples(st.just("replace_machine"), one_of(SPARE), one_of(LEAVES), one_of([*DOMAINS, None])),
    st.tuples(st.just("break_labels"), one_of(["outage", "hang", "slow", None])),
    st.tuples(st.just("break_state"), one_of(["read", "write", None])),
    st.tuples(one_of(["restart", "restart", "accept", "accept", "freeze", "thaw"])),
)
SCHEDULE = st.lists(st.tuples(STEPS, one_of([0, 0.05, 1, 4, 7, 30, 130])), min_size=10, max_size=40)


TWO_PROVIDERS = [{"name": "scanner", "facets": ["fabric"]}, {"name": "labels", "facets": ["domains"]}]


def config_with(sinks, has_two_providers):
    document = {
        "requestAggregationDelay": "5s",
        "maxAggregationDelay": f"{MAX_DELAY}s",
        "discoveryTimeout": f"{DISCOVERY_TIMEOUT}s",
        **({"providers": TWO_PROVIDERS} if has_two_providers else {"provider": "scanner"}),
        "engine": "copy",
        "sources": [{"kind": "events"}, {"kind": "interval", "params": {"every": f"{RESCAN}s"}}],
        "sinks": [{"name": n, "engine": "copy", "params": {"target": n}, "timeout": f"{SINK_TIMEOUT}s"} for n in sinks],
    }
    return Config(convert(document, Settings), Path("config.yaml"))


class Operator:
    """Each public method is a step of a schedule."""

    def __init__(self, world, tasks, has_two_providers):
        self.has_two_providers = has_two_providers
        self.world, self.tasks, self.sinks = world, tasks, SINKS[:2]
        self.life, self.ended, self.asked = None, None, set()

    async def restart(self):
        if self.life:
            self.life.cancel()
            await self.ended.wait()
            if self.service.store.error:
                # What could not be saved is lost, so a node that no scan can see goes back to its saved place.
                self.world.floors = {}
        self.world.notify = self.world.waiting_since = None
        self.life, self.ended, self.asked = anyio.CancelScope(), anyio.Event(), set()
        self.service = Service(config_with(self.sinks, self.has_two_providers), Clients(), StateStore(self.world))

        async def live():
            with self.life:
                await self.service.run()
            self.ended.set()

        self.tasks.start_soon(live)
        self.world.is_frozen = lambda: self.service.freezer.freeze is not None
        await anyio.sleep(0.001)

    async def reload(self, sinks):
        self.sinks = SINKS[:sinks]
        self.service.reconfigure(config_with(self.sinks, self.has_two_providers))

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

    async def break_state(self, fault):
        self.world.state_fault = fault

    async def freeze(self):
        if self.service.jobs:
            await freeze(self.service, None, "")

    async def thaw(self):
        if self.service.jobs:
            await thaw(self.service)

    async def break_sink(self, target, fault):
        self.world.sink_faults[target] = fault

    async def drift(self, target):
        if target in self.sinks:
            self.world.targets[target] = "edited"
            self.world.wakers.get(target, lambda: None)()

    async def request(self, target):
        if not self.service.store.is_loaded:
            return
        request = convert({"engine": {"params": {"target": target}}}, Request).completed(self.service.config.settings)
        self.asked.add(uid := request_id(request))
        (await self.service.running_jobs()).submit(uid, request)

    async def accept(self):
        """As an operator would, only after checking that the last scan was sound."""
        await anyio.sleep(0.01)
        board = self.service.board
        change = board.hold.id if board.hold else board.unseen_change
        if (
            change
            and board.discovery.runs
            and not self.service.freezer.freeze
            and self.world.last_scan_fault in (None, "slow")
        ):
            await self.service.feeds.running["config"].differ.accept(change)


async def play(schedule, has_two_providers):
    world = World()
    world.max_delay = MAX_DELAY
    async with anyio.create_task_group() as tasks:
        operator = Operator(world, tasks, has_two_providers)
        await operator.restart()
        await anyio.sleep(1)
        for (step, *arguments), pause in schedule:
            await getattr(operator, step)(*arguments)
            await anyio.sleep(pause)
            if not operator.service.store.is_loaded:
                world.waiting_since = None
            world.check_freshness()
            assert not world.violations, schedule
        world.provider_fault = world.labels_fault = world.state_fault = None
        world.sink_faults = {}
        await operator.service.running_jobs()
        await operator.thaw()
        await anyio.sleep(SETTLING)
        # A hold comes first, and then the few nodes that were unplugged while the scheduler had them up.
        for _ in range(2):
            await operator.accept()
        await anyio.sleep(1)
        assert {name: world.targets.get(name) for name in operator.sinks} == dict.fromkeys(
            operator.sinks, world.placed()
        )
        board = operator.service.board
        assert {board.discovery.state, *(sink.state for sink in board.sinks.values())} == {"ok"}
        # A request's own sink has the default deadline, and may have hung once.
        await anyio.sleep(600 if operator.service.results.pending else 0)
        assert all(operator.service.results.read(uid, max_wait=0).status != 202 for uid in operator.asked)
        assert not world.violations, schedule
        tasks.cancel_scope.cancel()


@pytest.fixture
def simulated_components(monkeypatch):
    for registry, name in ((SOURCES, "Events"), (PROVIDERS, "Scanner"), (PROVIDERS, "Labels"), (ENGINES, "Copy")):
        monkeypatch.setitem(registry._built_in, name.lower(), f"{simulated.__name__}:{name}")
    monkeypatch.setattr(slurm, "show_nodes", lambda: World.current.show_nodes())
    monkeypatch.setattr(log, "_level", logging.CRITICAL)


@pytest.mark.timeout(300 + SCHEDULES)
# Shrinking a schedule takes minutes, and a failure prints it.
@settings(max_examples=SCHEDULES, phases=[Phase.generate])
@given(SCHEDULE, st.booleans())
def test_no_target_is_ever_given_a_bad_topology_and_all_reach_the_truth(
    simulated_components, schedule, has_two_providers
):
    loop = {"loop_factory": lambda: looptime.new_event_loop(idle_timeout=5, noop_cycles=0)}
    anyio.run(play, schedule, has_two_providers, backend_options=loop)
