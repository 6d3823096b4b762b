"""The votes in each layout of a table: a row for a vote, a column for an annotator, or a matrix."""

import re

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, listed, naming
from unbraid.data.tables.cells import FLAGS, MISSING, each_distinct, entries_of, header_key
from unbraid.data.tables.table import UNNAMED, Table
from unbraid.data.votes.columns import like_outcome, role_of
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.outcomes import LEFT, RIGHT, TIE, TIE_WORDS, Coding, outcome_key, read_outcomes
from unbraid.data.votes.sets import Comparisons, swapped
from unbraid.data.votes.strengths import in_graded_words, read_grades, read_margins, read_probabilities

_SCORE = re.compile(r"(\d{1,3}) ?[-–:] ?(\d{1,3})")
_COUNTS = {"left_count": LEFT, "right_count": RIGHT, "tie_count": TIE}
_WRITTEN_COUNTS = {"": "0"} | {word: str(int(flag)) for word, flag in FLAGS.items()}


def read_long(votes: VoteDraft, others: list[str], coding: Coding) -> Comparisons:
    """Read a table with a row for each vote, or for each pair's tally. `others` are the unused columns."""
    table, roles = votes.table, dict(votes.roles)
    sided = "left" in roles
    headers = (roles["left"], roles["right"]) if sided else (roles["winner"], roles["loser"])
    if sided and "winner" in roles:
        roles["outcome"] = roles.pop("winner")
    may_be_graded = "outcome" in roles and "grade" not in roles and len(set(coding.sides.values())) < 2
    if may_be_graded and in_graded_words(votes.cells(roles["outcome"]), headers):
        roles["grade"] = roles.pop("outcome")
    is_scale = sided and "grade" in roles and not roles.keys() & {"outcome", "left_count", "left_score"}
    takes_codes = "outcome" in roles or is_scale or ("left_count" in roles and coding.sides == {"1": LEFT})
    if coding.sides and not takes_codes:
        remedy = naming("so leave out {left_wins=} and {right_wins=}.")
        raise InputError(f"{table.name}: the columns {listed([*roles.values()])} say who won,", remedy)

    tied = _flagged_ties(votes, others, coding)
    counts: np.ndarray | int = 1
    if "outcome" in roles:
        side = _outcomes(votes, roles["outcome"], headers, coding, tied)
    elif "left_count" in roles:
        side, counts = _tallies(votes)
        sided = np.bincount(votes.rows, counts).max() <= 1  # one vote to a row has a side, a tally has none
    elif "left_score" in roles:
        side = _higher_score(votes, roles["left_score"], roles["right_score"])
    elif "probability" in roles:
        side, votes.strengths["probability"] = read_probabilities(votes, roles["probability"])
        votes.strengths["probability"][tied] = 0.5
    elif is_scale:
        side, grade = read_grades(votes, roles["grade"], headers, coding)
    else:
        side = np.full(len(table), LEFT)
    side[tied[votes.rows]] = TIE
    if "grade" in roles:
        if len(side) != len(table):
            raise InputError(f"{table.name}:", naming("{grade=} needs a row for each vote."))
        if not is_scale:
            grade = read_margins(votes, roles["grade"], side)
        side[grade == 0] = TIE
        votes.strengths["grade"] = np.where(side == TIE, 0, grade)
    people = _annotators(votes, roles["annotator"], "outcome" in roles) if "annotator" in roles else None
    _mention_unused(votes, others)
    return _assembled(votes, [*map(votes.filled, headers)], side, people, sided, counts)


def _assembled(
    votes: VoteDraft,
    items: list[np.ndarray],
    side: np.ndarray,
    people: np.ndarray | None,
    sided: bool,
    counts: np.ndarray | int = 1,
) -> Comparisons:
    """The votes, from each entry's left and right item, winning side, annotator and count."""
    pairs, ids = votes.items(*items)
    times = counts * votes.times()
    entries = votes.repeated(times)
    if (times != 1).any():
        codes, used = pd.factorize(pairs[entries].ravel())
        pairs, ids = codes.reshape(-1, 2), [ids[position] for position in used]
    right_won = side[entries] == RIGHT
    pairs = np.ascontiguousarray(swapped(pairs, right_won), dtype=np.int64)
    about = votes.about(entries, ids, people)
    return Comparisons(pairs=pairs, tie=side[entries] == TIE, right_won=right_won if sided else None, **about)


def _annotators(votes: VoteDraft, label: str, may_list: bool) -> np.ndarray:
    """Who gave each vote. Beside lists of outcomes, a cell names one annotator, or one for each entry."""
    cells, rows = votes.cells(label), votes.rows
    if not may_list or (len(cells) == len(votes.table) and not cells[0].startswith("[")):
        return cells
    codes, distinct = pd.factorize(cells)
    people = [entries_of(cell) for cell in distinct]
    named = np.array([len(names) for names in people])[codes]
    given = np.bincount(rows)[rows]
    if (named > 1).any():
        votes.reject(named != given, lambda i: f"{label!r} names {named[i]} for {given[i]} vote(s)")
    entry = np.minimum(np.arange(len(rows)) - np.searchsorted(rows, rows), named - 1)
    return np.array([people[code][i] for code, i in zip(codes, entry, strict=True)], dtype=object)


