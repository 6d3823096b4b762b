"""The probability of a vote, with its own latents integrated out."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from unbraid.inference.ranking.trust.probing import BoundTrust, fixed_seed, has_story
from unbraid.models import ChoiceTrust, PairTrust
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import N_OUTCOMES

_FINEST, _WIDEST = 0.003, 300.0  # of the margins at which a vote's probability is tabulated
_MARGINS_AT_ONCE = 2**16


class Resolution(NamedTuple):
    """At how many quantiles a vote's own latents are integrated out, and at how many margins."""

    quantiles: int
    margins: int


FINE = Resolution(64, 1025)
COARSE = Resolution(32, 129)  # enough for a sampler, at a sixteenth of the cost


def chance(bound: BoundTrust, margin: Tensor, resolution: Resolution = FINE) -> Tensor:
    """p(vote | margin, shared): the component's closed form, or else the integral over its own sites."""
    if not bound.columns:
        exact = bound.trust.closed_form(margin, bound.vote, bound.annotator, bound.given)
        if exact is not None:
            return exact
    if not bound.latents().own:
        return bound.likelihood(margin)
    if has_story(bound.trust, PairTrust) and not bound.trust.annotator_priors():
        bound = replace(bound, annotator=None)  # all are alike, and so can share their curves
    return _integrated(bound, margin, resolution)


def log_chance(bound: BoundTrust, margin: Tensor, resolution: Resolution = FINE) -> Tensor:
    """The logarithm of `chance`."""
    if has_story(bound.trust, ChoiceTrust):  # the chance of a long ranking would underflow
        return bound.trust.log_chance(margin, bound.vote, bound.annotator, bound.given)
    return (chance(bound, margin, resolution) + 1e-30).log()


def particles(bound: BoundTrust, levels: Tensor) -> Latents:
    """The votes' own latents at the quantiles `levels` of their priors: `(levels, votes)` values."""
    found = bound.sites(bound.vote.new_ones(1, len(bound.vote)))
    own = bound.latents().own
    return {name: quantiles(found[name]["fn"], levels, order) for order, name in enumerate(own)}


def given_particles(bound: BoundTrust, margin: Tensor, particles: Latents) -> Tensor:
    """The likelihood at each of the `particles`: `(particles, rows, votes)`."""
    count = len(next(iter(particles.values())))
    given = {name: value.repeat_interleave(len(margin), 0) for name, value in particles.items()}
    for name, value in bound.given.items():
        given[name] = value if len(value) == 1 else torch.cat([value] * count)
    return bound.at(given).likelihood(margin.repeat(count, 1)).view(count, *margin.shape)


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


def _integrated(bound: BoundTrust, margin: Tensor, resolution: Resolution) -> Tensor:
    """The mean of the likelihood over even quantiles of the votes' own latents."""

    def averaged(bound: BoundTrust, margin: Tensor) -> Tensor:
        own = particles(bound, even_levels(resolution.quantiles, margin))
        return given_particles(bound, margin, own).mean(0)

    # A kind of vote is an outcome and an annotator.
    n_codes = N_OUTCOMES * bound.trust.n_grades
    keys = bound.vote.long()
    if bound.annotator is not None:
        keys = keys + n_codes * bound.annotator
    kinds, kind = keys.unique(return_inverse=True)
    several_draws = any(len(value) > 1 for value in bound.given.values())
    if bound.columns or several_draws or len(kinds) * resolution.margins > margin.numel():
        parts = torch.arange(len(keys)).split(max(_MARGINS_AT_ONCE // len(margin), 1))
        return torch.cat([averaged(bound.take(rows), margin[:, rows]) for rows in parts], 1)

    # Votes of one kind share a curve, which is cheaper to look up than to integrate again.
    reach = math.asinh(_WIDEST / _FINEST)
    grid = _FINEST * torch.linspace(-reach, reach, resolution.margins).to(margin).sinh()
    who = None if bound.annotator is None else kinds // n_codes
    one_of_each = replace(bound, vote=(kinds % n_codes).to(bound.vote), annotator=who)
    curves = averaged(one_of_each, grid[:, None].expand(-1, len(kinds))).T.flatten()
    place = ((margin / _FINEST).asinh() / reach + 1).clamp(0, 2 - 1e-6) * (resolution.margins // 2)
    cell = place.long() + resolution.margins * kind
    return torch.lerp(curves[cell], curves[cell + 1], place.frac())
