"""Rows of features as items, and which of their columns hold numbers."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, listed, naming
from unbraid.data.item_base import Items
from unbraid.data.tables.cells import MISSING, as_text, header_key
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.table import Table, by_header_key, table_of_frame

_MISSING_TEXT = MISSING - {"none", "-", "–", "—"}  # these can be categories: no treatment, a negative test
_ID_HEADERS = re.compile(
    r"id|uid|uuid|identifier|item|name|file|path|image|(file|item|image|sample)[ _.-]?(name|path)"
    r"|(item|image|sample|subject|patient|record|row|case)id|unnamed: 0(\.\d+)*"
)


class FeatureItems(Items):
    """Rows of a table, a DataFrame or an array. `columns` names the features; other columns are kept aside.

    Columns are converted on request, since only a fitted model knows which it needs, and as what type.
    `named` is False for an array, whose columns count by position. `table` is the source of `frame`, if
    one was read, and `id_column` its column of ids.
    """

    kind = "features"
    computed: frozenset[str] = frozenset()
    """Columns that a pretrained encoder made. No warning names them, since a user cannot correct them."""

    def __init__(
        self,
        frame: pd.DataFrame,
        ids: Sequence[str],
        name: str,
        columns: Sequence[str],
        *,
        categorical: Sequence[str] = (),
        named: bool = True,
        table: Table | None = None,
        id_column: str | None = None,
    ) -> None:
        super().__init__(ids, name)
        self._frame = frame
        self._categorical = set(categorical)
        self.columns = list(columns)
        self.all_columns: list[str] = list(frame.columns)
        self.named = named
        self.id_column = id_column
        self._table = table
        self._parsed: dict[str, np.ndarray | None] = {}

    def describe(self) -> str:
        numeric = [column for column in self.columns if self.is_numeric(column)]
        text, unused = (
            list(pd.Index(names).difference(left_out, sort=False))
            for names, left_out in ((self.columns, numeric), (self.all_columns, self.columns))
        )
        missing = sum(int(np.isnan(self.numbers(column)).sum()) for column in numeric)
        missing += sum(int((self.texts(column) == "").sum()) for column in text)
        lines = [f"{len(self):,} rows from {self.name}, with {missing:,} missing cells."]
        source = f"column {self.id_column!r}" if self.id_column else "row positions, as there is no id column"
        if self._table is None:
            lines.append(f"Ids: {listed(self.ids, 3)}")
        else:
            lines += [*self._table.notes, f"Ids: {listed(self.ids, 3)} (from {source})"]
        groups = {"Numeric features": numeric, "Text features": text, "Not features": unused}
        lines += [f"{title} ({len(names)}): {listed(names, 30)}" for title, names in groups.items() if names]
        return "\n".join(lines)

    def where(self, item: int) -> str:
        """The place of an item, for messages: `items.csv, line 7 (id 'a')`."""
        return f"{self._where(self.positions[item])} (id {self.ids[item]!r})"

    def is_categorical(self, column: str) -> bool:
        """Whether the user has marked a column as one of categories."""
        return column in self._categorical or isinstance(self._frame[column].dtype, pd.CategoricalDtype)

    def is_numeric(self, column: str) -> bool:
        """Whether a column holds numbers. One that is at least half numbers must be all numbers."""
        if self.is_categorical(column):
            return False
        if self._table is None and self._frame[column].dtype.kind in "mMc":
            raise InputError(
                f"{self.name}: column {column!r} holds {self._frame[column].dtype} values. "
                "Turn them into real numbers, such as days since a start, or leave the column out."
            )
        try:
            return self._parse(column) is not None
        except InputError as error:
            if self._table is None:
                raise InputError(error, "If it holds categories, give it the dtype 'category'.") from None
            remedy = naming("If the column holds categories, give {categorical=}.", categorical=column)
            raise InputError(error, remedy) from None

    def find(self, names: Sequence[str]) -> dict[str, str]:
        """The column for each of the `names` that a model was fitted on, in any letter case."""
        present = set(self.all_columns)
        spare = by_header_key(present.difference(names))
        found = {name: [name] if name in present else spare.get(header_key(name), []) for name in names}
        if missing := [name for name in names if len(found[name]) != 1]:
            raise InputError(
                f"{self.name} lacks columns that the model was fitted on: {listed(missing)}. It has "
                f"{listed(self.all_columns)}. Add or rename them; their cells may be empty."
            )
        return {name: found[name][0] for name in names}

    def numbers(self, column: str) -> np.ndarray:
        """A column as float64, with NaN for missing cells."""
        values = self._parse(column)
        values = (self._booleans(column) if values is None else values)[self.positions]
        if np.isinf(values).any():
            place = self._where(self.positions[np.isinf(values).argmax()])
            raise InputError(
                f"{place}: column {column!r} is infinite. Give a finite value, or mark it missing."
            )
        return values

    def texts(self, column: str) -> np.ndarray:
        """A column as stripped strings, with "" for missing cells."""
        return _as_texts(self._frame[column].iloc[self.positions])

    def _parse(self, column: str) -> np.ndarray | None:
        """A whole column as numbers, or None if it is text."""
        table = self._table
        if table is None:
            cells = self._frame[column]
            if cells.dtype.kind in "biuf" or pd.api.types.infer_dtype(cells) == "boolean":
                return cells.to_numpy(dtype=float, na_value=np.nan)
        if column not in self._parsed:
            table = table or table_of_frame(cells.to_frame(), self.name, np.arange(len(cells)), "row")
            self._parsed[column] = parse_numbers(table, column)
        return self._parsed[column]

    def _booleans(self, column: str) -> np.ndarray:
        """A column of text where `fit` saw numbers. Only true and false can stand for those."""
        cells = pd.Series(_as_texts(self._frame[column]))
        words = ~cells.str.lower().isin({"true", "false", *MISSING})
        if words.any():
            row = int((words & pd.to_numeric(cells, errors="coerce").isna()).argmax())
            raise InputError(
                f"{self._where(row)}: {cells[row]!r} in column {column!r} is not a number, but the model "
                "was fitted on numbers there. Correct it, or empty the cell."
            )
        return cells.str.lower().map({"true": 1, "false": 0}).to_numpy(dtype=float)

    def _where(self, row: int) -> str:
        return self._table.where(row) if self._table else f"{self.name}, row {row}"


def is_id_header(header: str) -> bool:
    """Whether a header announces ids: `id`, `file name`, `patient_id`, `sampleID` and the like."""
    by_suffix = re.search(r"[ _.-][iI][dD]$|[a-z]I[dD]$|^[iI][dD][ _.-]", header)
    return bool(by_suffix or _ID_HEADERS.fullmatch(header.casefold()))


def _as_texts(cells: pd.Series) -> np.ndarray:
    try:
        codes, levels = pd.factorize(cells)
    except TypeError:
        raise InputError(
            f"Column {cells.name!r} holds lists or arrays. Give each value a column of its own."
        ) from None
    texts = ["" if text.casefold() in _MISSING_TEXT else text for text in map(as_text, levels)]
    return np.array([*texts, ""], dtype=object)[codes]  # the code of a missing cell is -1
