"""What the kernel says of the other end of a connection."""

import os
import socket
import struct

import pytest

from topocast.http.socket_owner import peer_uid


@pytest.fixture(params=[("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")], ids=str)
def ends(request):
    listened, called = request.param
    is_v6 = ":" in listened
    family = socket.AF_INET6 if is_v6 else socket.AF_INET
    with (
        socket.create_server((listened, 0), family=family, dualstack_ipv6=is_v6) as listener,
        socket.create_connection((called, listener.getsockname()[1])) as client,
        listener.accept()[0] as link,
    ):
        yield client, link


def test_an_open_socket_has_an_owner_and_a_closed_one_is_not_roots(ends):
    client, link = ends
    assert peer_uid(link) == os.geteuid()
    client.shutdown(socket.SHUT_WR)
    assert peer_uid(link) == os.geteuid()
    client.close()
    assert peer_uid(link) is None


def test_a_socket_that_was_reset_has_no_owner(ends):
    client, link = ends
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    assert peer_uid(link) is None
