"""Engine `slurm`: topology.conf or topology.yaml, as text or kept in a file that slurmctld is made to load."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

import anyio
from msgspec.structs import replace

from pipeline.clients.files import read_bytes, read_if_present, replace_file
from pipeline.clients.slurm_conf import read_includes, with_includes
from pipeline.errors import InputError, TopocastError
from pipeline.formats.duration import Duration
from pipeline.model.facet import DOMAINS, FABRIC, FacetName
from pipeline.model.hostlist import expand
from pipeline.model.topology import Topology
from pipeline.runtime.components import Change, EngineContext, Plan, Wake
from pipeline.supervision import compute
from stages.sink.file_engine import MAX_TARGET_BYTES, FileTarget, TextChange
from stages.sink.slurm.adoption import read_existing
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.check import says_the_same
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.params import BLOCK, TREE, LayoutParams
from stages.sink.slurm.render import Rendered, render
from stages.sink.slurm.safe_write import COPY_SUFFIX, Record, keep_copy, write_and_reconfigure
from stages.sink.slurm.site import (
    SlurmNodes,
    installed_version,
    known_to_slurm,
    partition_members,
    warnings_about_folder,
)
from stages.sink.slurm.text import banner, is_ours, without_banner
from stages.sink.slurm.tree import NO_TOPOLOGY
from stages.sink.slurm.version import NEWEST, SHORT_UNITS_SINCE, Version, parse_version


class SlurmParams(LayoutParams, frozen=True, kw_only=True):
    reconfigure: bool = False
    min_reconfigure_interval: Duration = Duration(30)


class Write(TextChange, frozen=True):
    record: Record
    # Whether the old text is someone else's work, of which a copy is kept.
    keeps_copy: bool = False

    def describe(self) -> str:
        diff = TextChange.describe(self)
        return f"{diff}\nkeep the old file as {self.target}{COPY_SUFFIX}" if self.keeps_copy else diff


class Reconfigure(Change, frozen=True):
    # What the file holds already, or is about to.
    content: bytes
    record: Record

    def describe(self) -> str:
        return f"run scontrol reconfigure, so that slurmctld loads {self.target}"


class Remember(Change, frozen=True):
    is_write: ClassVar[bool] = False
    record: Record

    def describe(self) -> str:
        return f"remember the names and sizes in {self.target}, which stays as it is"


SlurmChange = Write | Reconfigure | Remember


class SlurmEngine(FileTarget[SlurmParams, SlurmChange]):
    def __init__(self, params: SlurmParams, context: EngineContext) -> None:
        # The default is filled in, so that a request which leaves it out matches a sink which spells it out.
        super().__init__(params if params.plugin or params.topologies else replace(params, plugin=TREE), context)
        if fault := params.misnamed(Path(params.topology_config_path).name):
            raise InputError(fault)
        self._is_unattended = bool(params.topology_config_path) and not context.is_request
        self._cache = RenderCache(is_on=self._is_unattended)
        self._slurm = SlurmNodes()
        self._planned: tuple[Topology, Rendered] | None = None

    def needed_facets(self) -> Collection[FacetName]:
        return () if self._is_unattended else self.params.needed_facets()

    def check_facets(self, offered: Collection[FacetName]) -> None:
        self.params.check_facets(offered)

    async def plan(self, topology: Topology) -> Plan[SlurmChange]:
        if not (path := self.path()):
            rendered, _ = await self._render(topology, Record(""), None)
            return Plan(output=rendered.text, warnings=rendered.warnings)
        before, old = Record.of(path, self.context.memory), await read_if_present(path, MAX_TARGET_BYTES)
        awaited = topology.unknown.explain(self.params.needed_facets())
        if self._is_unattended and (not topology.nodes or (awaited and not self._can_go_on(topology, before, old))):
            kept = [] if awaited else [f"no node is placed, so {path} stays as it is: Slurm cannot load an empty one"]
            return replace(self._owed_reconfigure(path, before, old), warnings=kept, pending=awaited)
        rendered, after = await self._render(topology, before, old)
        changes = await self._changes(path, old, rendered.text, before, after)
        is_reconfiguring = changes and isinstance(changes[-1], Reconfigure)
        warnings = [*rendered.warnings, *await warnings_about_folder(path, self.params)]
        if self._slurm.error:
            warnings.append(f"Slurm's last known list of nodes is used, as it cannot be asked: {self._slurm.error}")
        return Plan(
            changes,
            warnings=warnings,
            wait=before.wait(self.params.min_reconfigure_interval) if is_reconfiguring else 0.0,
            pending=awaited,
            attention=rendered.attention,
        )

    async def _changes(
        self, path: Path, old: bytes | None, text: str, before: Record, after: Record
    ) -> list[SlurmChange]:
        params, changes, must_load = self.params, list[SlurmChange](), before.owes_reconfigure
        # Under another banner, such as Topograph's, the same text is the same file.
        if (content := old) is None or without_banner(content) != text.encode():
            content, after = (
                (banner(params.plugin or "per-partition topologies") + text).encode(),
                replace(after, has_written=True),
            )
            keeps_copy = self._is_unattended and not before.has_written and bool(old and not is_ours(old))
            changes.append(Write(str(path), old, content, after, keeps_copy))
            if params.reconfigure and not must_load:
                same = partial(says_the_same, old or b"", content, is_yaml=bool(params.topologies), cache=self._cache)
                # A domain's new ID changes only a comment, which is not worth a reconfigure.
                must_load = not (
                    self._is_unattended and old and is_ours(old) and await compute(same, size=text.count("\n"))
                )
        if params.reconfigure and must_load:
            changes.append(Reconfigure(str(path), content, after))
        if not changes and (after.numbering, after.slurm_nodes) != (before.numbering, before.slurm_nodes):
            changes.append(Remember(str(path), after))
        return changes

    def _can_go_on(self, topology: Topology, before: Record, old: bytes | None) -> bool:
        """Whether the nodes that are known can be written without taking anything from those that are not."""
        needed = self.params.needed_facets()
        found = {FABRIC: any(place.path for place in topology.places), DOMAINS: any(p.domain for p in topology.places)}
        if not all(found[facet] for facet in needed):
            return False
        try:
            existing = read_existing(old or b"", is_yaml=bool(self.params.topologies))
        except InputError:
            return False
        # Adoption keeps the place of every node that is not placed.
        if not before.numbering and not existing.is_ours:
            return True
        return not any(
            facet in topology.unknown_facets(host)
            for section in existing.sections.values()
            for facet, units in ((FABRIC, section.switches), (DOMAINS, section.blocks))
            for unit in units
            for host in expand(unit.nodes or "")
            if host not in existing.kept and not unit.name.startswith(NO_TOPOLOGY)
        )

    async def plan_recovery(self, topology: Topology) -> Plan[SlurmChange]:
        if (path := self.path()) and (content := await read_if_present(path, MAX_TARGET_BYTES)) is not None:
            return self._owed_reconfigure(path, Record.of(path, self.context.memory), content)
        return await super().plan_recovery(topology)

    def _owed_reconfigure(self, path: Path, record: Record, content: bytes | None) -> Plan[SlurmChange]:
        if not (self.params.reconfigure and record.owes_reconfigure) or content is None:
            return Plan()
        done = replace(record, owes_reconfigure=False, undo=None)
        return Plan([Reconfigure(str(path), content, done)], wait=record.wait(self.params.min_reconfigure_interval))

    async def _render(self, topology: Topology, before: Record, old: bytes | None) -> tuple[Rendered, Record]:
        """The output, and what there will be to remember once it is in place."""
        params = self.params
        stated, asked = parse_version(self.params.slurm_version), None
        # A tree in topology.conf is the same for every release.
        if not stated and (params.topologies or params.plugin == BLOCK):
            asked = await installed_version() or before.version
        version, listed = stated or asked or NEWEST, topology
        params.require(version)
        is_for_this_slurm = params.topology_config_path and (asked or params.reconfigure)
        if params.plugin == BLOCK and version < SHORT_UNITS_SINCE and is_for_this_slurm:
            listed = await known_to_slurm(topology, old, version)
        if self._is_unattended:
            await self._slurm.refresh(before.slurm_nodes)
            if old and not before.numbering and not params.topologies and (path := self.path()):
                old = await read_includes(old, path)
        site = replace(self._site(before, version), members=await partition_members(params), existing=old)
        rendered = await compute(lambda: render(listed, params, site), size=len(topology.nodes) + params.listed_nodes())
        self._planned = topology, rendered
        return rendered, replace(
            before,
            numbering=rendered.numbering,
            version=stated or asked,
            owes_reconfigure=False,
            undo=None,
            slurm_nodes=self._slurm.saved,
        )

    def _site(self, record: Record, version: Version) -> Site:
        return Site(
            version=version,
            numbering=record.numbering,
            unattended=self._is_unattended,
            slurm_nodes=self._slurm.partitions,
            drained=self._slurm.drained,
            cache=self._cache,
        )

    async def apply(self, changes: Sequence[SlurmChange]) -> None:
        path, memory, first, last = self.path(), self.context.memory, changes[0], changes[-1]
        assert path, "text alone is never a change"
        before = Record.of(path, memory)
        if isinstance(first, Write) and first.keeps_copy and first.old:
            await keep_copy(path, first.old)
        if isinstance(last, Reconfigure):
            old = first.old if isinstance(first, Write) else last.content
            await write_and_reconfigure(path, old, last.content, memory, before=before, after=last.record)
            return
        if isinstance(last, Write):
            await replace_file(path, last.new)
        if last.record != before:
            await memory.remember(last.record)

    async def watch(self, wake: Wake) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._slurm.watch, self._needs_polls, partial(wake, drift=False))
            await super().watch(wake)

    def _needs_polls(self) -> bool:
        """Where Slurm is the inventory, a change to its nodes brings a discovery, and so a plan."""
        if not self._is_unattended or not self._planned:
            return False
        topology, rendered = self._planned
        is_inventory = topology.roster and topology.roster.machines.keys() == (self._slurm.partitions or {}).keys()
        return bool(rendered.attention) or not is_inventory

    def explain(self, node: str, topology: Topology) -> str | None:
        if self._planned and self._planned[0] is topology:
            return self._planned[1].layout.explain(node)
        if any(entry.asks_partition for entry in self.params.topologies.values()):
            return "its place depends on Slurm's partitions; ask a running server, with --server"
        record = Record.of(path, self.context.memory) if (path := self.path()) else Record("")
        site = self._site(record, parse_version(self.params.slurm_version) or NEWEST)
        try:
            if path and not record.numbering and path.exists():
                site = replace(site, existing=with_includes(read_bytes(path, MAX_TARGET_BYTES), path).encode())
            return render(topology, self.params, site).layout.explain(node)
        except TopocastError as error:
            return f"not listed: {error}"
