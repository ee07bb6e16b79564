"""The one list of what needs a person. The command, the page, the metric and Kubernetes all show it."""

from msgspec import Struct


class Attention(Struct, frozen=True):
    kind: str
    message: str
    # Seconds since the epoch.
    since: float
    # What to run next. `--server URL` stands for the address by which the reader reaches the server.
    command: str = ""
