"""The answers' side of expectation propagation, for choices among several items."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.choice_sites import Matched, match, points_for
from unbraid.inference.ranking.ep.crowd import Crowd
from unbraid.inference.ranking.ep.hyperparameters import Arrays, draw_trust
from unbraid.inference.ranking.observations import Observations
from unbraid.models import ChoiceTrust
from unbraid.models.rovae.plackett_luce import Picks, as_picks

_MOST_PAIRS = 10_000_000
_NUMBERS_AT_ONCE = 2**19
#: The most nats by which an answer shows the crowd that it is no guess. Its grid cannot take more out again.
_CERTAIN = 12.0
#: The scores and the crowd both make up for a wrong scale, so with full steps they would swing.
_STEP = 0.6


@dataclass(frozen=True)
class _Block:
    """Answers on equally many items, and where they and their pairs begin among all."""

    picks: Picks
    first_answer: int
    first_pair: int

    def parts(self, numbers_per_item: int) -> Iterator[tuple[Picks, slice, slice]]:
        """Some answers at a time, with their rows and those of their pairs."""
        n, n_picks, k = self.picks.picked.shape
        size = max(_NUMBERS_AT_ONCE // (numbers_per_item * n_picks * k), 1)
        n_pairs = k * (k - 1) // 2
        for start in range(0, n, size):
            end = min(start + size, n)
            picks = Picks(*(each[start:end] for each in self.picks if each is not None))
            rows = slice(self.first_answer + start, self.first_answer + end)
            yield picks, rows, slice(self.first_pair + n_pairs * start, self.first_pair + n_pairs * end)


class ChoiceFactors:
    """`VoteFactors` for choices. The factor of an answer lies on the margins of all pairs of its items.

    Attributes:
        answers: The distinct answers, the shortest first.
        rows: For each answer that was given, its row among those.
        votes, count, copies: The pairs of those answers, and how often each stands.
        slope: How many logits a unit of the scores was in the last round.
        matched: What the answers made of their cavities in the last round.
    """

    slope: float
    matched: Matched

    def __init__(self, trust: ChoiceTrust, given: Observations, device: torch.device) -> None:
        self.trust = trust
        answers, rows = given.best_first().distinct()
        sizes = (answers.vote >= 0).sum(1)
        order = np.argsort(sizes, kind="stable")
        self.answers = answers.take(order)
        self.rows = np.argsort(order)[rows]
        self.tensors = self.answers.tensors(device)

        self.blocks = []
        pairs: list[np.ndarray] = []
        decided = []
        guesses = []
        for k, start, n in zip(*np.unique(sizes[order], return_index=True, return_counts=True), strict=True):
            places = self.tensors["vote"][start : start + n, :k]
            self.blocks.append(_Block(_used(as_picks(places, trust.kind)), start, sum(map(len, pairs))))
            guesses.append(trust.log_guess(places))
            ends = np.column_stack(np.triu_indices(k, 1))
            pairs.append(self.answers.pairs[start : start + n, ends].reshape(-1, 2))
            decided.append(np.diff(self.answers.vote[start : start + n, ends]).ravel() > 0)
        self.log_guess = torch.cat(guesses)
        weight = self.answers.per_vote["vote_weight"]
        self.votes = Observations({"pairs": np.concatenate(pairs)}, given.n_items)
        self.count = weight.repeat(sizes[order] * (sizes[order] - 1) // 2)
        self.copies = self.count.clip(min=1)
        wins = self.count * np.concatenate(decided)
        self.won, self.lost = (np.bincount(end, wins, given.n_items) for end in self.votes.pairs.T)

        self.who = self.answers.per_vote.get("annotator", np.zeros(len(weight), int))
        self.crowd = None
        self.log_stretch = 0.0  # that the scores have taken over from the annotators
        if trust.prior_reliability is not None:
            self.crowd = Crowd(trust, self.who, weight, self.tensors["vote"])

    def wanted(self, belief: Belief, log_spread: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The precisions and shifts of the new factors."""
        self.slope = self._slope_at(log_spread)
        if not belief.mean.any():
            belief = self._by_counting()
        self._take_in(belief, log_spread)
        # The factors agree with the answers once they have settled. Until then the answers' own gradient also
        # holds all that the scores are about to make up for, and so keeps changing its sign.
        mean = belief.mean.astype(float)
        scale_gradient = belief.shift @ mean - belief.precision @ (mean**2 + belief.variance)
        self._backward(log_spread, float(scale_gradient))

        precision = self.matched.precision.cpu().numpy()
        shift = self.matched.shift.cpu().numpy()
        if not belief.precision.any():  # first factors that hold the margins, or the step could cross zero
            hold = np.abs(precision).mean()
            return precision + hold, shift + hold * belief.mean
        precision = belief.precision + _STEP * (precision - belief.precision)
        return precision, belief.shift + _STEP * (shift - belief.shift)

    def rescaled(self, belief: Belief, log_spread: Tensor) -> Belief:
        """`belief`, stretched to make up for the new sharpness and to take over the annotators' mean factor.

        The answers see only the product of the three, and the priors alone share it out too slowly.
        """
        common = 0.0
        if self.crowd and self.crowd.n_nodes > 1:
            common = 2 * float(self.crowd.centres()["w_factor"].mean())
        self.log_stretch += common
        return belief.stretched(math.exp(common) * self.slope / self._slope_at(log_spread))

    def _slope_at(self, log_spread: Tensor) -> float:
        """`slope` at the present parameters."""
        return float((log_spread.exp() * self.trust.sharpness()).detach())

    @torch.no_grad()
    def _take_in(self, belief: Belief, log_spread: Tensor) -> None:
        """Match the factors, and update the crowd."""
        self.matched = self._match(belief, self._slope_at(log_spread))
        if self.crowd:
            by_node = self.matched.log_ratio.view(len(self.who), 2, self.crowd.n_nodes, -1)
            log_ratio = by_node.logsumexp(3) - np.log(by_node.shape[3])
            log_ratio -= (log_ratio.amax((1, 2), keepdim=True) - _CERTAIN).clamp(min=0)
            self.crowd.update(log_ratio.permute(1, 2, 0).contiguous().cpu().numpy())

    def _backward(self, log_spread: Tensor, scale_gradient: float) -> None:
        """Add the gradient of the log evidence to the parameters, given that in the log slope."""
        evidence = scale_gradient * (log_spread.exp() * self.trust.sharpness()).log()
        if self.crowd:
            evidence = evidence + self.crowd.expected_log_prior()
        if evidence.requires_grad:
            evidence.backward()

    def _match(self, belief: Belief, slope: float) -> Matched:
        count = self.tensors["vote_weight"]
        slopes, log_prior = (count.new_tensor(each) for each in self._states(slope))
        n_points = points_for(slope * float(np.sqrt(belief.variance.mean())))
        of_pairs = count.new_tensor(np.array([belief.mean, belief.variance, belief.precision, belief.shift]))
        found = []
        for block in self.blocks:
            for picks, rows, pairs in block.parts(slopes.shape[1] * n_points):
                margins = of_pairs[:, pairs].view(4, len(picks.picked), -1)
                found.append(match(picks, margins, count[rows], slopes[rows], log_prior[rows], n_points))
        return Matched(*(torch.cat(parts) for parts in zip(*found, strict=True)))

    def _states(self, slope: float) -> tuple[np.ndarray, np.ndarray]:
        """The slopes that each answer may have, and the log chances of a guess and of each slope."""
        slab = np.square(self.trust.slab_points())
        n = len(self.who)
        if self.crowd is None:
            return np.full((n, 1), slope), np.tile([-np.inf, 0.0], (n, 1))
        nodes = self.crowd.w_factors(self.log_stretch + math.log(slope / self.slope))[:, self.who].T ** 2
        slopes = slope * np.stack([nodes, -nodes], 1)[..., None] * slab
        looks = self.crowd.looks.reshape(-1, n).T
        chances = np.column_stack([1 - looks.sum(1), looks.repeat(len(slab), 1) / len(slab)])
        return slopes.reshape(n, -1), np.log(chances.clip(1e-12))

    def _counted(self) -> np.ndarray:
        """Rough logits, from the pairs that each item wins and loses. They are about half the true ones."""
        return np.log((self.won + 2) / (self.lost + 2))

    @torch.no_grad()
    def start_scale(self, log_spread: Tensor) -> None:
        """Start the sharpness, or else a learned spread, near that of the counts.

        Otherwise the scores make up for it, and their prior then learns that they hardly differ.
        """
        scale = self.trust.order.get_parameter("log_sharpness") if self.trust.has_scale() else log_spread
        met = self.won + self.lost
        if scale.requires_grad:
            spread = 2 * self._counted()[met > 0].std() + 0.1
            typical = float(np.median(met[met > 0]))
            scale += typical / (typical + 10) * (float(np.log(spread)) - scale)

    def _by_counting(self) -> Belief:
        """A first belief. At random scores a long ranking looks like a guess, and teaches nothing."""
        first, second = (self._counted() / self.slope)[self.votes.pairs.T]
        variance = np.full(len(first), 0.1 / self.slope**2)
        return Belief.of_cavities((first - second).astype(np.float32), variance.astype(np.float32))

    def left_out(self, trained: np.ndarray, log_spread: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """What the other answers said of each in the last round: its log probability, and `Matched.lead`.

        The answers that were given are the `trained` ones among some more, which get NaN.
        """
        log_chance = self.matched.log_chance + self.log_guess
        lead = log_spread.detach().exp() * self.matched.lead
        found = np.full((len(trained), 3), np.nan, np.float32)
        found[trained] = torch.column_stack([log_chance, lead]).cpu().numpy()[self.rows]
        return found[:, 0].copy(), found[:, 1:].T.copy()

    def draws(self, belief: Belief, log_spread: Tensor, module: nn.Module, priors: dict) -> Arrays:
        """Draws of the annotators' latents by site, and of the parameters of `module` that have `priors`."""

        def tilt() -> None:
            self._take_in(belief, log_spread)
            self._backward(log_spread, float(self.matched.scale_gradient.sum()))

        return draw_trust(module, priors, self.crowd, tilt)


def too_many_pairs(votes: Observations) -> bool:
    """Whether these are picks from sets so large that factors on all their pairs would fill the memory."""
    if not votes.choices or votes.vote.max() > 2 or votes.vote.size * votes.vote.shape[1] < 2 * _MOST_PAIRS:
        return False
    sizes = (votes.best_first().distinct()[0].vote >= 0).sum(1)
    return bool(sizes @ (sizes - 1) > 2 * _MOST_PAIRS)


def _used(picks: Picks) -> Picks:
    """`picks` without those that happen in none of the answers."""
    used = picks.picked.sum((0, 2)) > 0
    return Picks(picks.picked[:, used], picks.sign[:, used], picks.log_share[:, used], picks.pooling)
