"""Typed parameters from a document, as leniently as Topograph reads them.

Keys match in any case, text converts to numbers and booleans and back, and null means the default.
"""

import math
import operator
import re
from collections.abc import Mapping, Sized
from datetime import date, datetime, time
from functools import cache
from pathlib import PurePath
from typing import Annotated, Any, TypeVar, cast

import msgspec
from msgspec import Meta, Struct, inspect

from pipeline.errors import InputError
from pipeline.formats.duration import Duration, parse_duration
from pipeline.text import nearest, one_line, quoted

T = TypeVar("T")

_BOOLEANS = dict.fromkeys(("true", "t", "1", "yes", "on"), True) | dict.fromkeys(
    ("false", "f", "0", "no", "off"), False
)
# `dict` comes first since a check against an abstract class is slow.
_SECTIONS = (dict, Mapping, type(None))
_BOUNDS = (
    ("ge", operator.ge, "at least"),
    ("gt", operator.gt, "more than"),
    ("le", operator.le, "at most"),
    ("lt", operator.lt, "less than"),
    ("multiple_of", lambda number, step: abs(math.remainder(number, step)) < 1e-9, "a multiple of"),
)
_COLLECTIONS: dict[type, type] = {
    inspect.ListType: list,
    inspect.VarTupleType: tuple,
    inspect.SetType: set,
    inspect.FrozenSetType: frozenset,
}
_SCALARS: dict[type, Any] = {inspect.DateTimeType: datetime, inspect.DateType: date, inspect.TimeType: time}
_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,30}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?").fullmatch


class Params(Struct, frozen=True, kw_only=True, rename="camel"):
    """The base of every parameter struct. Field `node_selector` is key `nodeSelector`.

    `msgspec.Meta` bounds are enforced, and `__post_init__` may raise `InputError` for a rule across fields.
    """


def if_empty(meaning: object) -> Meta:
    """For a section in which `{}` stands for `meaning`, and null is a mistake rather than the default."""
    return Meta(extra={"if_empty": meaning})


def refuse_dry_run(key: str, where: str) -> None:
    """Any other unknown key is a warning, but whoever wrote this one expects that nothing is written."""
    from difflib import SequenceMatcher

    letters = re.sub("[^a-z]", "", key[:40].lower())
    if "dryrun" in letters or letters == "dry" or SequenceMatcher(None, letters, "dryrun").ratio() >= 0.8:
        raise _at(_join(where, key), "is not read here; write dryRun: true in a sink of the config, beside its engine")


def convert(
    value: Any, shape: type[T], where: str = "", unknown: list[str] | None = None, *, secret: bool = False
) -> T:
    """`value` as a `shape`. `where` is its key path, for messages; `unknown` collects one for each unknown key.

    With `secret`, no message quotes a value.
    """
    return cast("T", _Converter(unknown, secret).convert(value, _type_info(shape), where))  # type: ignore[arg-type]


@cache
def _type_info(shape: type) -> inspect.Type:
    return inspect.type_info(shape)


