"""The one list of what needs a person. The command, the page, the metric and Kubernetes all show it."""

from msgspec import Struct
from msgspec.structs import replace

# Ends each command that talks to the server, until `reaching` puts the reader's own options in its place.
SERVER = "--server URL"

KINDS = (
    "cabling-fault",
    "config-refused",
    "config-unknown-key",
    "discovery-degraded",
    "discovery-failing",
    "discovery-slow",
    "frozen",
    "held",
    "history-failing",
    "nodes-unplaced",
    "nodes-unseen",
    "request-failed",
    "sink-behind",
    "sink-contested",
    "sink-failing",
    "sink-needs-action",
    "sink-pending",
    "sink-without-target",
    "source-failing",
    "starting",
    "state-failing",
    "status-failing",
)
# These come with every start and with many changes, and end by themselves. Only their lasting is a warning.
PASSING_KINDS = frozenset({"starting", "sink-behind"})


class Attention(Struct, frozen=True):
    """What is wrong, since when in seconds since the epoch, and the command to run next."""

    kind: str
    message: str
    since: float
    command: str = ""

    def reaching(self, options: str) -> "Attention":
        """With `options` in place of the command's own `--server` and all that follows it."""
        command, has_server, _ = self.command.partition(" --server ")
        return replace(self, command=f"{command} {options}".strip()) if has_server else self
