"""OpenSM's `opensm-subnet.lst`: a line for each linked port, with both ends of its cable. All numbers are hex."""

import re

from pipeline.errors import InputError
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.formats.links import Kind, Link, Port, rate_of, scan_of
from stages.discovery.providers.fabrics.infiniband.scan import Scan

_END = (
    r"\{\s*+(SW|CA|Rt)(?:-SM)?\s++Ports:[^{}]{0,80}?NodeGUID:([0-9a-fA-F]{16})[^{}]{0,200}+"
    r"\{(.{0,200}?)\}\s*+LID:[0-9a-fA-F]++\s++PN:([0-9a-fA-F]{1,2})\s*+\}\s*+"
)
_LINE = re.compile(rf"{_END}{_END}(?:PHY=([0-9]*+)\S*+\s++LOG=(\S++)\s++SPD=(\S++))?").match
_KINDS: dict[str, Kind] = {"SW": "switch", "CA": "adapter", "Rt": "router"}
_AGAIN = "copy the file again once OpenSM has written all of it"


def read(text: str, name: str) -> Scan:
    links: dict[tuple[int, int], tuple[int, Link]] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.strip()).startswith("{"):
            continue
        if not (found := _LINE(line)):
            raise InputError(f"{name}, line {number}: this line of a subnet list is cut off or garbled; {_AGAIN}")
        near, far = _port(*found.group(1, 2, 3, 4)), _port(*found.group(5, 6, 7, 8))
        if found[10] != "DWN":
            links[near.guid, near.number] = number, (near, far, rate_of(found[9] or "", found[11] or ""))
    lonely = [(number, far) for number, (_, far, _) in links.values() if (far.guid, far.number) not in links]
    if 0 < len(lonely) < len(links):
        number, far = lonely[0]
        raise InputError(
            f"{name}, line {number}: the list is cut off: a cable leads to port {far.number} of "
            f"{quoted(far.description)}, whose own line is missing; {_AGAIN}"
        )
    gap = f"no cable is listed from both ends, so the list may be cut off; {_AGAIN}" if lonely else ""
    return scan_of((link for _, link in links.values()), name, gap)


def _port(kind: str, guid: str, description: str, number: str) -> Port:
    return Port(_KINDS[kind], int(guid, 16), int(number, 16), description.strip())
