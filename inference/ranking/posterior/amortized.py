"""ROVAE's own amortized guide as the posterior, as in the paper and with `inference="svi"`."""

import copy
import math
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal

from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.guides import ROVAEGuide
from unbraid.guides.rovae import FeaturelessGuide
from unbraid.guides.trust import infer_trust
from unbraid.inference.draws import mean_and_std, reading, sites, steered
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.posterior import Arrays, Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.trust import summaries
from unbraid.inference.ranking.trust.integration import even_levels, quantiles
from unbraid.inference.ranking.trust.probing import has_spike, has_story
from unbraid.inference.types import Batch, Site
from unbraid.models import NoisyOrder, PairTrust
from unbraid.models.rovae.trust_component import Latents, per_vote
from unbraid.models.rovae.vote_columns import columns_for

_ITEMS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GuidePosterior(GaussianPosterior):
    """A Gaussian in which each score stands alone, with the guide's own belief about each vote's latents.

    Attributes:
        encoder: The guide.
        encoded: Its feature network's output for each fitted item.
    """

    engine = "svi"

    encoder: ROVAEGuide
    encoded: np.ndarray

    @classmethod
    def of(
        cls,
        model: nn.Module,
        guide: ROVAEGuide,
        encoded: np.ndarray,
        data: Observations,
        trained: np.ndarray,
        device: torch.device,
        ties: bool,
        sided: bool,
    ) -> Self:
        """What `guide` believes now. Training it further does not change the result.

        The copy shares the feature network and the decoder, which are large, and which no answer runs.
        """
        large = [guide.features, getattr(model, "decoder", None)]
        model, guide = copy.deepcopy((model, guide), {id(network): network for network in large})
        moments = []
        with reading(guide, device=device):
            for h in np.array_split(encoded, -(-len(encoded) // _ITEMS_AT_ONCE)):
                moments.append(torch.stack(mean_and_std(item_sites(guide, to_device(h, device))["u"]["fn"])))
        mean, std = torch.cat(moments, 1).cpu().numpy()
        fields = {
            "model": model,
            "data": data,
            "trained": trained,
            "device": device,
            "ties": ties,
            "sided": sided,
        }
        posterior = cls.independent(mean, std, encoder=guide, encoded=encoded, **fields)
        return replace(posterior, draws=posterior._draw_shared_latents())

    def _draw_shared_latents(self) -> Arrays:
        """Draws of the latents that belong to no single item or vote. Many annotators get fewer."""
        annotators = 1 if self.data.annotator is None else self.data.annotator.max() + 1
        count = int(np.clip(2e7 / annotators, 200, 2000))
        with self.reading():
            found = self._guide_sites(np.flatnonzero(self.trained)[:1])
            found = {name: found[name] for name in self.shared_sites if name in found}
            if supplied := getattr(self.encoder, "supplied", None):
                found |= sites(supplied.shared, self.tensor(np.zeros(1)))
            return {name: site["fn"].sample((1, count)).cpu().numpy() for name, site in found.items()}

    def arrays(self) -> Arrays:
        """None: the guide's weights hold this posterior."""
        return {}

    def reading(self, seed: int = 0) -> AbstractContextManager[None]:
        return reading(self.model, self.encoder, device=self.device, seed=seed)

    def batch(self) -> Batch:
        raise InputError("This posterior is guide_ itself. Use model_, guide_ and the estimator's batch().")

    @property
    def guide(self) -> Callable[..., object]:
        return self.encoder

    @cached_property
    def can_answer(self) -> bool:
        """A Gaussian's answers do not hand the votes' columns on to the trust component."""
        return not columns_for(self.trust, self.data.per_vote) and super().can_answer

    @property
    def memorised(self) -> bool:
        return not isinstance(self.encoder, FeaturelessGuide)

    def prior(self, name: str, items: np.ndarray, drawn: Latents) -> Distribution:
        return prior_sites(self.model, self, items)[name]["fn"]

    def identified(self, scores: Scores) -> Scores:
        """The scores as they are: independent ones share no doubt about their level."""
        return scores

    def p_wrong(self, rows: np.ndarray) -> Tensor:
        """The probability that each vote contradicts the true order.

        An encoder's score is only a guess at the true one. So with reliabilities, it gives a pair's order
        with some probability, and all votes on the pair update that.
        """
        winner_first = self.data.take(rows).winner_first
        lead, std = (torch.from_numpy(values).to(self.device) for values in self.raw.margins(winner_first))
        trust = self.trust
        noisy = has_story(trust, PairTrust) and isinstance(trust.order, NoisyOrder)
        if not (self.memorised and noisy and "reliability" in self.shared):
            return torch.special.ndtr(-lead / std)
        pairs = self.tensor(winner_first)
        pair = (pairs.amin(1) * (pairs.max() + 1) + pairs.amax(1)).unique(return_inverse=True)[1]
        direction = (pairs[:, 1] - pairs[:, 0]).sign()
        weight = direction * per_vote(self.bound(rows).annotator, self.shared["reliability"])[0].logit().to(
            lead
        )
        evidence = direction * torch.zeros_like(lead).index_add(0, pair, weight)[pair]
        # The log odds of E[logistic(sharpness * m)] for a Gaussian m, by MacKay's approximation.
        sharpness = float(trust.sharpness())  # type: ignore[operator]
        log_odds = sharpness * lead / (1 + math.pi / 8 * (sharpness * std) ** 2).sqrt()
        return torch.sigmoid(-log_odds - evidence)

    def own_columns(self, rows: np.ndarray) -> dict[str, Tensor]:
        if not self.vote_sites or has_spike(self.trust):  # the guide holds no belief about a spike
            return super().own_columns(rows)
        beliefs = self._beliefs(rows)
        stock = has_story(self.trust, PairTrust) and type(self.trust).variables is PairTrust.variables
        if stock and isinstance(beliefs.get("w"), Normal):
            return summaries.columns_of_square(beliefs["w"])
        levels = even_levels(summaries.DRAWS, torch.zeros((), device=self.device))
        own = {name: quantiles(q, levels, order) for order, (name, q) in enumerate(beliefs.items())}
        return summaries.columns(self.bound(rows).at(self.shared), own)

    def vote_latents(self, rows: np.ndarray) -> Callable[[int], Latents]:
        if has_spike(self.trust):
            return super().vote_latents(rows)
        beliefs = self._beliefs(rows)
        return lambda n: {name: q.sample((n,)) for name, q in beliefs.items()}

    def _beliefs(self, rows: np.ndarray) -> dict:
        """The guide's distribution for each of these votes' own latents."""
        found = self._guide_sites(rows)
        return {name: found[name]["fn"] for name in self.vote_sites}

    def _guide_sites(self, rows: np.ndarray) -> dict:
        winner, loser = self.tensor(self.encoded[self.data.take(rows).winner_first.T])
        found = sites(
            infer_trust, self.encoder.trust_posterior, winner, loser, 1.0, self.bound(rows).annotator
        )
        if supplied := getattr(self.encoder, "supplied", None):
            found |= sites(supplied.of_votes, self.tensor(self.encoded[self.data.pairs[rows]]))
        return found


def item_sites(guide: ROVAEGuide, h: Tensor) -> dict:
    """The guide's sites for the latents of items with the features `h`, supplied ones included."""
    found = sites(guide.latents, h)
    if supplied := getattr(guide, "supplied", None):
        found = {name: site for name, site in found.items() if name == "u" or name not in supplied.surplus}
        found |= sites(supplied.latents, h)
    return found


def prior_sites(model: nn.Module, posterior: Posterior, items: np.ndarray) -> dict:
    """The sites of `model.latents` for these of the posterior's fitted items."""
    columns = {"d": np.zeros(len(items), int)}
    columns |= {name: column[items] for name, column in posterior.data.per_item.items()}
    tensors = {name: posterior.tensor(column) for name, column in columns.items()}
    return sites(model.latents, **tensors)  # type: ignore[arg-type]


def prior_latents(
    model: nn.Module, posterior: GuidePosterior, names: Collection[str], u: Tensor, d: Tensor
) -> dict[str, Tensor]:
    """Run the story's `forward` on new items, each with the columns of a random fitted one.

    Args:
        model, posterior: The story, and the posterior from which its shared latents take one draw.
        names: The latents that the decoder sees.
        u, d: The new items' scores and domains.

    Returns:
        Those latents by name.
    """
    data = posterior.data
    columns = {name: posterior.tensor(column) for name, column in data.per_item.items() if name != "d"}
    if columns:
        donors = torch.randint(data.n_items, d.shape, device=d.device)
        columns = {name: column[donors] for name, column in columns.items()}
    if "d" in data.per_item:
        columns["d"] = d
    one_vote = {name: posterior.tensor(column[:1]) for name, column in data.per_vote.items()}
    one_vote["pairs"] = posterior.tensor(np.zeros((1, 2), int))
    shared = {name: posterior.tensor(draws[0, :1])[0] for name, draws in posterior.draws.items()}
    supplied = getattr(posterior.encoder, "supplied", None)
    returned = {name: name for name in names} | (supplied.returned if supplied else {})

    def run(n: int, until: str) -> dict[str, Site]:
        batch = {"x": None, "share": u.new_ones(n)} | one_vote | {k: v[:n] for k, v in columns.items()}
        known = shared | {"u": u[:n]}
        return steered(lambda: model(**batch), lambda site: known.get(site["name"]), until)

    with torch.random.fork_rng([u.device] if u.is_cuda else []):
        last = [name for name in run(1, "x") if name in returned][-1]
    sites = run(len(u), last)  # which ends before the decoder
    return {returned[name]: site["value"] for name, site in sites.items() if name in returned}