def _outcomes(
    votes: VoteDraft, label: str, headers: tuple[str, str], coding: Coding, tied: np.ndarray
) -> np.ndarray:
    """The winning side of each vote in a column of outcomes, which may be scores such as 2-0."""
    cells = np.where(tied, "tie", votes.cells(label)) if tied.any() else votes.cells(label)
    holds_ids = any((cells == votes.table.cells(header)).any() for header in headers)
    cells = votes.answers(cells, headers, coding.codes | {"na"} if holds_ids else coding.codes)
    if "" not in coding.codes:
        votes.leave_out_unanswered(cells == "", label, naming("If that means a tie, give {tie=}.", tie=""))
    lead = np.zeros(0) if holds_ids or coding.sides else each_distinct(_lead, cells)
    if 2 * np.isfinite(lead).sum() <= np.count_nonzero(cells) - tied.sum():
        return read_outcomes(votes, cells, votes.whole.cells(label), headers, coding)
    first = min(headers, key=votes.table.labels.__getitem__)
    lead[np.isin(each_distinct(outcome_key, cells), [*TIE_WORDS, *coding.ties])] = 0
    votes.reject(np.isnan(lead), lambda row: f"{cells[row]!r} is not a score such as 2-0")
    votes.notes.append(f"{label!r} holds scores, with that of {first!r} first. The higher one wins.")
    side = LEFT if first == headers[0] else RIGHT
    return np.select([lead > 0, lead < 0], [side, -side], TIE)


def _lead(cell: str) -> float:
    score = _SCORE.fullmatch(cell)
    return float(score[1]) - float(score[2]) if score else np.nan


def _tallies(votes: VoteDraft) -> tuple[np.ndarray, np.ndarray]:
    """An entry for each cell in the columns that count wins: its side and its count."""
    sides = {votes.roles[role]: side for role, side in _COUNTS.items() if role in votes.roles}
    cells = votes.table.frame[list(sides)].to_numpy().ravel()
    votes.spread(np.arange(len(cells)) // len(sides))
    counts = votes.counts(each_distinct(lambda cell: _WRITTEN_COUNTS.get(cell.lower(), cell), cells))
    return np.tile([*sides.values()], len(votes.table)), counts


def _higher_score(votes: VoteDraft, *labels: str) -> np.ndarray:
    scores = [votes.numbers(label, "scores") for label in labels]
    lead = scores[0] - scores[1]
    votes.leave_out_unanswered(np.isnan(scores[0]) & np.isnan(scores[1]), labels[0])
    votes.reject(np.isnan(lead), "a score is missing")
    votes.notes.append("The higher score wins, and equal scores are a tie.")
    return np.select([lead > 0, lead < 0], [LEFT, RIGHT], TIE)


def _flagged_ties(votes: VoteDraft, others: list[str], coding: Coding) -> np.ndarray:
    """The rows that a `tie` column marks, or the word in an outcome column beside winner and loser."""
    roles = votes.roles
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


def read_wide(votes: VoteDraft, others: list[str], coding: Coding) -> Comparisons:
    """Read a table in which each of the columns `others` holds one annotator's votes."""
    headers = votes.roles["left"], votes.roles["right"]
    grid = votes.answers(votes.table.frame[others].to_numpy(), headers, coding.codes)
    cells = votes.spread_cells(grid, grid != "", others)
    if not len(cells):
        raise InputError(f"{votes.table.name} holds no votes beside the two items.")
    votes.notes.append("Every other column is one annotator.")
    side = read_outcomes(votes, cells, votes.whole.frame[others].to_numpy().ravel(), headers, coding)
    one_left = (np.bincount(votes.rows, side == LEFT) == 1).all()
    if len(others) in (2, 3) and len(side) == grid.size > 4 and one_left:
        remedy = naming("If they mark the winner, give {left_count=}, {right_count=} and {tie_count=}.")
        votes.doubt(f"In every row, just one of the annotators {listed(others)} chooses left.", remedy)
    people, votes.under = votes.under, None
    return _assembled(votes, [*map(votes.filled, headers)], side, people, sided=True)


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
    strange, again = ~np.isin(row_items, across) & square, pd.Index(row_items).duplicated()
    votes.reject(strange, lambda row: f"{down[row]!r} has a row but no column")
    votes.reject(again, lambda row: f"{down[row]!r} has a second row")
    if square and not (strange | again).any() and len(table) == len(votes.whole) and not table.skipped:
        for position in np.setdiff1d(across, row_items)[:1]:
            remedy = naming("Add one, or give {ignore=}.")
            raise InputError(f"{table.name}: {ids[position]!r} has a column but no row.", remedy)
    grid, diagonal = table.frame[labels].to_numpy(), row_items[:, None] == across
    if own := sum(bool(re.search("[1-9]", cell)) for cell in grid[diagonal]):
        votes.doubt(f"Left out {own:,} cell(s) on the diagonal, where an item meets itself.")
    empty = each_distinct(lambda cell: cell.lower() in MISSING or cell == "0", grid)
    counts = votes.counts(votes.spread_cells(grid, ~diagonal & ~empty, labels))
    winner, loser, side = ("column", "row", RIGHT) if corner == "loser" else ("row", "column", LEFT)
    votes.notes.append(f"Each cell counts the wins of its {winner} over its {loser}.")
    items = [down[votes.rows], np.asarray(votes.under)]
    return _assembled(votes, items, np.full(len(counts), side), None, sided=False, counts=counts)


def _lacks_row_names(table: Table, labels: list[str]) -> bool:
    """Whether a matrix is square, with counts in its first column where the names would be."""
    first = set(table.cells(labels[0]))
    counts = 2 * sum(cell.lower() in MISSING or cell[0].isdecimal() for cell in first) > len(first)
    square = len(table) == len(labels) and not labels[0].startswith(UNNAMED)
    return square and counts and not first.issuperset(labels[1:])
