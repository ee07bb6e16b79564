"""What Kubernetes accepts as a name, a label key or a label value."""

import re
from collections.abc import Mapping
from hashlib import sha256

from pipeline.errors import InputError
from pipeline.text import fnv1a_64, quoted

MAX_LABEL_VALUE = 63

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_is_subdomain = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*").fullmatch
_is_word = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?").fullmatch
_WORD_RULE = "at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit"


def is_object_name(name: str) -> bool:
    return len(name) <= 253 and bool(_is_subdomain(name))


def is_label_value(value: str) -> bool:
    return not value or bool(_is_word(value))


def check_object_name(name: str, where: str) -> None:
    if not is_object_name(name):
        raise InputError(
            f"{where}: {quoted(name)} is not a valid object name; use lower-case letters, digits, '-' and '.'"
        )


def check_namespace(name: str, where: str) -> None:
    if len(name) > 63 or not re.fullmatch(_DNS_LABEL, name):
        raise InputError(
            f"{where}: {quoted(name)} is not a valid namespace; use at most 63 lower-case letters, digits and '-'"
        )


def check_label_key(key: str, where: str) -> None:
    prefix, slash, name = key.rpartition("/")
    if not _is_word(name) or (slash and not is_object_name(prefix)):
        raise InputError(
            f"{where}: {quoted(key)} is not a valid label key; "
            f"after an optional lower-case prefix such as example.com/, use {_WORD_RULE}"
        )


def check_labels(labels: Mapping[str, str], where: str) -> None:
    for key, value in labels.items():
        check_label_key(key, where)
        if not is_label_value(value):
            raise InputError(f"{where}: {quoted(value)} is not a valid label value; use {_WORD_RULE}")


def label_value(text: str) -> str:
    """`text` if it is a valid value. Otherwise one that is, the same every time and different for each text."""
    if is_label_value(text):
        return text
    if len(text.encode(errors="replace")) > MAX_LABEL_VALUE:
        return f"x{fnv1a_64(text.encode(errors='surrogatepass')):x}"
    return hashed_value(text)


def hashed_value(text: str) -> str:
    """As much of `text` as a value can hold, then a hash of all of it."""
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", text)[: MAX_LABEL_VALUE - 17].strip("-_.")
    return f"{readable or 'x'}-{fnv1a_64(text.encode(errors='surrogatepass')):016x}"


def name_for(prefix: str, value: str) -> str:
    """An object's name of at most 63 characters, as Topograph forms it: the prefix, a slug and a hash."""
    digest = sha256(value.encode(errors="replace")).hexdigest()[:8]
    slug = re.sub("[^a-z0-9]+", "-", value.lower()).strip("-")[: MAX_LABEL_VALUE - len(prefix) - 10].strip("-")
    return f"{prefix}-{slug or 'value'}-{digest}"
