"""The shared HTTP client, against loopback servers."""

import gzip
import html
import json
import time
from contextlib import asynccontextmanager
from email.utils import formatdate
from functools import partial
from urllib.parse import quote

import anyio
import pytest
from aiohttp import web
from msgspec.structs import replace

from pipeline.clients import open_clients
from pipeline.clients.access import FileAccess
from pipeline.clients.http import Api, Login, Page, Tls, Token, all_pages, basic, bearer, said
from pipeline.clients.http.transport import proxy_for
from pipeline.errors import Failure, InputError, UpstreamError
from pipeline.secrets import MAX_PASSING_SECRETS, protect
from tests.support.cloud import serving
from tests.support.program import free_port
from tests.support.rest import answering, serving_tls, short_pauses  # noqa: F401


@asynccontextmanager
async def calling(handler, **options):
    """An API, and the requests that its server has got."""
    seen = []

    async def handle(request):
        seen.append(request)
        return await handler(request)

    async with serving(handle) as url, open_clients() as clients:
        yield Api(clients, "the API", url, **options), seen


def replying(**parts):
    async def handle(request):
        return web.Response(**parts)

    return handle


async def failure_of(call):
    with pytest.raises(UpstreamError) as caught:
        await call
    return Failure.of(caught.value)


@pytest.mark.parametrize(
    ("sent", "status", "tries"), [(401, 401, 1), (403, 403, 1), (404, 502, 1), (429, 502, 5), (503, 502, 5)]
)
async def test_only_outages_are_retried_and_then_by_nobody_else(sent, status, tries):
    async with calling(answering({}, sent), auth=bearer("t")) as (api, seen):
        failure = await failure_of(api.get("x", dict, query={"key": "in-the-query"}))
    assert (failure.status, len(seen), failure.transient, failure.retried) == (status, tries, tries > 1, tries > 1)
    assert "in-the-query" not in failure.message


async def test_a_closed_port_is_an_outage():
    async with open_clients() as clients:
        failure = await failure_of(Api(clients, "the API", f"http://127.0.0.1:{free_port()}").send("GET"))
    assert failure.retried
    assert "cannot connect" in failure.message


@pytest.mark.parametrize(("header", "pause"), [("7", 7), ("date", 100), ("soon", 0.001), ("-3", 0.001), ("3600", None)])
async def test_retry_after_is_obeyed_within_reason(header, pause, monkeypatch):
    pauses, now = [], float(int(time.time()))

    async def sleep(seconds):
        pauses.append(seconds)

    headers = {"Retry-After": formatdate(now + 100, usegmt=True) if header == "date" else header}
    async with calling(replying(status=429, headers=headers), attempts=2) as (api, _):
        await failure_of(replace(api, attempts=1).send("GET"))
        with monkeypatch.context() as patch:
            patch.setattr("anyio.sleep", sleep)
            patch.setattr("time.time", lambda: now)
            await failure_of(api.send("GET"))
    assert pauses == ([pause] if pause else [])


async def test_a_reply_that_drips_for_ever_times_out():
    async def drip(request):
        reply = web.StreamResponse()
        await reply.prepare(request)
        while True:
            await reply.write(b" ")
            await anyio.sleep(0.02)

    async with calling(drip, timeout=0.1) as (api, seen):
        failure = await failure_of(api.send("GET"))
    assert (failure.status, failure.retried) == (504, True)
    assert len(seen) <= 2


async def test_the_size_limit_counts_what_is_unpacked():
    packed = replying(body=gzip.compress(bytes(8 << 20)), headers={"Content-Encoding": "gzip"})
    async with calling(packed, max_bytes=1 << 20) as (api, _):
        assert "longer than" in (await failure_of(api.send("GET"))).message


async def test_a_reply_that_breaks_off_is_not_used():
    async def cut(request):
        reply = web.StreamResponse(headers={"Content-Length": "100"})
        await reply.prepare(request)
        await reply.write(b"[]")
        request.transport.close()
        return reply

    async with calling(cut) as (api, _):
        assert "broke off" in (await failure_of(api.get("", list))).message


@pytest.mark.parametrize(
    ("body", "words"),
    [(b"<html>", "other than JSON"), (b"", "empty body"), (b'["\xff"]', "other than JSON"), (b"[{}]", "at `$[0]`")],
)
async def test_an_unreadable_reply_says_how(body, words):
    async with calling(replying(body=body)) as (api, _):
        assert words in (await failure_of(api.get("", list[str]))).message


