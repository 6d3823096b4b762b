"""Reading comparisons from a table in any of the usual layouts."""

from collections.abc import Mapping, Sequence
from typing import Unpack

import pandas as pd

from unbraid.data.errors import Argument, InputError, naming
from unbraid.data.item_base import listed
from unbraid.data.tables.cells import several
from unbraid.data.tables.header import settle_header
from unbraid.data.tables.table import UNNAMED, Column, Dialect, TableSource, read_table
from unbraid.data.votes.columns import assign_roles, check_no_slots, role_of
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.layouts import read_long, read_matrix, read_wide
from unbraid.data.votes.outcomes import Coding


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
    grade: Column | None = None,
    probability: Column | None = None,
    weight: Column | None = None,
    left_wins: object = None,
    right_wins: object = None,
    tie: object = None,
    layout: str | None = None,
    select: Mapping | None = None,
    ignore: Sequence[Column] = (),
    match_case: bool | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    **table_options: Unpack[Dialect],
) -> Comparisons:
    """Read votes from a table. Plain headers need no arguments; which side won is never guessed.

    Args:
        source: Anything that `read_table` reads.
        winner, loser, left, right, outcome, annotator, count: A column, by header, by position from 0, or
            by the path of a nested field, such as `data.image1`.
            The outcome names a side, holds the winner's id, or is a code or a score such as `2-0`.
            A cell may list several votes, and the annotator's cell who gave each.
        left_count, right_count, tie_count: In place of an outcome, columns that count each side's wins.
        left_score, right_score: In place of an outcome, columns of scores. The higher one wins.
        grade: In place of an outcome, a column of graded preferences. Phrases such as `A much better` need
            nothing more. For `much better` or -3 to 3, `left_wins` names one value that favours left. For
            1 to 7, also give the middle as `tie`, or the other end as `right_wins`. Other words are listed
            in `left_wins` and `right_wins`, from the weakest to the strongest. Beside a named `outcome`, or
            beside winners and losers, the column holds the size of the win, such as 1 to 3 or `slightly`.
        probability: In place of an outcome, a column with a judge's probability that left wins.
        weight: A column that says how much each row counts. Fractions are allowed.
        left_wins, right_wins, tie: The outcome value with this meaning, or a list of such values.
        layout: "wide" for one column per annotator, "matrix" for wins of the row over the column, or
            "lists" where outcomes such as `1,0` are lists of votes and not decimal numbers.
        select: Keep the rows with these values, such as `{"criterion": "colour"}` or `{0: [1, 2]}`,
            or in a range of numbers or dates, such as `{"date": "2016..2023"}`.
        ignore: Columns to pass over, whatever their header.
        match_case: Whether `Elm` and `ELM` are different items or annotators. By default they are, with a
            warning.
        header: Whether the first row is a header. Needed only when an error asks for it.
        skip_bad: Leave out corrupt rows, with a warning, instead of refusing the file.
        table_options: `separator`, `encoding`, `sheet`, `skip_lines` and `decimal`, as in `read_table`.

    Returns:
        The votes. Rows whose outcome is empty are left out, with a warning.

    Example:
        >>> table = pd.DataFrame({"left": ["elm"], "right": ["fir"], "rating": [-2]})
        >>> read_comparisons(table, grade="rating", left_wins=3).to_frame()
          winner loser    tie  grade
        0    fir   elm  False      2
    """
    if layout not in (None, "wide", "matrix", "lists"):
        raise InputError(Argument("layout", layout), "is unknown. Use 'wide', 'matrix' or 'lists', or none.")
    named = {"winner": winner, "loser": loser, "left": left, "right": right, "outcome": outcome}
    named |= {"annotator": annotator, "count": count, "left_score": left_score, "right_score": right_score}
    named |= {"left_count": left_count, "right_count": right_count, "tie_count": tie_count}
    named |= {"grade": grade, "probability": probability, "weight": weight}
    given = {role: name for role, name in named.items() if name is not None}
    coding = Coding(left_wins, right_wins, tie, lists=layout == "lists", holds_ids=winner is not None)
    ignore, select = several(ignore), select or {}
    if layout == "matrix" and (given or coding.sides):
        raise InputError(naming("{layout='matrix'} takes no columns or outcomes: a cell counts wins."))
    if layout == "matrix" and isinstance(source, pd.DataFrame) and source.shape[0] == source.shape[1]:
        has_names = set(map(str, source.index)) == set(map(str, source.columns))
        if has_names or not isinstance(source.index, pd.RangeIndex):
            source = source.rename_axis(source.index.name or "(item)")

    fields = [*given.values(), *select, *ignore]
    whole = read_table(source, header=False, skip_bad=skip_bad, fields=fields, index=False, **table_options)
    items = [given[role] for role in ("winner", "loser", "left", "right") if role in given]
    whole = settle_header(whole, header, fields, items, role_of)
    if layout != "matrix":
        whole = whole.without_na_rows([label for label in whole.labels if not label.startswith(UNNAMED)])
    ignored = set(map(whole.column, select))
    if layout not in ("wide", "matrix"):  # selected annotators are still annotators
        ignored = {label for label in ignored if role_of(label) != "annotator"}
    ignored |= set(map(whole.column, ignore))
    roles = {} if layout == "matrix" else assign_roles(whole, given, ignored, layout == "wide")

    wide = layout == "wide" and "left_count" not in roles
    if wide:
        check_no_slots(whole)
        ignored |= {f"{UNNAMED}0"}  # the index that pandas and R write
    rest = [label for label in whole.labels if label not in roles.values()]
    others = [label for label in rest if label not in ignored]
    extra = [label for label in rest if label in ignored] if wide or layout == "matrix" else rest
    if "weight" in roles:  # it may also serve as a covariate, and stands in the table of trust
        extra = [label for label in whole.labels if label in extra or label == roles["weight"]]
    votes = VoteDraft(whole, select, roles, extra, skip_bad, match_case)
    if layout == "matrix":
        return read_matrix(votes, others)
    votes.notes.append("Columns: " + ", ".join(f"{role} = {label!r}" for role, label in roles.items()) + ".")
    if wide:
        return read_wide(votes, (roles["left"], roles["right"]), others, coding)
    if layout == "wide":
        votes.doubt(f"{listed([roles['left_count'], roles['right_count']])} mark wins, not annotators.")
    return read_long(votes, roles, others, coding)
