"""Names for devices by GUID: the node name map of the InfiniBand tools, or lines of `host: GUID` from pdsh."""

import re

from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.capture import TYPESET

MAX_NAME_MAP_BYTES = 64 << 20

_ENTRY = re.compile(
    r"""(?:0[xX]([0-9a-fA-F]{1,16})|([0-9a-fA-F]{16}))\s++(?:"([^"]*+)"|([^"'#,;]++))\s*+(?:#.*)?"""
).fullmatch
# ibstat spells a GUID as a number, and sysfs in four groups, which a GID has after the subnet's own four.
_LABELLED = re.compile(
    r"([A-Za-z0-9_][A-Za-z0-9_.-]*+)\s*+:\s*+(?:(?:Port|Node) GUID:\s*+)?"
    r"(?:0[xX]([0-9a-fA-F]{1,16})|(?:(?:[0-9a-f]{4}:){4})?((?:[0-9a-f]{4}:){3}[0-9a-f]{4}))\s*+(?:#.*)?"
).fullmatch


def parse_name_map(data: bytes, name: str) -> dict[int, str]:
    descriptions: dict[int, str] = {}
    text = decode_text(data, name).translate(str.maketrans(TYPESET))
    for number, raw in enumerate(text.split("\n"), 1):
        if not (line := raw.strip()) or line.startswith("#"):
            continue
        guid, description = _entry(line)
        if not description:
            raise InputError(
                f'{name}, line {number}: expected a GUID and a name, as in 0x0002c90300a1b2c0 "gpu01 mlx5_0" or '
                f"gpu01: 0x0002c90300a1b2c0, got {quoted(line)}"
            )
        if (first := descriptions.setdefault(int(guid, 16), description)) != description:
            raise InputError(f"{name}, line {number}: this GUID already has the name {quoted(first)}; keep one")
    return descriptions


def _entry(line: str) -> tuple[str, str]:
    if entry := _ENTRY(line):
        return entry[1] or entry[2], " ".join((entry[3] or entry[4] or "").split())
    if entry := _LABELLED(line):
        return entry[2] or entry[3].replace(":", ""), entry[1]
    return "", ""
