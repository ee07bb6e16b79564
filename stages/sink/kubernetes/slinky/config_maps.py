"""Slinky's ConfigMap, trouble with which a job reports as 500, as in Topograph."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.errors import TopocastError
from stages.sink.kubernetes.objects import Objects, Wanted


class ConfigMaps(Objects):
    async def live(self) -> Mapping[str, KubeObject]:
        with _reported_as_500():
            return await super().live()

    async def write(self, wanted: Wanted, live: KubeObject | None) -> None:
        with _reported_as_500():
            await super().write(wanted, live)


@contextmanager
def _reported_as_500() -> Iterator[None]:
    try:
        yield
    except TopocastError as error:
        if error.status == 502:
            error.status = 500
        raise
