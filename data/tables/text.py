"""From bytes to text, and from text to the rows of a CSV or JSON file."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import clevercsv
import numpy as np
from bs4 import UnicodeDammit

from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.data.files import MAX_FILE_BYTES
from unbraid.data.tables.cells import EITHER, NUMBER
from unbraid.data.tables.grid import SAMPLE_ROWS, Block, Faults, table_of_rows
from unbraid.data.tables.table import Table

_SAMPLE_LETTERS = 20_000


def decode(content: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, with `\\n` line ends, and the encoding of what follows any byte order mark."""
    remedy = naming("Save it as UTF-8 CSV or as xlsx, or give its {encoding=}.")
    if encoding:
        try:
            text = content.decode(encoding)
        except LookupError:
            raise InputError(Argument("encoding", encoding), "is unknown. Try 'utf-8' or 'cp1252'.") from None
        except UnicodeError as error:
            line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise InputError(f"{name}, line {line}: not {encoding} text.", remedy) from None
    else:
        decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
        text, encoding = str(decoded.unicode_markup), str(decoded.original_encoding)
        if text and decoded.contains_replacement_characters:
            raise InputError(f"{name} is neither Unicode nor Windows-1252.", remedy)
        if not encoding.startswith("utf") and "\0" not in text:
            advice = naming("If letters look wrong, give {encoding=}.")
            warn(f"{name} is not Unicode, and was read as {encoding}.", advice)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name}, line {line}: a NUL byte is not text.", remedy)
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")
    if text.startswith("```"):  # a Markdown fence
        text = re.sub(r"\A```\w*|```\s*\Z", "", text)
    return text, encoding


def json_records(text: str, name: str) -> tuple[dict[int, dict], Faults]:
    """The objects of a JSON file by their number, or of JSON Lines by their line, and the other lines."""
    try:
        whole = json.loads(text)
        values = dict(enumerate(whole if isinstance(whole, list) else [whole], start=1))
    except (ValueError, RecursionError) as error:
        if re.match(r"\s*\[", text):
            raise InputError(f"{name} is not valid JSON: {error}. Write one object on each line.") from None
        values = {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip()}
        for number, line in values.items():
            with suppress(ValueError, RecursionError):
                values[number] = json.loads(line)
    records = {number: value for number, value in values.items() if isinstance(value, dict)}
    fault = "not a JSON object. Write one complete object for each row"
    return records, {number: fault for number in values if number not in records}


def split_text(text: str, name: str, separator: str | None, skip_lines: int) -> Table:
    """Split text at the given separator, or at the one that fits it best. A space means any whitespace."""
    if declared := re.match(r'"?sep=(.)"?[,;\t ]*\n', text, flags=re.IGNORECASE):
        separator, skip_lines = separator or declared[1], max(skip_lines, 1)
    content, height = text.encode(), text.count("\n") + (not text.endswith("\n"))

    def lines() -> Iterator[str]:
        return itertools.islice(io.TextIOWrapper(io.BytesIO(content), "utf-8"), max(skip_lines, 0), None)

    separator = "\t" if separator == "\\t" else separator or _find_separator(lines(), name)
    if len(separator) != 1 or separator in '"\n':
        remedy = "must be one character, such as ';', or ' ' for whitespace."
        raise InputError(Argument("separator", separator), remedy)
    table = table_of_rows(_blocks(lines(), separator, name, skip_lines, height), height, name, separator)
    if len(table.positions) == 1:  # `""` is a row with an empty cell, while a blank line is no row
        written = text.split("\n")
        table = table.take(np.array([bool(written[line - 1].strip()) for line in table.lines], dtype=bool))
    return replace(table, decimal=_decimal_mark(table))


def _decimal_mark(table: Table) -> str | None:
    """The mark that the first rows show beyond doubt. Semicolons and tabs also come with decimal commas."""
    cells = set(table.grid[: 3 + 10_000 // max(len(table.labels), 1)].ravel())
    cells = {cell for cell in cells if cell[-1:].isdigit()}  # "1." is an ordinal
    point, comma = (set(filter(NUMBER[mark].fullmatch, cells)) for mark in ".,")
    if point > comma:
        return "."
    if comma > point:
        return ","
    return EITHER if table.separator in (";", "\t") else None


def _blocks(lines: Iterable[str], separator: str, name: str, offset: int, last: int) -> Iterator[Block]:
    # The reader swallows one more line, an empty one, only when a quotation mark was left open.
    parsed, raw = itertools.tee(itertools.chain(lines, ["\n"]))
    if separator == " ":
        parsed = (line.replace("\t", " ").strip() + "\n" for line in parsed)
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    reader = csv.reader(parsed, delimiter=separator, skipinitialspace=True)
    start = offset + 1
    while rows := list(itertools.islice(reader, 256)):
        starts = list(range(start, reader.line_num + offset + 2))
        written = list(itertools.islice(raw, len(starts) - 1))
        if len(written) > len(rows):  # a cell spans lines
            starts = list(itertools.accumulate(("".join(row).count("\n") + 1 for row in rows), initial=start))
            for line, after, row in zip(starts, starts[1:], rows, strict=False):
                place = f'{name}, line {line}: a quotation mark (")'
                if row and after > last + 1:
                    raise InputError(f"{place} is never closed. Close or remove it.")
                if after > line + 1 and _encloses_rows(row, written[line - start : after - start], separator):
                    raise InputError(f"{place} encloses whole rows. Close or remove it.")
        start = starts.pop()
        yield starts, rows


def _encloses_rows(row: list[str], written: list[str], separator: str) -> bool:
    """Whether a row spans the lines `written` because of a stray quotation mark, and not a long text."""
    if len(row) > 2 or (len(row) == 2 and separator == "\t"):  # one comma to a line is usual in prose
        for inner in (cell.split("\n")[1:-1] for cell in row):
            if inner and all(text.count(separator) == len(row) - 1 for text in inner):
                return True
    # A mark that truly closes a cell is followed by the separator or by the end of the line.
    gap = re.escape(separator)
    cell = rf'[^\S\n{gap}]*+(?:"(?:[^"]++|"")*+"[^\S\n{gap}]*+|(?!")[^\n{gap}]*+)'
    return separator != " " and not re.fullmatch(rf"{cell}(?:{gap}{cell})*+\n?", "".join(written))


def _find_separator(lines: Iterable[str], name: str) -> str:
    head = list(itertools.islice(filter(str.strip, lines), SAMPLE_ROWS))
    candidates = ";\t|" if name.lower().endswith((".csv", ".tsv")) else ";\t| "
    if not all(
        ";" in line or "\t" in line for line in head
    ):  # or else commas are inside cells: 1,5 or 1,-1,0
        candidates += ","
    dialect = clevercsv.Sniffer().sniff("".join(head)[:_SAMPLE_LETTERS], candidates)
    return (dialect and dialect.delimiter) or ","
