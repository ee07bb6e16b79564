"""Engine `slurm`: topology.conf or topology.yaml, as text or kept in a file that slurmctld is made to load."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

import anyio
from msgspec import Meta, Struct
from msgspec.structs import replace

from pipeline.clients.files import read_bytes, read_if_present
from pipeline.clients.slurm import has_scontrol
from pipeline.clients.slurm_conf import read_includes, with_includes
from pipeline.conditions import PLAN, Condition
from pipeline.errors import InputError, TopocastError
from pipeline.formats.duration import Duration
from pipeline.formats.marks import CONFIG_ONLY
from pipeline.formats.slurm_topology import OTHER_FORM
from pipeline.model.facet import DOMAINS, FABRIC, FacetName
from pipeline.model.hostlist import expand
from pipeline.model.topology import NO_TOPOLOGY, Topology
from pipeline.runtime.components import EngineContext, Plan, Wake
from pipeline.supervision import compute
from stages.sink.file_engine import MAX_TARGET_BYTES, FileTarget
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.changes import AfterWrite, Move, Reconfigure, Remember, SlurmChange, Write, make
from stages.sink.slurm.check import says_the_same
from stages.sink.slurm.controller import Controller
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.loading import Loading, Moves
from stages.sink.slurm.memo import Start
from stages.sink.slurm.params import BLOCK, FLAT, TREE, LayoutParams
from stages.sink.slurm.previous import aliases_in
from stages.sink.slurm.read_back import as_held, config_faults, shapes
from stages.sink.slurm.render import Rendered, render
from stages.sink.slurm.safe_write import Record
from stages.sink.slurm.site import faults_in_folder, installed_version, known_to_slurm
from stages.sink.slurm.text import banner, is_ours, without_banner
from stages.sink.slurm.trials import nodes_in
from stages.sink.slurm.version import NEWEST, SHORT_UNITS_SINCE, Version, parse_version


class SlurmParams(LayoutParams, frozen=True, kw_only=True):
    reconfigure: bool = False
    min_reconfigure_interval: Duration = Duration(30)
    after_write: Annotated[tuple[Annotated[str, Meta(min_length=1)], ...], CONFIG_ONLY] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.after_write and not self.topology_config_path:
            raise InputError("afterWrite is run with the file's path, so it needs topologyConfigPath")


class _Planned(Struct):
    topology: Topology
    rendered: Rendered
    start: Start
    # Whether the file holds it.
    is_in_place: bool = False


class SlurmEngine(FileTarget[SlurmParams, SlurmChange]):
    def __init__(self, params: SlurmParams, context: EngineContext) -> None:
        # The default is filled in, so that a request which leaves it out matches a sink which spells it out.
        super().__init__(params if params.plugin or params.topologies else replace(params, plugin=TREE), context)
        if fault := params.misnamed(Path(params.topology_config_path).name):
            raise InputError(fault)
        self._is_unattended = bool(params.topology_config_path) and not context.is_request
        self._cache = RenderCache(is_on=self._is_unattended)
        self._slurm = Controller()
        self._loading = Loading(self._slurm, self.path)
        self._planned: _Planned | None = None

    def needed_facets(self) -> Collection[FacetName]:
        return () if self._is_unattended else self.params.needed_facets()

    def check_facets(self, offered: Collection[FacetName]) -> None:
        self.params.check_facets(offered)

    async def plan(self, topology: Topology) -> Plan[SlurmChange]:
        if not (path := self.path()):
            rendered, _ = await self._render(topology, Record(""), self._start(topology, None, Path(), Record("")))
            return Plan(output=rendered.text, warnings=rendered.warnings)
        before, old = Record.of(path, self.context.memory), await read_if_present(path, MAX_TARGET_BYTES)
        await self._slurm.refresh(before.slurm_nodes, before.named_topologies, before.named_units)
        start, awaited = (
            await self._found(topology, path, old, before),
            topology.unknown.explain(self.params.needed_facets()),
        )
        if self._is_unattended and (not topology.nodes or (awaited and not self._can_go_on(topology, start))):
            kept = [] if awaited else [f"no node is placed, so {path} stays as it is: Slurm cannot load an empty one"]
            return replace(await self._owed_reconfigure(path, before, old), warnings=kept, pending=awaited)
        rendered, after = await self._render(topology, before, start, old)
        changes = await self._changes(path, old, start, rendered, before, after)
        is_rewritten = bool(changes) and isinstance(changes[0], Write)
        self._planned = _Planned(topology, rendered, start, is_in_place=not is_rewritten)
        is_reconfiguring = changes and isinstance(changes[-1], Reconfigure)
        staged = self._slurm.staged if self.context.is_request else None
        return Plan(
            changes,
            warnings=[*start.warnings, *rendered.warnings],
            wait=before.wait(self.params.min_reconfigure_interval) if is_reconfiguring else 0.0,
            pending=f"{path} is written but not loaded, as {staged.cause}" if staged else awaited,
            attention=rendered.attention,
            cause=start.cause if is_rewritten else "",
            trials=lru_cache(partial(start.trials, rendered, topology, self._slurm.partitions))
            if is_rewritten
            else None,
        )

    async def _changes(
        self, path: Path, old: bytes | None, start: Start, rendered: Rendered, before: Record, after: Record
    ) -> list[SlurmChange]:
        params, target, text = self.params, str(path), rendered.text
        # Under another banner, such as Topograph's, the same text is the same file.
        is_kept = old is not None and without_banner(old) == text.encode()
        content = old if old and is_kept else (banner(params.plugin or "per-partition topologies") + text).encode()
        moves, must_load = await self._how_to_load(
            None if is_kept else (old or b"", content), start, rendered, before, after
        )
        if must_load and self._slurm.staged:
            must_load, after = False, replace(after, owes_reconfigure=True)
        keeps_copy = self._is_unattended and bool(old and (start.warnings or not (before.memo.written or is_ours(old))))
        changes: list[SlurmChange] = [] if is_kept else [Write(target, old, content, after, keeps_copy)]
        if params.after_write and (changes or before.owes_sharing):
            changes.append(AfterWrite(target, after))
        if moves or must_load:
            changes.append(Move(target, moves, after) if moves else Reconfigure(target, content, after))
        return changes or ([Remember(target, after)] if after != before else [])

    async def _how_to_load(
        self, write: tuple[bytes, bytes] | None, start: Start, rendered: Rendered, before: Record, after: Record
    ) -> tuple[Moves | None, bool]:
        """The live moves, and whether to reconfigure. `write` has the old content and the new."""
        if not self.params.reconfigure:
            if self._is_unattended:
                await self._loading.difference(rendered)
            return None, False
        is_reshaped, is_owed = False, before.owes_reconfigure
        if write:
            is_reshaped = not is_ours(write[0]) or shapes(start.file.sections) != shapes(rendered.sections)
            # A domain's new ID changes only a comment, which is not worth a reconfigure.
            same = partial(says_the_same, *write, is_yaml=bool(self.params.topologies), cache=self._cache)
            is_owed = is_owed or not (self._is_unattended and await compute(same, size=rendered.text.count("\n")))
        return await self._loading.choose(rendered, after.version or NEWEST, is_reshaped=is_reshaped, is_owed=is_owed)

    def _can_go_on(self, topology: Topology, start: Start) -> bool:
        """Whether the nodes that are known can be written without taking anything from those that are not."""
        found = {FABRIC: any(place.path for place in topology.places), DOMAINS: any(p.domain for p in topology.places)}
        if (start.warnings and not start.written) or not all(found[facet] for facet in self.params.needed_facets()):
            return False
        # Adoption keeps the place of every node that is not placed.
        if not start.written and not start.file.is_ours:
            return True
        kept = frozenset(expand([start.file.kept, *(one.kept for one in start.written.values())]))
        return not any(
            facet in topology.unknown_facets(host)
            for section in [one.section for one in start.written.values()] or start.file.sections
            for facet, units in ((FABRIC, section.switches), (DOMAINS, section.blocks))
            for unit in units
            for host in expand(unit.nodes or "")
            if host not in kept and not unit.name.startswith(NO_TOPOLOGY)
        )

    async def plan_recovery(self, topology: Topology) -> Plan[SlurmChange]:
        if (path := self.path()) and (content := await read_if_present(path, MAX_TARGET_BYTES)) is not None:
            return await self._owed_reconfigure(path, Record.of(path, self.context.memory), content)
        return await super().plan_recovery(topology)

    async def _owed_reconfigure(self, path: Path, record: Record, content: bytes | None) -> Plan[SlurmChange]:
        self._planned = None
        if not (self.params.reconfigure and record.owes_reconfigure) or content is None:
            return Plan()
        await self._loading.config()
        done = replace(record, owes_reconfigure=False, owes_sharing=False, undo=None)
        changes = [] if self._slurm.staged else [Reconfigure(str(path), content, done)]
        return Plan(changes, wait=record.wait(self.params.min_reconfigure_interval))

    async def _found(self, topology: Topology, path: Path, old: bytes | None, before: Record) -> Start:
        # A site that changes over wants to keep its names.
        if old is None and not before.memo.written and self._is_unattended and path.name in OTHER_FORM:
            path = path.with_name(OTHER_FORM[path.name])
            old = await read_if_present(path, MAX_TARGET_BYTES)
        if old and not before.memo.written and not self._is_yaml(path):
            old = await read_includes(old, path)
        return await compute(partial(self._start, topology, old, path, before), size=(old or b"").count(b"\n"))

    def _is_yaml(self, path: Path) -> bool:
        return path.name == "topology.yaml" if path.name in OTHER_FORM else bool(self.params.topologies)

    def _start(self, topology: Topology, content: bytes | None, path: Path, before: Record) -> Start:
        is_running = self._is_unattended and has_scontrol() and not self._slurm.error
        return Start.of(
            content,
            str(path),
            before.memo,
            self.params,
            topology.pools,
            self._cache,
            limit=self.context.pool,
            is_yaml=self._is_yaml(path),
            may_be_loaded=is_running,
            predecessors=before.predecessors(self.context.memory) if self._is_unattended else (),
        )

    async def _render(
        self, topology: Topology, before: Record, start: Start, old: bytes | None = None
    ) -> tuple[Rendered, Record]:
        """The output, and what there will be to remember once it is in place."""
        params = self.params
        stated, asked = parse_version(params.slurm_version), None
        # A tree in topology.conf is the same for every release, but not every one moves nodes live.
        if not stated and (params.topologies or params.plugin == BLOCK or params.reconfigure):
            asked = await installed_version() or before.version
        version, listed = stated or asked or NEWEST, topology
        params.require(version)
        is_for_this_slurm = params.topology_config_path and (asked or params.reconfigure)
        if params.plugin == BLOCK and version < SHORT_UNITS_SINCE and is_for_this_slurm:
            listed = await known_to_slurm(topology, old, version)
        site = replace(self._site(start, version), members=await self._members(start))
        rendered = await compute(
            lambda: start.unless_pointless(render(listed, params, site), topology, self._slurm.partitions),
            size=len(topology.nodes) + params.listed_nodes(),
        )
        named = {name: one.topology for name, one in self._slurm.partitions.items() if one.topology}
        saved = self._slurm.saved_nodes if self._is_unattended else None
        after = Record(before.path, start.after(rendered), stated or asked, slurm_nodes=saved, named_topologies=named)
        return rendered, replace(
            after, named_units=tuple(sorted(site.named_units or ())), reconfigured_at=before.reconfigured_at
        )

    async def _members(self, start: Start) -> dict[str, Sequence[str]]:
        """The nodes of the partition that each topology lists, and of every partition that names it."""
        members: dict[str, Sequence[str]] = {}
        for name, entry in self.params.topologies.items():
            hosts = [host for one in self._slurm.partitions.values() if one.topology == name for host in one.nodes]
            try:
                hosts += await self._slurm.members(entry.partition) if entry.asks_partition else ()
            except TopocastError:
                # While Slurm cannot be asked, the file is the best that is known.
                listed = next((nodes_in(one) for one in start.file.sections if one.name == name), None)
                if not (listed and self._is_unattended and (self._slurm.error or not has_scontrol())):
                    raise
                hosts += listed
            if entry.plugin != FLAT and (hosts or entry.asks_partition):
                members[name] = hosts
        return members

    def _site(self, start: Start, version: Version) -> Site:
        nodes = self._slurm.nodes
        return Site(
            version=version,
            written=start.written,
            file=start.file,
            adopted_default=start.memo.adopted_default,
            unattended=self._is_unattended,
            slurm_nodes=nodes.partitions if nodes and self._is_unattended else None,
            drained=nodes.drained if nodes else frozenset(),
            named_topologies=frozenset(one.topology for one in self._slurm.partitions.values()),
            named_units=nodes.named_units if nodes else frozenset(),
            cache=self._cache,
        )

    async def apply(self, changes: Sequence[SlurmChange]) -> None:
        path, last, planned = self.path(), changes[-1], self._planned
        assert path, "text alone is never a change"
        if isinstance(last, Move):
            self._loading.note_moves()
        await make(changes, path, self.context.memory, self.params.after_write, self._loading.require_unstaged)
        if planned:
            planned.is_in_place = True
        if planned and (isinstance(last, Move) or (isinstance(last, Reconfigure) and self._is_unattended)):
            left = await self._loading.settle(planned.rendered, has_reconfigured=isinstance(last, Reconfigure))
            if left and isinstance(last, Move):
                raise TopocastError(f"after scontrol update, slurmctld still has {left}; a reconfigure comes next")

    async def read_back(self, plan: Plan[SlurmChange]) -> Plan[SlurmChange]:
        if not (path := self.path()):
            return plan
        faults = [(str(path), fault) for fault in await faults_in_folder(path, self.params)]
        if not (self._is_unattended and (planned := self._planned)):
            return replace(plan, warnings=[*plan.warnings, *(fault for _, fault in faults)])
        slurm, rendered = self._slurm, planned.rendered
        if slurm.nodes and slurm.partitions and not slurm.partitions_error:
            # A write that is held or frozen has no faults yet. Those of one that is only planned are worth knowing.
            sections = rendered.sections if planned.is_in_place or plan.changes else planned.start.file.sections
            sections = as_held(sections, rendered.written, slurm.held or {})
            found = config_faults(sections, rendered.written, slurm.partitions, slurm.nodes, planned.topology)
            faults += await compute(partial(list, found), size=len(slurm.nodes.partitions))
        conditions = [Condition("scheduler-config", subject, fault, PLAN) for subject, fault in faults]
        if planned.is_in_place:
            conditions += self._loading.stale(rendered, path, reconfigures=self.params.reconfigure)
        is_compared = planned.is_in_place and slurm.held is not None
        return replace(plan, conditions=conditions, unchecked=self._loading.unchecked(), is_compared=is_compared)

    async def watch(self, wake: Wake) -> None:
        async with anyio.create_task_group() as tasks:
            if self._is_unattended:
                tasks.start_soon(self._slurm.watch, self._needs_polls, partial(wake, drift=False))
            await super().watch(wake)

    def _needs_polls(self) -> bool:
        """Where Slurm is the inventory, a change to its nodes brings a discovery, and so a plan."""
        if not (planned := self._planned):
            return False
        roster, nodes = planned.topology.roster, self._slurm.nodes
        is_inventory = roster and nodes and roster.machines.keys() == nodes.partitions.keys()
        return bool(planned.rendered.attention) or not is_inventory

    async def text(self, topology: Topology) -> str:
        plan = await self.plan(topology)
        if not self.path():
            return plan.output
        if plan.pending or not self._planned:
            raise TopocastError(plan.pending or "; ".join(plan.warnings))
        write = next((change for change in plan.changes if isinstance(change, Write)), None)
        return (write.new if write else await read_if_present(self.path() or Path(), MAX_TARGET_BYTES) or b"").decode()

    def switch_names(self, topology: Topology) -> Mapping[str, str]:
        if not self._is_unattended:
            return {}
        if self._planned:
            return aliases_in(self._planned.rendered.written)
        with suppress(TopocastError):
            return aliases_in(self._offline(topology).written)
        return {}

    def block_nodes(self) -> Mapping[str, str]:
        if not (self._is_unattended and (planned := self._planned)):
            return {}
        written = planned.rendered.written if planned.is_in_place else planned.start.written or planned.rendered.written
        units = (unit for one in written.values() for unit in (*one.retired, *one.section.blocks))
        return {unit.name: unit.nodes for unit in units if unit.nodes}

    def explain(self, node: str, topology: Topology) -> str | None:
        if self._planned and self._planned.topology is topology:
            return self._planned.rendered.layout.explain(node)
        if any(entry.asks_partition for entry in self.params.topologies.values()):
            return "its place depends on Slurm's partitions; ask a running server, with --server"
        try:
            return self._offline(topology).layout.explain(node)
        except TopocastError as error:
            return f"not listed: {error}"

    def _offline(self, topology: Topology) -> Rendered:
        """The output as far as it can be told without Slurm, for a command that only shows things."""
        path, content = self.path() or Path(), None
        record = Record.of(path, self.context.memory)
        if not record.memo.written and path.is_file():
            content = with_includes(read_bytes(path, MAX_TARGET_BYTES), path).encode()
        start = self._start(topology, content, path, record)
        members = {name: list(topology.nodes) for name, one in self.params.topologies.items() if one.asks_partition}
        site = self._site(start, parse_version(self.params.slurm_version) or NEWEST)
        return render(topology, self.params, replace(site, members=members))
