"""A story's parameters under expectation propagation: their most probable values, and their draws."""

import re
from collections.abc import Callable

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn
from torch.optim.rprop import rprop

from unbraid.inference.ranking.ep.crowd import Crowd
from unbraid.inference.ranking.parameters import parameter_priors, site_names

_RPROP: dict = {"etaminus": 0.4, "etaplus": 1.1, "step_size_min": 1e-3, "step_size_max": 0.3}
_OF_ANNOTATORS = re.compile(r"prior_(reliability|w_factor|guess_tie)\.")
_STEEP = 3.0  # nats for each unit of a parameter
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
        """Move uphill, and return the largest mean stride of any parameter.

        For a parameter of the annotators' priors, a stride counts less where the evidence is nearly flat.
        """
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
        largest = 0.0
        for path, stride, slope in zip(self.parameters, self.strides, slopes, strict=True):
            matters = (slope.abs() / _STEEP).clamp(max=1) if _OF_ANNOTATORS.search(path) else slope != 0
            largest = max(largest, float((stride * matters).mean()))
        return largest


def draw_shared(crowd: Crowd, tilt: Callable[[], object], priors: dict) -> dict[str, np.ndarray]:
    """Draws of the annotators' latents and of the trust component's parameters, by site.

    Soft votes and flipped ones look much alike, so the doubt about the sharpness belongs in every
    reliability. The parameters get a Laplace approximation, and the annotators follow them linearly.

    Args:
        crowd: The annotators.
        tilt: Updates `crowd` at the present parameters, and adds the gradient of the log evidence to them.
        priors: Those of the parameters, by path.
    """
    ascent = Ascent(crowd.trust, priors)
    parameters = list(ascent.parameters.values())
    sizes = [parameter.numel() for parameter in parameters]
    best = torch.cat([p.detach().flatten() for p in parameters])

    of_prior = np.repeat([path.startswith("prior_reliability.") for path in priors], sizes)

    def move_to(point: Tensor, votes_change: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        for parameter, values in zip(parameters, point.split(sizes), strict=True):
            parameter.data.copy_(values.view_as(parameter))
        if votes_change:
            with torch.no_grad():
                tilt()  # so that the crowd has followed
            tilt()
        else:
            crowd.reweigh()
            crowd.expected_log_prior().backward()
        return torch.cat([each.flatten() for each in ascent.slopes()]).cpu().numpy(), crowd.centres()

    points = best + _STEP * torch.eye(len(best)).to(best)
    by_index = {int(index): move_to(points[index], True) for index in np.flatnonzero(~of_prior)}
    slope, centres = move_to(best, True)
    if of_prior.any():  # these leave the votes' probabilities as they are, and so need no round
        by_index |= {int(index): move_to(points[index], False) for index in np.flatnonzero(of_prior)}
        move_to(best, False)
    moved = [by_index[index] for index in range(len(best))]
    curvature = np.array([slope - other for other, _ in moved]) / _STEP
    curvature[np.ix_(of_prior, ~of_prior)] = curvature[np.ix_(~of_prior, of_prior)].T
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)

    random = np.random.default_rng(0)
    count = 2 * int(np.clip(5e5 / crowd.n, 50, 500))
    noise = random.standard_normal((count // 2, len(best)))
    offsets = np.concatenate([noise, -noise]) / np.sqrt(values.clip(0.4)) @ vectors.T
    found = crowd.draws(count, random)
    follows = {
        name: offsets @ [other[name] - centres[name] for _, other in moved] / _STEP for name in centres
    }
    logits = special.logit(found["reliability"]) + follows["reliability"]
    found["reliability"] = special.expit(logits).clip(1e-6, 1 - 1e-6)
    if "w_factor" in found:
        found["w_factor"] *= np.exp(follows["w_factor"])
    drawn = np.split(best.cpu().numpy() + offsets, np.cumsum(sizes)[:-1], 1)
    for site, parameter, part in zip(site_names(list(priors)).values(), parameters, drawn, strict=True):
        found[site] = part.reshape(count, *parameter.shape)
    return {name: values.astype(np.float32) for name, values in found.items()}
