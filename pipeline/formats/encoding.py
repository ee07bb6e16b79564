"""Bytes to text, for files as editors, shells and spreadsheets save them."""

import math
from codecs import BOM_UTF8

from pipeline.errors import InputError

# These fit only after their byte order marks.
_MARKED = ["utf_32", "utf_16"]
_NARROW = ["utf_8", "cp1252", "latin_1"]


def decode_text(data: bytes, name: str) -> str:
    """The text of file `name`, with Unix line ends and no byte order mark."""
    data = data.removeprefix(BOM_UTF8)
    text = data.decode(_encoding_of(data, name), "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def as_utf8(data: bytes, name: str) -> bytes:
    """`decode_text`, as bytes. A large file that is clean already is not copied."""
    is_clean = b"\r" not in data and not data.startswith(BOM_UTF8) and _encoding_of(data, name) == "utf_8"
    return data if is_clean else decode_text(data, name).encode()


def _encoding_of(data: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    # Any bytes fit Latin-1, so wide text has to be told from it by the NUL in its first character.
    wanted = _MARKED + (["utf_16_le" if data[0] else "utf_16_be"] if b"\0" in data[:4] else _NARROW)
    matches = from_bytes(data, cp_isolation=wanted, threshold=math.inf, preemptive_behaviour=False)
    if not (fits := [encoding for match in matches for encoding in match.could_be_from_charset]):
        raise InputError(f"{name} is not text, or is cut off in the middle of a character; save it as UTF-8")
    # The first that fits. Left to its statistics, the library reads a short file with one accent as Urdu or Chinese.
    return min(fits, key=wanted.index)
