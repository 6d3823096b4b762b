"""What known margins say about a choice among several: whether it is wrong, and what its own latents are."""

import torch
from torch import Tensor

from unbraid.inference.ranking.posterior.particles import N_PARTICLES, Particles
from unbraid.inference.ranking.trust.integration import even_levels
from unbraid.models import ChoiceTrust
from unbraid.models.rovae.trust_component import Latents


def share_wrong(place: Tensor, worse: Tensor) -> Tensor:
    """The share of an answer's pairs that are wrong, given the chance that each item is `worse`."""
    above = (place[:, :, None] < place[:, None, :]) & (place[:, :, None] >= 0)
    return (above * worse).sum((1, 2)) / above.sum((1, 2)).clamp(min=1)


def choice_particles(
    trust: ChoiceTrust,
    margin: Tensor,
    vote: Tensor,
    annotator: Tensor | None,
    shared: Latents,
    weight: Tensor | float = 1.0,
) -> Particles:
    """`w_raw` and `looks`, given `(draws, answers, k)` margins with their `weight`.

    The first half are guesses. The slab is narrow, so an answer's log probability is a parabola across it.
    """
    assert trust.prior_w is not None
    slab = trust.prior_w()
    z = torch.special.ndtri(even_levels(N_PARTICLES // 2, vote))[..., None]
    low, middle, high = (
        trust.log_seen(margin, vote, annotator, shared, float(slab.mean + step * slab.stddev))
        for step in (-1, 0, 1)
    )
    seen = middle + z * (high - low) / 2 + z**2 * (high + low - 2 * middle) / 2
    guessed = trust.log_guessed(vote, annotator, shared).expand_as(seen)
    probabilities = (weight * torch.cat([guessed, seen]).softmax(0)).sum(1)
    w_raw = (slab.mean + slab.stddev * z[:, 0]).expand(-1, len(vote))
    values = {
        "w_raw": w_raw.repeat(2, 1),
        "looks": torch.cat([torch.zeros_like(w_raw), torch.ones_like(w_raw)]),
    }
    return Particles(values, probabilities, torch.zeros_like(probabilities))
