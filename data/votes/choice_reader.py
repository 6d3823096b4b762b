"""Reading choices among several items, from a row for each answer or a row for each item shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack, cast

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, listed, naming
from unbraid.data.tables.cells import FLAGS, each_distinct, header_key, several
from unbraid.data.tables.reader import Dialect, TableSource, read_table, settle_header
from unbraid.data.tables.table import Column, Table
from unbraid.data.votes.columns import (
    ANY_NUMBERED,
    COUNT_OR_IGNORE,
    Roles,
    choice_columns,
    find_role,
    group_sizes,
    kind_of,
    numbered,
    role_of,
)
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.outcomes import outcome_key
from unbraid.data.votes.sets import MAX_VOTES, Choices, Kind


@dataclass(frozen=True)
class _Entries:
    """One entry for each item shown: its answer, its place among the columns of items, and its id."""

    answer: np.ndarray
    column: np.ndarray
    cell: np.ndarray

    def per_answer(self, values: np.ndarray) -> np.ndarray:
        """For each entry, the sum of `values` over the entries of its answer."""
        return np.bincount(self.answer, values)[self.answer]

    def repeats(self, item: np.ndarray) -> np.ndarray:
        """Whether each entry's item has been shown before in its answer."""
        return pd.DataFrame({"answer": self.answer, "item": item}).duplicated().to_numpy()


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
    known_ids: str | Sequence[str] = (),
    header: bool | None = None,
    skip_bad: bool = False,
    **table_options: Unpack[Dialect],
) -> Choices:
    """Read answers that pick the best or the worst of several items, or that rank them.

    Plain headers, such as `item1,item2,item3,best,worst` or `answer,item,rank`, need no arguments.

    Args:
        source: A table, as for `read_comparisons`.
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
        match_case, known_ids: Whether `Elm` and `ELM` differ, and which words are items, as there.
        ignore: Columns to pass over, whatever their header.
        header: False if the first row is an answer.
        skip_bad: Leave out corrupt answers, with a warning, instead of refusing the file.
        table_options: `separator`, `encoding`, `sheet`, `skip_lines` and `decimal`, as in `read_comparisons`.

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
    columns = choice_columns(whole, given, free)
    _add_beside(whole, columns, free)

    extra = _unused(columns, list(whole.labels))
    roles = {role: labels[0] for role, labels in columns.items() if len(labels) == 1}
    votes = VoteDraft(whole, select, roles, extra, skip_bad, match_case, several(known_ids))
    found = [f"{role} = {listed(labels, 30)}" for role, labels in columns.items() if labels]
    votes.notes.append(f"Columns: {'; '.join(found)}.")
    if extra:
        votes.notes.append(f"Columns not used: {listed(extra, 12)}.")
    entries = _long_entries(votes, columns) if columns["answer"] else _wide_entries(votes, columns)
    if not len(entries.cell):
        raise InputError(f"{whole.name} holds no usable answers.")
    if columns["order"]:
        place = entries.column.astype(float)
    elif columns["ranks"]:
        place = _ranked(votes, columns, entries, unranked)
    else:
        place = _picked(votes, columns, entries)
    if columns["answer"]:
        _check_one_answer(votes, columns, entries, place, _unused(columns, free))
    return _assembled(votes, columns, entries, place)


def _unused(columns: Roles, labels: list[str]) -> list[str]:
    used = {label for found in columns.values() for label in found}
    return [label for label in labels if label not in used]


def _add_beside(table: Table, columns: Roles, free: list[str]) -> None:
    """Find the annotator, and a count and a weight that do not differ within an answer."""
    for role in ("annotator", "count", "weight"):
        given = columns[role]
        labels = given or find_role(table, role, _unused(columns, free))
        if labels and columns["answer"] and role != "annotator":
            varies = (
                table.frame.groupby(columns["answer"] + columns["annotator"])[labels[0]].nunique().max() > 1
            )
            if varies and given:
                raise InputError(f"{table.name}: the {role} {labels[0]!r} differs within an answer.")
            if varies:  # it describes the items, as a horse's weight does
                continue
            if not given and header_key(labels[0]) == "n":
                raise InputError(f"{table.name}: {labels[0]!r} may only count the items.", COUNT_OR_IGNORE)
        columns[role] = labels
    if not columns["count"] and not columns["answer"]:  # in a long table, `size` is that of the set or item
        columns["count"] = group_sizes(table, _unused(columns, free))


def _wide_entries(votes: VoteDraft, columns: Roles) -> _Entries:
    if labels := columns["items"] or columns["order"]:
        grid = votes.answers(
            votes.table.frame[labels].to_numpy(), labels[:2]
        )  # every set fills the first two
    else:
        grid = np.tile(np.array(columns["ranks"], dtype=object), (len(votes.table), 1))
    votes.reject((grid == "").all(axis=1), "no item is shown")
    row, column = np.nonzero(grid != "")
    votes.spread(row)
    return _Entries(row, column, grid[row, column])


def _long_entries(votes: VoteDraft, columns: Roles) -> _Entries:
    for label in columns["answer"]:
        votes.filled(label)
    answer = (
        votes.table.frame.groupby(columns["answer"] + columns["annotator"], sort=False).ngroup().to_numpy()
    )
    votes.spread(np.argsort(answer, kind="stable"))
    return _Entries(np.sort(answer), np.zeros_like(answer), votes.filled(columns["items"][0]))


def _check_one_answer(
    votes: VoteDraft, columns: Roles, entries: _Entries, place: np.ndarray, unused: list[str]
) -> None:
    """Refuse a long table if an unused column parts its answers into whole answers, as a person's does."""
    first = place == np.nanmin(place) if columns["ranks"] or columns["best"] else place > 1
    for label in unused if (entries.per_answer(first) > 1).any() else ():
        parts = pd.Series(first).groupby([entries.answer, votes.cells(label)]).agg(["size", "any"])
        parts = parts[parts.index.get_level_values(0).duplicated(keep=False)]
        if ((parts["size"] > 1) & parts["any"]).mean() > 0.5:
            raise InputError(
                f"{votes.table.name}: rows with the same {listed(columns['answer'])} hold several answers,",
                f"which {label!r} tells apart.",
                naming("Give {annotator=} if it names people, or add it to {answer=}.", annotator=label),
                naming("If it describes the items, give {ignore=}.", ignore=label),
            )