class _Converter:
    def __init__(self, unknown: list[str] | None, secret: bool) -> None:
        self._unknown, self._secret = unknown, secret
        # Worked out once for each type, as a model has thousands of entries.
        self._options: dict[tuple[int, type], inspect.Type] = {}
        self._fields: dict[type, dict[str, inspect.Field]] = {}

    def convert(self, value: Any, info: Any, where: str) -> Any:
        return _READERS.get(type(info), _Converter.scalar)(self, value, info, where)

    def _wrong(self, value: Any, wanted: str, where: str) -> InputError:
        if isinstance(value, dict | list):
            found = "a mapping" if isinstance(value, dict) else "a list"
        elif value is None:
            found = "nothing"
        else:
            found = "another value" if self._secret else quoted(value)
        return _at(where, f"expected {wanted}, got {found}")

    def anything(self, value: Any, info: inspect.AnyType, where: str) -> Any:
        return value

    def annotated(self, value: Any, info: inspect.Metadata, where: str) -> Any:
        has_meaning = "if_empty" in (info.extra or {})
        if has_meaning and value is None:
            raise _at(where, "is empty; fill it in, or leave it out")
        if info.extra and has_meaning and value == {}:
            return info.extra["if_empty"]
        return self.convert(value, info.type, where)

    def text(self, value: Any, info: inspect.StrType, where: str) -> str:
        text = value if type(value) is str else self._spelt(value, where)
        if info.min_length and not text.strip():
            raise _at(where, "must not be empty")
        if info.min_length and len(text) < info.min_length:
            raise _at(where, f"must have at least {info.min_length} characters")
        if info.max_length is not None and len(text) > info.max_length:
            raise _at(where, f"must have at most {info.max_length} characters")
        if info.pattern and not re.search(info.pattern, text):
            raise self._wrong(text, f"text that matches {info.pattern}", where)
        return text

    def _spelt(self, value: Any, where: str) -> str:
        if isinstance(value, dict | list) or value is None:
            raise self._wrong(value, "text", where)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value).lower() if isinstance(value, bool) else str(value)

    def boolean(self, value: Any, info: inspect.BoolType, where: str) -> bool:
        if (known := _BOOLEANS.get(str(value).strip().lower())) is None:
            raise self._wrong(value, "true or false", where)
        return known

    def number(self, value: Any, info: inspect.IntType | inspect.FloatType, where: str) -> float:
        whole = isinstance(info, inspect.IntType)
        text = str(value).strip()
        number = float(text) if _NUMBER(text) else math.nan
        if not math.isfinite(number) or (whole and not number.is_integer()):
            raise self._wrong(value, "a whole number" if whole else "a number", where)
        for bound, holds, words in _BOUNDS:
            if (limit := getattr(info, bound)) is not None and not holds(number, limit):
                raise self._wrong(value, f"{words} {limit}", where)
        return (int(text) if text.isdigit() else int(number)) if whole else number

    def custom(self, value: Any, info: inspect.CustomType, where: str) -> Any:
        if issubclass(info.cls, PurePath):
            return info.cls(self.text(value, inspect.StrType(min_length=1), where))
        if info.cls is not Duration:
            raise _at(where, f"its type {info.cls.__name__} cannot be read from a config; that is a bug in the plugin")
        if isinstance(value, dict | list):
            raise self._wrong(value, "a duration such as 15s", where)
        try:
            return parse_duration(str(value))
        except InputError as error:
            raise _at(where, str(error)) from error

    def choice(self, value: Any, info: inspect.LiteralType, where: str) -> Any:
        for option in info.values:
            if str(option).lower() == str(value).strip().lower():
                return option
        raise self._wrong(value, f"one of {', '.join(map(str, info.values))}", where)

    def sequence(self, value: Any, info: inspect.CollectionType, where: str) -> Any:
        if not isinstance(value, list | tuple):
            raise self._wrong(value, "a list", where)
        items = (self.convert(item, info.item_type, f"{where}[{index}]") for index, item in enumerate(value))
        return _within_length(_COLLECTIONS[type(info)](items), info, where)

    def fixed_tuple(self, value: Any, info: inspect.TupleType, where: str) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple) or len(value) != len(info.item_types):
            raise self._wrong(value, f"a list of {len(info.item_types)} items", where)
        return tuple(
            self.convert(value[index], item, f"{where}[{index}]") for index, item in enumerate(info.item_types)
        )

    def scalar(self, value: Any, info: Any, where: str) -> Any:
        """Enums, dates and their like are left to msgspec."""
        if not (shape := _SCALARS.get(type(info)) or getattr(info, "cls", None)):
            raise _at(where, "its type cannot be read from a config; that is a bug in the plugin")
        if (tz := getattr(info, "tz", None)) is not None:
            shape = Annotated[shape, Meta(tz=tz)]
        try:
            return msgspec.convert(str(value) if isinstance(value, str) else value, shape, strict=False)
        except msgspec.ValidationError as error:
            raise _at(where, "is not valid" if self._secret else str(error)) from error

    def mapping(self, value: Any, info: inspect.DictType, where: str) -> Any:
        if not isinstance(value, Mapping):
            raise self._wrong(value, "a mapping", where)
        # A label with nothing after its colon has the empty value.
        blank = "" if isinstance(info.value_type, inspect.StrType) else None
        items = {
            key
            if type(info.key_type) is inspect.AnyType
            else self.convert(key, info.key_type, _join(where, key)): self.convert(
                blank if item is None else item, info.value_type, _join(where, key)
            )
            for key, item in value.items()
        }
        return _within_length(items, info, where)

    def union(self, value: Any, info: inspect.UnionType, where: str) -> Any:
        if value is None and info.includes_none:
            return None
        form = type(value) if isinstance(value, dict | list) else str
        if (key := (id(info), form)) not in self._options:
            options = [option for option in info.types if not isinstance(option, inspect.NoneType)]
            self._options[key] = next((option for option in options if _form_of(option) is form), options[0])
        return self.convert(value, self._options[key], where)

    def struct(self, value: Any, info: inspect.StructType, where: str) -> Any:
        if not isinstance(value, _SECTIONS):
            raise self._wrong(value, "a mapping", where)
        if (fields := self._fields.get(info.cls)) is None:
            fields = self._fields[info.cls] = {field.encode_name.lower(): field for field in info.fields}
        given: dict[str, Any] = {}
        for key, item in (value or {}).items():
            if not (field := fields.get(key.lower())):
                self._note_unknown(key, info, where)
            elif field.name in given:
                raise _at(_join(where, field.encode_name), "is given twice, in different case; keep one")
            elif (
                item is not None
                or isinstance(field.type, inspect.AnyType)
                or "if_empty" in (getattr(field.type, "extra", None) or {})
            ):
                given[field.name] = self.convert(item, field.type, _join(where, field.encode_name))
        for field in info.fields:
            if field.required and field.name not in given:
                close = nearest(field.encode_name, (key for key in value or {} if key.lower() not in fields))
                hint = f"; is {quoted(close)} meant to be it?" if close else ""
                raise _at(_join(where, field.encode_name), f"is required{hint}")
        try:
            return info.cls(**given)
        except InputError as error:
            raise _at(where, str(error)) from error

    def _note_unknown(self, key: str, info: inspect.StructType, where: str) -> None:
        known = [field.encode_name for field in info.fields]
        # Where parameters are read only in part, a key may be known to the rest.
        if self._unknown is not None or "params" in known or "engine" in known:
            refuse_dry_run(key, where)
        strict = info.forbid_unknown_fields
        if strict or (self._unknown is not None and len(self._unknown) < 100):
            close = nearest(key, known)
            hint = f"did you mean {close}?" if close else f"the keys here are: {', '.join(known) or 'none'}"
            if "params" in known:
                hint += f"{'' if close else '.'} A component's own keys go under params"
            error = _at(_join(where, key), f"unknown key; {hint}")
            if strict or self._unknown is None:
                raise error
            self._unknown.append(str(error))


