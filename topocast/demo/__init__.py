"""The demo: a real server whose cluster is rewired under it."""

import os
import socket
import tempfile
from pathlib import Path

from pipeline.clients import Clients
from stages.discovery.registry import PROVIDERS
from topocast.config.loading import load_config
from topocast.config.settings import DEFAULT_PORT
from topocast.demo.cluster import RACK_NODES, RACKS, Cluster
from topocast.demo.narrator import Narrator
from topocast.demo.story import Story
from topocast.http.server import serving


async def run_demo(clients: Clients, *, host: str, port: int | None, pause: float, once: bool) -> None:
    PROVIDERS.add("demo", "topocast.demo.provider:DemoProvider")
    # The sinks would ask a real scontrol on this machine about the made-up cluster.
    os.environ["PATH"] = os.devnull
    with tempfile.TemporaryDirectory(prefix="topocast-demo-", dir=_scratch_space()) as folder:
        cluster = Cluster(Path(folder), host, _usual_port(host) if port is None else port)
        config = load_config(cluster.write_config())
        async with serving(config, clients) as (service, url):
            narrator = Narrator(Path(folder), service, url)
            narrator.say(f"A made-up cluster: {len(RACKS)} GB200 NVL72 racks of {RACK_NODES} nodes.", "bold")
            narrator.say(f"Status page: {url}\nConfig and outputs: {folder}" + ("" if once else "\nCtrl-C ends it."))
            story = Story(cluster, service, narrator, 0 if once else pause)
            await story.start()
            if once:
                await story.move_a_node()
            while not once:
                await story.play()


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
