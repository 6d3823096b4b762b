"""Reading comparisons from a table in any of the usual layouts."""

import re
from collections.abc import Mapping, Sequence
from typing import Unpack

import numpy as np
import pandas as pd

from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.data.ids import near_matches
from unbraid.data.item_base import listed
from unbraid.data.tables.cells import MISSING, cell_text, header_key, several
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.table import UNNAMED, Column, Dialect, Table, TableSource, read_table
from unbraid.data.votes.assembly import Assembly, each_distinct, factorize
from unbraid.data.votes.columns import assign_roles, first_row_is_header, like_outcome, role_of
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.outcomes import BAD, LEFT, RIGHT, TIE, TIE_WORDS, Coding, outcome_key, read_outcomes

_TIE_FLAGS = dict.fromkeys(("true", "yes", "y", "1", "x"), TIE)
_TIE_FLAGS |= dict.fromkeys(("false", "no", "n", "0", ""), LEFT)
_COUNTS = {"left_count": LEFT, "right_count": RIGHT, "tie_count": TIE}
_WRITTEN_COUNTS = {"": "0", "false": "0", "true": "1"}


def read_comparisons(
    source: TableSource,
    *,
    winner: Column | None = None,
    loser: Column | None = None,
    left: Column | None = None,
    right: Column | None = None,
    outcome: Column | None = None,
    annotator: Column | None = None,
    count: Column | None = None,
    left_count: Column | None = None,
    right_count: Column | None = None,
    tie_count: Column | None = None,
    left_score: Column | None = None,
    right_score: Column | None = None,
    left_wins: object = None,
    right_wins: object = None,
    tie: object = None,
    layout: str | None = None,
    select: Mapping | None = None,
    ignore: Sequence[Column] = (),
    header: bool | None = None,
    skip_bad: bool = False,
    **table_options: Unpack[Dialect],
) -> Comparisons:
    """Read votes from a table. Plain headers need no arguments; which side won is never guessed.

    Args:
        source: Anything that `read_table` reads.
        winner, loser, left, right, outcome, annotator, count: A column, by header or by position from 0.
            The outcome names a side, holds the winner's id, or is a code; a cell may list several votes.
        left_count, right_count, tie_count: In place of an outcome, columns that count each side's wins.
        left_score, right_score: In place of an outcome, columns of scores. The higher one wins.
        left_wins, right_wins, tie: The outcome value with this meaning, or a list of such values.
        layout: "wide" for one column per annotator, "matrix" for wins of the row over the column, or
            "lists" where outcomes such as `1,0` are lists of votes and not decimal numbers.
        select: Keep the rows with these values, such as `{"criterion": "colour"}` or `{0: [1, 2]}`.
        ignore: Columns to pass over, whatever their header.
        header: Whether the first row is a header. Needed only when an error asks for it.
        skip_bad: Leave out corrupt rows, with a warning, instead of refusing the file.
        table_options: `separator`, `encoding`, `sheet` and `skip_lines`, as in `read_table`.
    """
    if layout not in (None, "wide", "matrix", "lists"):
        raise InputError(Argument("layout", layout), "is unknown. Use 'wide', 'matrix' or 'lists', or none.")
    named = {"winner": winner, "loser": loser, "left": left, "right": right, "outcome": outcome}
    named |= {"annotator": annotator, "count": count, "left_score": left_score, "right_score": right_score}
    named |= {"left_count": left_count, "right_count": right_count, "tie_count": tie_count}
    given = {role: name for role, name in named.items() if name is not None}
    coding = Coding(left_wins, right_wins, tie, lists=layout == "lists", holds_ids=winner is not None)
    ignore, select = several(ignore), select or {}
    if layout == "matrix" and (given or coding.sides):
        raise InputError(naming("{layout='matrix'} takes no columns or outcomes: a cell counts wins."))
    if layout == "matrix" and isinstance(source, pd.DataFrame) and source.shape[0] == source.shape[1]:
        source = source.rename_axis("(item)")

    whole = read_table(source, header=False, skip_bad=skip_bad, **table_options)
    if header is None and not whole.has_header:
        header = first_row_is_header(whole, given, [*select, *ignore])
    if header:
        whole = whole.with_header()
    elif whole.title:
        warn(f"{whole.name}: passed over {len(whole.title)} line(s) above the table, as a title.")
    if layout != "matrix":
        whole = whole.without_na_rows([label for label in whole.labels if not label.startswith(UNNAMED)])
    ignored = set(map(whole.column, select))
    if layout not in ("wide", "matrix"):  # selected annotators are still annotators
        ignored = {label for label in ignored if role_of(label) != "annotator"}
    ignored |= set(map(whole.column, ignore))
    roles = {} if layout == "matrix" else assign_roles(whole, given, ignored, layout == "wide")
    if not len(whole):
        raise InputError(f"{whole.name} has a header but no votes.")

    wide = layout == "wide" and "left_count" not in roles
    rest = [label for label in whole.labels if label not in roles.values()]
    others = [label for label in rest if label not in ignored]
    extra = [label for label in rest if label in ignored] if wide or layout == "matrix" else rest
    votes = Assembly(_selected(whole, select), whole, extra, skip_bad, list(whole.notes))
    if select:
        votes.notes.append(f"Selected {len(votes.table):,} of {len(whole):,} rows by {dict(select)}.")
    if layout == "matrix":
        return _read_matrix(votes, others)
    votes.notes.append("Columns: " + ", ".join(f"{role} = {label!r}" for role, label in roles.items()) + ".")
    if wide:
        return _read_wide(votes, (roles["left"], roles["right"]), others, coding)
    if layout == "wide":
        votes.doubt(f"{listed([roles['left_count'], roles['right_count']])} mark wins, not annotators.")
    return _read_long(votes, roles, others, coding)


