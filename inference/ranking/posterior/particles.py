"""The posterior of each vote's own latents, such as `w`: values from the prior, weighted by the vote."""

from dataclasses import dataclass
from typing import Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from unbraid.inference.ranking.trust import integration
from unbraid.inference.ranking.trust.integration import even_levels
from unbraid.inference.ranking.trust.probing import BoundTrust, has_spike
from unbraid.models import ChoiceTrust, PairTrust
from unbraid.models.rovae.trust_component import Latents
from unbraid.models.rovae.vote_codes import TIE, contradicts

N_PARTICLES = 64
_HALF = N_PARTICLES // 2


@dataclass(frozen=True)
class Particles:
    """`(particles, votes)` values by site, with their probabilities.

    `wrong` is the part of each probability in which the vote also contradicts the true order.
    """

    values: Latents
    probabilities: Tensor
    wrong: Tensor

    @classmethod
    def of(
        cls, bound: BoundTrust, margin: Tensor, weight: Tensor | float = 1.0, jitter: bool = False
    ) -> Self:
        """For votes whose margins are the points `margin` with their `weight`.

        The weights of a pair's points are those before its vote, and those of a choice's are those after it.
        With `jitter`, each pair has its particles at quantiles of its own.
        """
        trust = bound.trust
        if isinstance(trust, ChoiceTrust):
            values, chances = _of_choices(trust, bound, margin)
            probabilities = (weight * chances).sum(1)
            return cls(values, probabilities, torch.zeros_like(probabilities))
        if has_spike(trust):
            values, chances = _of_spike_and_slab(trust, bound, margin, _levels(_HALF, margin, jitter))
        else:
            values = integration.particles(bound, _levels(N_PARTICLES, margin, jitter))
            chances = integration.given_particles(bound, margin, values)
            if not trust.ties:  # such a story learns nothing from a tie
                chances = torch.where(bound.vote == TIE, 1.0, chances)
        joint = weight * chances + 1e-30
        joint = joint / joint.sum((0, 1))
        values = {name: value.expand(-1, len(bound.vote), *value.shape[2:]) for name, value in values.items()}
        return cls(values, joint.sum(1), (joint * contradicts(bound.vote, margin)).sum(1))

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
        """Draw at Pyro sites, as a guide does. `priors` are the story's sites that it does not sum out."""
        probabilities = self.probabilities
        if "looks" in self.values:  # the story sums it out
            probabilities = (probabilities + probabilities.roll(_HALF, 0)) / 2
        with pyro.plate("votes", probabilities.shape[1], device=probabilities.device):
            chosen = pyro.sample("particle", dist.Categorical(probabilities.T), infer={"is_auxiliary": True})
            values = {name: value for name, value in self._at(chosen).items() if name in priors}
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


def _of_spike_and_slab(
    trust: PairTrust, bound: BoundTrust, margin: Tensor, levels: Tensor
) -> tuple[Latents, Tensor]:
    """Particles of the stock story of pairs, and at each the joint chance of `looks` and the vote."""
    shared = bound.given
    slab = integration.particles(bound, levels)["w_raw"].expand(-1, len(bound.vote))
    lean = trust.lean(bound.annotator, shared)
    lead = lean.sign() * trust.w_factor(bound.annotator, shared) ** 2 * trust.with_side(margin, shared)
    seen = lean.abs() * trust.order.both_ways(slab[:, None] ** 2 * lead, bound.vote)[0]
    guessers = bound.at({"reliability": torch.full_like(shared["reliability"], 0.5)})
    guessed = (1 - lean.abs()) * integration.chance(guessers, margin)
    return _guessed_then_seen(slab), torch.cat([guessed.expand_as(seen), seen])


def _of_choices(trust: ChoiceTrust, bound: BoundTrust, margin: Tensor) -> tuple[Latents, Tensor]:
    """Particles for choices, and their probabilities given each draw of `(draws, answers, k)` margins.

    The slab is narrow, so an answer's log probability is a parabola across it.
    """
    assert trust.prior_w is not None
    slab = trust.prior_w()
    answers = bound.vote, bound.annotator, bound.given
    z = torch.special.ndtri(even_levels(_HALF, margin))[..., None]
    low, middle, high = (
        trust.log_seen(margin, *answers, float(slab.mean + step * slab.stddev)) for step in (-1, 0, 1)
    )
    seen = middle + z * (high - low) / 2 + z**2 * (high + low - 2 * middle) / 2
    guessed = trust.log_guessed(*answers).expand_as(seen)
    w_raw = (slab.mean + slab.stddev * z[:, 0]).expand(-1, len(bound.vote))
    return _guessed_then_seen(w_raw), torch.cat([guessed, seen]).softmax(0)


def _guessed_then_seen(w_raw: Tensor) -> Latents:
    """Each value of the slab twice: in the first half of the particles as a guess, and then as a look."""
    return {
        "w_raw": w_raw.repeat(2, 1),
        "looks": torch.cat([torch.zeros_like(w_raw), torch.ones_like(w_raw)]),
    }
