"""Inferring one new site by SVI, and reading rows through its posterior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from pyro.infer import TraceEnum_ELBO
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.data.preprocessing import Rows
from unbraid.guides.site import SiteGuide
from unbraid.inference import seeded
from unbraid.inference.sites.opinion_pool import Opinions, confusion
from unbraid.inference.sites.priors import matching_moments, matching_warp
from unbraid.inference.sites.rows import LabelledRows, Network, chunks, read, thumbnails
from unbraid.inference.sites.training_sites import TrainingSites, unwarped
from unbraid.inference.types import Batch
from unbraid.models import ImageSiteModel, SiteModel
from unbraid.models.diva.class_densities import JITTER
from unbraid.models.diva.site_priors import ImageSitePrior

STEPS = 60
LEARNING_RATE = 0.2
BATCH_SIZE = 300
"""A step counts its rows once, so no site weighs more against the priors than this many rows would."""
ROW_WEIGHT = 0.35
CLASSIFIER_WEIGHT = 1.5
"""The powers of a row's own likelihood and of the classifier's opinion while the site is inferred."""
FEW_ROWS = 10
"""With this many rows, a prediction is halfway between the unadapted one and the adapted one."""
_MOST_ROWS = 3000
_REREAD_EVERY = 10


@dataclass(frozen=True)
class Moments:
    """The posterior mean and standard deviation of a latent."""

    mean: Tensor
    sd: Tensor

    @classmethod
    def of(cls, posterior: TorchDistribution) -> Self:
        """The moments of one of a guide's distributions."""
        return cls(posterior.mean.detach(), posterior.stddev.detach())


