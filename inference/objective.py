"""The loss: `TraceEnum_ELBO` on a model and a guide, broken down by sample site."""

from collections.abc import Iterator
from typing import Any

import pyro
import torch
from pyro.infer import TraceEnum_ELBO
from pyro.poutine import Trace
from torch import Tensor, nn


class _TraceKeepingELBO(TraceEnum_ELBO):
    """Remembers its latest traces, so that naming the terms costs no second run."""

    traces: tuple[Trace, Trace]

    def _get_trace(self, *args: Any) -> tuple[Trace, Trace]:
        self.traces = super()._get_trace(*args)
        return self.traces


class Objective(nn.Module):
    """The negative ELBO as a module that owns the parameters of its model and guide.

    Calling it on a batch returns the differentiable loss and its named terms, which are detached
    and add up to it. A latent's term is its scaled log q - log p; an observed site's is its
    scaled negative log likelihood. Sites may lie within one plate at a time.
    """

    def __init__(self, model: nn.Module, guide: nn.Module, max_plate_nesting: int = 1) -> None:
        super().__init__()
        self.model, self.guide = model, guide
        self.max_plate_nesting = max_plate_nesting

    def forward(self, **batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        elbo = _TraceKeepingELBO(max_plate_nesting=self.max_plate_nesting, strict_enumeration_warning=False)
        with pyro.settings.context(module_local_params=True):
            loss = elbo.differentiable_loss(self.model, self.guide, **batch)
        with torch.no_grad():
            return loss, _terms(*elbo.traces, loss.detach(), self.max_plate_nesting)


def sample_sites(trace: Trace) -> Iterator[tuple[str, Any]]:
    """A trace's sample sites, without the ones that plates add."""
    for name, site in trace.nodes.items():
        if site["type"] == "sample" and not pyro.poutine.util.site_is_subsample(site):
            yield name, site


def _enumerated(trace: Trace) -> dict[int, Any]:
    return {
        dim: site
        for _, site in sample_sites(trace)
        if (dim := site["infer"].get("_enumerate_dim")) is not None
    }


def _terms(model_trace: Trace, guide_trace: Trace, loss: Tensor, nesting: int) -> dict[str, Tensor]:
    chances = {dim: site["unscaled_log_prob"].exp() for dim, site in _enumerated(guide_trace).items()}
    terms: dict[str, Tensor] = {}
    summed_out = []
    for sign, trace in ((-1, model_trace), (1, guide_trace)):
        for name, site in sample_sites(trace):
            cost = site["log_prob"]
            dims = [dim for dim in range(-cost.dim(), -nesting) if cost.shape[dim] > 1]
            if any(dim not in chances for dim in dims):
                summed_out.append((site["is_observed"], name))
                continue
            for dim in dims:  # the expectation over a site that the guide enumerates
                cost = cost * chances[dim]
            total = cost.sum() if sign > 0 else -cost.sum()
            terms[name] = terms[name] + total if name in terms else total
    if summed_out:  # sites tied by the model's own enumeration form one term, named after the observed one
        terms[max(summed_out)[1]] = loss - sum(terms.values())
    return terms
