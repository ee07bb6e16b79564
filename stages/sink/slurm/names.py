"""Turns any text into a name that Slurm reads as one word, in a host list too."""

import re
from collections import Counter
from collections.abc import Container, Mapping

# The limit of a switch name in topology.conf. Other names only have to fit in a host list.
MAX_NAME_LENGTH = 64
MAX_LONG_NAME_LENGTH = 253

WORD = r"""[^\s,\[\]{}#="'\\]++"""
is_word = re.compile(WORD).fullmatch
_SAFE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+/@-]*").fullmatch
_NOT_PLAIN = re.compile(r"[^A-Za-z0-9_.-]+")
# Slurm holds a name's trailing digits in 64 bits, and takes a longer number for another name.
_MAX_DIGITS = 18


def is_loadable_name(name: str, limit: int = MAX_NAME_LENGTH) -> bool:
    """An adopted name need only be this. A name of our own choosing is also safe in a node's `Topology=`."""
    too_many_digits = len(name) > _MAX_DIGITS and name[-_MAX_DIGITS - 1 :].isdigit()
    return len(name) <= limit and bool(is_word(name)) and name.isprintable() and not too_many_digits


def is_safe(name: str, limit: int = MAX_NAME_LENGTH) -> bool:
    return bool(_SAFE(name)) and is_loadable_name(name, limit)


def safe_names(wanted: Mapping[str, str], limit: int = MAX_NAME_LENGTH, adopted: Container[str] = ()) -> dict[str, str]:
    """A distinct, safe name for each ID: the wanted one if it will do, else a likeness that ends in the ID's hash."""
    claims = Counter(wanted.values())
    names = {
        key: name
        for key, name in wanted.items()
        if (claims[name] == 1 or key == name) and (is_loadable_name if name in adopted else is_safe)(name, limit)
    }
    taken = set(names.values())
    for key in sorted(wanted.keys() - names.keys()):
        name = _likeness(wanted[key], key)
        while name in taken:
            name = _likeness(wanted[key], name)
        names[key] = name
        taken.add(name)
    return names


def _likeness(text: str, identity: str) -> str:
    from hashlib import sha256

    digest = sha256(identity.encode(errors="surrogatepass")).hexdigest()[:8]
    slug = _NOT_PLAIN.sub("_", text).strip("_.-")[: MAX_NAME_LENGTH - len(digest) - 1]
    return f"{slug or 'x'}-{digest}"
