"""One revision as the history keeps it. Users keep these, so a change needs a new `HISTORY_VERSION`."""

import zlib
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from pipeline.errors import InputError
from pipeline.model.revision import Revision, Snapshot
from pipeline.model.topology import Topology
from pipeline.state.delta import Delta

HISTORY_VERSION = 2
# More time than this between two revisions may be a wrong clock, and must not make all earlier ones expire.
_LONGEST_GAP = 30 * 86400.0

_decode = msgspec.json.Decoder(Delta).decode


def _packed(delta: Delta) -> bytes:
    return zlib.compress(msgspec.json.encode(delta), 3)


class Record(Struct, frozen=True, array_like=True):
    revision: int
    # The revision that its delta starts from. It is the one before, unless a state was lost or could not be saved.
    base: int
    published: float
    cause: str
    trace_id: str
    packed: bytes
    # Seconds since the first revision, on a clock that never goes back and takes no leap.
    elapsed: float
    checksum: int

    @classmethod
    def of(
        cls, previous: Snapshot | None, snapshot: Snapshot, *, is_rollback: bool = False, is_whole: bool = False
    ) -> "Record":
        delta = Delta.between(previous.topology if previous else Topology(), snapshot.topology, is_whole=is_whole)
        packed = _packed(replace(delta, is_rollback=is_rollback))
        base = previous.revision if previous else 0
        return cls(snapshot.revision, base, snapshot.published, snapshot.cause, snapshot.trace_id, packed, 0.0, 0)

    @classmethod
    def checked(cls, row: Sequence[Any]) -> "Record | None":
        """`None` if the row is damaged."""
        try:
            record = msgspec.convert(row, cls)
        except msgspec.ValidationError:
            return None
        return record if record.checksum == record._sum() else None

    def thawed(self) -> "Record":
        return replace(self, packed=_packed(replace(self.delta(), is_rollback=False)))

    def awaiting(self, facets: Collection[str]) -> "Record":
        """For when a provider that it was published without has answered, and changed nothing."""
        delta = self.delta()
        awaited = delta.awaited and tuple(kind for kind in delta.awaited if kind in facets)
        return replace(self, packed=_packed(replace(delta, awaited=awaited)))

    def sealed(self, *, after: "Record | None") -> "Record":
        record = replace(
            self, published=float(self.published), elapsed=after.elapsed_at(self.published) if after else 0.0
        )
        return replace(record, checksum=record._sum())

    def elapsed_at(self, time: float) -> float:
        gap = time - self.published
        return self.elapsed + (gap if 0 < gap <= _LONGEST_GAP else 0.0)

    def _sum(self) -> int:
        return zlib.crc32(msgspec.msgpack.encode(astuple(self)[:-1]))

    def delta(self) -> Delta:
        try:
            return _decode(zlib.decompress(self.packed))
        except (zlib.error, msgspec.DecodeError) as error:
            raise InputError(f"revision {self.revision} is damaged in the history", status=404) from error

    def as_revision(self, delta: Delta | None = None) -> Revision:
        return Revision(self.revision, (delta or self.delta()).changes(), self.published, self.trace_id, self.cause)
