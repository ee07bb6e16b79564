"""`iblinkinfo`: a line for each port, under a header for each device or, with `-l`, each complete in itself.

Every cable is listed from both ends, so a line whose counterpart is missing shows that the text was cut off.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from pipeline.errors import InputError
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.formats.links import Kind, Link, Port, rate_of, scan_of
from stages.discovery.providers.fabrics.infiniband.scan import Scan

_GUID = r"0x([0-9a-fA-F]{16})"
_LID_AND_PORT = r"([0-9]{1,5})\s++([0-9]{1,3})\s*+\[[^\]]{0,8}\]"
_HEADER = re.compile(rf"(?:Switch:?\s++{_GUID}|CA:|(Router:|RT:))(.*):").fullmatch
_NEAR = re.compile(rf'(?:{_GUID}\s++(?:"(.{{0,200}})"\s++)?)?{_LID_AND_PORT}\s*+').fullmatch
_FAR = re.compile(rf'\s*+(?:{_GUID}\s++)?{_LID_AND_PORT}\s*+"(.{{0,200}})"').match
_RATE = re.compile(r"\s*+([0-9]{1,2})X\s++([0-9.]{1,12}) Gbps( \(FDR10\))?").match
_SWITCH_MODEL = re.compile(r"^MF\d++;|Quantum|Switch-?(?:IB|X)|Infiniscale", re.IGNORECASE).search

# Either stands for the far end of a link that is up, if that end did not answer.
_NO_FAR_END = re.compile('""|Port not available').search
_MOST_ADAPTER_PORTS = 4
# Newer switches have one more, for the aggregation node within.
_USUAL_PORT_COUNTS = frozenset({8, 12, 24, 36, 37, 40, 41, 64, 65, 80, 81, 128, 129, 144, 145})
_AGAIN = "run iblinkinfo again and save all of its output"


class _End(Struct, frozen=True, gc=False):
    """A port as the lines at both of its cable's ends name it. Only `-l` has the GUID in both."""

    guid: str
    lid: str
    number: int
    description: str


class _Line(Struct, frozen=True, gc=False):
    number: int
    # `-l` does not say.
    kind: Kind | None
    guid: int
    near: _End
    # `None` for a port with no cable, or whose far end did not answer.
    far: _End | None
    rate: str
    is_up: bool


def read(text: str, name: str) -> Scan:
    # Runs from several hosts may have been saved in one file.
    lines = [*{(line.guid, line.near.number): line for line in _lines(text, name)}.values()]
    port_counts = Counter(line.guid for line in lines)
    lids = Counter(guid for guid, _ in {(line.guid, line.near.lid) for line in lines})

    def port_of(line: _Line) -> Port:
        # With `-l`, an adapter's ports each have a GUID and a LID of their own, and a switch's share them.
        shared = port_counts[line.guid] > 1 and lids[line.guid] == 1
        kind: Kind = "switch" if shared or line.near.number > _MOST_ADAPTER_PORTS else "adapter"
        return Port(line.kind or kind, line.guid, line.near.number, line.near.description)

    ports = [port_of(line) for line in lines]
    switches_only = all(port.kind == "switch" for port in ports)
    gap = _doubt(ports, port_counts, switches_only=switches_only) if ports else ""
    if silent := next((line for line in lines if line.is_up and not line.far), None):
        gap = f"the device at port {silent.near.number} of {quoted(silent.near.description)} did not answer; {_AGAIN}"
    return scan_of(_links(lines, ports, name, switches_only=switches_only), name, gap)


def _lines(text: str, name: str) -> Iterator[_Line]:
    kind: Kind | None = None
    guid = description = ""
    for number, whole in enumerate(text.split("\n"), 1):
        before, arrow, rest = whole.strip().partition("==(")
        if not arrow:
            if header := _HEADER(before):
                kind = "switch" if header[1] else "router" if header[2] else "adapter"
                guid, description = header[1] or "", _squeezed(header[3])
            continue
        state, arrow, after = rest.partition(")==>")
        near, far = _NEAR(before), _FAR(after)
        if not near or not (near[1] or guid) or not (far or "Down" in state or _NO_FAR_END(after)):
            raise InputError(f"{name}, line {number}: this line of iblinkinfo is cut off or garbled; {_AGAIN}")
        is_complete = near[2] is not None
        yield _Line(
            number,
            None if is_complete else kind,
            int(near[1] or guid, 16),
            _End(near[1] if is_complete else "", near[3], int(near[4]), _squeezed(near[2] or description)),
            _End(far[1] or "", far[2], int(far[3]), _squeezed(far[4])) if far else None,
            _rate_in(state),
            "LinkUp" in state and "Down" not in state,
        )


def _rate_in(state: str) -> str:
    return rate_of(speed[1], "FDR10" if speed[3] else speed[2]) if (speed := _RATE(state)) else ""


def _squeezed(description: str) -> str:
    return " ".join(description.split())


def _links(lines: Sequence[_Line], ports: Sequence[Port], name: str, *, switches_only: bool) -> Iterator[Link]:
    by_ends: dict[tuple[_End, _End], Port] = {}
    for line, port in zip(lines, ports, strict=True):
        if line.far and by_ends.setdefault((line.near, line.far), port) is not port:
            raise InputError(
                f"{name}, line {line.number}: several devices are called {quoted(line.near.description)} and have "
                f"LID {line.near.lid}, so their cables cannot be told apart; run iblinkinfo -l or ibnetdiscover"
            )
    listed = {(line.near.guid, line.near.lid, line.near.description) for line in lines}
    for line, port in zip(lines, ports, strict=True):
        if not (far := line.far):
            continue
        if other := by_ends.get((far, line.near)):
            yield port, other, line.rate
        elif switches_only and _may_be_adapter(far) and (far.guid, far.lid, far.description) not in listed:
            # The default form gives no GUID here. Any number will do that no other adapter has.
            guid = int(far.guid, 16) if far.guid else 0xFF << 56 | (port.guid << 8 | port.number) % (1 << 56)
            yield port, Port("adapter", guid, far.number, far.description), line.rate
        else:
            raise InputError(
                f"{name}, line {line.number}: the capture is cut off: a cable leads to port {far.number} of "
                f"{quoted(far.description)}, whose own line is missing; {_AGAIN}"
            )


def _may_be_adapter(end: _End) -> bool:
    is_built_in = "Aggregation Node" in end.description
    return end.number <= _MOST_ADAPTER_PORTS and (is_built_in or not _SWITCH_MODEL(end.description))


def _doubt(ports: Sequence[Port], port_counts: Mapping[int, int], *, switches_only: bool) -> str:
    """Why text whose cables all have both ends may still have been cut off."""
    if switches_only:
        return "no adapter has a line of its own, so a cut would not show; run iblinkinfo without --switches-only"
    # The device that was scanned from comes last, and that is nearly always an adapter.
    last = ports[-1]
    others = {count for guid, count in port_counts.items() if guid != last.guid and count > 1}
    if last.kind == "switch" and last.number not in _USUAL_PORT_COUNTS | others:
        return f"it ends at port {last.number} of {quoted(last.description)}, so it may be cut off; {_AGAIN}"
    return ""
