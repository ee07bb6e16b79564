"""Where the state is kept."""

import time
from abc import ABC, abstractmethod
from pathlib import Path

import anyio
from msgspec import Struct

from pipeline.clients.files import Signature, read_if_present, replace_file, signature
from pipeline.errors import TopocastError
from pipeline.supervision import in_thread

MAX_STATE_BYTES = 1 << 30


class Server(Struct, frozen=True):
    url: str
    # The lease that it shares with its replicas, if it has any.
    lease: str
    # What its `/healthz` gives in a header: the lease, or else something that only this process has.
    id: str


class Backend(ABC):
    @abstractmethod
    async def read(self) -> bytes | None: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    async def set_aside(self, data: bytes) -> str:
        """Keep `data`, which cannot be used, where no later write reaches it. Returns where."""

    @abstractmethod
    async def is_gone(self) -> bool:
        """Whether what was last read or written is no longer there."""

    async def claim(self, server: Server) -> bool:
        """Raises if another server uses the state. True if only a write makes the claim hold."""
        return False

    async def watch(self) -> None:  # noqa: B027
        """Runs beside a server, if `is_gone` needs that."""


class FileBackend(Backend):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._left: Signature = ()

    def __str__(self) -> str:
        return str(self.path)

    async def read(self) -> bytes | None:
        self._left = await self._signature()
        try:
            return await read_if_present(self.path, MAX_STATE_BYTES)
        except TopocastError as error:
            # A path below a plain file can hold no state, now or later.
            if error.__cause__ and isinstance(error.__cause__.__cause__, NotADirectoryError):
                return None
            raise

    async def write(self, data: bytes) -> None:
        await replace_file(self.path, data, make_folder=True)
        self._left = await self._signature()

    async def set_aside(self, data: bytes) -> str:
        # A rename needs no room on the disk. It moves the file that a link leads to, and leaves the link.
        real = await anyio.Path(self.path).resolve()
        try:
            aside = await real.rename(real.with_name(f"{real.name}.unreadable-{time.time_ns()}"))
        except OSError as error:
            raise TopocastError(f"{self.path} is damaged, and cannot be set aside: {error.strerror}") from error
        self._left = ()
        return str(aside)

    async def is_gone(self) -> bool:
        return await self._signature() != self._left

    async def _signature(self) -> Signature:
        # Without its time of change, which a new mode or owner moves too.
        return (await in_thread(lambda: signature(self.path)))[:3]
