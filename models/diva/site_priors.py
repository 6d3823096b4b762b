"""Priors for a new site, estimated from how the training sites differ.

A few sites say little about the next one, so each spread has a floor.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from unbraid.models.diva.class_densities import JITTER, Clouds, count_axes, group_means, main_axes
from unbraid.models.diva.population import between

_TRENDS = 20
_LEAST_SHIFT = 0.22
_LEAST_LOG_SCALE = 0.1
_LEAST_CLASS_SHIFT = 0.2
_LEAST_IMAGE_EFFECT = 0.02
_NUMBERS_IN_AN_IMAGE = 50  # neighbouring pixels repeat each other, so an image counts as this many


@dataclass(frozen=True)
class MixPrior:
    """The `usual` share of each class, and the Dirichlet concentration with which sites keep to it."""

    usual: Tensor
    closeness: Tensor

    @classmethod
    def fit(cls, y: Tensor, d: Tensor, n_classes: int) -> Self:
        """Learn from each row's class `y` and site `d`. Both count from 0, and every site has rows."""
        shares, counts = group_means(torch.eye(n_classes)[y], d, int(d.max()) + 1)
        usual = (shares.sum(0) + 0.01 / n_classes) / (len(shares) + 0.01)
        if len(shares) == 1:
            return cls(usual, torch.tensor(2.0 * n_classes))
        dispersion = shares.var(0).sum() / (1 - usual.square().sum()) - (1 / counts).mean()
        return cls(usual, (1 / dispersion.clamp(min=0.02) - 1).clamp(min=1))


