"""The report of a ROVAE fit, from the tables that the estimator gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from unbraid.analysis.metrics import more_votes_needed
from unbraid.analysis.ranking_plots import MOST_NAMES, plot_annotators, plot_ranking
from unbraid.analysis.report import About, chart, render
from unbraid.analysis.trust_plots import plot_p_wrong, plot_predictive_check, plot_trust

_ALL_LISTED, _AT_EACH_END, _DOUBTFUL = 200, 20, 12
_TARGETS = (0.8, 0.9, 0.95, 0.99)  # of the separation
_BY_CHANCE = 0.05


class Check(NamedTuple):
    """The arguments of `plot_predictive_check`, and whether the fit behind them never saw these votes."""

    observed: np.ndarray
    replicated: np.ndarray
    margin: np.ndarray
    held_out: bool


@dataclass
class Ranking:
    """What a fit found. The tables are those of `scores`, `trust`, `annotators` and `suggest`."""

    scores: pd.DataFrame
    trust: pd.DataFrame
    """With the columns `margin`, `held_out` and `held_out_margin` of trust.csv."""
    counted: np.ndarray
    """For each row of `trust`, whether the scores rest on it."""
    annotators: pd.DataFrame | None
    suggestions: pd.DataFrame
    check: Check
    s_draws: np.ndarray | None = None
    image: Callable[[str], ArrayLike] | None = None
    """An item's image, from its id."""
    traversals: Sequence[Sequence[ArrayLike]] = ()
    """For a few items, their image and then its drawings from a low score to a high one."""
    texts: Mapping[str, str] = field(default_factory=dict)
    """Each item's text, by id, if the items are texts."""
    too_narrow: bool = False
    """Whether the intervals come from the guide of Eq. 6."""
    inference: str = ""
    """Which engine ran, and why."""
    effects: pd.DataFrame | None = None
    separation: float | None = None
    has_features: bool = True
    choices: bool = False
    """Whether each row of `trust` is a choice among several, and names its first and its last item."""


class HeldOut(NamedTuple):
    """Agreement with the held-out votes that have a winner."""

    agreement: float
    votes: int
    pairs: int


def held_out_agreement(trust: pd.DataFrame) -> HeldOut | None:
    votes = trust[trust["held_out"] & ~trust["tie"]]
    if votes.empty:
        return None
    pairs = set(map(frozenset, votes[["winner", "loser"]].to_numpy()))
    return HeldOut((1 + np.sign(votes["held_out_margin"]).mean()) / 2, len(votes), len(pairs))


def rovae_report(found: Ranking, about: About) -> str:
    """The page, as HTML. Its template also reads each field of `found`."""
    scores, trust, counted = found.scores, found.trust, found.trust[found.counted]
    ranked = scores.sort_values("score", ascending=False, kind="stable")
    if "group" not in scores:
        ranked["rank"] = np.arange(len(ranked)) + 1
    elif len(ranked) <= _ALL_LISTED:
        ranked = ranked.sort_values("group", kind="stable")
    extent = scores["low"].min(), scores["high"].max()
    spread = np.ptp(scores["score"].to_numpy()) or 1.0
    has_guesses = "p_ignored" in trust and (found.s_draws is None or not np.all(found.s_draws > 0))
    return render(
        "rovae.html",
        about,
        **vars(found),
        without_votes=0 if found.choices else len(scores) - len({*counted["winner"], *counted["loser"]}),
        votes=len(counted),
        held_out=held_out_agreement(trust),
        guessed=trust["p_ignored"].mean() if has_guesses else None,
        digits=int(np.clip(2 - np.floor(np.log10(spread)), 1, 6)),  # enough to tell the scores apart
        ends=[ranked] if len(ranked) <= _ALL_LISTED else [ranked[:_AT_EACH_END], ranked[-_AT_EACH_END:]],
        along=lambda score: np.interp(score, extent, (0, 1)),
        doubtful=_doubtful(trust),
        verdicts=None if found.annotators is None else _verdicts(found.annotators, trust),
        targets=[] if found.separation is None else _targets(found.separation, len(counted)),
        charts=_charts(found),
    )


def _doubtful(trust: pd.DataFrame) -> list[dict]:
    """The votes most likely to be wrong, with the tally of each pair. An item is shown once on a side.

    `p_wrong` can round to 1 for thousands of votes, and then the margin decides.
    """
    tally = trust[~trust["tie"]].value_counts(["winner", "loser"])
    votes = trust[trust["p_wrong"] > 0.5].sort_values(["p_wrong", "margin"], ascending=[False, True])
    shown = votes.drop_duplicates("winner").drop_duplicates("loser").head(_DOUBTFUL).to_dict("records")
    for vote in shown:
        vote["alike"] = tally[vote["winner"], vote["loser"]]
        vote["against"] = tally.get((vote["loser"], vote["winner"]), 0)
    return shown


def _targets(separation: float, votes: int) -> list[tuple[float, int]]:
    """The next two separations to aim at, each with the further votes that it needs, to two digits."""
    higher = [target for target in _TARGETS if target >= separation + 0.005 and separation > 0.1][:2]
    return [(target, int(float(f"{more_votes_needed(separation, votes, target):.2g}"))) for target in higher]


def _verdicts(annotators: pd.DataFrame, trust: pd.DataFrame) -> dict[str, int]:
    """With few votes an interval is the crowd's, so a verdict also needs votes that no coin would give."""
    decided = trust[~trust["tie"] & (trust["margin"] != 0)]
    tally = (decided["margin"] > 0).groupby(decided["annotator"]).agg(["sum", "size"])
    agreeing, cast = tally.reindex(annotators.index, fill_value=0).to_numpy(int).T
    better = (annotators["low"] > 0.5) & (stats.binom.sf(agreeing - 1, cast, 0.5) < _BY_CHANCE)
    worse = (annotators["high"] < 0.5) & (stats.binom.cdf(agreeing, cast, 0.5) < _BY_CHANCE)
    return {"better": int(better.sum()), "worse": int(worse.sum())}


def _charts(found: Ranking) -> dict[str, str]:
    labels = {}
    if found.choices:
        labels = {"xlabel": "Share of an answer's pairs that are wrong", "ylabel": "Answers"}
    observed, replicated, margin, _ = found.check
    charts = {
        "p_wrong": chart(lambda ax: plot_p_wrong(found.trust["p_wrong"], ax=ax).set(**labels)),
        "check": chart(lambda ax: plot_predictive_check(observed, replicated, margin, ax)),
    }
    if len(found.scores) > _ALL_LISTED:
        charts["ranking"] = chart(lambda ax: plot_ranking(found.scores, None, ax))
    if (annotators := found.annotators) is not None:
        height = 1.2 + 0.18 * len(annotators) if len(annotators) <= MOST_NAMES else 3.8  # room for each name
        charts["annotators"] = chart(lambda ax: plot_annotators(annotators, ax), height=height)
    if (s_draws := found.s_draws) is not None:
        charts["trust"] = chart(lambda ax: plot_trust(s_draws, ax))
    return charts
