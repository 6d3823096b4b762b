"""From a path to bytes, text or rows of cells: archives, encodings, workbooks and JSON Lines."""

import codecs
import datetime
import gzip
import io
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.ids import near_matches

MAX_TABLE_BYTES = 2 * 2**30
"""The largest table that is read, after unpacking."""

MAX_SHEET_CELLS = 50_000_000
"""The most cells read from one worksheet."""

_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_bytes(path: Path) -> bytes:
    """The content of a file, a gzipped file, or a member written `archive.zip/inner/file.txt`."""
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the path of a table.")
        if not path.exists():
            return _read_member(path)
        _check_size(path.stat().st_size, path.name)
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        content = io.BytesIO()
        with gzip.open(path) as stream:
            while block := stream.read(2**24):
                content.write(block)
                _check_size(content.tell(), path.name)
        return content.getvalue()
    except _DAMAGED as error:
        raise InputError(f"{path} cannot be read: {error}. Check the file, or save it again.") from error


def _check_size(size: int, name: str) -> None:
    if size > MAX_TABLE_BYTES:
        raise InputError(f"{name} is larger than {MAX_TABLE_BYTES:,} bytes, the limit for a table. Split it.")


def _read_member(path: Path) -> bytes:
    outer = next((parent for parent in path.parents if parent.is_file()), None)
    if outer is None:
        siblings = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"{path} does not exist.{near_matches(path.name, siblings)}")
    inner = path.relative_to(outer).as_posix()
    with zipfile.ZipFile(outer) as archive:
        members = {info.filename.replace("\\", "/"): info for info in archive.infolist()}
        if inner not in members:
            raise InputError(f"{outer.name} has no file {inner!r}.{near_matches(inner, members)}")
        _check_size(members[inner].file_size, path.name)
        with archive.open(members[inner]) as stream:
            return stream.read(members[inner].file_size + 1)


def decode(content: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, with `\\n` line ends, and the encoding that gave it."""
    chosen = encoding or _encoding(content, name)
    try:
        text = content.decode(chosen)
    except LookupError:
        raise InputError(f"encoding={encoding!r} is unknown. Try 'utf-8' or 'cp1252'.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name}, line {line}: not {chosen} text. Save as UTF-8 or give encoding=."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name}, line {line}: a NUL byte is not text. Save it as CSV, xlsx or JSON Lines.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.replace("\ufeff", "").rstrip("\x1a")
    if text.startswith("```"):  # pasted with its Markdown fence
        text = re.sub(r"\A```\w*|```\s*\Z", "", text)
    return text, chosen


def _encoding(content: bytes, name: str) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{name} is an old or password-protected workbook. Save it as xlsx or CSV.")
    even, odd = content[:400:2].count(0), content[1:400:2].count(0)
    if abs(even - odd) > len(content[:400]) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    if content.isascii():
        return "utf-8"
    try:
        content.decode("utf-8")
    except UnicodeDecodeError:
        # Damaged UTF-8 must fail: as Windows-1252 it would spell one id in two ways.
        return "cp1252" if content.decode("utf-8", "ignore").isascii() else "utf-8"
    return "utf-8"


def cell_text(value: Any) -> str:
    """A value as it would stand in a CSV file; whole floats lose their `.0`."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(cell_text(part) for part in value)
    if value is None or pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) <= 2**53:
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def workbook_rows(content: bytes, name: str, sheet: str | None) -> list[list[str]]:
    """The cells of the named sheet, or of the only visible one that has any."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise InputError(f"{name} is not an xlsx workbook. For a table in a zip, write {name}/table.csv.")
        _check_size(sum(member.file_size for member in members), name)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        if sheet is not None:
            if sheet not in book.sheetnames:
                raise InputError(f"{name} has no sheet {sheet!r}. Its sheets are {book.sheetnames}.")
            return _sheet_rows(book[sheet], name)
        sheets = {s.title: _sheet_rows(s, name) for s in book.worksheets if s.sheet_state == "visible"}
    except InputError:
        raise
    except (*_DAMAGED, KeyError, ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"{name} is a damaged workbook ({error}). Save it again.") from error
    # A sheet of remarks has one cell to a row; it does not compete with a table.
    tables = [title for title, rows in sheets.items() if any(sum(map(bool, row)) > 1 for row in rows)]
    tables = tables or [title for title, rows in sheets.items() if any(map(any, rows))]
    if len(tables) > 1:
        raise InputError(f"{name} has tables on the sheets {tables}. Choose one with sheet=.")
    return sheets[tables[0]] if tables else []


def _sheet_rows(sheet: Any, name: str) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    rows, cells = [], 0
    for row in sheet.iter_rows():
        cells += len(row) + 1
        if cells > MAX_SHEET_CELLS:
            raise InputError(f"{name} has more than {MAX_SHEET_CELLS:,} cells in a sheet. Save it as CSV.")
        texts = [cell_text(cell.value) for cell in row]
        for position, cell in enumerate(row):
            if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format or ""):
                texts[position] = texts[position].zfill(len(cell.number_format))  # 7, shown as 007
        rows.append(texts)
    return rows


def json_array(text: str, name: str) -> list[dict[str, Any]]:
    """The objects of a file that holds one JSON array."""
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}. Write one object on each line.") from None
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{name} must hold one JSON object for each row.")
    return records


def json_records(text: str) -> tuple[list[dict[str, Any]], list[int], dict[int, str]]:
    """The objects of a JSON Lines file, their lines, and what is wrong with each other line."""
    records: list[dict[str, Any]] = []
    lines, faults = [], {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            records.append(record)
            lines.append(number)
        else:
            faults[number] = "not a JSON object. Write one complete object on each line"
    return records, lines, faults
