"""Where a command gets the topology that it shows: from an INPUT, or from a config and its saved state."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure, InputError
from pipeline.model.revision import Snapshot
from pipeline.model.topology import Unplaced
from pipeline.runtime.status import Board
from pipeline.state.document import CONFIG_FEED, Freeze
from pipeline.state.freeze import Freezer
from pipeline.telemetry.logs import log
from stages.diff.journal import Journal
from stages.sink.delivery import Sink
from topocast.config.loading import Config, apply_environment, blamed_on, load_config_once
from topocast.config.settings import Settings
from topocast.feed.inputs import Input
from topocast.feed.oneshot import InputRun, discover_once
from topocast.feed.request import EngineRequest
from topocast.feed.wiring import Wiring
from topocast.reports.snapshot import Sight, Verdict, read_snapshot


class Look(Struct, frozen=True):
    sight: Sight
    sinks: Sequence[Sink] = ()
    # Why the discovery gave nothing. A held change is not a failure.
    failure: Failure | None = None
    freeze: Freeze | None = None


async def look_at_input(source: Input, clients: Clients) -> Look:
    if source.kind == "snapshot":
        return Look(saved_sight(source))
    sinks = []
    if source.kind == "request":
        with blamed_on(source.name):
            # Nothing is rendered, so a request need name no engine.
            run = InputRun(replace(source, request=source.request.completed(Settings(engine="graph"))), clients)
            sinks = [run.sink(source.request.engine)] if source.request.engine.name else []
    else:
        run = InputRun(source, clients)
    outcome, topology = await run.discover(*sinks)
    verdict = Verdict("degraded", outcome.degraded) if outcome.degraded else Verdict()
    # With no time or trace, the same input always gives the same bytes.
    return Look(Sight(Snapshot(1, topology=topology), verdict), sinks)


def saved_sight(source: Input) -> Sight:
    if not (saved := read_snapshot(source.data, source.name)):
        raise InputError(f"{source.name} is not a whole snapshot; save one with topocast show --json")
    topology, told = saved.topology(), saved.changes
    if (wanted := source.options.nodes) is not None:
        absent = Unplaced("the snapshot has no such node")
        topology = replace(
            topology,
            nodes={name: topology.nodes[name] for name in wanted if name in topology.nodes},
            unplaced={name: topology.unplaced.get(name, absent) for name in wanted if name not in topology.nodes},
        )
    snapshot = Snapshot(saved.revision, told.changes(), saved.published or 0, saved.trace_id or "", topology=topology)
    return Sight(snapshot, saved.discovery)


def prepared_config(path: Path | None) -> Config:
    config = load_config_once(path)
    apply_environment(config.settings)
    return config


async def look_at_config(
    config: Config, clients: Clients, *, with_names: bool = True, keeps_rollback: bool = False
) -> Look:
    """Discover as `serve` would at its start if it were not frozen. The saved state is read, and never written."""
    settings, store, board = config.settings, config.state_store(clients, read_only=True), Board()
    wiring = Wiring(config, clients, store)
    blueprint = wiring.config_feed()
    for warning in wiring.unknown_keys:
        log.warning(f"{config.path}: {warning}")
    with blamed_on(config.path):
        if not blueprint:
            # This raises what a passive server passes over: a parameter that is left to requests.
            wiring.own_providers()
            raise InputError("provider: is not set, so there is nothing to discover; name one")
        sinks = blueprint.sinks
        if not sinks and settings.engine:
            sinks = [wiring.request_sink(EngineRequest(settings.engine, settings.engine_params))]
    await store.load()
    freeze = store.state.freeze
    freezer = Freezer(store) if keeps_rollback and freeze and freeze.rollback else None
    outcome = await discover_once(blueprint, settings, Journal(store, CONFIG_FEED, freezer), board)
    if freezer and board.snapshot:
        # A rollback is the operator's word, and needs no discovery to confirm it.
        board.snapshot = replace(board.snapshot, confirmed=True)
    for sink in sinks if with_names else ():
        board.note_names(sink.name, sink.engine.switch_names(board.topology), {})
    return Look(Sight.of(board), sinks, None if outcome.hold else outcome.failure, freeze)
