"""Asks the kernel which user holds the other end of a loopback connection. See sock_diag(7)."""

import socket
import struct
import sys
from ipaddress import ip_address

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
# ESTABLISHED, and the two FIN_WAITs of a client that has sent all and still reads.
_CONNECTED = (1, 4, 5)
# nlmsghdr, then inet_diag_req_v2 up to its socket's ID.
_QUESTION = struct.Struct("=IHHII BBBxI 48s")
# nlmsghdr's type, then inet_diag_msg's state, uid and inode.
_ANSWER = struct.Struct("=4xH10x xB2x 48x 12x II")


def peer_uid(link: socket.socket) -> int | None:
    """`None` if the peer is not on loopback, has closed its socket, or the system cannot say."""
    if sys.platform != "linux":
        return None
    try:
        (host, port), (own_host, own_port) = link.getpeername()[:2], link.getsockname()[:2]
        # The kernel files a connection between v4-mapped addresses under IPv4.
        peer, own = (ip_address(one.removeprefix("::ffff:")) for one in (host, own_host))
        if not peer.is_loopback:
            return None
        family = socket.AF_INET if peer.version == 4 else socket.AF_INET6
        which = struct.pack("!HH16s16sI8s", port, own_port, peer.packed, own.packed, 0, _NO_COOKIE)
        header = _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            # This is one look-up in a hash table, whose answer is queued before `send` returns.
            kernel.send(_QUESTION.pack(*header, family, socket.IPPROTO_TCP, 0, _ALL_STATES, which))
            kind, state, uid, inode = _ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
        # This fails once the connection is reset, after which its ports may be somebody else's.
        link.getpeername()
    except (OSError, ValueError, struct.error):
        return None
    # A socket that its process has closed has no inode, and is reported as root's.
    return int(uid) if kind == _SOCK_DIAG_BY_FAMILY and state in _CONNECTED and inode else None