@dataclass(frozen=True)
class SitePrior:
    """What `SiteModel` knows of the training sites, in standardised columns.

    `clouds` describes rows whose site was removed, and `variances` is each class's variance in each
    column. Shifts and log scales vary together along the rows of the `trends`, and singly by their `sd`.
    """

    clouds: Clouds
    variances: Tensor
    shift_trends: Tensor
    scale_trends: Tensor
    shift_sd: Tensor
    scale_sd: Tensor
    class_shift_sd: Tensor
    mix: MixPrior

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, d: Tensor, n_classes: int) -> Self:
        """Learn from the training rows.

        Args:
            x: Standardised rows, with NaN where a cell is missing.
            y, d: Each row's class and site. Both count from 0, and every site has rows.
            n_classes: How many classes there are.

        Returns:
            The prior.
        """
        n_sites = int(d.max()) + 1
        shift, log_scale = _site_effects(x, y, d, n_classes)
        corrected = (x - shift[d]) / log_scale[d].exp()
        means = group_means(corrected, y, n_classes)[0]
        variances = group_means((corrected - means[y]) ** 2, y, n_classes)[0]
        corrected = torch.where(x.isnan(), means[y], corrected)

        cells, cell = torch.unique(d * n_classes + y, return_inverse=True)
        class_shift, counts = group_means(corrected - means[y], cell, len(cells))
        noise = corrected - means[y] - (class_shift * counts / (counts + 5))[cell]
        clouds = Clouds.fit(corrected, y, n_classes, count_axes(corrected, n_classes), noise)
        directions, class_shift_sd = _class_shift_spread(clouds.whiten(class_shift), counts[:, :1], n_sites)
        clouds = replace(clouds, whitening=clouds.whitening @ directions)

        # Half of the variance between the sites goes to their trends, and half to single columns.
        effects = torch.cat([shift, log_scale], 1) * math.sqrt(0.5 * (1 + 1 / n_sites) / max(n_sites - 1, 1))
        shift_variance, scale_variance = effects.square().sum(0).chunk(2)
        shift_trends, scale_trends = (main_axes(effects.T, _TRENDS).T @ effects).chunk(2, 1)
        # A site may also move a little along any direction in which rows vary.
        like_rows = _LEAST_SHIFT * clouds.unwhiten(torch.eye(len(directions)))
        return cls(
            clouds,
            variances,
            torch.cat([shift_trends, like_rows]),
            torch.cat([scale_trends, torch.zeros_like(like_rows)]),
            (shift_variance + _LEAST_SHIFT**2).sqrt(),
            (scale_variance + _LEAST_LOG_SCALE**2).sqrt(),
            class_shift_sd.repeat(n_classes, 1),
            MixPrior.fit(y, d, n_classes),
        )

    def matching(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The shift and log scale that explain each column's mean and variance under the usual class mix.

        Args:
            x: Standardised rows of one site, with NaN where a cell is missing.

        Returns:
            The shift and the log scale of each column, shrunk where the rows are few.
        """
        mix = self.mix.usual
        expected = mix @ self.clouds.means
        expected_variance = mix @ ((self.clouds.means - expected) ** 2 + self.variances)
        counts = (~x.isnan()).sum(0)
        mean = x.nanmean(0).nan_to_num()
        variance = (x - mean).square().nanmean(0).nan_to_num()
        log_scale = _log_ratio(variance, expected_variance) * counts / (counts + 50)
        return (mean - log_scale.exp() * expected) * counts / (counts + 20), log_scale


def _log_ratio(variance: Tensor, expected: Tensor) -> Tensor:
    return 0.5 * ((variance + JITTER**2) / (expected + JITTER**2)).log()


def _site_effects(x: Tensor, y: Tensor, d: Tensor, n_classes: int) -> tuple[Tensor, Tensor]:
    """Each site's shift and log scale, against what its own classes would lead one to expect."""
    n_sites = int(d.max()) + 1
    mean, counts = group_means(x, d, n_sites)
    variance = group_means((x - mean[d]) ** 2, d, n_sites)[0]
    fourth = group_means((x - mean[d]) ** 4, d, n_sites)[0]
    kurtosis = (fourth.sum(0) / (variance**2 + 1e-3).sum(0)).clamp(min=3)
    gaps = 0 * x  # NaN where a cell is missing
    shift = torch.zeros_like(mean)
    log_scale = torch.zeros_like(mean)
    for _ in range(6):  # the classes and the sites, by turns
        corrected = (x - shift[d]) / log_scale[d].exp()
        centres = group_means(corrected, y, n_classes)[0][y] + gaps
        within = group_means((corrected - centres) ** 2, y, n_classes)[0]
        expected = group_means(centres, d, n_sites)[0]
        expected_variance = group_means((centres - expected[d]) ** 2 + within[y], d, n_sites)[0]
        log_scale = _shrunk(_log_ratio(variance, expected_variance), (kurtosis - 1) / 4, counts)
        shift = _shrunk(mean - log_scale.exp() * expected, within.mean(0), counts)
    return shift, log_scale


def _shrunk(effects: Tensor, row_variance: Tensor, counts: Tensor) -> Tensor:
    """Empirical Bayes for the sites' estimates of each column. The columns share half of their spread."""
    seen = counts > 1
    n_seen = seen.sum(0).clamp(min=1)
    noise = row_variance / counts.clamp(min=1)
    effects = (effects - (effects * seen).sum(0) / n_seen) * seen
    spread = effects.square().sum(0) / (n_seen - 1).clamp(min=1) - (noise * seen).sum(0) / n_seen
    spread = spread.clamp(min=0)
    spread = (spread + spread.mean()) / 2
    return effects * spread / (spread + noise + 1e-9)


def _class_shift_spread(shifts: Tensor, counts: Tensor, n_sites: int) -> tuple[Tensor, Tensor]:
    """The principal directions of whitened class shifts, and their sd along each, less sampling noise."""
    weight = counts / (counts + 20)
    weight = weight / weight.sum()
    covariance = (weight * shifts).T @ shifts - (weight / counts).sum() * torch.eye(shifts.shape[1])
    variances, directions = torch.linalg.eigh(covariance * (n_sites + 1) / max(n_sites - 1, 1))
    variances = variances.clamp(min=0)
    return directions, (0.7 * variances + 0.3 * variances.mean() + _LEAST_CLASS_SHIFT**2).sqrt()


@dataclass(frozen=True)
class ImageSitePrior:
    """What `ImageSiteModel` knows of the training sites.

    `templates` holds each class's mean thumbnail in the average site, and `noise` the variance around it.
    `effect_tril` is the Cholesky factor of the covariance of a site's warp and colour.
    """

    templates: Tensor
    noise: Tensor
    effect_tril: Tensor
    mix: MixPrior

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, effects: Tensor, mix: MixPrior) -> Self:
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
        return cls(templates.view(-1, *x.shape[1:]), noise, tril, mix)

    def log_prob(self, x: Tensor, effect: Tensor) -> Tensor:
        """log p(x | class) up to a constant, as `(rows, classes)`, for thumbnails of a site with `effect`."""
        templates = between(self.templates, torch.zeros_like(effect), effect).flatten(1)
        pixels = x.flatten(1)
        squares = pixels.square().sum(1, keepdim=True) - 2 * pixels @ templates.T + templates.square().sum(1)
        return -0.5 * squares / self.noise

    def matching(self, x: Tensor) -> Tensor:
        """The effect that suits the thumbnails `x` best, on the two main axes along which sites differ."""
        axes, sds, _ = torch.linalg.svd(self.effect_tril)
        steps = torch.linspace(-6, 6, 49)
        effects = (steps[:, None, None] * (axes * sds).T[:2]).flatten(0, 1)
        fits = torch.stack([self.log_prob(x, effect).logsumexp(1).sum() for effect in effects])
        return effects[(fits - steps.repeat_interleave(2) ** 2 / 2).argmax()]
