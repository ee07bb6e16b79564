"""What it costs to learn a local caller's user from the kernel, on a host with many open sockets."""

import resource
import socket
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from bench.figures import Figure, bounded, count, percentile
from bench.programs import serving
from bench.sizes import Size
from topocast.http.socket_owner import peer_uid

_CALLS_PER_RUN = 100


async def measure(size: Size, folder: Path) -> list[Figure]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    added, look_ups, failures = [], [], 0
    async with serving(folder, {}) as server:

        async def timed(path: str) -> tuple[float, int]:
            started = time.perf_counter()
            code, _ = await server.call(path)
            return (time.perf_counter() - started) * 1000, code

        with ExitStack() as stack:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            for _ in range(size.open_sockets // 2):
                stack.enter_context(socket.create_connection(listener.getsockname()))
                link = stack.enter_context(listener.accept()[0])
            for _ in range(size.runs * _CALLS_PER_RUN):
                # Both replies are a few constant bytes, and only the second route asks who is calling.
                (unchecked, _), (checked, code) = await timed("/healthz"), await timed("/assets/icon.svg")
                added.append(checked - unchecked)
                started = time.perf_counter()
                failures += peer_uid(link) is None or code != 200
                look_ups.append((time.perf_counter() - started) * 1000)
    return [
        bounded(f"added to a request, with {size.open_sockets:,} sockets open", median(added), "ms", 2),
        bounded("the kernel's look-up alone, p99", percentile(look_ups, 0.99), "ms", 2),
        count("callers not known", failures),
    ]
