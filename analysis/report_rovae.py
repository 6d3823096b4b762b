"""The report of a ROVAE fit, from the tables that the estimator gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from unbraid.analysis.canvas import shorten
from unbraid.analysis.metrics import agreement, more_votes_needed
from unbraid.analysis.ranking_plots import MOST_NAMES, plot_annotators, plot_ranking
from unbraid.analysis.report import About, chart, render, thumbnail
from unbraid.analysis.trust_plots import plot_p_wrong, plot_predictive_check, plot_trust

_ALL_LISTED, _AT_EACH_END, _DOUBTFUL, _ANNOTATORS, _SUGGESTIONS = 200, 20, 12, 15, 5
_TARGETS = (0.8, 0.9, 0.95, 0.99)  # of the separation
_BY_CHANCE = 0.05
_SHORT_ID = 24  # characters. Longer ids get wider cards.


@dataclass(frozen=True)
class Ranking:
    """What a fit found. The tables are those of `scores`, `trust`, `annotators` and `suggest`."""

    scores: pd.DataFrame
    trust: pd.DataFrame
    """With the column `held_out`."""
    counted: np.ndarray
    """For each row of `trust`, whether the scores rest on it."""
    annotators: pd.DataFrame | None
    suggestions: pd.DataFrame
    history: pd.DataFrame
    checked: np.ndarray
    """The rows of `trust` for the predictive check."""
    replicated: np.ndarray
    """`(draws, checked rows)` simulated votes: 1 if the recorded winner wins, 0 if it loses, 2 for a tie."""
    s_draws: np.ndarray | None = None
    image: Callable[[str], ArrayLike] | None = None
    """An item's image, from its id."""
    traversals: Sequence[Sequence[ArrayLike]] = ()
    """For a few items, their image and then its drawings from a low score to a high one."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Each item's text, by id, if the items are texts."""
    tested_scores: pd.DataFrame | None = None
    """The scores of the fit that did not see the held-out votes, if `scores` come from another."""
    checked_on_held_out: bool = False
    """Whether that fit simulated the votes."""
    too_narrow: bool = False
    """Whether the intervals come from the guide of Eq. 6."""
    inference: str = ""
    """Which engine ran, and why."""
    effects: pd.DataFrame | None = None
    separation: float | None = None
    has_features: bool = True
    choices: bool = False
    """Whether each row of `trust` is a choice among several, and names its first and its last item."""
    checked_votes: pd.DataFrame | None = None
    """The `winner`, `loser` and `tie` that `replicated` refers to, if not those of the rows `checked`."""

    @property
    def tested(self) -> pd.DataFrame:
        return self.scores if self.tested_scores is None else self.tested_scores


@dataclass(frozen=True)
class HeldOut:
    """Agreement with the held-out votes that have a winner."""

    agreement: float
    votes: int
    pairs: int


def held_out_agreement(scores: pd.DataFrame, trust: pd.DataFrame) -> HeldOut | None:
    pairs = _pairs(scores, trust[trust["held_out"] & ~trust["tie"]])
    if not len(pairs):
        return None
    return HeldOut(agreement(scores["score"], pairs), len(pairs), len(np.unique(np.sort(pairs), axis=0)))


def margins(scores: pd.DataFrame, trust: pd.DataFrame) -> np.ndarray:
    """For each vote, the winner's score minus the loser's."""
    winner, loser = scores["score"].to_numpy()[_pairs(scores, trust).T]
    return winner - loser


def rovae_report(found: Ranking, about: About) -> str:
    """The page, as HTML."""
    scores, trust = found.scores, found.trust
    ranked = scores.sort_values("score", ascending=False, kind="stable").reset_index(names="item")
    grouped = "group" in scores
    if not grouped:
        ranked["rank"] = ranked.index + 1
    elif len(ranked) <= _ALL_LISTED:
        ranked = ranked.sort_values("group", kind="stable")
    trust = trust.assign(margin=margins(scores, trust))
    ends = [ranked] if len(ranked) <= _ALL_LISTED else [ranked[:_AT_EACH_END], ranked[-_AT_EACH_END:]]
    extent = scores["low"].min(), scores["high"].max()
    p_wrong = trust["p_wrong"].dropna()
    counted = trust[found.counted]
    return render(
        "rovae.html",
        about,
        found.history,
        items=len(scores),
        without_votes=0 if found.choices else len(scores) - len(np.unique(_pairs(scores, counted))),
        votes=len(counted),
        left_out=len(trust) - len(counted),
        held_out=held_out_agreement(found.tested, trust),
        judged=len(p_wrong),
        doubted=int((p_wrong > 0.5).sum()),
        guessed=_share_of_guesses(found),
        digits=_digits(scores),
        ends=[end.to_dict("records") for end in ends],
        ranks="rank_low" in scores,
        along=lambda score: np.interp(score, extent, (0, 1)),
        too_narrow=found.too_narrow,
        texts=found.texts,
        doubtful=_doubtful(trust),
        annotators=None if found.annotators is None else _least_reliable(found.annotators, trust),
        grouped=grouped,
        long_ids=any(len(str(item)) > _SHORT_ID for item in scores.index),
        shorten=shorten,
        inference=found.inference,
        effects=[] if found.effects is None else found.effects.reset_index(names="name").to_dict("records"),
        spread=scores["score"].std(),
        separation=found.separation,
        targets=[] if found.separation is None else _targets(found.separation, len(counted)),
        has_features=found.has_features,
        choices=found.choices,
        suggestions=found.suggestions.head(_SUGGESTIONS).to_dict("records"),
        checked=len(found.checked),
        checked_on_held_out=found.checked_on_held_out,
        picture=lambda item: found.image and thumbnail(found.image(item)),
        traversals=[[thumbnail(image) for image in row] for row in found.traversals],
        charts=_charts(found),
    )


