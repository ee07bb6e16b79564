"""Finds a component by name and imports it only then, so that nobody pays for an SDK they do not use."""

from collections.abc import Mapping
from functools import cached_property
from importlib import import_module
from typing import Generic, TypeVar, cast

from pipeline.errors import InputError
from pipeline.text import nearest, one_line

T = TypeVar("T")


class Registry(Generic[T]):
    """`built_in` maps a name to `module:Class` below `package`. Plugins use the entry points `topocast.<kind>s`."""

    def __init__(self, kind: str, package: str, built_in: Mapping[str, str]) -> None:
        self.kind = kind
        self._built_in = {name: f"{package}.{place}" for name, place in built_in.items()}

    def add(self, name: str, place: str) -> None:
        """For this process alone. `place` is a whole `module:Class`."""
        self._built_in[name] = place

    @cached_property
    def _plugins(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {entry.name: f"{entry.module}:{entry.attr}" for entry in entry_points(group=f"topocast.{self.kind}s")}

    def __contains__(self, name: str) -> bool:
        return name in self._built_in or name in self._plugins

    def names(self) -> list[str]:
        return sorted({*self._built_in, *self._plugins})

    def load(self, name: str) -> type[T]:
        if name not in self:
            close = nearest(name, self.names())
            hint = f"did you mean {close}?" if close else f"choose one of {', '.join(self.names())}"
            raise InputError(f"unsupported {self.kind} {one_line(name)}; {hint}")
        place = self._built_in.get(name) or self._plugins[name]
        module, _, attribute = place.partition(":")
        try:
            return cast("type[T]", getattr(import_module(module), attribute))
        except (ImportError, AttributeError) as error:
            raise InputError(f"the {self.kind} {name} cannot be loaded from {place}: {error}") from error
