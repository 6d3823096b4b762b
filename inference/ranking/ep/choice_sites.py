"""The Gaussian factor that stands for an answer on k items, in expectation propagation.

An answer depends on differences of scores alone, so its factor is a sum of factors on the margins of its
pairs. Let r be the answer's log likelihood less the logarithm of its factor. By Stein's identity, the moments
are matched when, under the posterior times exp(r), the gradient of r has the mean 0 and the covariance
-E[Hessian of r]. These expectations are over derivatives, and the factor has taken out most of what varies.
So a few points give them well, even for a long ranking, where weighted draws from the cavity would fail.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from unbraid.models.rovae.plackett_luce import Picks

_DESIGNS = 61  # sets of points, which the answers take in turn so that their errors cancel
_NEGLIGIBLE = -30.0  # a log weight. Smaller ones give subnormal numbers, which are slow
#: A doubtful answer widens the posterior, but by no more than this share of its variance.
_MOST_WIDENING = 0.5


class Matched(NamedTuple):
    """What answers make of their cavities.

    Attributes:
        precision, shift: The factors that they want, on one pair after the other.
        log_ratio: `(answers, slopes)`: by how much each slope explains an answer better than a guess does.
        log_chance: The log probability of each answer, over that of a guess.
        lead: `(answers, 2)`: the mean and deviation of the first item's lead over the last, in the cavity.
        scale_gradient: The derivative of the log evidence of all answers in the logarithm of all slopes.
    """

    precision: Tensor
    shift: Tensor
    log_ratio: Tensor
    log_chance: Tensor
    lead: Tensor
    scale_gradient: Tensor


def points_for(deviation: float) -> int:
    """How many points an answer needs, if its margins are known to within so many logits."""
    if deviation < 0.1:  # its curve hardly bends across them
        return 1
    return 2 * min(int(1 + 6 * deviation), 16)


def match(
    picks: Picks, margins: Tensor, count: Tensor, slopes: Tensor, log_prior: Tensor, n_points: int
) -> Matched:
    """One update of the factors of some answers, all on k items.

    Args:
        picks: The answers.
        margins: `(4, answers, pairs)`: the posterior's means and variances, and the factors' precisions and
            shifts. The pairs are those of `torch.triu_indices(k, k, 1)`.
        count: How often each was given. Its factor stands for all these copies.
        slopes: `(answers, slopes)`: how many logits a unit of the scores may be to an annotator who looks.
        log_prior: `(answers, 1 + slopes)` log probabilities of a guess and of each slope.
        n_points: At how many points to evaluate each answer.
    """
    n, _, k = picks.picked.shape
    margin, variance, links, shift = margins
    mean = _net(margin, k) / k
    root = _root(variance, k)
    precision = _laplacian(links, k)
    pull = _net(shift - links * margin, k)[..., None]

    # The cavity lacks one whole answer. For one of fractional weight, that is as much as can be spared.
    strength = torch.linalg.matrix_norm(root.mT @ precision @ root)
    copies = torch.maximum(count, (2 * strength).clamp(max=1)).clamp(min=1e-12)[:, None, None]
    precision = precision / copies
    pull = pull / copies
    log_normaliser, guess_offset, guess_root = _cavity(root, precision, pull)

    offset = root @ _points(k - 1, n_points).to(count)[torch.arange(n, device=count.device) % _DESIGNS]
    factor_gradient = pull - precision @ offset
    log_factor = (offset * (pull + factor_gradient)).sum(1) / 2
    scores = mean[..., None] + offset
    log_chances = _log_chances(picks, (slopes[:, None, :, None] * scores[:, :, None]).flatten(2))
    log_guess = _of_picked(picks, _log_chances(picks, mean.new_zeros(n, k, 1)))
    log_ratio = (_of_picked(picks, log_chances) - log_guess).view(n, -1, n_points)
    log_ratio = log_ratio - (log_factor + log_normaliser[:, None] + math.log(n_points))[:, None]

    joint = torch.cat([log_prior[:, :1], (log_prior[:, 1:, None] + log_ratio).flatten(1)], 1)
    log_chance = joint.logsumexp(1)
    weight = (joint - log_chance[:, None]).clamp(min=_NEGLIGIBLE).exp()
    guessed = weight[:, :1, None]
    weight = weight[:, None, 1:]
    slope = slopes.repeat_interleave(n_points, 1)[:, None]
    gradient, curvature = _derivatives(picks, log_chances.clamp_(min=_NEGLIGIBLE).exp_(), weight * slope**2)
    gradient = (slope * gradient).view(n, k, -1, n_points)
    stretch = (gradient * scores[:, :, None]).sum(1).view(n, 1, -1) @ weight.mT

    residual = (gradient - factor_gradient[:, :, None]).flatten(2)
    guess_residual = precision @ guess_offset - pull
    average = residual @ weight.mT + guessed * guess_residual
    of_guess = torch.cat([guess_residual - average, precision @ guess_root], 2)
    residual = residual - average
    covariance = (weight * residual) @ residual.mT + (guessed * of_guess) @ of_guess.mT
    widening = torch.linalg.matrix_norm(root.mT @ covariance @ root, keepdim=True)
    wanted = curvature - covariance / (widening / _MOST_WIDENING).clamp(min=1)

    first, second = torch.triu_indices(k, k, 1, device=count.device)
    links = -count[:, None] * wanted[:, first, second]
    pull = count[:, None] * (pull + average)[..., 0]
    shift = links * margin + (pull[:, first] - pull[:, second]) / k
    apart = mean + guess_offset[..., 0]
    lead = torch.stack([apart[:, 0] - apart[:, -1], guess_root[:, -1].norm(dim=1)], 1)
    return Matched(
        links.flatten(), shift.flatten(), log_ratio.logsumexp(2), log_chance, lead, count @ stretch[:, 0]
    )


def _log_chances(picks: Picks, logits: Tensor) -> Tensor:
    """`(answers, picks, k, points)` log probabilities of each item in each pick."""
    if picks.pooling is not None:
        logits = picks.pooling @ logits
    return torch.addcmul(picks.log_share[..., None], picks.sign[..., None], logits[:, None]).log_softmax(2)


def _of_picked(picks: Picks, log_chances: Tensor) -> Tensor:
    """The `(answers, points)` log likelihoods, up to a term for each answer."""
    return (picks.picked.flatten(1)[:, None] @ log_chances.flatten(1, 2))[:, 0]


def _derivatives(picks: Picks, chances: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The gradient in the logits at each point, and minus the Hessian, summed over the points by `weight`.

    This overwrites `chances`.
    """
    n, _, k, n_points = chances.shape
    signed = picks.picked * picks.sign
    expected = (signed.sum(2)[:, None] @ chances.flatten(2)).view(n, k, n_points)
    gradient = signed.sum(1)[..., None] - expected
    chances *= (weight * picks.picked.sum(2, keepdim=True)).sqrt()[:, :, None]
    products = (chances @ chances.mT).sum(1)
    curvature = products.sum(2).diag_embed() - products
    if picks.pooling is None:
        return gradient, curvature
    return picks.pooling @ gradient, picks.pooling @ curvature @ picks.pooling


