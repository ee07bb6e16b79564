"""Request IDs, as Topograph computes them."""

import json
from hashlib import pbkdf2_hmac, sha256
from typing import Any

import msgspec

from pipeline.formats.documents import with_json_types
from pipeline.text import escape_like_go, fnv1a_64
from topocast.feed.request import Request

# Hashing byte by byte is slow in Python, and no client computes the ID of a request this large.
_MAX_HASHED_BYTES = 1 << 20


def request_id(request: Request) -> str:
    """Topograph's ID, with `nodes` and `creds` folded in where present, so that such requests get their own result."""
    provider, engine = request.provider, request.engine
    identity = {
        "provider": {"name": provider.name, "creds": secret_digest(provider.creds), "params": _sorted(provider.params)},
        "engine": {"name": engine.name, "params": _sorted(engine.params)},
        "nodes": digest(request.nodes) if request.nodes else None,
    }
    text = escape_like_go(json.dumps(identity, separators=(",", ":"), ensure_ascii=False)).encode()
    return f"{fnv1a_64(text if len(text) <= _MAX_HASHED_BYTES else sha256(text).digest()):x}"


def digest(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted", enc_hook=_plain)).hexdigest()[:24]


def secret_digest(credentials: dict[str, Any] | None) -> str | None:
    """Slow to compute, because IDs are logged and a password could otherwise be guessed from one."""
    return pbkdf2_hmac("sha256", digest(credentials).encode(), b"topocast", 10_000).hex() if credentials else None


def _plain(value: object) -> object:
    return float(value) if isinstance(value, float) else str(value)


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(item) for key, item in sorted(value.items())}
    if isinstance(value, list):
        return [_sorted(item) for item in value]
    value = with_json_types(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e21 else value
