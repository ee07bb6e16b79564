"""What is wrong or unusual about the wiring or the config."""

from typing import Literal

from msgspec import Struct


class Problem(Struct, frozen=True):
    """The message names the hosts or switches and what to check. A fault is to be fixed; a note is only to be known."""

    kind: str
    message: str
    nodes: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()
    severity: Literal["fault", "note"] = "fault"