_READERS: dict[type, Any] = {
    inspect.AnyType: _Converter.anything,
    inspect.Metadata: _Converter.annotated,
    inspect.StrType: _Converter.text,
    inspect.BoolType: _Converter.boolean,
    inspect.IntType: _Converter.number,
    inspect.FloatType: _Converter.number,
    inspect.CustomType: _Converter.custom,
    inspect.LiteralType: _Converter.choice,
    **dict.fromkeys(_COLLECTIONS, _Converter.sequence),
    inspect.TupleType: _Converter.fixed_tuple,
    inspect.DictType: _Converter.mapping,
    inspect.UnionType: _Converter.union,
    inspect.StructType: _Converter.struct,
}


def _within_length(items: Sized, info: inspect.CollectionType | inspect.DictType, where: str) -> Sized:
    if len(items) < (info.min_length or 0):
        raise _at(where, f"must have at least {info.min_length} items" if items else "must not be empty")
    if info.max_length is not None and len(items) > info.max_length:
        raise _at(where, f"must have at most {info.max_length} items")
    return items


def _form_of(info: inspect.Type) -> type:
    if isinstance(info, inspect.Metadata):
        return _form_of(info.type)
    if isinstance(info, inspect.StructType | inspect.DictType):
        return dict
    return list if isinstance(info, inspect.CollectionType | inspect.TupleType) else str


def _join(where: str, key: str) -> str:
    return f"{where}.{key}" if where else key


def _at(where: str, message: str) -> InputError:
    return InputError(f"{one_line(where[:300])}: {message}" if where else message)
