"""Runs the real server in process, in virtual time, and speaks to it as users do.

A config file, providers' answers, Slurm's nodes and HTTP requests go in. Targets and HTTP replies come out.

Scenarios import nothing of topocast but `topocast.plugin`. These are the only internals, and only this file has them:
- `load_config` and `serve`, which are `topocast serve` without its event loop and signals;
- the three registries' `_built_in`, since entry points are read only once in a process;
- `scontrol`, since virtual time would run ahead of a child process.
"""

import asyncio
import json
import os
import re
import shutil
import socket
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import anyio
import pytest

from pipeline.clients import slurm
from stages.discovery.registry import PROVIDERS
from stages.sink.registry import ENGINES
from stages.source.registry import SOURCES
from tests.support.host import Clock, Disk, Threads, new_loop
from tests.support.scripted import Button, Outside, Recorder, Scripted
from topocast.config.loading import load_config
from topocast.http.server import serve
from topocast.plugin import Engine, Provider

BACKEND_OPTIONS = {"loop_factory": new_loop}
GOLDEN = Path(__file__).parents[1] / "scenarios/golden"
# From a source's word to the discovery, unless a scenario sets its own `requestAggregationDelay`.
DELAY = 0.001


def sink(name="main", params=None, **keys):
    """A config's entry for a sink that writes `site.targets[name]`."""
    return {"name": name, "engine": "recorder", "params": {"target": name, **(params or {})}, **keys}


def provider(name, *facets, **keys):
    """A config's entry for a provider that follows `site.providers[name]`."""
    facets = facets or ("fabric", "domains")
    return {"name": "scripted", "id": name, "params": {"script": name}, "facets": facets, **keys}


def golden(name, text):
    """The expected text, for `assert text == golden(name, text)`. `TOPOCAST_UPDATE_GOLDEN=1` saves `text` first."""
    if os.environ.get("TOPOCAST_UPDATE_GOLDEN"):
        (GOLDEN / name).write_text(text)
    return (GOLDEN / name).read_text()


@dataclass
class Reply:
    status: int
    text: str

    @property
    def json(self):
        assert self.status == 200, self
        return json.loads(self.text)


@dataclass
class Hold:
    id: str
    reason: str
    changes: dict


@dataclass
class View:
    """`/v1/status` and `/v1/snapshot` at one moment."""

    status: dict
    snapshot: dict

    @property
    def revision(self):
        return self.status["revision"]

    @property
    def state(self):
        return self.status["discovery"]["state"]

    @property
    def error(self):
        return self.status["discovery"]["error"]

    @property
    def sinks(self):
        return self.status["sinks"]

    @property
    def frozen(self):
        return self.status["frozen"]

    @property
    def placed(self):
        return sorted(self.snapshot["nodes"])

    @property
    def paths(self):
        return {name: tuple(node["path"]) for name, node in self.snapshot["nodes"].items()}

    @property
    def leaves(self):
        return {name: path[0] for name, path in self.paths.items() if path}

    @property
    def domains(self):
        return {name: node["domain"] for name, node in self.snapshot["nodes"].items() if node["domain"]}

    @property
    def unseen(self):
        return {name: node["unseenSince"] for name, node in self.snapshot["nodes"].items() if "unseenSince" in node}

    @property
    def unplaced(self):
        return self.snapshot["unplaced"]

    @property
    def problems(self):
        return self.snapshot["problems"]

    @property
    def faults(self):
        return [problem["kind"] for problem in self.problems if problem["severity"] == "fault"]

    @property
    def hold(self):
        return next((Hold(one["change"], one["cause"], one["changes"]) for one in self.status["held"]), None)

    @property
    def attention(self):
        """By kind, the first entry."""
        return {entry["kind"]: entry for entry in reversed(self.status["attention"])}

    @property
    def unseen_change(self):
        """The ID that attention gives for accepting the loss of the nodes which are up and unseen."""
        entry = self.attention.get("nodes-unseen", {})
        found = re.search(r"accept (?:change )?([0-9a-f]{6,})", f"{entry.get('message')} {entry.get('command')}")
        return found and found[1]


class Slurm:
    """`nodes`, `down`, `gres` and `partitions` may be changed at any time."""

    def __init__(self):
        self.nodes, self.down, self.gres, self.partitions = None, set(), {}, {}

    async def scontrol(self, *arguments, timeout=None):
        assert arguments[:2] == ("show", "nodes"), arguments
        states = {name: "DOWN" if name in self.down else "IDLE" for name in self.nodes}
        return "".join(
            f"NodeName={name} NodeAddr={name} Gres={self.gres.get(name, 'gpu:8')} State={state} "
            f"Partitions={self.partitions.get(name, '')}\n"
            for name, state in states.items()
        )


