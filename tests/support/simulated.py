"""A provider and an engine that live in memory, for running whole feeds in virtual time."""

from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from pipeline.clients import Clients
from pipeline.clients.access import FileAccess
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.roster import Roster
from pipeline.reading.params import Params, convert
from pipeline.runtime.components import Change, Engine, EngineContext, Plan, Provider, ProviderContext, Target
from pipeline.runtime.state import StateStore
from stages.discovery.cluster import Cluster, ProviderEntry
from stages.discovery.inventory import NodeList
from stages.sink.delivery import Sink
from topocast.config.settings import Settings
from topocast.feed.actors import Feed
from topocast.feed.blueprint import Blueprint

_CONTEXT = {"clients": Clients(), "files": FileAccess(Path())}


def listing(names):
    return Inventory.of({name: Identity(name) for name in names})


def findings(paths, domains=None, **more):
    """What a provider with its own list would say. Each path is a leaf under one spine, unless it is a tuple."""
    fabric = Fabric({name: (path, "spine") if isinstance(path, str) else path for name, path in paths.items()})
    own = listing([*paths, *(domains or {})])
    return Findings(**{"fabric": fabric, "domains": domains and Domains(domains), "inventory": own} | more)


class ScriptedProvider(Provider):
    """Answers with `answer` as it was when the discovery began, `takes` seconds later. An exception is raised."""

    def __init__(self, answer):
        super().__init__(Params(), ProviderContext(name="scripted", **_CONTEXT))
        self.answer, self.takes, self.starts = answer, 0, []

    async def discover(self, inventory):
        answer = self.answer
        self.starts.append(anyio.current_time())
        await anyio.sleep(self.takes)
        if isinstance(answer, Exception):
            raise answer
        return answer


class Overwrite(Change, frozen=True):
    leaves: dict


class RecordingEngine(Engine):
    """Its target is `live`: each node's leaf. Applying takes `takes` seconds, then raises `error` if there is one."""

    def __init__(self, name="recorder"):
        super().__init__(Params(), EngineContext(name=name, memory=StateStore().memory("sink", name), **_CONTEXT))
        self.live, self.writes, self.takes, self.error, self.wake = None, [], 0, None, None

    def targets(self):
        return [Target(self.context.name)]

    async def plan(self, topology):
        wanted = {name: node.path[0] if node.path else None for name, node in topology.nodes.items()}
        return Plan([] if wanted == self.live else [Overwrite("leaves", wanted)])

    async def apply(self, changes):
        await anyio.sleep(self.takes)
        if self.error:
            raise self.error
        self.live = changes[0].leaves
        self.writes.append((anyio.current_time(), self.live))

    async def watch(self, wake):
        self.wake = wake


class Listed(NodeList):
    """Stands for a scheduler. `names`, `down` and `machines` may be changed while it is in use."""

    def __init__(self, names):
        self.names, self.down, self.machines = names, set(), {}

    async def roster(self):
        machines = {name: self.machines.get(name, "first") for name in self.names}
        return Roster(machines, frozenset(self.down), frozenset(self.names))

    async def inventory(self, provider, roster, names):
        return listing(name for name in roster.machines if names is None or name in names).with_offline(roster.down)


@asynccontextmanager
async def running_feed(
    provider, *engines, store=None, nodes=None, timeout=600, dry_run=False, overrides=(), **settings
):
    """A feed that has just been told to start.

    `provider` may be a list of `ProviderEntry`. `nodes` is a `Listed`, or the list of names for one.
    """
    sinks = [Sink(engine, "recording", dry_run, timeout, engine.targets()) for engine in engines]
    entries = provider if isinstance(provider, list) else [ProviderEntry("scripted", provider)]
    node_list = Listed(nodes) if isinstance(nodes, list) else nodes
    cluster = Cluster(Clients(), entries, node_list, [(override, {}) for override in overrides])
    memory = (store or StateStore()).memory("feed", "config")
    feed = Feed(Blueprint(cluster, "provider", sinks=sinks), convert(settings, Settings), memory=memory)
    async with anyio.create_task_group() as tasks:
        await tasks.start(feed.run)
        feed.trigger("test", "start", immediate=True)
        yield feed
        feed.stop()


async def rediscover(feed, provider, answer):
    """The outcome of one more discovery, which gives `answer`."""
    await anyio.sleep(1)
    provider.answer = answer
    with feed.outcomes.subscribe() as mailbox, anyio.fail_after(3600):
        feed.trigger("test", "changed", immediate=True)
        outcome = await mailbox.receive()
    await anyio.sleep(0.5)
    return outcome
