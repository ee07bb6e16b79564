"""Says what the pipeline and each sink did, from the status board and the files themselves."""

import json
import os
import signal
import sys
from pathlib import Path

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from pipeline.model.changes import place_of
from pipeline.model.hostlist import compress
from pipeline.model.pools import grouped
from pipeline.model.topology import Node
from pipeline.text import counted
from topocast.demo.cluster import OUTPUTS
from topocast.service.service import Service

_SHOWN_LINES = 8


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The reader has gone, as `head` does, so stop the server in good order."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        signal.raise_signal(signal.SIGTERM)


class Narrator:
    def __init__(self, folder: Path, service: Service, url: str) -> None:
        self._folder, self._service, self._url = folder, service, url
        self._console = _Console(soft_wrap=True)
        self._lines: dict[str, list[str]] = {}
        self._revision = 0

    def say(self, text: str, style: str = "") -> None:
        self._console.print(Text(text, style))

    def tell(self) -> None:
        board = self._service.board
        is_new = board.revision != self._revision
        if board.snapshot and is_new:
            self.say(f"  revision {board.revision}: {board.snapshot.changes}")
            moves = board.snapshot.changes.moved
            for way, nodes in grouped(
                (m.node, f"{self._place(m.before)} -> {self._place(m.after)}") for m in moves
            ).items():
                self.say(f"    {compress(nodes)}: {way}")
        else:
            self.say(f"  revision {board.revision} stays, and no sink writes")
        self._revision = board.revision
        for name, health in board.sinks.items():
            if health.state != "failing":
                self._tell_of_file(name)
        attention = self._service.attention(f"--server {self._url}")
        for entry in attention:
            self.say(f"  needs attention: {entry.message}", "yellow")
            self.say(f"    {entry.command}", "dim")
        if not attention:
            self.say("  all is well", "green")

    def _place(self, node: Node) -> str:
        names = self._service.board.topology.descriptions
        return place_of(replace(node, path=tuple(names.get(switch, switch) for switch in node.path[:1])))

    def _tell_of_file(self, sink: str) -> None:
        text = (self._folder / OUTPUTS[sink]).read_text()
        if sink == "graph":
            lines = [f"{entry['id']}: {' '.join(entry['network_layers'])}" for entry in json.loads(text)["instances"]]
        else:
            lines = [line for line in text.splitlines() if line and not line.startswith("#")]
        old, self._lines[sink] = self._lines.get(sink, []), lines
        if old == lines:
            return
        self.say(f"  sink {sink} wrote {OUTPUTS[sink]}", "cyan")
        changed = [(f"- {line}", "red") for line in old if line not in lines]
        changed += [(f"+ {line}", "green") for line in lines if line not in old]
        shown = changed if len(changed) <= _SHOWN_LINES else changed[:2]
        for line, style in shown:
            self.say(f"    {line}", style)
        if shown is not changed:
            self.say(f"    and {counted(len(changed) - len(shown), 'more line')}", "dim")
