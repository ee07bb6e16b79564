"""Refuses sockets and name look-ups beyond loopback. On PYTHONPATH, it binds every Python that the tests start."""

import ipaddress
import sys


class OutsideAddressRefused(RuntimeError):
    """Not an OSError, so that no client takes it for an outage and retries."""


def check_host(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        address = None
    if not (address and (address.is_loopback or address.is_unspecified)):
        raise OutsideAddressRefused(f"tests may only reach loopback, not {host}")


def audit(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        if isinstance(arguments[1][0], str):
            check_host(arguments[1][0])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        check_host(arguments[0])


sys.addaudithook(audit)
