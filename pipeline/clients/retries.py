"""The one schedule on which a call to another service is tried again."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio

from pipeline.errors import UpstreamError
from pipeline.supervision import backoff
from pipeline.telemetry.logs import log

T = TypeVar("T")

ATTEMPTS = 5
FIRST_PAUSE = 0.25
# A server that asks for a longer pause is left to the next discovery.
MAX_RETRY_AFTER = 120.0
# A call that timed out has had the time of several.
_TIMEOUT_COUNTS_AS = 3


async def with_retries(
    call: Callable[[], Awaitable[T]], renew: Callable[[], Awaitable[bool]] | None = None, *, attempts: int = ATTEMPTS
) -> T:
    """Wait out outages and throttling. After the first 401, `renew` says whether another try can help."""
    failures = 0
    while True:
        try:
            return await call()
        except UpstreamError as error:
            if error.status == 401 and renew and await renew():
                renew = None
                continue
            if not error.transient or error.retried:
                raise
            failures += _TIMEOUT_COUNTS_AS if error.status == 504 else 1
            pause = max(backoff(failures, first=FIRST_PAUSE), error.retry_after)
            if failures >= attempts or pause > MAX_RETRY_AFTER:
                error.retried = attempts > 1
                raise
            log.debug("a request will be sent again", error=str(error), pause=pause)
        await anyio.sleep(pause)


def retry_after(header: str) -> float:
    """The seconds that a `Retry-After` header asks for. It holds a number or a date; anything else asks for none."""
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        return max(0.0, mktime_tz(date) - time.time() if (date := parsedate_tz(header)) else float(header))
    return 0.0