async def test_no_redirect_cookie_or_netrc_carries_credentials(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password mine\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with calling(replying(status=307, headers={"Location": "/other", "Set-Cookie": "s=1"})) as (api, seen):
        for _ in range(2):
            assert "redirects are not followed" in (await failure_of(api.send("GET"))).message
    assert [request.path for request in seen] == ["/", "/"]
    assert not {"Cookie", "Authorization"} & set(seen[1].headers)


@pytest.mark.parametrize(
    "spell",
    [
        partial(json.dumps, ensure_ascii=False),
        lambda text: json.dumps(json.dumps(text)).replace("<", "\\u003c").replace("/", "\\/"),
        lambda text: html.escape(json.dumps(text, ensure_ascii=False)),
        repr,
        quote,
    ],
)
def test_an_echoed_secret_is_masked_however_it_is_escaped(spell):
    protect(secret := 'open<&"\u00e9\\ +/sesame')
    assert "***" in said(spell(secret))
    assert "sesame" not in said(spell(secret))


async def test_an_echoed_secret_is_masked_even_where_the_quote_is_cut():
    async def echo(request):
        return web.Response(status=400, text=f"{request.headers['Authorization']}\x1b".ljust(290) + "hunter2-hunter2")

    async with calling(echo, auth=basic("someone", "else")) as (api, _):
        for number in range(MAX_PASSING_SECRETS):
            protect(f"newer-{number}")
        protect("hunter2-hunter2")
        message = (await failure_of(api.send("GET"))).message
    assert "Basic ***\\x1b" in message
    assert "hunter" not in message


async def test_a_token_cannot_add_a_header():
    async with calling(answering({}), auth=bearer("a\r\nX-Added: 1")) as (api, seen):
        with pytest.raises(InputError, match="HTTP forbids"):
            await api.send("GET")
    assert not seen


async def test_tls_trusts_the_environment_or_a_file(tmp_path, monkeypatch):
    async with serving_tls(answering([1]), tmp_path) as url, open_clients() as clients:
        api = Api(clients, "the API", url)
        assert not (await failure_of(api.send("GET"))).transient
        pem = (tmp_path / "server.crt").read_text()
        for encoding in ("utf-8", "utf-8-sig", "utf-16"):
            (tmp_path / "ca.pem").write_text(f"# Caf\u00e9\n{pem}".replace("\n", " \r\n"), encoding)
            assert await replace(api, tls=Tls(FileAccess(tmp_path).input("ca.pem"))).get("", list) == [1]
        with pytest.raises(InputError, match="holds no PEM certificate"):
            await replace(api, tls=Tls(FileAccess(tmp_path).input("server.key"))).send("GET")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.crt"))
        assert await api.get("", list) == [1]


def test_the_environment_chooses_the_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", ".inside.example, 192.0.2.0/25")
    urls = ["https://api.example", "https://api.inside.example:8443", "https://localhost", "http://api.example"]
    assert [proxy_for(url) for url in urls] == ["http://127.0.0.1:9", None, None, None]
    assert [proxy_for(f"https://192.0.2.{host}:8443") for host in (7, 200)] == [None, "http://127.0.0.1:9"]


async def test_a_request_goes_through_the_proxy(monkeypatch):
    async with calling(answering([1])) as (proxy, seen):
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:mine@"))
        monkeypatch.setattr("pipeline.clients.http.transport.is_loopback", lambda url: False)
        target = f"http://127.0.0.1:{free_port()}/x"
        assert await replace(proxy, url=target).get("", list) == [1]
    assert (str(seen[0].url), "Proxy-Authorization" in seen[0].headers) == (target, True)


class Issuer:
    def __init__(self):
        self.count, self.down = 0, False

    async def __call__(self):
        await anyio.lowlevel.checkpoint()
        self.count += 1
        if self.down:
            raise UpstreamError("down")
        return Token(f"token-{self.count}", 3600)


async def test_many_refused_requests_renew_a_token_once():
    async def handle(request):
        return web.Response(status=401 if request.headers["Authorization"] == "Bearer token-1" else 200)

    issuer = Issuer()
    async with calling(handle) as (api, _), anyio.create_task_group() as tasks:
        for _ in range(8):
            tasks.start_soon(api.using(Login(api.clients, "me", issuer)).send, "GET")
    assert issuer.count == 2


async def test_a_fresh_token_that_is_refused_is_final():
    async with calling(answering({}, 401)) as (api, seen):
        failure = await failure_of(api.using(Login(api.clients, "me", Issuer())).send("GET"))
    assert (failure.status, len(seen)) == (401, 2)


async def test_a_token_is_renewed_early_and_outlasts_a_failed_renewal(monkeypatch):
    issuer = Issuer()
    async with open_clients() as clients:

        async def token_at(now, identity="me"):
            monkeypatch.setattr("anyio.current_time", lambda: now)
            return (await Login(clients, identity, issuer).headers())["Authorization"].removeprefix("Bearer token-")

        assert [await token_at(0), await token_at(3299), await token_at(3299, "you")] == ["1", "1", "2"]
        issuer.down = True
        assert (await token_at(3300), await token_at(3329), issuer.count) == ("1", "1", 3)
        await failure_of(token_at(3600))
        issuer.down = False
        assert await token_at(3601) == "5"


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (lambda n: Page([n], str(n % 3 + 1)), "repeated a page token"),
        (lambda n: Page([0], str(n + 1)), "repeated a page,"),
        (lambda n: Page([], str(n + 1)), "more than 10,000 pages"),
        (lambda n: Page([n] * 500_000, str(n + 1)), "more than 2,000,000 records"),
    ],
)
async def test_a_list_that_would_never_end_fails(page, words):
    async def fetch(token):
        return page(int(token or 0))

    assert words in (await failure_of(all_pages("the API", fetch))).message
