"""A user's own `ROVAEModel`, run as one joint density of all scores and votes. It is not in the paper.

Eq. 6 is a weighted mean over batches, made for training networks. Here the same story is told once, for
the whole study and without weights. The features take the place of `x`: like the decoder, they see the
standardised scores, so the level, the scale and the shape of the scores are left to the story's own prior.
"""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.inference.discrete import DiscreteLatents
from unbraid.inference.obs_mask import ProperObsMask
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.trust.collapsed import observe_collapsed
from unbraid.inference.ranking.trust.integration import COARSE, FINE
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models import ParameterPrior
from unbraid.models.rovae.model import no_observation
from unbraid.models.rovae.scores import ScorePrior
from unbraid.models.rovae.trust_component import Trust, as_trust
from unbraid.models.rovae.vote_columns import columns_for
from unbraid.models.rovae.votes import CountOnce, weighted

#: What a story's site "u" is called where it does not hold the scores.
RAW_U = "u_raw"
_SCORES = "the scores"
#: The keywords of the joint density that the story itself does not get.
_OF_JOINT = ("score_features", "vote_covariates", "vote_weight", "vote_probability")


class Run(NamedTuple):
    """One run of a story: its sites by name, and what its `latents` returned, if it called that."""

    sites: dict
    latents: dict[str, Tensor]


class JointModel(nn.Module):
    """The story `story`, with the evidence of the features and the effects of covariates.

    Its keywords are `score_features`, `pairs`, `vote`, `annotator` and the story's own columns, and
    optionally `vote_covariates`, `vote_weight` and `vote_probability`, each with a row for each vote.
    Its site "u" always holds the scores. `outline` sets the attributes below.

    Attributes:
        computes_scores: Whether `latents` returns other scores than a draw of the site "u". They are then
            the deterministic site "u", and a latent of that name in the story is called "u_raw".
        idle: Latents that no vote depends on, such as `v`. They are left out.
        shared: The trust component's latents outside the plate of the votes.
        integrate: Whether each vote's own latents can be integrated out.
        discrete: The discrete latents that remain after that, if any.
        latents: The latents that matter, without those that the trust component enumerates.
        levels: For each site, "item" or "vote" if each has its own, and else "shared".
        returned: For each site whose draw `latents` returns as it is, the name that it has there.
        constants: Further keywords of the story, such as `alpha_d`.
    """

    def __init__(self, story: nn.Module, prior: ScorePrior, effect_scales: Sequence[float] = ()) -> None:
        super().__init__()
        self.story: Any = story
        self.prior = prior
        self.prior_effect = ParameterPrior([0.0] * len(effect_scales), list(effect_scales))
        self.computes_scores = False
        self.idle: Collection[str] = ()
        self.shared: Sequence[str] = ()
        self.integrate = False
        self.discrete: DiscreteLatents | None = None
        self.latents: Collection[str] = ()
        self.levels: dict[str, str] = {}
        self.returned: dict[str, str] = {}
        self.constants: dict[str, float] = {}

    @property
    def trust(self) -> Trust:
        """The story's trust component."""
        return as_trust(self.story.trust)

    def forward(self, collapsed: bool = False, **batch: Any) -> None:
        """The joint density. `collapsed` leaves only the latents that a sampler must draw."""
        density = partial(self.density, batch, collapsed and self.integrate)
        if collapsed and self.discrete is not None:
            self.discrete.sum_out(density)
        else:
            density()

    def density(self, batch: dict, integrate: bool) -> None:
        """Tell the story, and observe the features. `integrate` integrates each vote's own latents out."""
        weight = batch.get("vote_weight")
        probability = batch.get("vote_probability")

        def as_written(*arguments: Tensor, **columns: Tensor) -> None:
            with weighted(weight):
                self.story.trust(*arguments, **columns)

        def collapsed(
            margin: Tensor, vote: Tensor, annotator: Tensor | None, alpha: float, **more: Tensor
        ) -> None:
            bound = BoundTrust(self.trust, vote, annotator, columns=columns_for(self.trust, more))
            observe_collapsed(bound, margin, weight, probability, COARSE if integrate else FINE, alpha)

        collapses = batch.get("vote") is not None and (integrate or probability is not None)
        sites = self.run(batch, trust=collapsed if collapses else as_written).sites
        h = batch["score_features"]
        if h.shape[1]:
            pyro.factor("features", self.prior.log_marginal(standardised(sites["u"]["value"]), h))

    def run(self, batch: dict, /, **parts: Callable) -> Run:
        """Run a shallow copy of the story on the keywords `batch`, with `parts` in the place of its own."""
        story = copy.copy(self.story)
        own_latents = story.latents
        own_trust = parts.get("trust", story.trust)
        returned: dict[str, Tensor] = {}
        told: dict = {"vote": None} | {k: v for k, v in batch.items() if k not in _OF_JOINT and v is not None}
        pairs = shown = batch["pairs"]
        choices = told["vote"] is not None and batch["vote"].dim() == 2
        if choices:  # each item shown meets the first
            pairs = told["pairs"] = torch.stack([shown.T, shown[:, 0].expand_as(shown.T)], -1).flatten(0, 1)

        def latents(*arguments: Tensor, **context: Tensor) -> dict[str, Tensor]:
            returned.update(own_latents(*arguments, **context))
            if self.computes_scores:
                returned["u"] = pyro.deterministic(_SCORES, returned["u"], event_dim=0)
            return dict(returned)

        def trust(margin: Tensor, *rest: Tensor, **more: Tensor) -> None:
            if (covariates := batch.get("vote_covariates")) is not None:
                margin = margin + covariates @ pyro.sample("effect", self.prior_effect().to_event(1))
            if choices:
                margin = margin.view(shown.T.shape).T
            own_trust(margin, *rest, **more)

        stand_ins = {"latents": latents, "trust": StandIn(trust, story.trust), "observation": no_observation}
        vars(story).update(parts | stand_ins)
        share = torch.ones(len(batch["score_features"]), device=pairs.device)
        weights = {"alpha": float(len(pairs)), "beta": 1.0, "beta_w": float(len(pairs))}
        with (
            CountOnce(self.shared),
            poutine.block(hide=["x", *self.idle]),
            poutine.trace() as tracer,
            ProperObsMask(),
            _NameScores(self.computes_scores),
        ):
            story.forward(x=None, share=share, **told, **weights, **self.constants)
        return Run(tracer.trace.nodes, returned)


