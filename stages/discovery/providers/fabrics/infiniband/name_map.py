"""The node name map of the InfiniBand tools: on each line a GUID, and the description to use for that device."""

import re

from pipeline.errors import InputError
from pipeline.reading.encoding import decode_text
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.capture import TYPESET

MAX_NAME_MAP_BYTES = 64 << 20

_ENTRY = re.compile(
    r"""(?:0[xX]([0-9a-fA-F]{1,16})|([0-9a-fA-F]{16}))\s++(?:"([^"]*+)"|([^"'#,;]++))\s*+(?:#.*)?"""
).fullmatch


def parse_name_map(data: bytes, name: str) -> dict[int, str]:
    descriptions: dict[int, str] = {}
    # Comments are often in some other encoding, and do no harm.
    text = decode_text(data, name, errors="replace").translate(str.maketrans(TYPESET))
    for number, raw in enumerate(text.split("\n"), 1):
        if not (line := raw.strip()) or line.startswith("#"):
            continue
        entry = _ENTRY(line)
        if not entry or not (description := " ".join((entry[3] or entry[4] or "").split())):
            raise InputError(
                f'{name}, line {number}: expected a GUID and a name, as in 0x0002c90300a1b2c0 "gpu01 mlx5_0", '
                f"got {quoted(line)}"
            )
        if (first := descriptions.setdefault(int(entry[1] or entry[2], 16), description)) != description:
            raise InputError(f"{name}, line {number}: this GUID already has the name {quoted(first)}; keep one")
    return descriptions
