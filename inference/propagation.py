"""Expectation propagation (Minka 2001) for scores from votes: a Gaussian posterior with its correlations.

Each vote is replaced by a Gaussian factor on its margin. In every round, each factor is set so that the
margin has the mean and variance that the real vote would give it, starting from the belief without that
vote, the cavity. The parameters of the prior and of the trust component climb the evidence meanwhile.

A Laplace approximation reads the curvature at the mode alone, where a sharp vote has none, and a
mean-field guide takes the residuals for noise in the votes. Matching moments has neither fault.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import biject_to

from unbraid.inference.gaussian import Gaussian, Graph
from unbraid.inference.quadrature import gaussian_points

#: Up to this many items, the posterior has every correlation. The rounds use it up to the second number.
EXACT_ITEMS, _EXACT_ROUNDS = 2500, 700
_VOTES_AT_ONCE = 8192


class Component(Protocol):
    """What is asked of a trust component; see `unbraid.models.Trust`."""

    def parameters(self) -> Iterator[nn.Parameter]: ...
    def latent_sites(self, vote: Tensor, annotator: Tensor | None) -> tuple[dict, dict]: ...
    def log_prior(
        self, vote: Tensor, annotator: Tensor | None, shared: Mapping[str, Tensor]
    ) -> dict[str, Tensor]: ...
    def chance(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Mapping[str, Tensor]
    ) -> Tensor: ...


class Prior(Protocol):
    """What is asked of the prior on the scores; see `unbraid.models.ScorePrior`."""

    log_spread: nn.Parameter

    def parameters(self) -> Iterator[nn.Parameter]: ...
    def shares(self) -> tuple[Tensor, Tensor, Tensor]: ...


class Judges:
    """A trust component on some votes, with a Gaussian for each shared latent, in unconstrained space."""

    def __init__(self, trust: Component, vote: Tensor, annotator: Tensor | None) -> None:
        self.trust, self.vote, self.annotator = trust, vote, annotator
        priors = {name: site["fn"] for name, site in trust.latent_sites(vote, annotator)[0].items()}
        self.transforms = {name: biject_to(prior.support) for name, prior in priors.items()}
        self.loc, self.scale = {}, {}
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            for name, prior in priors.items():
                draws = self.transforms[name].inv(prior.sample((max(2**16 // prior.batch_shape.numel(), 9),)))
                middle = draws.median(0).values.to(vote)
                self.loc[name] = middle.mean(1, keepdim=True).expand_as(middle).clone().requires_grad_()
                self.scale[name] = torch.full_like(middle, 0.5)

    def shared(self) -> dict[str, Tensor]:
        return {name: self.transforms[name](loc) for name, loc in self.loc.items()}

    def log_prior(self) -> Tensor:
        """The log density of the shared latents, in unconstrained space."""
        shared = self.shared()
        terms = list(self.trust.log_prior(self.vote, self.annotator, shared).values()) if shared else []
        terms += [self.transforms[k].log_abs_det_jacobian(self.loc[k], v) for k, v in shared.items()]
        return sum((term.sum() for term in terms), self.vote.new_zeros(()))

    def tilt(self, mean: np.ndarray, variance: np.ndarray, log_spread: Tensor) -> np.ndarray:
        """Each vote's log probability under its cavity, and the mean and variance that it gives to `z`.

        The gradient of the log evidence is added to the shared latents and the parameters.
        """
        found = []
        centre, width = (torch.from_numpy(a).to(self.vote) for a in (mean, np.sqrt(variance)))
        for start in range(0, len(mean), _VOTES_AT_ONCE):
            rows = slice(start, start + _VOTES_AT_ONCE)
            z, weight = gaussian_points(centre[rows], width[rows])
            margin = torch.addcmul(centre[rows], width[rows], z) * log_spread.exp()
            who = None if self.annotator is None else self.annotator[rows]
            joint = weight * (self.trust.chance(margin, self.vote[rows], who, self.shared()) + 1e-30)
            evidence = joint.sum(0)
            if evidence.requires_grad:
                evidence.log().sum().backward()
            with torch.no_grad():
                first = joint * z
                shift, square = first.sum(0) / evidence, (first * z).sum(0) / evidence
                found.append(torch.stack([evidence.log(), shift, square - shift**2]))
        if self.loc:
            self.log_prior().backward()
        return torch.cat(found, 1).cpu().numpy().astype(np.float32, copy=False)

    def spread_out(self, mean: np.ndarray, variance: np.ndarray, log_spread: Tensor) -> None:
        """Fit the Gaussians, from the slopes of the log posterior one deviation to either side."""
        for name in 2 * list(self.loc):
            slopes, middle = [], self.loc[name].detach()
            for side in (-1, 1):
                self.loc[name] = probe = (middle + side * self.scale[name]).requires_grad_()
                self.tilt(mean, variance, log_spread)
                slopes.append(torch.zeros_like(probe) if probe.grad is None else probe.grad)
            curvature = ((slopes[0] - slopes[1]) / (2 * self.scale[name])).clamp(min=0.3)
            if not self.scale[name].eq(0.5).all():  # the second look is at the right distance
                middle = middle + ((slopes[0] + slopes[1]) / 2 / curvature).clamp(-0.5, 0.5) / 2
            self.loc[name], self.scale[name] = middle.requires_grad_(), curvature.rsqrt()

    def fit_to(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """Learn the shared latents and the parameters, with the cavities held as they are."""
        climber, unit = _Climber([*self.trust.parameters()], [*self.loc.values()]), self.vote.new_zeros(())
        for _ in range(rounds_for(len(mean)) // 2 + 5):
            self.tilt(mean, variance, unit)
            climber.step()
        self.spread_out(mean, variance, unit)


class _Climber:
    """Rprop, which needs no learning rate. Each parameter has a standard Gaussian prior around its start.

    The cavities lag a round or two behind the parameters, so strides that grow faster would swing for ever.
    """

    def __init__(self, parameters: list[nn.Parameter], latents: list[Tensor]) -> None:
        self.starts: dict[Tensor, Tensor] = {p: p.detach().clone() for p in parameters if p.requires_grad}
        self.state = {t: (torch.full_like(t, 0.15), torch.zeros_like(t)) for t in [*self.starts, *latents]}
        for tensor in self.state:
            tensor.grad = None

    @torch.no_grad()
    def step(self) -> float:
        """Move uphill, and return the largest mean stride of any tensor."""
        strides = [0.0]
        for tensor, (stride, last) in self.state.items():
            slope = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
            sign = (slope - (tensor - self.starts.get(tensor, tensor))).sign()
            turn = sign * last
            stride.mul_(1 + 0.1 * (turn > 0) - 0.6 * (turn < 0)).clamp_(1e-3, 0.3)
            last.copy_(sign * (turn >= 0))
            tensor.add_(stride * last)
            tensor.grad = None
            strides.append(float((stride * sign.abs()).mean()))
        return max(strides)


@dataclass(frozen=True)
class Propagated:
    """The posterior and each vote's cavity, for scores with a spread of 1, and each round's loss.

    That loss is the mean negative log probability of a vote, given all the others.
    """

    gaussian: Gaussian
    cavity_mean: np.ndarray
    cavity_variance: np.ndarray
    losses: list[float]


def rounds_for(n_votes: int) -> int:
    """The most rounds. Many votes make each round dear, and settle the parameters sooner."""
    return int(np.clip(3e6 / n_votes, 15, 60))


def propagate(
    prior: Prior, judges: Judges, h: np.ndarray, pairs: np.ndarray, rounds: int, learn: bool = True
) -> Propagated:
    """Fit the scores `h · weights + residual` to the votes of `judges` on `pairs`, in at most `rounds`.

    Without `learn`, the parameters and the shared latents stay as they are.
    """
    graph, n = Graph(h, pairs), len(h)
    climber = _Climber([*prior.parameters(), *judges.trust.parameters()], [*judges.loc.values()])
    precision, shift, mean, margin, move = (np.zeros(len(pairs), np.float32) for _ in range(5))
    damping = 0.85
    variance, losses, settled = np.full_like(mean, 2.0), [], False
    while True:
        log_evidence, z, ratio = judges.tilt(mean, variance, prior.log_spread)
        losses.append(-log_evidence.mean(dtype=float))
        ratio = ratio.clip(0.05, 2.5)
        wanted = (1 / ratio - 1) / variance
        shift += damping * (wanted * mean + z / (ratio * np.sqrt(variance)) - shift)
        precision += damping * (wanted - precision)

        last = settled or len(losses) >= rounds
        centres, weights, residual = prior.shares()
        weight_prior = torch.stack([centres, weights]).detach().cpu().double().numpy()
        exact = n <= (EXACT_ITEMS if last else _EXACT_ROUNDS)
        found = _solve(graph, weight_prior, residual.item(), precision, shift, margin, exact)
        move, before = (found.margin_mean - margin) / np.sqrt(found.margin_variance), move
        moved, swung = np.sqrt(np.mean(move**2)), move @ before < -0.3 * (before @ before)
        margin = found.margin_mean
        variance = found.margin_variance / (1 - precision * found.margin_variance).clip(0.05)
        mean = margin + variance * (precision * margin - shift)
        if last:
            if learn:
                judges.spread_out(mean, variance, prior.log_spread)
            for parameter in climber.starts:
                parameter.grad = None
            return Propagated(found, mean, variance, losses)

        squares = (weights.new_tensor(found.weights_mean) - centres) ** 2
        squares = squares + weights.new_tensor((found.weights_root**2).sum(1))
        expected = (squares / weights + weights.log()).sum() + n * (
            found.residual_square / residual + residual.log()
        )
        if expected.requires_grad:
            (-expected / 2).backward()
        steady = not learn or climber.step() < 0.015
        settled = steady and moved < 0.03
        if swung and (steady or moved > 1):  # all votes move at once, and can overshoot together
            damping = max(0.7 * damping, 0.1)


def _solve(
    graph: Graph,
    weights: np.ndarray,
    residual: float,
    precision: np.ndarray,
    shift: np.ndarray,
    margin: np.ndarray,
    exact: bool,
) -> Gaussian:
    """`graph.solve`, after weakening in place those negative precisions that would overturn an item.

    A doubtful vote widens the posterior, which a Gaussian can follow only so far. Its pull stays as it is.
    """
    links = np.bincount(graph.pair, precision).astype(np.float32)
    room = 0.35 / residual + 0.5 * graph.per_item(links.clip(0))
    keep = (
        (room / graph.per_item(-links.clip(None, 0)).clip(1e-12))
        .clip(0, 1)
        .astype(np.float32)[graph.ends]
        .min(0)
    )
    while True:
        added = (-(1 - keep) * links.clip(None, 0) / np.bincount(graph.pair)).astype(np.float32)[graph.pair]
        try:
            found = graph.solve(weights, residual, precision + added, shift + added * margin, exact)
        except np.linalg.LinAlgError:
            if not keep.any():
                raise
            keep, graph.messages = (keep - 0.25).clip(0), np.zeros_like(graph.messages)
            continue
        precision += added
        shift += added * margin
        return found
