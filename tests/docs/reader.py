"""Follows a page of the manual as its reader would, in a folder that stands for the reader's machine."""

import os
import re
import shlex
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial

import yaml

from tests.rig.processes import Daemon
from tests.support.manual import commands, configs, run_command
from tests.support.program import ROOT, Server, eventually, free_port, save

# The commands that a test cannot run as they are typed, and what is tested in their place.
NOT_RUN = {
    r"scripts/(test|bench)": "they would run the tests again; in CI, tests/bench runs every row at its smallest",
    r"docker |scripts/package|sudo apt |uv ": "tests/shipping builds, installs and runs the image, packages and wheel",
    r"sudoedit |(sudo )?systemctl ": "they need a terminal or systemd; the server is started directly",
    r"kind |kubectl apply -f \"https:": "they need Docker or the internet; a real API server stands in",
    r"kubectl .*port-forward": "it needs a kubelet",
}

# The real program, whose default config is the one in the reader's folder.
_TOPOCAST = """#!{python}
import pathlib, topocast.config.loading, topocast.cli
topocast.config.loading.DEFAULT_PATHS = (pathlib.Path({config!r}),)
topocast.cli.main()
"""


class Reader:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.waiting = [step for step in commands(page) if not any(re.match(rule, step[0]) for rule in NOT_RUN)]
        self.port = free_port()
        self.config_path = folder / "etc/topocast/config.yaml"
        # Replaced in commands, their output and configs.
        self.replacements = {"/etc/": f"{folder}/etc/", "49021": str(self.port), "scripts/topocast": "topocast"}
        self.replacements |= {place: f"{folder}{place}" for place in ("/var/lib/topocast", "/srv/ansible")}
        # No pod runs in a test's cluster, so Helm would wait for its hook for ever.
        self.replacements |= {
            f"helm {verb} ": f"helm {verb} --no-hooks " for verb in ("install", "upgrade", "uninstall")
        }
        self._daemons = []
        # Still false after a test that was skipped.
        self.has_begun = False
        for name in ("etc/topocast", "etc/slurm", "bin"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        program = _TOPOCAST.format(python=sys.executable, config=str(self.config_path))
        self.save("bin/topocast", program).chmod(0o755)
        (folder / "config").symlink_to(ROOT / "config")

    def localised(self, text):
        for old, new in self.replacements.items():
            text = text.replace(old, new)
        return text

    def save(self, name, content):
        return save(self.folder / name, content)

    def page_config(self, number=0):
        return yaml.safe_load(self.localised(configs(self.page)[number]))

    def configure(self, config, name="etc/topocast/config.yaml"):
        """Save a config, with a free port on loopback and a short timer."""
        local = {"http": {"host": "127.0.0.1", "port": self.port}, "requestAggregationDelay": "100ms"}
        return self.save(name, yaml.safe_dump(config | local))

    def start(self, command, port):
        self.has_begun = True
        environment = os.environ | {"PATH": f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        self._daemons.append(daemon := Daemon(["env", *shlex.split(command)], self.folder, environment))
        eventually(lambda: daemon.require_running() or not socket.create_connection(("127.0.0.1", port)).close())

    def serve(self, command="topocast serve"):
        """Start the server, and return a client of it."""
        self.start(command, self.port)
        return Server(self.folder, {"http": {"port": self.port}}, name="unused")

    def run(self, until=None):
        """Run the page's commands, up to the first that contains `until`. Returns all that they printed."""
        printed = ""
        while self.waiting and not (until and until in self.waiting[0][0]):
            command, expected = self.waiting.pop(0)
            if expected and "topocast status" in command:
                # A reader asks again until the server has caught up.
                printed += eventually(partial(self.type, command, expected), timeout=120, interval=0.5)
            else:
                printed += self.type(command, expected)
        return printed

    def type(self, command, expected=None):
        self.has_begun = True
        return run_command(
            self.localised(command), expected and self.localised(expected), self.folder, self.folder / "bin"
        )

    def take(self):
        """The next command, for one that does not end by itself."""
        return self.localised(self.waiting.pop(0)[0].split("  #")[0])

    @property
    def log(self):
        return self._daemons[-1].log_path.read_text()

    def stop(self):
        """Stop all that was started."""
        while self._daemons:
            daemon = self._daemons.pop()
            # As systemd or a kubelet would, so that it gives its lease up.
            daemon.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                daemon.process.wait(30)
            daemon.stop()
            print(daemon.log_path.read_text()[-4000:])
