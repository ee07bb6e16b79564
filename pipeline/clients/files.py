"""Files, read within a limit and replaced atomically. The work is done in threads, as a file system can hang."""

import errno
import fcntl
import os
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import anyio

from pipeline.errors import InputError, TopocastError

# Files are polled, since events do not arrive from other NFS clients, or for a folder that does not exist yet.
_POLL_SECONDS = 0.5
# These say nothing about the file, so reading it is worth another try.
_PASSING_ERRORS = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EIO, errno.ESTALE})
_STANDARD_INPUT = Path("-")
_piped: dict[Path, bytes] = {}

Signature = tuple[int, ...]


def read_bytes(path: Path, limit: int) -> bytes:
    """A file that may be read again, and so is no pipe. Raises `InputError`, whose cause is any `OSError`."""
    # Opening a pipe would otherwise wait for ever.
    with _reading(path), open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise InputError(f"{path} is not a regular file")
        return _content(file, path, limit)


def read_argument(path: Path, limit: int) -> bytes:
    """A file that the command line names. It may be a pipe, and `-` is standard input."""
    if path != _STANDARD_INPUT and os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises if a folder may not be entered
        return read_bytes(path, limit)
    # A pipe gives its content once, and a command may need it twice.
    if path not in _piped:
        with _reading(name_of(path)), sys.stdin.buffer if path == _STANDARD_INPUT else path.open("rb") as file:
            _piped[path] = _content(file, name_of(path), limit)
    return within_limit(_piped[path], name_of(path), limit)


def name_of(argument: Path) -> str:
    """What messages call a file that the command line names. A pipe's has no folder, so paths in it count from here."""
    if argument in (_STANDARD_INPUT, Path("/dev/stdin")):
        return "standard input"
    return f"pipe {argument.name}" if argument.parent in (Path("/dev/fd"), Path("/proc/self/fd")) else str(argument)


def within_limit(data: bytes, name: Path | str, limit: int) -> bytes:
    _check_size(len(data), name, limit)
    return data


def _content(file: BinaryIO, name: Path | str, limit: int) -> bytes:
    _check_size(size := os.fstat(file.fileno()).st_size, name, limit)
    # A pipe has no size.
    return within_limit(file.read(-1 if size else limit + 1), name, limit)


def _check_size(size: int, name: Path | str, limit: int) -> None:
    if size > limit:
        raise InputError(f"{name} is larger than the limit of {limit >> 20} MiB")


@contextmanager
def _reading(name: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        status = 503 if error.errno in _PASSING_ERRORS else None
        raise InputError(f"cannot read {name}: {error.strerror}", status=status) from error


async def read_file(path: Path, limit: int) -> bytes:
    return await anyio.to_thread.run_sync(read_bytes, path, limit, abandon_on_cancel=True)


async def read_if_present(path: Path, limit: int) -> bytes | None:
    """For files that we write. Trouble with one is no fault of the input."""
    try:
        return await read_file(path, limit)
    except InputError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            return None
        raise TopocastError(str(error)) from error


async def replace_file(path: Path, data: bytes, *, make_folder: bool = False) -> None:
    """Readers see the old content or the new, whatever happens. Mode, owner and symlinks are kept."""
    abandoned = threading.Event()
    try:
        await anyio.to_thread.run_sync(_replace, path, data, make_folder, abandoned, abandon_on_cancel=True)
    except BlockingIOError as error:
        raise TopocastError(f"cannot write {path}: another write to it has not finished") from error
    except OSError as error:
        raise TopocastError(f"cannot write {path}: {error.strerror}") from error
    finally:
        abandoned.set()


def _replace(path: Path, data: bytes, make_folder: bool, abandoned: threading.Event) -> None:
    real = Path(os.path.realpath(path))
    if make_folder:
        real.parent.mkdir(parents=True, exist_ok=True)
    # One fixed name, so that a killed process leaves at most one draft, which the next write clears.
    draft = real.with_name(f".{real.name}.topocast-draft")
    with open(_claim(draft), "wb") as file:
        try:
            file.write(data)
            file.flush()
            _copy_ownership(real, file.fileno())
            os.fsync(file.fileno())
            # A write that was given up must not land after a newer one.
            if abandoned.is_set():
                raise InterruptedError
            draft.replace(real)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    # Some file systems cannot sync a folder. The file is in place either way.
    with suppress(OSError):
        folder = os.open(real.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _claim(draft: Path) -> int:
    """Create `draft` and lock it. Raises `BlockingIOError` if a living writer has it."""
    with suppress(FileNotFoundError):
        leftover = _locked(draft, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            draft.unlink()
        finally:
            os.close(leftover)
    return _locked(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL)


def _locked(path: Path, flags: int) -> int:
    descriptor = os.open(path, flags, 0o644)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            pass  # Lustre, for one, can be mounted without locks.
        if not os.path.samestat(os.fstat(descriptor), path.lstat()):
            raise BlockingIOError
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _copy_ownership(original: Path, descriptor: int) -> None:
    try:
        info = original.stat()
    except FileNotFoundError:
        return
    # Only root may give a file away; others can often still keep its group.
    for owner in (info.st_uid, -1):
        with suppress(PermissionError):
            os.fchown(descriptor, owner, info.st_gid)
            break
    os.fchmod(descriptor, stat.S_IMODE(info.st_mode))


def signature(path: Path) -> Signature:
    """Differs whenever the file has been written or replaced."""
    try:
        info = path.stat()
    except OSError:
        return ()
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns


async def watch_file(path: Path, notify: Callable[[], None], *, since: Signature | None = None) -> None:
    """Call `notify` when `path` is written, replaced, created or removed, also by a swap of symlinks above it."""
    # Taken before the first pause, so that nothing can slip between this and a reader that starts after us.
    seen = signature(path) if since is None else since
    # A file system that hangs must not use up the threads that everything else shares.
    own_thread = anyio.CapacityLimiter(1)
    while True:
        await anyio.sleep(_POLL_SECONDS)
        now = await anyio.to_thread.run_sync(signature, path, abandon_on_cancel=True, limiter=own_thread)
        if now != seen:
            seen = now
            notify()
