"""Tells the operator what is wrong with the state or the history."""

import time

from pipeline.conditions import Condition, Conditions
from pipeline.errors import Failure
from pipeline.telemetry.logs import log

# Nothing brings back what is lost, so it is told for long enough to be seen and to set off an alert.
LOSS_SHOWN_SECONDS = 3600.0


class Trouble:
    def __init__(self, subject: str) -> None:
        self.conditions = Conditions()
        # Set for as long as it cannot be read or saved.
        self.error: str | None = None
        self._subject = subject

    def failing(self, effect: str, failure: Failure | None) -> None:
        error = failure.message if failure else None
        if error and error != self.error:
            log.warning(effect, error=error)
        self.error = error
        self.conditions.set("error", Condition("state-failing", self._subject, f"{effect}: {error}") if error else None)

    def lost(self, message: str, *, seconds: float = LOSS_SHOWN_SECONDS) -> None:
        log.warning(message)
        now = time.time()
        self.conditions.set(seconds, Condition("state-failing", self._subject, message, since=now, until=now + seconds))
