"""What a ROVAE is built from, and the settings that suit its data."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import nn

from unbraid import guides, models, networks
from unbraid.base.architectures import features, observation, program
from unbraid.base.spec import Spec
from unbraid.data.errors import InputError, naming
from unbraid.guides.rovae import FeaturelessGuide
from unbraid.guides.trust import (
    CrowdPosterior,
    GaussianTrustPosterior,
    NoTrustPosterior,
    ReliabilityPosterior,
)
from unbraid.inference.ranking.ep.fit_ep import SHARPNESS, SHARPNESS_WITH_FEATURES
from unbraid.models.rovae.annotators import AnnotatorTrust
from unbraid.models.rovae.model import FeaturelessModel, no_observation
from unbraid.models.rovae.orders import NoisyOrder, Order
from unbraid.models.rovae.trust_component import as_trust

RELIABILITY_PRIOR = (4.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class ROVAESpec(Spec):
    """The sizes and choices of one ROVAE."""

    counts: ClassVar[tuple[str, ...]] = (
        "votes_per_item",
        "votes_per_annotator",
        "objective",
        "by_svi",
        "tie_habit",
        "side_habit",
        "side_advantage",
        "crowd",
        "sided",
        "learn_spread",
        "n_grades",
        "choices",
        "partial",
        "loyal",
    )

    trust: str = "crowd"
    objective: str = "default"
    by_svi: bool = False
    """Whether the guide is the posterior. If not, the scores get one of their own."""
    latent_dim: int = 16
    n_domains: int = 0
    mu_w: float = 10.0
    sigma_w: float = 1.0
    adapt: bool = False
    """Whether the prior on `w` is learned."""
    reliability_prior: tuple[float, float] = RELIABILITY_PRIOR
    crowd: bool = False
    """Whether the prior of the reliabilities is learned."""
    learn_spread: bool = False
    """Whether the spread of the scores' prior is learned, since the votes have no scale of their own."""
    sided: bool = False
    """Whether the story gets left and right where the votes have sides, though its trust does not ask."""
    n_grades: int = 1
    choices: str = ""
    """The kind of the choices among several, if the votes are such."""
    partial: bool = False
    """Whether items that share a place in a ranking were left unranked, and not judged equal."""
    loyal: tuple[int, ...] = ()
    """The annotators who keep picking one item that most others pass over."""
    ties: bool = False
    tie_habit: bool = False
    side_habit: bool = False
    side_advantage: bool = False
    """Whether the left side has a term of its own, common to all annotators."""
    votes_per_annotator: tuple[int, ...] = ()
    votes_per_item: tuple[int, ...] = ()

    @property
    def trains_guide(self) -> bool:
        """Whether SVI has anything to do: there are networks, or the guide is to be the posterior."""
        return bool(self.shape) or self.by_svi


class NoGuide(nn.Module):
    """The `guide_` of a fit that has nothing for SVI to train."""

    #: What a user may have written for items with features. A fit warns that these have no effect.
    unused_parts = ("features", "encoder_u", "encoder_v", "trust_posterior")

    def forward(self, *args: object, **batch: object) -> None:
        raise InputError(
            "This fit has no features, so it trained no guide.",
            naming("Use posterior_.guide with posterior_.model, or fit with {inference='svi'}."),
        )


def _crowd_trust(spec: ROVAESpec, n_grades: int = 1) -> models.CrowdTrust:
    counts = spec.votes_per_annotator
    trust = models.CrowdTrust(
        sum(counts), len(counts), spec.reliability_prior, spec.ties, spec.side_advantage, n_grades
    )
    trust.add_habits(spec.tie_habit, spec.side_habit)
    return trust


def _crowd(spec: ROVAESpec) -> tuple[models.Trust, nn.Module]:
    trust = _crowd_trust(spec)
    counts = torch.tensor(spec.votes_per_annotator, dtype=torch.float32)
    others = [name for name in trust.annotator_priors() if name != "reliability"]
    return trust, CrowdPosterior(ReliabilityPosterior(counts, spec.reliability_prior, others))


