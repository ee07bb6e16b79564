"""The snapshot, events, accepting a change and the OpenAPI description, with the commands that use them."""

import json
import shlex
import subprocess
import urllib.request
from contextlib import ExitStack

import jsonschema
import pytest

from tests.support.models import file_sink, model, model_config
from tests.support.program import eventually, save, topocast

MAX_SUBSCRIBERS = 128
WHOLE = model("a[1-4]", "b[1-4]", "c[1-4]")


@pytest.fixture
def server(serve, tmp_path):
    save(tmp_path / "model.yaml", WHOLE)
    started = serve(model_config(file_sink("graph", "graph", "graph.json")))
    started.settled()
    return started


def conform(value, schema, description):
    jsonschema.validate(value, {**schema, "components": description["components"]})


def description_of(server):
    return json.loads(server.call("/v1/openapi.json")[1])


def next_event(stream):
    return json.loads(next(line for line in stream if line.startswith(b"data:"))[5:])


def test_a_move_is_an_event_and_shows_in_the_snapshot_and_streams_end_at_shutdown(server, tmp_path):
    with urllib.request.urlopen(f"{server.url}/v1/events", timeout=60) as stream:
        assert stream.headers["Content-Type"] == "text/event-stream"
        assert json.loads(server.call("/v1/snapshot")[1])["revision"] == 1
        save(tmp_path / "model.yaml", model("a[1-3]", "a4,b[1-4]", "c[1-4]"))
        event, snapshot = next_event(stream), json.loads(server.call("/v1/snapshot")[1])
        conform(event, {"$ref": "#/components/schemas/ChangeEvent"}, description_of(server))
        assert (event["revision"], snapshot["revision"], snapshot["changes"]) == (2, 2, event["changes"])
        [move] = event["changes"]["moved"]
        assert (move["node"], move["from"]["path"], move["to"]) == ("a4", ["leaf1", "spine"], snapshot["nodes"]["a4"])
        assert json.loads(topocast("show", "--server", server.url, "--json").stdout) == snapshot
        assert server.stop() == 0
        # This raises if the stream was cut and not ended.
        assert b"data:" not in stream.read()


def test_streams_are_bounded_and_a_closed_one_makes_room(server):
    def connect():
        return urllib.request.urlopen(f"{server.url}/v1/events", timeout=60)

    with ExitStack() as stack:
        streams = [stack.enter_context(connect()) for _ in range(MAX_SUBSCRIBERS)]
        assert server.call("/v1/events")[0] == 429
        streams[0].close()
        stack.enter_context(eventually(connect))


def test_only_the_change_that_is_held_can_be_accepted(server, tmp_path):
    save(tmp_path / "model.yaml", model("a[1-4]", "b[1-4]"))
    first = eventually(lambda: server.status()["discovery"]["change"])
    save(tmp_path / "model.yaml", model("a[1-4]"))
    second = eventually(lambda: (change := server.status()["discovery"]["change"]) != first and change)
    shown = topocast("show", "--server", server.url).stdout
    assert f"topocast accept {second} --server {server.url}" in shown
    assert "b1, b2, b3, b4, c1, c2, c3, c4" in shown

    stale = topocast("accept", first, "--server", server.url)
    assert (stale.returncode, "another one is" in stale.stderr, server.status()["revision"]) == (2, True, 1)
    assert [server.call("/v1/accept", body)[0] for body in (b"", b"[]", b"{", {}, {"change": []})] == [400] * 5

    done = topocast("accept", second, "--server", server.url)
    assert (done.returncode, done.stdout) == (0, f"Change {second} is published as revision 2.\n")
    assert (server.settled(2)["held"], "b1" in (tmp_path / "graph.json").read_text()) == ([], False)
    assert server.call("/v1/accept", {"change": second})[0] == 409


def test_a_passive_server_shows_and_accepts_what_requests_found(serve, tmp_path):
    save(tmp_path / "model.yaml", WHOLE)
    server = serve({"modelDir": ".", "http": {"writablePaths": ["graph.json"]}})
    assert "Nothing is published yet" in topocast("show", "--server", server.url).stdout
    engine = {"name": "graph", "params": {"topologyConfigPath": "graph.json"}}
    request = {"provider": model_config()["provider"], "engine": engine}
    assert server.generate(request)[0] == 200
    assert "leaf3  4 nodes  c[1-4]" in topocast("show", "--server", server.url).stdout

    save(tmp_path / "model.yaml", model("a[1-4]"))
    assert server.generate(request)[0] == 409
    status = server.status()
    [held] = status["held"]
    assert held["changes"]["counts"] == {"added": 0, "removed": 8, "moved": 0}
    assert (status["feeds"][held["feed"]]["discovery"]["state"], status["revision"]) == ("held", 0)
    assert "Send the request" in topocast("accept", held["change"], "--server", server.url).stdout
    assert server.generate(request)[0] == 200


