"""Prometheus metrics that any module can declare, and that record nothing unless a server exposes them."""

from collections.abc import Sequence
from typing import Any, Literal

MAX_SERIES = 2_000

_exposed = False


def expose() -> None:
    global _exposed
    _exposed = True


class Metric:
    """Label values are given by position. Series beyond `MAX_SERIES` are dropped."""

    def __init__(
        self,
        kind: Literal["Counter", "Gauge", "Histogram", "Summary"],
        name: str,
        documentation: str,
        labels: Sequence[str] = (),
        buckets: Sequence[float] | None = None,
    ) -> None:
        self.kind, self.declared = kind, (name, documentation, labels)
        self._options = {"buckets": buckets} if buckets else {}
        self._family: Any = None
        self._series: dict[tuple[str, ...], Any] = {}

    def record(self, value: float, *labels: str) -> None:
        """Add to a counter, set a gauge, or observe in a histogram or summary."""
        if not _exposed:
            return
        if labels not in self._series:
            if len(self._series) >= MAX_SERIES:
                return
            import prometheus_client

            self._family = self._family or getattr(prometheus_client, self.kind)(*self.declared, **self._options)
            self._series[labels] = self._family.labels(*labels) if labels else self._family
        method = {"Counter": "inc", "Gauge": "set"}.get(self.kind, "observe")
        getattr(self._series[labels], method)(value)

    def clear(self) -> None:
        """Forget every labelled series, for gauges about things that go away."""
        if self._family:
            self._family.clear()
        self._series.clear()
