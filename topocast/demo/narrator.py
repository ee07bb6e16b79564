"""Says what the pipeline and each sink did, from the status board and the files themselves."""

import json
from pathlib import Path

from rich.console import Console
from rich.text import Text

from pipeline.runtime.status import Board
from pipeline.text import counted
from topocast.demo.cluster import OUTPUTS

_SHOWN_LINES = 8


class Narrator:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._console = Console(soft_wrap=True)
        self._lines: dict[str, list[str]] = {}
        self._revision = 0

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(text, style))

    def tell(self, board: Board, url: str) -> None:
        if error := board.discovery.error:
            self.say("  " + error.replace("--server URL", f"--server {url}"), "yellow")
        elif board.snapshot and board.revision != self._revision:
            self.say(f"  revision {board.revision}: {board.snapshot.changes}")
            for move in board.snapshot.changes.moved:
                self.say(f"    {move}")
        else:
            self.say(f"  no change, so still revision {board.revision}")
        self._revision = board.revision
        for name, health in board.sinks.items():
            if health.state == "failing":
                self.say(f"  sink {name} is failing, and holds up nobody: {health.error}", "red")
            else:
                self._tell_of_file(name)

    def _tell_of_file(self, sink: str) -> None:
        text = (self._folder / OUTPUTS[sink]).read_text()
        if sink == "graph":
            lines = [f"{entry['id']}: {' '.join(entry['network_layers'])}" for entry in json.loads(text)["instances"]]
        else:
            lines = [line for line in text.splitlines() if line and not line.startswith("#")]
        old, self._lines[sink] = self._lines.get(sink, []), lines
        if old == lines:
            self.say(f"  sink {sink} wrote nothing", "dim")
            return
        self.say(f"  sink {sink} wrote {OUTPUTS[sink]}", "cyan")
        changed = [(f"- {line}", "red") for line in old if line not in lines]
        changed += [(f"+ {line}", "green") for line in lines if line not in old]
        shown = changed if len(changed) <= _SHOWN_LINES else changed[:2]
        for line, style in shown:
            self.say(f"    {line}", style)
        if shown is not changed:
            self.say(f"    and {counted(len(changed) - len(shown), 'more line')}", "dim")
