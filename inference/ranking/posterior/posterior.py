"""What every posterior of the scores holds and answers, whichever engine found it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from unbraid.data.batches import to_device
from unbraid.inference.draws import reading
from unbraid.inference.ranking.features.score_features import Readings, ScoreFeatures
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.trust.probing import BoundTrust, LatentSites, has_spike
from unbraid.inference.svi.checkpoints import snapshot
from unbraid.inference.types import Batch
from unbraid.models import Trust
from unbraid.models.rovae.trust_component import Latents, as_trust
from unbraid.models.rovae.vote_codes import N_OUTCOMES, opposite, possible_codes

Arrays = dict[str, np.ndarray]

_PANEL = 32  # annotators who stand in for an unknown one


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Posterior(ABC):
    """A story and its posterior: `model(**batch())` is the joint density, and `guide` gives draws.

    Every table, prediction and export of a fitted ROVAE reads one. A `GaussianPosterior` answers by
    integrating over Gaussian margins, and a `SampledPosterior` by running the story once for each draw.

    Attributes:
        model: The story.
        data: All votes, as the story takes them.
        trained: Which of them the posterior is conditioned on.
        draws: `(chains, draws, ...)` arrays by site, for the latents that are known by their draws.
        h, eigenvalues: What the scores are regressed on, and the variances of its principal components.
        features: How new items get their `h`, if items have features.
        centres: By path, the values of parameters before the fit. An undeclared prior stands there.
        ties: Whether the story has ties.
        sided: Whether the story gets left and right, and not winner and loser.
    """

    engine: ClassVar[str]
    saved: ClassVar[tuple[str, ...]]
    """The fields of a subclass that `arrays` holds."""

    model: nn.Module
    data: Observations
    trained: np.ndarray
    device: torch.device
    draws: Arrays
    h: np.ndarray
    eigenvalues: np.ndarray
    features: ScoreFeatures | None = None
    centres: Arrays = field(default_factory=dict)
    ties: bool = False
    sided: bool = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.data.n_items:,} scores, given {self.trained.sum():,} votes>"

    # What each kind of posterior works out in its own way

    @abstractmethod
    def batch(self) -> Batch:
        """The keywords of `model` and `guide`: the features, and the votes that the posterior has seen."""

    @property
    @abstractmethod
    def guide(self) -> Callable[..., object]:
        """The posterior as a Pyro guide, with each vote's own latents."""

    @property
    @abstractmethod
    def raw(self) -> Scores:
        """The fitted items' `u`, with the doubt about its level and scale."""

    @property
    @abstractmethod
    def memorised(self) -> bool:
        """Whether the scores rest on a network that has learned the same votes."""

    @abstractmethod
    def coefficients(self, name: str) -> Scores | None:
        """The "weights" of the features or each "effect" of a covariate, on the same noise as `raw`."""

    @abstractmethod
    def new_scores(self, h: np.ndarray, further: np.ndarray, columns: Arrays) -> Scores:
        """The raw scores of new items.

        Args:
            h, further: The items' features, and the variance that they have beyond the residual's.
            columns: Those of the story's columns by item that are known.
        """

    @abstractmethod
    def chances(self, scores: Scores, votes: Observations, careful: bool = False) -> np.ndarray:
        """`(votes, codes)` probabilities of each value of `vote`, for new votes on the raw `scores`."""

    @abstractmethod
    def leave_one_out(self) -> np.ndarray:
        """The log probability of each fitted vote, given all the others. NaN for a self-comparison."""

    @abstractmethod
    def cavities(self) -> np.ndarray:
        """The mean and deviation of each winner's lead, given the other votes alone."""

    @abstractmethod
    def trust_columns(self, rows: np.ndarray) -> pd.DataFrame:
        """`p_wrong` and the trust component's own columns, for the decided votes `rows`."""

    # The story

    @property
    def story(self) -> nn.Module:
        """The module that holds the trust component and the other learned parameters."""
        return self.model

    @property
    def trust(self) -> Trust:
        """The trust component, with the parameters and the prior that were used."""
        return as_trust(self.story.trust)  # type: ignore[arg-type]

    def arrays(self) -> Arrays:
        """Everything that the engine found, by name, as `restore` takes it."""
        sections: dict[str, dict] = {
            "story": {name: value for name, value in snapshot(self.story).items() if ".decoder." not in name},
            "numbers": {name: getattr(self, name) for name in (*self.saved, "eigenvalues")},
            "numbers.centre": self.centres,
            "draws": self.draws,
        }
        if self.features is None:
            sections["numbers"]["h"] = self.h
        else:
            sections["score_features"] = vars(self.features)
        return {
            f"{prefix}.{name}": np.asarray(value)
            for prefix, values in sections.items()
            for name, value in values.items()
            if value is not None
        }

    def reading(self, seed: int = 0) -> AbstractContextManager[None]:
        """A block in which the story runs repeatably and without gradients."""
        return reading(self.model, device=self.device, seed=seed)

    def tensor(self, array: np.ndarray) -> Tensor:
        """`array` on the story's device."""
        return to_device(array, self.device)

    def bound(self, rows: np.ndarray | slice) -> BoundTrust:
        """The trust component on the fitted votes `rows`."""
        return BoundTrust.of(self.trust, self.data.take(rows), self.device)

    @cached_property
    def can_answer(self) -> bool:
        """Whether the trust component can be asked about votes on its own."""
        return self.bound(slice(1)).can_answer()

    @property
    def can_predict(self) -> bool:
        """Whether `chances` can be given."""
        return self.can_answer

    @cached_property
    def _trust_sites(self) -> LatentSites:
        with self.reading():
            return self.bound(slice(1)).latents()

    @property
    def shared_sites(self) -> dict:
        """The trust component's latents that belong to no single vote, such as an annotator's."""
        return self._trust_sites.shared

    @property
    def vote_sites(self) -> dict:
        """The trust component's latents of which each vote has its own, such as `w`, and its spike."""
        if "w_raw" in self._trust_sites.own and (has_spike(self.trust) or self.data.choices):
            return self._trust_sites.own | {"looks": {}}
        return self._trust_sites.own

    # Draws

    @property
    def n_draws(self) -> int:
        """How many are stored. Without any, the one empty draw counts."""
        for values in self.draws.values():
            return values.shape[0] * values.shape[1]
        return 1

    def flat(self, name: str) -> np.ndarray:
        """A site's draws, one chain after the other."""
        return self.draws[name].reshape(self.n_draws, *self.draws[name].shape[2:])

    def shared_among(self, latents: Latents) -> Latents:
        """The trust component's shared ones among `latents`, in the shapes that its methods take."""
        return {
            name: latents[name].reshape(-1, *site["value"].shape[1:])
            for name, site in self.shared_sites.items()
            if name in latents
        }

    def shared_draws(self, numbers: np.ndarray) -> Latents:
        """These draws of the shared latents."""
        names = self.shared_sites.keys() & self.draws.keys()
        return self.shared_among(
            {name: self.tensor(self.flat(name)[numbers % self.n_draws]) for name in names}
        )

    @cached_property
    def shared(self) -> Latents:
        """The posterior means of the shared latents."""
        found = self.shared_draws(np.arange(self.n_draws))
        return {name: value.mean(0, keepdim=True) for name, value in found.items()}

    # Scores

    def identified(self, scores: Scores) -> Scores:
        """Raw scores as they are shown: without the doubt about the level and scale that all items share."""
        return scores.without_level(self.raw, rescale=self.trust.has_scale())

    @cached_property
    def fitted(self) -> Scores:
        """The scores of the items of `fit`, as they are shown."""
        return self.identified(self.raw)

    @property
    def separation(self) -> float:
        """The share of the true scores' variance that the estimates explain, as the posterior expects it."""
        scores = self.raw.without_level(self.raw, rescale=self.trust.has_scale())
        return float(scores.mean.var() / (scores.mean.var() + np.mean(scores.std**2) + 1e-30))

    def effects(self) -> Scores | None:
        """The effects of the covariates, in the units in which the scores are shown."""
        return self.coefficients("effect")

    def scores(self, readings: Readings, ids: list[str], fitted_ids: list[str], columns: Arrays) -> Scores:
        """The raw scores of any items. One that was fitted keeps what it has learned from its votes."""
        weights = self.coefficients("weights")
        assert self.features and weights
        known = self.features.recognise(readings.signatures, ids, fitted_ids)
        new = np.flatnonzero(known < 0)
        old = np.flatnonzero(known >= 0)
        if not len(new):
            return self.raw.take(known)
        h, further = self.features.read(Readings(*(values[new] for values in readings)), weights.mean)
        found = self.new_scores(h, further, {name: values[new] for name, values in columns.items()})
        return found.joined(self.raw.take(known[old])).take(np.argsort(np.concatenate([new, old])))

    def margins(self, scores: Scores, votes: Observations) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of the first item's lead in each vote, with what its covariates add."""
        return scores.margins(votes.pairs, votes.per_vote.get("vote_covariates"), self.coefficients("effect"))

    # Votes

    def log_likelihood(self, scores: Scores, votes: Observations, graded: bool) -> np.ndarray:
        """The log probability of each new vote on the raw `scores`, and if `graded` of its grade."""
        chances = self.chances(scores, votes)
        if not graded:
            chances = chances.reshape(len(votes), -1, N_OUTCOMES).sum(1)
        rows = np.arange(len(votes))
        found = chances[rows, votes.vote.astype(int)]
        if "vote_probability" in votes.per_vote:
            share = votes.per_vote["vote_probability"]
            found = found**share * chances[rows, opposite(votes.vote).astype(int)] ** (1 - share)
        if not (self.data.tie & (self.trained | (not self.ties))).any():  # as if half a vote had been a tie
            found = np.where(votes.tie, np.maximum(found, 0.5 / max(len(self.data), 1)), found)
        return np.log(found.clip(1e-30))

    @property
    def codes(self) -> list[int]:
        """The values of `vote` that the story has."""
        return possible_codes(self.trust.n_grades, self.ties)

    @cached_property
    def panel(self) -> np.ndarray:
        """Rows of fitted votes whose annotators stand in for an unknown one, by their share of the votes.

        If the story has reliabilities, they go from the least reliable to the most.
        """
        middles = ((np.arange(_PANEL) + 0.5) * len(self.data) / _PANEL).astype(int)
        who = self.data.annotator
        if who is None:
            return middles
        if "reliability" in self.draws:
            reliability = self.flat("reliability").mean(0).ravel()
            if len(reliability) > who.max():
                return np.argsort(reliability[who], kind="stable")[middles]
        return np.argsort(who, kind="stable")[middles]

    @cached_property
    def tie_counts(self) -> tuple[int, int]:
        """How many votes were ties, and how many not. A story without ties has them come at random."""
        distinct = self.data.pairs[:, 0] != self.data.pairs[:, 1]
        return int((self.data.tie & distinct).sum()), int((self.trained & ~self.data.tie).sum())

    @property
    def tie_rate(self) -> float:
        """The share of ties."""
        if self.data.choices or not self.data.tie.any():
            return 0.0
        ties, others = self.tie_counts
        return max(ties, 0.5) / max(ties + others, 1)
