"""Fixtures that any test may use."""

import os
import sys

import pytest

from tests.support.program import Server


@pytest.fixture
def serve(tmp_path):
    """`serve(config, env=...)` starts the program. Its log is shown if the test fails."""
    servers = []

    def start(config, env=None, name="config"):
        servers.append(Server(tmp_path, config, env, name))
        return servers[-1].start()

    yield start
    for server in servers:
        if server.process:
            server.stop()
            print(server.log[-8000:])


@pytest.fixture
def fake_command(tmp_path, monkeypatch):
    """`fake_command(name, script)` puts a shell script on PATH, or a Python one with `python=True`."""
    folder = tmp_path / "bin"
    folder.mkdir(exist_ok=True)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, script, python=False):
        draft = folder / f".{name}"
        draft.write_text(f"#!{sys.executable if python else '/bin/sh'}\n{script}\n")
        draft.chmod(0o755)
        return draft.replace(folder / name)

    return install
