"""The machine under a server that runs in process: its clocks, its threads and one disk."""

import asyncio
import builtins
import errno
import io
import itertools
import os
import selectors
import sqlite3
import time
from contextlib import contextmanager

import anyio
import looptime

EPOCH = 1_800_000_000.0
_WRITING = os.O_WRONLY | os.O_RDWR


def new_loop():
    """Virtual time. It waits a little real time for the kernel while `loop.calls` says that a reply is due."""
    selector = selectors.DefaultSelector()
    really_select = selector.select
    loop = looptime.patch_event_loop(asyncio.SelectorEventLoop(selector), idle_timeout=5, noop_cycles=0)
    loop.calls, skip_ahead = 0, selector.select
    selector.select = lambda timeout: (loop.calls and timeout != 0 and really_select(0.003)) or skip_ahead(timeout)
    return loop


class Threads:
    """Work for a thread is done at once, since virtual time would run ahead of it.

    Polling the config takes half of a long scenario's time. So a poll of `quiet_file` rests until `edited` is called.
    """

    def __init__(self, patch):
        self.quiet_file, self._edit, self._last_poll = None, anyio.Event(), None
        patch.setattr(anyio.to_thread, "run_sync", self._run)

    def edited(self):
        self._edit.set()
        self._edit, self._last_poll = anyio.Event(), None

    async def _run(self, function, *arguments, **_):
        await anyio.lowlevel.checkpoint()
        if self.quiet_file and arguments == (self.quiet_file,):
            before, self._last_poll = self._last_poll, (asyncio.current_task(), function)
            if before == self._last_poll:
                with anyio.move_on_after(60):
                    await self._edit.wait()
        return function(*arguments)


class Clock:
    """The wall clock follows virtual time, and is `error` seconds ahead."""

    def __init__(self, patch):
        self.error, self._loop, readings = 0.0, asyncio.get_running_loop(), itertools.count()
        patch.setattr(time, "time", self.now)
        patch.setattr(time, "time_ns", lambda: int(self.now() * 1e9) + next(readings))
        patch.setattr(time, "monotonic", self._loop.time)

    def now(self):
        return EPOCH + self._loop.time() + self.error


class Disk:
    """Faults of the file system that holds `folder`, as system calls and SQLite report them."""

    def __init__(self, patch, folder):
        self.is_full = self.is_unreadable = False
        self._prefix = f"{folder}/"
        open_descriptor, open_file, connect = os.open, io.open, sqlite3.connect

        def checked_descriptor(path, flags, *more, **options):
            self._check(path, writes=flags & _WRITING)
            return open_descriptor(path, flags, *more, **options)

        def checked_file(path, mode="r", *more, **options):
            self._check(path, writes=not set(mode).isdisjoint("wax+"))
            return open_file(path, mode, *more, **options)

        def checked_database(path, *more, **options):
            if self._prefix not in str(path):
                return connect(path, *more, **options)
            database = connect(path, *more, **options | {"factory": _Database})
            database.disk = self
            return database

        patch.setattr(os, "open", checked_descriptor)
        patch.setattr(io, "open", checked_file)
        patch.setattr(builtins, "open", checked_file)
        patch.setattr(sqlite3, "connect", checked_database)
        # No test here cuts the power, and syncing would take most of its time.
        patch.setattr(os, "fsync", lambda descriptor: None)

    @contextmanager
    def mended(self):
        faults = self.is_full, self.is_unreadable
        self.is_full = self.is_unreadable = False
        yield
        self.is_full, self.is_unreadable = faults

    def _check(self, path, *, writes):
        is_broken = self.is_unreadable or (self.is_full and writes)
        if is_broken and not isinstance(path, int) and os.fsdecode(path).startswith(self._prefix):
            code = errno.EIO if self.is_unreadable else errno.ENOSPC
            raise OSError(code, os.strerror(code), path)


class _Database(sqlite3.Connection):
    def _run(self, method, *arguments):
        if self.disk.is_unreadable:
            raise _sqlite_error("disk I/O error", "SQLITE_IOERR")
        super().execute(f"pragma query_only = {self.disk.is_full}")
        if not self.in_transaction:
            super().execute("pragma synchronous = off")
        try:
            return method(*arguments)
        except sqlite3.OperationalError as error:
            if self.disk.is_full and getattr(error, "sqlite_errorname", "") == "SQLITE_READONLY":
                raise _sqlite_error("database or disk is full", "SQLITE_FULL") from None
            raise

    def execute(self, *arguments):
        return self._run(super().execute, *arguments)

    def executemany(self, *arguments):
        return self._run(super().executemany, *arguments)

    def executescript(self, *arguments):
        return self._run(super().executescript, *arguments)


def _sqlite_error(message, name):
    error = sqlite3.OperationalError(message)
    error.sqlite_errorname, error.sqlite_errorcode = name, getattr(sqlite3, name)
    return error
