"""Reads the output of `ibnetdiscover` and its kind as sites save it, with several runs, pdsh prefixes and noise."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec import Struct

from pipeline.errors import InputError
from pipeline.formats.encoding import as_utf8
from pipeline.supervision import compute
from pipeline.text import counted, one_line, quoted
from stages.discovery.providers.fabrics.infiniband.formats import format_of, read_format
from stages.discovery.providers.fabrics.infiniband.formats.links import SWITCHLESS
from stages.discovery.providers.fabrics.infiniband.ports import read_ports
from stages.discovery.providers.fabrics.infiniband.records import read_records
from stages.discovery.providers.fabrics.infiniband.scan import Run, Scan, merge_scans

MAX_CAPTURE_BYTES = 256 << 20

# What mail and wiki programs make of pasted text.
TYPESET = {
    "\xa0": " ",
    "\u2018": "'",
    "\u2019": "'",
    "\u201c": '"',
    "\u201d": '"',
    "\u2013": "-",
    "\u2014": "-",
    "\ufeff": "",
}

_HEADER = b"Topology file"
_HEAD_BYTES = 1 << 16
_LINE_BYTES = 1000
# A host with one adapter takes about this much of a capture.
_BYTES_PER_NODE = 300
_AGAIN = "run ibnetdiscover again and save all of its output"

_ESCAPES = re.compile(rb"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,400}\x07?)")
_PREFIX = re.compile(rb"[ \t]*+([A-Za-z0-9_][A-Za-z0-9_.@-]{0,252}+):(?:[ \t]|$)")
_PREFIXED_RECORD = re.compile(
    rb'[ \t]*+(?!CA:)[A-Za-z0-9_.@-]++:[ \t]++(?:vendid=|Switch|CA[ :]|SW |# Topology file|0x[0-9a-f]{16} ".*==\()'
)
# Headers, warnings and prefixes all have this, and records next to never, so one pass over the text finds them all.
_REMARK = re.compile(rb":[ \t0-9]")
_NO_ANSWER = re.compile(
    rb"\(DR path |bad status|Connection timed out|(?:ibwarn|iberror): .{0,200}(?:fail|timeout|timed out)"
)
_RECORD_LINE = re.compile(
    rb"\[\d++(?:\]|$)|\[$|(?:Switch|Ca|Rt)\s*(?:\d|$)|(?:vendid|devid|sysimgguid|switchguid|caguid|rtguid)="
)
# The first lines of a run, whole or not.
_OPENING = re.compile(rb"(?:#.*|[a-z]{1,10}(?:=.*)?|(?:S|Sw|Swi|Swit|Switc|Switch|C|Ca|CA|SW)(?:\s.*)?|\[.*|)")
_DIRECT_CABLE = re.compile(rb'\[\d++\]\([0-9a-f]++\)\s++"H-|\bCA\s++\d++\s++\d++\s++0x[^-\n]{16,80}+- CA ')
_SLURM_TOPOLOGY = re.compile(rb"^[ \t]*+(?:SwitchName|BlockName|- topology)[=:]", re.MULTILINE | re.IGNORECASE)
_NODE_LIST = re.compile(rb"(?:Ca|Switch|Router)[ \t]*+: 0x[0-9a-f]{16} ports ")
_WHOLE_PORT_LINE = re.compile(rb'\[.*"\s*lid\s*\d+\s*\S+?(?:DR|DR10|\?|[Uu]nknown|\))(?:\s.*)?')
_PORT_LIST_LINE = re.compile(rb"(?:CA|SW|RT)(?:\s+\d|$)")
_WHOLE_PORT_LIST_LINE = re.compile(rb"[^'(]*+(?:'.*'|\(.*'\s*+\))")


async def read_capture(data: bytes, name: str) -> Scan:
    """`parse_capture`, off the event loop if the text is long."""
    return await compute(lambda: parse_capture(data, name), size=len(data) // _BYTES_PER_NODE)


def parse_capture(data: bytes, name: str) -> Scan:
    """`name` says in messages where the text came from. Raises `InputError` if it is empty or was cut off."""
    data = plain(data, name)
    if form := format_of(data[:_HEAD_BYTES].decode(errors="replace"), name):
        return _other_format(form, data, name)
    runs: list[Run] = []
    failed: dict[str, str] = {}
    reports: list[bytes] = []
    streams, cut = _streams(data), ""
    for host, stream in streams.items():
        text, gap = stream.text, stream.gap
        found = _runs_in(stream)
        if len(streams) > 1 and not gap and _ends_before_a_cable(host, text, found, data):
            found, gap = [], f"its output is cut off in its first record; {_AGAIN}"
            # If the file ends here, the output of further hosts may be missing too.
            cut = cut or (_at(name, host, gap) if host == _last_host(data) else "")
        for run in found:
            run.scan.partial = gap and _at(name, host, gap)
        runs += found
        if gap and not found:
            failed[host] = gap
        elif found or len(streams) == 1:
            reports.append(text)
    # Among several hosts' reports, another can make up for one that was cut off.
    if len(reports) == 1:
        _check_ending(reports[0], data, name)
    if not runs:
        raise InputError(_why_empty(data, name, failed))
    scan = merge_scans(_whole_runs(runs, data, name))
    scan.partial = scan.partial or cut or _unexcused(failed, scan, name)
    return scan


def _runs_in(stream: "_Stream") -> list[Run]:
    text = stream.text
    runs = [read_records(text, start, end) for start, end in pairwise([*stream.starts, len(text)])]
    if b"'" in text:
        runs.append(read_ports(_whole_lines(text)))
    return [run for run in runs if run.scan.switches or run.unrecorded]


def _at(name: str, host: str, gap: str) -> str:
    return f"{name}: {host}: {gap}" if host else f"{name}: {gap}"


def _other_format(form: str, data: bytes, name: str) -> Scan:
    # Only iblinkinfo prints to a terminal, among its warnings and perhaps under pdsh. The others write files.
    streams = _streams(data) if form == "iblinkinfo" else {"": _Stream(data, [0], "")}
    scans, failed = [], {}
    for host, stream in streams.items():
        if len(streams) == 1 or b"==(" in stream.text:
            where = f"{name}: {host}" if host else name
            scans.append(scan := read_format(form, stream.text.decode(errors="replace"), where))
            scan.partial = (stream.gap and f"{where}: {stream.gap}") or scan.partial
        elif stream.gap or (host and not host.startswith("pdsh@")):
            failed[host] = stream.gap or "its output lists no cable"
    if not scans:
        raise InputError(f"{name} lists no cable to an InfiniBand switch; save all of the tool's output")
    scan = merge_scans(scans)
    scan.partial = scan.partial or _unexcused(failed, scan, name)
    return scan


def _ends_before_a_cable(host: str, text: bytes, runs: list[Run], data: bytes) -> bool:
    """Whether one host's output among several only began. Such a run names no device that could be missed."""
    if not host:
        # What is left of a label.
        return bool(_PREFIX.fullmatch(data[-_LINE_BYTES:].rpartition(b"\n")[2] + b":"))
    if any(run.unrecorded or run.scan.size() for run in runs):
        return False
    lines = (line.strip() for line in text[:_HEAD_BYTES].split(b"\n"))
    return all(_OPENING.fullmatch(line) for line in lines if not line.startswith(b"ibwarn:"))


