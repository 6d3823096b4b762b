"""What a ROVAE is built from, and the settings that suit its data."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from unbraid import guides, models, networks
from unbraid.base.architectures import features, observation, program
from unbraid.base.spec import Spec

#: Where a learned sharpness starts, for scores with a spread of 1. With features and few votes for each
#: item, the votes cannot tell their own noise from an item's residual. A sharp start counts that doubt
#: as residual, and so errs towards wide intervals.
SHARPNESS, SHARPNESS_WITH_FEATURES = 3.0, 25.0


@dataclass(frozen=True, kw_only=True)
class ROVAESpec(Spec):
    """The sizes and choices of one ROVAE."""

    counts = ("votes_per_item", "votes_per_annotator", "objective", "inference", "tie_habit", "side_habit")

    trust: str = "gaussian"
    objective: str = "format 1"
    inference: str = "svi"
    """What gives the posterior, short of any chains: "svi" or "ep"."""
    latent_dim: int = 16
    n_domains: int = 0
    mu_w: float = 10.0
    sigma_w: float = 1.0
    adapt: bool = False
    """Whether the prior on `w` is learned."""
    reliability_prior: tuple[float, float] = (4.0, 1.0)
    ties: bool = False
    tie_habit: bool = False
    side_habit: bool = False
    votes_per_annotator: tuple[int, ...] = ()
    votes_per_item: tuple[int, ...] = ()


def _mixture(spec: ROVAESpec) -> tuple[models.Trust, nn.Module]:
    counts, prior = torch.tensor(spec.votes_per_annotator, dtype=torch.float32), spec.reliability_prior
    habits = ["guess_tie"] * spec.tie_habit + ["guess_left"] * spec.side_habit
    return (
        models.MixtureTrust(sum(spec.votes_per_annotator), len(counts), prior, spec.ties),
        guides.ReliabilityPosterior(counts, prior, () if spec.shape else habits),
    )


#: The choices of `trust`. Each makes a component and its posterior.
TRUST: dict[str, Callable[[ROVAESpec], tuple[models.Trust, nn.Module]]] = {
    "gaussian": lambda spec: (
        models.GaussianTrust(spec.mu_w, spec.sigma_w, spec.adapt),
        guides.GaussianTrustPosterior(spec.mu_w, spec.sigma_w),
    ),
    "none": lambda spec: (models.FullTrust(), guides.NoTrustPosterior()),
    "mixture": _mixture,
}


def rovae_defaults(spec: ROVAESpec, n_votes: int = 5000) -> dict[str, float]:
    """The settings for arguments that are left at None. Training lasts at least one pass over the votes."""
    shared = {"learning_rate": 3e-3, "weight_decay": 0.0}
    if not spec.shape:  # with alpha and beta at 1 the loss is the plain ELBO
        shared |= {"alpha": 1.0, "beta": 1.0, "mu_w": 1.5, "sigma_w": 0.5, "latent_dim": 1}
        return shared | {"max_steps": 1000, "batch_size": 16384, "learning_rate": 5e-3}
    shared |= {"alpha_d": 0.1 * spec.size, "mu_w": 10.0, "sigma_w": 1.0, "latent_dim": 16}
    if spec.images:
        # A high beta makes `v` give up what `u` already says, but in small images all else too. Unless alpha
        # is hundreds of times beta, `u` falls back on its prior where the factor is hard to see.
        shared |= {"alpha": max(float(spec.size), 1000.0), "beta": min(spec.size / 256, 4.0)}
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
        trust = trust.for_scores(SHARPNESS, spec.tie_habit, spec.side_habit)
        counts = torch.tensor(spec.votes_per_item, dtype=torch.float32)
        return (
            program("model", model, models.FeaturelessModel)(trust),
            program("guide", guide, guides.FeaturelessGuide)(counts, posterior),
        )
    sizes = [spec.latent_dim, *([spec.n_domains] if spec.n_domains else [])]
    story = program("model", model, models.DomainROVAEModel if spec.n_domains else models.ROVAEModel)
    encoder = program("guide", guide, guides.DomainROVAEGuide if spec.n_domains else guides.ROVAEGuide)
    network = features(spec, networks.LayoutFeatures)
    return story(*observation(spec), trust, *sizes), encoder(network, posterior, *sizes)
