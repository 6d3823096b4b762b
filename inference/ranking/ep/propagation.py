"""Expectation propagation (Minka 2001) for scores from votes: a Gaussian posterior with its correlations.

Each vote is replaced by a Gaussian factor on its margin. In every round, each factor is set so that the
margin has the mean and variance that the real vote would give it, starting from the belief without that
vote, the cavity. The parameters of the prior and of the trust component climb the evidence meanwhile.

A Laplace approximation reads the curvature at the mode alone, where a sharp vote has none, and a
mean-field guide takes the residuals for noise in the votes. Matching moments has neither fault.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.choice_factors import ChoiceFactors
from unbraid.inference.ranking.ep.gaussian import Graph, JointScores
from unbraid.inference.ranking.ep.vote_factors import Ascent, VoteFactors
from unbraid.models import ScoreModel

#: Up to this many items, the posterior has every correlation. The rounds use it up to the second number.
EXACT_ITEMS, _EXACT_ROUNDS = 2500, 400
#: A cavity keeps at least this share of its variance from one round to the next. On narrow cavities a round
#: is a step of Newton's method, which overshoots into the flat tails of the votes' curve from far away.
_NARROWING = 0.3
#: Where margins would leave their cavities by more deviations than this, a Gaussian around each cavity brakes
#: them, as in Levenberg and Marquardt's method. It fades in the next rounds.
_REACH, _MOST_BRAKES = 3.0, 6


@dataclass(frozen=True)
class Propagated:
    """The posterior and each distinct vote's cavity, for scores with a spread of 1, and each round's loss.

    That loss is the mean negative log probability of a vote, given all the others. The effects of any
    covariates stand after the weights. `moved` is how far the margins moved in the last round, in
    standard deviations.
    """

    gaussian: JointScores
    belief: Belief
    losses: list[float]
    moved: float


def rounds_for(n_votes: int) -> int:
    """The most rounds. Many distinct votes make each round dear, and settle the parameters sooner."""
    return int(np.clip(3e6 / n_votes, 15, 100))


def propagate(
    model: ScoreModel,
    factors: VoteFactors | ChoiceFactors,
    h: np.ndarray,
    rounds: int,
    ascent: Ascent | None,
    start: tuple[np.ndarray, np.ndarray] | None = None,
) -> Propagated:
    """Fit the scores `h · weights + residual` to the votes of `factors`.

    Args:
        model: The story, whose parameters change in place.
        factors, h: The votes, and the items' features.
        rounds: The most rounds to take.
        ascent: Learns the parameters. With None they stay as they are.
        start: The means and variances of the first cavities. By default they are the prior's.
    """
    prior = model.prior
    graph = Graph(h, factors.votes.pairs, None if prior.families is None else prior.families.cpu().numpy())
    features = torch.from_numpy(h).to(prior.log_spread)
    weights = np.zeros(h.shape[1])
    covariates = factors.votes.per_vote.get("vote_covariates")
    effects = _Effects(graph, covariates, model.prior_effect.scale.cpu().numpy())
    precision, shift, margin, move = (np.zeros(len(factors.count), np.float32) for _ in range(4))
    mean, variance = start or (margin, margin + 2)
    margin = mean
    belief = Belief.of_cavities(mean, variance)
    losses: list[float] = []
    damping = 0.85
    settled = False
    while True:
        with torch.set_grad_enabled(ascent is not None):
            loss, wanted_precision, wanted_shift = factors.wanted(belief, prior.log_spread)
        losses.append(loss)
        shift += damping * (wanted_shift - shift)
        precision += damping * (wanted_precision - precision)

        last = settled or len(losses) >= rounds
        centres, variances, _ = prior.shares()
        residuals = prior.residuals(features, features @ features.new_tensor(weights))
        residual = torch.stack([residuals.within.expand(len(h)), residuals.between.expand(len(h))])
        residual_prior = residual.detach().cpu().double().numpy()
        weight_prior = torch.stack([centres, variances]).detach().cpu().double().numpy()
        exact = len(h) <= (EXACT_ITEMS if last else _EXACT_ROUNDS)
        reach = _REACH * np.sqrt(variance) + 0.1 + np.abs(mean) / 2  # a clear margin may move further
        brake = 0.02 * np.abs(precision).mean()
        braked = 0
        while True:
            found = effects.solve(weight_prior, residual_prior, precision, shift, margin, exact)
            if last or braked == _MOST_BRAKES or np.mean(np.abs(found.margin_mean - mean) > reach) < 1e-3:
                break
            precision += brake * 4**braked
            shift += brake * 4**braked * mean
            braked += 1
        weights = found.weights_mean
        found = effects.add_to(found, precision, shift, prior.log_spread.exp().item(), last)

        before = move
        move = (found.margin_mean - margin) / np.sqrt(found.margin_variance)
        lead = found.margin_mean / np.sqrt(found.margin_variance)
        # A common stretch of all margins does not count, since it trades off with the sharpness.
        beside_scale = move - lead * (lead @ move) / (lead @ lead + len(lead))
        moved = float(np.sqrt(np.mean(beside_scale**2)))
        margin = found.margin_mean
        narrowest = _NARROWING * variance
        variance = found.margin_variance / (1 - precision / factors.copies * found.margin_variance).clip(0.05)
        mean = margin + variance * (precision * margin - shift) / factors.copies
        if last:
            model.zero_grad()
            belief = Belief(margin, found.margin_variance, precision, shift, mean, variance)
            return Propagated(found, belief, losses, moved)

        held_back = braked or np.mean(variance < narrowest) > 0.01
        variance = np.maximum(variance, narrowest)
        belief = Belief(margin, found.margin_variance, precision, shift, mean, variance)
        steady = True
        if ascent is not None:
            squares = (centres.new_tensor(found.weights_mean) - centres) ** 2
            squares = squares + centres.new_tensor((found.weights_root**2).sum(1))
            expected = residuals.log_prob_of_squares(*centres.new_tensor(found.residual_squares)).sum()
            expected = expected - (squares / variances + variances.log()).sum() / 2
            if expected.requires_grad:
                expected.backward()
            steady = ascent.step() < 0.015
            if isinstance(factors, ChoiceFactors):
                belief = factors.rescaled(belief, prior.log_spread)
                margin, _, precision, shift, mean, variance = belief
        settled = steady and moved < 0.03 and not held_back
        swung = move @ before < -0.3 * (before @ before)
        if swung and (steady or moved > 1):  # all votes move at once, and can overshoot together
            damping = max(0.7 * damping, 0.1)


class _Effects:
    """The effects of covariates, which join the Gaussian by block elimination."""

    def __init__(self, graph: Graph, covariates: np.ndarray | None, scales: np.ndarray) -> None:
        self.graph = graph
        self.covariates = np.zeros((len(graph.pair), 0), np.float32) if covariates is None else covariates
        self.scales = scales
        self.mean = np.zeros(len(scales))
        self.graphs = [copy.copy(graph) for _ in scales]  # each remembers its own last solution
        self.responses: list[JointScores] = []

    def solve(
        self,
        weights: np.ndarray,
        residual: np.ndarray,
        precision: np.ndarray,
        shift: np.ndarray,
        margin: np.ndarray,
        exact: bool,
    ) -> JointScores:
        """The scores at the present effects. It also finds how they would give way to each effect."""
        if not len(self.mean):
            return _solve(self.graph, weights, residual, precision, shift, margin, exact)
        offset = (self.covariates @ self.mean).astype(np.float32)
        shift -= precision * offset
        found = _solve(self.graph, weights, residual, precision, shift, margin - offset, exact)
        shift += precision * offset
        self.responses = []
        for graph, column in zip(self.graphs, self.covariates.T, strict=True):
            graph.messages = self.graph.messages
            around_zero = weights * [[0], [1]]
            pull = precision * column
            self.responses.append(_solve(graph, around_zero, residual, precision.copy(), pull, column, exact))
        return replace(found, margin_mean=found.margin_mean + offset)

    def add_to(
        self, found: JointScores, precision: np.ndarray, shift: np.ndarray, spread: float, whole: bool
    ) -> JointScores:
        """Update the effects and the margins. With `whole`, append the effects to the weights."""
        if not len(self.mean):
            return found
        net = self.covariates - np.column_stack([each.margin_mean for each in self.responses])
        prior = (spread / self.scales) ** 2
        information = (self.covariates.T * precision).astype(float) @ net
        values, vectors = np.linalg.eigh((information + information.T) / 2)
        covariance = np.linalg.inv(vectors * values.clip(0) @ vectors.T + np.diag(prior))
        step = covariance @ (self.covariates.T @ (shift - precision * found.margin_mean) - prior * self.mean)
        self.mean = self.mean + step
        of_scores = np.column_stack([each.mean for each in self.responses])
        of_weights = np.column_stack([each.weights_mean for each in self.responses])
        found = replace(
            found,
            mean=found.mean - of_scores @ step,
            weights_mean=found.weights_mean - of_weights @ step,
            margin_mean=(found.margin_mean + net @ step).astype(np.float32),
            margin_variance=(found.margin_variance + (net @ covariance * net).sum(1)).astype(np.float32),
        )
        if not whole:
            return found
        loadings = np.vstack([-of_weights, np.eye(len(step))])
        joint = loadings @ covariance @ loadings.T
        joint[: len(of_weights), : len(of_weights)] += found.weights_root @ found.weights_root.T
        return replace(
            found,
            weights_mean=np.concatenate([found.weights_mean, self.mean]),
            weights_root=np.linalg.cholesky(joint),
            slope=np.column_stack([found.slope, found.slope @ of_weights - of_scores]),
        )


def _solve(
    graph: Graph,
    weights: np.ndarray,
    residual: np.ndarray,
    precision: np.ndarray,
    shift: np.ndarray,
    margin: np.ndarray,
    exact: bool,
) -> JointScores:
    """`graph.solve`, after weakening in place those negative precisions that would overturn an item.

    A doubtful vote widens the posterior, which a Gaussian can follow only so far. Its pull stays as it is.
    """
    links = np.bincount(graph.pair, precision).astype(np.float32)
    room = 0.35 / residual[1] + 0.5 * graph.per_item(links.clip(0))
    negative = graph.per_item(-links.clip(None, 0))
    affordable = (room / negative.clip(1e-12)).clip(0, 1).astype(np.float32)
    keep = affordable[graph.ends].min(0)
    while True:
        added = (-(1 - keep) * links.clip(None, 0) / np.bincount(graph.pair)).astype(np.float32)[graph.pair]
        try:
            found = graph.solve(weights, residual, precision + added, shift + added * margin, exact)
        except np.linalg.LinAlgError:
            if not keep.any():
                raise
            keep = (keep - 0.25).clip(0)
            graph.messages = np.zeros_like(graph.messages)
            continue
        precision += added
        shift += added * margin
        return found
