"""Clients that stall or send too much, against a server whose limits are made small."""

import json
import socket
from contextlib import ExitStack

import pytest

from tests.support.models import model
from tests.support.program import Server, eventually, save

SMALL_LIMITS = """
import topocast.http.common, topocast.service.requests.jobs
topocast.http.common.SLOW_CLIENT_SECONDS = 2
topocast.service.requests.jobs.MAX_PENDING_BYTES = 10_000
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
    return f"POST /v1/generate HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n{{"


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
    with sending(server, f"GET /v1/topology?uid={uid} HTTP/1.1\r\nHost: x\r\n\r\n" * 12) as reader:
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
