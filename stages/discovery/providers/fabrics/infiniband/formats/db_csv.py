"""ibdiagnet's `ibdiagnet2.db_csv`: sections from `START_NAME` to `END_NAME`, each a CSV table."""

import csv
import re
from collections.abc import Iterator

from pipeline.errors import InputError
from pipeline.text import quoted
from stages.discovery.providers.fabrics.infiniband.formats.links import Kind, Link, Port, scan_of
from stages.discovery.providers.fabrics.infiniband.scan import Scan

_KINDS: dict[str, Kind] = {"1": "adapter", "2": "switch", "3": "router"}
# ibdiagnet's codes. Each later family of speeds has a byte of its own.
_WIDTHS = {"1": "1x", "2": "4x", "4": "8x", "8": "12x", "16": "2x"}
_SPEEDS = {"1": "SDR", "2": "DDR", "4": "QDR", "256": "FDR", "512": "EDR", "1024": "HDR", "2048": "NDR"}
_SPEEDS |= {str(1 << 16): "FDR10", str(1 << 24): "XDR"}
_GUID = re.compile(r"0[xX][0-9a-fA-F]{1,16}").fullmatch
_PORT = re.compile(r"[0-9]{1,3}").fullmatch
_AGAIN = "run ibdiagnet again, and copy the file once it has ended"


def read(text: str, name: str) -> Scan:
    devices: dict[int, tuple[Kind, str]] = {}
    for where, (guid, kind, description) in _rows(text, name, "NODES", "NodeGUID", "NodeType", "NodeDesc"):
        if kind not in _KINDS:
            raise InputError(f"{where}: NodeType is {quoted(kind)}, where 1, 2 or 3 belongs")
        devices[_guid(guid, where)] = _KINDS[kind], description
    rates = _rates(text, name)

    def port(guid: str, number: str, where: str) -> Port:
        if not (device := devices.get(_guid(guid, where))):
            raise InputError(f"{where}: a cable leads to {guid}, which the section NODES lacks; {_AGAIN}")
        if not _PORT(number):
            raise InputError(f"{where}: {quoted(number)} is not a port number")
        return Port(device[0], int(guid, 16), int(number), device[1])

    links: list[Link] = []
    for where, row in _rows(text, name, "LINKS", "NodeGuid1", "PortNum1", "NodeGuid2", "PortNum2"):
        one, other = port(row[0], row[1], where), port(row[2], row[3], where)
        links.append((one, other, rates.get((one.guid, one.number)) or rates.get((other.guid, other.number), "")))
    return scan_of(links, name)


def _rates(text: str, name: str) -> dict[tuple[int, int], str]:
    """The wiring is whole without them, so a missing or broken section PORTS costs only the rates."""
    try:
        rows = _rows(text, name, "PORTS", "NodeGuid", "PortNum", "LinkWidthActv", "LinkSpeedActv")
        return {
            (int(guid, 16), int(number)): _WIDTHS[width] + _SPEEDS[speed]
            for _, (guid, number, width, speed) in rows
            if _GUID(guid) and _PORT(number) and width in _WIDTHS and speed in _SPEEDS
        }
    except InputError:
        return {}


def _guid(text: str, where: str) -> int:
    if not _GUID(text):
        raise InputError(f"{where}: {quoted(text)} is not a GUID")
    return int(text, 16)


def _rows(text: str, name: str, section: str, *columns: str) -> Iterator[tuple[str, list[str]]]:
    """For each row of a section, its place in the file and the values in these columns."""
    start = _marker(f"START_{section}").search(text)
    if not start or not (end := _marker(f"END_{section}").search(text, start.end())):
        raise InputError(f"{name} has no whole section {section}, so it was cut off; {_AGAIN}")
    places: list[int] = []
    for number, line in enumerate(text[start.end() : end.start()].split("\n"), text.count("\n", 0, start.end()) + 1):
        if not line.strip(" \t\r,") or line.lstrip().startswith("#"):
            continue
        where = f"{name}, line {number}"
        try:
            row = next(csv.reader([line.strip()], skipinitialspace=True)) if '"' in line else line.split(",")
        except csv.Error as error:
            raise InputError(f"{where}: {error}") from error
        if not places:
            header = [cell.strip().lower() for cell in row]
            if absent := [column for column in columns if column.lower() not in header]:
                raise InputError(f"{where}: the section {section} has no column {absent[0]}")
            places = [header.index(column.lower()) for column in columns]
        elif len(row) <= max(places):
            raise InputError(f"{where}: this row of the section {section} is too short; {_AGAIN}")
        else:
            yield where, [row[place].strip() for place in places]


def _marker(word: str) -> re.Pattern[str]:
    # The index at the end of the file also names each section, but without START_ and END_.
    return re.compile(rf"{word}[ \t\r,]*+$", re.MULTILINE)
