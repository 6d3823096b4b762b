"""From rows of any length to a table, without the titles above it or the totals below."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.tables.cells import FORMULA, read_numbers
from unbraid.data.tables.table import MAX_CELLS, Table

SAMPLE_ROWS = 200

Block = tuple[Sequence[int], list[list[str]]]
"""Some rows: the line on which each starts, and its cells."""
Faults = dict[int, str]
"""What is wrong with each corrupt line."""


def table_of_rows(blocks: Iterable[Block], height: int, name: str, separator: str | None) -> Table:
    """Pad at most `height` rows to the first one's width. A worksheet is one block, as wide as any row."""
    blocks, ahead, sample = iter(blocks), list[Block](), list[tuple[int, list[str]]]()
    while len(sample) < SAMPLE_ROWS and (block := next(blocks, None)):
        ahead.append(block)
        sample += (record for record in zip(*block, strict=True) if _extent(record[1]))
    start = _first_table_row(sample[:SAMPLE_ROWS], separator) if sample else 0
    top, first = sample[start] if sample else (0, [])
    width = len(first) if separator else max((_extent(row) for _, row in sample[start:]), default=0)
    if width * height > MAX_CELLS:
        raise InputError(f"{name} has more than {MAX_CELLS:,} cells, the limit for a table. Split it.")
    faults: Faults = {}

    def padded(block: Block) -> Iterator[tuple[int, list[str]]]:
        for line, row in zip(*block, strict=True):
            # Where whitespace separates cells, a short row does not say which it lacks.
            if line >= top and len(row) != width and _extent(row) > (0 if separator == " " else width):
                faults[line] = (
                    f"{len(row)} cells where the table has {width} columns. "
                    "Give each column a header, and quote cells that hold the separator"
                )
            elif line >= top and (_extent(row) or len(row) == width):
                yield line, (row + [""] * width)[:width]

    lines, cells = [np.zeros(0, np.int64)], [np.zeros(0, object)]
    clean = _Cleaned().__getitem__ if height > width else _clean  # a wide table has few repeats
    for numbers, rows in itertools.chain(ahead, blocks):
        if set(map(len, rows)) != {width} or numbers[0] < top:
            kept = dict(padded((numbers, rows)))
            numbers, rows = list(kept), list(kept.values())
        lines.append(np.array(numbers, np.int64))
        cells.append(np.fromiter(map(clean, itertools.chain.from_iterable(rows)), object, width * len(rows)))
    grid = np.concatenate(cells).reshape(sum(map(len, lines)), width)

    filled = grid.astype(bool)
    rows_used = np.asarray(filled.any(axis=1))
    used = np.asarray(filled.any(axis=0))
    if separator and width == 1:  # see `split_text`
        rows_used[:] = True
    positions = tuple(str(position) if has_cells else None for position, has_cells in enumerate(used))
    grid = grid if rows_used.all() and used.all() else grid[np.ix_(rows_used, used)]
    unit = "line" if separator else "row"
    table = Table(
        pd.DataFrame(grid, columns=list(filter(None, positions)), dtype=object, copy=False),
        name,
        np.concatenate(lines)[rows_used],
        positions,
        has_header=False,
        unit=unit,
        separator=separator,
        title=start,
        notes=tuple(f"Passed over {unit} {line}, above the table." for line, _ in sample[:start]),
    )
    if len(grid) > 2 and _ends_in_totals(grid):
        faults[table.lines[-1]] = "this row holds the totals of those above. Remove it"
        table = table.take(slice(-1))
    return table.with_faults(faults)


def _ends_in_totals(grid: np.ndarray) -> bool:
    if not any(re.fullmatch(r"(?i)(grand )?totals?:?|sum:?", cell) for cell in grid[-1]):
        return False
    readings = (read_numbers(column[1:], point) for column in grid.T for point in ".,")
    return any(sums[-1] and np.isclose(np.nansum(sums[:-1]), sums[-1], rtol=1e-3) for sums in readings)


class _Cleaned(dict[str, str]):
    """Gives all repeats of a cell one clean string. With `lru_cache`, reading takes half as long again."""

    def __missing__(self, cell: str) -> str:
        if len(self) > 2**18:
            self.clear()
        return self.setdefault(cell, _clean(cell))


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    if "'" in cell and cell[0] == "'" and FORMULA.match(cell, 1):
        return cell[1:]
    if '="' in cell and re.fullmatch('="[^"]*"', cell):
        return cell[2:-1]  # how exports keep a spreadsheet from reading 007 as 7
    return cell


def _extent(row: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1].strip()), 0)


def _first_table_row(sample: list[tuple[int, list[str]]], separator: str | None) -> int:
    """How many rows of the sample are titles or comments above the table."""
    lines, rows = [line for line, _ in sample], [[cell.strip() for cell in row] for _, row in sample]
    extents = [_extent(row) for row in rows]
    counts = Counter(extents[len(extents) // 2 :])
    usual = max(counts, key=lambda extent: (counts[extent], extent))
    several_columns = len(rows[-1]) > 1 and any(sum(map(bool, row)) > 1 for row in rows)

    def is_title(index: int) -> bool:
        row, extent = rows[index], extents[index]
        misfit = extent != usual if separator == " " else extent < usual
        if row[0].startswith("#") and (misfit or (separator == " " and row[0] == "#")):
            return True
        if several_columns and sum(map(bool, row)) == 1 and (row[0] or extent != usual):
            return True  # one cell, and not a header with an empty corner
        if misfit:
            below = next((i for i in range(index + 1, len(rows)) if extents[i] == usual), len(rows) - 1)
            empty_line_between = lines[below] - lines[index] > below - index
            return empty_line_between or _like_header(rows[below:])
        merged_cells = not all(row[1:usual]) and all(rows[index + 1][:usual]) and len(rows) - index > 2
        return merged_cells and _like_header(rows[index + 1 :])

    return next((index for index in range(len(rows) - 1) if not is_title(index)), len(rows) - 1)


def _like_header(rows: list[list[str]]) -> bool:
    """Whether the first row holds words that do not come again."""
    words = {cell.strip() for cell in rows[0]} - {""}
    later = {cell.strip() for row in rows[1:] for cell in row}
    return words.isdisjoint(later) and not any(re.fullmatch(r"[-+\d.,]+", word) for word in words)
