"""The priors of a new site. `inference/sites/priors.py` estimates them from the training sites."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unbraid.models.diva.class_densities import ClassDensities
from unbraid.models.diva.population import between


@dataclass(frozen=True)
class MixPrior:
    """The `usual` share of each class, and the Dirichlet concentration with which sites keep to it."""

    usual: Tensor
    closeness: Tensor


@dataclass(frozen=True)
class SitePrior:
    """What `SiteModel` knows of the training sites, in standardised columns.

    `densities` describes rows whose site was removed, and `variances` is each class's variance in each
    column. Shifts and log scales vary together along the rows of the `trends`, and singly by their `sd`.
    """

    densities: ClassDensities
    variances: Tensor
    shift_trends: Tensor
    scale_trends: Tensor
    shift_sd: Tensor
    scale_sd: Tensor
    class_shift_sd: Tensor
    mix: MixPrior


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

    def log_prob(self, x: Tensor, effect: Tensor) -> Tensor:
        """log p(x | class) up to a constant, as `(rows, classes)`, for thumbnails of a site with `effect`."""
        templates = between(self.templates, torch.zeros_like(effect), effect).flatten(1)
        pixels = x.flatten(1)
        squares = pixels.square().sum(1, keepdim=True) - 2 * pixels @ templates.T + templates.square().sum(1)
        return -0.5 * squares / self.noise
