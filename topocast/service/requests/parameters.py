"""Which parameters a request has chosen for itself."""

from collections.abc import Iterator, Mapping
from typing import Any

from pipeline.formats.documents import with_json_types
from pipeline.formats.marks import Marked


def chosen(paths: Marked, asked: Mapping[str, Any], configured: Mapping[str, Any]) -> Iterator[str]:
    """The paths at which a request's completed parameters are not the config's. Null in place of a value counts."""
    for path, said in paths.items():
        own, given = value_at(configured, path), value_at(asked, path)
        if own is None and "if_set" in said:
            continue
        if _or_default(given, said) != _or_default(own, said):
            yield path


def value_at(params: Mapping[str, Any], path: str) -> Any:
    """Two spellings of one key are refused later, so neither can hide behind the other."""
    value: Any = params
    for part in path.lower().split("."):
        section = value if isinstance(value, Mapping) else {}
        value = {key.lower(): item for key, item in section.items() if item is not None}.get(part)
    return with_json_types(value)


def _or_default(value: object, said: Mapping[str, Any]) -> object:
    return said.get("default") if value in (None, "") else value
