"""The probability of a vote, with its own latents integrated out."""

import math
from typing import NamedTuple

import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import Distribution

from unbraid.inference.ranking.trust.probing import (
    annotators_at,
    fixed_seed,
    has_story,
    latent_sites,
    sites,
    vote_sites,
)
from unbraid.models import ChoiceTrust, PairTrust
from unbraid.models.rovae.trust_component import Latents, Trust
from unbraid.models.rovae.vote_codes import N_OUTCOMES

_FINEST, _WIDEST = 0.003, 300.0  # of the margins at which a vote's probability is tabulated
_MARGINS_AT_ONCE = 2**16


class Resolution(NamedTuple):
    """At how many quantiles a vote's own latents are integrated out, and at how many margins."""

    quantiles: int
    margins: int


FINE = Resolution(64, 1025)
COARSE = Resolution(32, 129)  # enough for a sampler, at a sixteenth of the cost


def chance(
    trust: Trust,
    margin: Tensor,
    vote: Tensor,
    annotator: Tensor | None,
    shared: Latents,
    resolution: Resolution = FINE,
) -> Tensor:
    """p(vote | margin, shared): the component's closed form, or else the integral over its own sites."""
    exact = trust.closed_form(margin, vote, annotator, shared)
    if exact is not None:
        return exact
    if not latent_sites(trust, vote, annotator).own:
        return likelihood(trust, margin, vote, annotator, shared)
    if has_story(trust, PairTrust) and not trust.annotator_priors():
        annotator = None  # all are alike, and so can share their curves
    return _integrated(trust, margin, vote, annotator, shared, resolution)


def log_chance(
    trust: Trust,
    margin: Tensor,
    vote: Tensor,
    annotator: Tensor | None,
    shared: Latents,
    resolution: Resolution = FINE,
) -> Tensor:
    """The logarithm of `chance`."""
    if has_story(trust, ChoiceTrust):  # the chance of a long ranking would underflow
        return trust.log_chance(margin, vote, annotator, shared)
    return (chance(trust, margin, vote, annotator, shared, resolution) + 1e-30).log()


def likelihood(
    trust: Trust, margin: Tensor, vote: Tensor, annotator: Tensor | None, given: Latents
) -> Tensor:
    """p(vote | margin, given), with any enumerated latent summed out."""
    found = poutine.enum(sites, first_available_dim=-3)(trust, margin, vote, annotator, given)
    observed = vote_sites(found)
    terms = [site for name, site in found.items() if name in observed or "_enumerate_dim" in site["infer"]]
    joint = sum(site["fn"].log_prob(site["value"]) for site in terms)
    return (joint + torch.zeros_like(margin)).reshape(-1, *margin.shape).exp().sum(0)


def particles(
    trust: Trust, vote: Tensor, annotator: Tensor | None, shared: Latents, levels: Tensor
) -> Latents:
    """The votes' own latents at the quantiles `levels` of their priors: `(levels, votes)` values."""
    own = latent_sites(trust, vote, annotator).own
    found = sites(trust, vote.new_ones(1, len(vote)), vote, annotator, shared)
    return {name: quantiles(found[name]["fn"], levels, order) for order, name in enumerate(own)}


def given_particles(
    trust: Trust, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents, particles: Latents
) -> Tensor:
    """`likelihood` at each of the `particles`: `(particles, rows, votes)`."""
    count = len(next(iter(particles.values())))
    given = {name: value.repeat_interleave(len(margin), 0) for name, value in particles.items()}
    for name, value in shared.items():
        given[name] = value if len(value) == 1 else torch.cat([value] * count)
    return likelihood(trust, margin.repeat(count, 1), vote, annotator, given).view(count, *margin.shape)


def even_levels(n: int, like: Tensor) -> Tensor:
    """The middles of `n` equal parts of the probabilities, as a column."""
    return (torch.arange(n).to(like)[:, None] + 0.5) / n


def quantiles(distribution: Distribution, levels: Tensor, order: int = 0) -> Tensor:
    """Values of a distribution over `(1, votes)` at `levels`. Those of different `order` are unrelated."""
    with fixed_seed(levels, order):
        if order:
            levels = levels[torch.randperm(len(levels))]
        try:
            if not distribution.event_shape:
                return distribution.icdf(levels)
        except NotImplementedError:
            pass  # sorted draws will do
        draw = distribution.rsample if distribution.has_rsample else distribution.sample
        draws = draw((16 * len(levels),))
    draws = draws.reshape(len(draws), -1, *distribution.event_shape)
    if distribution.event_shape:
        return draws[: len(levels)]
    return draws.sort(0).values.gather(0, (levels * len(draws)).long().expand(-1, draws.shape[1]))


def _integrated(
    trust: Trust,
    margin: Tensor,
    vote: Tensor,
    annotator: Tensor | None,
    shared: Latents,
    resolution: Resolution,
) -> Tensor:
    """The mean of the likelihood over even quantiles of the votes' own latents."""

    def averaged(margin: Tensor, vote: Tensor, annotator: Tensor | None) -> Tensor:
        own = particles(trust, vote, annotator, shared, even_levels(resolution.quantiles, margin))
        return given_particles(trust, margin, vote, annotator, shared, own).mean(0)

    # A kind of vote is an outcome and an annotator.
    n_codes = N_OUTCOMES * trust.n_grades
    keys = vote.long() if annotator is None else vote.long() + n_codes * annotator
    kinds, kind = keys.unique(return_inverse=True)
    several_draws = any(len(value) > 1 for value in shared.values())
    if several_draws or len(kinds) * resolution.margins > margin.numel():
        parts = torch.arange(len(vote)).split(max(_MARGINS_AT_ONCE // len(margin), 1))
        found = [averaged(margin[:, rows], vote[rows], annotators_at(annotator, rows)) for rows in parts]
        return torch.cat(found, 1)

    # Votes of one kind share a curve, which is cheaper to look up than to integrate again.
    reach = math.asinh(_WIDEST / _FINEST)
    grid = _FINEST * torch.linspace(-reach, reach, resolution.margins).to(margin).sinh()
    who = None if annotator is None else kinds // n_codes
    curves = averaged(grid[:, None].expand(-1, len(kinds)), (kinds % n_codes).to(vote), who).T.flatten()
    place = ((margin / _FINEST).asinh() / reach + 1).clamp(0, 2 - 1e-6) * (resolution.margins // 2)
    cell = place.long() + resolution.margins * kind
    return torch.lerp(curves[cell], curves[cell + 1], place.frac())
