"""The posterior of each vote's own latents, such as `w`: values from the prior, weighted by the vote."""

from dataclasses import dataclass
from typing import Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from unbraid.inference.ranking.trust import integration
from unbraid.inference.ranking.trust.integration import even_levels
from unbraid.inference.ranking.trust.probing import has_spike
from unbraid.models import PairTrust, Trust
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import TIE, contradicts

N_PARTICLES = 64


@dataclass(frozen=True)
class Particles:
    """`(particles, votes)` values by site, with their probabilities.

    `wrong` is the part of each probability in which the vote also contradicts the true order.
    """

    values: Latents
    probabilities: Tensor
    wrong: Tensor

    @classmethod
    def given(
        cls,
        trust: Trust,
        margin: Tensor,
        weight: Tensor,
        vote: Tensor,
        annotator: Tensor | None,
        shared: Latents,
        jitter: bool,
    ) -> Self:
        """For votes whose margins, before each vote itself, are the points `margin` with their `weight`."""
        values = integration.particles(trust, vote, annotator, shared, _levels(N_PARTICLES, margin, jitter))
        joint = weight * integration.given_particles(trust, margin, vote, annotator, shared, values) + 1e-30
        if not trust.ties:  # such a story learns nothing from a tie
            joint = torch.where(vote == TIE, weight, joint)
        joint = joint / joint.sum((0, 1))
        values = {name: value.expand(-1, len(vote), *value.shape[2:]) for name, value in values.items()}
        return cls(values, joint.sum(1), (joint * contradicts(vote, margin)).sum(1))

    @classmethod
    def with_spike(
        cls,
        trust: PairTrust,
        margin: Tensor,
        weight: Tensor,
        vote: Tensor,
        annotator: Tensor | None,
        shared: Latents,
        jitter: bool,
    ) -> Self:
        """`given`, with the switch `looks` among the latents. Half of the particles are guesses."""
        half = N_PARTICLES // 2
        slab = integration.particles(trust, vote, annotator, shared, _levels(half, margin, jitter))["w_raw"]
        slab = slab.expand(-1, len(vote))
        lean = trust.lean(annotator, shared)
        lead = lean.sign() * trust.w_factor(annotator, shared) ** 2 * trust.with_side(margin, shared)
        seen = lean.abs() * trust.order.both_ways(slab[:, None] ** 2 * lead, vote)[0]
        guessers = {**shared, "reliability": torch.full_like(shared["reliability"], 0.5)}
        guessed = integration.chance(trust, margin, vote, annotator, guessers)
        joint = weight * torch.cat([((1 - lean.abs()) * guessed).expand_as(seen), seen]) + 1e-30
        joint = joint / joint.sum((0, 1))
        looks = torch.cat([torch.zeros_like(slab), torch.ones_like(slab)])
        values = {"w_raw": slab.repeat(2, 1), "looks": looks}
        return cls(values, joint.sum(1), (joint * contradicts(vote, margin)).sum(1))

    def draw(self, n: int, jitter: bool = False) -> Latents:
        """`n` values for each vote: random ones with `jitter`, and else evenly spread ones."""
        cumulative = self.probabilities.cumsum(0).T.contiguous()
        levels = even_levels(n, cumulative).T
        if jitter:
            levels = torch.rand(len(cumulative), n).to(cumulative)
        chosen = torch.searchsorted(cumulative, levels * cumulative[:, -1:]).clamp(max=N_PARTICLES - 1).T
        found = self._at(chosen)
        name, *others = self.values
        if jitter and not others and (self.values[name].diff(dim=0) > 0).all() and found[name].dim() == 2:
            # A lone continuous latent is spread between its neighbours, so that its histogram is smooth.
            offset = torch.rand_like(found[name]) - 0.5
            neighbour = self._at((chosen + offset.sign().long()).clamp(0, N_PARTICLES - 1))
            return {name: torch.lerp(found[name], neighbour[name], offset.abs())}
        return found

    def sample(self, priors: dict) -> None:
        """Draw at Pyro sites, as a guide does. `priors` are the story's own sites for these votes."""
        with pyro.plate("votes", self.probabilities.shape[1], device=self.probabilities.device):
            choice = dist.Categorical(self.probabilities.T)
            values = self._at(pyro.sample("particle", choice, infer={"is_auxiliary": True}))
            for name, value in values.items():
                prior = priors[name]["fn"]
                shape = value.shape[: value.dim() - prior.event_dim]
                density = prior.log_prob(value).reshape(shape) + torch.tensor(N_PARTICLES).log() / len(values)
                pyro.sample(name, dist.Delta(value, density, prior.event_dim))

    def _at(self, chosen: Tensor) -> Latents:
        columns = torch.arange(chosen.shape[-1], device=chosen.device)
        return {name: value[chosen, columns] for name, value in self.values.items()}


def _levels(n: int, margin: Tensor, jitter: bool) -> Tensor:
    """The quantiles of `n` particles. With `jitter`, each vote has its own."""
    levels = even_levels(n, margin)
    if jitter:
        levels = levels + 0.99 * (torch.rand_like(margin[0]) - 0.5) / n
    return levels


def particles_of(
    trust: Trust,
    margin: Tensor,
    weight: Tensor,
    vote: Tensor,
    annotator: Tensor | None,
    shared: Latents,
    jitter: bool,
) -> Particles:
    """The particles that are reported: those of `Particles.with_spike` where the story has one."""
    if has_spike(trust):
        return Particles.with_spike(trust, margin, weight, vote, annotator, shared, jitter)
    return Particles.given(trust, margin, weight, vote, annotator, shared, jitter)
