"""What a ROVAE reads: votes or choices with their columns, and how they become the arguments of a story."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from unbraid.base import arguments
from unbraid.base.extras import Extras
from unbraid.base.types import Columns, ComparisonsLike, LabelsLike
from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.data.ids import match_ids
from unbraid.data.item_base import check_unique
from unbraid.data.labels.codes import encode_domains
from unbraid.data.texts import Texts, texts_in
from unbraid.data.votes.covariates import Covariate, read_columns, read_covariates
from unbraid.data.votes.reader import as_votes, resolve_votes
from unbraid.data.votes.sets import Choices, Comparisons, at_positions, swapped
from unbraid.inference.ranking.observations import Observations
from unbraid.models.rovae.vote_codes import FIRST_WON, SECOND_WON, TIE, with_grade

T = TypeVar("T")

_PARTIAL = 0.9  # of the ties


@dataclass(frozen=True)
class Study:
    """All that is known of the items and their votes, but for the features.

    Attributes:
        votes, choices: One row for each vote or answer. A choice stands in `votes` as its best and its worst.
        trained, held_out: Which votes a fit learns from, and which it is checked on.
        per_vote, per_item: The covariates, the domains and the user's own columns, as numbers.
        covariates, domains: Their names.
    """

    votes: Comparisons
    choices: Choices | None
    trained: np.ndarray
    held_out: np.ndarray
    per_vote: dict[str, np.ndarray] = field(default_factory=dict)
    per_item: dict[str, np.ndarray] = field(default_factory=dict)
    covariates: list[str] = field(default_factory=list)
    domains: list[object] = field(default_factory=list)

    @classmethod
    def read(
        cls, given: ComparisonsLike | Choices | None, ids: Sequence[str] | None, vote_extra: object = None
    ) -> Self:
        """Read votes on the items `ids`. If `vote_extra` tells them apart, nothing warns of pooling them."""
        _check_order(vote_extra, given)
        if given is None and ids is None:
            raise InputError("There are neither votes nor items. Give votes, X, or items=[...].")
        if given is None:
            votes: Comparisons | Choices = at_positions(np.zeros((0, 2), np.int64), list(ids or ()))
        else:
            with warnings.catch_warnings():
                if vote_extra is not None:
                    warnings.filterwarnings("ignore", ".*Votes on every .* are pooled")
                votes = resolve_votes(given, ids)
        every = np.ones(len(votes), bool)
        if isinstance(votes, Choices):
            return cls(_best_and_worst(votes), votes, every, ~every)
        return cls(votes, None, every, ~every)

    def columns(self, vote_extra: Columns | Sequence[str] | None, required: bool = True) -> Columns | None:
        """`vote_extra` as columns, where it names some of the votes' own."""
        if not isinstance(vote_extra, str | list | tuple):
            return vote_extra  # type: ignore[return-value]
        names = [vote_extra] if isinstance(vote_extra, str) else list(vote_extra)
        table = self.votes.extra
        if not required and (table is None or set(names) - set(table)):
            warn(
                f"These votes lack the columns {names}, so those of fitted votes stand in.",
                naming("Give {vote_extra}."),
            )
            return None
        if table is None:
            raise InputError(
                "vote_extra names columns, but the votes have no others. Give a dict of columns."
            )
        return read_columns(self.votes, [arguments.one_of("vote_extra", name, list(table)) for name in names])

    def with_vote_extra(
        self, extras: Extras, vote_extra: Columns | Sequence[str] | None, required: bool = True
    ) -> Self:
        """This study with the user's own columns of the votes, which `extras` turns into numbers."""
        columns = extras.arrays(self.columns(vote_extra, required), len(self.votes), required)
        return replace(self, per_vote=self.per_vote | columns)

    def with_domains(self, domains: LabelsLike | None, X: object, fitted: list[object] | None = None) -> Self:
        """This study with the domain of each item of `X`. Any `fitted` domains are the only ones allowed."""
        if domains is None:
            return self
        ids = self.votes.ids
        codes, names = encode_domains(arguments.by_id(domains, X, ids, "domains"), len(ids))
        if fitted is not None:
            codes = arguments.positions_in("domains", names, fitted)[codes]
        return replace(self, per_item=self.per_item | {"d": codes}, domains=fitted or names)

    def with_covariates(self, wanted: str | Sequence[Covariate] | None, fitted: bool = False) -> Self:
        """This study with the covariates `wanted`. Those of a `fitted` model may be constant."""
        if wanted is None or not len(wanted):
            return self
        if self.choices is not None:
            raise InputError(
                Argument("covariates"), "favour the left of two items, and so need votes on pairs."
            )
        names, values = read_covariates(self.votes, wanted, allow_constant=fitted)
        per_vote = self.per_vote | {"vote_covariates": values.astype(np.float32)}
        return replace(self, per_vote=per_vote, covariates=names)

    def usable(self, ties: bool) -> np.ndarray:
        """Which votes a model can use: no self-comparison, and a tie only where its likelihood has ties."""
        votes = self.votes
        distinct = votes.pairs[:, 0] != votes.pairs[:, 1]
        if len(votes) and not (distinct & ~votes.tie).any():
            raise InputError(
                Argument("comparisons"),
                "holds only ties and self-comparisons. Give votes that have a winner.",
            )
        return distinct if ties else distinct & ~votes.tie

    def without_unusable(self, ties: bool) -> Self:
        """This study with only the `usable` votes as trained. It warns of the others."""
        used = self.usable(ties)
        same = self.votes.pairs[:, 0] == self.votes.pairs[:, 1]
        unused_ties = (~used & ~same).sum()
        counts = []
        hint: object = ""
        if same.any():
            counts.append(f"{same.sum():,} that compare an item with itself")
        if unused_ties:
            counts.append(f"{unused_ties:,} ties")
        if unused_ties and self.choices is None:
            hint = naming("To use the ties, leave {trust} out, or give a Trust of your own with ties = True.")
        if counts:
            warn(f"Of {len(used):,} votes, left out {' and '.join(counts)}.", hint)
        return replace(self, trained=used)

    def pairs(self, sides: bool = False, neutral: bool = False) -> Observations:
        """`pairs` with the winner first, `vote`, `annotator` and the columns.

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
        return Observations(columns | self.per_vote, len(votes.ids), self.per_item)

    def observations(self, sides: bool = False, neutral: bool = False, n_grades: int = 1) -> Observations:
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

    def facts(self) -> list[object]:
        """What a checkpoint tells its own votes from others by."""
        votes = self.votes
        return [votes.pairs, votes.tie, votes.annotator, votes.ids, *(self.per_item | self.per_vote).values()]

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

    @property
    def plain(self) -> Observations:
        """The trained votes, without sides, grades or a user's own columns."""
        return self.observations().stock().take(self.trained)

    @property
    def checked(self) -> np.ndarray:
        """The winner and the loser of each held-out vote that has them."""
        return self.votes.pairs[self.held_out & ~self.votes.tie]

    @property
    def has_sides(self) -> bool:
        """Whether the votes have a left and a right. Where one side nearly always wins, they were sorted."""
        votes = self.votes
        return votes.right_won is not None and 0.1 < float(votes.right_won[~votes.tie].mean()) < 0.9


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