def _selected(table: Table, select: Mapping) -> Table:
    for name, wanted in select.items():
        label = table.column(name)
        codes, distinct = pd.factorize(table.cells(label))
        folded = [cell.casefold() for cell in distinct]
        texts = [cell_text(value) for value in several(wanted) or [""]]
        for text in (text for text in texts if text.casefold() not in folded):
            hint = near_matches(text, distinct) or f" It holds {list(distinct[:6])}."
            raise InputError(f"{table.name}: no row has {text!r} in column {label!r}.{hint}")
        table = table.take(np.isin(folded, [text.casefold() for text in texts])[codes])
    return table


def _read_long(votes: Assembly, roles: dict[str, str], others: list[str], coding: Coding) -> Comparisons:
    table, sided = votes.table, "loser" not in roles
    headers = (roles["left"], roles["right"]) if sided else (roles["winner"], roles["loser"])
    pairs, ids = votes.items(*headers)
    rows, counts = np.arange(len(table)), None
    label = roles.get("outcome", roles.get("winner")) if sided else None
    if label is None and coding.sides and not ("left_count" in roles and coding.sides == {"1": LEFT}):
        remedy = naming("so leave out {left_wins=} and {right_wins=}.")
        raise InputError(f"{table.name}: the columns {listed([*roles.values()])} say who won,", remedy)
    if label is not None:
        cells, left, right = map(table.cells, (label, *headers))
        read = read_outcomes(cells, left, right, headers, coding, table.where, votes.whole.cells(label))
        rows, side = read.cell, read.side
        votes.notes.append(read.meaning)
    elif "left_count" in roles:
        columns = [role for role in _COUNTS if role in roles]
        rows, side = rows.repeat(len(columns)), np.tile([_COUNTS[role] for role in columns], len(table))
        cells = table.frame[[roles[role] for role in columns]].to_numpy().ravel()
        counts = votes.counts(
            each_distinct(lambda c: _WRITTEN_COUNTS.get(c.lower(), c), cells).astype(object), rows
        )
        sided = np.bincount(rows, counts).max() <= 1  # one vote to a row has a side, a tally has none
    elif "left_score" in roles:
        side = _higher_score(votes, roles["left_score"], roles["right_score"])
    else:
        side = np.full(len(table), LEFT)
    side[_flagged_ties(votes, roles, others, coding)[rows]] = TIE
    if label is not None:
        votes.reject(side == BAD, lambda vote: f"{cells[rows[vote]]!r} {read.expected}", rows)
    if "count" in roles:
        counts = votes.counts(table.cells(roles["count"]))[rows] * (1 if counts is None else counts)
    annotators = table.cells(roles["annotator"])[rows] if "annotator" in roles else None
    _mention_unused(votes, others)
    return votes.finish(rows, pairs[rows], ids, side, annotators, counts, sided)


def _higher_score(votes: Assembly, *labels: str) -> np.ndarray:
    scores = [parse_numbers(votes.table, label) for label in labels]
    if scores[0] is None or scores[1] is None:
        raise InputError(f"{votes.table.name}: the scores in {listed(labels)} must be numbers.")
    lead = scores[0] - scores[1]
    votes.reject(np.isnan(lead), lambda row: "a score is missing")
    votes.notes.append("The higher score wins, and equal scores are a tie.")
    return np.select([lead > 0, lead < 0], [LEFT, RIGHT], TIE)