def _ranked(votes: VoteDraft, columns: Roles, entries: _Entries, unranked: object) -> np.ndarray:
    """The rank of each entry, or NaN."""
    remedy = naming("Write 1 for 1st. If such columns hold the items from best to worst, give {order=}.")
    grid = np.column_stack([votes.numbers(label, "ranks", remedy) for label in columns["ranks"]])
    grid[np.isin(grid, pd.to_numeric(several(unranked), errors="coerce"))] = np.nan
    rank = grid[votes.rows, entries.column]
    grid[votes.rows, entries.column] = np.nan
    left_over = np.asarray((grid >= 0).any(axis=1))
    votes.reject(left_over[votes.rows], "there is a rank for an item that is not shown")
    votes.reject(rank < 0, lambda i: f"the rank {rank[i]:g} is negative. Empty the cell")
    answered = entries.per_answer(~np.isnan(rank)) > 0
    if unranked is None and (rank == 0).any():
        remedy = naming("Give {unranked=0} if so, or {unranked=[]} if 0 is the best rank.")
        if (entries.per_answer(rank == 0) != answered).any():
            place = votes.where(int(np.argmax(rank == 0)))
            raise InputError(f"{place} has the rank 0. Does 0 mean 'not ranked'?", remedy)
        votes.doubt("Each answer's rank 0 was taken as its best.", "Does it mean 'not ranked'?", remedy)
    votes.leave_out_unanswered(~answered, columns["ranks"][0])
    for entry in np.flatnonzero(answered & np.isnan(rank))[:1]:
        example = f"{entries.cell[entry]!r} in {votes.table.unit} {votes.table.lines[votes.rows[entry]]}"
        advice = "If they lost to the others, give them all the last rank."
        votes.doubt(f"Items without a rank, such as {example}, were taken as not shown.", advice)
    votes.notes.append("The lowest rank is the best.")
    return rank


def _picked(votes: VoteDraft, columns: Roles, entries: _Entries) -> np.ndarray:
    """The place of each entry: 0 for the best, 2 for the worst, and 1 for the others."""
    labels = columns["best"] + columns["worst"]
    picks = votes.answers(np.column_stack([*map(votes.cells, labels)]), columns["items"][:2])
    votes.leave_out_unanswered(entries.per_answer((picks != "").any(axis=1)) == 0, labels[0])
    best, worst = (_marks(votes, columns, entries, role) for role in ("best", "worst"))
    votes.reject(best & worst, lambda i: f"{entries.cell[i]!r} is both the best and the worst")
    return 1.0 - best + worst


