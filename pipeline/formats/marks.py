"""What an HTTP request may do with a parameter, said on its declaration, as in `Annotated[str, READS_LABELS]`."""

from collections.abc import Iterator
from functools import cache
from typing import Annotated

from msgspec import Meta, inspect

# It holds the key of a Node's label, or a list or mapping of them. A request may give only those that the config names.
READS_LABELS = Meta(extra={"reads_labels": True})
WRITES_LABELS = Meta(extra={"writes_labels": True})

# Which Nodes it selects tells what their labels are.
NodeSelector = Annotated[dict[str, str], READS_LABELS]


def marked(shape: type, mark: Meta) -> list[str]:
    """The key paths in `shape` that have this mark."""
    return [path for path, names in _marks(shape) if names >= set(mark.extra or ())]


@cache
def _marks(shape: type) -> list[tuple[str, set[str]]]:
    return list(_walk(inspect.type_info(shape), "", ()))


def _walk(info: inspect.Type, path: str, within: tuple[type, ...]) -> Iterator[tuple[str, set[str]]]:
    if isinstance(info, inspect.Metadata):
        yield path, set(info.extra or ())
        yield from _walk(info.type, path, within)
    elif isinstance(info, inspect.UnionType):
        for option in info.types:
            yield from _walk(option, path, within)
    elif isinstance(info, inspect.StructType) and info.cls not in within:
        for field in info.fields:
            yield from _walk(field.type, f"{path}.{field.encode_name}".removeprefix("."), (*within, info.cls))
