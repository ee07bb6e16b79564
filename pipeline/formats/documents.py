"""YAML and JSON documents, read within limits and without guessing types.

YAML would make numbers and booleans of names such as `007`, `1e3` and `no`. Here every scalar but null stays text,
and `params.convert` gives it the type that its field has.
"""

import json
import re
from contextlib import suppress
from typing import Any

import yaml

from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.text import quoted

MAX_DOCUMENT_BYTES = 32 << 20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TYPED = re.compile(r"true|false|True|False|TRUE|FALSE|-?(?:0|[1-9][0-9]{0,18})(?:\.[0-9]{1,18})?").fullmatch
# No JSON string spans lines, so a whole line like these is never data.
_REMARK = re.compile(r"^[ \t]*+(?://.*|#.*|---[ \t]*$)", re.MULTILINE)
_JSON_START = re.compile(r"(?:\s++|//.*+|#.*+|---)*+\{").match
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class Unquoted(str):
    """A scalar that other YAML readers take for a number or a boolean."""

    __slots__ = ()


def with_json_types(value: Any) -> Any:
    """`value` as a JSON request would have spelt it."""
    if isinstance(value, dict):
        return {str(key): with_json_types(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_json_types(item) for item in value]
    return json.loads(value.lower()) if isinstance(value, Unquoted) else value


def load_document(data: bytes, name: str) -> Any:
    """The one YAML or JSON document in file `name`; `None` if there is none."""
    if len(data) > MAX_DOCUMENT_BYTES:
        raise InputError(f"{name} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
    text = decode_text(data, name)
    if _JSON_START(text):
        # JSON is not quite YAML: it may be indented with tabs. If this fails, YAML's message has the line.
        with suppress(InputError):
            return load_json(text)
    try:
        return _YamlBuilder(text).build()
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain(error, text, name)) from error
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InputError(f"{name}, line {line}: a control character is not allowed here; remove it") from error


def load_json(text: str) -> Any:
    if text.count(",") + text.count("[") + text.count("{") > MAX_VALUES:
        raise InputError(f"it holds more than {MAX_VALUES:,} values")
    try:
        value = json.loads(_REMARK.sub("", text), object_pairs_hook=_unique_keys, parse_constant=_refuse_constant)
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except RecursionError as error:
        raise InputError(f"it is nested more than {MAX_DEPTH} levels deep") from error
    except ValueError as error:
        raise InputError(str(error)) from error
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        inner = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [child for children in inner for child in children if isinstance(child, dict | list)]
        if not level:
            return value
    raise InputError(f"it is nested more than {MAX_DEPTH} levels deep")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quoted(key)} is given twice")
        mapping[key] = value
    return mapping


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _explain(error: yaml.MarkedYAMLError, text: str, name: str) -> str:
    """PyYAML's own message quotes the line, which may hold a secret."""
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n", number + 1)[number : number + 1])
    message = f"{name}, line {number + 1}: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != number:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if line.startswith("```"):
        return f"{message}; remove the Markdown fence"
    if pasted := re.search("[\u00a0\u201c\u201d]", text):
        at = text.count("\n", 0, pasted.start()) + 1
        return f"{message}; line {at} has a non-breaking space or a curly quote, so retype it"
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return f"{message}; indent with spaces, not tabs"
    if error.context and "flow" in error.context and re.search(r"\w\[", line):
        return f'{message}; put a host list in quotes, as in ["gpu[1-4]"]'
    return message


class _YamlBuilder:
    """Builds values straight from the C parser's events, which is faster than PyYAML's loader and can count."""

    def __init__(self, text: str) -> None:
        self._next = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def build(self) -> Any:
        document = None
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(self._next(), 0)
                if value is not None and document is not None:
                    raise _refusal(event, "a second document starts here; keep one in a file")
                document = document if value is None else value
        return document

    def _value(self, event: Any, depth: int) -> Any:
        before, outer_deepest = self._values, self._deepest
        self._values += 1
        self._deepest = depth
        kind = type(event)
        if kind is yaml.ScalarEvent:
            value = event.value
            if event.implicit[0]:
                value = None if value in _NULLS else Unquoted(value) if _TYPED(value) else value
        elif kind is yaml.AliasEvent:
            value = self._alias(event, depth)
        elif depth < MAX_DEPTH:
            value = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._sequence(depth + 1)
        else:
            self._deepest += 1
        if self._deepest > MAX_DEPTH:
            raise _refusal(event, f"values are nested more than {MAX_DEPTH} levels deep")
        if self._values > MAX_VALUES:
            raise _refusal(event, f"the file holds more than {MAX_VALUES:,} values, counting what aliases repeat")
        if event.anchor and kind is not yaml.AliasEvent:
            # A long text that is repeated costs what many values do.
            weight = len(value) // 32 if isinstance(value, str) else self._values - before
            self._anchors[event.anchor] = value, weight, self._deepest - depth
        if outer_deepest > self._deepest:
            self._deepest = outer_deepest
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _refusal(event, "this alias has no anchor before it; put text that starts with * in quotes")
        value, weight, height = self._anchors[event.anchor]
        self._values += weight
        self._deepest = depth + height
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        event: Any
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = event.value if type(event) is yaml.ScalarEvent and not event.anchor else self._value(event, depth)
            if not isinstance(key, str):
                raise _refusal(event, "a key must be text; put it in quotes")
            if key in mapping:
                raise _refusal(event, f"the key {quoted(key)} is given twice; keep one")
            value = self._value(self._next(), depth)
            if key != "<<":
                mapping[key] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _refusal(event, "only mappings can be merged with <<")
                inherited = merged | inherited
        return inherited | mapping if inherited else mapping


def _refusal(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
