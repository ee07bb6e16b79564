"""What is wrong or unusual about the wiring or the config."""

from typing import Literal

from msgspec import Struct

# A number on InfiniBand, an interface's name on Ethernet, and `None` if it is not known.
Port = int | str | None
Severity = Literal["fault", "note"]
# A plugin may add others.
KINDS = (
    *("slow-link", "link-errors", "swapped-rails", "doubled-rail", "miscabled", "missing-rail", "missing-leaf"),
    *("missing-uplink", "thin-uplink", "miscabled-uplink", "unnamed-adapter", "node-on-spine", "second-fabric-only"),
    *("ambiguous-name", "separate-fabrics", "missing-switch", "missing-cable", "flapping-link"),
    *("no-nvlink", "split-domain", "nvlink-unhealthy", "short-domain"),
    *("plan-wrong", "plan-missing", "plan-extra", "bad-plan", "counters-unread"),
    *("conflicting-path", "listed-twice", "bad-record", "unused-option", "unused-override"),
)


class End(Struct, frozen=True, gc=False, omit_defaults=True):
    """One end of a cable. `device` is a host's or switch's name, or the GUID of an adapter that carries no name."""

    device: str
    adapter: str | None
    port: Port
    # The rack and height, if a cabling plan gives them.
    location: str = ""

    def __str__(self) -> str:
        port = f"port {self.port}" if isinstance(self.port, int) else self.port
        # Nearly all adapters have only one port.
        return " ".join(filter(None, (self.device, self.adapter, None if self.adapter and self.port == 1 else port)))


class Cable(Struct, frozen=True, gc=False):
    """The host's or the lower switch's end comes first. A cable that is missing has no `rate`."""

    ends: tuple[End, End]
    rate: str | None = None
    # Whether it was found, is in the plan and was not found, or is missing by comparison or memory.
    state: Literal["found", "planned", "missing"] | None = None

    def __str__(self) -> str:
        return " to ".join(filter(None, map(str, self.ends)))


class ErrorCount(Struct, frozen=True, gc=False):
    """How much one counter at one end of a cable grew between two readings. `at` is the time of the later one."""

    at: float
    counter: str
    device: str
    grew: int
    total: int


class Problem(Struct, frozen=True, rename="camel"):
    """The message names the hosts or switches and what to check. A fault is to be fixed; a note is only to be known."""

    kind: str
    message: str
    nodes: tuple[str, ...] = ()
    switches: tuple[str, ...] = ()
    severity: Severity = "fault"
    cables: tuple[Cable, ...] = ()
    # When a running server first found it, in seconds since the epoch.
    since: float | None = None
    # Whether it is on another fabric than the compute fabric, such as one for storage.
    other_fabric: bool = False
    # What the plan has in place of `cables`.
    planned: tuple[Cable, ...] = ()
    # The last rises of its cable's error counters since the server started, oldest first.
    errors: tuple[ErrorCount, ...] = ()
