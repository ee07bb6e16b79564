"""Follows the `Include` lines of Slurm's configuration files."""

import re
from glob import escape, glob
from pathlib import Path

import anyio

from pipeline.clients.access import real_path
from pipeline.clients.files import read_bytes, read_file
from pipeline.errors import InputError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES
from pipeline.formats.encoding import decode_text
from pipeline.text import one_line, some

_INCLUDE = re.compile(r"^[ \t]*+Include[ \t]++([^\s#\0]++).*+", re.MULTILINE | re.IGNORECASE)
_CLUSTER_NAME = re.compile(r'^[ \t]*+ClusterName[ \t]*+=[ \t]*+"?([\w.-]++)', re.MULTILINE | re.IGNORECASE).search


async def read_slurm_conf(path: Path) -> str:
    return (await read_includes(await read_file(path, MAX_DOCUMENT_BYTES), path)).decode()


async def read_includes(data: bytes, path: Path) -> bytes:
    """`with_includes` in a thread, as a file system can hang."""
    return (await anyio.to_thread.run_sync(with_includes, data, path, abandon_on_cancel=True)).encode()


def with_includes(data: bytes, path: Path) -> str:
    """The text of the file at `path`, whose content is `data`, with each `Include` line replaced by what it names.

    Raises `InputError` if an included file cannot be read.
    """
    text = decode_text(data, str(path))
    named = _CLUSTER_NAME(text)
    # Slurm puts the cluster's name for %c. Only slurm.conf says what that is.
    cluster = named[1].lower() if named else "*"
    seen, room = {real_path(path)}, MAX_DOCUMENT_BYTES

    def expanded(text: str, parent: Path) -> str:
        return _INCLUDE.sub(lambda line: "\n".join(read(one, parent) for one in _named(line[1], parent, cluster)), text)

    def read(file: Path, parent: Path) -> str:
        nonlocal room
        # Each file is read once, which also ends a circle of them.
        if (real := real_path(file)) in seen:
            return ""
        seen.add(real)
        try:
            content = read_bytes(file, MAX_DOCUMENT_BYTES)
        except InputError as error:
            raise InputError(f"{parent} has an Include line, but {error}", status=error.status) from error
        if (room := room - len(content)) < 0:
            raise InputError(f"{path} includes more than the limit of {MAX_DOCUMENT_BYTES >> 20} MiB")
        return expanded(decode_text(content, str(file)), file)

    return expanded(text, path)


def _named(name: str, parent: Path, cluster: str) -> list[Path]:
    """A relative name counts from the file that includes it."""
    if "*" not in name and "%c" not in name:
        return [parent.parent / name]
    found = sorted(glob(str(Path(escape(str(parent.parent)), name.replace("%c", cluster)))))  # noqa: PTH207
    if "*" not in name and len(found) != 1:
        fault = f"which fits several files ({some(found)})" if found else "which is not there"
        raise InputError(f"{parent} includes {one_line(name)}, {fault}; write the cluster's name in place of %c")
    return [*map(Path, found)]
