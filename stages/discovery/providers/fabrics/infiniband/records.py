"""The default format of `ibnetdiscover`, which is also that of `-g`: a record for each device, a line for each port.

Every cable is in a switch's record, so the adapters' own records are only counted, unless something is amiss.
No pattern relies on tabs, which copying tends to lose.
"""

import re
from collections.abc import Iterator
from sys import intern

from stages.discovery.providers.fabrics.infiniband.scan import Run, Scan, Switch, SwitchPort, port_key

# Text is worked on in pieces of about this size, so that no single call keeps other threads waiting.
_PIECE_BYTES = 1 << 18

_GUID = "[0-9a-f]{1,16}+"
_ANY_HEADER = re.compile(rb'(?:Switch|Ca|Rt)[ \t]*+\d++[ \t]*+"[SHR]-')
_SWITCH = re.compile(rf'Switch[ \t]*+\d++[ \t]*+"(S-{_GUID})"(?:[^"\n]*+"(.*)")?')
_ADAPTER = re.compile(rf'Ca[ \t]*+\d++[ \t]*+"H-({_GUID})"(?:[^"\n]*+"(.*)")?')
_ADAPTER_START = re.compile(r'Ca[ \t]*+\d++[ \t]*+"H-')
_ROUTER_START = re.compile(r'Rt[ \t]*+\d++[ \t]*+"R-')
# These two do nearly all the work. A search for a rare first letter is twice as fast as one for a quote.
_TO_ADAPTER = re.compile(r'H-(?<="H-)([0-9a-f]{1,16}+"\[[0-9]{1,3}+)\][^"\n]*+(?:"([^"\n]*+)")?')
_TO_SWITCH = re.compile(r'S-(?<="S-)[^"]*+(?="\[)')
_ADAPTER_PORT = re.compile(rf'\n[ \t]*+\[([0-9]{{1,3}})\][^"\n]*+"(S-{_GUID})"\[')
# A port's number, its far end, that end's port, and the rate, which comes after the last quote.
_PORT = re.compile(
    r'\n[ \t]*+\[([0-9]{1,3}+)\][^"\n]*+"(?:(S-[^"]++)|H-([^"]++))"\[([0-9]{1,3}+)\]'
    r'(?:.*[ \t]([0-9]{1,2}+x[A-Z][A-Z0-9]*+)(?!.*"))?'
)
_HARDWARE = rb"%s=0x0*+([0-9a-f]++)[^\n]*+\s++(?:sysimgguid[^\n]*+\s++)?(?:switch|ca)guid=0x([0-9a-f]{1,16}+)"


class _Ports:
    """A switch's record, whose ports are parsed only when they are read."""

    __slots__ = ("_record",)

    def __init__(self, record: memoryview) -> None:
        self._record = record

    def __iter__(self) -> Iterator[SwitchPort]:
        lines = _PORT.findall(str(self._record, errors="replace"))
        return iter(
            [
                (int(port), peer or f'{guid}"[{far_port}', int(far_port), intern(rate))
                for port, peer, guid, far_port, rate in lines
            ]
        )


def read_records(data: bytes, start: int, end: int) -> Run:
    """The one run between `start` and `end`."""
    scan, adapter_records = Scan(texts=(memoryview(data)[start:end],)), 0
    for piece in _pieces(data, start, end):
        text = str(piece, errors="replace")
        first_adapter = _ADAPTER_START.search(text)
        adapter_records += len(_ADAPTER_START.findall(text, first_adapter.start())) if first_adapter else 0
        for header, stop in _spans(_SWITCH, text):
            if first_adapter and first_adapter.start() < stop:
                stop = _before(_ADAPTER_START, text, header.end(), stop)
            if text.find("R", header.end(), stop) >= 0:
                stop = _before(_ROUTER_START, text, header.end(), stop)
            adapters = dict(_TO_ADAPTER.findall(text, header.end(), stop))
            # One copy of each ID makes every later set operation a comparison of pointers.
            peers = tuple(map(intern, set(_TO_SWITCH.findall(text, header.end(), stop))))
            # Where each character took one byte, the record need not be copied.
            record = piece[header.end() : stop] if len(text) == len(piece) else text[header.end() : stop].encode()
            scan.add(intern(header[1]), Switch(header[2] or "", adapters, peers, _Ports(memoryview(record))))
    unrecorded = set[str]().union(*(switch.peers for switch in scan.switches.values())) - scan.switches.keys()
    if adapter_records != scan.size() or any("" in switch.adapters.values() for switch in scan.switches.values()):
        unrecorded |= _check_adapters(_pieces(data, start, end), scan)
    return Run(scan, unrecorded)


def hardware_of(scan: Scan, key: str) -> dict[str, str]:
    """By each device's GUID in 16 digits, its `devid` or its `sysimgguid`, unless that is zero."""
    pattern = re.compile(_HARDWARE % key.encode())
    return {guid.decode().zfill(16): value.decode() for text in scan.texts for value, guid in pattern.findall(text)}


def _check_adapters(pieces: Iterator[memoryview], scan: Scan) -> set[str]:
    """Read the adapters' records too. They make up for a switch's line that was garbled, wrapped or chopped."""
    descriptions, unrecorded = {}, set()
    for piece in pieces:
        text = str(piece, errors="replace")
        for header, stop in _spans(_ADAPTER, text):
            descriptions[header[1]] = header[2] or ""
            stop = _before(_ROUTER_START, text, header.end(), _before(_SWITCH, text, header.end(), stop))
            for port, switch_id in _ADAPTER_PORT.findall(text, header.end(), stop):
                if switch := scan.switches.get(switch_id):
                    switch.adapters.setdefault(port_key(header[1], port), "")
                else:
                    unrecorded.add(switch_id)
    for switch in scan.switches.values():
        for key, description in switch.adapters.items():
            if (guid := key.partition('"')[0]) not in descriptions:
                unrecorded.add(f"H-{guid}")
            elif not description:
                switch.adapters[key] = descriptions[guid]
    return unrecorded


def _pieces(data: bytes, start: int, end: int) -> Iterator[memoryview]:
    while start < end:
        header = _ANY_HEADER.search(data, min(start + _PIECE_BYTES, end), end)
        stop = header.start() if header else end
        yield memoryview(data)[start:stop]
        start = stop


def _spans(pattern: re.Pattern[str], text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Each header, and where the next of its kind starts."""
    headers = list(pattern.finditer(text))
    return zip(headers, [*(header.start() for header in headers[1:]), len(text)], strict=False)


def _before(pattern: re.Pattern[str], text: str, start: int, stop: int) -> int:
    found = pattern.search(text, start, stop)
    return found.start() if found else stop
