"""PTM's `topology.dot`: an undirected Graphviz graph with one edge a cable."""

import re

from pipeline.errors import InputError
from stages.normalize.cabling.plans.model import PlannedCable

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
# Comments and attributes, which say nothing about where a cable goes.
_ASIDE = re.compile(rf'({_STRING})|//.*+|/\*(?s:.*?)(?:\*/|\Z)|#.*+|\[(?:{_STRING}|[^\]\["])*+\]')
_ID = rf"(?:{_STRING}|(?:[\w./]|-(?![->]))++)"
_EDGE = re.compile(rf"(?<![\w./-])({_ID})\s*+:\s*+({_ID})\s*+-[->]\s*+({_ID})\s*+:\s*+({_ID})|{_STRING}|(-[->])")
is_graph = re.compile(r"^[ \t]*+(?:strict\s++)?(?:di)?graph\b[^{,;]{0,200}+\{", re.IGNORECASE | re.MULTILINE).search


def read_dot(text: str, name: str) -> list[PlannedCable]:
    text = (
        text.replace("\u201c", '"')
        .replace("\u201d", '"')
        .replace("\xa0", " ")
        .replace("\u2013", "--")
        .replace("\u2014", "--")
    )
    text = _ASIDE.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
    cables = []
    for found in _EDGE.finditer(text):
        if found[5]:
            line = text.count("\n", 0, found.start()) + 1
            raise InputError(
                f'{name}, line {line}: write each cable with both ports, as "leaf":"swp1" -- "host":"eth0"'
            )
        if found[1]:
            cables.append(PlannedCable(*(part.strip('"').strip() for part in found.groups()[:4])))
    if text.count("{") > text.count("}"):
        raise InputError(f"{name} is cut off: the graph has no closing brace")
    return cables
