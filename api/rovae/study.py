"""A user's votes or choices, with their columns, and how they become the arguments of a story."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from unbraid.base.types import Columns, ComparisonsLike
from unbraid.data.errors import Argument, InputError, naming
from unbraid.data.ids import match_ids
from unbraid.data.item_base import check_unique
from unbraid.data.texts import Texts, texts_in
from unbraid.data.votes.choices import Choices
from unbraid.data.votes.comparisons import Comparisons
from unbraid.data.votes.covariates import Covariate, read_covariates
from unbraid.data.votes.resolved import as_votes, at_positions, resolve_votes, swapped
from unbraid.inference.ranking.observations import Observations
from unbraid.models.rovae.vote_codes import FIRST_WON, SECOND_WON, TIE, with_grade

_PARTIAL = 0.9  # of the ties


@dataclass(frozen=True)
class Study:
    """One row for each vote or answer. A choice among several stands in `votes` as its best and its worst."""

    votes: Comparisons
    choices: Choices | None = None

    @classmethod
    def read(
        cls, given: ComparisonsLike | Choices | None, ids: Sequence[str] | None, told_apart: bool = False
    ) -> Self:
        """Read votes on the items `ids`. If a story tells them apart, nothing warns that they are pooled."""
        if given is None:
            if ids is None:
                raise InputError("There are neither votes nor items. Give votes, X, or items=[...].")
            return cls(at_positions(np.zeros((0, 2), np.int64), list(ids)))
        with warnings.catch_warnings():
            if told_apart:
                warnings.filterwarnings("ignore", ".*Votes on every .* are pooled")
            votes = resolve_votes(given, ids)
        if isinstance(votes, Choices):
            return cls(_best_and_worst(votes), votes)
        return cls(votes)

    def pairs(self, sides: bool = False, neutral: bool = False) -> Observations:
        """`pairs`, `vote` and `annotator` alone, with the winner first.

        With `sides`, votes that have sides come as left and right. With `neutral` they do too, and those
        without sides get the order of their items, which owes nothing to the outcome.
        """
        votes = self.votes
        second_won = np.zeros(len(votes), bool)
        if votes.right_won is not None and (sides or neutral):
            second_won = votes.right_won
        elif neutral:
            second_won = (votes.pairs[:, 0] > votes.pairs[:, 1]) & ~votes.tie
        vote = np.full(len(votes), FIRST_WON, np.float32)
        vote[second_won] = SECOND_WON
        vote[votes.tie] = TIE
        columns = {"pairs": swapped(votes.pairs, second_won), "vote": vote}
        if votes.annotator is not None:
            columns["annotator"] = votes.annotator
        return Observations(columns, len(votes.ids))

    def observations(self, sides: bool, neutral: bool, n_grades: int) -> Observations:
        """`pairs`, with all else that the votes say: grades, weights, probabilities, or the whole choice."""
        votes = self.votes
        found = self.pairs(sides, neutral)
        if votes.weight is not None:
            found = found.with_columns(vote_weight=votes.weight.astype(np.float32))
        if self.choices is not None:
            shown = np.where(self.choices.shown < 0, self.choices.shown[:, :1], self.choices.shown)
            return found.with_columns(pairs=shown.astype(np.int64), vote=self.choices.rank.astype(np.float32))
        if votes.grade is not None:
            above_first = votes.grade.clip(1, n_grades) - 1
            found = found.with_columns(vote=with_grade(found.vote, above_first.astype(np.float32)))
        if votes.probability is not None:
            found = found.with_columns(vote_probability=votes.probability.astype(np.float32))
        return found

    @property
    def partial(self) -> bool:
        """Whether these are rankings of the top few: nearly all items that share a place share the last."""
        if self.choices is None or self.choices.kind != "ranks":
            return False
        rank = self.choices.rank[~self.votes.tie]
        last = rank == rank.max(1, keepdims=True)
        ties_in_last_place = last.sum() - len(rank)
        ordered = np.sort(rank, axis=1)
        ties = ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).sum()
        return bool(ties_in_last_place > _PARTIAL * ties)

    def covariates(self, wanted: str | Sequence[Covariate], fitted: bool) -> tuple[list[str], np.ndarray]:
        """The names and the values of these covariates. Those of a `fitted` model may be constant."""
        if self.choices is not None:
            raise InputError(
                Argument("covariates"), "favour the left of two items, and so need votes on pairs."
            )
        names, values = read_covariates(self.votes, wanted, allow_constant=fitted)
        return names, values.astype(np.float32)


def _best_and_worst(choices: Choices) -> Comparisons:
    """Each choice as a vote on its best and its worst item. One that prefers no item is a tie."""
    tie = choices.rank.max(1) == 0
    best = (choices.rank == 0).argmax(1)
    worst = np.where(tie, 1, choices.rank.argmax(1))
    pairs = np.take_along_axis(choices.shown, np.column_stack([best, worst]), 1).astype(np.int64)
    return Comparisons(
        choices.ids,
        pairs,
        tie,
        lines=choices.lines,
        annotator=choices.annotator,
        annotators=choices.annotators,
        extra=choices.extra,
        weight=choices.weight,
        name=choices.name,
        unit=choices.unit,
    )


def texts_and_votes(given: ComparisonsLike | Choices) -> tuple[Texts, Comparisons | Choices]:
    """The items of votes that hold the texts themselves, and those votes."""
    votes = as_votes(given)
    if not isinstance(votes, Comparisons | Choices):
        raise InputError(
            naming("{backbone} describes features, but X is None."), "Give X, or a table of votes on texts."
        )
    return texts_in(votes), votes


def item_ids(items: Sequence[object]) -> list[str]:
    """The ids that the argument `items` lists."""
    if np.ndim(items) != 1 or len(items) < 2:  # type: ignore[arg-type]
        raise InputError(Argument("items"), "must be a list of at least two ids.")
    ids = [str(name) for name in items]
    check_unique(ids, lambda row: f"items[{row}]")
    return ids


def by_item(columns: Columns | None, ids: list[str]) -> Columns | None:
    """Columns for items without features, in the order of `ids`. A Series goes by its index."""
    if not isinstance(columns, Mapping | pd.DataFrame):
        return columns
    ordered = {}
    for name, column in columns.items():
        if isinstance(column, pd.Series):
            found = match_ids(ids, [str(label) for label in column.index], skip_unknown=True)
            if (found >= 0).all():
                column = column.iloc[found]
            elif not isinstance(column.index, pd.RangeIndex):
                raise InputError(f"extra[{name!r}] has no entry for the item {ids[int(found.argmin())]!r}.")
            column = np.asarray(column)
        ordered[name] = column
    return ordered


def check_order(columns: object, votes: object) -> None:
    """Refuse a Series of `vote_extra` that has the rows of the table `votes` in another order."""
    if not isinstance(columns, Mapping | pd.DataFrame) or not isinstance(votes, pd.DataFrame):
        return
    for name, column in columns.items():
        shuffled = isinstance(column, pd.Series) and not column.index.equals(votes.index)
        if shuffled and len(column) == len(votes) and set(column.index) == set(votes.index):
            raise InputError(
                f"vote_extra[{name!r}] has the rows of the votes in another order.",
                "Reorder it with .loc[votes.index], or pass .to_numpy() if its rows already line up.",
            )


def groups_of(groups: object, ids: list[str], name: str) -> np.ndarray:
    """A number for each item's group, from a Series or a dict by id, or from a list in the items' order."""
    if isinstance(groups, Mapping):
        groups = pd.Series(groups)
    if isinstance(groups, pd.Series):
        found = match_ids(ids, [str(label) for label in groups.index], skip_unknown=True)
        by_position = isinstance(groups.index, pd.RangeIndex) and len(groups) == len(ids)
        if (found < 0).any() and not by_position:
            raise InputError(Argument(name), f"has no group for the item {ids[int(found.argmin())]!r}.")
        if (found >= 0).all():
            groups = groups.iloc[found]
    if np.shape(groups) != (len(ids),):  # type: ignore[call-overload]
        raise InputError(Argument(name), f"must give one group for each of the {len(ids):,} items.")
    codes = pd.factorize(np.asarray(groups, dtype=object))[0]
    if (codes < 0).any():
        raise InputError(Argument(name), f"has no group for the item {ids[int(codes.argmin())]!r}.")
    return codes
