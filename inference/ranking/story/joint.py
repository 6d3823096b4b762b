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
from unbraid.inference.ranking.trust.collapsed import observe_votes
from unbraid.inference.ranking.trust.columns import with_columns
from unbraid.models import ParameterPrior
from unbraid.models.rovae.model import no_observation
from unbraid.models.rovae.scores import ScorePrior
from unbraid.models.rovae.trust_component import Trust, as_trust
from unbraid.models.rovae.votes import CountOnce

#: What a story's site "u" is called where it does not hold the scores.
RAW_U = "u_raw"
_SCORES = "the scores"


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
        self.shared: Collection[str] = ()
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
        density = partial(self.density, collapsed and self.integrate, **batch)
        if collapsed and self.discrete is not None:
            self.discrete.sum_out(density)
        else:
            density()

    def density(
        self,
        integrate: bool,
        /,
        score_features: Tensor,
        vote_weight: Tensor | None = None,
        vote_probability: Tensor | None = None,
        **batch: Any,
    ) -> None:
        """Tell the story, and observe the features. `integrate` integrates each vote's own latents out."""

        def observe(margin: Tensor, vote: Tensor | None, *rest: Tensor, **more: Tensor) -> None:
            columns = {name: column for name, column in more.items() if column is batch.get(name)}
            if len(columns) < len(more) or len(rest) != 2:  # a story may call its component in its own way
                self.story.trust(margin, vote, *rest, **more)
                return
            trust, annotator = with_columns(self.trust, rest[0], columns)
            observe_votes(trust, margin, vote, annotator, vote_weight, vote_probability, integrate, rest[1])

        sites = self.tell(observe, len(score_features), **batch)
        if score_features.shape[1]:
            scores = standardised(sites["u"]["value"])
            pyro.factor("features", self.prior.log_marginal(scores, score_features))

    def tell(self, trust: Callable[..., None], n_items: int, /, **batch: Any) -> dict:
        """Run the story with `trust` in the place of its trust component, and return its sites by name."""
        return self.run(n_items, {"trust": trust}, **batch).sites

    def item_latents(self, n_items: int, /, **batch: Any) -> dict[str, Tensor]:
        """Run the story, and return the latents from which it would make the items."""
        found: dict[str, Tensor] = {}
        self.run(n_items, {"trust": skip, "observe": lambda z, x: found.update(z)}, **batch)
        return found

    def run(
        self,
        n_items: int,
        parts: dict[str, Callable],
        /,
        pairs: Tensor,
        vote: Tensor | None = None,
        annotator: Tensor | None = None,
        vote_covariates: Tensor | None = None,
        **columns: Tensor,
    ) -> Run:
        """Run a shallow copy of the story that has `parts`, "trust" among them, in the place of its own."""
        story = copy.copy(self.story)
        own_latents = story.latents
        returned: dict[str, Tensor] = {}
        shown = pairs.shape
        choices = vote is not None and vote.dim() == 2
        if choices:  # each item shown meets the first
            pairs = torch.stack([pairs.T, pairs[:, 0].expand_as(pairs.T)], -1).flatten(0, 1)

        def latents(*arguments: Tensor, **context: Tensor) -> dict[str, Tensor]:
            returned.update(own_latents(*arguments, **context))
            if self.computes_scores:
                returned["u"] = pyro.deterministic(_SCORES, returned["u"], event_dim=0)
            return dict(returned)

        def trust(margin: Tensor, *rest: Tensor, **more: Tensor) -> None:
            if vote_covariates is not None:
                margin = margin + vote_covariates @ pyro.sample("effect", self.prior_effect().to_event(1))
            if choices:
                margin = margin.view(shown[::-1]).T
            parts["trust"](margin, *rest, **more)

        stand_ins = {"latents": latents, "trust": StandIn(trust, story.trust), "observation": no_observation}
        vars(story).update(parts | stand_ins)
        batch = {"x": None, "share": torch.ones(n_items, device=pairs.device), "pairs": pairs, "vote": vote}
        if annotator is not None:
            batch["annotator"] = annotator
        weights = {"alpha": float(len(pairs)), "beta": 1.0, "beta_w": float(len(pairs))}
        with (
            CountOnce(self.shared),
            poutine.block(hide=["x", *self.idle]),
            poutine.trace() as tracer,
            ProperObsMask(),
            _NameScores(self.computes_scores),
        ):
            story.forward(**batch, **weights, **self.constants, **columns)
        return Run(tracer.trace.nodes, returned)


def for_story(batch: dict) -> dict:
    """Those of a joint density's keywords that `tell` takes."""
    others = ("score_features", "vote_weight", "vote_probability")
    return {name: value for name, value in batch.items() if name not in others}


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
