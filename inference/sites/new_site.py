"""Inferring one new site, and reading rows through its posterior.

The site's story may not suit it, so every answer averages two accounts, each with a class mix of its own.
In the first, the classifier reads the rows as they are. In the second, the site has moved them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.data.preprocessing import Rows
from unbraid.guides.site import SiteGuide
from unbraid.inference import seeded
from unbraid.inference.sites.mix import MixPosterior, infer_mix
from unbraid.inference.sites.priors import matching_moments, matching_warp, slip_scale
from unbraid.inference.sites.rows import Network, chunks, read, thumbnails, with_labels
from unbraid.inference.sites.training_sites import TrainingSites, unwarped
from unbraid.inference.svi.plain_sum import plain_terms
from unbraid.inference.types import Batch
from unbraid.models import ImageSiteModel, MixModel, SiteModel
from unbraid.models.diva.class_densities import JITTER
from unbraid.models.diva.site_priors import ImageSitePrior

STEPS = 60
LEARNING_RATE = 0.2
BATCH_SIZE = 300
"""A step counts its rows once, so no site weighs more against the priors than this many rows would."""
ROW_WEIGHT = 0.35
CLASSIFIER_WEIGHT = 1.5
"""The powers of a row's own likelihood and of the classifier's opinion while the site is inferred."""
NUMBERS_IN_A_ROW = 4
"""An unlabelled row counts as no more than this many of its axes. A wide one would outvote the classifier,
and the classes' means would then wander off to any clusters that the site has."""
POWERS = (0.27, 0.55)
"""Those of the same two in a prediction. Both rest on the same row, so their plain product is too sure."""
FEW_ROWS = 10
"""With this many rows, a prediction is halfway between the unadapted one and the adapted one."""
_DOUBT_IN_LABELS = 10  # the prior of the doubt weighs as much as this many labels
_MIX_DRAWS = 2000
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
class Opinions:
    """What is known of the class of some rows of one site.

    `accounts` has the log probabilities of both, under the training mix, as `(2, rows, classes)`. `evidence`
    is the classifier's log likelihood. A row is `disputed` if, without the site's effect, the story and the
    classifier still name different classes.
    """

    accounts: Tensor
    evidence: Tensor
    disputed: Tensor

    def doubt(self, y: Tensor) -> Tensor:
        """The probability of the first account, given the rows' classes `y`, which are -1 where unknown.

        Its Beta prior grows with the share of disputed rows. Each label is then explained by one account or
        the other, and expectation maximisation finds their shares.
        """
        expected = (0.25 + 1.3 * self.disputed.to(self.accounts.dtype).mean()).clamp(max=0.9)
        first, second = self.accounts[:, y >= 0, y[y >= 0]]
        doubt = expected
        for _ in range(30):
            shares = (doubt.logit() + first - second).sigmoid()
            doubt = (_DOUBT_IN_LABELS * expected + shares.sum()) / (_DOUBT_IN_LABELS + len(shares))
        return doubt


