"""How requests prove who sends them: fixed headers, or a token that is fetched, kept and renewed."""

import base64
import hashlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Protocol

import anyio
from msgspec import Struct, field

from pipeline.clients import Clients
from pipeline.errors import TopocastError, UpstreamError
from pipeline.mappings import Lru
from pipeline.secrets import protect
from pipeline.telemetry.logs import log

MAX_TOKENS = 256
_DEFAULT_LIFETIME = 3600.0
_RENEW_EARLY = 300.0
_PAUSE_AFTER_FAILURE = 30.0


class Auth(Protocol):
    async def headers(self) -> Mapping[str, str]: ...

    async def refused(self, headers: Mapping[str, str]) -> bool:
        """Hear that `headers` got a 401, and say whether asking again can give others."""


class StaticAuth:
    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = headers

    async def headers(self) -> Mapping[str, str]:
        # At each use, since newer secrets push older ones out of the mask. A server may echo one without its scheme.
        for value in self._headers.values():
            protect(value.split(" ", 1)[-1])
        return self._headers

    async def refused(self, headers: Mapping[str, str]) -> bool:
        return False


def bearer(token: str, scheme: str = "Bearer") -> StaticAuth:
    return StaticAuth({"Authorization": f"{scheme} {token.strip()}"})


def basic(username: str, password: str) -> StaticAuth:
    return bearer(base64.b64encode(f"{username}:{password}".encode(errors="replace")).decode(), "Basic")


class Token(Struct, frozen=True):
    value: str
    # Seconds from now, if the server says.
    lifetime: float | None = None


class _Kept(Struct):
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    value: str = ""
    renew_at: float = -math.inf
    expires_at: float = -math.inf


class Login:
    """A bearer token from `fetch`, kept across discoveries and renewed by one caller at a time.

    Logins with equal `identity` share it, so that must hold all that the token depends on: URL and credentials.
    """

    def __init__(self, clients: Clients, identity: object, fetch: Callable[[], Awaitable[Token]]) -> None:
        self._clients, self._fetch = clients, fetch
        self._key = hashlib.sha256(ascii(identity).encode()).digest()

    async def headers(self) -> Mapping[str, str]:
        kept = await self._kept()
        async with kept.lock:
            if anyio.current_time() >= kept.renew_at:
                await self._renew(kept)
            return await bearer(kept.value).headers()

    async def refused(self, headers: Mapping[str, str]) -> bool:
        kept = await self._kept()
        # Another request may have renewed it meanwhile.
        if headers == await bearer(kept.value).headers():
            kept.renew_at = kept.expires_at = -math.inf
        return True

    async def _renew(self, kept: _Kept) -> None:
        try:
            token = await self._fetch()
            if not token.value.strip():
                raise UpstreamError("the login succeeded, but its reply holds no token", transient=False)
        except TopocastError as error:
            if anyio.current_time() >= kept.expires_at:
                raise
            log.warning("a token could not be renewed, and is used until it expires", error=str(error))
            kept.renew_at = min(anyio.current_time() + _PAUSE_AFTER_FAILURE, kept.expires_at)
            return
        lifetime = _DEFAULT_LIFETIME if token.lifetime is None else token.lifetime
        kept.value, kept.expires_at = token.value, anyio.current_time() + lifetime
        kept.renew_at = kept.expires_at - min(_RENEW_EARLY, lifetime / 2)

    async def _kept(self) -> _Kept:
        tokens = await self._clients.shared(_open_tokens)
        tokens[self._key] = kept = tokens.get(self._key) or _Kept()
        return kept


@asynccontextmanager
async def _open_tokens(clients: Clients) -> AsyncIterator[Lru[bytes, _Kept]]:
    yield Lru(MAX_TOKENS)
