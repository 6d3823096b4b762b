"""A story's parameters under expectation propagation: their most probable values, and their draws."""

import re
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.rprop import rprop

from unbraid.inference.ranking.ep.crowd import Crowd
from unbraid.inference.ranking.parameters import parameter_priors

Arrays = dict[str, np.ndarray]

_RPROP: dict = {"etaminus": 0.4, "etaplus": 1.1, "step_size_min": 1e-3, "step_size_max": 0.3}
_OF_ANNOTATORS = re.compile(r"prior_(reliability|w_factor|guess_tie)\.")
_STEEP = 3.0  # nats for each unit of a parameter
_STEP = 0.1  # of the finite differences that give the parameters' curvature
_MOST_NUMBERS = 50  # in parameters that get draws, since each costs a round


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


def laplace(
    ascent: Ascent, backward: Callable[[str], Arrays], count: int, random: np.random.Generator
) -> tuple[Arrays, Arrays]:
    """Draws of the parameters of `ascent` by path, from a Gaussian around their present values.

    Args:
        ascent: The parameters and their priors.
        backward: Adds the gradient of the log evidence after the parameter at this path has moved, at least
            to it and to those before it. It returns any values that depend on the parameters.
        count, random: How many draws, which must be an even number, and their source.

    Returns:
        The draws, and by how much the values of `backward` follow each, to first order.
    """
    parameters = ascent.parameters
    sizes = [parameter.numel() for parameter in parameters.values()]
    if not 0 < sum(sizes) <= _MOST_NUMBERS:
        return {}, {}
    best = torch.cat([parameter.detach().flatten() for parameter in parameters.values()])

    def move_to(point: Tensor) -> None:
        for parameter, values in zip(parameters.values(), point.split(sizes), strict=True):
            parameter.data.copy_(values.view_as(parameter))

    def slopes() -> np.ndarray:
        return torch.cat([slope.flatten() for slope in ascent.slopes()]).cpu().numpy()

    at_best = backward("")
    slope = slopes()
    rows = []
    moved = []
    for path, step in zip(np.repeat(list(parameters), sizes), torch.eye(len(best)).to(best), strict=True):
        move_to(best + _STEP * step)
        moved.append(backward(path))
        rows.append((slope - slopes()) / _STEP)
    curvature = np.tril(rows) + np.tril(rows, -1).T

    # Differences are rough along a ridge, so no direction may come out wider than under the prior alone.
    move_to(best + _STEP)
    further = slopes()
    move_to(best)
    scale = 1 / np.sqrt(((slopes() - further) / _STEP).clip(0.1))
    values, vectors = np.linalg.eigh(scale[:, None] * curvature * scale)
    noise = random.standard_normal((count // 2, len(best)))
    offsets = np.concatenate([noise, -noise]) / np.sqrt(values.clip(1)) @ vectors.T * scale

    parts = np.split(best.cpu().numpy() + offsets, np.cumsum(sizes)[:-1], 1)
    drawn = {
        path: part.reshape(count, *parameters[path].shape)
        for path, part in zip(parameters, parts, strict=True)
    }
    follows = {name: offsets @ [each[name] - at_best[name] for each in moved] / _STEP for name in at_best}
    return drawn, follows


def draw_count(crowd: Crowd | None) -> int:
    """How many draws a posterior stores."""
    return 1000 if crowd is None else 2 * int(np.clip(5e5 / crowd.n, 50, 500))


def draw_trust(module: nn.Module, priors: dict, crowd: Crowd | None, tilt: Callable[[], object]) -> Arrays:
    """Draws of a trust component's parameters by path, and of the latents of any `crowd` by site.

    Soft votes and flipped ones look much alike, so the doubt about the sharpness belongs in every
    reliability. The annotators follow each draw of the parameters.

    Args:
        module, priors: What holds the parameters, and their priors by path.
        crowd: The annotators.
        tilt: Updates `crowd` at the present parameters, and adds the gradient of the log evidence to them.
    """
    random = np.random.default_rng(0)
    count = draw_count(crowd)
    of_crowd = {path: prior for path, prior in priors.items() if "prior_reliability." in path}
    ascent = Ascent(module, of_crowd | priors)

    def backward(moved: str) -> Arrays:
        if crowd and moved in of_crowd:  # these leave the votes' probabilities as they are, and need no round
            crowd.reweigh()
            crowd.expected_log_prior().backward()
            return crowd.centres()
        if crowd:
            with torch.no_grad():
                tilt()  # so that the crowd has followed
        tilt()
        return crowd.centres() if crowd else {}

    if crowd is None:
        return laplace(ascent, backward, count, random)[0]
    latents = crowd.draws(count, random)
    parameters, follows = laplace(ascent, backward, count, random)
    return parameters | crowd.on_support({name: latents[name] + follows.get(name, 0) for name in latents})
