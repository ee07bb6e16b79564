"""Which files a component may read and write, which depends on who chose its parameters."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from pipeline.clients.files import read_file, within_limit
from pipeline.errors import InputError
from pipeline.text import quoted


class InputFile(Struct, frozen=True):
    # What messages call it.
    name: str
    # `None` when it was read before the pipeline started, as standard input is.
    path: Path | None
    content: bytes = b""

    async def read(self, limit: int) -> bytes:
        return await read_file(self.path, limit) if self.path else within_limit(self.content, self.name, limit)


class FileAccess:
    """The operator's access: any path, relative ones counting from `base`."""

    def __init__(self, base: Path, preloaded: Mapping[str, bytes] | None = None, model_dir: Path | None = None) -> None:
        self._base, self._model_dir = base.absolute(), model_dir
        self._preloaded = preloaded or {}

    def input(self, name: str, *, embedded: Path | None = None) -> InputFile:
        """The file that a parameter names. A bare name that is not found is tried in `modelDir`, then `embedded`."""
        if name in self._preloaded:
            return InputFile(name, None, self._preloaded[name])
        path = self._resolve(name)
        elsewhere = None if os.path.lexists(path) else _found_in(self._model_dir, name) or _found_in(embedded, name)
        return elsewhere or InputFile(str(path), path)

    def output(self, name: str) -> Path:
        """The path that a parameter names for writing. Ask again before each write: symlinks can change."""
        return self._resolve(name)

    def _resolve(self, name: str) -> Path:
        if not name or "\0" in name or len(name) > 4000:
            raise InputError(f"{quoted(name)} is not a file name")
        return self._base / name


class CallerAccess(FileAccess):
    """An HTTP caller's access: the files that the config names, `modelDir` and `http.writablePaths`."""

    def __init__(
        self, base: Path, *, configured: frozenset[str], model_dir: Path | None, writable: Sequence[str]
    ) -> None:
        super().__init__(base, model_dir=model_dir)
        self._configured, self._writable = configured, writable

    def input(self, name: str, *, embedded: Path | None = None) -> InputFile:
        if name in self._configured:
            return super().input(name, embedded=embedded)
        self._resolve(name)
        if not _is_bare(name):
            raise InputError(f"{quoted(name)} is a path; a request can only give the name of a file in modelDir")
        if self._model_dir and os.path.lexists(path := self._model_dir / name):
            if not real_path(path).is_relative_to(real_path(self._model_dir)):
                raise InputError(f"{quoted(name)} is a link that leads out of modelDir", status=403)
            return InputFile(name, path)
        if found := _found_in(embedded, name):
            return found
        raise InputError(f"there is no file {quoted(name)}; put it in the folder that the setting modelDir names")

    def output(self, name: str) -> Path:
        path = self._resolve(name)
        if not any(_matches(real_path(path), pattern) for pattern in self._writable):
            raise InputError(f"a request may not write {quoted(name, 200)}; add it to http.writablePaths", status=403)
        return path


def real_path(path: Path) -> Path:
    # Unlike Path.resolve, this does not raise on a loop of links.
    return Path(os.path.realpath(path))


def _matches(real: Path, pattern: str) -> bool:
    """Links are followed in the part of the pattern that the operator spelt out, and nowhere else."""
    parts = Path(pattern).parts
    fixed = next((index for index, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
    root = real_path(Path(*parts[:fixed]))
    return real.is_relative_to(root) and _matches_parts(real.relative_to(root).parts, parts[fixed:])


def _matches_parts(names: Sequence[str], globs: Sequence[str]) -> bool:
    if not globs:
        return not names
    if globs[0] == "**":
        return any(_matches_parts(names[skipped:], globs[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], globs[0]) and _matches_parts(names[1:], globs[1:])


def _is_bare(name: str) -> bool:
    return "/" not in name and "\\" not in name and name not in (".", "..") and len(name) < 200


def _found_in(folder: Path | None, name: str) -> InputFile | None:
    if folder and _is_bare(name):
        for path in (folder / name, folder / f"{name}.yaml"):
            if path.is_file():
                return InputFile(name, path)
    return None
