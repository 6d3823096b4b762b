"""What a fitted ROVAE believes. Its tables, predictions, export and diagnostics all read one of these."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal

from unbraid.data.batches import to_device
from unbraid.data.votes.resolved import Votes
from unbraid.guides import ROVAEGuide, ScoreGuide
from unbraid.guides.trust import infer_trust
from unbraid.inference import draws
from unbraid.inference.quadrature import gaussian_points
from unbraid.inference.types import Batch
from unbraid.models import ROVAEModel
from unbraid.models.trust_base import Latents, Trust, VoteLatents, as_trust, even_levels, quantiles
from unbraid.rovae.ballots import arguments_of, usable
from unbraid.rovae.regression import Regression
from unbraid.rovae.scores import Scores
from unbraid.rovae.spec import ROVAESpec

_VOTES_AT_ONCE, _PARTICLES = 2048, 64

UNANSWERABLE = (
    "The trust component cannot be asked for a vote's probability. It must observe the votes in a plate of "
    "the size margin.shape[-1], take margins with a leading axis, have no discrete latent outside that "
    "plate, and no continuous one whose prior reads the margin."
)

#: What the networks say about some items, by name, with a row for each.
Readings = dict[str, np.ndarray]


@dataclass(frozen=True)
class Posterior:
    """The posterior that ROVAE's own amortized guide gives. Subclasses replace it with better ones.

    `vae` and `encoder` are the model and guide of Eq. 6, and `features` the encoder's output for each item.
    """

    vae: ROVAEModel
    encoder: ROVAEGuide
    spec: ROVAESpec
    features: np.ndarray
    votes: Votes
    held_out: np.ndarray
    device: torch.device

    @property
    def trust(self) -> Trust:
        return as_trust(self.vae.trust)

    @property
    def ties(self) -> bool:
        return self.spec.ties

    @property
    def trained(self) -> np.ndarray:
        """Which votes the posterior is conditioned on."""
        return usable(self.votes, self.ties) & ~self.held_out

    def reading(self, seed: int = 0) -> AbstractContextManager[None]:
        return draws.reading(self.vae, self.encoder, device=self.device, seed=seed)

    def tensors(self, rows: np.ndarray, sided: bool | None = None) -> tuple[Tensor, Tensor, Tensor | None]:
        """The pairs, votes and annotators of these votes, by default as the trust component takes them."""
        given = arguments_of(self.votes, rows, self.trust.sided if sided is None else sided)
        found = {name: to_device(array, self.device) for name, array in given.items()}
        return found["pairs"], found["vote"], found.get("annotator")

    def latent_sites(self) -> tuple[dict, dict]:
        """The trust component's shared sites, and those of each vote."""
        return self.trust.latent_sites(*self.tensors(np.flatnonzero(self.trained)[:1])[1:])

    @cached_property
    def can_answer(self) -> bool:
        return self.trust.can_answer(*self.tensors(np.flatnonzero(self.trained)[:1])[1:])

    # Items

    def item_sites(self, h: np.ndarray) -> dict:
        """The encoder's sites for items with the features `h`."""
        return draws.sites(self.encoder.latents, to_device(h, self.device))

    @cached_property
    def fitted(self) -> Scores:
        """The scores of the items of `fit`."""
        with self.reading():
            parts = np.array_split(self.features, -(-len(self.features) // 1024))
            found = [torch.stack(draws.mean_and_std(self.item_sites(h)["u"]["fn"])) for h in parts]
        mean, std = torch.cat(found, 1).cpu().numpy().astype(float)
        return Scores(mean, np.zeros((len(mean), 0), np.float32), std, np.arange(len(mean)))

    def scores(self, readings: Readings, ids: list[str]) -> Scores:
        """The scores of any items."""
        mean, std = readings["mean"].astype(float), readings["std"].astype(float)
        return Scores(mean, np.zeros((len(mean), 0), np.float32), std, np.full(len(mean), -1))

    # Annotators

    def _trust_sites(self, rows: np.ndarray) -> dict:
        pairs, _, annotator = self.tensors(rows)
        first, second = (to_device(self.features[side], self.device) for side in pairs.cpu().numpy().T)
        return draws.sites(infer_trust, self.encoder.trust_posterior, first, second, 1.0, annotator)

    def shared_draws(self, numbers: np.ndarray) -> Latents:
        """A draw of the trust component's shared latents for each of `numbers`. Call it while `reading`."""
        shared, found = self.latent_sites()[0], self._trust_sites(np.flatnonzero(self.trained)[:1])
        return {
            name: found[name]["fn"].sample((len(numbers),)).reshape(-1, *site["value"].shape[1:])
            for name, site in shared.items()
            if name in found
        }

    @cached_property
    def shared_sample(self) -> Latents:
        """Enough draws of the shared latents for their means and intervals."""
        with self.reading():
            count = int(np.clip(2e7 / len(self.votes.annotators or "1"), 200, 2000))
            return self.shared_draws(np.arange(count))

    @cached_property
    def shared(self) -> Latents:
        """The posterior means of the shared latents."""
        return {name: value.mean(0, keepdim=True) for name, value in self.shared_sample.items()}

    # Votes

    def own_latents(self, rows: np.ndarray, jitter: bool = False) -> VoteLatents:
        """The posterior of these votes' own latents. With `jitter` its draws are random, and else even."""
        found = self._trust_sites(rows)
        q = {name: found[name]["fn"] for name in self.latent_sites()[1]}

        def draw(n: int) -> Latents:
            if jitter:
                return {name: fn.sample((n,)) for name, fn in q.items()}
            levels = even_levels(n, torch.zeros((), device=self.device))
            return {name: quantiles(fn, levels, order) for order, (name, fn) in enumerate(q.items())}

        return VoteLatents(draw, q)

    def p_wrong(self, rows: np.ndarray) -> np.ndarray:
        """The probability that each of these decided votes contradicts the true order of its items."""
        pairs, _, annotator = self.tensors(rows, sided=False)
        margin, spread = (
            torch.from_numpy(a).to(self.device) for a in self.fitted.margins(self.votes.pairs[rows])
        )
        if not self.spec.shape:  # u is the true score, and no network's guess at it
            return torch.special.ndtr(-margin / spread).cpu().numpy()
        with self.reading():
            return self.trust.p_wrong_after(margin, spread, pairs, annotator, self.shared).cpu().numpy()

    def cavities(self) -> np.ndarray:
        """The mean and deviation of each vote's margin, given the other votes alone. NaN where unknown."""
        return np.where(self.trained, np.nan, self.fitted.margins(self.votes.pairs))

    def predictions(self) -> np.ndarray:
        """`cavities`, but from networks that have not seen the vote either."""
        return self.cavities()

    @property
    def allows_loo(self) -> bool:
        """Whether the votes have reached the posterior only through its likelihood, as `arviz.loo` needs."""
        return not self.spec.shape

    def prior_of_u(self, items: np.ndarray, weights: Tensor | None) -> Distribution:
        """The prior of these items' scores. Call it while `reading`."""
        d = torch.zeros(len(items), dtype=torch.long, device=self.device)
        return draws.sites(self.vae.latents, d=d)["u"]["fn"]

    def weights(self) -> tuple[Scores, Distribution] | None:
        """The posterior of the score head's weights, and their prior, if there is a head."""
        return None


@dataclass(frozen=True)
class ScorePosterior(Posterior):
    """The posterior of `ScoreModel`. `model(**batch())` is its joint density, for any of Pyro's inference."""

    regression: Regression

    @property
    def model(self) -> nn.Module:
        return self.regression.model

    @cached_property
    def guide(self) -> ScoreGuide:
        priors = {name: site["fn"] for name, site in self.latent_sites()[0].items()}
        return self.regression.guide(priors, self.device)

    def batch(self) -> Batch:
        """The keywords of `model` and `guide`."""
        pairs, vote, annotator = self.tensors(self.trained)
        head = self.regression.head
        h = np.zeros((len(self.features), 0)) if head is None else head.h
        return {"h": to_device(h, self.device), "pairs": pairs, "vote": vote, "annotator": annotator}

    @property
    def trust(self) -> Trust:
        return self.regression.model.trust

    @cached_property
    def fitted(self) -> Scores:
        return self.regression.scores()

    def weights(self) -> tuple[Scores, Distribution] | None:
        return (self.regression.weights(), self.regression.model.prior()[0]) if self.regression.head else None

    def scores(self, readings: Readings, ids: list[str]) -> Scores:
        """A row that is one of the fitted items gets that item's score, which has learned from its votes."""
        head, weights = self.regression.head, self.weights()
        assert head and weights
        known = head.recognise(readings["signature"], ids, self.votes.item_ids)
        new = np.flatnonzero(known < 0)
        h, discord = head.read(readings["scores"][new], readings["table"][new])
        found = self.regression.of_new(h, discord, weights[0])
        if len(new) == len(known):
            return found
        order = np.argsort(np.concatenate([new, np.flatnonzero(known >= 0)]))
        return found.joined(self.fitted.take(known[known >= 0])).take(order)

    def shared_draws(self, numbers: np.ndarray) -> Latents:
        return {name: q.sample((len(numbers),)) for name, q in self.guide.shared.items()}

    def cavities(self) -> np.ndarray:
        return self.regression.numbers["cavity"]

    def predictions(self) -> np.ndarray:
        return self.cavities() if self.allows_loo else self.regression.numbers["honest"]

    @property
    def allows_loo(self) -> bool:
        return not self.spec.shape or "honest" not in self.regression.numbers

    def points(self, rows: np.ndarray, per_side: int = 6) -> tuple[Tensor, Tensor]:
        """The belief about these votes' margins without each vote itself, as points and their weights."""
        mean, std = to_device(self.cavities()[:, rows], self.device)
        mean = torch.where(self.tensors(rows)[1] == 0, -mean, mean)
        z, weight = gaussian_points(mean, std, per_side)
        return mean + std * z, weight

    def p_wrong(self, rows: np.ndarray) -> np.ndarray:
        with self.reading():
            found = [
                self.trust.p_wrong(*self.points(p), *self.tensors(p)[1:], self.shared) for p in chunks(rows)
            ]
        return torch.cat(found).cpu().numpy().astype(float)

    def own_latents(self, rows: np.ndarray, jitter: bool = False) -> VoteLatents:
        """Particles from the prior, weighted by how well each explains its vote."""
        (margin, weight), (_, vote, annotator) = self.points(rows, 3), self.tensors(rows)
        levels = even_levels(_PARTICLES, margin)
        levels = levels + (0.99 * (torch.rand_like(margin[0]) - 0.5) / _PARTICLES if jitter else 0)
        particles = self.trust.particles(vote, annotator, self.shared, levels)
        chances = self.trust.given_particles(margin, vote, annotator, self.shared, particles)
        tie = vote == 2 if not self.trust.ties else torch.zeros_like(vote, dtype=torch.bool)
        cumulative = (torch.where(tie, 1, (weight * chances).sum(1)) + 1e-30).cumsum(0).T.contiguous()

        def draw(n: int) -> Latents:
            wanted = torch.rand(len(rows), n).to(margin) if jitter else even_levels(n, margin).T
            chosen = torch.searchsorted(cumulative, wanted * cumulative[:, -1:]).clamp(max=_PARTICLES - 1).T
            columns = torch.arange(len(rows), device=self.device)
            return {k: v.expand(-1, len(rows), *v.shape[2:])[chosen, columns] for k, v in particles.items()}

        return VoteLatents(draw, {})

    def prior_of_u(self, items: np.ndarray, weights: Tensor | None) -> Distribution:
        head, residual = self.regression.head, self.regression.model.prior()[1]
        explained = weights @ to_device(head.h[items], self.device).T if head and weights is not None else 0.0
        return Normal(explained, residual)


@dataclass(frozen=True)
class ChainPosterior(ScorePosterior):
    """Draws of NUTS, as `(chains, draws, ...)` arrays by site.

    A model of the user's own without features has no `regression`, and the chains are those of that model.
    """

    chains: dict[str, np.ndarray]

    def _flat(self, name: str) -> np.ndarray:
        return self.chains[name].reshape(-1, *self.chains[name].shape[2:])

    def _as_scores(self, name: str) -> Scores:
        values = self._flat(name)
        mean = values.mean(0, dtype=float)
        loadings = ((values - mean).T / np.sqrt(len(values))).astype(np.float32)
        return Scores(mean, loadings, np.zeros(len(mean)), np.arange(len(mean)), sampled=True)

    @property
    def trust(self) -> Trust:
        return self.regression.model.trust if self.spec.shape else as_trust(self.vae.trust)

    @cached_property
    def fitted(self) -> Scores:
        return self._as_scores("u")

    def weights(self) -> tuple[Scores, Distribution] | None:
        return (self._as_scores("weights"), self.regression.model.prior()[0]) if self.spec.shape else None

    def shared_draws(self, numbers: np.ndarray) -> Latents:
        chosen = numbers % self.chains["diverging"].size
        return {
            name: to_device(self._flat(name)[chosen], self.device).reshape(-1, *site["value"].shape[1:])
            for name, site in self.latent_sites()[0].items()
        }

    def points(self, rows: np.ndarray, per_side: int = 6) -> tuple[Tensor, Tensor]:
        """Draws, with weights that take each vote's own likelihood out again."""
        pairs, vote, annotator = self.tensors(rows)
        every = -(-self.chains["diverging"].size // (8 * per_side**2))
        u = to_device(self._flat("u")[::every], self.device)
        margin = u[:, pairs[:, 0]] - u[:, pairs[:, 1]]
        chance = self.trust.chance(margin, vote, annotator, self.shared).clamp(min=1e-30)
        return margin, torch.where(to_device(self.trained[rows], self.device), -chance.log(), 0).softmax(0)

    def cavities(self) -> np.ndarray:
        found = []
        with self.reading():
            for rows in chunks(np.arange(len(self.votes))):
                margin, weight = self.points(rows)
                mean = (weight * margin).sum(0)
                std = (weight * (margin - mean) ** 2).sum(0).sqrt().clamp(min=1e-6)
                found.append(torch.stack([torch.where(self.tensors(rows)[1] == 0, -mean, mean), std]))
        return torch.cat(found, 1).cpu().numpy()

    def prior_of_u(self, items: np.ndarray, weights: Tensor | None) -> Distribution:
        return (ScorePosterior if self.spec.shape else Posterior).prior_of_u(self, items, weights)


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """`rows`, a few thousand at a time."""
    return (rows[start : start + _VOTES_AT_ONCE] for start in range(0, len(rows), _VOTES_AT_ONCE))
