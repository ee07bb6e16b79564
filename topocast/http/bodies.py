"""Reads request bodies, within limits that hold for all of them together and count their inflated size."""

import gzip
import io
import zlib

import anyio
from aiohttp import web

from pipeline.errors import InputError, TopocastError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES

# A body up to this size is always read.
SMALL_BYTES = 64 << 10
# Those between the two sizes share this much.
SHARED_BYTES = 64 << 20
# Those over this size are held a few at a time.
LARGE_BYTES = 1 << 20
LARGE_AT_ONCE = 2

_CONTINUE = "100-continue"
_TOO_LARGE = f"the request body is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB"


async def continue_later(request: web.Request) -> None:
    """aiohttp would answer `Expect: 100-continue` before any middleware. `Body` does, once the body is wanted."""


class BodyBudget:
    def __init__(self) -> None:
        self.turns = anyio.Semaphore(LARGE_AT_ONCE)
        self.inflaters = anyio.CapacityLimiter(LARGE_AT_ONCE)
        self.shared_bytes = 0


class Body:
    """One request's body. It counts against the budget until `close`, as it is parsed or passed on until then."""

    def __init__(self, budget: BodyBudget, seconds: float) -> None:
        self._budget, self._seconds = budget, seconds
        self._share, self._has_turn = 0, False
        self._content: bytes | None = None

    async def read(self, request: web.Request) -> bytes:
        if self._content is None:
            encoding = request.headers.get("Content-Encoding", "").strip().lower()
            if encoding in ("br", "zstd"):
                raise InputError(f"a body in {encoding} cannot be read; send it as it is, or with gzip")
            sent = await self._receive(request)
            self._content = await self._inflate(sent, encoding) if encoding in ("gzip", "deflate") and sent else sent
        return self._content

    def close(self) -> None:
        self._content = None
        self._set_share(0)
        if self._has_turn:
            self._budget.turns.release()

    async def _receive(self, request: web.Request) -> bytes:
        if not request.body_exists:
            return b""
        # A body that is sent in chunks may be of any size.
        await self._make_room(request.content_length or MAX_DOCUMENT_BYTES)
        if request.transport and request.version >= (1, 1) and request.headers.get("Expect", "").lower() == _CONTINUE:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            with anyio.fail_after(self._seconds):
                # A request keeps what it has read for as long as its connection is open. This copy of it goes at once.
                return await request.clone(client_max_size=MAX_DOCUMENT_BYTES).read()
        except web.HTTPRequestEntityTooLarge as error:
            raise InputError(_TOO_LARGE, status=413) from error
        except TimeoutError as error:
            raise InputError(f"the request body did not arrive within {self._seconds}s", status=408) from error
        except (ConnectionError, web.RequestPayloadError) as error:
            raise InputError("Unable to read request body") from error

    async def _inflate(self, sent: bytes, encoding: str) -> bytes:
        # Only the size is kept of the first try, so that a body which waits for its turn holds nothing inflated.
        size = await anyio.to_thread.run_sync(
            lambda: len(_inflated(sent, encoding, LARGE_BYTES + 1)), limiter=self._budget.inflaters
        )
        await self._make_room(max(size, len(sent)))
        limit = MAX_DOCUMENT_BYTES if self._has_turn else LARGE_BYTES
        body = await anyio.to_thread.run_sync(_inflated, sent, encoding, limit + 1, limiter=self._budget.inflaters)
        await self._make_room(len(body))
        return body

    async def _make_room(self, size: int) -> None:
        if size > MAX_DOCUMENT_BYTES:
            raise InputError(_TOO_LARGE, status=413)
        if self._has_turn or size <= SMALL_BYTES:
            return None
        if size > LARGE_BYTES:
            with anyio.move_on_after(self._seconds):
                await self._budget.turns.acquire()
                self._has_turn = True
                return self._set_share(0)
        elif self._budget.shared_bytes - self._share + size <= SHARED_BYTES:
            return self._set_share(size)
        raise TopocastError("other large requests are being read; try again shortly", status=429)

    def _set_share(self, size: int) -> None:
        self._budget.shared_bytes += size - self._share
        self._share = size


def _inflated(sent: bytes, encoding: str, limit: int) -> bytes:
    """The first `limit` bytes."""
    try:
        if encoding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(sent)).read(limit)
        # Some clients leave out deflate's header, whose low four bits are 8.
        inflater = zlib.decompressobj(zlib.MAX_WBITS if sent[0] & 0xF == 8 else -zlib.MAX_WBITS)
        if len(body := inflater.decompress(sent, limit)) < limit and not inflater.eof:
            raise EOFError
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the request body is cut short, or is not {encoding} as Content-Encoding says") from error
    return body
