"""Drives the installed program as a user would."""

import fcntl
import gc
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from functools import cache
from pathlib import Path

import yaml

TOPOCAST = str(Path(sys.executable).parent / "topocast")
DATA = Path(__file__).parents[1] / "data"
ROOT = Path(__file__).parents[2]
_ports = iter(range(20_000, 32_000))


def topocast(*arguments, stdin=None, env=None, cwd=None, timeout=120):
    """Run a command to its end. Its stdout and stderr are text, with line ends untouched."""
    done = subprocess.run(
        [TOPOCAST, *map(str, arguments)],
        input=stdin.encode() if isinstance(stdin, str) else stdin or b"",
        capture_output=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=timeout,
        check=False,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def in_process(*arguments):
    """Like `topocast`, without the cost of a start. For tables of cases that need no process and no stdin."""
    from click.testing import CliRunner

    from topocast.cli import cli

    try:
        result = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
    finally:
        # The commands set the collector up for a process that is about to end.
        gc.unfreeze()
        gc.enable()
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout_bytes.decode(), result.stderr)


def eventually(check, timeout=45, interval=0.05):
    """The first true value of `check()`. A failed assertion or a missing file counts as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        late = time.monotonic() > deadline
        try:
            if value := check():
                return value
        except (AssertionError, OSError, KeyError):
            if late:
                raise
        assert not late, f"still {value!r} after {timeout} s"
        time.sleep(interval)


def free_port():
    """A port that stays free while its server starts or restarts.

    The kernel gives none below 32768 to a client or to `bind(0)`, and a lock keeps other test processes off it.
    """
    for port in _ports:
        with suppress(OSError), socket.socket() as probe:
            fcntl.lockf(_port_locks(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no port is free")


@cache
def _port_locks():
    """A file with one byte for each port. Its locks last as long as this process."""
    return os.open(Path(tempfile.gettempdir(), f"topocast-test-ports-{os.getuid()}"), os.O_RDWR | os.O_CREAT, 0o600)


def save(path, content):
    """Replace a file in one step, so that a watcher never reads half of it."""
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content if isinstance(content, bytes) else content.encode())
    draft.replace(path)
    return path


class Server:
    """`topocast serve` on a loopback port, with a short timer unless the config says otherwise."""

    def __init__(self, folder, config, env=None, name="config"):
        self.port = config.get("http", {}).get("port") or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.config_path, self.log_path = folder / f"{name}.yaml", folder / f"{name}.log"
        self.env, self.process = env or {}, None
        self.configure(config)

    def configure(self, config):
        http = {"host": "127.0.0.1", "port": self.port} | config.get("http", {})
        save(
            self.config_path,
            yaml.dump({"requestAggregationDelay": "100ms"} | config | {"http": http}, Dumper=yaml.CSafeDumper),
        )

    def start(self, command=None):
        with self.log_path.open("ab") as log:
            command = command or [TOPOCAST, "serve", "-c", self.config_path]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env)
        eventually(
            lambda: (
                self.process.poll() is not None or socket.create_connection(("127.0.0.1", self.port)).close() is None
            )
        )
        assert self.process.poll() is None, self.log
        return self

    def command_after(self, python):
        """A command for `start` that first runs some Python in the server's own process."""
        return [sys.executable, "-c", f"{python}\nfrom topocast.cli import main\nmain()", "-c", self.config_path]

    def stop(self):
        """SIGTERM. Returns the exit code."""
        self.process.terminate()
        try:
            return self.process.wait(15)
        finally:
            self.process.kill()

    @property
    def log(self):
        return self.log_path.read_text()

    def call(self, path, body=None, method=None, headers=None):
        """The status and text of a reply. A body makes it a POST."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers or {}, method=method)
        try:
            with urllib.request.urlopen(request, timeout=60) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    def status(self):
        code, text = self.call("/v1/status")
        assert code == 200, text
        return json.loads(text)

    def settled(self, revision=1):
        """The status, once every sink holds the newest revision and that is at least `revision`."""

        def check():
            status = self.status()
            assert status["revision"] >= revision, status
            assert all(s["state"] == "ok" and s["revision"] == status["revision"] for s in status["sinks"].values()), (
                status
            )
            return status

        return eventually(check)

    def generate(self, body, timeout=60):
        """Submit a request and wait for its job. Returns the status and text."""
        code, uid = self.call("/v1/generate", body)
        if code != 202:
            return code, uid
        return eventually(lambda: (reply := self.call(f"/v1/topology?uid={uid}"))[0] != 202 and reply, timeout)
