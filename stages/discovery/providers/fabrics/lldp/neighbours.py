"""Reads what `lldpctl` prints as `json`, `json0` or `keyvalue`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address
from typing import Any, Literal

import msgspec
from msgspec import Struct

from pipeline.errors import UpstreamError
from pipeline.text import quoted

QUERY_SECONDS = 20.0

JSON_START = re.compile(r"^[ \t]*+\{", re.MULTILINE)
KEYVALUE_START = re.compile(r"^[ \t]*+lldp\.", re.MULTILINE)

_MAC = re.compile(r"mac:((?:[0-9a-f]{2}[:.-]?){5}[0-9a-f]{2})", re.IGNORECASE).fullmatch
_VIA = re.compile(r"lldp\.([^=]+)\.via").fullmatch
_ID_TYPES = ("mac", "ifname", "ifalias", "local", "ip", "unhandled")
_FORWARDING = frozenset({"Bridge", "Router"})
# The operational MAU type, such as `100GbaseCR4 - ...` or `1000BaseTFD - ...`.
_SPEED = re.compile(r"([0-9]{1,4})(g|gig)?base", re.IGNORECASE).match
# lldpd lists a neighbour for two minutes after its last packet, unless it has seen the link go down.
_IS_UNDER_TWO_MINUTES = re.compile(r"0 days?, 00:0[01]:[0-9]{2}").fullmatch


class BrokenOffError(UpstreamError):
    """The output starts as lldpctl's does, and does not reach its end."""


class Neighbour(Struct, frozen=True, order=True, omit_defaults=True):
    # The node's own interface.
    interface: str
    # The type and value of the chassis ID, as in `mac:00:11:22:33:44:55`.
    chassis: str
    name: str = ""
    # Its management address.
    address: str = ""
    port: str = ""
    rate: str = ""
    # What its enabled capabilities make it. Empty if it announces none.
    role: Literal["switch", "station", ""] = ""
    # Whether one that it has replaced may still be listed.
    is_new: bool = False

    @property
    def switch(self) -> str:
        if mac := _MAC(self.chassis):
            return "lldp-" + re.sub("[:.-]", "", mac[1]).lower()
        return hashed_id(self.chassis)


def hashed_id(text: str) -> str:
    return "lldp-" + sha256(text.encode()).hexdigest()[:16]


def query(socket: str) -> list[str]:
    return ["lldpctl", *(["-u", socket] if socket else []), "-f", "json"]


