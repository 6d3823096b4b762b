"""Reading choices among several items, from a row for each answer or a row for each item shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack, cast

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.item_base import listed
from unbraid.data.tables.cells import FLAGS, each_distinct, header_key, several
from unbraid.data.tables.header import settle_header
from unbraid.data.tables.table import Column, Dialect, Table, TableSource, read_table
from unbraid.data.votes.choice_columns import ANY_NUMBERED, ChoiceColumns, choice_columns, kind_of, numbered
from unbraid.data.votes.choices import Choices, Kind
from unbraid.data.votes.columns import COUNT_OR_IGNORE, find_role, role_of
from unbraid.data.votes.comparisons import MAX_VOTES
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.outcomes import outcome_key


@dataclass(frozen=True)
class _Entries:
    """One entry for each item shown: its answer, its row of the table, its column and its id."""

    answer: np.ndarray
    row: np.ndarray
    column: np.ndarray
    cell: np.ndarray

    def per_answer(self, values: np.ndarray) -> np.ndarray:
        """For each entry, the sum of `values` over the entries of its answer."""
        return np.bincount(self.answer, values)[self.answer]


def read_choices(
    source: TableSource,
    *,
    items: Column | Sequence[Column] | None = None,
    best: Column | None = None,
    worst: Column | None = None,
    ranks: Column | Sequence[Column] | None = None,
    order: Sequence[Column] | None = None,
    answer: Column | Sequence[Column] | None = None,
    annotator: Column | None = None,
    count: Column | None = None,
    weight: Column | None = None,
    unranked: object = None,
    select: Mapping | None = None,
    ignore: Sequence[Column] = (),
    match_case: bool | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    **table_options: Unpack[Dialect],
) -> Choices:
    """Read answers that pick the best or the worst of several items, or that rank them.

    Plain headers, such as `item1,item2,item3,best,worst` or `answer,item,rank`, need no arguments.

    Args:
        source: Anything that `read_table` reads.
        items: The columns that hold the items shown, by header or by position from 0. A smaller set
            leaves cells empty. One column means a long table, with a row for each item shown.
        best, worst: The column that holds the picked item's id, or the header of its column, or that
            header's number or letter. In a long table it may instead mark the picked row as true.
        ranks: A column of ranks for each of `items`. The lowest rank is the best, and equal ranks are
            ties. Without `items`, the headers of these columns are the items.
        order: In place of `items` and `ranks`, columns that hold the items from best to worst.
        answer: In a long table, the column or columns that the rows of one answer share. Different
            annotators may use the same value.
        annotator, count, weight: The columns that say who answered, how many answers a row stands for, and
            how much each of them counts.
        unranked: A number in `ranks` that stands for an empty cell, such as 0 or 99, or a list of them.
            `[]` says that 0 is the best rank.
        select: Keep the rows with these values, as in `read_comparisons`.
        ignore: Columns to pass over, whatever their header.
        match_case: Whether `Elm` and `ELM` differ, as in `read_comparisons`.
        header: False if the first row is an answer.
        skip_bad: Leave out corrupt answers, with a warning, instead of refusing the file.
        table_options: `separator`, `encoding`, `sheet`, `skip_lines` and `decimal`, as in `read_table`.

    Returns:
        The answers, which `ROVAE.fit` takes in place of comparisons.

    Example:
        >>> table = pd.DataFrame({"a": ["elm"], "b": ["fir"], "c": ["oak"], "liked": ["fir"]})
        >>> read_choices(table, items=["a", "b", "c"], best="liked").rank
        array([[1, 0, 1]])
    """
    select = select or {}
    given = {"items": items, "ranks": ranks, "order": order, "best": best, "worst": worst, "answer": answer}
    given |= {"annotator": annotator, "count": count, "weight": weight}
    fields = [name for names in (*given.values(), select, ignore) for name in several(names)]
    whole = read_table(source, header=False, skip_bad=skip_bad, fields=fields, index=False, **table_options)
    shown = [*several(items), *several(order)]
    whole = settle_header(whole, header, fields, shown, lambda cell: kind_of(cell) or role_of(cell))
    whole = whole.without_na_rows(list(whole.labels))
    ignored = set(map(whole.column, several(ignore)))
    free = [label for label in whole.labels if label not in ignored]
    columns = _with_beside(whole, choice_columns(whole, given, free), free)

    extra = [label for label in whole.labels if label not in columns.used]
    roles = {role: labels[0] for role, labels in vars(columns).items() if len(labels) == 1}
    reading = VoteDraft(whole, select, roles, extra, skip_bad, match_case)
    found = [f"{role} = {listed(labels, 30)}" for role, labels in vars(columns).items() if labels]
    reading.notes.append(f"Columns: {'; '.join(found)}.")
    if extra:
        reading.notes.append(f"Columns not used: {listed(extra, 12)}.")
    entries = _long_entries(reading, columns) if columns.answer else _wide_entries(reading, columns)
    if not len(entries.row):
        raise InputError(f"{whole.name} holds no usable answers.")
    if columns.order:
        place = entries.column.astype(float)
    elif columns.ranks:
        place = _ranked(reading, columns, entries, unranked)
    else:
        place = _picked(reading, columns, entries)
    return _finish(reading, columns, entries, place)


def _with_beside(table: Table, columns: ChoiceColumns, free: list[str]) -> ChoiceColumns:
    """Add the annotator, and a count and a weight that do not differ within an answer."""
    is_wide = not columns.answer  # in a long table, `size` describes the set or the item
    for role in ("annotator", "count", "weight"):
        given = getattr(columns, role)
        spare = [n for n in free if n not in columns.used and (role_of(n) or role != "count" or is_wide)]
        labels = given or [*find_role(table, role, spare).values()]
        if labels and columns.answer and role != "annotator":
            answers = table.frame.groupby([*columns.answer, *columns.annotator])
            varies = answers[labels[0]].nunique().max() > 1
            if varies and given:
                raise InputError(f"{table.name}: the {role} {labels[0]!r} differs within an answer.")
            if varies:  # it describes the items, as a horse's weight does
                continue
            if not given and header_key(labels[0]) == "n":
                raise InputError(f"{table.name}: {labels[0]!r} may only count the items.", COUNT_OR_IGNORE)
        columns = replace(columns, **{role: labels})
    return columns


def _wide_entries(reading: VoteDraft, columns: ChoiceColumns) -> _Entries:
    table = reading.table
    if labels := columns.items or columns.order:
        grid = reading.answers(table.frame[labels].to_numpy(), labels[:2])  # every set fills the first two
    else:
        grid = np.tile(np.array(columns.ranks, dtype=object), (len(table), 1))
    reading.reject((grid == "").all(axis=1), lambda row: "no item is shown")
    row, column = np.nonzero(grid != "")
    return _Entries(row, row, column, grid[row, column])


def _long_entries(reading: VoteDraft, columns: ChoiceColumns) -> _Entries:
    table = reading.table
    for label in [*columns.answer, *columns.items]:
        reading.reject(table.cells(label) == "", lambda row, label=label: f"{label!r} is empty")  # type: ignore[misc]
    answer = table.frame.groupby([*columns.answer, *columns.annotator], sort=False).ngroup().to_numpy()
    row = np.argsort(answer, kind="stable")
    return _Entries(answer[row], row, np.zeros(len(row), dtype=int), table.cells(columns.items[0])[row])


def _ranked(reading: VoteDraft, columns: ChoiceColumns, entries: _Entries, unranked: object) -> np.ndarray:
    """The rank of each entry, or NaN."""
    table = reading.table
    remedy = naming("Write 1 for 1st. If such columns hold the items from best to worst, give {order=}.")
    grid = np.column_stack([reading.numbers(label, "ranks", remedy) for label in columns.ranks])
    grid[np.isin(grid, pd.to_numeric(several(unranked), errors="coerce"))] = np.nan
    rank = grid[entries.row, entries.column]
    grid[entries.row, entries.column] = np.nan
    spare = np.count_nonzero(grid >= 0, axis=1) > 0
    reading.reject(spare, lambda row: "there is a rank for an item that is not shown")
    reading.reject(rank < 0, lambda i: f"the rank {rank[i]:g} is negative. Empty the cell", entries.row)
    answered = entries.per_answer(~np.isnan(rank)) > 0
    if unranked is None and (rank == 0).any():
        remedy = naming("Give {unranked=0} if so, or {unranked=[]} if 0 is the best rank.")
        if (entries.per_answer(rank == 0) != answered).any():
            place = table.where(entries.row[np.argmax(rank == 0)])
            raise InputError(f"{place} has the rank 0. Does 0 mean 'not ranked'?", remedy)
        reading.doubt("Each answer's rank 0 was taken as its best.", "Does it mean 'not ranked'?", remedy)
    reading.leave_out_unanswered(_rows(reading, entries, ~answered), columns.ranks[0])
    for entry in np.flatnonzero(answered & np.isnan(rank))[:1]:
        reading.doubt(
            f"Items without a rank, such as {entries.cell[entry]!r} in {table.unit} "
            f"{table.lines[entries.row[entry]]}, were taken as not shown.",
            "If they lost to the others, give them all the last rank.",
        )
    reading.notes.append("The lowest rank is the best.")
    return rank


def _picked(reading: VoteDraft, columns: ChoiceColumns, entries: _Entries) -> np.ndarray:
    """The place of each entry: 0 for the best, 2 for the worst, and 1 for the others."""
    table = reading.table
    labels = {role: found[0] for role, found in (("best", columns.best), ("worst", columns.worst)) if found}
    picks = reading.answers(table.frame[list(labels.values())].to_numpy(), columns.items[:2])
    filled = (picks != "").any(axis=1)
    unanswered = entries.per_answer(filled[entries.row]) == 0
    reading.leave_out_unanswered(_rows(reading, entries, unanswered), next(iter(labels.values())))
    marks = {role: _marks(reading, columns, entries, role, label) for role, label in labels.items()}
    nothing = np.zeros(len(entries.row), dtype=bool)
    best = marks.get("best", nothing)
    worst = marks.get("worst", nothing)
    reading.reject(best & worst, lambda i: f"{entries.cell[i]!r} is both the best and the worst", entries.row)
    return 1.0 - best + worst


def _marks(
    reading: VoteDraft, columns: ChoiceColumns, entries: _Entries, role: str, label: str
) -> np.ndarray:
    """Whether each entry is the one that the column `label` picks."""
    cells = reading.table.cells(label)[entries.row]
    keys = each_distinct(outcome_key, cells)
    picked, shown = reading.names(np.concatenate([cells, entries.cell]))[0].reshape(2, -1)
    by_id = picked == shown
    if columns.answer:
        words = {word for word, flag in FLAGS.items() if flag}
        if columns.best == columns.worst:
            words = {"1"} if role == "best" else {"-1"}
        by_mark = np.isin(keys, [role, *words])
    else:
        by_mark = keys == np.array([outcome_key(header) for header in columns.items])[entries.column]
        for number, header in numbered(columns.items, ANY_NUMBERED).items():
            by_mark |= (keys == number) & (entries.column == columns.items.index(header))
    id_fits, mark_fits = ((entries.per_answer(marks) == 1).sum() for marks in (by_id, by_mark))
    marks = by_id if id_fits >= mark_fits else by_mark
    zero = keys == "0"
    if marks is by_mark and not columns.answer and zero.any() and not marks[zero].any():
        remedy = "If it counts places from 0, add 1 to the column. If 0 means no answer, empty those cells."
        raise InputError(f"{reading.table.where(entries.row[zero][0])}: {label!r} is 0.", remedy)
    if id_fits == mark_fits > 0 and (by_id != by_mark).any():
        reading.doubt(
            f"{label!r} was read as ids, though its values could also be places in the set.",
            "If they are places, write the headers of the items' columns instead.",
        )
    count = entries.per_answer(marks)

    def problem(entry: int) -> str:
        names = listed(list(entries.cell[entries.answer == entries.answer[entry]]))
        if count[entry] > 1:
            return f"more than one of {names} is marked as the {role}"
        if not cells[entry] or (columns.answer and not (marks is by_id and id_fits)):
            return f"{label!r} names none of {names} as the {role}"
        return f"the {role} item {cells[entry]!r} is not among those shown, {names}"

    # An item that is shown twice is marked twice. That fault has its own message.
    twice = entries.per_answer(_repeats(entries.answer, shown)) > 0
    reading.reject((count != 1) & ~twice, problem, entries.row)
    return marks


def _repeats(answer: np.ndarray, item: np.ndarray) -> np.ndarray:
    return pd.DataFrame({"answer": answer, "item": item}).duplicated().to_numpy()


def _rows(reading: VoteDraft, entries: _Entries, chosen: np.ndarray) -> np.ndarray:
    """A mask of the table's rows that hold these entries."""
    return np.bincount(entries.row[chosen], minlength=len(reading.table)) > 0


