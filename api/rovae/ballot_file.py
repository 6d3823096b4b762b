"""A ballot's file of votes, which several voters share and a spreadsheet may save again in between."""

import csv
import json
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from unbraid.data.errors import InputError, listed, warn
from unbraid.data.files import write_atomically
from unbraid.data.ids import match_ids
from unbraid.data.tables.cells import as_text, header_key, plain_spelling
from unbraid.data.tables.reader import read_table
from unbraid.data.tables.table import Table
from unbraid.data.tables.writing import csv_line
from unbraid.data.votes.reader import read_comparisons
from unbraid.data.votes.sets import Comparisons

_PATIENCE = 10  # seconds to wait for another voter's lock


class Vote(NamedTuple):
    """A row of the file. The fields are its columns."""

    left: str
    right: str
    outcome: str
    annotator: str


class BallotFile:
    """Votes in a CSV file. Each change takes a lock, reads the file afresh, and keeps the form that it finds.

    The file is changed in place, so that it keeps its owner, its permissions and its links. An id that a
    spreadsheet has respelled, such as `7` for `007`, is read as the item and written as the file has it.

    Args:
        path: The file, which is made if it does not exist.
        ids: This voter's items. Other voters may have more.
        contents: What each id stands for, if the ids are mere positions. This is kept beside the votes, so
            that they never pass to other items.
    """

    def __init__(self, path: Path, ids: list[str], contents: Mapping[str, str]) -> None:
        if path.suffix.lower() not in (".csv", ".tsv", ".txt", ""):
            raise InputError(f"A ballot writes CSV, which {path.name} is not. Give a name that ends in .csv.")
        self.path = path.expanduser().resolve()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._ids = ids
        shared = Counter(map(_key, ids))
        self._by_key = {key: item for item in ids if shared[key := _key(item)] == 1}
        self._written: dict[str, str] = {}
        self.strangers: list[str] = []
        """The ids that fitted none of this voter's items when `votes` was last called."""
        self._contents = contents
        self._record = self.path.with_suffix(".items.json")
        with self._locked() as table:
            self.count = _count(table)
            """The number of votes when the file was last read or changed."""
            voted = _voted(table)
            recorded = self._checked_record(table)
        if voted and (match_ids(voted, ids, skip_unknown=True) < 0).all():
            raise InputError(
                f"{self.path} holds votes on other items, such as {listed(voted, 2)}. Choose another file."
            )
        if contents and voted and not recorded:
            warn(
                f"{self.path.name} knows its items by position, and {self._record.name} is not beside it.",
                "Its votes are right only if the items are in the same order as before.",
            )

    def add(self, vote: Vote) -> None:
        """Append a vote, completely or not at all."""
        with self._locked() as table:
            recorded = self._checked_record(table)
            voted = [*_voted(table), vote.left, vote.right]
            record = recorded | {item: self._contents[item] for item in voted if item in self._contents}
            if record != recorded:
                write_atomically(self._record, json.dumps(record, indent=0, ensure_ascii=False).encode())

            left, right = (self._written.get(item, item) for item in (vote.left, vote.right))
            written = vote._replace(left=left, right=right)
            cells = {table.column(name): cell for name, cell in written._asdict().items()}
            row = [cells.get(label or "", "") for label in table.positions]
            lines = self._lines(table)
            line_end = "\r\n" if lines[0].endswith("\r\n") else "\n"
            if not lines[-1].endswith(("\r", "\n")):  # an editor may have dropped the last line break
                lines.append(line_end)
            self._write([*lines, csv_line(row, table.separator or ",") + line_end], table)
            self.count = _count(table) + 1

    def remove(self, vote: Vote) -> bool:
        """Take out the last row that holds this vote, and say whether there was one."""
        with self._locked() as table:
            self.count = _count(table)
            wanted = list(map(as_text, vote))
            cells = zip(*(_column(table, name) for name in Vote._fields), strict=True)
            rows = [number for number, row in enumerate(cells) if list(map(as_text, row)) == wanted]
            if not rows:
                return False
            lines = self._lines(table)
            start = table.lines[rows[-1]] - 1
            reader = csv.reader(lines[start:], delimiter=table.separator or ",")
            next(reader)  # a cell may span lines
            del lines[start : start + reader.line_num]
            self._write(lines, table)
            self.count -= 1
            return True

    def votes(self) -> Comparisons | None:
        """Everybody's votes on this voter's items, or None as long as no vote has a winner."""
        with self._locked() as table:
            self.count = _count(table)
        voted = _voted(table)
        found = match_ids(voted, self._ids, skip_unknown=True)
        self.strangers = [voted[position] for position in np.flatnonzero(found < 0)]
        if np.isin(_column(table, "outcome"), ["", "tie"]).all():
            return None
        own = [table.column(name) for name in Vote._fields]
        with warnings.catch_warnings(action="ignore"):
            others = [label for label in table.labels if label not in own]
            votes = read_comparisons(table, ignore=others, known_ids=voted)
            return votes.on_items(self._ids, skip_unknown=True)

    @contextmanager
    def _locked(self) -> Iterator[Table]:
        """Keep other voters out, and give the file as it is now."""
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=_PATIENCE, mode=0o666)
        try:
            held = lock.acquire()
        except Timeout:
            raise InputError(f"Another ballot is using {self.path.name}. Try again.") from None
        with held:
            if not self.path.exists() or not self.path.stat().st_size:
                self.path.write_bytes(",".join(Vote._fields).encode() + b"\n")
            yield self._with_own_ids(self._read())

    def _with_own_ids(self, table: Table) -> Table:
        """The table with this voter's spelling of each id. The file's is kept for the next vote."""
        unknown = sorted(set(_voted(table)).difference(self._ids))
        own = {name: self._by_key[_key(name)] for name in unknown if _key(name) in self._by_key}
        self._written = {item: name for name, item in own.items()}
        frame = table.frame.copy()
        for label in (table.column("left"), table.column("right")):
            frame[label] = np.array([own.get(cell, cell) for cell in table.cells(label)], dtype=object)
        return replace(table, frame=frame)

    def _read(self) -> Table:
        with warnings.catch_warnings(action="ignore"):
            table = read_table(self.path)
        headers = Counter(map(header_key, table.labels))
        if table.separator in (None, " ") or any(headers[name] != 1 for name in Vote._fields):
            raise InputError(
                f"{self.path} is no CSV file with the columns {', '.join(Vote._fields)}.",
                "If its rows differ in their separator, give them all the header's. Or choose another file.",
            )
        broken = np.flatnonzero((_column(table, "left") != "") & (_column(table, "right") == ""))
        if len(broken):
            raise InputError(
                f"{table.where(broken[0])}: this row has no right item.",
                f"Its cells must be separated by {table.separator!r}, as in the header.",
            )
        return table

    def _checked_record(self, table: Table) -> dict[str, str]:
        """What the items with votes stood for. It must be what they stand for now."""
        if not self._contents or not self._record.exists():
            return {}
        try:
            saved = dict(json.loads(self._record.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self._record} is damaged ({error}). Mend or delete it.") from None
        recorded = {item: saved[item] for item in _voted(table) if item in saved}
        for item, before in recorded.items():
            if (now := self._contents.get(item, before)) != before:
                raise InputError(
                    f"The items have changed: the votes in {self.path.name} know item {item} as",
                    f"{before!r:.80}, and it is now {now!r:.80}.",
                    "Keep the earlier items in their places and add new ones at the end,",
                    "or choose another file.",
                )
        return recorded

    def _lines(self, table: Table) -> list[str]:
        with self.path.open(encoding=table.encoding, newline="") as file:
            return file.readlines()

    def _write(self, lines: list[str], table: Table) -> None:
        old = self.path.read_bytes()
        try:
            new = "".join(lines).encode(table.encoding or "utf-8")
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path.name} is saved in {table.encoding}, which has no {error.object[error.start]!r}.",
                "Save it as CSV UTF-8.",
            ) from None
        start = len(old) if new.startswith(old) else 0
        try:
            with self.path.open("r+b") as file:
                file.seek(start)
                file.write(new[start:])
                file.truncate()
                os.fsync(file.fileno())
        except OSError:
            if self.path.stat().st_size > len(old):  # a full disk must not leave half a row
                os.truncate(self.path, len(old))
            raise


def _key(name: str) -> str:
    return plain_spelling(name).casefold()


def _column(table: Table, name: str) -> np.ndarray:
    return table.cells(table.column(name))


def _count(table: Table) -> int:
    return int((_column(table, "outcome") != "").sum())


def _voted(table: Table) -> list[str]:
    """The ids that occur in the file."""
    return sorted({*_column(table, "left"), *_column(table, "right")} - {""})
