"""Where a write starts from: what the sink remembers of its last one, and the file that it finds."""

from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.slurm_topology import DEFAULT_TOPOLOGY, Section
from pipeline.model.pools import Pool
from pipeline.model.topology import Topology
from pipeline.model.workload import Partition, Trial
from pipeline.runtime.pool_limit import PoolLimit
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.params import LayoutParams
from stages.sink.slurm.previous import File, UnsupportedError, Written
from stages.sink.slurm.render import Rendered
from stages.sink.slurm.text import has_banner, without_banner
from stages.sink.slurm.trials import run_trials

_UPGRADE, _NEW_PARAMETERS = "an upgrade", "new parameters"


class Memo(Struct, frozen=True, omit_defaults=True):
    written: Mapping[str, Written] = {}
    # A digest of the parameters that it was written by. An earlier release kept none.
    settings: str = ""
    # The file's topologies in their order, with only the names of our own. They restore a file that is deleted.
    outline: Sequence[Section] = ()
    adopted_default: str = ""
    # A digest of the file and of a text that was not worth writing over it.
    spared: str = ""


class Start(Struct, frozen=True):
    written: Mapping[str, Written]
    file: File
    settings: str
    # Why the file may change though no hardware has.
    cause: str
    # Empty if there is no file. No write is held back where Slurm would be left with none.
    content: bytes
    memo: Memo
    warnings: Sequence[str] = ()
    # With the parameter `pool`, a node that the topology lacks may be in good health.
    is_limited: bool = False

    @classmethod
    def of(
        cls,
        content: bytes | None,
        name: str,
        memo: Memo,
        params: LayoutParams,
        pools: Sequence[Pool],
        cache: RenderCache,
        *,
        limit: PoolLimit,
        is_ours: bool = False,
        is_yaml: bool | None = None,
        may_be_loaded: bool = False,
        predecessors: Collection[str] = (),
    ) -> "Start":
        """Raises if `content` must not be replaced.

        `is_ours` is for a text with no banner, and `is_yaml` for one of another form than `params` give.
        """
        is_yaml = bool(params.topologies) if is_yaml is None else is_yaml
        file, warnings = File(memo.outline, is_yaml, is_ours=True, is_generated=True), []
        try:
            if content and content.strip():
                file = File.read(content, is_yaml=is_yaml, own=params.topologies, cache=cache)
        except InputError as error:
            is_known = is_ours or memo.written or has_banner(content or b"")
            if not is_known and (may_be_loaded or isinstance(error, UnsupportedError)):
                raise InputError(f"{name} is left as it is, as {error}; mend it, or move it away") from error
            outcome = "is written again" if memo.written else "is numbered afresh"
            warnings.append(f"the topology {outcome}, as the existing file cannot be read: {error}")
        file = replace(file, is_ours=True, is_generated=True) if is_ours else file
        written = memo.written
        if not memo.settings and file.is_ours:
            written = _filled_from(file, written)
        settings = _digest_of_settings(params, pools, limit)
        is_reset = file.is_ours and predecessors and settings not in predecessors
        cause = _NEW_PARAMETERS if is_reset else _cause(memo, settings, file, params)
        return cls(written, file, settings, cause, content or b"", memo, warnings, bool(limit.name))

    def unless_pointless(self, rendered: Rendered, topology: Topology, partitions: Mapping[str, Partition]) -> Rendered:
        """An upgrade that no job would feel is not worth a reconfigure, so the file stays until the next change."""
        if not (self.memo.spared or self.cause == _UPGRADE):
            return rendered
        old, new, before = without_banner(self.content), rendered.text.encode(), self._as_written()
        digest = _digest(old + new)
        if digest != self.memo.spared and (
            self.cause != _UPGRADE
            or old == new
            or _members(before) != _members(rendered.sections)
            or any(trial.effect for trial in self.trials(rendered, topology, partitions))
        ):
            return rendered
        return replace(rendered, text=old.decode(), sections=before, written=self.written, spared=digest)

    def after(self, rendered: Rendered) -> Memo:
        outline = [
            Section(one.name, cluster_default=one.cluster_default) if one.name in rendered.written else one
            for one in rendered.sections
        ]
        return Memo(rendered.written, self.settings, outline, rendered.adopted_default, rendered.spared)

    def trials(self, rendered: Rendered, topology: Topology, partitions: Mapping[str, Partition]) -> list[Trial]:
        # Only Slurm can say that nodes still exist which another writer's file has and ours drops.
        lets_go = (self.file.is_generated or not partitions) and not self.is_limited
        return run_trials(
            self._as_written(), rendered.sections, rendered.written, partitions, topology, lets_go=lets_go
        )

    def _as_written(self) -> list[Section]:
        """An edit is about to be undone anyway, so our own topologies count as they were written."""
        return [
            replace(own.section, cluster_default=one.cluster_default) if (own := self.written.get(one.name)) else one
            for one in self.file.sections
            if self.content
        ]


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]


def _digest_of_settings(params: LayoutParams, pools: Sequence[Pool], limit: PoolLimit) -> str:
    layout = [params.plugin, params.block_sizes, params.block_name, params.stable_blocks, params.topologies]
    sizes = sorted(pool.domain_size for pool in pools if pool.domain_size)
    settings = [*layout, params.slurm_version, sizes, limit.name, limit.config]
    return _digest(msgspec.json.encode(settings, order="sorted"))


def _members(sections: Sequence[Section]) -> list[object]:
    """All that a file says, but for the order, padding and sizes of its blocks."""
    return [
        (one.name, one.cluster_default, one.switches, {unit.name: unit.nodes for unit in one.blocks if unit.nodes})
        for one in sections
    ]


def _filled_from(file: File, written: Mapping[str, Written]) -> dict[str, Written]:
    """An earlier release remembered too little to stand for the file, so its own file fills that in."""
    found = {section.name: section for section in file.sections}
    return {name: _filled_in(one, found.get(name)) for name, one in written.items()}


def _filled_in(written: Written, found: Section | None) -> Written:
    if not found or not any(unit.nodes for unit in (*found.switches, *found.blocks)):
        return written
    return replace(written, section=replace(found, notes=written.section.notes))


def _cause(memo: Memo, settings: str, file: File, params: LayoutParams) -> str:
    if memo.settings:
        return "" if memo.settings == settings else _NEW_PARAMETERS
    if not any(section.switches or section.blocks or section.other for section in file.sections):
        return ""
    if not file.is_ours:
        return "taking over another writer's file"
    if memo.written:
        return _UPGRADE
    if file.is_yaml != bool(params.topologies):
        return _NEW_PARAMETERS
    # With no memory, only given sizes tell new parameters from new hardware.
    given = {name: one.block_sizes for name, one in params.topologies.items()} or {DEFAULT_TOPOLOGY: params.block_sizes}
    is_resized = any(sizes and sizes[0] not in one.sizes[:1] for one in file.sections if (sizes := given.get(one.name)))
    return _NEW_PARAMETERS if is_resized else ""