def item_ids(items: Sequence[object] | None) -> list[str] | None:
    """The ids that the argument `items` lists, if it is given."""
    if items is None:
        return None
    if np.ndim(items) != 1 or len(items) < 2:  # type: ignore[arg-type]
        raise InputError(Argument("items"), "must be a list of at least two ids.")
    ids = [str(name) for name in items]
    check_unique(ids, lambda row: f"items[{row}]")
    return ids


def _check_order(columns: object, votes: object) -> None:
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


def check_by_id(columns: Columns | None, given: object, ids: list[str]) -> None:
    """Refuse a column of `extra` without ids, where only the votes name the items and so give no order."""
    numbered = all(map(str.isdecimal, ids)) and ids == sorted(ids, key=int)
    if (
        numbered
        or isinstance(given, Comparisons | Choices)
        or not isinstance(columns, Mapping | pd.DataFrame)
    ):
        return
    for name, column in columns.items():
        if not isinstance(column, pd.Series) or isinstance(column.index, pd.RangeIndex):
            raise InputError(
                f"extra[{name!r}] does not say which item each entry belongs to.",
                naming("Give a Series by id, or list the ids in its order as {items}."),
            )


def by_item(columns: Columns | None, ids: list[str]) -> Columns | None:
    """`extra` for items without features, in the order of `ids`."""
    if not isinstance(columns, Mapping | pd.DataFrame):
        return columns
    return {name: _by_id(column, ids, f"extra[{name!r}] has no entry") for name, column in columns.items()}


def groups_of(groups: object, ids: list[str], name: str) -> np.ndarray:
    """A number for each item's group, from a Series or a dict by id, or from a list in the items' order."""
    if isinstance(groups, Mapping):
        groups = pd.Series(groups)
    groups = np.asarray(_by_id(groups, ids, Argument(name), "has no group"), dtype=object)
    if groups.shape != (len(ids),):
        raise InputError(Argument(name), f"must give one group for each of the {len(ids):,} items.")
    codes = pd.factorize(groups)[0]
    if (codes < 0).any():
        raise InputError(Argument(name), f"has no group for the item {ids[int(codes.argmin())]!r}.")
    return codes


def _by_id(column: T, ids: list[str], *complaint: object) -> T | np.ndarray:
    """A Series in the order of `ids`, by its index. If that only counts the rows, they go by position."""
    if not isinstance(column, pd.Series):
        return column
    found = match_ids(ids, [str(label) for label in column.index], skip_unknown=True)
    if (found >= 0).all():
        return np.asarray(column.iloc[found])
    if isinstance(column.index, pd.RangeIndex) and len(column) == len(ids):
        return np.asarray(column)
    raise InputError(*complaint, f"for the item {ids[int(found.argmin())]!r}.")


def positions_among(names: list[str], known: list[str]) -> np.ndarray:
    """Where each of `names` stands in `known`, and -1 for a new one."""
    position = {name: index for index, name in enumerate(known)}
    return np.array([position.get(name, -1) for name in names], dtype=np.int64)
