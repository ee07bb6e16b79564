"""Talking to whatever supervises the process: signals in, readiness out."""

import os
import signal
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from pipeline.telemetry.logs import log

# Supervisors allow 5 s. Files are replaced atomically, so leaving by force tears none.
_FORCED_EXIT_SECONDS = 4.5


async def stopped_by_signals(work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` until it returns, or SIGTERM or SIGINT arrives."""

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