def _flagged_ties(votes: Assembly, roles: dict[str, str], others: list[str], coding: Coding) -> np.ndarray:
    """The rows that a `tie` column marks, or the word in an outcome column beside winner and loser."""
    tied, words = np.zeros(len(votes.table), dtype=bool), TIE_WORDS | coding.ties
    if "tie" in roles:
        cells, flags = votes.table.cells(roles["tie"]), _TIE_FLAGS | dict.fromkeys(words, TIE)
        side = each_distinct(lambda cell: flags.get(outcome_key(cell), BAD), cells)
        votes.reject(side == BAD, lambda row: f"{cells[row]!r} in {roles['tie']!r} is not true or false")
        tied = side == TIE
    for label in [label for label in others if "loser" in roles and role_of(label) == "outcome"]:
        if (named := each_distinct(lambda cell: outcome_key(cell) in words, votes.table.cells(label))).any():
            tied |= named
            others.remove(label)
            votes.notes.append(f"Only the ties come from {label!r}.")
    return tied


def _mention_unused(votes: Assembly, others: list[str]) -> None:
    if others:
        votes.notes.append(f"Columns not used: {listed(others, 12)}.")
    varied = [label for label in others if len(set(votes.table.cells(label))) > 1]
    for label in varied:
        if header_key(label) in ("criterion", "criteria", "attribute", "aspect", "dimension"):
            remedy = naming("Keep one with {select=}.", select={label: votes.table.cells(label)[0]})
            votes.doubt(f"Votes on every {label!r} are pooled.", remedy)
    if doubtful := [label for label in varied if like_outcome(label)]:
        advice = "If so, give {left_count=}, {right_count=} and {tie_count=}; if not, {ignore=}."
        votes.doubt(
            f"Not used, though perhaps part of the outcome: {listed(doubtful)}.",
            naming(advice, ignore=doubtful),
        )


def _read_wide(votes: Assembly, headers: tuple[str, str], others: list[str], coding: Coding) -> Comparisons:
    table, (pairs, ids) = votes.table, votes.items(*headers)
    grid, (left, right) = table.frame[others].to_numpy(), map(table.cells, headers)
    unanswered = each_distinct(lambda cell: cell.lower() in ("", "na", "n/a", "nan", "null"), grid) == 1
    rows, columns = np.nonzero(
        ~unanswered | (grid != "") & ((grid == left[:, None]) | (grid == right[:, None]))
    )
    if not len(rows):
        raise InputError(f"{table.name} holds no votes beside the two items.")
    cells, names = grid[rows, columns], np.array(others, dtype=object)[columns]

    def where(entry: int) -> str:
        return f"{table.where(rows[entry])}, column {names[entry]!r}"

    everything = votes.whole.frame[others].to_numpy().ravel()
    read = read_outcomes(cells, left[rows], right[rows], headers, coding, where, everything)
    at, by = rows[read.cell], names[read.cell]
    votes.reject(read.side == BAD, lambda i: f"{cells[read.cell[i]]!r} under {by[i]!r} {read.expected}", at)
    votes.notes += ["Every other column is one annotator.", read.meaning]
    if len(others) in (2, 3) and len(at) == grid.size > 4 and (np.bincount(at, read.side == LEFT) == 1).all():
        remedy = naming(
            "If they mark the winner, give them as {left_count=}, {right_count=} and {tie_count=}."
        )
        votes.doubt(f"In every row, just one of the annotators {listed(others)} chooses left.", remedy)
    return votes.finish(at, pairs[at], ids, read.side, by, None, sided=True)


def _read_matrix(votes: Assembly, labels: list[str]) -> Comparisons:
    table, down = votes.table, votes.table.cells(labels[0])
    codes, ids = factorize(np.concatenate([np.array(labels[1:], dtype=object), down]))
    across, row_items = codes[: len(labels) - 1], codes[len(labels) - 1 :]
    votes.reject(~np.isin(row_items, across), lambda row: f"{down[row]!r} has a row but no column")
    votes.reject(pd.Index(row_items).duplicated(), lambda row: f"{down[row]!r} has a second row")
    if not votes.rejected and len(table) == len(votes.whole) and not table.skipped:
        for position in np.setdiff1d(across, row_items)[:1]:
            remedy = naming("Add one, or give {ignore=}.")
            raise InputError(f"{table.name}: {ids[position]!r} has a column but no row.", remedy)
    grid, diagonal = table.frame[labels[1:]].to_numpy(), row_items[:, None] == across
    if own := sum(bool(re.search("[1-9]", cell)) for cell in grid[diagonal]):
        votes.doubt(f"Left out {own:,} cell(s) on the diagonal, where an item meets itself.")
    rows, columns = np.nonzero(
        ~diagonal & (each_distinct(lambda c: c.lower() in MISSING or c == "0", grid) == 0)
    )
    votes.notes.append("Each cell counts the wins of its row over its column.")
    pairs, side = np.column_stack([row_items[rows], across[columns]]), np.full(len(rows), LEFT)
    return votes.finish(rows, pairs, ids, side, None, votes.counts(grid[rows, columns], rows), sided=False)