def _marks(votes: VoteDraft, columns: Roles, entries: _Entries, role: str) -> np.ndarray:
    """Whether each entry is the one that is picked as the best or the worst."""
    if not columns[role]:
        return np.zeros(len(entries.cell), dtype=bool)
    label, headers, is_long = columns[role][0], columns["items"], bool(columns["answer"])
    cells = votes.cells(label)
    keys = each_distinct(outcome_key, cells)
    picked, shown = votes.names(np.concatenate([cells, entries.cell]))[0].reshape(2, -1)
    by_id = picked == shown
    if is_long:
        words = {word for word, flag in FLAGS.items() if flag}
        if columns["best"] == columns["worst"]:
            words = {"1"} if role == "best" else {"-1"}
        by_mark = np.isin(keys, [role, *words])
    else:
        by_mark = keys == np.array([outcome_key(header) for header in headers])[entries.column]
        for number, header in numbered(headers, ANY_NUMBERED).items():
            by_mark |= (keys == number) & (entries.column == headers.index(header))
    id_fits, mark_fits = ((entries.per_answer(marks) == 1).sum() for marks in (by_id, by_mark))
    marks = by_id if by_id.any() and id_fits >= mark_fits else by_mark
    zero = keys == "0"
    if marks is by_mark and not is_long and zero.any() and not marks[zero].any():
        remedy = "If it counts places from 0, add 1 to the column. If 0 means no answer, empty those cells."
        raise InputError(f"{votes.where(int(zero.argmax()))}: {label!r} is 0.", remedy)
    if id_fits == mark_fits > 0 and (by_id != by_mark).any():
        votes.doubt(
            f"{label!r} was read as ids, though its values could also be places in the set.",
            "If they are places, write the headers of the items' columns instead.",
        )
    count = entries.per_answer(marks)

    def problem(entry: int) -> str:
        names = listed(list(entries.cell[entries.answer == entries.answer[entry]]))
        if count[entry] > 1:
            return f"more than one of {names} is marked as the {role}"
        if not cells[entry] or (is_long and not (marks is by_id and id_fits)):
            return f"{label!r} names none of {names} as the {role}"
        return f"the {role} item {cells[entry]!r} is not among those shown, {names}"

    # An item that is shown twice is marked twice. That fault has its own message.
    votes.reject((count != 1) & (entries.per_answer(entries.repeats(shown)) == 0), problem)
    return marks


def _assembled(votes: VoteDraft, columns: Roles, entries: _Entries, place: np.ndarray) -> Choices:
    codes, names = votes.items(entries.cell)
    item, placed = codes[:, 0], ~np.isnan(place)
    hint = f". Rows with the same {listed(columns['answer'])} are one answer" if columns["answer"] else ""
    votes.reject(entries.repeats(item), lambda i: f"{entries.cell[i]!r} is shown twice in one answer{hint}")
    alone = placed & (entries.per_answer(placed) < 2)
    votes.reject(alone, lambda i: f"{entries.cell[i]!r} is the only item of its answer")
    times = votes.times()
    kept = np.flatnonzero(placed & (entries.per_answer(times == 0) == 0))
    if not len(kept):
        raise InputError(f"{votes.table.name} holds no usable answers.")

    _, starts, answer, sizes = np.unique(
        entries.answer[kept], return_index=True, return_inverse=True, return_counts=True
    )
    first = kept[starts]
    total = times[first].sum()
    if total * sizes.max() > MAX_VOTES:
        raise InputError(
            f"{votes.where(first[(times[first] * sizes).argmax()])}: {total:,.0f} answers of up to "
            f"{sizes.max():,} items need more than {MAX_VOTES:,} places, the limit. Use fewer."
        )
    kind = cast(Kind, "-".join(role for role in ("best", "worst") if columns[role]) or "ranks")
    place = place[kept]
    if kind != "best-worst":
        place = pd.Series(place).groupby(answer).rank(method="dense").to_numpy() - 1
    slots = answer, np.arange(len(answer)) - starts[answer]
    shown, rank = np.full((2, len(sizes), sizes.max()), -1, dtype=np.int64)
    shown[slots], used = pd.factorize(item[kept])
    rank[slots] = place

    # A column that differs within an answer describes its items, and cannot stand in the answer's row.
    shared = [
        name for name in votes.extra if (votes.cells(name)[kept] == votes.cells(name)[first][answer]).all()
    ]
    votes.extra = columns["answer"] + shared
    chosen = np.repeat(np.arange(len(first)), times[first].astype(int))
    people = votes.cells(columns["annotator"][0]) if columns["annotator"] else None
    about = votes.about(first[chosen], [names[position] for position in used], people)
    return Choices(shown=shown[chosen], rank=rank[chosen], kind=kind, **about)