def _mixture(spec: ROVAESpec) -> tuple[models.Trust, nn.Module]:
    counts, prior = torch.tensor(spec.votes_per_annotator, dtype=torch.float32), spec.reliability_prior
    habits = ["guess_tie"] * spec.tie_habit + ["guess_left"] * spec.side_habit
    return (
        models.MixtureTrust(sum(spec.votes_per_annotator), len(counts), prior, spec.ties),
        ReliabilityPosterior(counts, prior, () if spec.shape else habits),
    )


#: The choices of `trust`. Each makes a component and its posterior.
TRUST: dict[str, Callable[[ROVAESpec], tuple[models.Trust, nn.Module]]] = {
    "crowd": _crowd,
    "gaussian": lambda spec: (
        models.GaussianTrust(spec.mu_w, spec.sigma_w, spec.adapt),
        GaussianTrustPosterior(spec.mu_w, spec.sigma_w),
    ),
    "none": lambda spec: (models.FullTrust(), NoTrustPosterior()),
    "mixture": _mixture,
}


def rovae_defaults(spec: ROVAESpec, n_votes: int = 5000) -> dict[str, float]:
    """The settings for arguments that are left at None. Training lasts at least one pass over the votes."""
    shared = {"learning_rate": 3e-3, "weight_decay": 0.0}
    if not spec.shape:  # with alpha and beta at 1 the loss is the plain ELBO
        shared |= {"alpha": 1.0, "beta": 1.0, "mu_w": 1.5, "sigma_w": 0.5, "latent_dim": 1}
        return shared | {"max_steps": 1000, "batch_size": 16384, "learning_rate": 5e-3}
    shared |= {"alpha_d": 0.1 * spec.pull, "mu_w": 10.0, "sigma_w": 1.0, "latent_dim": 16}
    if spec.images:
        alpha = max(float(spec.size), 1000.0)
        if spec.pixels == "gaussian":  # with a lower alpha, the pixels disturb what the votes teach
            shared |= {"alpha": 32 * alpha, "beta": 1.0, "weight_decay": 0.2}
        else:  # a high beta makes `v` give up what `u` already says, but in small images all else too
            shared |= {"alpha": alpha, "beta": min(spec.size / 256, 4.0)}
        steps, batch = 1500, min(max(n_votes // 1500, 48), 256)
    else:  # a table has no augmentation, so more than ten passes only learn the wrong votes
        shared |= {"alpha": float(spec.size), "beta": 1.0}
        steps, batch = min(max(n_votes // 10, 150), 500), min(max(n_votes // 500, 96), 1024)
    return shared | {"max_steps": max(steps, math.ceil(n_votes / batch)), "batch_size": batch}


def build_rovae(
    spec: ROVAESpec, model: Callable[..., nn.Module] | None, guide: Callable[..., nn.Module] | None
) -> tuple[nn.Module, nn.Module]:
    """A model and its guide. `model` and `guide` are classes to use in place of the stock ones."""
    trust, posterior = TRUST[spec.trust](spec)
    if not spec.shape:
        featureless = _featureless(model, _with_learned_priors(trust, spec), spec.latent_dim)
        if not spec.trains_guide:
            return featureless, NoGuide()
        if _needs_features(guide, guides.ROVAEGuide, FeaturelessGuide):
            guide = None
        counts = torch.tensor(spec.votes_per_item, dtype=torch.float32)
        return featureless, program("guide", guide, FeaturelessGuide)(counts, posterior)
    sizes = [spec.latent_dim, *([spec.n_domains] if spec.n_domains else [])]
    story = program("model", model, models.DomainROVAEModel if spec.n_domains else models.ROVAEModel)
    encoder = program("guide", guide, guides.DomainROVAEGuide if spec.n_domains else guides.ROVAEGuide)
    gaussian = spec.pixels == "gaussian"
    network = features(spec, partial(networks.LayoutFeatures, muon=gaussian))
    if gaussian:
        keep_soft(trust)
    return story(*observation(spec), trust, *sizes), encoder(network, posterior, *sizes)


def keep_soft(trust: models.Trust) -> None:
    """Hold the sharpness at 1 while image networks train, so that the prior of `u` bounds the log odds.

    Under a learned one, the votes on a picture that the young network gets wrong count as guesses.
    They then give no gradient, and it stays wrong.
    """
    order = getattr(trust, "order", None)
    if isinstance(order, NoisyOrder):
        nn.init.zeros_(order.log_sharpness).requires_grad_(False)


def _needs_features(kind: object, base: type, featureless: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base) and not issubclass(kind, featureless)


def _featureless(model: Callable[..., nn.Module] | None, trust: models.Trust, v_dim: int) -> nn.Module:
    """The story without features. A subclass of `ROVAEModel` is built as usual, and then observes no `x`."""
    if not _needs_features(model, models.ROVAEModel, FeaturelessModel):
        return program("model", model, FeaturelessModel)(trust)
    story = program("model", model, models.ROVAEModel)(nn.Identity(), nn.Identity(), trust, v_dim)
    story.observation = no_observation
    story.register_forward_pre_hook(_nothing_for_x, with_kwargs=True)
    return story


def _nothing_for_x(story: nn.Module, args: tuple, batch: dict) -> tuple[tuple, dict]:
    """Observe the 0 that `no_observation` is sure of, so that `x` is no latent."""
    return args, batch | {"x": torch.zeros_like(batch["share"])} if "x" in batch else batch


def _with_learned_priors(trust: models.Trust, spec: ROVAESpec) -> models.Trust:
    trust = trust.for_scores(
        SHARPNESS_WITH_FEATURES if spec.shape else SHARPNESS, spec.tie_habit, spec.side_habit
    )
    return _pooled(trust, spec)


def _pooled(trust: models.Trust, spec: ROVAESpec) -> models.Trust:
    if isinstance(trust, AnnotatorTrust) and trust.n_annotators > 1 and not spec.by_svi:
        trust.pool(learn_reliability=spec.crowd)
        trust.heed(spec.loyal)
    return trust


def _graded(spec: ROVAESpec) -> models.Trust:
    """The paper has no grades, so with them "gaussian" is the mixture."""
    if spec.trust == "crowd":
        return _crowd_trust(spec, spec.n_grades)
    if spec.trust == "none":
        return models.PairTrust(models.GradedOrder(spec.n_grades, spec.ties))
    return models.MixtureTrust(
        0, len(spec.votes_per_annotator), spec.reliability_prior, spec.ties, spec.n_grades
    )


def _choice_trust(spec: ROVAESpec) -> models.Trust:
    """The paper has no choices, so with them "gaussian" is the mixture. Its scores are in logits."""
    kind = "partial" if spec.partial else spec.choices
    trust = models.ChoiceTrust(kind, Order(), len(spec.votes_per_annotator))
    if spec.trust != "none":
        trust.prior_reliability = models.BetaPrior(*spec.reliability_prior)
    if spec.trust == "crowd":
        pairs = _with_learned_priors(_crowd_trust(spec), spec)
        for part in ("order", "prior_w", "prior_w_factor"):
            setattr(trust, part, getattr(pairs, part))
    return trust


def trust_for_scores(spec: ROVAESpec, trust: Callable[..., object]) -> models.Trust:
    """The component that the posterior of the scores uses, where the model's own is `trust`.

    With features it is a copy, because Eq. 6 trains networks at another scale and with fixed priors.
    """
    if spec.choices:
        return _pooled(_choice_trust(spec), spec)
    if spec.n_grades > 1:
        return _pooled(_graded(spec), spec)
    if not spec.shape:
        return as_trust(trust)
    return _with_learned_priors(copy.deepcopy(as_trust(trust)), spec)


def plain_mixture(spec: ROVAESpec, n_votes: int, ties: bool, sides: bool) -> models.Trust:
    """The stock mixture for the annotators of `spec`, whatever its own trust component is."""
    n = len(spec.votes_per_annotator)
    mixture = models.MixtureTrust(n_votes, n, spec.reliability_prior, ties)
    return _with_learned_priors(mixture, replace(spec, tie_habit=n > 1, side_habit=n > 1 and sides))
