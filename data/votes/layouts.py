"""The votes in each layout of a table: a row for a vote, a column for an annotator, or a matrix."""

import re

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.item_base import listed
from unbraid.data.tables.cells import FLAGS, MISSING, each_distinct, entries_of, header_key
from unbraid.data.tables.table import UNNAMED, Table
from unbraid.data.votes.columns import like_outcome, role_of
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.outcomes import BAD, LEFT, RIGHT, TIE, TIE_WORDS, Coding, outcome_key, read_outcomes
from unbraid.data.votes.strengths import in_graded_words, read_grades, read_margins, read_probabilities

_SCORE = re.compile(r"(\d{1,3}) ?[-–:] ?(\d{1,3})")
_COUNTS = {"left_count": LEFT, "right_count": RIGHT, "tie_count": TIE}
_WRITTEN_COUNTS = {"": "0"} | {word: str(int(flag)) for word, flag in FLAGS.items()}


def read_long(votes: VoteDraft, roles: dict[str, str], others: list[str], coding: Coding) -> Comparisons:
    """Read a table with a row for each vote, or for each pair's tally. `others` are the unused columns."""
    table = votes.table
    sided = "loser" not in roles
    headers = (roles["left"], roles["right"]) if sided else (roles["winner"], roles["loser"])
    label = roles.get("outcome", roles.get("winner")) if sided else None
    one_side = len(set(coding.sides.values())) < 2
    if label and "grade" not in roles and one_side and in_graded_words(table.cells(label), headers):
        roles = {role: name for role, name in roles.items() if name != label} | {"grade": label}
        label = None
    is_scale = sided and "grade" in roles and not roles.keys() & {"outcome", "winner", "left_score"}
    takes_codes = label or is_scale or ("left_count" in roles and coding.sides == {"1": LEFT})
    if coding.sides and not takes_codes:
        remedy = naming("so leave out {left_wins=} and {right_wins=}.")
        raise InputError(f"{table.name}: the columns {listed([*roles.values()])} say who won,", remedy)

    tied = _flagged_ties(votes, roles, others, coding)
    rows = np.arange(len(table))
    counts: np.ndarray | int = 1
    if label is not None:
        rows, side = _outcomes(votes, label, headers, coding, tied)
    elif "left_count" in roles:
        rows, side, counts = _tallies(votes, roles)
        sided = np.bincount(rows, counts).max() <= 1  # one vote to a row has a side, a tally has none
    elif "left_score" in roles:
        side = _higher_score(votes, roles["left_score"], roles["right_score"])
    elif "probability" in roles:
        side, votes.strengths["probability"] = read_probabilities(votes, roles["probability"])
    elif is_scale:
        side, votes.strengths["grade"] = read_grades(votes, roles["grade"], headers, coding)
    else:
        side = np.full(len(table), LEFT)
    side[tied[rows]] = TIE
    if "probability" in votes.strengths:
        votes.strengths["probability"][tied] = 0.5
    if "grade" in roles:
        if len(rows) != len(table):
            raise InputError(f"{table.name}:", naming("{grade=} needs a row for each vote."))
        grade = votes.strengths["grade"] if is_scale else read_margins(votes, roles["grade"], side)
        side[grade == 0] = TIE
        votes.strengths["grade"] = np.where(side == TIE, 0, grade)
    pairs, ids = votes.items(*headers)
    annotators = _annotators(votes, roles["annotator"], rows, bool(label)) if "annotator" in roles else None
    _mention_unused(votes, others)
    return votes.finish(rows, pairs[rows], ids, side, annotators, sided, counts)


def _annotators(votes: VoteDraft, label: str, rows: np.ndarray, may_list: bool) -> np.ndarray:
    """Who gave each vote. Beside lists of outcomes, a cell names one annotator, or one for each entry."""
    cells = votes.table.cells(label)
    if not may_list or (len(rows) == len(cells) and not cells[0].startswith("[")):
        return cells[rows]
    codes, distinct = pd.factorize(cells)
    people = [entries_of(cell) for cell in distinct]
    named = np.array([len(names) for names in people])[codes]
    given = np.bincount(rows)
    if (named > 1).any():
        votes.reject(named != given, lambda i: f"{label!r} names {named[i]} for {given[i]} vote(s)")
    entry = np.minimum(np.arange(len(rows)) - np.searchsorted(rows, rows), named[rows] - 1)
    return np.array([people[code][i] for code, i in zip(codes[rows], entry, strict=True)], dtype=object)


