"""What a plan of the `slurm` engine asks for, and how each step is taken."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from pipeline.clients.command import run_command
from pipeline.clients.files import replace_file
from pipeline.clients.slurm import scontrol
from pipeline.errors import TopocastError
from pipeline.model.hostlist import compress
from pipeline.runtime.components import Change
from pipeline.state.store import Memory
from stages.sink.file_engine import TextChange
from stages.sink.slurm.errors import NotToldError
from stages.sink.slurm.safe_write import COPY_SUFFIX, Record, Step, keep_copy, write_and_reconfigure

_AFTER_WRITE_SECONDS = 300.0


class Write(TextChange, frozen=True):
    record: Record
    # Whether the old text is someone else's work, of which a copy is kept.
    keeps_copy: bool = False

    def describe(self) -> str:
        diff = TextChange.describe(self)
        return f"{diff}\nkeep the old file as {self.target}{COPY_SUFFIX}" if self.keeps_copy else diff


class AfterWrite(Change, frozen=True):
    record: Record

    def describe(self) -> str:
        return f"run afterWrite for {self.target}"


class Reconfigure(Change, frozen=True):
    # What the file holds already, or is about to.
    content: bytes
    record: Record

    def describe(self) -> str:
        return f"run scontrol reconfigure, so that slurmctld loads {self.target}"


class Move(Change, frozen=True):
    # The nodes for each value of `Topology=`.
    moves: Mapping[str, Sequence[str]]
    record: Record

    def commands(self) -> list[tuple[str, str, str]]:
        return [("update", f"NodeName={compress(hosts)}", f"Topology={place}") for place, hosts in self.moves.items()]

    def describe(self) -> str:
        return "\n".join(f"run scontrol {' '.join(command)}" for command in self.commands())


class Remember(Change, frozen=True):
    is_write: ClassVar[bool] = False
    record: Record

    def describe(self) -> str:
        return f"remember the names in {self.target}, which stays as it is"


SlurmChange = Write | AfterWrite | Reconfigure | Move | Remember


async def make(
    changes: Sequence[SlurmChange], path: Path, memory: Memory, after_write: Sequence[str], check: Step
) -> None:
    first, last, before = changes[0], changes[-1], Record.of(path, memory)
    share = partial(_share, after_write, path)
    if isinstance(first, Write) and first.keeps_copy and first.old:
        await keep_copy(path, first.old)
    if isinstance(last, Reconfigure):
        old = first.old if isinstance(first, Write) else last.content
        await write_and_reconfigure(path, old, last.content, memory, share, check, before=before, after=last.record)
        return
    if isinstance(first, Write):
        if after_write or isinstance(last, Move):
            # A crash or a failure in between must not pass for a finished job.
            await memory.remember(replace(before, owes_sharing=bool(after_write), owes_reconfigure=True))
        await replace_file(path, first.new)
    if any(isinstance(change, AfterWrite) for change in changes):
        await share()
    for command in last.commands() if isinstance(last, Move) else ():
        await scontrol(*command)
    if last.record != Record.of(path, memory):
        await memory.remember(last.record)


async def _share(command: Sequence[str], path: Path) -> None:
    try:
        if command:
            (await run_command([*command, str(path)], timeout=_AFTER_WRITE_SECONDS)).check()
    except TopocastError as error:
        raise NotToldError(f"afterWrite failed, so Slurm is not told of {path}: {error}") from error
