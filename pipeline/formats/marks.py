"""What an HTTP request may do with a parameter, said on its declaration, as in `Annotated[bool, CONFIG_ONLY]`.

A request may set any parameter that has no mark, and may always repeat the config's value. A mark on a section
stands for all that is in it. Marks within the items of a list or mapping are not seen, so mark the whole.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any

from msgspec import Meta, inspect


def config_only(*, unless: str) -> Meta:
    """`unless` is the default, which Topograph's requests spell out. That chooses nothing."""
    return Meta(extra={"config_only": True, "default": unless})


# It chooses a program, a place to run it, or what the process's own identity is used for.
CONFIG_ONLY = Meta(extra={"config_only": True})
CONFIG_ONLY_IF_SET = Meta(extra={"config_only": True, "if_set": True})
# It decides where credentials go, so a request that sets it brings its own.
ENDPOINT = Meta(extra={"endpoint": True})
ADDRESS = Meta(extra={"endpoint": True, "address": True})
# It chooses what is fetched from the `ADDRESS` or extracted, so a request that sets it brings its own credentials.
CHOOSES_DATA = Meta(extra={"chooses_data": True})
# It holds the key of a Node's label, or a list or mapping of them. A request may give only those that the config names.
READS_LABELS = Meta(extra={"reads_labels": True})
WRITES_LABELS = Meta(extra={"writes_labels": True})

# Which Nodes it selects tells what their labels are.
NodeSelector = Annotated[dict[str, str], READS_LABELS]


# By key path, all that a parameter's marks say.
Marked = Mapping[str, Mapping[str, Any]]


def marked(shape: type, mark: Meta) -> Marked:
    """The parameters in `shape` that have this mark."""
    return {path: said for path, said in _marks(shape) if said.keys() >= set(mark.extra or ())}


@cache
def _marks(shape: type) -> list[tuple[str, Mapping[str, Any]]]:
    return list(_walk(inspect.type_info(shape), "", ()))


def _walk(info: inspect.Type, path: str, within: tuple[type, ...]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if isinstance(info, inspect.Metadata):
        yield path, info.extra or {}
        yield from _walk(info.type, path, within)
    elif isinstance(info, inspect.UnionType):
        for option in info.types:
            yield from _walk(option, path, within)
    elif isinstance(info, inspect.StructType) and info.cls not in within:
        for field in info.fields:
            yield from _walk(field.type, f"{path}.{field.encode_name}".removeprefix("."), (*within, info.cls))
