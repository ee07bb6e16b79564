"""The base of engines whose output is one text: returned as it is, or kept in a file."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import anyio

from pipeline.clients.access import real_path
from pipeline.clients.files import read_if_present, replace_file, watch_file
from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.model.text_diff import unified_diff
from pipeline.model.topology import Topology
from pipeline.runtime.components import Change, Engine, Plan, Target, Wake
from pipeline.supervision import compute

MAX_TARGET_BYTES = 256 << 20


class FileParams(Params, frozen=True, kw_only=True):
    topology_config_path: str = ""


class TextChange(Change, frozen=True):
    # `None` if the target does not exist.
    old: bytes | None
    new: bytes

    def describe(self) -> str:
        old, new = ((data or b"").decode(errors="replace").splitlines() for data in (self.old, self.new))
        before = "/dev/null" if self.old is None else self.target
        return "\n".join(unified_diff(old, new, before, self.target)) or f"{self.target}: line ends"


def file_target(path: Path) -> Target:
    return Target(f"file {real_path(path)}")


F = TypeVar("F", bound=FileParams)
C = TypeVar("C", bound=Change)


class FileTarget(Engine[F, C]):
    """An engine that claims and watches the file `topologyConfigPath`, if that is given."""

    _claimed: Path | None = None

    def path(self) -> Path | None:
        if not (name := self.params.topology_config_path):
            return None
        path = self.context.files.output(name)
        if self.context.is_request:
            # A request was judged by where its path led when it arrived.
            self._claimed = self._claimed or real_path(path)
            if real_path(path) != self._claimed:
                raise InputError(f"{path} leads to another file than when the request arrived", status=409)
        return path

    def target_group(self) -> str:
        # Slurm reads only one of the two.
        return re.sub(r"/topology\.yaml$", "/topology.conf", super().target_group())

    def targets(self) -> Sequence[Target]:
        return [file_target(path)] if (path := self.path()) else []

    async def plan_recovery(self, topology: Topology) -> Plan[C]:
        """An old topology is better than no file, without which a scheduler may not start."""
        path = self.path()
        is_missing = path and topology.nodes and not await anyio.Path(path).exists()
        return await self.plan(topology) if is_missing else Plan()

    async def watch(self, wake: Wake) -> None:
        if path := self.path():
            await watch_file(path, wake)


class FileEngine(FileTarget[F, TextChange]):
    @abstractmethod
    def render(self, topology: Topology) -> str:
        """The whole output. Pure: for a large cluster it runs in a thread."""

    async def text(self, topology: Topology) -> str:
        return await compute(lambda: self.render(topology), size=len(topology.nodes))

    async def plan(self, topology: Topology) -> Plan[TextChange]:
        text = await self.text(topology)
        if not (path := self.path()):
            return Plan(output=text)
        old, new = await read_if_present(path, MAX_TARGET_BYTES), text.encode()
        return Plan([] if old == new else [TextChange(str(path), old, new)])

    async def apply(self, changes: Sequence[TextChange]) -> None:
        if path := self.path():
            await replace_file(path, changes[0].new)
