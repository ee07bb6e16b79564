"""Slurm's host lists, read apart from the code that writes them."""

import re


def expand(text):
    """The names in a list such as `gpu[01-03,07],login`, in order."""
    return [name for item in re.findall(r"(?:\[[^]]*\]|[^,\s])+", text) for name in _names(item)]


def _names(item):
    if not (found := re.fullmatch(r"(.*?)\[(.*?)\](.*)", item)):
        return [item]
    ranges = [part.split("-") for part in found[2].split(",")]
    numbers = [str(n).zfill(len(ends[0])) for ends in ranges for n in range(int(ends[0]), int(ends[-1]) + 1)]
    return [found[1] + number + rest for number in numbers for rest in _names(found[3])]
