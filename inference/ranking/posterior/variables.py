"""The form in which a posterior hands its draws to ArviZ."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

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


def together(draws: Iterable[Iterable[Variable]]) -> Iterator[Variable]:
    """The variables of single `draws`, each joined along its first axis."""
    found: dict[tuple, list[Tensor]] = defaultdict(list)
    for draw in draws:
        for group, name, value, axis in draw:
            found[group, name, axis].append(value)
    return ((group, name, torch.cat(each), axis) for (group, name, axis), each in found.items())


def answers_at(sites: dict, told: Tensor) -> Tensor | None:
    """New votes from a run of a story on the votes `told`, unless it observes those in a way of its own."""
    site = sites.get("vote")
    if site is None or site["value"] is not told:
        return None
    return site["fn"].sample().to(torch.int8)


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
