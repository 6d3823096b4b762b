"""The scores' side of expectation propagation: the Gaussian that a story's prior and the factors give."""

import numpy as np
import torch
from torch import Tensor

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.gaussian import Graph, JointScores
from unbraid.inference.ranking.ep.hyperparameters import Arrays, Ascent, laplace
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import parameter_priors
from unbraid.models import ScoreModel
from unbraid.models.rovae.families import FamilyNormal

#: Up to this many items, the posterior has every correlation. The rounds use it up to the second number.
EXACT_ITEMS, _EXACT_ROUNDS = 2500, 400


class Solver:
    """Scores with a spread of 1 under the prior of `model`, for the pairs of `votes` and the features `h`."""

    def __init__(self, model: ScoreModel, votes: Observations, h: np.ndarray) -> None:
        self.model = model
        families = None if model.prior.families is None else model.prior.families.cpu().numpy()
        self.graph = Graph(h, votes.pairs, families, votes.per_vote.get("vote_covariates"))
        self.h = torch.from_numpy(h).to(model.prior.log_spread)
        self.weights = np.zeros(h.shape[1])
        self.stretch: Tensor | float = 1.0  # of the prior against the factors

    def _prior(self) -> tuple[Tensor, Tensor, FamilyNormal]:
        """The means and variances of the weights, and the prior of the residuals."""
        prior = self.model.prior
        means, variances, _ = prior.shares()
        residuals = prior.residuals(self.h, self.h @ self.h.new_tensor(self.weights), self.stretch)
        return self.stretch * means, self.stretch**2 * variances, residuals

    @torch.no_grad()
    def solve(self, precision: np.ndarray, shift: np.ndarray, margin: np.ndarray, last: bool) -> JointScores:
        """The posterior, after weakening in place those negative precisions that would overturn an item.

        A doubtful vote widens the posterior, which a Gaussian can follow only so far. Its pull at the
        present `margin` stays as it is.
        """
        graph = self.graph
        means, variances, residuals = self._prior()
        of_effects = (self.model.prior_effect.scale / self.model.prior.log_spread.exp()) ** 2
        weight_prior = _rows(torch.cat([means, 0 * of_effects]), torch.cat([variances, of_effects]))
        residual = _rows(residuals.within.expand(graph.n), residuals.between.expand(graph.n))
        exact = graph.n <= (EXACT_ITEMS if last else _EXACT_ROUNDS)

        links = np.bincount(graph.pair, precision).astype(np.float32)
        negative = -links.clip(None, 0)
        room = 0.35 / residual[1] + 0.5 * graph.per_item(links.clip(0))
        affordable = (room / graph.per_item(negative).clip(1e-12)).clip(0, 1).astype(np.float32)
        keep = affordable[graph.ends].min(0)
        while True:
            added = ((1 - keep) * negative / np.bincount(graph.pair)).astype(np.float32)[graph.pair]
            try:
                found = graph.solve(weight_prior, residual, precision + added, shift + added * margin, exact)
                break
            except np.linalg.LinAlgError:
                if not keep.any():
                    raise
                keep = (keep - 0.25).clip(0)
                graph.messages = np.zeros_like(graph.messages)
        precision += added
        shift += added * margin
        self.weights = found.weights_mean[: len(means)]
        return found

    def backward(self, found: JointScores) -> None:
        """Add the gradient of the log evidence to the prior's parameters, given the posterior `found`."""
        means, variances, residuals = self._prior()
        squares = (means.new_tensor(self.weights) - means) ** 2
        squares = squares + means.new_tensor((found.weights_root[: len(means)] ** 2).sum(1))
        expected = residuals.log_prob_of_squares(*means.new_tensor(found.residual_squares)).sum()
        (expected - (squares / variances + variances.log()).sum() / 2).backward()

    def draws(self, belief: Belief, count: int) -> Arrays:
        """`count` draws of the prior's parameters by path, given the factors of `belief`."""
        prior = self.model.prior
        best_log_spread = prior.log_spread.item()

        def backward(moved: str) -> Arrays:
            self.stretch = (prior.log_spread - best_log_spread).exp()
            self.backward(self.solve(belief.precision.copy(), belief.shift.copy(), belief.mean, last=False))
            return {}

        paths = [f"prior.{name}" for name in [*prior.shares_in_use(), "log_spread"]]
        priors = {path: each for path, each in parameter_priors(self.model).items() if path in paths}
        return laplace(Ascent(self.model, priors), backward, count, np.random.default_rng(2))[0]


def _rows(*tensors: Tensor) -> np.ndarray:
    return torch.stack(tensors).cpu().double().numpy()
