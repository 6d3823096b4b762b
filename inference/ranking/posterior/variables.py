"""The form in which a posterior hands its draws to ArviZ."""

from collections.abc import Iterator

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent

from unbraid.inference.ranking.trust import summaries
from unbraid.models.rovae.trust_component import Latents, Trust

#: The group, the variable's name, its values with the draws first, and the name of its next axis.
Variable = tuple[str, str, Tensor, str | None]


def trust_variables(
    trust: Trust, group: str, own: Latents, annotator: Tensor | None, shared: Latents
) -> Iterator[Variable]:
    """What `trust` derives from draws of its latents, for each vote and for each annotator."""
    if own:
        for name, value in summaries.variables(trust, own, annotator, shared).items():
            yield group, name, value, "comparison"
    for name, value in trust.annotator_variables(shared).items():
        yield group, name, value, "annotator"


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
