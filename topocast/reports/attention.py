"""The one list of what needs a person. The command, the page, the metric and Kubernetes all show it."""

from shlex import quote
from typing import TYPE_CHECKING

from msgspec import Struct

from pipeline.conditions import PLAN, Condition

if TYPE_CHECKING:
    from topocast.config.loading import Config


class Attention(Struct, frozen=True, rename="camel"):
    """What is wrong, since when in seconds since the epoch, and the command to run next."""

    kind: str
    message: str
    since: float
    command: str = ""
    # Tells it from others of its kind, such as a sink's name.
    subject: str = ""
    # Whether the command works from the server's config, and not by asking the server.
    reads_config: bool = False

    @classmethod
    def of(cls, condition: Condition, config: "Config", options: str) -> "Attention":
        """`options` is how the reader's commands reach the server."""
        command = condition.command
        # With no sinks there is nothing to plan, and `show` discovers just the same.
        words = "show" if command == PLAN and not config.settings.sinks else command.words
        options = f"-c {quote(str(config.path.absolute()))}" if command.reads_config else options
        line = f"topocast {words} {options}".strip()
        return cls(condition.kind, condition.message, condition.since, line, condition.subject, command.reads_config)
