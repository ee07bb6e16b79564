"""Runs other programs: no shell, a deadline, a cap on output, and no child left behind."""

import errno
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream
from msgspec import Struct

from pipeline.errors import TopocastError, sole_error
from pipeline.formats.duration import format_duration
from pipeline.secrets import redact
from pipeline.telemetry.tracing import child_span
from pipeline.text import one_line

MAX_OUTPUT_BYTES = 128 << 20
MAX_STDERR_BYTES = 1 << 20
# After a program has ended, only a child that it left can be holding its pipes open.
_DRAIN_SECONDS = 1.0


class Completed(Struct, frozen=True):
    # The program and its first argument, for messages.
    title: str
    code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    def check(self) -> "Completed":
        if self.code:
            said = self.stderr.strip() or self.stdout[-300:].decode(errors="replace").strip()
            raise TopocastError(f"{self.title}: {one_line(said[-300:]) or 'failed'} (exit code {self.code})")
        return self


async def run_command(
    arguments: Sequence[str], *, timeout: float, limit: int = MAX_OUTPUT_BYTES, env: Mapping[str, str] | None = None
) -> Completed:
    """Raises `TopocastError` if the program cannot start, hangs or floods. The exit code is the caller's to judge."""
    title = " ".join(arguments[:2])
    with child_span("topocast.command", {"topocast.command": redact(" ".join(arguments))[:200]}) as span:
        done = await _run(arguments, title, timeout, limit, env)
        if span:
            span.note("topocast.exit_code", done.code)
        return done


async def _run(
    arguments: Sequence[str], title: str, timeout: float, limit: int, env: Mapping[str, str] | None
) -> Completed:
    try:
        process = await anyio.open_process(
            arguments, stdin=subprocess.DEVNULL, env=os.environ | dict(env or {}), start_new_session=True
        )
    except OSError as error:
        is_missing = error.errno in (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR)
        advice = "; install it, or add its folder to env.PATH" if is_missing else ""
        raise TopocastError(f"cannot run {arguments[0]}: {error.strerror}{advice}", transient=not is_missing) from error
    stdout, stderr = bytearray(), bytearray()

    async def collect(stream: ByteReceiveStream | None, into: bytearray) -> None:
        assert stream
        async for chunk in stream:
            into += chunk
            del stderr[MAX_STDERR_BYTES:]
            if len(stdout) > limit:
                raise TopocastError(f"{title} printed more than {limit >> 20} MiB and was stopped")

    def end_group() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    try:
        with anyio.fail_after(timeout):
            async with anyio.create_task_group() as readers:
                readers.start_soon(collect, process.stdout, stdout)
                readers.start_soon(collect, process.stderr, stderr)
                # Not `wait`, which also waits for the pipes to close.
                pause = 0.002
                while process.returncode is None:  # noqa: ASYNC110
                    await anyio.sleep(pause := min(pause * 1.5, 0.1))
                end_group()
                readers.cancel_scope.deadline = anyio.current_time() + _DRAIN_SECONDS
    except TimeoutError as error:
        raise TopocastError(f"{title} did not finish within {format_duration(timeout)}", status=504) from error
    except ExceptionGroup as group:
        raise sole_error(group) from None
    finally:
        if process.returncode is None:
            _end_children(process.pid)
            end_group()
        with anyio.move_on_after(_DRAIN_SECONDS, shield=True):
            await process.aclose()
    return Completed(title, process.returncode or 0, bytes(stdout), stderr.decode(errors="replace"))


def _end_children(pid: int) -> None:
    """pdsh gives each ssh a session of its own, out of reach of a signal to the group."""
    with suppress(OSError):
        # Stopped first, so that it starts no more.
        os.kill(pid, signal.SIGSTOP)
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                for child in listing.read_text().split():
                    with suppress(OSError):
                        os.killpg(int(child), signal.SIGKILL)
