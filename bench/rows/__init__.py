"""Each row is an async function from a size and an empty folder to its figures."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from bench.figures import Figure
from bench.rows import (
    apiserver,
    callers,
    commands,
    growth,
    history,
    page,
    placement,
    probes,
    rest,
    scaling,
    soak,
    tracing,
)
from bench.sizes import Size

ROWS: dict[str, Callable[[Size, Path], Awaitable[list[Figure]]]] = {
    "capture": commands.capture,
    "check": commands.check,
    "model": commands.model,
    "startup": commands.startup,
    "label": apiserver.label,
    "change": apiserver.change,
    "growth": growth.measure,
    "rest": rest.measure,
    "scaling": scaling.measure,
    "probes": probes.measure,
    "callers": callers.measure,
    "tracing": tracing.measure,
    "history": history.measure,
    "placement": placement.measure,
    "page": page.measure,
    "soak": soak.measure,
}
ONLY_WHEN_NAMED = {"soak"}