def parse_neighbours(text: str) -> list[Neighbour]:
    """Raises `UpstreamError` if the text is anything else, or was cut off."""
    # A login script may print before the command does, and a person may have noted something after it.
    as_json, as_keyvalue = JSON_START.search(text), KEYVALUE_START.search(text)
    if as_keyvalue and not (as_json and as_json.start() < as_keyvalue.start()):
        return sorted(set(_from_keyvalue(text)))
    try:
        document = msgspec.json.decode(text[as_json.start() : text.rfind("}") + 1] if as_json else text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        document = None
    if as_json and document is None:
        raise BrokenOffError(f"the output of lldpctl breaks off, at {quoted(' '.join(text[-60:].split()))}")
    if not isinstance(document, dict) or "lldp" not in document:
        raise UpstreamError(f"this is not the output of lldpctl -f json: {quoted(' '.join(text[:200].split()))}")
    return sorted(set(_from_json(document["lldp"])))


def _from_json(level: Any) -> Iterator[Neighbour]:
    for part in _objects(level):
        for interface, heard in _named(part.get("interface"), "chassis"):
            port = _first(heard.get("port"))
            port_id = _first(port.get("id"))
            for name, chassis in _named(heard.get("chassis"), "id"):
                addresses = chassis.get("mgmt-ip")
                enabled = (each for each in _objects(chassis.get("capability")) if each.get("enabled") in (True, "on"))
                for found in _objects(chassis.get("id")):
                    if value := _text(found.get("value")):
                        yield Neighbour(
                            interface,
                            _chassis(_text(found.get("type")), value),
                            name,
                            _address(map(_text, addresses if isinstance(addresses, list) else [addresses])),
                            _port(_text(port_id.get("type")), _text(port_id.get("value")), _text(port.get("descr"))),
                            _rate(_text(_first(port.get("auto-negotiation")).get("current"))),
                            _role({_text(each.get("type")) for each in enabled}),
                            bool(_IS_UNDER_TWO_MINUTES(_text(heard.get("age")))),
                        )


def _from_keyvalue(text: str) -> Iterator[Neighbour]:
    """A neighbour's lines start with `via`, which also shows where an interface's name with dots in it ends."""
    records: list[tuple[str, dict[str, list[str]]]] = []
    prefix = ""
    for line in text.split("\n"):
        key, _, value = line.strip().partition("=")
        if via := _VIA(key):
            prefix = key.removesuffix("via")
            records.append((_text(via[1]), {}))
        elif prefix and key.startswith(prefix) and value:
            records[-1][1].setdefault(key.removeprefix(prefix), []).append(_text(value))
        elif key.startswith("lldp.") and not (prefix and key.startswith(prefix)):
            raise BrokenOffError(f"the output of lldpctl is not whole, at {quoted(line.strip())}")
    return (_from_record(interface, fields) for interface, fields in records)


def _from_record(interface: str, fields: Mapping[str, Sequence[str]]) -> Neighbour:
    def first(key: str) -> str:
        return fields[key][0] if key in fields else ""

    chassis, port = (next((kind for kind in _ID_TYPES if f"{of}.{kind}" in fields), "") for of in ("chassis", "port"))
    # Every neighbour has both IDs, and the port's comes after all that tells which switch it is.
    if not chassis or not port:
        raise BrokenOffError(f"the output of lldpctl breaks off, in a neighbour on {quoted(interface)}")
    enabled = {
        key.split(".")[1] for key in fields if re.fullmatch(r"chassis\.\w+\.enabled", key) and first(key) == "on"
    }
    return Neighbour(
        interface,
        _chassis(chassis, first(f"chassis.{chassis}")),
        first("chassis.name"),
        _address(fields.get("chassis.mgmt-ip", ())),
        _port(port, first(f"port.{port}"), first("port.descr")),
        _rate(first("port.auto-negotiation.current")),
        _role(enabled),
        bool(_IS_UNDER_TWO_MINUTES(first("age"))),
    )


def _chassis(kind: str, value: str) -> str:
    return f"{kind}:{value}".lower() if kind.lower() == "mac" else f"{kind.lower()}:{value}"


def _address(addresses: Iterable[str]) -> str:
    """The lowest one that can stand for a whole switch, IPv4 before IPv6."""
    return min(filter(_is_own_address, addresses), key=lambda address: (":" in address, address), default="")


@lru_cache(4096)
def _is_own_address(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_link_local or address.is_unspecified)


def _port(kind: str, value: str, description: str) -> str:
    """Where the ID is a MAC address or an index, the description holds the name, unless someone has written in it."""
    if kind in ("ifname", "ifalias", "local") and not value.isdecimal():
        return value
    return description if len(description.split()) == 1 else value if value.isdecimal() else ""


def _rate(mau_type: str) -> str:
    if not (found := _SPEED(mau_type)):
        return ""
    megabits = int(found[1]) * (1000 if found[2] else 1)
    return f"{megabits / 1000:g}G" if megabits >= 1000 else f"{megabits}M"


def _role(enabled: set[str]) -> Literal["switch", "station", ""]:
    return "switch" if enabled & _FORWARDING else "station" if enabled - {"Other", "Repeater"} else ""


def _objects(level: Any) -> list[dict[str, Any]]:
    """Under `json`, a level is an object if it has one member and a list if it has several."""
    return [item for item in (level if isinstance(level, list) else [level]) if isinstance(item, dict)]


def _first(level: Any) -> dict[str, Any]:
    return next(iter(_objects(level)), {})


def _named(level: Any, content: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """`json` wraps each member in an object whose key is its name. `json0`, and a member with no name, do not."""
    for item in _objects(level):
        wrapped = [
            (name, inner) for name, value in item.items() for inner in _objects(value) if _objects(inner.get(content))
        ]
        yield from wrapped or [(_text(item.get("name")), item)]


def _text(value: Any) -> str:
    if not isinstance(value, str):
        value = _first(value).get("value", value)
    return str(value).strip()[:255] if isinstance(value, str | int) else ""
