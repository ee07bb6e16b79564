"""Runs the installed program, and reads from Linux what it costs."""

import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar

import aiohttp
import anyio
from aiohttp import web
from msgspec import Struct

T = TypeVar("T")

ROOT = Path(__file__).parents[1]
TOPOCAST = str(Path(sys.executable).parent / "topocast")
MB = 1 << 20
PATIENCE_SECONDS = 600
# The caller's own cluster, collector and proxy must never be what is measured.
_AMBIENT = ("KUBE", "OTEL_", "POD_", "SLURM_", "NOTIFY_SOCKET", "STATE_DIRECTORY")


def environment(more: Mapping[str, str] | None = None) -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if not k.startswith(_AMBIENT) and not k.lower().endswith("_proxy")}
    return kept | {"KUBECONFIG": os.devnull, **(more or {})}


class Finished(Struct, frozen=True):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: bytes
    errors: str


async def run(folder: Path, *command: object, env: Mapping[str, str] | None = None) -> Finished:
    """The whole process, from start to exit."""
    output = folder / "stdout"
    timed = [sys.executable, "-S", str(ROOT / "bench/stopwatch.py"), str(output), *map(str, command)]
    with anyio.fail_after(PATIENCE_SECONDS):
        done = await anyio.run_process(timed, env=environment(env), cwd=ROOT)
    code, seconds, cpu_seconds, peak = done.stdout.split()
    if int(code):
        raise RuntimeError(f"{command} failed:\n{done.stderr.decode()[-3000:]}")
    return Finished(float(seconds), float(cpu_seconds), int(peak) / MB, output.read_bytes(), done.stderr.decode())


async def until(check: Callable[[], Awaitable[T | None]], *, every: float = 0.05) -> T:
    with anyio.fail_after(PATIENCE_SECONDS):
        while not (value := await check()):
            await anyio.sleep(every)
    return value


async def ticks(per_second: float) -> AsyncIterator[int]:
    """At a steady rate. Ticks that come late are made up for."""
    started, number = anyio.current_time(), 0
    while True:
        await anyio.sleep_until(started + number / per_second)
        yield number
        number += 1


@asynccontextmanager
async def listening(app: web.Application, **options: Any) -> AsyncIterator[int]:
    """Serve on loopback. The block is given the port."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, **options).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


class Server:
    """A running `topocast serve`."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path, session: aiohttp.ClientSession) -> None:
        self.process, self._log, self._session = process, log, session
        self._proc = Path(f"/proc/{process.pid}")
        self.url = ""

    def logged(self, event: str) -> list[dict[str, Any]]:
        whole_lines = self._log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if f'"event": "{event}"' in line]

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"topocast ended:\n{self._log.read_text()[-3000:]}")

    async def call(self, path: str, body: object = None) -> tuple[int, bytes]:
        async with self._session.request("GET" if body is None else "POST", self.url + path, json=body) as reply:
            return reply.status, await reply.read()

    async def generate(self, request: object, *, every: float) -> tuple[int, bytes]:
        """Submit a request and poll for its answer."""
        code, uid = await self.call("/v1/generate", request)

        async def answer() -> tuple[int, bytes] | None:
            reply = await self.call(f"/v1/topology?uid={uid.decode()}")
            return reply if reply[0] != 202 else None

        return await until(answer, every=every) if code == 202 else (code, uid)

    async def status(self) -> dict[str, Any]:
        self.require_running()
        code, body = await self.call("/v1/status")
        # A replica answers 503 until it has the lease.
        return dict(json.loads(body)) if code == 200 else {"revision": 0, "sinks": {}}

    async def discoveries(self) -> int:
        return int((await self.status())["discovery"]["runs"])

    async def settled(self, revision: int = 1, *, every: float = 0.1) -> int:
        """The newest revision, once every sink holds it and it is at least `revision`."""

        async def check() -> int | None:
            status = await self.status()
            if failing := [
                part for part in (status.get("discovery", {}), *status["sinks"].values()) if part.get("error")
            ]:
                raise RuntimeError(f"topocast is failing: {failing[0]['error']}")
            held = {sink["revision"] if sink["state"] == "ok" else 0 for sink in status["sinks"].values()}
            return int(status["revision"]) if status["revision"] >= revision and held <= {status["revision"]} else None

        return await until(check, every=every)

    def cpu_seconds(self) -> float:
        # Linux's ID for another process's CPU clock. /proc only counts hundredths of a second.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    def megabytes(self, field: str = "VmRSS") -> float:
        return int((self._proc / "status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / MB

    def descriptors(self) -> int:
        return len(list((self._proc / "fd").iterdir()))


@asynccontextmanager
async def serving(
    folder: Path, config: Mapping[str, Any], env: Mapping[str, str] | None = None, program: Sequence[str] = (TOPOCAST,)
) -> AsyncIterator[Server]:
    """A server with no saved state unless the config names one, which has exited by the end of the block."""
    home = Path(mkdtemp(dir=folder))
    own = {"http": {"host": "127.0.0.1", "port": 0}, "stateFile": config.get("stateFile", "state.json")}
    (home / "config.yaml").write_text(json.dumps({**config, **own}))
    with (home / "log").open("ab") as log:
        command = [*program, "serve", "-c", str(home / "config.yaml")]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment(env), cwd=ROOT)
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            server = Server(process, home / "log", session)

            async def address() -> str | None:
                server.require_running()
                return next((line["url"] for line in server.logged("serving")), None)

            server.url = await until(address)
            yield server
            server.require_running()
    finally:
        process.terminate()
        # In a thread, since its last act may be to call a server that runs on this event loop.
        with anyio.CancelScope(shield=True), suppress(subprocess.TimeoutExpired):
            await anyio.to_thread.run_sync(process.wait, 10)
        process.kill()
        process.wait()
