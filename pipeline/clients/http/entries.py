"""Reads a reply in which a few records are malformed, so that each costs only itself."""

from collections.abc import Iterator
from functools import cache
from types import UnionType
from typing import Any, ClassVar, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from pipeline.errors import UpstreamError
from pipeline.model.problems import Problem
from pipeline.secrets import redact
from pipeline.text import counted, one_line

T = TypeVar("T")

_MOST_PROBLEMS = 20


class Entry(Struct, frozen=True, gc=False):
    """The base of a reply struct that may be left out of its list or map if it is malformed."""

    # Whether other records' places depend on it, so that the answer is partial without it.
    is_shared: ClassVar[bool] = False


class BadRecords:
    """The records of one discovery that could not be used."""

    def __init__(self, service: str) -> None:
        self._service = service
        self.messages: list[str] = []
        # By each text in a bad record, its message. An instance's ID is looked up here.
        self.mentions: dict[str, str] = {}
        self.partial = ""

    def add(self, record: object, fault: str, *, is_shared: bool = False) -> None:
        shown = one_line(redact(msgspec.json.encode(record).decode()))
        shown = shown if len(shown) <= 200 else f"{shown[:200]}..."
        message = f"{self._service} sent a record that cannot be used ({one_line(redact(fault))[:200]}): {shown}"
        self.messages.append(message)
        self.mentions.update(dict.fromkeys(_texts(record), message))
        if is_shared:
            self.partial = self.partial or message

    def problems(self) -> list[Problem]:
        """They are notes, as a record may be about a machine outside the cluster."""
        messages = [*dict.fromkeys(self.messages)]
        if (more := len(messages) - _MOST_PROBLEMS) > 0:
            messages[_MOST_PROBLEMS:] = [f"{self._service} sent {counted(more, 'more record')} that cannot be used"]
        return [Problem("bad-record", message, severity="note") for message in messages]

    def check(self, *, any_good: bool) -> None:
        """With no good record, the fault probably lies in the parameters or the API's version."""
        if self.messages and not any_good:
            raise UpstreamError(f"nothing usable was found. {self.messages[0]}", transient=False)

    def decode(self, body: bytes, shape: type[T]) -> T:
        """Raises `ValidationError` for a fault outside any `Entry`."""
        try:
            return msgspec.json.decode(body, type=shape, strict=False)
        except msgspec.ValidationError:
            return msgspec.convert(self._pruned(msgspec.json.decode(body), shape), shape, strict=False)

    def _pruned(self, value: Any, shape: Any) -> Any:
        if isinstance(shape, UnionType):
            shape = get_args(shape)[0]
        if isinstance(value, list) and get_origin(shape) is list:
            (inner,) = get_args(shape)
            items = (self._pruned(item, inner) for item in value)
            return [item for item in items if self._stays(item, inner)]
        if isinstance(value, dict) and get_origin(shape) is dict:
            inner = get_args(shape)[1]
            pairs = ((key, self._pruned(item, inner)) for key, item in value.items())
            return {key: item for key, item in pairs if self._stays(item, inner, key)}
        if isinstance(value, dict) and isinstance(shape, type) and issubclass(shape, Struct):
            return value | {key: self._pruned(value[key], of) for key, of in _fields(shape).items() if key in value}
        return value

    def _stays(self, item: object, shape: Any, key: str = "") -> bool:
        if not (isinstance(shape, type) and issubclass(shape, Entry)):
            return True
        try:
            msgspec.convert(item, shape, strict=False)
        except msgspec.ValidationError as error:
            self.add({key: item} if key else item, str(error), is_shared=shape.is_shared)
            return False
        return True


@cache
def _fields(shape: Any) -> dict[str, Any]:
    return {field.encode_name: field.type for field in msgspec.structs.fields(shape)}


def _texts(record: object) -> Iterator[str]:
    if isinstance(record, dict):
        yield from (str(value) for value in record.values() if isinstance(value, str | int))