def test_a_standby_serves_the_page_and_passes_on_events_and_an_acceptance(cluster, serve, tmp_path):
    save(tmp_path / "model.yaml", WHOLE)
    config = model_config(file_sink("graph", "graph", "graph.json"), leaderElection={"lease": "topocast"})
    serve(config, name="leader").settled()
    standby = serve(config, name="standby")
    standby.settled()
    assert (standby.call("/")[0], "topocast_leader 0.0" in standby.call("/metrics")[1]) == (200, True)
    with urllib.request.urlopen(f"{standby.url}/v1/events", timeout=60) as stream:
        save(tmp_path / "model.yaml", model("a[1-4]"))
        change = eventually(lambda: standby.status()["discovery"]["change"])
        assert topocast("accept", change, "--server", standby.url).returncode == 0
        assert next_event(stream)["changes"]["counts"] == {"added": 0, "removed": 8, "moved": 0}


def test_commands_reach_a_server_with_tls_and_a_token(serve, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    token = save(tmp_path / "token", "open-sesame\r\n".encode("utf-8-sig"))
    files = {"cert": "cert", "key": "key", "ca_cert": "cert", "requireClientCert": True}
    server = serve({"http": {"ssl": True, "tokenFile": "token"}, "ssl": files})

    def show(*options, **env):
        client = ["--cert-file", "cert", "--key-file", "key"]
        done = topocast(
            "show", "--server", f"https://127.0.0.1:{server.port}", *client, *options, env=env, cwd=tmp_path
        )
        return done.returncode, done.stderr.partition("; ")[2].strip()

    assert show("--ca-file", "cert", "--token-file", token) == (0, "")
    assert show("--ca-file", "cert", TOPOCAST_TOKEN="open-sesame") == (0, "")
    assert show("--ca-file", "cert") == (2, "give the right one with --token-file or TOPOCAST_TOKEN")
    assert show("--token-file", token) == (1, "see --ca-file")
    reach = ["--cert-file", "cert", "--key-file", "key", "--ca-file", "cert", "--token-file", token]
    assert topocast("freeze", "-c", server.config_path).returncode == 0
    status = topocast("status", "--json", "--server", f"https://127.0.0.1:{server.port}", *reach, cwd=tmp_path)
    assert "has resumed" in topocast("thaw", *shlex.split(json.loads(status.stdout)["commandOptions"])).stdout
    server.stop()
    assert show() == (1, "check the scheme, host and port")


def test_real_replies_are_as_described(server, tmp_path):
    save(tmp_path / "model.yaml", model("a[1-3]", "a4,b[1-4]", "c[1-4]"))
    server.settled(2)
    request = {"provider": {"name": "test", "params": {"modelFileName": "nvl72"}}, "engine": {"name": "graph"}}
    server.generate(request)
    uid = server.call("/v1/generate", request)[1]
    server.generate(request)
    save(tmp_path / "model.yaml", model("a[1-4]"))
    change = eventually(lambda: server.status()["discovery"]["change"])
    description = description_of(server)
    paths = description["paths"]
    plain = ("/v1/status", "/v1/snapshot", "/v1/node?name=a4", f"/v1/topology?uid={uid}", "/v1/openapi.json")
    calls = [
        *((target, None, 200) for target in (*plain, "/healthz", "/readyz", "/metrics", "/", "/assets/main.js")),
        *((target, None, 400) for target in ("/v1/node", "/v1/topology")),
        *((target, None, 404) for target in ("/v1/node?name=x", "/v1/snapshot?feed=x", "/assets/..%2Fconfig.py")),
        ("/v1/lookup", request, 200),
        ("/v1/generate", request, 202),
        ("/v1/accept", {"change": change}, 200),
        ("/v1/accept", {"change": change}, 409),
        *((target, None, 200) for target in ("/v1/history?node=a4", "/v1/snapshot?revision=1", "/v1/plan?sink=graph")),
        *(
            (target, None, 200)
            for target in ("/v1/problems", "/v1/problems.csv", "/v1/sink?name=graph", "/v1/workload")
        ),
        ("/v1/freeze", {"for": "1h"}, 200),
        ("/v1/rollback", {"revision": 1}, 200),
        ("/v1/status", None, 200),
        ("/v1/thaw", {"ignored": True}, 200),
        ("/v1/rescan", {"ignored": True}, 200),
    ]
    tried = {"/v1/events"}
    for target, body, expected in calls:
        tried.add(path := "/assets/{name}" if target.startswith("/assets/") else target.partition("?")[0])
        operation = paths[path]["post" if body else "get"]
        if body:
            conform(body, operation["requestBody"]["content"]["application/json"]["schema"], description)
        try:
            reply = urllib.request.urlopen(server.url + target, body and json.dumps(body).encode(), timeout=60)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            kind, text = reply.headers.get_content_type(), reply.read().decode()
        assert reply.status == expected, (target, text)
        schema = operation["responses"][str(expected)]["content"][kind]["schema"]
        conform(json.loads(text) if kind == "application/json" else text, schema, description)
    assert tried == paths.keys()