def _cavity(root: Tensor, precision: Tensor, pull: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The posterior without a factor: log E[1 / factor], how far its mean lies off, and its root."""
    identity = torch.eye(root.shape[2]).to(root)
    lower = _cholesky(identity - root.mT @ precision @ root, identity)
    cavity_root = torch.linalg.solve_triangular(lower.mT, root, upper=True, left=False)
    pulled = cavity_root.mT @ pull
    log_normaliser = pulled.square().sum((1, 2)) / 2 - lower.diagonal(dim1=1, dim2=2).log().sum(1)
    return log_normaliser, -cavity_root @ pulled, cavity_root


def _root(variance: Tensor, k: int) -> Tensor:
    """An `(answers, k, k - 1)` root of the covariance of the leads over the first item."""
    apart = _upper(variance + 1e-3 * variance.mean(1, keepdim=True), k)
    apart = apart + apart.mT
    covariance = (apart[:, :1, 1:] + apart[:, 1:, :1] - apart[:, 1:, 1:]) / 2
    independent = apart[:, 0, 1:].sqrt().diag_embed()
    return torch.nn.functional.pad(_cholesky(covariance, independent), (0, 0, 1, 0))


def _cholesky(matrices: Tensor, otherwise: Tensor) -> Tensor:
    """Margins from belief propagation are approximate, so a matrix may fail to be positive definite."""
    lower, failed = torch.linalg.cholesky_ex(matrices)
    return torch.where(failed[:, None, None] > 0, otherwise, lower)


def _upper(of_pairs: Tensor, k: int) -> Tensor:
    """Values by pair, as the upper triangles of `(answers, k, k)` matrices."""
    first, second = torch.triu_indices(k, k, 1, device=of_pairs.device)
    matrix = of_pairs.new_zeros(len(of_pairs), k, k)
    matrix[:, first, second] = of_pairs
    return matrix


def _laplacian(links: Tensor, k: int) -> Tensor:
    matrix = _upper(links, k)
    matrix = matrix + matrix.mT
    return matrix.sum(2).diag_embed() - matrix


def _net(of_pairs: Tensor, k: int) -> Tensor:
    """For each item, the sum over the pairs in which it stands first, less that over its others."""
    matrix = _upper(of_pairs, k)
    return matrix.sum(2) - matrix.sum(1)


@cache
def _points(size: int, n_points: int) -> Tensor:
    """Sets of `(size, n_points)` points that have a standard normal's moments, as far as they can."""
    if n_points == 1:
        return torch.zeros(_DESIGNS, size, 1, device="cpu")
    generator = torch.Generator().manual_seed(0)
    half = torch.randn(_DESIGNS, size, n_points // 2, generator=generator, device="cpu")
    left, _, right = torch.linalg.svd(half, full_matrices=False)
    half = left @ right * max(size, n_points // 2) ** 0.5
    return torch.cat([half, -half], 2)
