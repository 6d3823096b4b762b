"""What a fit keeps of its training sites, so that it can meet a new one without the training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.inference.sites.clusters import Clusters
from unbraid.inference.sites.familiarity import Familiarity
from unbraid.inference.sites.mix import naming_rates
from unbraid.inference.sites.priors import fit_image_prior, fit_mix_prior, fit_site_prior
from unbraid.inference.sites.rows import LabelledRows, Network, chunks, read, thumbnails, with_labels
from unbraid.models.diva.population import ImagePopulation, between
from unbraid.models.diva.site_priors import ImageSitePrior, SitePrior


def unwarped(x: Tensor, effects: Tensor) -> Tensor:
    """Images without the warp and colour of their site."""
    return between(x, effects, torch.zeros_like(effects)).clamp(0, 1)


def image_effects(program: nn.Module) -> Tensor | None:
    """Each domain's warp and colour, if the program's `population` is one of images."""
    population = getattr(program, "population", None)
    return population.effects.cpu() if isinstance(population, ImagePopulation) else None


@dataclass(frozen=True)
class Reference:
    """The training rows' features: how to standardise them, and which ones look familiar."""

    centre: Tensor
    spread: Tensor
    familiarity: Familiarity

    @classmethod
    def fit(cls, features: Tensor, y: Tensor, n_classes: int) -> Self:
        """Learn from the `features` of `read` and their classes `y`."""
        centre = features.nanmean(0).nan_to_num()
        spread = (features - centre).square().nanmean(0).nan_to_num().sqrt().clamp(min=0.1)
        return cls(centre, spread, Familiarity.fit((features - centre) / spread, y, n_classes))

    def standardised(self, features: Tensor) -> Tensor:
        """Features as the site's story reads them."""
        return (features - self.centre) / self.spread


@dataclass(frozen=True)
class TrainingSites:
    """The reference for rows, the priors for a new site, and what calibration found.

    `naming` is that of `MixModel`. A fit of a table without labels has `clusters` in place of classes.
    """

    reference: Reference
    prior: SitePrior
    class_shares: Tensor
    naming: Tensor
    image_prior: ImageSitePrior | None = None
    temperature: Tensor | None = None
    clusters: Clusters | None = None

    def log_probs(self, logits: Tensor, features: Tensor) -> Tensor:
        """The log probability of each class, from the two results of `read`.

        Calibrated logits also shrink as a row lies further from the training rows.
        """
        if self.temperature is not None:
            remoteness = self.reference.familiarity.remoteness(self.reference.standardised(features))
            logits = logits / self.temperature / remoteness[:, None]
        return logits.log_softmax(1)

    def classify(self, logits: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """`log_probs`, and each row's familiarity."""
        familiarity = self.reference.familiarity(self.reference.standardised(features))
        return self.log_probs(logits, features), familiarity


def summarise_sites(
    network: Network, data: LabelledRows, effects: Tensor | None, temperature: Tensor | None = None
) -> TrainingSites:
    """Learn what the training sites are like. It draws random numbers.

    Args:
        network: The fitted classifier, which stands in for missing labels. After a fit without labels, it
            has one class.
        data: A bounded number of training rows.
        effects: Each domain's warp and colour, for a model that has an `ImagePopulation`.
        temperature: That of `network`, if it has one.

    Returns:
        The summary.
    """
    logits, features = data.read(network)
    if temperature is not None:
        logits = logits / temperature
    n_classes = logits.shape[1]
    labels = data.labels()
    # A row without a label counts for each class by its chance. A class that is seldom the likeliest would
    # otherwise get almost no share, and any chance of it in a new site would be read as strong evidence.
    chances = with_labels(logits, labels).softmax(1)
    labels = chances.argmax(1)
    sites = torch.from_numpy(np.unique(data.d[data.positions], return_inverse=True)[1])
    mix = fit_mix_prior(chances, sites)
    reference = Reference.fit(features, labels, n_classes)
    image_prior = None
    if effects is not None:
        small = []
        parts = []
        for at, x in chunks(data.rows, data.positions):
            images = unwarped(x, effects[data.d[at]])
            small.append(thumbnails(images))
            parts.append(read(network, images)[1])
        features = torch.cat(parts)
        image_prior = fit_image_prior(torch.cat(small), labels, effects, mix)
    prior = fit_site_prior(reference.standardised(features), labels, sites, mix)
    counts = chances.sum(0) + 0.5
    clusters = None
    if n_classes == 1 and len(data.rows.shape) == 2:
        clusters = Clusters.fit(reference.standardised(features), sites)
    shares = counts / counts.sum()
    naming = naming_rates(logits.softmax(1), shares)
    return TrainingSites(reference, prior, shares, naming, image_prior, temperature, clusters)