def _outcomes(
    votes: VoteDraft, label: str, headers: tuple[str, str], coding: Coding, tied: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The row and the winning side of each vote in a column of outcomes."""
    table = votes.table
    cells = table.cells(label)
    holds_ids = any((cells == table.cells(header)).any() for header in headers)
    codes = [*coding.typed, "na"] if holds_ids else [*coding.typed]  # NA may be an id
    cells = votes.answers(cells, headers, codes)
    if "" not in coding.typed:
        remedy = naming("If that means a tie, give {tie=}.", tie="")
        votes.leave_out_unanswered((cells == "") & ~tied, label, remedy)
    answers, left, right = map(votes.comparable, (cells, *map(table.cells, headers)))
    lead = np.zeros(0) if holds_ids or coding.sides else each_distinct(_lead, cells)
    if 2 * np.isfinite(lead).sum() > np.count_nonzero(cells):
        first = min(headers, key=table.labels.__getitem__)
        lead[tied | np.isin(each_distinct(outcome_key, cells), [*TIE_WORDS, *coding.ties])] = 0
        votes.reject(np.isnan(lead), lambda row: f"{cells[row]!r} is not a score such as 2-0")
        votes.notes.append(f"{label!r} holds scores, with that of {first!r} first. The higher one wins.")
        side = LEFT if first == headers[0] else RIGHT
        return np.arange(len(table)), np.select([lead > 0, lead < 0], [side, -side], TIE)
    read = read_outcomes(answers, left, right, headers, coding, table.where, votes.whole.cells(label))
    votes.notes.append(read.meaning)
    bad = (read.side == BAD) & ~tied[read.cell]
    votes.reject(bad, lambda vote: f"{cells[read.cell[vote]]!r} {read.expected}", read.cell)
    return read.cell, read.side


def _lead(cell: str) -> float:
    score = _SCORE.fullmatch(cell)
    return float(score[1]) - float(score[2]) if score else np.nan


def _tallies(votes: VoteDraft, roles: dict[str, str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the side and the count of each cell in the columns that count wins."""
    columns = [role for role in _COUNTS if role in roles]
    rows = np.arange(len(votes.table)).repeat(len(columns))
    side = np.tile([_COUNTS[role] for role in columns], len(votes.table))
    cells = votes.table.frame[[roles[role] for role in columns]].to_numpy().ravel()
    cells = each_distinct(lambda cell: _WRITTEN_COUNTS.get(cell.lower(), cell), cells)
    return rows, side, votes.counts(cells, rows)


def _higher_score(votes: VoteDraft, *labels: str) -> np.ndarray:
    scores = [votes.numbers(label, "scores") for label in labels]
    lead = scores[0] - scores[1]
    votes.leave_out_unanswered(np.isnan(scores[0]) & np.isnan(scores[1]), labels[0])
    votes.reject(np.isnan(lead), lambda row: "a score is missing")
    votes.notes.append("The higher score wins, and equal scores are a tie.")
    return np.select([lead > 0, lead < 0], [LEFT, RIGHT], TIE)


def _flagged_ties(votes: VoteDraft, roles: dict[str, str], others: list[str], coding: Coding) -> np.ndarray:
    """The rows that a `tie` column marks, or the word in an outcome column beside winner and loser."""
    tied, words = np.zeros(len(votes.table), dtype=bool), TIE_WORDS | coding.ties
    if "tie" in roles:
        cells = votes.answers(votes.table.cells(roles["tie"]), ())
        flags = FLAGS | {"": False} | dict.fromkeys(words, True)
        flag = each_distinct(lambda cell: float(flags.get(outcome_key(cell), np.nan)), cells)
        votes.reject(np.isnan(flag), lambda row: f"{cells[row]!r} in {roles['tie']!r} is not true or false")
        tied = flag == 1
    for label in [label for label in others if "loser" in roles and role_of(label) == "outcome"]:
        if (named := each_distinct(lambda cell: outcome_key(cell) in words, votes.table.cells(label))).any():
            tied |= named
            others.remove(label)
            votes.notes.append(f"Only the ties come from {label!r}.")
    return tied


def _mention_unused(votes: VoteDraft, others: list[str]) -> None:
    if others:
        votes.notes.append(f"Columns not used: {listed(others, 12)}.")
    varied = [label for label in others if len(set(votes.table.cells(label))) > 1]
    for label in varied:
        if header_key(label) in ("criterion", "criteria", "attribute", "aspect", "dimension"):
            remedy = naming("Keep one with {select=}.", select={label: votes.table.cells(label)[0]})
            votes.doubt(f"Votes on every {label!r} are pooled.", remedy)
    if doubtful := [label for label in varied if like_outcome(label)]:
        advice = "If so, give {left_count=}, {right_count=} and {tie_count=}; if not, {ignore=}."
        note = f"Not used, though perhaps part of the outcome: {listed(doubtful)}."
        votes.doubt(note, naming(advice, ignore=doubtful))


def read_wide(votes: VoteDraft, headers: tuple[str, str], others: list[str], coding: Coding) -> Comparisons:
    """Read a table in which each of the columns `others` holds one annotator's votes."""
    table, (pairs, ids) = votes.table, votes.items(*headers)
    grid = votes.comparable(votes.answers(table.frame[others].to_numpy(), headers, coding.typed))
    left, right = (votes.comparable(table.cells(header)) for header in headers)
    rows, columns = np.nonzero(grid != "")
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
    return votes.finish(at, pairs[at], ids, read.side, by, sided=True)


def read_matrix(votes: VoteDraft, labels: list[str]) -> Comparisons:
    """Read a table whose cells count the wins of the row's item over the column's."""
    table = votes.table
    if re.fullmatch("(grand_)?totals?|sum|all", header_key(labels[-1])):
        raise InputError(f"{table.name}: {labels[-1]!r} holds totals. Remove its column and its row.")
    down, corner = table.cells(labels[0]), role_of(labels[0])
    if _lacks_row_names(table, labels):
        down = np.array(labels, dtype=object)
        votes.notes.append("The rows have no names, and were taken to be in the order of the columns.")
    else:
        labels = labels[1:]
    codes, ids = votes.names(np.concatenate([np.array(labels, dtype=object), down]))
    across = codes[: len(labels)]
    row_items = codes[len(labels) :]
    square = corner not in ("winner", "loser")  # a crosstab has no row or column for who never won or lost
    votes.reject(~np.isin(row_items, across) & square, lambda row: f"{down[row]!r} has a row but no column")
    votes.reject(pd.Index(row_items).duplicated(), lambda row: f"{down[row]!r} has a second row")
    if square and not votes.rejected and len(table) == len(votes.whole) and not table.skipped:
        for position in np.setdiff1d(across, row_items)[:1]:
            remedy = naming("Add one, or give {ignore=}.")
            raise InputError(f"{table.name}: {ids[position]!r} has a column but no row.", remedy)
    grid, diagonal = table.frame[labels].to_numpy(), row_items[:, None] == across
    if own := sum(bool(re.search("[1-9]", cell)) for cell in grid[diagonal]):
        votes.doubt(f"Left out {own:,} cell(s) on the diagonal, where an item meets itself.")
    empty = each_distinct(lambda cell: cell.lower() in MISSING or cell == "0", grid)
    rows, columns = np.nonzero(~diagonal & ~empty)
    winner, loser, side = ("column", "row", RIGHT) if corner == "loser" else ("row", "column", LEFT)
    votes.notes.append(f"Each cell counts the wins of its {winner} over its {loser}.")
    pairs = np.column_stack([row_items[rows], across[columns]])
    counts = votes.counts(grid[rows, columns], rows)
    return votes.finish(rows, pairs, ids, np.full(len(rows), side), None, sided=False, counts=counts)


def _lacks_row_names(table: Table, labels: list[str]) -> bool:
    """Whether a matrix is square, with counts in its first column where the names would be."""
    first = set(table.cells(labels[0]))
    counts = 2 * sum(cell.lower() in MISSING or cell[0].isdecimal() for cell in first) > len(first)
    square = len(table) == len(labels) and not labels[0].startswith(UNNAMED)
    return square and counts and not first.issuperset(labels[1:])
