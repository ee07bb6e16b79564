"""One batch through the same stages that a server runs, for the commands that then exit."""

from pathlib import Path

import anyio
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure
from pipeline.model.topology import Topology, Unplaced
from pipeline.runtime.messages import Outcome
from pipeline.runtime.status import Board
from pipeline.secrets import protect_credentials
from pipeline.state.store import StateStore
from pipeline.telemetry.logs import log
from stages.diff.journal import Journal
from stages.sink.delivery import Sink
from topocast.config.loading import Config
from topocast.config.providers import ProviderSettings
from topocast.config.settings import Settings
from topocast.feed.actors import Feed
from topocast.feed.blueprint import Blueprint
from topocast.feed.inputs import Input
from topocast.feed.request import EngineRequest
from topocast.feed.wiring import Wiring


async def discover_once(
    blueprint: Blueprint, settings: Settings, journal: Journal | None = None, board: Board | None = None
) -> Outcome:
    """The first outcome of a feed, with no source or sink running. With `journal`, the guard and names apply."""
    feed = Feed(replace(blueprint, sources={}, sinks=()), settings, board, journal)
    with feed.outcomes.subscribe() as mailbox:
        async with anyio.create_task_group() as tasks:
            await tasks.start(feed.run)
            feed.trigger("command", "asked on the command line", immediate=True)
            # A slow provider's answer comes in a later outcome.
            while not (outcome := await mailbox.receive()).run.started:
                pass
            feed.stop()
    return outcome


class InputRun:
    """Works on a command's INPUT, with default settings and no saved state."""

    def __init__(self, source: Input, clients: Clients) -> None:
        self._input = source
        self._wiring = Wiring(Config(Settings(), Path(source.name)), clients, StateStore(), source.files)

    def sink(self, engine: EngineRequest) -> Sink:
        sink = self._wiring.request_sink(engine)
        self._warn()
        return sink

    async def discover(self, sink: Sink | None = None) -> tuple[Outcome, Topology]:
        """The topology for `sink`, or just to look at. Raises the discovery's error."""
        request = self._input.request
        chosen = request.provider
        protect_credentials(chosen.creds or {})
        entry = self._wiring.entry(
            ProviderSettings(chosen.name, chosen.params or {}), "provider.params", chosen.creds or None
        )
        self._warn()
        kubernetes = bool(sink and sink.engine.uses_kubernetes)
        outcome = await discover_once(
            self._wiring.feed([entry], request.nodes, kubernetes=kubernetes, is_configured=False), Settings()
        )
        topology = outcome.topology(guarded=bool(sink and sink.targets))
        if isinstance(topology, Failure):
            raise topology.error()
        return outcome, self._limited(topology) if self._input.kind == "model" else topology

    def _limited(self, topology: Topology) -> Topology:
        """Provider `test` keeps its whole model whatever is asked for, but `--nodes` means only those."""
        if (wanted := topology.requested) is None:
            return topology
        nodes = {name: node for name, node in topology.nodes.items() if node.instance in wanted}
        unplaced = {name: node for name, node in topology.unplaced.items() if node.instance in wanted}
        asked = {name for group in self._input.request.nodes for name in group.instances.values()}
        unplaced |= dict.fromkeys(asked - nodes.keys() - unplaced.keys(), Unplaced("the model has no such host"))
        return replace(topology, nodes=nodes, unplaced=unplaced)

    def _warn(self) -> None:
        while self._wiring.unknown_keys:
            log.warning(f"{self._input.name}: {self._wiring.unknown_keys.pop(0)}")
