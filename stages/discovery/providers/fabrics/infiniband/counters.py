"""Reads the output of `ibqueryerrors`."""

import re

from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.model.counters import CEILINGS, Counters, PortErrors
from stages.discovery.providers.fabrics.infiniband.capture import plain

MAX_COUNTERS_BYTES = 64 << 20

_DEVICE = re.compile(r'Errors\s+for\s+(?:0x[0-9a-fA-F]+\s+)?"(.*)"').search
_PORT = re.compile(r"GUID\s+0x([0-9a-fA-F]{1,16})\s+port\s+([0-9]{1,3}|ALL):").search
_COUNT = re.compile(r"\[(\w+)\s+==\s+([0-9]{1,20})[\s\]]").findall
_SUMMARY = re.compile(r"Summary:\s+([0-9]{1,9})\s+nodes\s+checked").search
_CHECKED = re.compile(r"([0-9]{1,9})\s+ports\s+checked").search
_FAILURES = re.compile(r"([0-9]{1,9})\s+PMA\s+query\s+failures").search
# As older releases call them.
_OLD_NAMES = {
    "SymbolErrors": "SymbolErrorCounter",
    "LinkRecovers": "LinkErrorRecoveryCounter",
    "LinkDowned": "LinkDownedCounter",
    "RcvErrors": "PortRcvErrors",
    "LinkIntegrityErrors": "LocalLinkIntegrityErrors",
    "ExcBufOverrunErrors": "ExcessiveBufferOverrunErrors",
}


def parse_counters(data: bytes, name: str) -> Counters:
    """`name` says in messages where the text came from."""
    text = decode_text(plain(data, name), name)
    ports = _ports(text)
    if not (summary := _SUMMARY(text)):
        what = "is cut off before its summary" if _DEVICE(text) else "is not the output of ibqueryerrors"
        raise InputError(f"{name} {what}; run ibqueryerrors, and save all of its output")
    failures = int(found[1]) if (found := _FAILURES(text)) else 0
    checked = int(found[1]) if (found := _CHECKED(text)) else int(summary[1])
    if failures >= checked and not ports:
        raise InputError(f"{name}: no port answered ibqueryerrors; check that a subnet manager is running")
    return Counters(ports, is_whole=not failures)


def _ports(text: str) -> list[PortErrors]:
    ports: list[PortErrors] = []
    description, counts = "", dict[str, int]()
    for line in text.splitlines():
        if device := _DEVICE(line):
            description, counts = " ".join(device[1].split()), {}
        elif port := _PORT(line):
            counts = {}
            if port[2] != "ALL":
                ports.append(PortErrors(port[1].lower().zfill(16), int(port[2]), description, counts))
        # A terminal may have wrapped the line of a port.
        found = ((_OLD_NAMES.get(counter, counter), int(count)) for counter, count in _COUNT(line))
        counts.update((counter, count) for counter, count in found if count and counter in CEILINGS)
    return [port for port in ports if port.counts]
