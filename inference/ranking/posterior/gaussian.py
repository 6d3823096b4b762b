"""A Gaussian posterior of the scores. Its answers integrate the trust component's curve over each margin."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor
from torch.distributions import Distribution, biject_to

from unbraid.data.errors import InputError
from unbraid.guides.scores import ScoreGuide
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.particles import Particles
from unbraid.inference.ranking.posterior.posterior import Arrays, Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.quadrature import gaussian_points
from unbraid.inference.ranking.trust import integration, summaries
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.inference.types import Batch
from unbraid.models import ScoreModel
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import N_OUTCOMES, SECOND_WON, TIE, contradicts, opposite, outcome

UNANSWERABLE = (
    "The trust component cannot be asked for a vote's probability. It must observe the votes in a plate of "
    "the size margin.shape[-1], take margins with a leading axis, have no discrete latent outside that "
    "plate, and no continuous one whose prior reads the margin."
)

_GAUSSIAN = ("weights_mean", "weights_root", "mean", "slope", "own_root")
_VOTES_AT_ONCE = 2048
_MANY_VOTES = 500  # of an annotator, among which a single one no longer counts


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GaussianPosterior(Posterior):
    """The posterior that expectation propagation finds. The annotators' latents are known by their draws.

    Attributes:
        weights_mean, weights_root, mean, slope, own_root: The Gaussian, as `ScoreGuide` takes it.
        cavity: The mean and deviation of each winner's lead given all other votes, if they are known.
        out_of_fold: If `h` has seen the votes, the same from features that have not.
    """

    engine = "ep"
    saved: ClassVar[tuple[str, ...]] = (*_GAUSSIAN, "cavity", "out_of_fold")

    weights_mean: np.ndarray
    weights_root: np.ndarray
    mean: np.ndarray
    slope: np.ndarray
    own_root: np.ndarray
    cavity: np.ndarray | None = None
    out_of_fold: np.ndarray | None = None

    @classmethod
    def independent(cls, mean: np.ndarray, std: np.ndarray, **fields: Any) -> Self:
        """Scores that each stand alone, with no features and no draws. `fields` are the other attributes."""
        no_columns = np.zeros((len(mean), 0), np.float32)
        return cls(
            draws={},
            h=no_columns,
            eigenvalues=np.zeros(0),
            weights_mean=np.zeros(0, np.float32),
            weights_root=np.zeros((0, 0), np.float32),
            mean=mean,
            slope=no_columns,
            own_root=std,
            **fields,
        )

    # The story

    @property
    def memorised(self) -> bool:
        return self.out_of_fold is not None

    def batch(self) -> Batch:
        votes = self.data.stock().take(self.trained)
        return {"h": self.tensor(self.h), "annotator": None} | votes.tensors(self.device)

    @cached_property
    def guide(self) -> Callable[..., object]:
        """The posterior as a Pyro guide. Each shared latent gets the Gaussian that fits its draws."""
        shared = {}
        for name, values in self.shared_draws(np.arange(self.n_draws)).items():
            onto_support = biject_to(self.shared_sites[name]["fn"].support)
            free = onto_support.inv(values)
            normal = dist.Normal(free.mean(0), free.std(0)).to_event(free.dim() - 2)
            shared[name] = dist.TransformedDistribution(normal, [onto_support])
        own = self._own_guide() if self.vote_sites else None
        gaussian = {name: self.tensor(getattr(self, name)) for name in _GAUSSIAN}
        return ScoreGuide(**gaussian, shared=shared, own=own)

    def _own_guide(self) -> Callable[[], None]:
        rows = np.flatnonzero(self.trained)
        with self.reading():
            particles = self.particles(rows, jitter=True)
            wins = replace(self.bound(rows), vote=self.tensor(np.ones(len(rows))), given=self.shared)
            sites = wins.sites(wins.vote[None])
            return partial(particles.sample, {name: sites[name] for name in wins.latents().own})

    def prior(self, name: str, items: np.ndarray, drawn: Latents) -> Distribution:
        """The prior of "weights", of "effect", or of "u" for these `items`, given the weights in `drawn`."""
        assert isinstance(self.model, ScoreModel)
        if name == "effect":
            return self.model.prior_effect()
        prior = self.model.prior
        if name == "weights":
            return prior()[0]
        h = self.tensor(self.h[items])
        explained = drawn["weights"] @ h.T if "weights" in drawn else h.new_zeros(len(h))
        return prior.residuals(h, explained, prior.log_spread.exp(), self.tensor(items))

    # Scores

    @cached_property
    def raw(self) -> Scores:
        mean = self.mean.astype(float)
        loadings = self.slope @ self.weights_root
        items = np.arange(len(mean))
        if self.own_root.ndim == 1:
            return Scores(mean, loadings, self.own_root.astype(float), items)
        root = np.pad(self.own_root, ((0, 1), (0, 0)))
        return Scores(mean, loadings, np.zeros(len(mean)), items, root=root)

    def coefficients(self, name: str) -> Scores | None:
        n_weights = self.h.shape[1]
        rows = slice(n_weights) if name == "weights" else slice(n_weights, None)
        mean = self.weights_mean[rows].astype(float)
        if not len(mean):
            return None
        return Scores(mean, self.weights_root[rows], np.zeros(len(mean)), np.full(len(mean), -1))

    def new_scores(self, h: np.ndarray, further: np.ndarray, columns: Arrays) -> Scores:
        weights = self.coefficients("weights")
        assert weights and isinstance(self.model, ScoreModel)
        own = np.sqrt(self.model.prior()[1].item() ** 2 + further)
        return Scores(h @ weights.mean, h.astype(np.float32) @ weights.loadings, own, np.full(len(h), -1))

    # New votes

    def chances(self, scores: Scores, votes: Observations, careful: bool = False) -> np.ndarray:
        shared = self.trust.careful(self.shared) if careful else self.shared
        return self._integrated_chances(*self.margins(scores, votes), votes.annotator, shared)

    def code_chances(self, bound: BoundTrust, margin: Tensor, tie_rate: Tensor | float) -> Tensor:
        """`(codes, rows, votes)` probabilities of each value of `vote`, at known margins."""
        if not self.can_answer:
            raise InputError(UNANSWERABLE)
        found = margin.new_zeros(N_OUTCOMES * self.trust.n_grades, *margin.shape)
        for code in self.codes:
            turn = not self.sided and outcome(code) == SECOND_WON  # such a story is told the winner first
            vote = torch.full_like(margin[0], opposite(code) if turn else code)
            found[code] = integration.chance(replace(bound, vote=vote), -margin if turn else margin)
        if not self.ties:
            found *= 1 - tie_rate
            found[TIE] = tie_rate
        return found

    def _integrated_chances(
        self, mean: np.ndarray, std: np.ndarray, who: np.ndarray | None, shared: Latents
    ) -> np.ndarray:
        """`(votes, codes)` probabilities for Gaussian margins. An annotator of -1 is one of the panel."""
        fitted = self.data.annotator
        if who is None:
            who = np.full(len(mean), -1)
        panel = np.zeros(1, int) if fitted is None else fitted[self.panel]
        found = np.empty((len(mean), N_OUTCOMES * self.trust.n_grades))
        with self.reading():
            for rows in chunks(np.arange(len(mean))):
                centre = self.tensor(mean[rows])
                width = self.tensor(std[rows])
                z, weight = gaussian_points(centre, width, 12)
                unknown = who[rows] < 0
                members, counts = np.unique(panel if unknown.any() else panel[:1], return_counts=True)
                each = []
                for member in members:
                    judges = None if fitted is None else self.tensor(np.where(unknown, member, who[rows]))
                    bound = BoundTrust(self.trust, torch.ones_like(centre), judges, shared)
                    at_points = self.code_chances(bound, centre + width * z, self.tie_rate)
                    each.append((weight * at_points).sum(1).T.cpu().numpy())
                found[rows] = np.average(each, axis=0, weights=counts)
        return found / found.sum(1, keepdims=True)

    # Fitted votes

    def cavities(self) -> np.ndarray:
        """The mean and deviation of each winner's lead, given the other votes alone. NaN where not known."""
        if self.out_of_fold is not None:
            return self.out_of_fold
        if self.cavity is not None:
            return self.cavity
        mean, std = self.margins(self.raw, self.data)
        return np.where(self.trained, np.nan, [self.data.sign * mean, std])

    def leave_one_out(self) -> np.ndarray:
        """The log probability of each fitted vote, given all the others. NaN for a self-comparison.

        A vote has shaped its annotator's latents too. The harmonic mean over their draws takes it out again.
        """
        data = self.data
        mean, std = self.cavities()

        def log_chance(rows: np.ndarray, shared: Latents) -> np.ndarray:
            votes = data.take(rows)
            found = self._integrated_chances(votes.sign * mean[rows], std[rows], votes.annotator, shared)
            return np.log(found[np.arange(len(rows)), votes.vote.astype(int)].clip(1e-30))

        found = np.full(len(data), np.nan)
        known = np.isfinite(mean) & (data.pairs[:, 0] != data.pairs[:, 1])
        found[known] = log_chance(np.flatnonzero(known), self.shared)
        if self.shared and data.annotator is not None:
            few = np.bincount(data.annotator)[data.annotator] < _MANY_VOTES
            rows = np.flatnonzero(known & self.trained & few)
            count = int(np.clip(2e5 / max(len(rows), 1), 8, 64))
            each = [log_chance(rows, self.shared_draws(np.array([number]))) for number in range(count)]
            found[rows] = np.log(count) - special.logsumexp(-np.array(each), 0)
        return found

    def trust_columns(self, rows: np.ndarray) -> pd.DataFrame:
        if not len(rows):
            return pd.DataFrame({"p_wrong": np.zeros(0)})
        tables = []
        with self.reading():
            for part in chunks(rows):
                columns = {"p_wrong": self.p_wrong(part)}
                if self.can_answer:
                    columns |= self.own_columns(part)
                tables.append(
                    pd.DataFrame({k: v.cpu().numpy() for k, v in columns.items()}, part, dtype=float)
                )
        return pd.concat(tables)

    # As many fitted votes as fit in memory at once. Use these while `reading`.

    def p_wrong(self, rows: np.ndarray) -> Tensor:
        """The probability that each vote contradicts the true order, by Bayes's rule."""
        bound = self.bound(rows).at(self.shared)
        margin, weight = self._points(rows, 6)
        joint = weight * integration.chance(bound, margin).clamp(min=1e-30)
        return (joint * contradicts(bound.vote, margin)).sum(0) / joint.sum(0)

    def own_columns(self, rows: np.ndarray) -> dict[str, Tensor]:
        """The trust component's own columns."""
        if not self.vote_sites:
            return {}
        particles = self.particles(rows, jitter=False)
        bound = self.bound(rows).at(self.shared)
        if "w_factor" in self.shared:  # the doubt about an annotator's mean belongs in the interval of s
            bound = bound.at({"w_factor": self.shared_draws(np.arange(summaries.DRAWS))["w_factor"]})
        return summaries.columns(bound, particles.draw(summaries.DRAWS), (particles.values, particles.wrong))

    def vote_latents(self, rows: np.ndarray) -> Callable[[int], Latents]:
        """What gives any number of random draws of the votes' own latents."""
        return partial(self.particles(rows, jitter=True).draw, jitter=True)

    def particles(self, rows: np.ndarray, jitter: bool) -> Particles:
        """The posterior of the votes' own latents."""
        return Particles.of(self.bound(rows).at(self.shared), *self._points(rows, 3), jitter)

    def _points(self, rows: np.ndarray, per_side: int) -> tuple[Tensor, Tensor]:
        """Points for each vote's margin given the other votes, and their weights."""
        votes = self.data.take(rows)
        if self.cavity is None:  # the margins given all votes must do
            mean, std = self.tensor(np.array(self.margins(self.raw, votes), np.float32))
        else:
            lead, std = self.tensor(self.cavity[:, rows])
            mean = lead * self.tensor(votes.sign)
        z, weight = gaussian_points(mean, std, per_side)
        return mean + std * z, weight


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """`rows`, a few thousand at a time."""
    return (rows[start : start + _VOTES_AT_ONCE] for start in range(0, len(rows), _VOTES_AT_ONCE))
