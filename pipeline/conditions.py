"""What needs a person. Whoever finds such a thing raises a condition, and clears it when it is over."""

import math
import time
from collections.abc import Collection, Hashable, Iterator
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

# The most urgent first.
Kind = Literal[
    "frozen",
    "config-refused",
    "config-unknown-key",
    "state-failing",
    "status-failing",
    "held",
    "discovery-failing",
    "discovery-degraded",
    "discovery-slow",
    "source-failing",
    "starting",
    "sink-failing",
    "sink-pending",
    "sink-behind",
    "sink-contested",
    "sink-needs-action",
    "scheduler-stale",
    "scheduler-config",
    "sink-without-target",
    "request-failed",
    "nodes-unseen",
    "nodes-unplaced",
    "cabling-fault",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
# These come with every start and with many changes, and end by themselves. Only their lasting is a warning.
PASSING_KINDS = frozenset({"starting", "sink-behind"})


class Command(Struct, frozen=True):
    """A topocast command, without the options that say which server or config is meant."""

    words: str
    reads_config: bool = False


STATUS = Command("status")
THAW = Command("thaw")
PLAN = Command("plan", reads_config=True)
VALIDATE = Command("validate", reads_config=True)


class Condition(Struct, frozen=True):
    """Times are seconds since the epoch."""

    kind: Kind
    # Tells it from others of its kind, such as a sink's name.
    subject: str
    message: str
    # What to run next.
    command: Command = STATUS
    # If this is not given, it is when the condition was first raised.
    since: float = 0.0
    # It needs nobody until it has lasted this many seconds.
    after: float = 0.0
    # For what has happened once, and has no end of its own.
    until: float = math.inf


class Conditions:
    def __init__(self) -> None:
        self._raised: dict[Hashable, list[Condition]] = {}

    def set(self, owner: Hashable, *conditions: Condition | None) -> None:
        """These take the place of all that `owner` had raised."""
        now, earlier = time.time(), {(one.kind, one.subject): one.since for one in self._raised.pop(owner, ())}
        dated = [
            replace(one, since=one.since or earlier.get((one.kind, one.subject), now)) for one in conditions if one
        ]
        if dated:
            self._raised[owner] = dated

    def clear(self, owner: Hashable) -> None:
        self.set(owner)

    def keep_only(self, owners: Collection[Hashable]) -> None:
        self._raised = {owner: raised for owner, raised in self._raised.items() if owner in owners}

    def __iter__(self) -> Iterator[Condition]:
        now = time.time()
        raised = [one for conditions in self._raised.values() for one in conditions]
        return (one for one in raised if (not one.after or now - one.since >= one.after) and now < one.until)
