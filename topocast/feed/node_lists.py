"""The value of `--nodes`: a host list, or a file that holds one or is a slurm.conf."""

import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from pipeline.errors import InputError
from pipeline.model.hostlist import expand
from pipeline.reading.encoding import decode_text
from pipeline.text import quoted
from topocast.config.loading import blamed_on
from topocast.feed.arguments import read_argument

# As slurm.conf has it, and `scontrol show nodes`.
_NODE_NAME = re.compile(r'^[ \t]*+NodeName[ \t]*+=[ \t]*+("[^"\n]*+"|\S++)', re.MULTILINE | re.IGNORECASE)
_INCLUDE = re.compile(r"^[ \t]*+Include[ \t]++(\S++)", re.MULTILINE | re.IGNORECASE)


def listed_nodes(nodes: str) -> list[str]:
    with blamed_on("--nodes"):
        # No host's name has a slash.
        if nodes.startswith("@") or ("/" in nodes and "\n" not in nodes and "=" not in nodes):
            path = Path(nodes.removeprefix("@"))
            text = _text_of(path)
        else:
            path, text = Path(), _without_comments(nodes)
        names = expand(_node_names(text, path, set())) or expand(text)
        if setting := next((name for name in names if "=" in name), None):
            raise InputError(
                f"{quoted(setting)} is not a host name; give a host list such as 'gpu[01-64]', or a slurm.conf with "
                "lines that start with NodeName="
            )
        if not names:
            raise InputError("the host list is empty")
        return names


def _text_of(path: Path) -> str:
    name, data = read_argument(str(path))
    # Comments are often in some other encoding, and do no harm.
    if "\ufffd" in (text := _without_comments(decode_text(data, name, errors="replace"))):
        decode_text(data, name)
    return text


def _without_comments(text: str) -> str:
    text = re.sub("#.*|^---$", "", text.removeprefix("\ufeff"), flags=re.MULTILINE)
    return re.sub(r"\\[ \t\r]*+\n", "", text)


def _node_names(text: str, path: Path, seen: set[Path]) -> Iterator[str]:
    values = (value.strip('"') for value in _NODE_NAME.findall(text))
    yield from (value for value in values if value.upper() != "DEFAULT")
    for pattern in _INCLUDE.findall(text):
        wanted = path.parent / pattern.replace("%c", "*")
        if not (found := sorted(glob(str(wanted)))) and "*" not in pattern:  # noqa: PTH207
            raise InputError(f"{path} includes {wanted}, which is not there; give the output of sinfo -h -o %N instead")
        for included in (Path(name).resolve() for name in found):
            if included not in seen:
                seen.add(included)
                yield from _node_names(_text_of(included), included, seen)
