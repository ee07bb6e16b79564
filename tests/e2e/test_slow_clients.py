"""Clients that stall or send too much, against a server whose limits are made small."""

import gzip
import json
import re
import socket
import time
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.models import file_sink, model, model_config
from tests.support.program import Server, eventually, save

SMALL_LIMITS = """
import topocast.http.common, topocast.service.jobs
topocast.http.common.SLOW_CLIENT_SECONDS = 2
topocast.service.jobs.MAX_PENDING_BYTES = 10_000
"""
REQUEST = {"provider": {"name": "test"}, "engine": {"name": "graph"}}


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path, {"modelDir": "."})
    yield server.start(server.command_after(SMALL_LIMITS))
    server.stop()
    assert "Traceback" not in server.log


def sending(server, text):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=45)
    connection.sendall(text.encode())
    return connection


def posting(length):
    return f"POST /v1/generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{{"


def test_clients_that_stall_while_sending_are_dropped_and_hold_up_nobody(server):
    with ExitStack() as stack:
        mute, headless, short, *large = (
            stack.enter_context(sending(server, text))
            for text in ("", "GET /healthz HTTP/1.1\r\nHo", posting(100), *[posting(2 << 20)] * 8)
        )
        assert server.generate(REQUEST)[0] == 200
        assert (mute.recv(100), headless.recv(100), short.recv(12)) == (b"", b"", b"HTTP/1.1 408")
        assert {connection.recv(12) for connection in large} == {b"HTTP/1.1 408", b"HTTP/1.1 429"}


def test_a_client_that_stops_reading_is_dropped(server, tmp_path):
    save(tmp_path / "large.yaml", model("n[1-20000]"))
    request = REQUEST | {"provider": {"name": "test", "params": {"modelFileName": "large.yaml"}}}
    assert server.generate(request)[0] == 200
    uid = server.call("/v1/generate", request)[1]
    eventually(lambda: server.call(f"/v1/topology?uid={uid}")[0] == 200)

    def is_dropped():
        try:
            reader.send(b"\r\n")
        except ConnectionError:
            return True
        return False

    # More than the kernel's buffers hold.
    with sending(server, f"GET /v1/topology?uid={uid} HTTP/1.1\r\nHost: localhost\r\n\r\n" * 12) as reader:
        eventually(is_dropped, interval=0.5)
    assert server.call("/healthz")[0] == 200


def test_waiting_requests_and_credentials_are_bounded_in_size(server):
    server.configure({"requestAggregationDelay": "1h"})
    eventually(lambda: "reloaded" in server.log)

    def post(number):
        engine = {"name": "slurm", "params": {"blockSizes": [number]}}
        return server.call("/v1/generate", json.dumps(REQUEST | {"engine": engine}).encode().ljust(4_000))[0]

    assert [post(number) for number in (1, 2, 3, 1)] == [202, 202, 429, 202]
    status, text = server.call("/v1/generate", REQUEST | {"provider": {"name": "test", "creds": {"a": "x" * 70_000}}})
    assert (status, "64 KiB" in text, "xxx" in text) == (400, True, False)


def peak_memory(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


def test_bodies_count_by_their_inflated_size(serve):
    server = serve({})
    packed, zipped = gzip.compress(b"?" * (31 << 20)), {"Content-Encoding": "gzip"}
    assert server.call("/v1/generate", gzip.compress(json.dumps(REQUEST).encode()), headers=zipped)[0] == 202
    before = peak_memory(server)
    with ExitStack() as stack:
        head = "POST /v1/generate HTTP/1.1\r\nHost: localhost\r\nContent-Encoding: gzip\r\n"
        head += f"Content-Length: {len(packed)}\r\n\r\n"
        connections = [stack.enter_context(sending(server, head)) for _ in range(40)]
        for connection in connections:
            connection.sendall(packed[:-1])
        assert server.generate(REQUEST)[0] == 200
        assert peak_memory(server) - before < 30 << 20
        for connection in connections[:8]:
            connection.sendall(packed[-1:])
        assert {connection.recv(12) for connection in connections[:8]} == {b"HTTP/1.1 400"}
    assert peak_memory(server) - before < 300 << 20
    for body, status in ((gzip.compress(b" " * (33 << 20)), 413), (packed[:-20], 400), (b"{}", 400)):
        assert server.call("/v1/generate", body, headers=zipped)[0] == status
    deflated = zlib.compress(json.dumps(REQUEST).encode())
    for body, status in ((deflated, 202), (deflated[2:-4], 202), (deflated[:-8], 400)):
        assert server.call("/v1/generate", body, headers={"Content-Encoding": "deflate"})[0] == status


def test_bodies_of_middling_size_share_a_budget(tmp_path):
    server = Server(tmp_path, {})
    server.start(server.command_after("import topocast.http.bodies as b; b.SHARED_BYTES = 300_000"))
    body = json.dumps(REQUEST).encode().ljust(200_000)
    try:
        with sending(server, posting(200_000) + " " * 190_000):
            eventually(lambda: server.call("/v1/lookup", body)[0] == 429)
            assert server.generate(REQUEST)[0] == 200
        eventually(lambda: server.call("/v1/generate", body)[0] == 202)
    finally:
        server.stop()


@pytest.mark.parametrize("said", ["", posting(100)], ids=["idle", "stalled"])
def test_connections_leave_room_for_the_pipeline_and_the_probes(tmp_path, said):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    server = Server(tmp_path, model_config(file_sink("tree", "slurm", "tree.conf")))
    server.start(server.command_after("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))"))
    try:
        server.settled()
        with ExitStack() as stack:
            for _ in range(300):
                stack.enter_context(sending(server, said))
            started = time.monotonic()
            assert server.call("/healthz")[0] == 200
            # Otherwise it was only answered because the others timed out.
            assert time.monotonic() - started < 25
            save(tmp_path / "model.yaml", model("n[1-5]"))
            server.settled(2)
            assert len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) < 128
    finally:
        server.stop()
    assert 0 < server.log.count("too many connections") <= 60
    assert "Too many open files" not in server.log
    assert "Traceback" not in server.log
