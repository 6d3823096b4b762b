"""The votes' side of expectation propagation: what each vote makes of a Gaussian belief about its margin."""

from functools import partial
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Beta, LogNormal

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.crowd import Crowd
from unbraid.inference.ranking.ep.habits import Habits
from unbraid.inference.ranking.ep.hyperparameters import Arrays, Ascent, draw_count, draw_trust
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.quadrature import few_points, gaussian_points
from unbraid.inference.ranking.trust import integration
from unbraid.inference.ranking.trust.probing import BoundTrust, has_story
from unbraid.models import PairTrust, Trust
from unbraid.models.rovae.vote_codes import opposite

_VOTES_AT_ONCE = 16384
_NARROW = 0.1  # the deviation of cavities across which a vote's curve hardly bends
_SOFT = 1.5  # the deviation of a vote's log odds up to which half as many points integrate it


def has_crowd(trust: Trust) -> TypeGuard[PairTrust]:
    """Whether this component has the stock story, and priors on its annotators that `Crowd` can take."""
    if not has_story(trust, PairTrust) or trust.prior_reliability is None or not trust.slab_points():
        return False
    kinds = {"w_factor": LogNormal, "guess_tie": Beta, "guess_left": Beta}
    return all(
        isinstance(prior(), kinds.get(name, object)) for name, prior in trust.annotator_priors().items()
    )


