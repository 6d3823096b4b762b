"""Estimating the priors of a new site from how the training sites differ, and where its fit starts.

A few sites say little about the next one, so each spread has a floor.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from unbraid.inference.sites.densities import count_axes, fit_densities, group_means, main_axes
from unbraid.inference.sites.effects import log_sd_ratio, site_effects
from unbraid.models.diva.site_priors import ImageSitePrior, MixPrior, SitePrior

_TRENDS = 20
_LEAST_SHIFT = 0.22
_LEAST_LOG_SCALE = 0.1
_LEAST_CLASS_SHIFT = 0.2
_LEAST_SLIP = 0.3
_LEAST_IMAGE_EFFECT = 0.02
_NUMBERS_IN_AN_IMAGE = 50  # neighbouring pixels repeat each other, so an image counts as this many


def fit_mix_prior(chances: Tensor, d: Tensor) -> MixPrior:
    """Learn from each row's `chances` of the classes and its site `d`. Every site from 0 on has rows."""
    n_classes = chances.shape[1]
    counts = d.bincount()[:, None]
    shares = chances.new_zeros(len(counts), n_classes).index_add(0, d, chances) / counts
    usual = (shares.sum(0) + 0.01 / n_classes) / (len(shares) + 0.01)
    squares = (shares - usual).square().sum() / (1 - usual.square().sum()).clamp(min=1e-6)
    beyond_chance = (squares - (len(shares) - 1) * (1 / counts).mean()).clamp(min=0)
    # A few alike sites do not promise another, so two are imagined whose mixes differ widely.
    dispersion = (beyond_chance + 2 / (2 * n_classes + 1)) / (len(shares) + 1)
    return MixPrior(usual, (1 / dispersion.clamp(min=0.02) - 1).clamp(min=1))


def fit_site_prior(x: Tensor, y: Tensor, d: Tensor, mix: MixPrior) -> SitePrior:
    """Learn from the training rows.

    Args:
        x: Standardised rows, with NaN where a cell is missing.
        y, d: Each row's class and site. Both count from 0, and every site has rows.
        mix: The prior of the class mix.

    Returns:
        The prior.
    """
    n_classes = len(mix.usual)
    n_sites = int(d.max()) + 1
    shift, log_scale = site_effects(x, y, d, n_classes)
    corrected = (x - shift[d]) / log_scale[d].exp()
    means = group_means(corrected, y, n_classes)[0]
    variances = group_means((corrected - means[y]) ** 2, y, n_classes)[0]
    corrected = torch.where(x.isnan(), means[y], corrected)

    cells, cell = torch.unique(d * n_classes + y, return_inverse=True)
    class_shift, counts = group_means(corrected - means[y], cell, len(cells))
    noise = corrected - means[y] - (class_shift * counts / (counts + 5))[cell]
    densities = fit_densities(corrected, y, n_classes, count_axes(corrected, n_classes), noise)
    directions, class_shift_sd = _class_shift_spread(densities.whiten(class_shift), counts[:, :1], n_sites)
    densities = replace(densities, whitening=densities.whitening @ directions)

    # Half of the variance between the sites goes to their trends, and half to single columns.
    effects = torch.cat([shift, log_scale], 1) * math.sqrt(0.5 * (1 + 1 / n_sites) / max(n_sites - 1, 1))
    shift_variance, scale_variance = effects.square().sum(0).chunk(2)
    shift_trends, scale_trends = (main_axes(effects.T, _TRENDS).T @ effects).chunk(2, 1)
    # A site may also move a little along any direction in which rows vary.
    like_rows = _LEAST_SHIFT * densities.unwhiten(torch.eye(len(directions)))
    return SitePrior(
        densities,
        variances,
        torch.cat([shift_trends, like_rows]),
        torch.cat([scale_trends, torch.zeros_like(like_rows)]),
        (shift_variance + _LEAST_SHIFT**2).sqrt(),
        (scale_variance + _LEAST_LOG_SCALE**2).sqrt(),
        class_shift_sd.repeat(n_classes, 1),
        mix,
    )


def _class_shift_spread(shifts: Tensor, counts: Tensor, n_sites: int) -> tuple[Tensor, Tensor]:
    """The principal directions of whitened class shifts, and their sd along each, less sampling noise."""
    weight = counts / (counts + 20)
    weight = weight / weight.sum()
    covariance = (weight * shifts).T @ shifts - (weight / counts).sum() * torch.eye(shifts.shape[1])
    variances, directions = torch.linalg.eigh(covariance * (n_sites + 1) / max(n_sites - 1, 1))
    variances = variances.clamp(min=0)
    return directions, (0.7 * variances + 0.3 * variances.mean() + _LEAST_CLASS_SHIFT**2).sqrt()


def slip_scale(prior: SitePrior) -> float:
    """The scale of `MixModel`'s slip after adapting. It grows where sites move classes towards each other."""
    between_classes = prior.densities.whiten(prior.densities.means).var(0) + 1e-9
    class_shift = (between_classes @ prior.class_shift_sd[0].square() / between_classes.sum()).sqrt()
    return max(_LEAST_SLIP, 0.8 * float(class_shift))


def fit_image_prior(x: Tensor, y: Tensor, effects: Tensor, mix: MixPrior) -> ImageSitePrior:
    """Learn from the training images.

    Args:
        x, y: Thumbnails whose site was removed, and their classes.
        effects: Those of an `ImagePopulation`.
        mix: The prior of the class mix.

    Returns:
        The prior.
    """
    pixels = x.flatten(1)
    templates = group_means(pixels, y, len(mix.usual))[0]
    variance = (pixels - templates[y]).square().mean() + 1e-4
    noise = variance * max(pixels.shape[1] / _NUMBERS_IN_AN_IMAGE, 1)
    n_sites, size = effects.shape
    covariance = effects.T @ effects * (1 + 1 / n_sites) / max(n_sites - 1, 1)
    tril = torch.linalg.cholesky(covariance + _LEAST_IMAGE_EFFECT**2 * torch.eye(size))
    return ImageSitePrior(templates.view(-1, *x.shape[1:]), noise, tril, mix)


def matching_moments(prior: SitePrior, x: Tensor, mix: Tensor) -> tuple[Tensor, Tensor]:
    """The shift and log scale that explain each column's mean and variance.

    Args:
        prior: What the training sites were like.
        x: Standardised rows of one site, with NaN where a cell is missing.
        mix: The share of each class in it.

    Returns:
        The shift and the log scale of each column, shrunk where the rows are few.
    """
    expected = mix @ prior.densities.means
    expected_variance = mix @ ((prior.densities.means - expected) ** 2 + prior.variances)
    counts = (~x.isnan()).sum(0)
    mean = x.nanmean(0).nan_to_num()
    variance = (x - mean).square().nanmean(0).nan_to_num()
    log_scale = log_sd_ratio(variance, expected_variance) * counts / (counts + 50)
    return (mean - log_scale.exp() * expected) * counts / (counts + 20), log_scale


def matching_warp(prior: ImageSitePrior, x: Tensor) -> Tensor:
    """The effect that suits the thumbnails `x` best, on the two main axes along which sites differ."""
    axes, sds, _ = torch.linalg.svd(prior.effect_tril)
    steps = torch.linspace(-6, 6, 49)
    effects = (steps[:, None, None] * (axes * sds).T[:2]).flatten(0, 1)
    fits = torch.stack([prior.log_prob(x, effect).logsumexp(1).sum() for effect in effects])
    return effects[(fits - steps.repeat_interleave(2) ** 2 / 2).argmax()]