def batch_of(votes: Observations, device: torch.device) -> dict[str, Tensor]:
    """`votes` as the keywords of a `JointModel` without features."""
    return {"score_features": torch.zeros(votes.n_items, 0, device=device)} | votes.tensors(device)


def standardised(u: Tensor) -> Tensor:
    """Scores with a mean of 0 and a mean square of 1."""
    centred = u - u.mean(-1, keepdim=True)
    return centred / centred.square().mean(-1, keepdim=True).sqrt()


def skip(*arguments: object, **more: object) -> None:
    """In the place of a trust component, where only the prior is wanted."""


@dataclass
class StandIn:
    """Is called in the place of a part, and has that part's attributes."""

    call: Callable
    part: object

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.call(*args, **kwargs)

    @property
    def __wrapped__(self) -> object:
        """Where `inspect` finds the part's signature."""
        return self.part

    def __getattr__(self, name: str) -> object:
        return getattr(self.part, name)


class _NameScores(poutine.messenger.Messenger):
    """A handler that gives the name "u" to scores that are computed."""

    def __init__(self, computed: bool) -> None:
        super().__init__()
        self.computed = computed

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] == _SCORES:
            msg["name"] = "u"
        elif msg["name"] == "u" and self.computed:
            msg["name"] = RAW_U
            msg["written"] = "u"
            if msg["infer"].get("_deterministic"):  # it only repeats what other sites hold
                msg["stop"] = True