class VoteFactors:
    """A trust component on some votes. Equal votes share one factor, which stands for all its `copies`.

    Attributes:
        votes: The distinct votes.
        rows: For each vote that was given, its row among those.
    """

    def __init__(self, trust: Trust, votes: Observations, device: torch.device) -> None:
        self.trust = trust
        self.votes, rows = _with_opposites(votes).distinct()
        self.rows = rows[: len(votes)]
        self.count = self.votes.per_vote["vote_weight"]
        self.copies = self.count.clip(min=1)
        self.tensors = self.votes.tensors(device)
        self.vote = self.tensors["vote"]
        self.annotator = self.tensors.get("annotator")
        self.crowd: Crowd | None = None
        self.habits: Habits | None = None
        if has_crowd(trust):
            who = np.zeros(len(self.count), int) if self.votes.annotator is None else self.votes.annotator
            self.crowd = Crowd(trust, who, self.count, self.vote)
            self.habits = Habits(trust, self.vote, who, self.count)

    def wanted(self, belief: Belief, log_spread: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The precisions and shifts of the new factors."""
        mean, variance = belief.cavity_mean, belief.cavity_variance
        z, ratio = self.tilt(mean, variance, log_spread)
        ratio = ratio.clip(0.05, 2.5)
        precision = (1 / ratio - 1) / variance
        shift = precision * mean + z / (ratio * np.sqrt(variance))
        return self.copies * precision, self.copies * shift

    def tilt(self, mean: np.ndarray, variance: np.ndarray, log_spread: Tensor) -> np.ndarray:
        """The mean and variance that each vote gives to its margin, in the standard units of its cavity.

        The gradient of the log evidence is added to the parameters, and the crowd takes the votes in.
        """
        found = []
        seen = []
        centre = torch.from_numpy(mean).to(self.vote)
        width = torch.from_numpy(np.sqrt(variance)).to(self.vote)
        spread = float(log_spread.detach().exp())
        wide = variance.max() * spread**2 > _NARROW**2
        per_side = 6
        w_factors = np.ones((1, 1))
        if self.crowd:
            slope = spread * float(torch.as_tensor(self.crowd.trust.sharpness()).detach())
            w_factors = self.crowd.w_factors(np.log(slope))
            if slope * np.sqrt(variance.mean()) < _SOFT:
                per_side = 3
        fractional = self.count.min() < 1
        for start in range(0, len(mean), _VOTES_AT_ONCE):
            rows = slice(start, start + _VOTES_AT_ONCE)
            if wide:
                z, weight = gaussian_points(centre[rows], width[rows], per_side)
            else:
                z, weight = few_points(centre)
            margin = torch.addcmul(centre[rows], width[rows], z) * log_spread.exp()
            if self.crowd:
                chance, both_ways = self._chance_in_crowd(margin, rows, w_factors)
                seen.append(torch.stack([(weight * way.detach()).sum(1) for way in both_ways]))
            else:
                who = None if self.annotator is None else self.annotator[rows]
                chance = integration.chance(BoundTrust(self.trust, self.vote[rows], who), margin)
            count = self.tensors["vote_weight"][rows]
            chance = chance + 1e-30
            if fractional:
                chance = chance ** count.clamp(max=1)
            joint = weight * chance
            evidence = joint.sum(0)
            if evidence.requires_grad:
                (count.clamp(min=1) @ evidence.log()).backward()
            with torch.no_grad():
                first = joint * z
                shift = first.sum(0) / evidence
                square = (first * z).sum(0) / evidence
                found.append(torch.stack([shift, square - shift**2]))
        if self.crowd:
            self._update_crowd(torch.cat(seen, -1).cpu().numpy().astype(np.float32, copy=False))
        return torch.cat(found, 1).cpu().numpy().astype(np.float32, copy=False)

    def _chance_in_crowd(
        self, margin: Tensor, rows: slice, w_factors: np.ndarray
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The votes' probabilities, and `(nodes, points, votes)` ones for those who look either way round."""
        assert self.crowd and self.habits
        trust = self.habits.trust
        lead = trust.with_side(margin, {})[None]
        if len(w_factors) > 1:
            lead = lead * margin.new_tensor(w_factors[:, None, self.crowd.who[rows]] ** 2)
        faithful, turned = trust.both_ways(lead, self.vote[rows])
        looks = margin.new_tensor(self.crowd.looks[:, :, None, rows])
        guessed = (1 - looks.sum((0, 1))).clamp(min=0)
        if trust.guesses_see_ties:
            looks = looks + guessed / 2 / len(w_factors)
            guessed = torch.zeros_like(guessed)
        chance = torch.addcmul(looks[0] * faithful, looks[1], turned).sum(0)
        return torch.addcmul(chance, guessed, margin.new_tensor(self.habits.guess[rows])), (faithful, turned)

    def _update_crowd(self, seen: np.ndarray) -> None:
        crowd, habits = self.crowd, self.habits
        assert crowd and habits
        guess = seen.mean((0, 1)) if habits.trust.guesses_see_ties else habits.guess
        crowd.update(np.log((seen + 1e-30) / (guess + 1e-30)))
        if habits.outcomes:
            guessed = (1 - crowd.looks.sum((0, 1))).clip(0) * guess
            habits.update(guessed / (guessed + (crowd.looks * seen).sum((0, 1)) + 1e-30))
        if torch.is_grad_enabled():
            term = crowd.expected_log_prior() + habits.log_evidence()
            if term.requires_grad:
                term.backward()

    def fit_to(self, mean: np.ndarray, variance: np.ndarray, ascent: Ascent, rounds: int) -> None:
        """Learn the crowd and the parameters, with the cavities held as they are."""
        for _ in range(rounds):
            self.tilt(mean, variance, self.vote.new_zeros(()))
            if ascent.step() < 0.015:
                break

    def draws(self, belief: Belief, log_spread: Tensor, module: nn.Module, priors: dict) -> Arrays:
        """Draws of the annotators' latents by site, and of the parameters of `module` that have `priors`."""
        habits = self.habits.draws(draw_count(self.crowd), np.random.default_rng(1)) if self.habits else {}
        return habits | draw_trust(module, priors, self.crowd, partial(self.wanted, belief, log_spread))


def _with_opposites(votes: Observations) -> Observations:
    """A judge's probability p, as the vote with the weight p and its opposite with the rest."""
    if "vote_probability" not in votes.per_vote:
        return votes
    columns = {name: np.concatenate([column, column]) for name, column in votes.per_vote.items()}
    probability = columns.pop("vote_probability")[: len(votes)]
    columns["vote"] = np.concatenate([votes.vote, opposite(votes.vote)])
    columns["vote_weight"] = columns.get("vote_weight", 1) * np.concatenate([probability, 1 - probability])
    return Observations(columns, votes.n_items)
