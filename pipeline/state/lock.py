"""One state file has one server. Replicas that share a lease count as one."""

import errno
import fcntl
import os
from contextlib import suppress
from pathlib import Path

from pipeline.errors import TopocastError

# The lock that this process holds: its path, the lease, and the open file.
_held: tuple[Path, str, int] | None = None


def lock_state(state: Path, lease: str) -> None:
    """Hold the state until the process ends or takes another. Raises if another server has it."""
    global _held
    real = Path(os.path.realpath(state))
    path = real.with_name(f"{real.name}.lock")
    if _held and _held[:2] == (path, lease):
        return
    if _held and _held[0] == path:
        os.close(_held[2])
        _held = None
    # A folder that cannot be written, or cannot lock, shows up as a state that cannot be saved.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _opened(path)
        try:
            _lock(descriptor, path, lease, state)
        except BaseException:
            os.close(descriptor)
            raise
        if _held:
            os.close(_held[2])
        _held = path, lease, descriptor


def _opened(path: Path) -> int:
    """A file that is open for writing keeps its disk from being made read-only, but NFS locks no other."""
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno == errno.EBADF:
            os.close(descriptor)
            return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    return descriptor


def _lock(descriptor: int, path: Path, lease: str, state: Path) -> None:
    own = f"lease {lease}" if lease else f"process {os.getpid()}"
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        owner = os.pread(descriptor, 300, 0).decode(errors="replace")
        # A replica that is starting at this moment has not written its lease yet.
        if not lease or owner not in (own, ""):
            raise TopocastError(
                f"another server ({owner or 'starting now'}) is using the state {state}; stop it, or give this one "
                "a stateFile of its own",
                status=409,
            ) from None
    else:
        with suppress(OSError):
            path.write_text(own)
    if lease:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
