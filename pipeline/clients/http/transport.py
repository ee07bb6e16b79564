"""One exchange with a server, on the process's one connection pool."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.access import InputFile
from pipeline.clients.http.urls import is_loopback
from pipeline.errors import InputError, UpstreamError
from pipeline.formats.encoding import decode_text

if TYPE_CHECKING:
    import ssl

    import aiohttp

_MAX_CA_BYTES = 4 << 20
_MAX_CONNECTIONS_PER_HOST = 16


class Tls(Struct, frozen=True):
    """With no `ca_file`, the system's authorities are trusted, or those in `SSL_CERT_FILE`."""

    ca_file: InputFile | None = None
    verify: bool = True


class Request(Struct, frozen=True):
    method: str
    url: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes | None


class Reply(Struct, frozen=True):
    status: int
    # Names are in lower case.
    headers: Mapping[str, str]
    body: bytes


async def exchange(clients: Clients, request: Request, *, tls: Tls, proxy: bool, max_bytes: int) -> Reply:
    """Raises `UpstreamError` with a few words on the cause, transient if another try could succeed."""
    import aiohttp

    session = await clients.shared(_open_session)
    try:
        async with session.request(
            request.method,
            request.url,
            params=request.query,
            headers=request.headers,
            data=request.body,
            ssl=await _trust(tls) if urlsplit(request.url).scheme == "https" else True,
            proxy=proxy_for(request.url) if proxy else None,
            allow_redirects=False,
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > max_bytes:
                    raise UpstreamError(f"the reply is longer than {max_bytes:,} bytes", transient=False)
            return Reply(response.status, {key.lower(): text for key, text in response.headers.items()}, bytes(body))
    except aiohttp.ClientConnectorCertificateError as error:
        cause = getattr(error.certificate_error, "verify_message", "") or error.certificate_error
        raise UpstreamError(
            f"its TLS certificate is not trusted ({cause}); name its authority in caFile or SSL_CERT_FILE",
            transient=False,
        ) from error
    except aiohttp.ClientSSLError as error:
        raise UpstreamError(f"TLS failed ({error.os_error}); does it speak HTTPS?", transient=False) from error
    except aiohttp.ClientResponseError as error:
        # Its own text holds the whole URL, and a proxy's password with it.
        culprit = f"the proxy answered {error.status}" if isinstance(error, aiohttp.ClientHttpProxyError) else ""
        raise UpstreamError(culprit or "the reply is not HTTP") from None
    except aiohttp.ClientPayloadError as error:
        raise UpstreamError("the reply broke off") from error
    except ValueError:
        raise InputError("the URL, the proxy, a header or a credential holds a character that HTTP forbids") from None
    except aiohttp.ClientConnectorError as error:
        raise UpstreamError(f"cannot connect to {error.host}:{error.port} ({error.strerror})") from error
    except (aiohttp.ClientError, OSError) as error:
        raise UpstreamError(f"the connection failed ({type(error).__name__})") from error


@asynccontextmanager
async def _open_session(clients: Clients) -> AsyncIterator["aiohttp.ClientSession"]:
    import aiohttp

    # Callers with different credentials share it, so it keeps no cookies and, without `trust_env`, reads no .netrc.
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=_MAX_CONNECTIONS_PER_HOST),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": "topocast"},
        timeout=aiohttp.ClientTimeout(),
    )
    try:
        yield session
    finally:
        with anyio.move_on_after(2, shield=True):
            await session.close()


def proxy_for(url: str) -> str | None:
    """By `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, and never for loopback."""
    from urllib.request import getproxies

    if not (proxy := getproxies().get(urlsplit(url).scheme)) or is_loopback(url):
        return None
    # The standard library does not know that NO_PROXY may hold networks, such as 10.0.0.0/8.
    from requests.utils import should_bypass_proxies

    if should_bypass_proxies(url, no_proxy=None):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def _trust(tls: Tls) -> "ssl.SSLContext | bool":
    if not tls.verify:
        return False
    if not tls.ca_file:
        return _system_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    # Read each time, so that a renewed file needs no restart.
    return _context_of(await tls.ca_file.read(_MAX_CA_BYTES), tls.ca_file.name)


@lru_cache(maxsize=1)
def _system_context(*variables: str | None) -> "ssl.SSLContext":
    import ssl

    return ssl.create_default_context()


@lru_cache(maxsize=16)
def _context_of(content: bytes, name: str) -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=decode_text(content, name).encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError) as error:
        raise InputError(f"{name} holds no PEM certificate; give caFile the authority's certificate") from error
    return context
