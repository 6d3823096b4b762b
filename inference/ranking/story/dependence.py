"""Which of a story's sites and parameters the votes depend on, as its gradients show."""

from collections.abc import Mapping
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from unbraid.guides.supplied import base_support


class AsLeaves(poutine.messenger.Messenger):
    """A handler that cuts each latent off from its parents, so that gradients show direct links alone."""

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is None and not poutine.util.site_is_subsample(msg):
            value = msg["fn"].sample()
            continuous = value.is_floating_point() and not msg["fn"].support.is_discrete
            msg["value"] = value.requires_grad_(continuous)


def ancestors(sites: dict, parameters: Mapping[str, Tensor]) -> tuple[set[str], list[str]]:
    """The scores and the observed sites with all their ancestors, and the parameters that those depend on.

    The `sites` are those of a run under `AsLeaves`. A discrete latent has no gradient, and always counts.
    """
    leaves = {name: site["value"] for name, site in sites.items() if not site["is_observed"]}
    sources = {name: value for name, value in {**leaves, **parameters}.items() if value.requires_grad}
    waiting = ["u", *(name for name, site in sites.items() if is_evidence(site))]
    waiting += [name for name in leaves if name not in sources]
    needed = set(waiting)
    while waiting:
        site = sites[waiting.pop()]
        term = site["value"] if is_deterministic(site) else site["fn"].log_prob(site["value"])
        if not term.requires_grad:
            continue
        slopes = torch.autograd.grad(term.sum(), list(sources.values()), retain_graph=True, allow_unused=True)
        parents = {name for name, slope in zip(sources, slopes, strict=True) if slope is not None}
        waiting += (parents - needed) & leaves.keys()
        needed |= parents
    return needed & sites.keys(), [path for path in parameters if path in needed]


def has_moving_bounds(site: dict) -> bool:
    """Whether a site's support depends on a latent or a parameter, in a run under `AsLeaves`."""
    bounds = vars(base_support(site["fn"])).values()
    return any(isinstance(bound, Tensor) and bound.requires_grad for bound in bounds)


def is_deterministic(site: dict) -> bool:
    """Whether a site only records a value that others determine."""
    return bool(site["infer"].get("_deterministic"))


def is_evidence(site: dict) -> bool:
    """Whether a site is an observation or a factor."""
    return site["is_observed"] and not is_deterministic(site)


def plates(site: dict) -> list[str]:
    """The names of the plates in which a site stands."""
    return [plate.name for plate in site["cond_indep_stack"]]