def _last_host(data: bytes) -> str:
    prefix = _PREFIX.match(data[-_HEAD_BYTES:].rstrip().rpartition(b"\n")[2])
    return prefix[1].decode() if prefix else ""


def plain(data: bytes, name: str) -> bytes:
    """UTF-8 without a terminal's escapes, in which every line ends with a line feed. Usually `data` itself."""
    data = as_utf8(data, name)
    if not data.isascii():
        for typeset, plain in TYPESET.items():
            data = data.replace(typeset.encode(), plain.encode())
    if b"\x1b" in data:
        data = b"".join(_ESCAPES.sub(b"", piece) for piece in _whole_lines(data))
    return data


def _whole_lines(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        stop = data.find(b"\n", start + _HEAD_BYTES) + 1 or len(data)
        yield data[start:stop]
        start = stop


class _Stream(Struct, frozen=True):
    """What one host printed."""

    text: bytes
    # Where each run starts.
    starts: list[int]
    # The first warning which says that a part of the fabric did not answer.
    gap: str


def _remarks(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines that may be no part of a record, each with where it starts."""
    end = 0
    while found := _REMARK.search(text, end):
        start, end = text.rfind(b"\n", 0, found.start()) + 1, text.find(b"\n", found.start()) + 1 or len(text)
        yield start, text[start : min(end, start + _LINE_BYTES)]


def _stream(text: bytes, remarks: Iterable[tuple[int, bytes]]) -> _Stream:
    starts, gap = [], ""
    for start, line in remarks:
        if _HEADER in line:
            starts.append(start)
        elif not gap and _NO_ANSWER.search(line):
            gap = f"a part of the fabric did not answer: {quoted(line.strip().decode(errors='replace'), 160)}"
    return _Stream(text, [0, *starts[1:]], gap)


def _streams(data: bytes) -> dict[str, _Stream]:
    remarks = []
    for start, line in _remarks(data):
        if _PREFIXED_RECORD.match(line):
            return {host: _stream(text, _remarks(text)) for host, text in _by_host(data).items()}
        remarks.append((start, line))
    return {"": _stream(data, remarks)}


def _by_host(data: bytes) -> dict[str, bytes]:
    """Undo pdsh's interleaving."""
    streams: dict[bytes, bytearray] = {}
    for piece in _whole_lines(data):
        for line in piece.splitlines():
            prefix = _PREFIX.match(line)
            host, rest = (prefix[1], line[prefix.end() :]) if prefix else (b"", line)
            if host in (b"ibwarn", b"ibnetdiscover", b"iblinkinfo", b"iberror"):
                host, rest = b"", line
            streams.setdefault(host, bytearray()).extend(rest + b"\n")
    return {host.decode(): bytes(streams.pop(host)) for host in sorted(streams)}


def _unexcused(failed: dict[str, str], scan: Scan, name: str) -> str:
    """A host whose own run failed leaves no gap if another run saw it, and with it its subnet."""
    if not failed:
        return ""
    seen = {_short(text) for switch in scan.switches.values() for text in switch.adapters.values()}
    host = next((host for host in failed if not host or _short(host) not in seen), None)
    return "" if host is None else _at(name, host, failed[host])


def _short(description: str) -> str:
    return description.partition(" ")[0].partition(".")[0].lower()


def _check_ending(text: bytes, data: bytes, name: str) -> None:
    """A cut that costs no whole record still shows in the last line."""
    tail = text[-_HEAD_BYTES:].rstrip()
    last = tail.rpartition(b"\n")[2].strip()[:_LINE_BYTES]
    ended = data[-_HEAD_BYTES:].rstrip(b" \t").endswith((b"\n", b"\r"))
    whole: object
    if _RECORD_LINE.match(last):
        whole = last.startswith(b"[") and (ended or _WHOLE_PORT_LINE.fullmatch(last) or b" lid " not in tail)
    elif _PORT_LIST_LINE.match(last):
        whole = _WHOLE_PORT_LIST_LINE.fullmatch(last)
    else:
        whole = _HEADER not in tail or b'"' in tail.rpartition(_HEADER)[2]
    if not whole:
        line = data.count(b"\n", 0, max(data.rfind(last), 0)) + 1
        raise InputError(f"{name}, line {line}: the capture is cut off in the middle of a record; {_AGAIN}")


def _whole_runs(runs: list[Run], data: bytes, name: str) -> list[Scan]:
    """A run that was cut off does no harm if whole ones cover the same switches."""
    whole = [run.scan for run in runs if not run.unrecorded]
    covered = set[str]().union(*(scan.switches for scan in whole))
    for run in runs:
        if run.unrecorded and not (run.scan.switches and covered.issuperset(run.scan.switches)):
            device = min(run.unrecorded)
            mention = f"{device} (" if device.startswith("0x") else f'"{device}"['
            line = data.count(b"\n", 0, max(data.find(mention.encode()), 0)) + 1
            raise InputError(
                f"{name}, line {line}: the capture is cut off: a port leads to {one_line(device[:40])}, whose own "
                f"entry is missing ({counted(len(run.unrecorded), 'device')} in all); {_AGAIN}"
            )
    return whole


def _why_empty(data: bytes, name: str, failed: dict[str, str]) -> str:
    if not data.strip():
        return f"{name} is empty; {_AGAIN}"
    if _NODE_LIST.search(data, 0, _HEAD_BYTES):
        return f"{name} is a list of devices, with no cables; run ibnetdiscover without -l"
    if _DIRECT_CABLE.search(data) and b'"S-' not in data:
        return f"{name}: {SWITCHLESS}"
    if _SLURM_TOPOLOGY.search(data, 0, _HEAD_BYTES):
        return f"{name} is a topology file of Slurm's; read it with provider topology-file"
    cause = f" ({one_line(next(iter(failed.values())))})" if failed else ""
    return f"{name} describes no InfiniBand switch{cause}; {_AGAIN}"
