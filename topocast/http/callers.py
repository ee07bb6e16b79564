"""Who is calling, and the right that this gives."""

import hmac
import os
import pwd
import re
from base64 import b64decode
from contextlib import suppress

import anyio
from aiohttp import web
from msgspec import Struct

from topocast.config.settings import is_loopback
from topocast.http.common import SERVICE
from topocast.http.rights import Right
from topocast.http.socket_owner import peer_uid

# With these, a standby tells the leader what it found out about its own caller.
_PEER_KEY, _PEER_RIGHT, _PEER_HOST = "X-Topocast-Peer-Key", "X-Topocast-Peer-Right", "X-Topocast-Peer-Host"
# A proxy on this host would make each of its callers look like its own user.
_IS_FORWARDING = re.compile(r"forwarded|via|x-forwarded(-.*)?|x-real-ip|x-topocast-forwarded", re.IGNORECASE).fullmatch
_HOST_AND_PORT = re.compile(r"(?:\[([\w:.]+)\]|([\w.]+))(?::\d+)?", re.ASCII).fullmatch


class Caller(Struct, frozen=True):
    right: Right
    # Its `Host` header, if that names a loopback host and no proxy is in between.
    local_host: str
    # Whether it sent a token, and whether that is one of the server's.
    sent_token: bool
    has_token: bool


CALLER = web.RequestKey("caller", Caller)


async def identify(request: web.Request) -> Caller:
    service, offered = request.app[SERVICE], _offered_token(request)
    security, http = service.security, service.config.settings.http
    is_vouched = service.is_peer(request.headers.get(_PEER_KEY, ""))
    host = request.headers.get(_PEER_HOST, "") if is_vouched else _local_host(request)
    is_writer, is_reader = (
        bool(token) and hmac.compare_digest(offered, token.encode()) for token in (security.token, security.read_token)
    )
    if is_writer or is_reader or security.token:
        right = Right.WRITE if is_writer else Right.READ if is_reader else Right.NONE
    elif is_vouched:
        right = Right.__members__.get(request.headers.get(_PEER_RIGHT, ""), Right.NONE)
    elif request.get_extra_info("peercert"):
        right = Right.WRITE
    else:
        right = await _right_of_user(request, http.operator_users) if host else Right.NONE
    return Caller(max(right, Right[http.anonymous.upper()]), host, bool(offered), is_writer or is_reader)


def vouching_for(caller: Caller, key: str) -> dict[str, str]:
    """The headers for the leader, which sees only the standby's socket. They never stand in for the token."""
    return {_PEER_KEY: key, _PEER_RIGHT: caller.right.name, _PEER_HOST: caller.local_host}


def _offered_token(request: web.Request) -> bytes:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    offered = given.strip().encode(errors="replace")
    if scheme.lower() == "basic" and request.method in ("GET", "HEAD"):
        # Only for reading: a browser would also attach the password to a POST that another site makes.
        with suppress(ValueError):
            return b64decode(offered).partition(b":")[2]
    return offered if scheme.lower() == "bearer" else b""


def _local_host(request: web.Request) -> str:
    """A page that points a DNS name of its own at loopback still has to send that name."""
    named = _HOST_AND_PORT(request.headers.get("Host", ""))
    if not named or not is_loopback(named[1] or named[2]) or any(map(_IS_FORWARDING, request.headers)):
        return ""
    return named[0]


async def _right_of_user(request: web.Request, operators: tuple[str | int, ...]) -> Right:
    link = request.get_extra_info("socket")
    if link is None or (uid := peer_uid(link)) is None:
        return Right.NONE
    # Names are looked up each time, as a user may be added later, and in a thread, as a directory may be slow.
    if uid in (0, os.geteuid()) or await anyio.to_thread.run_sync(_is_among, uid, operators, abandon_on_cancel=True):
        return Right.WRITE
    return Right.READ


def _is_among(uid: int, users: tuple[str | int, ...]) -> bool:
    for user in users:
        with suppress(KeyError, ValueError):
            if uid == (int(user) if str(user).isdecimal() else pwd.getpwnam(str(user)).pw_uid):
                return True
    return False