@dataclass(frozen=True)
class SitePosterior:
    """One site's latents: those of `SiteModel`, draws of its class `mix` and, for pixels, its `effect`.

    `doubt` is the probability of the first account. `offsets` has a row for each account, which turns its
    log probabilities into ones for its class mix. `confusion` is the classifier's on the site's labels.
    """

    n_rows: Tensor
    powers: Tensor
    confusion: Tensor
    doubt: Tensor
    offsets: Tensor
    mix: Tensor
    shift: Moments
    log_scale: Moments
    class_shift: Moments
    effect: Moments | None = None

    def opinions(
        self, sites: TrainingSites, network: Network | None, opinion: Tensor, features: Tensor
    ) -> Opinions:
        """What is known of rows from `_read`, at the latents' means. A table's `network` reads them again."""
        corrected = (features - self.shift.mean) / self.log_scale.mean.exp()
        reread = opinion
        ratios = (opinion.exp() / sites.class_shares) @ self.confusion.T
        if network is not None:
            reread = _read(sites, network, corrected * sites.reference.spread + sites.reference.centre)[0]
            ratios = (ratios + reread.exp() / sites.class_shares) / 2
        evidence = ratios.clamp(min=1e-12).log()
        own = sites.prior.densities.log_prob(_filled(sites, corrected, evidence), self.class_shift.mean)
        pooled = self.powers[0] * own + self.powers[1] * evidence + sites.class_shares.log()
        disputed = own.argmax(1) != (reread - sites.class_shares.log()).argmax(1)
        return Opinions(torch.stack([opinion, pooled.log_softmax(1)]), evidence, disputed)

    def chances(self, sites: TrainingSites, network: Network, x: Tensor) -> Tensor:
        """The probability of each class for rows `x` of this site."""
        table_network = network if x.dim() == 2 else None
        accounts = self.opinions(sites, table_network, *_read(sites, network, x, self.effect)).accounts
        as_they_are, moved = (accounts + self.offsets[:, None]).softmax(2)
        unadapted = _read(sites, network, x)[0].exp()
        return unadapted.lerp(moved.lerp(as_they_are, self.doubt), self.n_rows / (self.n_rows + FEW_ROWS))

    def removed(self, sites: TrainingSites, network: Network, x: Tensor, y: Tensor) -> Tensor:
        """The standardised rows `x` of a table, without this site's effect. `y` is -1 where unknown."""
        chances = self.chances(sites, network, x)
        chances[y >= 0] = F.one_hot(y[y >= 0], chances.shape[1]).to(chances.dtype)
        return self._corrected(sites, sites.reference.standardised(x), chances)

    def draws(self, sites: TrainingSites, count: int) -> dict[str, Tensor]:
        """Draws of the latents by name. One with more of a faint class has less of a shift towards it."""
        found = {"mix": self.mix[torch.randperm(max(count, len(self.mix)))[:count] % len(self.mix)]}
        for name in ("shift", "log_scale", "class_shift", "effect"):
            if latent := getattr(self, name):
                found[name] = torch.normal(latent.mean.expand(count, *latent.mean.shape), latent.sd)
        hits, false_alarms = sites.naming
        unseen = (found["mix"] - self.mix.mean(0)) * (1 - hits + false_alarms)
        found["shift"] -= found["log_scale"].exp() * (unseen @ sites.prior.densities.means)
        return found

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
        features = _read(sites, network, x, self.effect)[1]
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
    positions, labels = _sample(y, positions, seed)
    effect = infer_effect(sites, rows, y, positions, seed)
    parts = [_read(sites, network, x, effect) for _, x in chunks(rows, positions)]
    opinion, features = (torch.cat(part) for part in zip(*parts, strict=True))
    table_network = network if len(rows.shape) == 2 else None
    with seeded(torch.device("cpu"), seed):
        return _infer_columns(sites, table_network, features, opinion, labels, effect)


def infer_effect(
    sites: TrainingSites, rows: Rows, y: np.ndarray, positions: np.ndarray, seed: int
) -> Moments | None:
    """The warp and colour of a site of images, if the fit knows any. The arguments are `infer_site`'s."""
    if sites.image_prior is None:
        return None
    positions, labels = _sample(y, positions, seed)
    small = torch.cat([thumbnails(x) for _, x in chunks(rows, positions)])
    with seeded(torch.device("cpu"), seed):
        return _infer_warp(sites.image_prior, small, labels)


def _sample(y: np.ndarray, positions: np.ndarray, seed: int) -> tuple[np.ndarray, Tensor]:
    """The positions to read, and their labels."""
    positions = np.random.default_rng(seed).permutation(positions)
    positions = positions[np.argsort(y[positions] < 0, kind="stable")][:_MOST_ROWS]
    return positions, torch.from_numpy(y[positions]).long()


def _infer_columns(
    sites: TrainingSites,
    network: Network | None,
    x: Tensor,
    opinion: Tensor,
    y: Tensor,
    effect: Moments | None,
) -> SitePosterior:
    """Fit `SiteModel` and `MixModel` by turns. A table's `network` reads the corrected rows at each turn."""
    prior = sites.prior
    mix_model = MixModel(prior.mix, sites.naming, slip_scale(prior))
    as_they_are = infer_mix(mix_model, opinion.exp(), sites.class_shares, y)
    mix = _first_mix(sites, x, as_they_are.mean, y)
    shift, log_scale = matching_moments(prior, x, mix)
    starts = {
        "trend": (torch.zeros(len(prior.shift_trends)), torch.ones(())),
        "shift": (shift, prior.shift_sd),
        "log_scale": (log_scale, prior.scale_sd),
        "class_shift": (torch.zeros_like(prior.class_shift_sd), prior.class_shift_sd),
    }
    guide = SiteGuide(starts)
    # What the labelled rows of each class were named, beyond three imagined rows that were named rightly.
    named = (3 * torch.eye(len(mix))).index_add(0, y[y >= 0], opinion[y >= 0].exp())
    evidence = torch.empty_like(opinion)
    filled = _filled(sites, x, opinion)
    # A constant column would be likeliest at a scale of zero, so it gets a little noise.
    blur = (JITTER**2 - filled.var(0, correction=0)).clamp(min=0).sqrt()
    n_axes = prior.densities.axes.shape[1]
    weight = torch.where(y >= 0, 1.0, min(ROW_WEIGHT, NUMBERS_IN_A_ROW / n_axes))

    def site_now() -> tuple[SitePosterior, Opinions, MixPosterior]:
        site = SitePosterior(
            n_rows=torch.tensor(float(len(x))),
            powers=torch.tensor(POWERS),
            confusion=F.normalize(named, p=1),
            doubt=torch.zeros(()),
            offsets=torch.zeros(2, len(mix)),
            mix=mix[None],
            effect=effect,
            **{name: Moments.of(q) for name, q in guide.posteriors().items() if name != "trend"},
        )
        opinions = site.opinions(sites, network, opinion, x)
        return site, opinions, infer_mix(mix_model, opinions.accounts[1].exp(), sites.class_shares, y)

    def batches(step: int) -> Batch:
        if step % _REREAD_EVERY == 0:
            _, opinions, moved = site_now()
            if step:
                mix.copy_(moved.mean.lerp(as_they_are.mean, opinions.doubt(y)))
            evidence.copy_(with_labels(CLASSIFIER_WEIGHT * opinions.evidence, y))
            filled.copy_(_filled(sites, x, evidence))
        at = _batch(y)
        rows = {"x": filled[at] + blur * torch.randn_like(filled[at]), "present": ~x[at].isnan()}
        return rows | {"mix": mix, "evidence": evidence[at], "weight": weight[at]}

    _fit(SiteModel(prior), guide, batches)
    site, opinions, moved = site_now()
    doubt = opinions.doubt(y)
    n_first = int(doubt * _MIX_DRAWS)
    mixes = torch.cat([as_they_are.draws(n_first), moved.draws(_MIX_DRAWS - n_first)])
    return replace(
        site, doubt=doubt, offsets=torch.stack([as_they_are.offsets(), moved.offsets()]), mix=mixes
    )