def _finish(reading: VoteDraft, columns: ChoiceColumns, entries: _Entries, place: np.ndarray) -> Choices:
    table = reading.table
    item, names = reading.names(entries.cell)
    placed = ~np.isnan(place)
    twice = _repeats(entries.answer, item)
    hint = f". Rows with the same {listed(columns.answer)} are one answer" if columns.answer else ""
    reading.reject(twice, lambda i: f"{entries.cell[i]!r} is shown twice in one answer{hint}", entries.row)
    alone = placed & (entries.per_answer(placed) < 2)
    reading.reject(alone, lambda i: f"{entries.cell[i]!r} is the only item of its answer", entries.row)
    counts = reading.row_counts()
    kept = placed & (entries.per_answer((counts * reading.sound_rows() == 0)[entries.row]) == 0)
    if not kept.any():
        raise InputError(f"{table.name} holds no usable answers.")

    row = entries.row[kept]
    _, starts, answer, sizes = np.unique(
        entries.answer[kept], return_index=True, return_inverse=True, return_counts=True
    )
    first = row[starts]
    total = counts[first].sum()
    if total * sizes.max() > MAX_VOTES:
        raise InputError(
            f"{table.where(first[(counts[first] * sizes).argmax()])}: {total:,.0f} answers of up to "
            f"{sizes.max():,} items need more than {MAX_VOTES:,} places, the limit. Use fewer."
        )
    kind = cast(Kind, "-".join(role for role in ("best", "worst") if role in reading.roles) or "ranks")
    place = place[kept]
    if kind != "best-worst":
        place = pd.Series(place).groupby(answer).rank(method="dense").to_numpy() - 1
    codes, used = pd.factorize(item[kept])
    ids = [names[position] for position in used]
    reading.check_spellings(ids, "items")
    slots = answer, np.arange(len(answer)) - starts[answer]
    shown = np.full((len(sizes), sizes.max()), -1, dtype=np.int64)
    shown[slots] = codes
    rank = np.full_like(shown, -1)
    rank[slots] = place

    # A column that differs within an answer describes its items, and cannot stand in the answer's row.
    shared = [
        name for name in reading.extra if (table.cells(name)[row] == table.cells(name)[first][answer]).all()
    ]
    chosen = reading.repeated(first, counts[first])
    who = table.cells(columns.annotator[0])[first[chosen]] if columns.annotator else None
    about = reading.about(first[chosen], who, [*columns.answer, *shared])
    return Choices(ids, shown[chosen], rank[chosen], kind, **about)
