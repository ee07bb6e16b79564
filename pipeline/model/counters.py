"""One reading of the error counters of a fabric's ports."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta, Struct

# The counters that blame the link itself, each with the value at which it stops. Others count congestion, or damage
# that a packet took further upstream.
CEILINGS = {
    "SymbolErrorCounter": 65535,
    "LinkErrorRecoveryCounter": 255,
    "LinkDownedCounter": 255,
    "PortRcvErrors": 65535,
    "LocalLinkIntegrityErrors": 15,
    "ExcessiveBufferOverrunErrors": 15,
}
# The kind of the note which says why there is no reading.
UNREAD = "counters-unread"


class PortErrors(Struct, frozen=True, gc=False):
    # In 16 hex digits: a switch's own, or that of an adapter's port.
    guid: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$")]
    port: int
    description: str
    counts: Mapping[str, int]


class Counters(Struct, frozen=True):
    ports: Sequence[PortErrors] = ()
    # Whether every port answered, so that one which is not listed has no errors.
    is_whole: bool = True
