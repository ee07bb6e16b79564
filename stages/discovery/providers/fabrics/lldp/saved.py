"""A file of `lldpctl` output: of one node or, with pdsh's labels, of many."""

import re
from collections.abc import Collection, Sequence

from msgspec import Struct

from pipeline.errors import UpstreamError
from pipeline.text import some
from stages.discovery.providers.fabrics.lldp.neighbours import (
    JSON_START,
    KEYVALUE_START,
    BrokenOffError,
    Neighbour,
    parse_neighbours,
)

_HOST = r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,252}+"
_LINE = rf"^[ \t]*+(?:{_HOST}:[ \t]*+)?"
_LABELLED = re.compile(rf"[ \t]*+({_HOST}):(?:[ \t](.*)|)").fullmatch
_PLAIN = re.compile(rf"{_LINE}(?:LLDP neighbors:|Interface:[ \t]++\S++ via: )", re.MULTILINE).search
_READABLE = re.compile(rf'{_LINE}(?:lldp\.[^=\s]+\.via=|(?:\{{[ \t]*+)?"lldp"[ \t]*+:)', re.MULTILINE).search
_NOTICE = re.compile(r"pdsh@\S{0,253}: (\S{1,253}): ")
# Where a label may end and a line of lldpctl's begin, in the middle of a line.
_JOINT = re.compile(r': (?=lldp\.|[ \t]*+[]{}"])')
_LAST_KEY = re.compile(r"\.[\w-]{1,64}\.[\w-]{1,64}=").search


class Sweep(Struct, frozen=True):
    # Each host's neighbours, or why they are not known.
    hosts: dict[str, Sequence[Neighbour] | str]
    # Why hosts may be missing from it.
    partial: str = ""


def is_lldp_output(head: str) -> bool:
    """Whether a file that starts so is from lldpctl, in any of its forms."""
    return bool(_READABLE(head) or _PLAIN(head))


def read_saved(text: str) -> Sweep | list[Neighbour]:
    """A list if the file has no labels. Raises `UpstreamError` if it cannot be used at all."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not _READABLE(text) and _PLAIN(text):
        raise UpstreamError(
            "this is lldpctl's plain output, which is meant for people; "
            "save that of lldpctl -f json, as with: pdsh -w HOSTS lldpctl -f json"
        )
    is_labelled = not JSON_START.search(text) and not KEYVALUE_START.search(text)
    if is_labelled and (lines := _lines_by_host(text)):
        return _sweep(text, lines)
    neighbours = parse_neighbours(text)
    if _ends_within_a_line(text):
        raise BrokenOffError("the file ends in the middle of a line; save the output again")
    return neighbours


def _lines_by_host(text: str) -> dict[str, list[tuple[int, str]]]:
    lines: dict[str, list[tuple[int, str]]] = {}
    for number, line in enumerate(text.split("\n")):
        if found := _LABELLED(line):
            lines.setdefault(found[1], []).append((number, found[2] or ""))
    # When a host's output stops within a line, pdsh prints another host's next line straight after it.
    for own in lines.values():
        for index in range(max(len(own) - 2, 0), len(own)):
            number, line = own[index]
            if joined := _joined_line(line, lines):
                rest, host, other = joined
                own[index] = number, rest
                lines[host].append((number, other))
    return {host: sorted(own) for host, own in lines.items()}


def _joined_line(line: str, hosts: Collection[str]) -> tuple[str, str, str] | None:
    """What is left of the line, then the other host and its line."""
    for joint in list(_JOINT.finditer(line))[-3:]:
        for start in range(max(joint.start() - 253, 0), joint.start()):
            if (host := line[start : joint.start()]) in hosts:
                return line[:start], host, line[joint.end() :]
    return None


def _sweep(text: str, lines: dict[str, list[tuple[int, str]]]) -> Sweep:
    hosts: dict[str, Sequence[Neighbour] | str] = {}
    unfinished = []
    last_start, dropped = max(own[0][0] for own in lines.values()), set(_NOTICE.findall(text))
    for host, own in lines.items():
        try:
            hosts[host] = parse_neighbours("\n".join(line for _, line in own))
        except UpstreamError as error:
            hosts[host] = str(error)
            # If pdsh reported the host or went on to another, its connection dropped. If not, the file may be cut.
            if isinstance(error, BrokenOffError) and host not in dropped and own[-1][0] >= last_start:
                unfinished.append(host)
    if unfinished:
        return Sweep(hosts, f"it ends within the output of {some(unfinished)}")
    return Sweep(hosts, "it ends in the middle of a line" if _ends_within_a_line(text) else "")


def _ends_within_a_line(text: str) -> bool:
    """Editors and scripts drop the last newline, so its absence alone proves nothing."""
    before, _, last = text.rpartition("\n")
    labelled = _LABELLED(last)
    line = ((labelled[2] or "") if labelled else last).strip()
    if not line.startswith("lldp."):
        return "lldp.".startswith(line) if labelled else bool(re.fullmatch(_HOST, line))
    if not (key := _LAST_KEY(line)) or line.endswith("="):
        return True
    # The line is taken for whole if an earlier neighbour ended with the same key.
    is_usual_end = re.search(rf"{re.escape(key[0])}.{{0,999}}\n\s*+.{{0,999}}\.via=", before)
    return before.count(".via=") > 1 and not is_usual_end
