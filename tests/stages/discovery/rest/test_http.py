"""The generic provider `http`."""

import anyio
import pytest
from aiohttp import web

from pipeline.errors import InputError
from pipeline.model.inventory import Identity
from tests.support.cloud import serving
from tests.support.components import make_provider, wiring
from tests.support.rest import answering, basic_header, discovered, domains_of, paths_of, short_pauses  # noqa: F401

NODES = [f"n{number}" for number in range(5)]
ITEMS = [{"instance_id": name, "network_path": ["leaf", "spine"]} for name in NODES]
LOCAL = {"request": {"url": "http://127.0.0.1:9"}}


async def run(handler, credentials=None, nodes=NODES, request=None, **params):
    async with serving(handler) as url:
        if login := params.get("auth", {}).get("bearer"):
            login["url"] = f"{url}/login"
        params["request"] = {"url": f"{url}/list?site=1"} | (request or {})
        return await discovered("http", params, credentials, nodes, pageSize=2)


@pytest.mark.parametrize(
    ("pagination", "asked"),
    [
        ({"mode": "page", "pageParam": "p"}, ["p=1", "p=2", "p=3", "p=4"]),
        ({"mode": "page", "initialPage": 0, "completion": "short"}, ["page=0", "page=1", "page=2"]),
        ({"mode": "offset"}, ["offset=0", "offset=2", "offset=4", "offset=5"]),
        ({"mode": "offset", "offsetParam": "o", "initialOffset": 1, "completion": "short"}, ["o=1", "o=3", "o=5"]),
    ],
)
async def test_pages_and_offsets(pagination, asked):
    seen = []

    async def handle(request):
        seen.append(request.query_string)
        return web.json_response({"items": ITEMS[len(seen) * 2 - 2 : len(seen) * 2]})

    result = await run(handle, request={"query": {"kind": "gpu"}}, pagination=pagination | {"sizeParam": "n"})
    assert list(paths_of(result)) == NODES
    assert seen == [f"site=1&kind=gpu&n=2&{place}" for place in asked]


async def test_any_reply_can_be_mapped():
    reply = {"a/b": [{"ids": [7], "net": {"~up": [1, "s"], "nvl": "d"}, "region": {"id": 1}}], "more": None}
    fields = {"identity": "/ids/0", "networkPath": "/net/~0up", "acceleratorDomain": "/net/nvl", "region": ""}
    parsing = {"type": "mapping", "itemsPointer": "/a~1b", "fields": fields | {"nextCursor": "/more"}}
    result = await run(answering(reply), nodes={"gpu": Identity("7")}, parsing=parsing)
    assert (paths_of(result), domains_of(result)) == ({"gpu": ("1", "s")}, {"gpu": "d"})


async def test_regions_tell_equal_ids_apart():
    listed = [("1", "east"), ("1", "west"), ("2", "east"), ("3", "")]
    items = [{"instance_id": key, "region": region, "network_path": [f"leaf-{region}"]} for key, region in listed]
    wanted = {"a": ("1", "west"), "b": ("1", "local"), "c": ("2", "local"), "d": ("2", "west"), "e": ("3", "west")}
    result = await run(answering({"items": items}), nodes={name: Identity(*key) for name, key in wanted.items()})
    assert paths_of(result) == {"a": ("leaf-west",), "c": ("leaf-east",), "e": ("leaf-",)}


@pytest.mark.parametrize(
    ("auth", "credentials", "header", "value"),
    [
        ({"type": "none"}, {"token": "unused"}, "Authorization", None),
        ({"type": "basic"}, {"username": "u", "password": "p"}, "Authorization", basic_header("u", "p")),
        ({"type": "apiKey", "headerName": "X-Key"}, {"apiKey": "k\n"}, "X-Key", "k"),
        ({"type": "bearer"}, {"token": "t"}, "Authorization", "Bearer t"),
        ({"type": "bearer", "bearer": {"tokenPointer": "/t"}}, {"pin": 12}, "Authorization", "Bearer POST-12"),
        (
            {"type": "bearer", "bearer": {"tokenPointer": "/t", "method": "put", "encoding": "form"}},
            {"pin": "a&b"},
            "Authorization",
            "Bearer PUT-a&b",
        ),
    ],
)
async def test_ways_to_log_in(auth, credentials, header, value):
    seen = []

    async def handle(request):
        if request.path == "/login":
            sent = await (request.json() if request.content_type == "application/json" else request.post())
            return web.json_response({"t": f"{request.method}-{sent['pin']}"})
        seen.append(request.headers.get(header))
        return web.json_response({"items": ITEMS})

    assert list(paths_of(await run(handle, credentials, auth=auth))) == NODES
    assert seen == [value]


@pytest.mark.parametrize(
    ("reply", "params", "words"),
    [
        ({"items": ITEMS[1:]}, {"missingNodes": "error"}, "does not list 1 node (n0)"),
        ({"items": ITEMS * 2}, {}, "twice"),
        ({"items": [{"id": "n0"}]}, {}, "parsing.fields.identity"),
        ({"items": [{"instance_id": "n0", "network_path": "leaf"}]}, {}, "parsing.fields.networkPath"),
        ({"items": [{"instance_id": "n0", "network_path": [{"id": "leaf"}]}]}, {}, "parsing.fields.networkPath"),
        ({"items": ITEMS}, {"maxResponseBytes": 50}, "longer than 50 bytes"),
        ({"items": ITEMS}, {"pagination": {"mode": "page"}}, "repeated a page"),
        ({"items": ITEMS}, {"pagination": {"mode": "page", "maxPages": 1}}, "more than 1 page"),
    ],
)
async def test_a_reply_that_does_not_fit_is_502(reply, params, words):
    failure = await run(answering(reply), **params)
    assert failure.status == 502
    assert words in failure.message


async def test_the_timeout_is_504():
    async def hang(request):
        await anyio.sleep_forever()

    failure = await run(hang, timeout="100ms")
    assert failure.status == 504


async def test_a_key_in_a_header_is_masked_when_echoed():
    failure = await run(answering({"error": "bad k3y-123"}, 401), request={"headers": {"X-Auth": "Key k3y-123"}})
    assert "bad ***" in failure.message


async def test_a_key_in_the_url_is_masked_when_echoed():
    async with serving(answering({"error": "bad k3y-456"}, 401)) as url:
        failure = await discovered("http", {"request": {"url": f"{url}/?api_key=k3y-456"}}, None, ["a"])
    assert "bad ***" in failure.message


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"paginaton": {}}, "did you mean pagination"),
        ({"parsing": {"itemPointer": "/a"}}, "did you mean itemsPointer"),
        ({"parsing": {"itemsPointer": "items"}}, "itemsPointer"),
        ({"auth": {"type": "oauth2"}}, "needs oauth2.tokenUrl"),
        ({"auth": {"oauth2": {"tokenUrl": "https://127.0.0.1"}}}, "set type: oauth2"),
        ({"request": LOCAL["request"] | {"headers": {"A": "b\r\nC: d"}}}, "cannot be sent"),
        ({"pagination": {"completion": "short"}}, "needs sizeParam"),
    ],
)
def test_bad_parameters_are_named(params, words):
    with pytest.raises(InputError, match=words):
        make_provider("http", LOCAL | params)


def test_a_caller_cannot_weaken_tls_for_the_configs_request():
    with pytest.raises(InputError, match="may hold keys"):
        wiring().provider("http", LOCAL | {"insecureSkipVerify": True}, "", None, frozenset({"insecureskipverify"}))
