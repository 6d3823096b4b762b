"""The losses of the compact models written out by hand, on the library's own networks but without Pyro."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from unbraid.base.parts import Assembled
from unbraid.guides import Classifier, GaussianHead
from unbraid.models import ConditionalPrior
from unbraid.models.likelihoods.default import GaussianPixels


def _log_normal(z: Tensor, loc: Tensor | float, scale: Tensor) -> Tensor:
    """A Gaussian's log density, up to the constant that cancels in a KL term."""
    return -0.5 * ((z - loc) / scale) ** 2 - scale.log()


def _draw(head: GaussianHead, features: Tensor) -> tuple[Tensor, Tensor]:
    """A draw from a `GaussianHead`, and its log density."""
    loc, raw_scale = head.linear(features).chunk(2, -1)
    scale = F.softplus(raw_scale + head.offset) + 1e-7
    z = loc + scale * torch.randn(loc.shape, dtype=loc.dtype, device=loc.device)
    return z, _log_normal(z, loc, scale).sum(-1)


def _log_prior(prior: ConditionalPrior, category: Tensor, z: Tensor) -> Tensor:
    loc, raw_scale = prior.network(prior.categories)[category].chunk(2, -1)
    return _log_normal(z, loc, F.softplus(raw_scale) + 1e-7).sum(-1)


def _pixel_loss(model: Assembled, latents: list[Tensor], x: Tensor) -> Tensor:
    logits = model.decoder(torch.cat(latents, 1))
    if isinstance(model.likelihood, GaussianPixels):
        log_p = _log_normal(x, logits.sigmoid(), model.likelihood.scale()) - 0.5 * math.log(2 * math.pi)
        return -log_p.sum((1, 2, 3))
    return F.binary_cross_entropy_with_logits(logits, x, reduction="none").sum((1, 2, 3))


def _classifier_loss(classifier: Classifier, z: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(classifier.linear(classifier.activation(z)), target, reduction="none")


def diva_loss(
    model: Assembled,
    guide: Assembled,
    x: Tensor,
    d: Tensor,
    y: Tensor,
    share: Tensor,
    alpha_d: float,
    alpha_y: float,
    beta: float,
) -> Tensor:
    """DIVA's Eq. 2 on labelled images."""
    (z_d, q_d), (z_x, q_x), (z_y, q_y) = (
        _draw(encoder.head, encoder.features(x))
        for encoder in (guide.encoder_d, guide.encoder_x, guide.encoder_y)
    )
    log_p = _log_prior(model.prior_d, d, z_d) - 0.5 * z_x.square().sum(1) + _log_prior(model.prior_y, y, z_y)
    rows = (
        _pixel_loss(model, [z_d, z_x, z_y], x)
        + beta * (q_d + q_x + q_y - log_p)
        + alpha_d * _classifier_loss(guide.classifier_d, z_d, d)
        + alpha_y * _classifier_loss(guide.classifier_y, z_y, y)
    )
    return share @ rows


def rovae_loss(
    model: Assembled,
    guide: Assembled,
    x: Tensor,
    share: Tensor,
    pairs: Tensor,
    vote: Tensor,
    alpha: float,
    beta: float,
    beta_w: float = 1.0,
) -> Tensor:
    """ROVAE's Eq. 6 on images, with the Gaussian trust score."""
    h, trust = guide.features(x), guide.trust_posterior
    (u, q_u), (v, q_v) = _draw(guide.encoder_u, h), _draw(guide.encoder_v, h)
    kl = q_u + q_v + 0.5 * (u.square().sum(1) + v.square().sum(1))
    items = _pixel_loss(model, [model.rescale_u(u), v], x) + beta * kl

    first, second = pairs.unbind(1)
    winner, loser = torch.where(vote[:, None] == 0, pairs.flip(1), pairs).unbind(1)
    shift, raw_scale = trust.network(torch.cat([h[winner], h[loser]], 1)).unbind(1)
    loc, scale = trust.mu_w + shift, trust.sigma_w * (4 * torch.tanh(raw_scale / 4)).exp()
    w = loc + scale * torch.randn(loc.shape, dtype=loc.dtype, device=loc.device)
    kl_w = (
        _log_normal(w, loc, scale) + 0.5 * ((w - trust.mu_w) / trust.sigma_w) ** 2 + math.log(trust.sigma_w)
    )
    votes = F.binary_cross_entropy_with_logits(w**2 * (u[first, 0] - u[second, 0]), vote)
    return share @ items + alpha * votes + beta_w * kl_w.mean()
