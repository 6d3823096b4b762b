"""A user's own `ROVAEModel`, run as one joint density of all scores and votes. It is not in the paper.

Eq. 6 is a weighted mean over batches, made for training networks. Here the same story is told once, for
the whole study and without weights. The features take the place of `x`: like the decoder, they see the
standardised scores, so the level, the scale and the shape of the scores are left to the story's own prior.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.models.rovae.parameters import ParameterPrior
from unbraid.models.rovae.scores import ScorePrior
from unbraid.models.rovae.trust_base import Trust, as_trust
from unbraid.models.rovae.votes import CountOnce, observe_votes
from unbraid.networks.assembly import Assembly


class JointModel(nn.Module):
    """The story `story`, with the evidence of the features and the effects of covariates.

    Its keywords are `score_features`, `pairs`, `vote`, `annotator` and the story's own columns, and
    optionally `vote_covariates`, `vote_weight` and `vote_probability`, each with a row for each vote.

    Attributes:
        idle: Latents that no vote depends on, such as `v`. They are left out.
        shared: The trust component's latents outside the plate of the votes.
        integrate: Whether each vote's own latents can be integrated out.
        latents: The latents that matter and are not summed out.
        levels: For each site, "item" or "vote" if each has its own, and else "shared".
        constants: Further keywords of the story, such as `alpha_d`.
    """

    def __init__(self, story: Assembly, prior: ScorePrior, effect_scales: Sequence[float] = ()) -> None:
        super().__init__()
        self.story = story
        self.prior = prior
        self.prior_effect = ParameterPrior([0.0] * len(effect_scales), list(effect_scales))
        self.idle: Collection[str] = ()
        self.shared: Collection[str] = ()
        self.integrate = False
        self.latents: Collection[str] = ()
        self.levels: dict[str, str] = {}
        self.constants: dict[str, float] = {}

    @property
    def trust(self) -> Trust:
        """The story's trust component."""
        return as_trust(self.story.trust)  # type: ignore[arg-type]

    def forward(
        self,
        score_features: Tensor,
        pairs: Tensor,
        vote: Tensor | None = None,
        annotator: Tensor | None = None,
        vote_covariates: Tensor | None = None,
        vote_weight: Tensor | None = None,
        vote_probability: Tensor | None = None,
        collapsed: bool = False,
        **columns: Tensor,
    ) -> None:
        """Tell the story, and observe the features. `collapsed` integrates each vote's own latents out."""
        part: Callable = self.story.trust  # type: ignore[assignment]

        def observe(margin: Tensor, vote: Tensor | None, *rest: Tensor, **more: Tensor) -> None:
            if more or len(rest) != 2:  # a story may call its component in its own way
                return part(margin, vote, *rest, **more)
            who, alpha = rest
            return observe_votes(
                as_trust(part), margin, vote, who, vote_weight, vote_probability, collapsed, alpha
            )

        sites = self.tell(observe, len(score_features), pairs, vote, annotator, vote_covariates, **columns)
        if score_features.shape[1] and "u" in sites:
            pyro.factor(
                "features", self.prior.log_marginal(standardised(sites["u"]["value"]), score_features)
            )

    def tell(
        self,
        trust: Callable[..., None],
        n_items: int,
        /,
        pairs: Tensor,
        vote: Tensor | None = None,
        annotator: Tensor | None = None,
        vote_covariates: Tensor | None = None,
        **columns: Tensor,
    ) -> dict:
        """Run the story with `trust` in the place of its trust component, and return its sites by name."""
        shown = pairs.shape
        if vote is not None and vote.dim() == 2:  # a choice: each item shown meets the first
            pairs = torch.stack([pairs.T, pairs[:, 0].expand_as(pairs.T)], -1).flatten(0, 1)

        def shifted(margin: Tensor, *rest: Tensor, **more: Tensor) -> None:
            if vote_covariates is not None:
                margin = margin + vote_covariates @ pyro.sample("effect", self.prior_effect().to_event(1))
            trust(margin if len(pairs) == shown[0] else margin.view(shown[::-1]).T, *rest, **more)

        weights = {"alpha": float(len(pairs)), "beta": 1.0, "beta_w": float(len(pairs))}
        batch = {"x": None, "share": torch.ones(n_items, device=pairs.device), "pairs": pairs, "vote": vote}
        batch |= {} if annotator is None else {"annotator": annotator}
        stand_ins = {"trust": StandIn(shifted, self.story.trust), "observation": no_observation}
        with (
            replaced(self.story, stand_ins),
            CountOnce(self.shared),
            _LeaveOut({"x", *self.idle}),
            poutine.trace() as tracer,
        ):
            self.story.forward(**batch, **weights, **self.constants, **columns)
        return tracer.trace.nodes


def standardised(u: Tensor) -> Tensor:
    """Scores with a mean of 0 and a mean square of 1."""
    centred = u - u.mean(-1, keepdim=True)
    return centred / centred.square().mean(-1, keepdim=True).sqrt()


def no_observation(latents: dict[str, Tensor]) -> dist.TorchDistribution:
    """In the place of p(x | latents), so that the decoder need not run."""
    return dist.Delta(torch.zeros_like(latents["u"]))


@contextmanager
def replaced(story: nn.Module, parts: Mapping[str, object]) -> Iterator[None]:
    """Put `parts` in front of the story's own parts and methods, for a while."""
    before = dict(vars(story))
    vars(story).update(parts)
    try:
        yield
    finally:
        for name in parts:
            del vars(story)[name]
        vars(story).update({name: before[name] for name in parts if name in before})


@dataclass
class StandIn:
    """Is called in the place of a part, and has that part's attributes."""

    call: Callable
    part: object

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.call(*args, **kwargs)

    def __getattr__(self, name: str) -> object:
        return getattr(self.part, name)


class _LeaveOut(poutine.messenger.Messenger):
    """A handler that hides the sites `names` from inference."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.names = names

    def _pyro_sample(self, msg: dict) -> None:
        msg["stop"] = msg["stop"] or msg["name"] in self.names
