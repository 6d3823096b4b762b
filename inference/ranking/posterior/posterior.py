"""What a fitted ROVAE believes. Its tables, predictions, export and report all read one `Posterior`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.guides import FeaturelessGuide
from unbraid.inference.ranking.features.score_features import Readings
from unbraid.inference.ranking.observations import Observations, opposite
from unbraid.inference.ranking.posterior import by_draws, by_guide, by_quadrature
from unbraid.inference.ranking.posterior.gaussian_draws import GaussianDraws
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.posterior.state import PosteriorState, Variable
from unbraid.inference.ranking.posterior.story_draws import StoryDraws
from unbraid.inference.types import Batch


@dataclass(frozen=True)
class Posterior(PosteriorState):
    """A story and its posterior: `model(**batch())` is the joint density, and `guide` gives draws.

    A stock story is integrated over Gaussian margins. Any other is run once for each draw.
    """

    def batch(self) -> Batch:
        """The keywords of `model` and `guide`: the features, and the votes that the posterior has seen."""
        if self.engine == "svi":
            raise InputError(
                "This posterior is guide_ itself. Use model_, guide_ and the estimator's batch()."
            )
        votes = (self.data if self.joint else self.data.stock()).take(self.trained)
        name = "score_features" if self.joint else "h"
        return {name: self.tensor(self.numbers["h"]), "annotator": None} | votes.tensors(self.device)

    @cached_property
    def guide(self) -> Callable[..., object]:
        """The posterior as a Pyro guide, with each vote's own latents."""
        if self.engine == "svi" and self.encoder is not None:
            return self.encoder
        return partial(by_draws.guide, self) if self.joint else by_quadrature.guide(self)

    @property
    def amortized(self) -> bool:
        """Whether the scores are a network's, which has learned the votes by heart."""
        return self.engine == "svi" and not isinstance(self.encoder, FeaturelessGuide)

    @property
    def separation(self) -> float:
        """The share of the true scores' variance that the estimates explain, as the posterior expects it."""
        scores = self.raw.without_level(self.raw, rescale=self.trust.has_scale())
        return float(scores.mean.var() / (scores.mean.var() + np.mean(scores.std**2) + 1e-30))

    def effects(self) -> Scores | None:
        """The effects of the covariates, in the units in which the scores are shown."""
        effects = self.coefficients("effect")
        if effects is None or not (effects.sampled and self.trust.has_scale() and len(self.raw) > 2):
            return effects
        spread = self.flat("u").std(1, keepdims=True)
        return Scores.of_draws(self.flat("effect") * spread.mean() / spread)

    def scores(self, readings: Readings, ids: list[str], fitted_ids: list[str], columns: dict) -> Scores:
        """The raw scores of any items. One that was fitted keeps what it has learned from its votes."""
        weights = self.coefficients("weights")
        assert self.features and weights
        known = self.features.recognise(readings.signatures, ids, fitted_ids)
        new = np.flatnonzero(known < 0)
        if not len(new):
            return self.raw.take(known)
        h, further = self.features.read(Readings(*(values[new] for values in readings)), weights.mean)
        if self.joint:
            found = by_draws.new_scores(
                self, h, further, {name: values[new] for name, values in columns.items()}
            )
        else:
            own = np.sqrt(self.model.prior()[1].item() ** 2 + further)  # type: ignore[operator]
            loadings = h.astype(np.float32) @ weights.loadings
            found = Scores(h @ weights.mean, loadings, own, np.full(len(h), -1), weights.sampled)
        order = np.argsort(np.concatenate([new, np.flatnonzero(known >= 0)]))
        return found.joined(self.raw.take(known[known >= 0])).take(order)

    def chances(self, scores: Scores, votes: Observations, careful: bool = False) -> np.ndarray:
        """`(votes, codes)` probabilities of each value of `vote`, for new votes on the raw `scores`."""
        if self.joint:
            return by_draws.chances(self, scores, votes, careful)
        shared = self.trust.careful(self.shared) if careful else self.shared
        return by_quadrature.chances(self, *self.margins(scores, votes), votes.annotator, shared)

    def log_likelihood(self, scores: Scores, votes: Observations, graded: bool) -> np.ndarray:
        """The log probability of each new vote on the raw `scores`, and if `graded` of its grade."""
        if votes.choices:
            return by_draws.log_chance_of_choices(self, scores, votes)
        chances = self.chances(scores, votes)
        if not graded:
            chances = chances.reshape(len(votes), -1, 3).sum(1)
        rows = np.arange(len(votes))
        found = chances[rows, votes.vote.astype(int)]
        if "vote_probability" in votes.per_vote:
            share = votes.per_vote["vote_probability"]
            found = found**share * chances[rows, opposite(votes.vote).astype(int)] ** (1 - share)
        if not (self.data.tie & (self.trained | (not self.ties))).any():  # as if half a vote had been a tie
            found = np.where(votes.tie, np.maximum(found, 0.5 / max(len(self.data), 1)), found)
        return np.log(found.clip(1e-30))

    def leave_one_out(self) -> np.ndarray:
        """The log probability of each fitted vote, given all the others. NaN for a self-comparison."""
        rows = np.flatnonzero(self.data.pairs[:, 0] != self.data.pairs[:, 1])
        found = np.full(len(self.data), np.nan)
        found[rows] = (
            by_draws.leave_one_out(self, rows) if self.joint else by_quadrature.leave_one_out(self)[rows]
        )
        return found

    def cavities(self) -> np.ndarray:
        """The mean and deviation of each winner's lead, given the other votes alone."""
        if self.joint:
            return by_draws.cavities(self)
        return by_quadrature.cavities(self, out_of_fold=True)

    def trust_columns(self, rows: np.ndarray) -> pd.DataFrame:
        """`p_wrong` and the trust component's own columns, for the decided votes `rows`."""
        if not len(rows):
            return pd.DataFrame({"p_wrong": np.zeros(0)})
        if self.joint:
            return by_draws.trust_columns(self, rows)
        table = by_quadrature.own_columns(self, rows, self._own_latents)
        svi = self.engine == "svi"
        table.insert(
            0,
            "p_wrong",
            by_guide.p_wrong(self, rows, self.amortized) if svi else by_quadrature.p_wrong(self, rows),
        )
        return table

    def variables(
        self, items: np.ndarray, rows: np.ndarray, seed: int
    ) -> Callable[[np.ndarray, bool], Iterator[Variable]]:
        """What gives the draws of every variable, for these items and votes. Use it while `reading`."""
        if self.joint:
            return StoryDraws(self, items, rows, seed)
        return GaussianDraws(self, items, rows, self._own_latents, seed)

    @property
    def _own_latents(self) -> Callable:
        return by_guide.own_latents if self.engine == "svi" else by_quadrature.own_latents
