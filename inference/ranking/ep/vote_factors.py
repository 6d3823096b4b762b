"""The votes' side of expectation propagation: what each vote makes of a Gaussian belief about its margin."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn
from torch.optim.rprop import rprop

from unbraid.inference.ranking.ep.crowd import Crowd, has_crowd
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import parameter_priors, site_names
from unbraid.inference.ranking.quadrature import few_points, gaussian_points
from unbraid.inference.ranking.trust import integration
from unbraid.models import Trust
from unbraid.models.rovae.vote_codes import opposite

_VOTES_AT_ONCE = 32768
_RPROP: dict = {"etaminus": 0.4, "etaplus": 1.1, "step_size_min": 1e-3, "step_size_max": 0.3}
_NARROW = 0.1  # the deviation of cavities across which a vote's curve hardly bends
_STEP = 0.2  # of the finite differences that give the parameters' curvature


class Ascent:
    """Moves the parameters of `module` towards their most probable values, under their priors.

    Rprop needs no learning rate. The cavities lag a round or two behind the parameters, so its strides
    grow slowly: faster ones would swing for ever.
    """

    def __init__(self, module: nn.Module, priors: dict | None = None, stride: float = 0.15) -> None:
        self.priors = parameter_priors(module) if priors is None else priors
        self.parameters = {path: module.get_parameter(path) for path in self.priors}
        self.strides = [torch.full_like(value, stride) for value in self.parameters.values()]
        self.last_slopes = [torch.zeros_like(value) for value in self.parameters.values()]
        module.zero_grad()

    def slopes(self) -> list[Tensor]:
        """Take the gradient of the log evidence off the parameters, and add that of the log prior."""
        terms = [self.priors[path].log_prob(value) for path, value in self.parameters.items()]
        if terms:
            torch.stack(terms).sum().backward()
        slopes = []
        for value in self.parameters.values():
            slopes.append(torch.zeros_like(value) if value.grad is None else value.grad)
            value.grad = None
        return slopes

    def step(self) -> float:
        """Move uphill, and return the largest mean stride of any parameter."""
        slopes = self.slopes()
        counts = [torch.zeros((), device="cpu") for _ in slopes]
        with torch.no_grad():  # the function, because a process's first optimizer class takes seconds to make
            rprop(
                [*self.parameters.values()],
                slopes,
                self.last_slopes,
                self.strides,
                counts,
                foreach=False,
                maximize=True,
                **_RPROP,
            )
        strides = zip(self.strides, slopes, strict=True)
        return max((float((stride * (slope != 0)).mean()) for stride, slope in strides), default=0.0)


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
        self.crowd = Crowd(trust, self.vote, self.annotator, self.count) if has_crowd(trust) else None

    def tilt(self, mean: np.ndarray, variance: np.ndarray, log_spread: Tensor) -> np.ndarray:
        """Each vote's log probability under its cavity, and the mean and variance that it gives to `z`.

        The gradient of the log evidence is added to the parameters, and the crowd takes the votes in.
        """
        found = []
        centre = torch.from_numpy(mean).to(self.vote)
        width = torch.from_numpy(np.sqrt(variance)).to(self.vote)
        wide = variance.max() * float(log_spread.detach().exp()) ** 2 > _NARROW**2
        fractional = self.count.min() < 1
        for start in range(0, len(mean), _VOTES_AT_ONCE):
            rows = slice(start, start + _VOTES_AT_ONCE)
            if wide:
                z, weight = gaussian_points(centre[rows], width[rows])
            else:
                z, weight = few_points(centre)
            margin = torch.addcmul(centre[rows], width[rows], z) * log_spread.exp()
            chance, both_ways = self._chance(margin, rows)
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
                seen = [(weight * way).sum(0) for way in both_ways]
                found.append(torch.stack([evidence.log(), shift, square - shift**2, *seen]))
        moments = torch.cat(found, 1).cpu().numpy().astype(np.float32, copy=False)
        if self.crowd:
            self.crowd.update(moments[3:])
            if (term := self.crowd.expected_log_prior()).requires_grad:
                term.backward()
        return moments[:3]

    def _chance(self, margin: Tensor, rows: slice) -> tuple[Tensor, tuple[Tensor, ...]]:
        if self.crowd is None:
            who = None if self.annotator is None else self.annotator[rows]
            return integration.chance(self.trust, margin, self.vote[rows], who, {}), ()
        order: Callable = self.trust.order.both_ways  # type: ignore[union-attr, assignment]
        faithful, turned = order(margin, self.vote[rows])
        right, wrong = margin.new_tensor(self.crowd.looks[:, rows])
        if self.crowd.guess is None:
            return torch.lerp(turned, faithful, (1 + right - wrong) / 2), (faithful, turned)
        guessed = (1 - right - wrong).clamp(min=0) * margin.new_tensor(self.crowd.guess[rows])
        return torch.addcmul(torch.addcmul(guessed, right, faithful), wrong, turned), (faithful, turned)

    def fit_to(self, mean: np.ndarray, variance: np.ndarray, ascent: Ascent, rounds: int) -> None:
        """Learn the crowd and the parameters, with the cavities held as they are."""
        for _ in range(rounds):
            self.tilt(mean, variance, self.vote.new_zeros(()))
            if ascent.step() < 0.015:
                break

    def draws(
        self, mean: np.ndarray, variance: np.ndarray, log_spread: Tensor, priors: dict
    ) -> dict[str, np.ndarray]:
        """Draws of the annotators' latents and of the component's parameters, by site.

        Soft votes and flipped ones look much alike, so the doubt about the sharpness belongs in every
        reliability. The parameters get a Laplace approximation, and the reliabilities follow them linearly.
        """
        crowd = self.crowd
        if crowd is None:
            return {}
        ascent = Ascent(self.trust, priors)
        parameters = list(ascent.parameters.values())
        sizes = [parameter.numel() for parameter in parameters]
        best = torch.cat([p.detach().flatten() for p in parameters])

        def move_to(point: Tensor) -> tuple[np.ndarray, np.ndarray]:
            for parameter, values in zip(parameters, point.split(sizes), strict=True):
                parameter.data.copy_(values.view_as(parameter))
            with torch.no_grad():
                self.tilt(mean, variance, log_spread)  # so that the crowd has followed
            self.tilt(mean, variance, log_spread.detach())
            slope = torch.cat([each.flatten() for each in ascent.slopes()]).cpu().numpy()
            return slope, crowd.mean_logits()

        moved = [move_to(best + step) for step in _STEP * torch.eye(len(best)).to(best)]
        slope, logits = move_to(best)
        curvature = np.array([slope - other for other, _ in moved]) / _STEP
        response = np.array([other - logits for _, other in moved]) / _STEP
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)

        random = np.random.default_rng(0)
        count = 2 * int(np.clip(5e5 / crowd.n, 50, 500))
        noise = random.standard_normal((count // 2, len(best)))
        offsets = np.concatenate([noise, -noise]) / np.sqrt(values.clip(0.4)) @ vectors.T
        found = crowd.draws(count, random)
        found["reliability"] = special.expit(special.logit(found["reliability"]) + offsets @ response)
        found = {name: values.clip(1e-6, 1 - 1e-6) for name, values in found.items()}
        drawn = np.split(best.cpu().numpy() + offsets, np.cumsum(sizes)[:-1], 1)
        for site, parameter, part in zip(site_names(list(priors)).values(), parameters, drawn, strict=True):
            found[site] = part.reshape(count, *parameter.shape)
        return {name: values.astype(np.float32) for name, values in found.items()}


def _with_opposites(votes: Observations) -> Observations:
    """A judge's probability p, as the vote with the weight p and its opposite with the rest."""
    if "vote_probability" not in votes.per_vote:
        return votes
    columns = {name: np.concatenate([column, column]) for name, column in votes.per_vote.items()}
    probability = columns.pop("vote_probability")[: len(votes)]
    columns["vote"] = np.concatenate([votes.vote, opposite(votes.vote)])
    columns["vote_weight"] = columns.get("vote_weight", 1) * np.concatenate([probability, 1 - probability])
    return Observations(columns, votes.n_items)
