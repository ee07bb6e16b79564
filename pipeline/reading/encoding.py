"""Bytes to text, for files as editors, shells and spreadsheets save them."""

import math
from codecs import BOM_UTF8

from pipeline.errors import InputError

# The first that fits is taken. Left to its statistics, the library reads a short file with one accent as Urdu.
# These two fit only after their byte order marks.
_MARKED = ["utf_32", "utf_16"]
_NARROW = ["utf_8", "cp1252", "latin_1"]


def decode_text(data: bytes, name: str) -> str:
    """The text of file `name`, with Unix line ends and no byte order mark."""
    from charset_normalizer import from_bytes

    data = data.removeprefix(BOM_UTF8)
    # Any bytes fit Latin-1, so wide text has to be told from it by the NUL in its first character.
    wanted = _MARKED + (["utf_16_le" if data[0] else "utf_16_be"] if b"\0" in data[:4] else _NARROW)
    matches = from_bytes(data, cp_isolation=wanted, threshold=math.inf, preemptive_behaviour=False)
    if not (fits := [encoding for match in matches for encoding in match.could_be_from_charset]):
        raise InputError(f"{name} is not text, or is cut off in the middle of a character; save it as UTF-8")
    text = data.decode(min(fits, key=wanted.index), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
