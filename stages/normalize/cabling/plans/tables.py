"""NDT and P2P plans: tables with one cable a row, as CSV or as a workbook."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from sys import intern
from unicodedata import normalize

from pipeline.errors import InputError
from pipeline.text import one_line, quoted
from stages.normalize.cabling.plans.headings import columns_of
from stages.normalize.cabling.plans.model import ADAPTER, PlannedCable, on_adapter
from stages.normalize.cabling.plans.workbooks import read_sheets

HEADINGS = "StartDevice, StartPort, EndDevice and EndPort, or a Name and a Port for each end"

# In English, and where they differ in German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|m[äa][ri]|mrz|okt|dez|f[ée]v|avr|jui|ao[uû]|déc"
    r"|ene|abr|ago|dic|gen|mag|giu|lug|set|ott|out|mrt|mei)[a-z]*\.?"
)
_DATE = re.compile(
    rf"\d\d?[-./ ] ?{_MONTH}(?:[-./ ]\d+)?|{_MONTH}[-./ ]\d+|\d{{4}}[-/.]\d\d?[-/.]\d\d?(?:[ T].*)?"
    r"|\d\d?[-/.]\d\d?[-/.]\d{4}.*|.*\d[月월].*"
    # A date whose cell has since been formatted as a number.
    r"|[345]\d{4}",
    re.IGNORECASE,
).fullmatch
_MAY_BE_HEADINGS = re.compile("port|hca|adapter|side|termination|interface", re.IGNORECASE).search
# NetBox exports power and console cables too.
_IS_NO_INTERFACE = re.compile("power|console", re.IGNORECASE).search
_IS_ADAPTER = re.compile(rf"(?:ib|hca ?)?\d+|{ADAPTER}", re.IGNORECASE).fullmatch
_THREE_NUMBERS = re.compile(r"\d\d?[-/.]\d\d?[-/.](\d\d?)").fullmatch
# Excel gives a date the year in which it was typed.
_YEARS = range(20, 100)
_IS_CLEAN = re.compile(r"[A-Za-z][\w/.-]*+(?: [\w/.-]++)?", re.ASCII).fullmatch
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\0\xad\u200b-\u200f\u2060\ufeff]")
# What a cell's number format makes of a port: `12.0`, `12,00` or `1.20E+01`.
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+").fullmatch
_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?[Ee]\+0?[0-2]").fullmatch


def delimiter_of(head: str) -> str | None:
    """What parts the cells of the row that has a plan's headings. `None` if no row has them."""
    lines = [line for line in head.replace("\0", "").splitlines()[:200] if _MAY_BE_HEADINGS(line)]
    return next(
        (mark for line in lines for mark in ",;\t|" if columns_of(next(csv.reader([line], delimiter=mark)))), None
    )


def read_csv(text: str, name: str, delimiter: str) -> list[PlannedCable]:
    try:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        checked = _with_closed_quotes(rows, name, delimiter) if '"' in text else rows
        if not text.endswith("\n"):
            checked = _with_whole_end(checked, text.rpartition("\n")[2], name, delimiter)
        return _cables(enumerate(checked, 1), f"{name}, row")
    except csv.Error as error:
        raise InputError(f"{name} cannot be read as CSV: {one_line(str(error))}; check its quotes") from error


def _with_whole_end(rows: Iterable[list[str]], last_line: str, name: str, delimiter: str) -> Iterator[list[str]]:
    """For a file with no final line break. Editors leave that out too, so only a short last row shows a cut."""
    *before, last = rows
    usual = Counter(len(row) for row in before if len(row) > 1).most_common(1)
    is_short = bool(usual) and len(last) < usual[0][0] and any(map(str.strip, last)) and last[0][:1] != "#"
    in_quotes = last_line.count('"') % 2 and f'{delimiter}"' in last_line and not last_line.endswith('"')
    if is_short or in_quotes:
        raise InputError(
            f"{name}, row {len(before) + 1}: the file is cut off in the middle of this row; "
            "copy it again, or if it is whole, end it with a line break"
        )
    yield from (*before, last)


def _with_closed_quotes(rows: Iterable[list[str]], name: str, delimiter: str) -> Iterator[list[str]]:
    """A note may have line breaks, but a cell that holds whole rows has swallowed them."""
    for number, row in enumerate(rows, 1):
        if any(
            line.count(delimiter) >= max(3, len(row) - 1)
            for cell in row
            if "\n" in cell
            for line in cell.split("\n")[1:]
        ):
            raise InputError(f"{name}, row {number}: a quote is not closed, so the next rows are read as one cell")
        yield row