class Site(Outside):
    """One installation. Everything but the server itself outlasts `stop`."""

    def __init__(self, folder, patch, tasks, port):
        super().__init__()
        self.folder, self.config_file, self.state_folder = folder, folder / "config.yaml", folder / "state"
        self.state_file, self.history_file = self.state_folder / "state.json", self.state_folder / "state.json.history"
        self.clock, self.disk, self.slurm = Clock(patch), Disk(patch, self.state_folder), Slurm()
        self.provider, self.target = self.providers["scripted"], self.targets["main"]
        self.settings = {}
        self._patch, self._tasks, self._port = patch, tasks, port
        self._life = self._ended = self._crash = None
        self.threads = Threads(patch)
        patch.setattr(slurm, "scontrol", self.slurm.scontrol)
        # No program of this machine may answer in place of a scripted one.
        patch.setenv("PATH", str(folder / "bin"))
        self.install(Scripted, Recorder, Button)

    def install(self, *components):
        """Make plugins' classes known, under their names in lower case."""
        for one in components:
            registry = PROVIDERS if issubclass(one, Provider) else ENGINES if issubclass(one, Engine) else SOURCES
            self._patch.setitem(registry._built_in, one.__name__.lower(), f"{one.__module__}:{one.__name__}")

    def configure(self, **settings):
        """Edit the config file. Keywords are its keys, and `None` removes one. Earlier edits stay."""
        self.settings |= settings
        document = {
            "http": {"host": "127.0.0.1", "port": self._port},
            "stateFile": str(self.state_file),
            "requestAggregationDelay": f"{DELAY * 1000:g}ms",
            "provider": None if self.settings.get("providers") else "scripted",
            "inventory": None if self.slurm.nodes is None else "slurm",
            "sources": [{"kind": "button"}],
            "sinks": [sink()],
        } | self.settings
        draft = self.folder / "config.draft"
        draft.write_text(json.dumps({key: value for key, value in document.items() if value is not None}, indent=1))
        draft.replace(self.config_file)
        self.threads.edited()

    async def start(self, answer=None, *, slurm=None, wait=1, **settings):
        """Start the server, after stopping one that runs. With `slurm`, Slurm lists those nodes."""
        await self.stop()
        self.provider.answer = self.provider.answer if answer is None else answer
        self.slurm.nodes = self.slurm.nodes if slurm is None else list(slurm)
        self.configure(**settings)
        config = load_config(self.config_file)
        life, ended = self._life, self._ended = anyio.CancelScope(), anyio.Event()

        async def live():
            try:
                with life:
                    await serve(config)
            except Exception as crash:
                self._crash = crash
            finally:
                ended.set()

        self._tasks.start_soon(live)
        for tries in range(1000):
            await anyio.sleep(0 if tries < 100 else 0.01)
            with suppress(ConnectionRefusedError), closing(await self._connect()):
                break
        await anyio.sleep(wait)

    restart = start

    async def stop(self):
        """As SIGTERM does."""
        if self._life:
            self._life.cancel()
            await self._ended.wait()
        self._life = self.notify = None
        self._raise_crash()

    async def kill(self):
        """As SIGKILL does: nothing that the server saves on its way out is kept."""
        kept = self.folder / "killed"
        with self.disk.mended():
            shutil.copytree(self.state_folder, kept, ignore=shutil.ignore_patterns("*.lock"))
        await self.stop()
        with self.disk.mended():
            for path in self.state_folder.iterdir():
                if path.suffix != ".lock":
                    path.unlink()
            shutil.copytree(kept, self.state_folder, dirs_exist_ok=True)
        shutil.rmtree(kept)

    async def reload(self, *, wait=3, **settings):
        """Edit the config, and give the server time to notice."""
        self.configure(**settings)
        await anyio.sleep(wait)

    async def rescan(self, answer=None, *, of="scripted"):
        """Have a source report a change, which provider `of` gives as `answer`. Returns the view that follows."""
        await anyio.sleep(1)
        if answer is not None:
            self.providers[of].answer = answer
        runs = (await self.status())["discovery"]["runs"]
        self.notify("changed")
        for _ in range(1000):
            await anyio.sleep(0.5)
            if (status := await self.status())["discovery"]["runs"] > runs:
                return View(status, await self.snapshot())
        raise AssertionError("no discovery ended")

    async def look(self):
        return View(await self.status(), await self.snapshot())

    async def status(self):
        return (await self.get("/v1/status")).json

    async def snapshot(self, **query):
        return (await self.get("/v1/snapshot", **query)).json

    async def history(self, **query):
        return (await self.get("/v1/history", **query)).json["revisions"]

    async def accept(self, change):
        return await self.post("/v1/accept", {"change": change})

    async def freeze(self, duration=None, why=""):
        return await self.post("/v1/freeze", {"why": why} | ({"for": duration} if duration else {}))

    async def thaw(self):
        return await self.post("/v1/thaw")

    async def rollback(self, revision):
        return await self.post("/v1/rollback", {"revision": revision})

    async def generate(self, provider=None, *, creds=None, nodes=(), **engine):
        """Topograph's request, with the parameters of the config's provider and engine. Its text is the ID."""
        body = {"provider": {"params": provider, "creds": creds}, "engine": {"params": engine}}
        body["nodes"] = [{"instances": {name: name for name in nodes}}] if nodes else []
        return await self.post("/v1/generate", body)

    async def poll(self, submitted):
        return await self.get("/v1/topology", uid=submitted.text.strip())

    async def result(self, submitted):
        """The status and text with which a request ends."""
        reply = submitted
        while reply.status == 202 and (reply := await self.poll(submitted)).status == 202:
            await anyio.sleep(0.5)
        return reply.status, reply.text

    async def ask(self, provider=None, **request):
        return await self.result(await self.generate(provider, **request))

    async def get(self, path, **query):
        return await self._call("GET", f"{path}?{urlencode(query)}" if query else path)

    async def post(self, path, body=None):
        return await self._call("POST", path, "" if body is None else json.dumps(body))

    @asynccontextmanager
    async def stream(self, path, headers=None):
        """A list that gains the time and the text of each part of the reply as it comes."""
        parts = []

        async def follow():
            while data := await asyncio.get_running_loop().sock_recv(link, 1 << 20):
                parts.append((anyio.current_time(), data.decode()))

        with closing(await self._send("GET", path, headers=headers)) as link:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(follow)
                yield parts
                tasks.cancel_scope.cancel()

    async def length_of(self, path):
        """How long a reply is, none of which is kept."""
        loop, length = asyncio.get_running_loop(), 0
        loop.calls += 1
        with closing(await self._send("GET", path)) as link:
            while data := await loop.sock_recv(link, 1 << 16):
                length += len(data)
        loop.calls -= 1
        return length

    async def _call(self, method, path, body=""):
        loop, received = asyncio.get_running_loop(), bytearray()
        loop.calls += 1
        try:
            with anyio.fail_after(600), closing(await self._send(method, path, body)) as link:
                while data := await loop.sock_recv(link, 1 << 20):
                    received += data
        finally:
            loop.calls -= 1
            self._raise_crash()
        head, _, text = received.decode().partition("\r\n\r\n")
        return Reply(int(head.split()[1]), text)

    async def _send(self, method, path, body="", headers=None):
        """HTTP/1.0 has no chunks and no reuse, and a client library would bring timers of its own."""
        headers = {"Host": f"127.0.0.1:{self._port}", "Content-Length": len(body), **(headers or {})}
        headers |= {"Content-Type": "application/json"} if body else {}
        lines = [f"{method} {path} HTTP/1.0", *(f"{name}: {value}" for name, value in headers.items()), "", body]
        link = await self._connect()
        await asyncio.get_running_loop().sock_sendall(link, "\r\n".join(lines).encode())
        return link

    async def _connect(self):
        self._raise_crash()
        link = socket.socket()
        try:
            link.connect(("127.0.0.1", self._port))
        except OSError:
            link.close()
            raise
        link.setblocking(False)
        return link

    def _raise_crash(self):
        if crash := self._crash:
            self._crash = None
            raise AssertionError("the server crashed") from crash


@asynccontextmanager
async def open_site(folder):
    """Needs an event loop made with `BACKEND_OPTIONS`."""
    with pytest.MonkeyPatch.context() as patch, socket.socket() as reserved:
        # Bound but not listening, it keeps the port from other tests, also between two lives of the server.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        async with anyio.create_task_group() as tasks:
            site = Site(folder, patch, tasks, reserved.getsockname()[1])
            yield site
            await site.stop()
