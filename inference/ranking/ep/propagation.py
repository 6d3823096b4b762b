"""Expectation propagation (Minka 2001) for scores from votes: a Gaussian posterior with its correlations.

Each vote is replaced by a Gaussian factor on its margin. In every round, each factor is set so that the
margin has the mean and variance that the real vote would give it, starting from the belief without that
vote, the cavity. The parameters of the prior and of the trust component climb the evidence meanwhile.

A Laplace approximation reads the curvature at the mode alone, where a sharp vote has none, and a
mean-field guide takes the residuals for noise in the votes. Matching moments has neither fault.
"""

from dataclasses import dataclass

import numpy as np
import torch

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.choice_factors import ChoiceFactors
from unbraid.inference.ranking.ep.gaussian import JointScores
from unbraid.inference.ranking.ep.hyperparameters import Ascent
from unbraid.inference.ranking.ep.solver import Solver
from unbraid.inference.ranking.ep.vote_factors import VoteFactors
from unbraid.models import ScoreModel

#: A cavity keeps at least this share of its variance from one round to the next. On narrow cavities a round
#: is a step of Newton's method, which overshoots into the flat tails of the votes' curve from far away.
_NARROWING = 0.3
#: Where margins would leave their cavities by more deviations than this, a Gaussian around each cavity brakes
#: them, as in Levenberg and Marquardt's method. It fades in the next rounds.
_REACH, _MOST_BRAKES = 3.0, 6


@dataclass(frozen=True)
class Propagated:
    """The posterior and each distinct vote's cavity, for scores with a spread of 1.

    `moved` is how far the margins moved in the last of the `rounds`, in standard deviations.
    """

    solver: Solver
    gaussian: JointScores
    belief: Belief
    rounds: int
    moved: float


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
    log_spread = model.prior.log_spread
    solver = Solver(model, factors.votes, h)
    precision, shift, margin, move = (np.zeros(len(factors.count), np.float32) for _ in range(4))
    mean, variance = start or (margin, margin + 2)
    margin = mean
    belief = Belief.of_cavities(mean, variance)
    done = 0
    damping = 0.85
    settled = False
    while True:
        with torch.set_grad_enabled(ascent is not None):
            wanted_precision, wanted_shift = factors.wanted(belief, log_spread)
        done += 1
        shift += damping * (wanted_shift - shift)
        precision += damping * (wanted_precision - precision)

        last = settled or done >= rounds
        reach = _REACH * np.sqrt(variance) + 0.1 + np.abs(mean) / 2  # a clear margin may move further
        brake = 0.02 * np.abs(precision).mean()
        braked = 0
        while True:
            found = solver.solve(precision, shift, margin, last)
            if last or braked == _MOST_BRAKES or np.mean(np.abs(found.margin_mean - mean) > reach) < 1e-3:
                break
            precision += brake * 4**braked
            shift += brake * 4**braked * mean
            braked += 1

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
        belief = Belief(margin, found.margin_variance, precision, shift, mean, variance)
        if last:
            model.zero_grad()
            return Propagated(solver, found, belief, done, moved)

        held_back = braked or np.mean(variance < narrowest) > 0.01
        variance = np.maximum(variance, narrowest)
        belief = belief._replace(cavity_variance=variance)
        steady = True
        if ascent is not None:
            solver.backward(found)
            steady = ascent.step() < 0.015
            if isinstance(factors, ChoiceFactors):
                belief = factors.rescaled(belief, log_spread)
                margin, _, precision, shift, mean, variance = belief
        settled = steady and moved < 0.03 and not held_back
        swung = move @ before < -0.3 * (before @ before)
        if swung and (steady or moved > 1):  # all votes move at once, and can overshoot together
            damping = max(0.7 * damping, 0.1)
