"""Picks records out of any JSON reply, by JSON Pointer."""

from typing import Any

from msgspec import Struct

from pipeline.clients.http import BadRecords
from pipeline.errors import UpstreamError
from pipeline.text import quoted
from stages.discovery.providers.clouds.http.params import Fields, Parsing
from stages.discovery.providers.records import Record

_ABSENT = object()


class Item(Struct, frozen=True):
    region: str
    record: Record


def items_in(document: Any, parsing: Parsing, bad: BadRecords) -> list[Item | None]:
    """`None` stands for a record that cannot be used, since it still counts in paging."""
    # Go writes an empty list as null.
    items = _at(document, parsing.items_pointer, _ABSENT)
    if not isinstance(items, list | None):
        raise _misfit("list", parsing.items_pointer, "parsing.itemsPointer")
    return [_usable(item, parsing.fields, bad) for item in items or ()]


def _usable(item: Any, fields: Fields, bad: BadRecords) -> Item | None:
    try:
        return _item(item, fields)
    except UpstreamError as error:
        bad.add(item, str(error).replace("the reply", "it", 1))
        bad.mentions[str(_at(item, fields.identity))] = bad.messages[-1]
        return None


def text_at(document: Any, pointer: str, key: str) -> str:
    """Empty where there is nothing. `key` is the parameter that holds the pointer."""
    return _text(_at(document, pointer), pointer, key)


def _item(item: Any, fields: Fields) -> Item:
    identity = text_at(item, fields.identity, "parsing.fields.identity")
    if not identity:
        raise _misfit("ID", fields.identity, "parsing.fields.identity")
    path = _at(item, fields.network_path)
    if not isinstance(path, list | None):
        raise _misfit("list", fields.network_path, "parsing.fields.networkPath")
    switches = tuple(_text(switch, fields.network_path, "parsing.fields.networkPath") for switch in path or ())
    # An empty pointer would be the whole item, and so stands for a field that is not wanted.
    domain = fields.accelerator_domain and text_at(item, fields.accelerator_domain, "parsing.fields.acceleratorDomain")
    region = fields.region and text_at(item, fields.region, "parsing.fields.region")
    return Item(region, Record(identity, switches, domain or None))


def _at(value: Any, pointer: str, absent: object = None) -> Any:
    for step in pointer.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return absent
    return value


def _text(value: Any, pointer: str, key: str) -> str:
    if type(value) not in (str, int, type(None)):
        raise _misfit("text or whole number", pointer, key)
    return "" if value is None else str(value)


def _misfit(wanted: str, pointer: str, key: str) -> UpstreamError:
    return UpstreamError(f"the reply has no {wanted} at {quoted(pointer)}; check {key}", transient=False)
