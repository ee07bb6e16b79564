"""The life of a long-running process: the interpreter's settings, signals in, readiness out."""

import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from pipeline.telemetry.logs import log

# Supervisors allow 5 s. Files are replaced atomically, so leaving by force tears none.
_FORCED_EXIT_SECONDS = 4.5
_M_ARENA_MAX = -8


def tune_interpreter() -> None:
    """Keep the event loop prompt, and memory level, while threads build large snapshots."""
    # Snapshots hold no cycles, yet by default building one sets off full collections that stop everything for 0.1 s.
    gc.set_threshold(20_000)
    # After each system call the event loop waits this long for a busy thread, and one probe takes a dozen calls.
    sys.setswitchinterval(0.001)
    # glibc gives each thread a heap of its own, and each would keep the room that one snapshot took.
    with suppress(ImportError, AttributeError):
        import ctypes

        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


async def stopped_by_signals(work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` as the whole of the process, until it returns, or SIGTERM or SIGINT arrives."""
    tune_interpreter()

    async def stop_on_signal() -> None:
        async for number in signals:
            log.info("stopping", signal=signal.Signals(number).name)
            notify_systemd("STOPPING=1")
            last_resort = threading.Timer(_FORCED_EXIT_SECONDS, _leave_by_force)
            last_resort.daemon = True
            last_resort.start()
            tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stop_on_signal)
            await work()
            tasks.cancel_scope.cancel()


def _leave_by_force() -> None:
    log.warning("something did not stop in time, and is left behind")
    os._exit(0)


def notify_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)
