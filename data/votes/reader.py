"""Reading pairs from a table in any of the usual layouts, and votes in any form that a model takes."""

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.containers import as_pandas, check_container
from unbraid.data.errors import Argument, InputError, listed, naming, warn
from unbraid.data.ids import natural_key
from unbraid.data.tables.cells import several
from unbraid.data.tables.reader import Dialect, TableSource, read_table, settle_header
from unbraid.data.tables.table import UNNAMED, Column, Table
from unbraid.data.votes.choice_reader import read_choices
from unbraid.data.votes.columns import NotPairs, assign_roles, check_no_slots, role_of
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.layouts import read_long, read_matrix, read_wide
from unbraid.data.votes.outcomes import Coding
from unbraid.data.votes.sets import Choices, Comparisons, at_positions, check_vote_limit

MAX_UNNAMED_ITEMS = 10_000_000
"""The most items that an array of positions may imply when there are no features."""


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
    known_ids: str | Sequence[str] = (),
    header: bool | None = None,
    skip_bad: bool = False,
    **table_options: Unpack[Dialect],
) -> Comparisons:
    """Read votes from a table. Plain headers need no arguments; which side won is never guessed.

    Repeated and contradictory votes are kept. The middle of the codes -1, 0, 1 or 0, 0.5, 1 is a tie, and so
    are the words `draw`, `equal`, `same`, `both` and `neither`.

    Args:
        source: A CSV or other text file, xlsx, JSON or parquet, also as `archive.zip/votes.csv`, or a data
            frame of pandas, polars or the like.
        winner, loser, left, right, outcome, annotator, count: A column, by header, by position from 0, or
            by the path of a nested field, such as `data.image1`. A list on that path gives a row for each
            entry, unless a number picks one, as in `chosen.-1.content`.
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
        known_ids: Ids that are items for certain. Other words such as `null` or `tie` in place of an
            item make their row corrupt.
        header: Whether the first row is a header. Needed only when an error asks for it.
        skip_bad: Leave out corrupt rows, with a warning, instead of refusing the file.
        table_options: Needed only where a file leaves doubt. `separator` is one character, or " " for any
            whitespace. `encoding` names the text's encoding, and `sheet` a worksheet. `skip_lines` passes
            over a title. `decimal` is "." or ",".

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
    coding = Coding(left_wins, right_wins, tie, lists=layout == "lists", by_id=winner is not None)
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
    votes = VoteDraft(whole, select, roles, extra, skip_bad, match_case, several(known_ids))
    if layout == "matrix":
        return read_matrix(votes, others)
    votes.notes.append("Columns: " + ", ".join(f"{role} = {label!r}" for role, label in roles.items()) + ".")
    if wide:
        return read_wide(votes, others, coding)
    if layout == "wide":
        votes.doubt(f"{listed([roles['left_count'], roles['right_count']])} mark wins, not annotators.")
    return read_long(votes, others, coding)


def as_votes(given: object, known_ids: Sequence[str] | None = None) -> object:
    """The votes in a file or in any library's data frame. Anything else is returned as it is."""
    source = as_pandas(given)
    is_table = isinstance(source, str | os.PathLike | pd.DataFrame | Table)
    return read_votes(source, known_ids=known_ids) if is_table else given


def read_votes(source: TableSource, **options: object) -> Comparisons | Choices:
    """Read pairs, or choices if the options or the headers are those of choices.

    Args:
        source: A table, as for `read_comparisons`.
        options: Those of `read_comparisons`, or those of `read_choices`.

    Returns:
        The result of that reader.
    """
    given: dict = {name: value for name, value in options.items() if value is not None}
    of_pairs = inspect.signature(read_comparisons).parameters
    of_choices = inspect.signature(read_choices).parameters
    for_pairs = [name for name in given if name not in of_choices and name not in Dialect.__annotations__]
    for_choices = [name for name in given if name in of_choices and name not in of_pairs]
    if for_pairs and for_choices:
        pairs, choices = Argument(for_pairs[0]), Argument(for_choices[0])
        raise InputError(pairs, "is for pairs, and", choices, "is for choices among several. Leave one out.")
    if not for_choices:
        try:
            return read_comparisons(source, **given)
        except NotPairs:
            if for_pairs:
                raise
    return read_choices(source, **given)


def resolve_votes(
    comparisons: TableSource | Comparisons | Choices | ArrayLike,
    item_ids: Sequence[str] | None,
    *,
    skip_unknown: bool = False,
) -> Comparisons | Choices:
    """Votes as positions among `item_ids`, or else among their own items in natural order.

    An (m, 2) array, tensor or list holds the positions of winners and losers. Anything else holds ids.
    """
    votes = as_votes(comparisons, item_ids)
    if not isinstance(votes, Comparisons | Choices):
        return _from_array(votes, item_ids)
    if item_ids is None:
        item_ids = sorted(votes.ids, key=natural_key)
    return votes.on_items(item_ids, skip_unknown=skip_unknown)


def _from_array(values: object, item_ids: Sequence[str] | None) -> Comparisons:
    if item_ids is None:
        pairs = _positions(values, MAX_UNNAMED_ITEMS)
        return at_positions(pairs, [str(number) for number in range(pairs.max() + 1)])
    pairs = _positions(values, len(item_ids))
    ids = [str(name) for name in item_ids]
    used = np.unique(pairs).tolist()
    known = set(ids)
    if all(str(number) in known for number in used) and any(ids[number] != str(number) for number in used):
        warn(
            "comparisons is an array, so its numbers were read as row positions, but they are also ids of "
            "other rows. If they are ids, pass a DataFrame with the columns winner and loser."
        )
    return at_positions(pairs, ids)


def _positions(values: object, limit: int) -> np.ndarray:
    form = "comparisons must be an (m, 2) array of winner and loser positions"
    check_container(values, "comparisons")
    try:
        pairs = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{form}, with two whole numbers in every row.") from None
    if pairs.ndim and not len(pairs):
        raise InputError("comparisons holds no votes.")
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        found = f"shape {pairs.shape}" if pairs.ndim else type(values).__name__
        raise InputError(f"{form}, not {found}. For other layouts, pass a DataFrame or use read_comparisons.")
    if pairs.dtype == object:
        pairs = pd.DataFrame(pairs).infer_objects().to_numpy()
    if pairs.dtype.kind not in "iuf":
        raise InputError(
            f"{form}, not {pairs[0].tolist()}. For ids, pass a DataFrame with winner and loser columns."
        )
    check_vote_limit(len(pairs), "comparisons")
    for bad, problem in (
        (pairs != np.round(pairs), "positions must be whole numbers"),
        ((pairs < 0) | (pairs >= limit), f"positions count from 0 and must be below {limit:,}"),
    ):
        if bad.any():
            row = int(np.argmax(bad.any(axis=1)))
            raise InputError(f"comparisons, row {row}: {problem}, but it holds {pairs[row].tolist()}.")
    return np.array(pairs, dtype=np.int64, order="C")
