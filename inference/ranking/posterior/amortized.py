"""ROVAE's own amortized guide as the posterior, as in the paper and with `inference="svi"`."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.guides import ROVAEGuide
from unbraid.guides.rovae import FeaturelessGuide
from unbraid.guides.trust import infer_trust
from unbraid.inference.draws import mean_and_std, reading, sites
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.posterior import Arrays, Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.trust import summaries
from unbraid.inference.ranking.trust.integration import even_levels, quantiles
from unbraid.inference.ranking.trust.probing import has_spike
from unbraid.inference.ranking.trust.summaries import VoteLatents
from unbraid.inference.types import Batch
from unbraid.models.rovae.trust_component import Latents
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
        no_columns = np.zeros((len(mean), 0), np.float32)
        posterior = cls(
            model=model,
            data=data,
            trained=trained,
            device=device,
            draws={},
            h=no_columns,
            eigenvalues=np.zeros(0),
            ties=ties,
            sided=sided,
            weights_mean=np.zeros(0, np.float32),
            weights_root=np.zeros((0, 0), np.float32),
            mean=mean,
            slope=no_columns,
            own_root=std,
            encoder=guide,
            encoded=encoded,
        )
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

    def vote_columns(self, rows: np.ndarray) -> dict[str, Tensor]:
        pairs = self.data.take(rows).winner_first
        annotator = self.annotators_of(rows)
        lead, std = (torch.from_numpy(values).to(self.device) for values in self.raw.margins(pairs))
        if self.memorised:  # u is a network's guess at the true score
            wrong = summaries.p_wrong_after(self.trust, lead, std, self.tensor(pairs), annotator, self.shared)
        else:
            wrong = torch.special.ndtr(-lead / std)
        if not (self.can_answer and self.vote_sites):
            return {"p_wrong": wrong}
        if has_spike(self.trust):  # the guide sums the spike out, and so holds no belief about it
            return super().vote_columns(rows) | {"p_wrong": wrong}
        beliefs = self._beliefs(rows)

        def even_draws(n: int) -> Latents:
            levels = even_levels(n, torch.zeros((), device=self.device))
            return {name: quantiles(q, levels, order) for order, (name, q) in enumerate(beliefs.items())}

        own = summaries.columns(self.trust, VoteLatents(even_draws, beliefs), annotator, self.shared)
        return {"p_wrong": wrong} | own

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
        found = sites(infer_trust, self.encoder.trust_posterior, winner, loser, 1.0, self.annotators_of(rows))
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
