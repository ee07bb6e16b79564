"""Reads what `lldpctl` prints as `json` or as `json0`, and names the switches in it."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Struct

from pipeline.errors import UpstreamError
from pipeline.text import quoted

QUERY_SECONDS = 20.0

_MAC = re.compile(r"mac:((?:[0-9a-f]{2}[:.-]?){5}[0-9a-f]{2})", re.IGNORECASE).fullmatch


class Neighbour(Struct, frozen=True, order=True):
    # The node's own interface.
    interface: str
    # The type and value of the chassis ID, as in `mac:00:11:22:33:44:55`.
    chassis: str
    name: str = ""

    @property
    def switch(self) -> str:
        if mac := _MAC(self.chassis):
            return "lldp-" + re.sub("[:.-]", "", mac[1]).lower()
        return "lldp-" + sha256(self.chassis.encode()).hexdigest()[:16]


def query(socket: str) -> list[str]:
    return ["lldpctl", *(["-u", socket] if socket else []), "-f", "json"]


def parse_neighbours(text: str) -> list[Neighbour]:
    """Raises `UpstreamError` if the text is anything else, or was cut off."""
    # A login script may print before the command does, and a person may have noted something after it.
    start = re.search(r"^[ \t]*+\{", text, re.MULTILINE)
    try:
        document = msgspec.json.decode(text[start.start() : text.rfind("}") + 1] if start else text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        document = None
    if not isinstance(document, dict) or "lldp" not in document:
        raise UpstreamError(f"this is not the whole output of lldpctl -f json: {quoted(' '.join(text[:200].split()))}")
    neighbours = set()
    for part in _objects(document["lldp"]):
        for interface, port in _named(part.get("interface"), "chassis"):
            for name, chassis in _named(port.get("chassis"), "id"):
                for found in _objects(chassis.get("id")):
                    if value := _text(found.get("value")):
                        kind = _text(found.get("type")).lower()
                        neighbours.add(
                            Neighbour(interface, f"{kind}:{value.lower() if kind == 'mac' else value}", name)
                        )
    return sorted(neighbours)


def _objects(level: Any) -> list[dict[str, Any]]:
    """Under `json`, a level is an object if it has one member and a list if it has several."""
    return [item for item in (level if isinstance(level, list) else [level]) if isinstance(item, dict)]


def _named(level: Any, content: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """`json` wraps each member in an object whose key is its name. `json0`, and a member with no name, do not."""
    for item in _objects(level):
        wrapped = [
            (name, inner) for name, value in item.items() for inner in _objects(value) if _objects(inner.get(content))
        ]
        yield from wrapped or [(_text(item.get("name")), item)]


def _text(value: Any) -> str:
    if boxed := _objects(value):
        value = boxed[0].get("value")
    return str(value).strip()[:255] if isinstance(value, str | int) else ""