def _first_mix(sites: TrainingSites, x: Tensor, seen: Tensor, y: Tensor) -> Tensor:
    """The usual mix, the one `seen` before adapting or the labels', whichever suits the rows once shifted."""
    prior = sites.prior

    def log_likelihood(mix: Tensor) -> float:
        shift, log_scale = matching_moments(prior, x, mix)
        corrected = _filled(sites, (x - shift) / log_scale.exp(), mix.log()[None])
        by_class = prior.densities.log_prob(corrected) + with_labels(mix.log()[None], y)
        return float(by_class.logsumexp(1).sum() - (~x.isnan() * log_scale).sum())

    candidates = [prior.mix.usual, seen]
    if (y >= 0).any():
        counts = torch.bincount(y[y >= 0], minlength=len(seen)) + prior.mix.usual
        candidates.append(counts / counts.sum())
    return max(candidates, key=log_likelihood).clone()


def _infer_warp(prior: ImageSitePrior, x: Tensor, y: Tensor) -> Moments:
    """Fit `ImageSiteModel`, from the best of many effects, since a large turn has many local optima."""
    evidence = with_labels(torch.zeros(len(x), len(prior.templates)), y)
    guide = SiteGuide({"effect": (matching_warp(prior, x[_batch(y)]), torch.tensor(0.05))})

    def batches(step: int) -> Batch:
        at = _batch(y)
        return {"x": x[at], "evidence": evidence[at]}

    _fit(ImageSiteModel(prior), guide, batches)
    return Moments.of(guide.posteriors()["effect"])


def _fit(model: nn.Module, guide: SiteGuide, batches: Callable[[int], Batch]) -> None:
    """SVI with a short memory and a falling rate, which suits a few steps from a good start."""
    optimizer = torch.optim.Adam(guide.parameters(), betas=(0.8, 0.95), fused=True)
    with pyro.validation_enabled(False), torch.enable_grad():
        for step in range(STEPS):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            optimizer.zero_grad()
            terms = plain_terms(model, guide, batches(step), nesting=1)
            torch.stack(list(terms.values())).sum().backward()
            optimizer.step()


def _batch(y: Tensor) -> Tensor:
    """Random positions. Labelled rows, being few and informative, get the first third of the places."""
    order = torch.randperm(len(y))
    first = order[y[order] >= 0][: BATCH_SIZE // 3]
    return torch.cat([first, order[~torch.isin(order, first)]])[:BATCH_SIZE]


def _read(
    sites: TrainingSites, network: Network, x: Tensor, effect: Moments | None = None
) -> tuple[Tensor, Tensor]:
    """The classifier's log probabilities and the standardised features, with an image's `effect` undone."""
    if effect is not None:
        x = unwarped(x, effect.mean)
    logits, features = read(network, x)
    return sites.log_probs(logits, features), sites.reference.standardised(features)


def _filled(sites: TrainingSites, x: Tensor, evidence: Tensor) -> Tensor:
    """`x` with the mean of the classes that `evidence` favours in each missing cell."""
    return torch.where(x.isnan(), evidence.softmax(1) @ sites.prior.densities.means, x)
