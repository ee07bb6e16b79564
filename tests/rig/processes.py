"""Servers that end with the process that started them, even if that one is killed."""

import subprocess
from pathlib import Path


def on_exit(*command):
    """Run `command` once this process is gone, unless the result is dismissed first."""
    # However we end, the pipe closes and `read` returns.
    script = ["sh", "-c", 'read -r _; exec "$@"', "sh", *map(str, command)]
    return subprocess.Popen(script, stdin=subprocess.PIPE, start_new_session=True)


def dismiss(watcher):
    watcher.kill()
    watcher.communicate()


class Daemon:
    def __init__(self, command, folder, env=None):
        self.log_path = folder / f"{Path(command[0]).name}.log"
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*map(str, command)], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env or {}
            )
        self._watcher = on_exit("sh", "-c", f"kill -9 {self.process.pid} 2>/dev/null")

    @property
    def running(self):
        return self.process.poll() is None

    def require_running(self):
        if not self.running:
            raise RuntimeError(f"{self.process.args[0]} ended:\n{self.log_path.read_text()[-3000:]}")

    def stop(self):
        dismiss(self._watcher)
        self.process.kill()
        self.process.wait()
