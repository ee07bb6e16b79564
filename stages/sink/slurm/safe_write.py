"""Replaces Slurm's file, has slurmctld load it, confirms that, and otherwise puts the old file back."""

import time
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from pathlib import Path

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.access import real_path
from pipeline.clients.files import read_if_present, replace_file
from pipeline.clients.slurm import is_timeout, ping, scontrol
from pipeline.errors import TopocastError
from pipeline.state.store import Memory
from stages.sink.file_engine import MAX_TARGET_BYTES
from stages.sink.slurm.errors import NotToldError
from stages.sink.slurm.memo import Memo
from stages.sink.slurm.site import is_loadable
from stages.sink.slurm.version import NEWEST, Version

COPY_SUFFIX = ".before-topocast"
PINGS = 5
_BETWEEN_PINGS = 0.5
# Well within the five seconds that a shutdown may take.
_CANCELLED_ROLLBACK_SECONDS = 1.5

Step = Callable[[], Awaitable[None]]


class Undo(Struct, frozen=True):
    # `None` if there was no file.
    content: bytes | None
    memo: Memo


class Record(Struct, frozen=True):
    """What a sink remembers of its file, across restarts."""

    path: str
    memo: Memo = Memo()
    # The release that was last written for, in case scontrol does not answer.
    version: Version | None = None
    # Whether slurmctld may hold something other than the file.
    owes_reconfigure: bool = False
    # Set while the file is one that slurmctld has not been seen to load.
    undo: Undo | None = None
    # Wall-clock time, as it must mean the same after a restart.
    reconfigured_at: float = 0.0
    # Slurm's nodes by their partitions, as they were last seen, in case scontrol does not answer.
    slurm_nodes: Mapping[str, str] | None = None
    # The same for the topology that each partition names, and the blocks and leaves that nodes name.
    named_topologies: Mapping[str, str] = {}
    named_units: tuple[str, ...] = ()
    # Whether `afterWrite` has yet to succeed for the file as it is.
    owes_sharing: bool = False

    @classmethod
    def of(cls, path: Path, memory: Memory) -> "Record":
        record, real = memory.recall(cls), str(real_path(path))
        return record if record and record.path == real else cls(real)

    def predecessors(self, memory: Memory) -> set[str]:
        """For a sink that has a new name: the settings by which sinks of other names wrote its file."""
        others = () if self.memo.settings else memory.of_others(Record)
        return {one.memo.settings for one in others if one.path == self.path} - {""}

    def wait(self, interval: float) -> float:
        """Seconds until the next reconfigure is allowed. A clock that was set back does not prolong that."""
        elapsed = time.time() - self.reconfigured_at
        return interval - elapsed if 0 <= elapsed < interval else 0.0


async def keep_copy(path: Path, content: bytes) -> None:
    """Save a file that someone else wrote, beside it and never over an earlier copy."""
    real = real_path(path)
    for number in count(1):
        copy = real.with_name(f"{real.name}{COPY_SUFFIX}{f'.{number}' if number > 1 else ''}")
        if (earlier := await read_if_present(copy, MAX_TARGET_BYTES)) is None:
            await replace_file(copy, content)
        if earlier in (None, content):
            return


async def write_and_reconfigure(
    path: Path,
    old: bytes | None,
    new: bytes,
    memory: Memory,
    share: Step,
    check: Step,
    *,
    before: Record,
    after: Record,
) -> None:
    """`new` may equal `old`, if only the reconfigure is owed. `check` has the last word on it."""
    # After a crash, the file on disk is the unconfirmed one, and the last good one is in memory.
    undo = before.undo or Undo(old, before.memo)
    # slurmctld does not start without its file, so a first one has to stay even though nothing has loaded it.
    is_awaited = undo.content is None and await ping() == "down"
    must_share = new != old or before.owes_sharing
    pending = replace(after, owes_reconfigure=True, owes_sharing=must_share, undo=None if is_awaited else undo)
    await memory.remember(pending)
    # Whether slurmctld may have been told of the new file.
    told = False
    try:
        if new != old:
            await replace_file(path, new)
        if must_share:
            await share()
        await check()
        told, pending = True, replace(pending, owes_sharing=False, reconfigured_at=time.time())
        await memory.remember(pending)
        try:
            await scontrol("reconfigure")
        except TopocastError as error:
            told = is_timeout(error)
            # Putting back a file that keeps the controller down would leave it no way to start and take ours.
            if await ping() == "down" and not await is_loadable(undo.content, after.version or NEWEST, path.name):
                is_awaited, pending = True, replace(pending, undo=None)
            raise
        await _confirm()
    except NotToldError:
        # The file is right, and the next attempt goes on from here.
        raise
    except TopocastError as error:
        failed = replace(pending, owes_reconfigure=told or before.owes_reconfigure or is_awaited)
        outcome = await _roll_back(path, failed, memory, share)
        raise TopocastError(f"{error}{outcome}", transient=error.transient) from error
    except anyio.get_cancelled_exc_class():
        # `generate` has no memory that outlives it, and would take the new file for a finished job.
        with anyio.move_on_after(_CANCELLED_ROLLBACK_SECONDS, shield=True):
            await _roll_back(path, pending, memory, share)
        raise
    await memory.remember(replace(after, reconfigured_at=time.time()))


async def _confirm() -> None:
    # Run in the foreground, slurmctld reports success and then dies of a bad file.
    for attempt in range(PINGS):
        await anyio.sleep(_BETWEEN_PINGS if attempt else 0)
        if await ping() == "up":
            return
    raise TopocastError("slurmctld does not answer scontrol ping after scontrol reconfigure; see its log")


async def _roll_back(path: Path, record: Record, memory: Memory, share: Step) -> str:
    """Returns the end of the error's message."""
    outcome = ""
    # A file that slurmctld did not load is taken back.
    if undo := record.undo:
        try:
            outcome = await _restore(path, undo.content)
            record = replace(record, undo=None, memo=undo.memo, owes_sharing=True)
            if outcome and undo.content is not None:
                await share()
            record = replace(record, owes_sharing=False)
        except NotToldError as error:
            outcome += f", but {error}"
        except (TopocastError, OSError) as error:
            outcome = f"; the previous file could not be put back: {error}"
            record = replace(record, owes_reconfigure=True)
    await memory.remember(record)
    return outcome


async def _restore(path: Path, content: bytes | None) -> str:
    if await read_if_present(path, MAX_TARGET_BYTES) == content:
        return ""
    if content is None:
        await anyio.Path(real_path(path)).unlink(missing_ok=True)
        return f"; the new {path} was removed again"
    await replace_file(path, content)
    return f"; the previous {path} is back"
