"""A story's parameters under expectation propagation: their most probable values, and their draws."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from unbraid.inference.ranking.ep.crowd import Crowd
from unbraid.inference.ranking.parameters import parameter_priors

Arrays = dict[str, np.ndarray]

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
        # All numbers of all parameters stand in one vector.
        self.paths = np.array([path for path, value in self.parameters.items() for _ in range(value.numel())])
        self.of_annotators = np.array([bool(_OF_ANNOTATORS.search(path)) for path in self.paths], bool)
        self.strides = np.full(len(self.paths), stride)
        self.direction = np.zeros(len(self.paths))
        module.zero_grad()

    def move(self, step: np.ndarray) -> None:
        """Add the vector `step` to the parameters."""
        for path, value in self.parameters.items():
            value.data += value.new_tensor(step[self.paths == path]).view_as(value)

    def slopes(self) -> np.ndarray:
        """Take the gradient of the log evidence off the parameters, and add that of the log prior."""
        slopes = np.zeros(len(self.paths))
        if self.priors:
            torch.stack(
                [self.priors[path].log_prob(value) for path, value in self.parameters.items()]
            ).sum().backward()
        for path, value in self.parameters.items():
            if value.grad is not None:
                slopes[self.paths == path] = value.grad.cpu().numpy().ravel()
            value.grad = None
        return slopes

    def step(self) -> float:
        """Move uphill, and return the largest mean stride of any parameter.

        For a parameter of the annotators' priors, a stride counts less where the evidence is nearly flat.
        """
        slopes = self.slopes()
        turn = slopes * self.direction
        self.strides = (self.strides * np.select([turn > 0, turn < 0], [1.1, 0.4], 1)).clip(1e-3, 0.3)
        self.direction = np.sign(slopes) * (turn >= 0)
        self.move(self.strides * self.direction)
        counted = self.strides * np.where(
            self.of_annotators, (np.abs(slopes) / _STEEP).clip(max=1), slopes != 0
        )
        return max((counted[self.paths == path].mean() for path in self.parameters), default=0.0)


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
    size = len(ascent.paths)
    if not 0 < size <= _MOST_NUMBERS:
        return {}, {}
    best = {path: value.detach().clone() for path, value in ascent.parameters.items()}

    def slopes_at(step: np.ndarray, evidence: Callable[[], Arrays]) -> tuple[np.ndarray, Arrays]:
        ascent.move(step)
        values = evidence()
        slopes = ascent.slopes()
        for path, value in ascent.parameters.items():
            value.data.copy_(best[path])
        return slopes, values

    slope, at_best = slopes_at(np.zeros(size), partial(backward, ""))
    steps = zip(ascent.paths, _STEP * np.eye(size), strict=True)
    slopes, moved = zip(*(slopes_at(step, partial(backward, path)) for path, step in steps), strict=True)
    rows = (slope - np.array(slopes)) / _STEP
    curvature = np.tril(rows) + np.tril(rows, -1).T

    # Differences are rough along a ridge, so no direction may come out wider than under the prior alone.
    of_prior = (ascent.slopes() - slopes_at(np.full(size, _STEP), dict)[0]) / _STEP
    scale = 1 / np.sqrt(of_prior.clip(0.1))
    values, vectors = np.linalg.eigh(scale[:, None] * curvature * scale)
    noise = random.standard_normal((count // 2, size))
    offsets = np.concatenate([noise, -noise]) / np.sqrt(values.clip(1)) @ vectors.T * scale

    drawn = {
        path: value.cpu().numpy() + offsets[:, ascent.paths == path].reshape(count, *value.shape)
        for path, value in best.items()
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
        else:
            with torch.no_grad():
                tilt()  # so that the crowd has followed
            tilt()
        return crowd.centres() if crowd else {}

    if crowd is None:
        return laplace(ascent, backward, count, random)[0]
    latents = crowd.draws(count, random)
    parameters, follows = laplace(ascent, backward, count, random)
    return parameters | crowd.on_support({name: latents[name] + follows.get(name, 0) for name in latents})
