"""The rows of an xlsx workbook, as a spreadsheet shows them."""

import io
import re
from dataclasses import replace
from typing import IO
from xml.etree.ElementTree import iterparse

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import coordinate_to_tuple, range_boundaries

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.files import DAMAGED, check_size
from unbraid.data.tables.cells import AMBIGUOUS, EITHER, typed_text
from unbraid.data.tables.grid import Faults, table_of_rows
from unbraid.data.tables.table import Table

MAX_SHEET_CELLS = 50_000_000
_RECALCULATE = "Open the workbook in a spreadsheet, let it calculate, and save it"


def read_workbook(
    content: bytes, name: str, sheet: str | None, skip_lines: int, decimal: str | None
) -> Table:
    """The named sheet, or the only visible one that has a table."""
    try:
        reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
        if not any(member.startswith("xl/") for member in reader.valid_files):
            raise InputError(f"{name} is not an xlsx workbook. For a table in a zip, write {name}/table.csv.")
        check_size(sum(member.file_size for member in reader.archive.infolist()), name)
        reader.read()
        titles = [s.title for s in reader.wb.worksheets if s.sheet_state == "visible"]
        if sheet is not None and sheet not in reader.wb.sheetnames:
            raise InputError(f"{name} has no sheet {sheet!r}. Its sheets are {reader.wb.sheetnames}.")
        sheets = {title: _rows(reader, title, name) for title in ([sheet] if sheet else titles)}
        # A sheet of remarks has one cell to a row; it does not compete with a table.
        widths = {title: max(map(_filled, rows), default=0) for title, rows in sheets.items()}
        tables = [title for title in sheets if widths[title] > 1] or list(filter(widths.get, sheets))
        if len(tables) > 1:
            raise InputError(f"{name} has tables on the sheets {tables}.", naming("Choose with {sheet=}."))
        if not tables:
            raise InputError(f"{name} is empty.")
        values = sheets[tables[0]]
        if any(isinstance(value, str) and AMBIGUOUS.fullmatch(value) for row in values for value in row):
            decimal = decimal or EITHER
        rows = [[typed_text(value, decimal) for value in row] for row in values]
        member = next(link.target for found, link in reader.parser.find_sheets() if found.name == tables[0])
        faults = _as_shown(rows, reader.archive.open(member), name)
    except InputError:
        raise
    except (*DAMAGED, KeyError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"{name} is a damaged workbook ({error}). Save it again.") from error
    faults = {line: fault for line, fault in faults.items() if line > skip_lines}
    kept = {line: row for line, row in enumerate(rows, 1) if line > skip_lines and line not in faults}
    table = table_of_rows([(list(kept), list(kept.values()))], sum(map(any, rows)), name, None)
    return replace(table.with_faults(faults), decimal=decimal)


def _filled(row: list) -> int:
    return sum(value not in (None, "") for value in row)


def _rows(reader: ExcelReader, title: str, name: str) -> list[list]:
    sheet, rows, cells = reader.wb[title], [], 0
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    for row in sheet.iter_rows():
        cells += len(row) + 1
        if cells > MAX_SHEET_CELLS:
            raise InputError(f"{name} has more than {MAX_SHEET_CELLS:,} cells in a sheet. Save it as CSV.")
        rows.append([cell.value for cell in row])
        for position, cell in enumerate(row):
            if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
                rows[-1][position] = str(cell.value).zfill(len(cell.number_format))  # 7, shown as 007
    return rows


def _as_shown(rows: list[list[str]], sheet: IO[bytes], name: str) -> Faults:
    """Fill merged cells downwards, and find formulas without a value. openpyxl streams past both."""
    faults: Faults = {}
    stored = {}
    for _, element in iterparse(sheet):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            column, top, _, bottom = range_boundaries(element.attrib["ref"])
            for row in filter(any, rows[top:bottom]):
                row += [""] * (column - len(row))
                row[column - 1] = "".join(rows[top - 1][column - 1 : column])
        elif tag == "c" and len(element) and element[0].tag.endswith("}f"):
            cell, value = element.attrib["r"], element.findtext("{*}v")
            stored[cell] = value
            if value is None or not (value or element.get("t") == "str"):
                fault = f"the formula in cell {cell} has no stored value. {_RECALCULATE}"
                faults.setdefault(coordinate_to_tuple(cell)[0], fault)
        elif tag == "row":
            element.clear()
    if set(stored.values()) == {"0"}:  # what XlsxWriter stores, since it cannot calculate
        warn(f"{name}: every formula, such as that in cell {min(stored)}, has the value 0. {_RECALCULATE}.")
    return faults
