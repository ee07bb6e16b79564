"""Requests to one service: retried briefly, with errors that an operator can act on."""

from collections.abc import Mapping
from typing import Any, TypedDict, TypeVar, Unpack
from urllib.parse import urlencode

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.http.auth import Auth, StaticAuth
from pipeline.clients.http.echo import said
from pipeline.clients.http.entries import BadRecords
from pipeline.clients.http.transport import Reply, Request, Tls, exchange
from pipeline.clients.http.urls import joined, shown
from pipeline.clients.retries import ATTEMPTS, MAX_RETRY_AFTER, retry_after, with_retries
from pipeline.errors import TRANSIENT_STATUSES, UpstreamError
from pipeline.formats.duration import format_duration
from pipeline.telemetry.tracing import child_span
from pipeline.text import one_line

T = TypeVar("T")

MAX_REPLY_BYTES = 64 << 20
_ADVICE = {401: "check the credentials", 403: "check what the credentials may read", 404: "check the URL"}
_EXPLAINING_KEYS = ("error", "errors", "code", "message", "error_description", "reason", "detail", "details")


class HttpError(UpstreamError):
    """The server answered, and refused."""

    reply: Reply


class Options(TypedDict, total=False):
    # Keys whose value is `None` or empty are left out.
    query: Mapping[str, str | int | None]
    headers: Mapping[str, str]
    json: object
    form: Mapping[str, str]


class Api(Struct, frozen=True):
    """Every request may be sent more than once, so it must change nothing."""

    clients: Clients
    # What messages call it.
    service: str
    url: str
    auth: Auth = StaticAuth({})
    tls: Tls = Tls()
    headers: Mapping[str, str] = {}
    # For one try, to the reply's last byte.
    timeout: float = 30.0
    attempts: int = ATTEMPTS
    max_bytes: int = MAX_REPLY_BYTES
    # The server's statuses that a job reports in place of 502, besides 401 and 403.
    passed: range = range(0)
    # Whether HTTPS_PROXY and its kin apply.
    proxy: bool = True

    def using(self, auth: Auth) -> "Api":
        return replace(self, auth=auth)

    async def get(self, path: str, shape: type[T], bad: BadRecords | None = None, **options: Unpack[Options]) -> T:
        return self.decode(await self.send("GET", path, **options), shape, path, bad)

    async def post(self, path: str, shape: type[T], bad: BadRecords | None = None, **options: Unpack[Options]) -> T:
        return self.decode(await self.send("POST", path, **options), shape, path, bad)

    def decode(self, reply: Reply, shape: type[T], path: str = "", bad: BadRecords | None = None) -> T:
        """With `bad`, a malformed `Entry` goes there and the rest of the reply is used."""
        body = reply.body.removeprefix(b"\xef\xbb\xbf")
        try:
            return bad.decode(body, shape) if bad else msgspec.json.decode(body, type=shape, strict=False)
        except msgspec.ValidationError as error:
            fault = f"JSON in an unexpected form ({one_line(str(error))[:200]})"
        except (ValueError, RecursionError):
            fault = "something other than JSON" if reply.body.strip() else "an empty body"
        where = shown(joined(self.url, path))
        raise UpstreamError(f"{self.service} answered {where} with {fault}; check the URL", transient=False)

    async def send(self, method: str, path: str = "", **options: Unpack[Options]) -> Reply:
        """The reply, if its status is 2xx. A 401 renews the token once; outages and throttling are waited out."""
        request = self._request(method, path, options)
        proof = await self.auth.headers()

        async def renew() -> bool:
            nonlocal proof
            if is_renewable := await self.auth.refused(proof):
                proof = await self.auth.headers()
            return is_renewable

        return await with_retries(
            lambda: self._try(replace(request, headers={**request.headers, **proof})), renew, attempts=self.attempts
        )

    def _request(self, method: str, path: str, options: Options) -> Request:
        body, content = None, {}
        if "json" in options:
            body, content = msgspec.json.encode(options["json"]), {"Content-Type": "application/json"}
        elif "form" in options:
            body, content = urlencode(options["form"]).encode(), {"Content-Type": "application/x-www-form-urlencoded"}
        query = {key: str(value) for key, value in options.get("query", {}).items() if value not in (None, "")}
        headers = {**content, **self.headers, **options.get("headers", {})}
        return Request(method, joined(self.url, path), query, headers, body)

    async def _try(self, request: Request) -> Reply:
        what = f"{self.service}: {request.method} {shown(request.url)}"
        with child_span("topocast.request", {"topocast.request": what}):
            return await self._exchange(request, what)

    async def _exchange(self, request: Request, what: str) -> Reply:
        try:
            with anyio.fail_after(self.timeout):
                reply = await exchange(self.clients, request, tls=self.tls, proxy=self.proxy, max_bytes=self.max_bytes)
        except TimeoutError as cause:
            raise UpstreamError(f"{what} did not finish within {format_duration(self.timeout)}", status=504) from cause
        except UpstreamError as cause:
            raise UpstreamError(f"{what} failed: {cause}", transient=cause.transient) from cause
        if not 200 <= reply.status < 300:
            raise self._refusal(what, reply)
        return reply

    def _refusal(self, what: str, reply: Reply) -> HttpError:
        message = f"{what} was answered with {reply.status}"
        if explanation := _explanation(reply):
            message += f" {said(explanation)}"
        if reply.status < 400:
            message += "; redirects are not followed, so give the final URL"
        elif reply.status in _ADVICE:
            message += f"; {_ADVICE[reply.status]}"
        kept = reply.status in (401, 403) or reply.status in self.passed
        error = HttpError(message, status=reply.status if kept else 502, transient=reply.status in TRANSIENT_STATUSES)
        error.reply, error.retry_after = reply, retry_after(reply.headers.get("retry-after", ""))
        if (wait := error.retry_after) > MAX_RETRY_AFTER:
            error.args = (f"{message}; it asks for a pause of {wait:,.0f}s",)
        return error


def _explanation(reply: Reply) -> str:
    """The server's own words, where it is known to put them."""
    try:
        return ": ".join(_words(msgspec.json.decode(reply.body)))
    except (ValueError, RecursionError):
        plain = reply.headers.get("content-type", "").startswith("text/plain")
        return reply.body.decode(errors="replace").strip() if plain else ""


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [value.get(key) for key in _EXPLAINING_KEYS]
    if isinstance(value, list):
        return [word for item in value[:20] for word in _words(item)]
    return [value] if isinstance(value, str) and value else []