def read_workbook(data: bytes, name: str) -> list[PlannedCable]:
    """The cables of every sheet that has the headings of a plan."""
    cables = [
        cable
        for title, rows in read_sheets(data, name).items()
        for cable in _cables(rows.items(), f"{name}, sheet {quoted(title)}, row")
    ]
    if not cables:
        raise InputError(f"{name}: no sheet lists cables under the headings of a plan ({HEADINGS})")
    return cables


def _cables(rows: Iterable[tuple[int, list[str]]], where: str) -> list[PlannedCable]:
    cables = dict(_numbered_cables(rows, where))
    ports = {port for cable in cables.values() for port in (cable.port, cable.far_port)}
    dates = _dates_among(ports)
    for number, cable in cables.items() if dates else ():
        for port in dates.intersection((cable.port, cable.far_port)):
            raise InputError(
                f"{where} {number}: the port {quoted(port)} is a date. Excel makes one of a port such as 1/3: "
                "format the column as text, and type those ports again"
            )
    return [*cables.values()]


def _dates_among(ports: set[str]) -> set[str]:
    """Some switches do have a port 1/3/26. But then the plan has others like it, whose last number is no year."""
    last_numbers = {port: int(found[1]) for port in ports if (found := _THREE_NUMBERS(port))}
    short_dates = set(last_numbers) if all(number in _YEARS for number in last_numbers.values()) else set()
    return short_dates | {port for port in ports if "_" not in port and _DATE(port)}


def _numbered_cables(rows: Iterable[tuple[int, list[str]]], where: str) -> Iterator[tuple[int, PlannedCable]]:
    columns, heading, ends, width = None, "", itemgetter(0, 0, 0, 0), 0
    clean = cache(_clean)
    for number, row in rows:
        if len(row) < width:
            row += [""] * (width - len(row))
        # The headings may come again further down, as where two files were joined.
        if not columns or heading in row:
            if found := columns_of(row):
                columns, heading, ends = found, row[found.ends[1]], itemgetter(*found.ends)
                located = (index for side in found.locations for index, _ in side)
                width = max(*found.ends, *found.types, *found.adapters.values(), *located) + 1
            if found or not columns:
                continue
        device, port, far_device, far_port = map(clean, ends(row))
        if columns.adapters:
            port, far_port = (
                _with_adapter(clean(row[columns.adapters[end]]), own) if end in columns.adapters else own
                for end, own in enumerate((port, far_port))
            )
        if "#" in (row[0][:1], device[:1]) or not _is_cable(device, port, far_device, far_port, where, number):
            continue
        if any(_IS_NO_INTERFACE(row[index]) for index in columns.types):
            continue
        places = [_location(row, side, clean) for side in columns.locations] if any(columns.locations) else ()
        yield number, PlannedCable(device, port, far_device, far_port, *places)


def _with_adapter(adapter: str, port: str) -> str:
    """A switch's row has no adapter, or a dash, and a model such as `ConnectX-7` does not say which one it is."""
    return on_adapter(adapter, port) if _IS_ADAPTER(adapter) else port


def _is_cable(device: str, port: str, far_device: str, far_port: str, where: str, number: int) -> bool:
    """A row with a device and a port at only one end is a note or a spare port. One that lacks less is a mistake."""
    if device and far_device and bool(port) != bool(far_port):
        raise InputError(f"{where} {number}: the cable has no port at one end")
    if port and far_port and bool(device) != bool(far_device):
        raise InputError(f"{where} {number}: the cable has no device at one end; fill in merged or empty cells")
    return all((device, port, far_device, far_port))


def _clean(cell: str) -> str:
    if _IS_CLEAN(cell):
        return cell
    text = " ".join(_INVISIBLE.sub("", normalize("NFKC", cell)).split())
    # These are how a cell is kept as text in a spreadsheet.
    text = text[2:-1] if text.startswith('="') and text.endswith('"') else text.strip("'")
    text = str(float(text.replace(",", "."))) if _SCIENTIFIC(text) else text
    return whole[1] if (whole := _WHOLE_NUMBER(text)) else text


def _location(row: Sequence[str], columns: Sequence[tuple[int, str]], clean: Callable[[str], str]) -> str:
    parts = ((prefix, clean(row[index])) for index, prefix in columns)
    return intern(" ".join(prefix + text if text.isdigit() else text for prefix, text in parts if text))
