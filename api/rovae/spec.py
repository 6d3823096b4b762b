"""What a ROVAE is built from, and the settings that suit its data."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from unbraid import guides, models, networks
from unbraid.base.architectures import features, observation, program
from unbraid.base.spec import Spec


@dataclass(frozen=True, kw_only=True)
class ROVAESpec(Spec):
    """The sizes and choices of one ROVAE."""

    counts = ("votes_per_item", "votes_per_annotator")

    trust: str = "gaussian"
    latent_dim: int = 16
    n_domains: int = 0
    mu_w: float = 10.0
    sigma_w: float = 1.0
    reliability_prior: tuple[float, float] = (4.0, 1.0)
    ties: bool = False
    votes_per_annotator: tuple[int, ...] = ()
    votes_per_item: tuple[int, ...] = ()


def rovae_defaults(spec: ROVAESpec) -> dict[str, Any]:
    if not spec.shape:  # with alpha and beta at 1 the loss is the plain ELBO
        return {
            "alpha": 1.0, "beta": 1.0, "mu_w": 1.5, "sigma_w": 0.5, "latent_dim": 1,
            "max_steps": 1000, "batch_size": 16384, "learning_rate": 5e-3, "weight_decay": 0.0,
        }  # fmt: skip
    size = spec.size
    shared = {"alpha_d": 0.1 * size, "mu_w": 10.0, "sigma_w": 1.0, "latent_dim": 16}
    shared |= {"learning_rate": 3e-3, "weight_decay": 0.0}
    if len(spec.shape) == 1:
        return shared | {"alpha": float(size), "beta": 1.0, "max_steps": 500, "batch_size": 96}
    # A high beta makes `v` give up what `u` already says, but in small images all else too. Unless alpha
    # is hundreds of times beta, `u` falls back on its prior where the factor is hard to see.
    weights = {"alpha": max(float(size), 1000.0), "beta": min(size / 256, 4.0)}
    return shared | weights | {"max_steps": 1500, "batch_size": 48}


def _trust(spec: ROVAESpec) -> tuple[nn.Module, nn.Module]:
    if spec.trust == "none":
        return models.FullTrust(), guides.NoTrustPosterior()
    if spec.trust == "gaussian":
        prior = spec.mu_w, spec.sigma_w
        return models.GaussianTrust(*prior), guides.GaussianTrustPosterior(*prior)
    counts, prior = spec.votes_per_annotator, spec.reliability_prior
    return (
        models.MixtureTrust(sum(counts), len(counts), prior, spec.ties),
        guides.ReliabilityPosterior(torch.tensor(counts, dtype=torch.float32), prior),
    )


def build_rovae(spec: ROVAESpec, model: Any = None, guide: Any = None) -> tuple[nn.Module, nn.Module]:
    """A model and its guide. `model` and `guide` are classes to use in place of the stock ones."""
    trust, posterior = _trust(spec)
    if not spec.shape:
        counts = torch.tensor(spec.votes_per_item, dtype=torch.float32)
        model = program("model", model, models.FeaturelessModel)
        return model(trust), program("guide", guide, guides.FeaturelessGuide)(counts, posterior)
    sizes = [spec.latent_dim, *([spec.n_domains] if spec.n_domains else [])]
    model = program("model", model, models.DomainROVAEModel if spec.n_domains else models.ROVAEModel)
    guide = program("guide", guide, guides.DomainROVAEGuide if spec.n_domains else guides.ROVAEGuide)
    network = features(spec, networks.LayoutFeatures)
    return model(*observation(spec), trust, *sizes), guide(network, posterior, *sizes)
