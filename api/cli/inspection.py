"""`unbraid inspect`: what the readers make of one source. Nothing here imports torch."""

import warnings
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from unbraid.cli.reading import Reader, is_table
from unbraid.data import InputError, read_labels
from unbraid.data.errors import listed
from unbraid.data.tables.reader import read_table
from unbraid.data.tables.table import Table
from unbraid.data.votes.columns import holds_choices, names_sides

_SHOWN_ROWS, _SHOWN_COLUMNS, _CELL_WIDTH = 4, 8, 24


def show(reader: Reader, path: Path, kind: str | None, votes: dict, labels: dict) -> None:
    terminal, table = reader.terminal, None
    if is_table(path):
        with warnings.catch_warnings(action="ignore"):  # the reader that follows reports corrupt lines
            as_it_is: dict = reader.dialect | {"header": False, "skip_bad": True}
            table = read_table(path, **as_it_is)
        terminal.say(_preview(table))
    guessed = kind is None
    kind = kind or _guess(table, votes, labels, reader.of_items)
    terminal.say(f"Read as {kind}{' (--as chooses comparisons, labels or items)' if guessed else ''}:")
    if kind == "comparisons":
        reader.votes(path, votes)
    elif kind == "labels":
        terminal.understood(reader.labels(path, labels).describe())
    else:
        reader.items(path)
    if guessed and kind == "items" and table is None:
        with suppress(InputError):  # images need not be sorted into classes
            tree = read_labels(path)
            if len(set(tree.y)) > 1:
                terminal.say("\nIts folders can also serve as labels:")
                terminal.understood(tree.describe())


def _preview(table: Table) -> str:
    """The first rows, under the positions that options can name."""
    frame = table.frame.iloc[:_SHOWN_ROWS, :_SHOWN_COLUMNS]
    text = frame.to_string(index=False, max_colwidth=_CELL_WIDTH)
    more = table.frame.shape[1] - frame.shape[1]
    rest = f", without its last {more:,} column(s)" if more else ""
    nested = f"Its nested fields can be named too: {listed(table.nested, 24)}\n" if table.nested else ""
    return f"The start of {table.name}{rest}:\n{text}\n{nested}"


def _guess(table: Table | None, votes: dict, labels: dict, of_items: dict) -> str:
    if votes.keys() - {"match_case"}:
        return "comparisons"
    if labels.keys() - {"match_case"}:
        return "labels"
    if table is None or of_items.keys() - {"id"}:
        return "items"
    headers = list(table.frame.columns if table.has_header else table.frame.iloc[0])
    is_matrix = len(headers) > 2 and set(headers[1:]) <= set(table.frame.iloc[:, 0])
    if names_sides(headers) or holds_choices(headers) or is_matrix or _names_pairs(table):
        return "comparisons"
    with warnings.catch_warnings(action="ignore"), suppress(InputError):
        read_labels(table, id=False, match_case=True, domain=False)
        return "labels"
    return "items"


def _names_pairs(table: Table) -> bool:
    """Whether two neighbouring columns of a narrow table draw on one set of names, as votes do."""
    if table.frame.shape[1] > 6:
        return False
    cells = [set(column) for _, column in table.frame.items() if not column.str.contains(r"\.\d+$").any()]
    least = min(10, len(table) / 2)  # columns of yes and no share their few values too
    return any(len(a & b) > max(least, len(a | b) / 2) for a, b in pairwise(cells))
