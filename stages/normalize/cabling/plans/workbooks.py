"""The cells of a workbook, as text."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import date

from pipeline.errors import InputError
from pipeline.text import one_line

# Headings are looked for in this many columns.
MAX_COLUMNS = 256
_MAX_UNPACKED_BYTES = 512 << 20
_LAST_ROW = 1 << 20
_SMALL_GRID = 1 << 20
_ROWS = re.compile(rb"row\b[^<>]*? r=[\"']([0-9]{1,7})").findall
_FAR_COLUMNS = re.compile(rb" r=[\"']([A-Z]{2,3})[0-9]").findall
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"

_Sheets = Iterator[tuple[str, Iterable[Iterable[object]]]]


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, _OLD_EXCEL))


def read_sheets(data: bytes, name: str) -> dict[str, dict[int, list[str]]]:
    """By each sheet's title, the rows that are not empty, by their numbers."""
    try:
        sheets = _by_rows(data) if data.startswith(_ZIP) and _has_stray_cells(data) else _as_grids(data)
        return {title: _filled(rows) for title, rows in sheets}
    # The libraries pass on whatever their zip and XML parsers raise.
    except Exception as error:
        raise InputError(
            f"{name} cannot be read as a workbook: {one_line(str(error))}; save it as .xlsx with no password, or as CSV"
        ) from error


def _has_stray_cells(data: bytes) -> bool:
    """Whether a sheet's grid is far larger than its content. One cell in a far corner makes it take gigabytes."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {_MAX_UNPACKED_BYTES >> 20} MiB")
        sheets = (archive.read(name) for name in archive.namelist() if name.endswith(".xml"))
        return any(_grid_size(sheet) > max(_SMALL_GRID, len(sheet)) for sheet in sheets)


def _grid_size(sheet: bytes) -> int:
    """At most. A column's name has one letter for each power of 26."""
    letters = max(map(len, _FAR_COLUMNS(sheet)), default=1)
    return int(26**letters) * max(map(int, _ROWS(sheet)), default=1)


def _by_rows(data: bytes) -> _Sheets:
    """Ten times slower than as grids, but its memory does not depend on where the cells are."""
    from openpyxl import load_workbook

    # It warns of styles and extensions that it would lose if it saved the file.
    warnings.filterwarnings("ignore", module="openpyxl")
    with closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)) as workbook:
        for sheet in workbook.worksheets:
            # The size that a sheet states may be wrong.
            sheet.reset_dimensions()
            yield sheet.title, (row[:MAX_COLUMNS] for row in sheet.iter_rows(max_row=_LAST_ROW, values_only=True))


def _as_grids(data: bytes) -> _Sheets:
    from python_calamine import CalamineWorkbook

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for title in workbook.sheet_names:
        yield title, workbook.get_sheet_by_name(title).to_python(skip_empty_area=False)


def _filled(rows: Iterable[Iterable[object]]) -> dict[int, list[str]]:
    return {number: cells for number, row in enumerate(rows, 1) if any(cells := [*map(_text_of, row)])}


def _text_of(cell: object) -> str:
    if isinstance(cell, date):
        return f"{cell:%Y-%m-%d}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)