def _pairs(scores: pd.DataFrame, trust: pd.DataFrame) -> np.ndarray:
    return np.column_stack([scores.index.get_indexer(trust[side]) for side in ("winner", "loser")])


def _digits(scores: pd.DataFrame) -> int:
    """Enough decimals to tell the scores apart, whatever their scale."""
    spread = np.ptp(scores["score"].to_numpy()) or 1.0
    return int(np.clip(2 - np.floor(np.log10(spread)), 1, 6))


def _share_of_guesses(found: Ranking) -> float | None:
    """The mean of `p_ignored`, unless the story has none or sets votes aside without a spike at s = 0."""
    if "p_ignored" not in found.trust or (found.s_draws is not None and np.all(found.s_draws > 0)):
        return None
    return float(found.trust["p_ignored"].mean())


def _doubtful(trust: pd.DataFrame) -> list[dict]:
    """The votes most likely to be wrong, with the tally of each pair. An item is shown once on a side.

    `p_wrong` can round to 1 for thousands of votes, and then the margin decides.
    """
    tally = trust[~trust["tie"]].value_counts(["winner", "loser"])
    votes = trust[trust["p_wrong"] > 0.5].sort_values(["p_wrong", "margin"], ascending=[False, True])
    return [
        vote
        | {"alike": tally[vote["winner"], vote["loser"]]}
        | {"against": tally.get((vote["loser"], vote["winner"]), 0)}
        for vote in votes.drop_duplicates("winner")
        .drop_duplicates("loser")
        .head(_DOUBTFUL)
        .to_dict("records")
    ]


def _targets(separation: float, votes: int) -> list[tuple[float, int]]:
    """The next two separations to aim at, each with the further votes that it needs, to two digits."""
    higher = [target for target in _TARGETS if target >= separation + 0.005 and separation > 0.1][:2]
    return [(target, int(float(f"{more_votes_needed(separation, votes, target):.2g}"))) for target in higher]


def _least_reliable(annotators: pd.DataFrame, trust: pd.DataFrame) -> dict[str, object]:
    """With few votes an interval is the crowd's, so a verdict also needs votes that no coin would give."""
    decided = trust[~trust["tie"] & (trust["margin"] != 0)]
    tally = (decided["margin"] > 0).groupby(decided["annotator"]).agg(["sum", "size"])
    agreeing, cast = tally.reindex(annotators.index, fill_value=0).to_numpy(int).T
    better = (annotators["low"] > 0.5) & (stats.binom.sf(agreeing - 1, cast, 0.5) < _BY_CHANCE)
    worse = (annotators["high"] < 0.5) & (stats.binom.cdf(agreeing, cast, 0.5) < _BY_CHANCE)
    rows = annotators.sort_values("reliability", kind="stable").head(_ANNOTATORS).reset_index(names="name")
    return {
        "count": len(annotators),
        "reversed": int(worse.sum()),
        "sound": int(better.sum()),
        "rows": rows.to_dict("records"),
        "median_w": annotators["mean_w"].median() if "mean_w" in annotators else None,
    }


def _charts(found: Ranking) -> dict[str, str]:
    votes = found.trust.iloc[found.checked] if found.checked_votes is None else found.checked_votes
    observed, margin = (
        np.where(votes["tie"], 2, 1),
        margins(found.tested if found.checked_on_held_out else found.scores, votes),
    )
    labels = (
        {"xlabel": "Share of an answer's pairs that are wrong", "ylabel": "Answers"} if found.choices else {}
    )
    charts = {
        "p_wrong": chart(lambda ax: plot_p_wrong(found.trust["p_wrong"], ax=ax).set(**labels)),
        "check": chart(lambda ax: plot_predictive_check(observed, found.replicated, margin, ax)),
    }
    if len(found.scores) > _ALL_LISTED:
        charts["ranking"] = chart(lambda ax: plot_ranking(found.scores, None, ax))
    if (annotators := found.annotators) is not None:
        charts["annotators"] = chart(lambda ax: plot_annotators(annotators, ax), height=_height(annotators))
    if (s_draws := found.s_draws) is not None:
        charts["trust"] = chart(lambda ax: plot_trust(s_draws, ax))
    return charts


def _height(rows: pd.DataFrame) -> float:
    """Inches: enough to name each row, as long as the plots name them."""
    return 1.2 + 0.18 * len(rows) if len(rows) <= MOST_NAMES else 3.8
