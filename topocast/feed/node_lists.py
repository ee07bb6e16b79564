"""The value of `--nodes`: a host list, or a file that holds one, or is a slurm.conf or the table of `sinfo`."""

import re
from pathlib import Path

from pipeline.clients.files import name_of, read_argument
from pipeline.clients.slurm_conf import with_includes
from pipeline.errors import InputError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES
from pipeline.model.hostlist import expand
from pipeline.text import quoted
from topocast.config.loading import blamed_on

# As slurm.conf has it, and `scontrol show nodes`.
_NODE_NAME = re.compile(r'^[ \t]*+NodeName[ \t]*+=[ \t]*+("[^"\n]*+"|\S++)', re.MULTILINE | re.IGNORECASE)
# The default table of `sinfo --noheader`.
_SINFO_ROW = re.compile(r"^\s*+\S++\s++(?:up|down|drain|inact)\s++\S++\s++\d++\s++\S++[ \t]*+(\S*+)", re.MULTILINE)
_SINFO_HEADINGS = ("NODELIST", "HOSTNAMES")


def listed_nodes(nodes: str) -> list[str]:
    with blamed_on("--nodes"):
        # No host's name has a slash.
        if nodes.startswith("@") or ("/" in nodes and "\n" not in nodes and "=" not in nodes):
            path = Path(nodes.removeprefix("@"))
            nodes = with_includes(read_argument(path, MAX_DOCUMENT_BYTES), Path(name_of(path)))
        text = _column_of_sinfo(_without_comments(nodes))
        values = (value.strip('"') for value in _NODE_NAME.findall(text))
        names = expand(value for value in values if value.upper() != "DEFAULT") or expand(text)
        if setting := next((name for name in names if "=" in name), None):
            raise InputError(
                f"{quoted(setting)} is not a host name; give a host list such as 'gpu[01-64]', or a slurm.conf with "
                "lines that start with NodeName="
            )
        if not names:
            raise InputError("the host list is empty")
        return names


def _column_of_sinfo(text: str) -> str:
    """Any other text is returned as it is."""
    rows = [words for line in text.splitlines() if (words := line.split())]
    for number, heading in enumerate(rows[:5]):
        if column := next((name for name in _SINFO_HEADINGS if name in heading), None):
            # A reason may be several words, and a partition with no nodes has no list.
            index = -1 if heading[-1] == column else heading.index(column)
            if lists := [row[index] for row in rows[number + 1 :] if len(row) >= len(heading) and row != heading]:
                return "\n".join(lists)
        if column or (heading[0] == "PARTITION" and len(heading) > 1):
            raise InputError(
                "no nodes can be read from this table of sinfo; save the output of: sinfo --noheader --format=%N"
            )
    return "\n".join(_SINFO_ROW.findall(text)) or text


def _without_comments(text: str) -> str:
    text = re.sub("#.*|^---$", "", text.removeprefix("\ufeff"), flags=re.MULTILINE)
    return re.sub(r"\\[ \t\r]*+\n", "", text)
