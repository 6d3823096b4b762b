"""The posterior of a site's class mix. Each class's share and slip are summed over a grid."""

import math
from dataclasses import dataclass

import torch
from pyro import poutine
from torch import Tensor
from torch.nn import functional as F
from torch.special import log_ndtr, ndtr

from unbraid.inference.programs import sample_sites
from unbraid.models.diva.site import MixModel

_CELLS = 128
_ANGLES = (torch.arange(_CELLS) + 0.5) * math.pi / 2 / _CELLS
_SHARES = _ANGLES.sin().square()  # finest near 0 and 1, where the sampling error is least
_STEPS = torch.linspace(-4.5, 4.5, 73)  # slips are spaced as the sinh of these, to reach far into the tails
_EITHER = torch.arange(2.0)[:, None, None]
_CLASSES_AT_A_TIME = 32


@dataclass(frozen=True)
class MixPosterior:
    """For each class, the `weights` of the cells of shares, given rows' `chances` under an `assumed` mix."""

    weights: Tensor
    chances: Tensor
    assumed: Tensor

    @property
    def mean(self) -> Tensor:
        """The share of each class."""
        return F.normalize((self.weights * _SHARES).sum(1), p=1, dim=0)

    def offsets(self) -> Tensor:
        """What to add to the log chances of the site's rows to suit this mix.

        Beyond Bayes' rule they undo the slip, by up to one nat, so that the mean prediction is this mix.
        """
        by_bayes = (self.mean / self.assumed).log()
        slip = torch.zeros_like(by_bayes)
        for _ in range(20):
            predicted = F.normalize(self.chances * (by_bayes - slip).exp(), p=1).mean(0)
            slip = (slip + (predicted / self.mean).log()).clamp(-1, 1)
        return by_bayes - slip

    def draws(self, count: int) -> Tensor:
        """Whole mixes. What one class gains comes from those that the rows' chances confuse it with."""
        chances = self.chances.lerp(self.mean, 0.05).double()
        covariance = torch.diag(chances.mean(0) + 1e-7) - chances.T @ chances / len(chances)
        root = torch.linalg.cholesky(covariance).to(torch.get_default_dtype())
        normal = F.normalize(root, dim=1, eps=1e-30) @ torch.randn(len(root), count)
        cells = torch.searchsorted(self.weights.cumsum(1), ndtr(normal)).clamp(max=_CELLS - 1)
        angles = (cells + torch.rand(cells.shape)) * math.pi / 2 / _CELLS
        return F.normalize(angles.sin().square().T, p=1, dim=1)


def infer_mix(model: MixModel, chances: Tensor, assumed: Tensor, y: Tensor) -> MixPosterior:
    """Infer the mix from the rows' `chances` under an `assumed` mix, and their labels `y` other than -1."""
    n_rows, n_classes = chances.shape
    named = (chances / assumed).argmax(1).bincount(minlength=n_classes) / n_rows
    by_labels = _log_p_labels(y, n_classes)
    slips = model.slip_scale * _STEPS.sinh() / 2
    # The dimensions are those of unlike, of anew or the slip, of the share, and of the class.
    grid = {"unlike": _EITHER[..., None], "anew": _EITHER, "slip": slips[:, None, None]}
    story = poutine.trace(poutine.condition(model, grid | {"share": _SHARES[:, None]}))
    parts = []
    for classes in torch.arange(n_classes).split(_CLASSES_AT_A_TIME):
        trace = story.get_trace(classes, named[classes], n_rows)
        log_p = {name: site["fn"].log_prob(site["value"]) for name, site in sample_sites(trace)}
        # The grids are uneven, so each density is multiplied by the width of its cell.
        share = (log_p["anew"] + log_p["share"]).logsumexp(1)
        share = share + (2 * _ANGLES).sin().log()[:, None] + by_labels[:, classes]
        slip = log_p["slip"] + _STEPS.cosh().log()[:, None, None]
        parts.append(share + (slip + log_p["named"]).logsumexp(0))
    joint = torch.cat(parts, 2)

    # The shares add up to 1, so the classes count as one fewer than they are.
    evidence = joint.logsumexp(1).mean(1) * (n_classes - 1)
    unlike = (log_p["unlike"].flatten() + evidence).softmax(0)
    return MixPosterior(joint.softmax(1).permute(2, 1, 0) @ unlike, chances, assumed)


def _log_p_labels(y: Tensor, n_classes: int) -> Tensor:
    """The log likelihood of each share of each class.

    Labels for part of a site may be no random sample. Chosen ones often name a single class, such as the
    confirmed cases, and they only show that the site has at least so many of each.
    """
    labels = y[y >= 0]
    counts = labels.bincount(minlength=n_classes).to(_SHARES.dtype)
    at_random = torch.distributions.Binomial(len(labels), _SHARES[:, None]).log_prob(counts)
    chosen = 0.2 * (y < 0).to(_SHARES.dtype).mean() ** 4
    by_choice = 0.5 * (counts.max() == len(labels)) + 0.5 / (len(labels) + 1)
    least = (counts / len(y)).sqrt().asin()
    enough = log_ndtr((_ANGLES[:, None] - least) * 2 * len(y) ** 0.5) * (counts > 0)
    return torch.logaddexp(at_random + (1 - chosen).log(), (chosen * by_choice).log() + enough)


def naming_rates(chances: Tensor, shares: Tensor) -> Tensor:
    """`MixModel`'s `naming`, from the calibrated `chances` of rows whose classes have these `shares`."""
    names = (chances / shares).argmax(1)
    hits = torch.zeros_like(shares).index_add(0, names, chances.gather(1, names[:, None])[:, 0])
    false_alarms = names.bincount(minlength=len(shares)) - hits
    members = chances.sum(0)
    return torch.stack([(hits + 0.5) / (members + 1), (false_alarms + 0.5) / (len(chances) - members + 1)])
