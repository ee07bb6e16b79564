"""Requests to one service: retried briefly, with errors that an operator can act on."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypedDict, TypeVar, Unpack
from urllib.parse import urlencode

import anyio
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.http.auth import Auth, StaticAuth
from pipeline.clients.http.echo import said
from pipeline.clients.http.transport import Reply, Request, Tls, exchange
from pipeline.clients.http.urls import joined, shown
from pipeline.errors import TRANSIENT_STATUSES, UpstreamError
from pipeline.reading.duration import format_duration
from pipeline.supervision import backoff
from pipeline.telemetry.logs import log
from pipeline.text import one_line

T = TypeVar("T")

FIRST_PAUSE = 0.25
MAX_RETRY_AFTER = 120.0
MAX_REPLY_BYTES = 64 << 20
# Each costs a whole timeout.
_MAX_TIMEOUTS = 2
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
    attempts: int = 5
    max_bytes: int = MAX_REPLY_BYTES
    # The server's statuses that a job reports in place of 502, besides 401 and 403.
    passed: range = range(0)
    # Whether HTTPS_PROXY and its kin apply.
    proxy: bool = True

    def using(self, auth: Auth) -> "Api":
        return replace(self, auth=auth)

    async def get(self, path: str, shape: type[T], **options: Unpack[Options]) -> T:
        return self.decode(await self.send("GET", path, **options), shape, path)

    async def post(self, path: str, shape: type[T], **options: Unpack[Options]) -> T:
        return self.decode(await self.send("POST", path, **options), shape, path)

    def decode(self, reply: Reply, shape: type[T], path: str = "") -> T:
        try:
            return msgspec.json.decode(reply.body.removeprefix(b"\xef\xbb\xbf"), type=shape, strict=False)
        except msgspec.ValidationError as error:
            fault = f"JSON of another form ({one_line(str(error))[:200]})"
        except (ValueError, RecursionError):
            fault = "something other than JSON" if reply.body.strip() else "an empty body"
        where = shown(joined(self.url, path))
        raise UpstreamError(f"{self.service} answered {where} with {fault}; check the URL", transient=False)

    async def send(self, method: str, path: str = "", **options: Unpack[Options]) -> Reply:
        """The reply, if its status is 2xx. A 401 renews the token once; outages and throttling are waited out."""
        request = self._request(method, path, options)
        failures, timeouts, renewed = 0, 0, False
        while True:
            proof = await self.auth.headers()
            outcome = await self._try(replace(request, headers={**request.headers, **proof}))
            if isinstance(outcome, Reply):
                return outcome
            if outcome.status == 401 and not renewed and await self.auth.refused(proof):
                renewed = True
                continue
            failures += 1
            timeouts += isinstance(outcome.__cause__, TimeoutError)
            pause = max(backoff(failures, first=FIRST_PAUSE), _retry_after(outcome))
            if not outcome.transient:
                raise outcome
            if failures >= self.attempts or timeouts >= _MAX_TIMEOUTS or pause > MAX_RETRY_AFTER:
                outcome.retried = self.attempts > 1
                raise outcome
            log.debug("a request will be sent again", error=str(outcome), pause=pause)
            await anyio.sleep(pause)

    def _request(self, method: str, path: str, options: Options) -> Request:
        body, content = None, {}
        if "json" in options:
            body, content = msgspec.json.encode(options["json"]), {"Content-Type": "application/json"}
        elif "form" in options:
            body, content = urlencode(options["form"]).encode(), {"Content-Type": "application/x-www-form-urlencoded"}
        query = {key: str(value) for key, value in options.get("query", {}).items() if value not in (None, "")}
        headers = {**content, **self.headers, **options.get("headers", {})}
        return Request(method, joined(self.url, path), query, headers, body)

    async def _try(self, request: Request) -> Reply | UpstreamError:
        what = f"{self.service}: {request.method} {shown(request.url)}"
        try:
            with anyio.fail_after(self.timeout):
                reply = await exchange(self.clients, request, tls=self.tls, proxy=self.proxy, max_bytes=self.max_bytes)
        except TimeoutError as cause:
            late = UpstreamError(f"{what} did not finish within {format_duration(self.timeout)}", status=504)
            late.__cause__ = cause
            return late
        except UpstreamError as cause:
            return UpstreamError(f"{what} failed: {cause}", transient=cause.transient)
        return reply if 200 <= reply.status < 300 else self._refusal(what, reply)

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
        error.reply = reply
        if (wait := _retry_after(error)) > MAX_RETRY_AFTER:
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


def _retry_after(error: UpstreamError) -> float:
    """The header holds seconds or a date."""
    from email.utils import mktime_tz, parsedate_tz

    text = error.reply.headers.get("retry-after", "") if isinstance(error, HttpError) else ""
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(text):
            return mktime_tz(date) - time.time()
        return max(0.0, float(text))
    return 0.0