@dataclass(frozen=True)
class SitePosterior:
    """One site's latents: those of `SiteModel` and, for pixels, `ImageSiteModel`'s effect."""

    n_rows: Tensor
    doubt: Tensor
    confusion: Tensor
    mix_counts: Tensor
    shift: Moments
    log_scale: Moments
    class_shift: Moments
    effect: Moments | None = None

    def opinions(self, sites: TrainingSites, network: Network, x: Tensor) -> Opinions:
        """What the story and the classifier say of rows `x` of this site, at the latents' means."""
        opinion, features = _opinion(sites, network, x, self.effect)
        corrected = (features - self.shift.mean) / self.log_scale.mean.exp()
        evidence = _evidence(sites, opinion, self.confusion, network if x.dim() == 2 else None, corrected)
        own = sites.prior.densities.log_prob(_filled(sites, corrected, evidence), self.class_shift.mean)
        return Opinions(torch.stack([own, evidence, self.mix_counts.log().expand_as(own)]), opinion.exp())

    def chances(self, sites: TrainingSites, network: Network, x: Tensor) -> Tensor:
        """The probability of each class for rows `x` of this site."""
        adapted = replace(sites.pooling, doubt=self.doubt).chances(self.opinions(sites, network, x))
        unadapted = _opinion(sites, network, x, None)[0].exp()
        return unadapted.lerp(adapted, self.n_rows / (self.n_rows + FEW_ROWS))

    def removed(self, sites: TrainingSites, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """The rows `x` as the average training site would have made them. `y` is -1 where unknown."""
        if x.dim() > 2:
            return x if self.effect is None else unwarped(x, self.effect.mean)
        reference = sites.reference
        chances = self.chances(sites, network, x)
        chances[y >= 0] = F.one_hot(y[y >= 0], chances.shape[1]).to(chances.dtype)
        corrected = self._corrected(sites, reference.standardised(x), chances)
        return corrected * reference.spread + reference.centre

    def unusualness(self, sites: TrainingSites) -> float:
        """The size of this site's effect over the size that the training sites led one to expect."""
        prior = sites.prior
        shift = self.shift.mean.norm() / torch.vstack([prior.shift_trends, prior.shift_sd]).norm()
        if self.effect is not None and sites.image_prior is not None:
            return float(shift.maximum(self.effect.mean.norm() / sites.image_prior.effect_tril.norm()))
        scale = self.log_scale.mean.norm() / torch.vstack([prior.scale_trends, prior.scale_sd]).norm()
        return float(shift.maximum(scale))

    def familiarity(self, sites: TrainingSites, network: Network, x: Tensor, chances: Tensor) -> Tensor:
        """How familiar rows `x` with these `chances` are, once this site's effect is removed."""
        features = _opinion(sites, network, x, self.effect)[1]
        return sites.reference.familiarity(self._corrected(sites, features, chances))

    def _corrected(self, sites: TrainingSites, features: Tensor, chances: Tensor) -> Tensor:
        corrected = (features - self.shift.mean) / self.log_scale.mean.exp()
        return corrected - chances @ sites.prior.densities.unwhiten(self.class_shift.mean)


def infer_site(
    sites: TrainingSites, network: Network, rows: Rows, y: np.ndarray, positions: np.ndarray, seed: int
) -> SitePosterior:
    """Fit the posterior of the site that the rows at `positions` come from.

    Args:
        sites, network: What the fit keeps of its training sites, and its classifier.
        rows, y: Rows and their classes, which are -1 where unknown.
        positions: The site's rows. Of very many, a random 3,000 are read, the labelled ones first.
        seed: Fixes every random choice.

    Returns:
        The posterior.
    """
    positions = np.random.default_rng(seed).permutation(positions)
    positions = positions[np.argsort(y[positions] < 0, kind="stable")][:_MOST_ROWS]
    labels = torch.from_numpy(y[positions]).long()
    with seeded(torch.device("cpu"), seed), torch.enable_grad():
        effect = None
        if sites.image_prior is not None:
            small = torch.cat([thumbnails(x) for _, x in chunks(rows, positions)])
            effect = _infer_warp(sites.image_prior, small, labels)
        parts = [_opinion(sites, network, x, effect) for _, x in chunks(rows, positions)]
        opinion, features = (torch.cat(part) for part in zip(*parts, strict=True))
        table_network = network if len(rows.shape) == 2 else None
        named = confusion(opinion[labels >= 0].exp(), labels[labels >= 0])
        posteriors = _infer_columns(sites, table_network, features, opinion, named, labels)
    site = SitePosterior(
        n_rows=torch.tensor(float(len(positions))),
        doubt=sites.pooling.doubt,
        confusion=named,
        mix_counts=posteriors["mix"].concentration.detach(),
        shift=Moments.of(posteriors["shift"]),
        log_scale=Moments.of(posteriors["log_scale"]),
        class_shift=Moments.of(posteriors["class_shift"]),
        effect=effect,
    )
    known = labels >= 0
    if not known.any():
        return site
    opinions = [site.opinions(sites, network, x) for _, x in chunks(rows, positions[known.numpy()])]
    return replace(site, doubt=sites.pooling.doubt_after(Opinions.joined(opinions), labels[known]))


def remove_sites(sites: TrainingSites, network: Network, data: LabelledRows, seed: int) -> Tensor:
    """Infer each domain of `data` as a new site, and return all rows without their site's effect."""
    corrected = torch.empty(data.rows.shape)
    for domain in np.unique(data.d):
        positions = np.flatnonzero(data.d == domain)
        site = infer_site(sites, network, data.rows, data.y, positions, seed)
        for at, x in chunks(data.rows, positions):
            corrected[at] = site.removed(sites, network, x, torch.from_numpy(data.y[at]))
    return corrected


def _infer_columns(
    sites: TrainingSites, network: Network | None, x: Tensor, opinion: Tensor, named: Tensor, y: Tensor
) -> dict[str, TorchDistribution]:
    """Fit `SiteModel`. With a `network`, the classifier reads the corrected rows again now and then."""
    prior = sites.prior
    shift, log_scale = matching_moments(prior, x)
    starts = {
        "trend": (torch.zeros(len(prior.shift_trends)), torch.ones(())),
        "shift": (shift, prior.shift_sd),
        "log_scale": (log_scale, prior.scale_sd),
        "class_shift": (torch.zeros_like(prior.class_shift_sd), prior.class_shift_sd),
        "log_closeness": (prior.mix.closeness.log(), torch.ones(())),
    }
    guide = SiteGuide(starts, prior.mix.usual * min(len(x), BATCH_SIZE) + 0.5)
    evidence = torch.empty_like(opinion)
    filled = _filled(sites, x, opinion)
    # A constant column would be likeliest at a scale of zero, so it gets a little noise.
    blur = (JITTER**2 - filled.var(0, correction=0)).clamp(min=0).sqrt()
    weight = torch.where(y >= 0, 1.0, ROW_WEIGHT)

    def batches(step: int) -> Batch:
        if step % _REREAD_EVERY == 0:
            now = guide.posteriors()
            corrected = ((x - now["shift"].mean) / now["log_scale"].mean.exp()).detach()
            read_again = CLASSIFIER_WEIGHT * _evidence(sites, opinion, named, network, corrected)
            evidence.copy_(_with_labels(read_again, y))
            filled.copy_(_filled(sites, x, evidence))
        at = _batch(y)
        blurred = filled[at] + blur * torch.randn_like(filled[at])
        return {"x": blurred, "present": ~x[at].isnan(), "evidence": evidence[at], "weight": weight[at]}

    return _fit(SiteModel(prior), guide, batches)


def _infer_warp(prior: ImageSitePrior, x: Tensor, y: Tensor) -> Moments:
    """Fit `ImageSiteModel`, from the best of many effects, since a large turn has many local optima."""
    evidence = _with_labels(torch.zeros(len(x), len(prior.templates)), y)
    starts = {
        "effect": (matching_warp(prior, x[_batch(y)]), torch.tensor(0.05)),
        "log_closeness": (prior.mix.closeness.log(), torch.ones(())),
    }
    guide = SiteGuide(starts, prior.mix.usual * min(len(x), BATCH_SIZE) + 0.5)

    def batches(step: int) -> Batch:
        at = _batch(y)
        return {"x": x[at], "evidence": evidence[at]}

    return Moments.of(_fit(ImageSiteModel(prior), guide, batches)["effect"])


def _fit(model: nn.Module, guide: SiteGuide, batches: Callable[[int], Batch]) -> dict[str, TorchDistribution]:
    """SVI with a short memory and a falling rate, which suits a few steps from a good start."""
    elbo = TraceEnum_ELBO(max_plate_nesting=1)
    optimizer = torch.optim.Adam(guide.parameters(), betas=(0.8, 0.95), fused=True)
    with pyro.validation_enabled(False):
        for step in range(STEPS):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            optimizer.zero_grad()
            elbo.differentiable_loss(model, guide, **batches(step)).backward()
            if step < STEPS // 4:  # a mix that moves first can drop a class before its rows are found
                guide.log_counts.grad = None
            optimizer.step()
    return guide.posteriors()


def _batch(y: Tensor) -> Tensor:
    """Random positions. Labelled rows, being few and informative, get the first third of the places."""
    order = torch.randperm(len(y))
    first = order[y[order] >= 0][: BATCH_SIZE // 3]
    return torch.cat([first, order[~torch.isin(order, first)]])[:BATCH_SIZE]


def _opinion(
    sites: TrainingSites, network: Network, x: Tensor, effect: Moments | None
) -> tuple[Tensor, Tensor]:
    """The classifier's log probabilities and the standardised features, with an image's `effect` undone."""
    if effect is not None:
        x = unwarped(x, effect.mean)
    logits, features = read(network, x)
    return sites.log_probs(logits, features), sites.reference.standardised(features)


def _evidence(
    sites: TrainingSites, opinion: Tensor, named: Tensor, network: Network | None, corrected: Tensor
) -> Tensor:
    """The classifier's `opinion` as a log likelihood, allowing for how it `named` the site's labelled rows.

    With a table's `network`, its opinion of the `corrected` rows is as likely to be the right one.
    """
    ratios = (opinion.exp() / sites.class_shares) @ named.T
    if network is not None:
        rows = corrected * sites.reference.spread + sites.reference.centre
        ratios = (ratios + _opinion(sites, network, rows, None)[0].exp() / sites.class_shares) / 2
    return ratios.clamp(min=1e-12).log()


def _with_labels(evidence: Tensor, y: Tensor) -> Tensor:
    """`evidence`, with every other class ruled out where a row has a label."""
    certain = 1e4 * (F.one_hot(y.clamp(min=0), evidence.shape[1]).to(evidence.dtype) - 1)
    return torch.where(y[:, None] >= 0, certain, evidence)


def _filled(sites: TrainingSites, x: Tensor, evidence: Tensor) -> Tensor:
    """`x` with the mean of the classes that `evidence` favours in each missing cell."""
    return torch.where(x.isnan(), evidence.softmax(1) @ sites.prior.densities.means, x)
