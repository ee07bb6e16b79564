"""The demo: a real server whose model file is rewired under it."""

import os
import socket
import tempfile
from pathlib import Path

import anyio

from pipeline.clients import Clients
from pipeline.runtime.status import Board
from topocast.config.loading import load_config
from topocast.config.settings import DEFAULT_PORT
from topocast.demo.cluster import RACK_NODES, RACKS, Cluster
from topocast.demo.narrator import Narrator
from topocast.http.server import serving


async def run_demo(clients: Clients, *, host: str, port: int | None, pause: float, once: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="topocast-demo-", dir=_scratch_space()) as folder:
        cluster, narrator = Cluster(Path(folder)), Narrator(Path(folder))
        config = load_config(cluster.write_config(host, _usual_port(host) if port is None else port))
        async with serving(config, clients) as (service, url):
            narrator.say(f"A made-up cluster: {len(RACKS)} GB200 NVL72 racks of {RACK_NODES} nodes.", "bold")
            narrator.say(f"Status page: {url}\nConfig and outputs: {folder}" + ("" if once else "\nCtrl-C ends it."))
            narrator.say("\ntopocast starts, and discovers the cluster.", "bold")
            await _settled(service.board, after_runs=0)
            narrator.tell(service.board, url)
            mishaps = cluster.mishaps()
            while True:
                await anyio.sleep(0 if once else pause)
                runs = service.board.discovery.runs
                narrator.say(f"\n{next(mishaps)}", "bold")
                await _settled(service.board, after_runs=runs)
                narrator.tell(service.board, url)
                if once:
                    return


async def _settled(board: Board, *, after_runs: int) -> None:
    """Wait for a further discovery, and for every sink to have acted on it."""
    with board.updates.subscribe() as updates:
        async for _ in updates:
            discovered = board.discovery.updated or 0
            if board.discovery.runs > after_runs and all((s.updated or 0) >= discovered for s in board.sinks.values()):
                return


def _scratch_space() -> str | None:
    try:
        return tempfile.gettempdir()
    except FileNotFoundError:
        # A container with a read-only root still has this.
        return "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def _usual_port(host: str) -> int:
    try:
        socket.create_server((host, DEFAULT_PORT)).close()
    except OSError:
        return 0
    return DEFAULT_PORT
