"""The form in which a posterior hands its draws to ArviZ."""

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

#: The group, the variable's name, its values with the draws first, and the name of its next axis.
Variable = tuple[str, str, Tensor, str | None]


def axis_name(plate: str) -> str:
    """What ArviZ calls the axis of a plate."""
    return {"items": "item", "votes": "comparison", "annotators": "annotator"}.get(plate, plate)


def simulate(probabilities: Tensor) -> Tensor:
    """A draw of `vote`, from probabilities along the last axis."""
    return dist.Categorical(probabilities.clamp(min=0), validate_args=False).sample().to(torch.int8)


def by_number(prior: Distribution, value: Tensor) -> Tensor:
    """The log density of each number of `value`, where they are independent, and else their joint one."""
    while isinstance(prior, Independent):
        prior = prior.base_dist
    return prior.log_prob(value)
