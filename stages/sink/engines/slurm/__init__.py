"""Engine `slurm`: topology.conf or topology.yaml, as text or kept in a file that slurmctld is made to load."""

from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from pipeline.clients.files import read_if_present, replace_file
from pipeline.errors import InputError, TopocastError
from pipeline.model.facet import FacetName
from pipeline.model.topology import Topology
from pipeline.reading.duration import Duration
from pipeline.runtime.components import Change, EngineContext, Plan
from pipeline.supervision import compute
from stages.sink.engines.slurm.layout import Layout
from stages.sink.engines.slurm.params import BLOCK, TREE, LayoutParams
from stages.sink.engines.slurm.render import Rendered, Site, render
from stages.sink.engines.slurm.safe_write import Record, write_and_reconfigure
from stages.sink.engines.slurm.site import installed_version, known_to_slurm, partition_members, warnings_about_folder
from stages.sink.engines.slurm.text import banner, without_banner
from stages.sink.engines.slurm.version import NEWEST, SHORT_UNITS_SINCE, parse_version
from stages.sink.file_engine import MAX_TARGET_BYTES, FileTarget, TextChange


class SlurmParams(LayoutParams, frozen=True, kw_only=True):
    reconfigure: bool = False
    min_reconfigure_interval: Duration = Duration(30)


class Write(TextChange, frozen=True):
    record: Record


class Reconfigure(Change, frozen=True):
    # What the file holds already, or is about to.
    content: bytes
    record: Record

    def describe(self) -> str:
        return f"run scontrol reconfigure, so that slurmctld loads {self.target}"


class Adopt(Change, frozen=True):
    record: Record

    def describe(self) -> str:
        return f"remember the block numbering of {self.target}, which stays as it is"


SlurmChange = Write | Reconfigure | Adopt


class SlurmEngine(FileTarget[SlurmParams, SlurmChange]):
    def __init__(self, params: SlurmParams, context: EngineContext) -> None:
        # The default is filled in, so that a request which leaves it out matches a sink which spells it out.
        super().__init__(params if params.plugin or params.topologies else replace(params, plugin=TREE), context)
        if fault := params.misnamed(Path(params.topology_config_path).name):
            raise InputError(fault)
        self._planned: tuple[Topology, Layout] | None = None

    def needed_facets(self) -> Collection[FacetName]:
        return self.params.needed_facets()

    async def plan(self, topology: Topology) -> Plan[SlurmChange]:
        if not (path := self.path()):
            rendered, _ = await self._render(topology, Record(""), None)
            return Plan(output=rendered.text, warnings=rendered.warnings)
        before, old = Record.of(path, self.context.memory), await read_if_present(path, MAX_TARGET_BYTES)
        rendered, after = await self._render(topology, before, old)
        changes: list[SlurmChange] = []
        # Under another banner, such as Topograph's, the same text is the same file.
        if (content := old) is None or without_banner(content) != rendered.text.encode():
            content = (banner(self.params.plugin or "per-partition topologies") + rendered.text).encode()
            changes.append(Write(str(path), old, content, after))
        wait = 0.0
        if self.params.reconfigure and (changes or before.owes_reconfigure):
            changes.append(Reconfigure(str(path), content, after))
            wait = before.wait(self.params.min_reconfigure_interval)
        if not changes and after.numbering != before.numbering:
            changes.append(Adopt(str(path), after))
        return Plan(changes, warnings=[*rendered.warnings, *await warnings_about_folder(path, self.params)], wait=wait)

    async def plan_recovery(self, topology: Topology) -> Plan[SlurmChange]:
        if (path := self.path()) and self.params.reconfigure:
            record, content = Record.of(path, self.context.memory), await read_if_present(path, MAX_TARGET_BYTES)
            if record.owes_reconfigure and content is not None:
                done = replace(record, owes_reconfigure=False, undo=None)
                return Plan(
                    [Reconfigure(str(path), content, done)], wait=record.wait(self.params.min_reconfigure_interval)
                )
        return await super().plan_recovery(topology)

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
        site = Site(version=version, members=await partition_members(params), numbering=before.numbering, existing=old)
        rendered = await compute(lambda: render(listed, params, site), size=len(topology.nodes) + params.listed_nodes())
        self._planned = topology, rendered.layout
        return rendered, Record(
            before.path, rendered.numbering, stated or asked, reconfigured_at=before.reconfigured_at
        )

    async def apply(self, changes: Sequence[SlurmChange]) -> None:
        path, memory, first, last = self.path(), self.context.memory, changes[0], changes[-1]
        assert path, "text alone is never a change"
        before = Record.of(path, memory)
        if isinstance(last, Reconfigure):
            old = first.old if isinstance(first, Write) else last.content
            await write_and_reconfigure(path, old, last.content, memory, before=before, after=last.record)
            return
        if isinstance(last, Write):
            await replace_file(path, last.new)
        if last.record != before:
            await memory.remember(last.record)

    def explain(self, node: str, topology: Topology) -> str | None:
        if self._planned and self._planned[0] is topology:
            return self._planned[1].explain(node)
        if any(entry.asks_partition for entry in self.params.topologies.values()):
            return "its place depends on Slurm's partitions; ask a running server, with --server"
        numbering = Record.of(path, self.context.memory).numbering if (path := self.path()) else {}
        site = Site(version=parse_version(self.params.slurm_version) or NEWEST, numbering=numbering)
        try:
            return render(topology, self.params, site).layout.explain(node)
        except TopocastError as error:
            return f"not listed: {error}"
