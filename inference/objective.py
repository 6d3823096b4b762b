"""The loss: `TraceEnum_ELBO` on a model and a guide, broken down by sample site."""

from collections.abc import Iterator
from typing import Any

import pyro
import torch
from pyro.infer import TraceEnum_ELBO, is_validation_enabled
from pyro.infer.enum import get_importance_trace
from pyro.poutine import Trace
from torch import Tensor, nn

Site = Any


class _ELBO(TraceEnum_ELBO):
    """`TraceEnum_ELBO` in two halves: running the programs, and contracting their traces."""

    def trace(self, model: nn.Module, guide: nn.Module, batch: dict[str, Any]) -> list[tuple[Trace, Trace]]:
        self.traces = list(super()._get_traces(model, guide, (), batch))
        return self.traces

    def contract(self) -> Tensor:
        for model_trace, guide_trace in self.traces:
            guide_trace.pack_tensors()
            model_trace.pack_tensors(guide_trace.plate_to_symbol)
        return self.differentiable_loss(None, None)

    def _get_trace(self, *args: Any) -> tuple[Trace, Trace]:
        if is_validation_enabled():
            return super()._get_trace(*args)
        return get_importance_trace("flat", self.max_plate_nesting, *args)  # the same, but not yet packed

    def _get_traces(self, *args: Any) -> list[tuple[Trace, Trace]]:
        return self.traces


class Objective(nn.Module):
    """The negative ELBO as a module that owns the parameters of its model and guide.

    Calling it on a batch returns the differentiable loss and its named terms, which are detached
    and add up to it. A latent's term is its scaled log q - log p; an observed site's is its
    scaled negative log likelihood. Sites may lie within one plate at a time.

    `TraceEnum_ELBO` runs and enumerates the programs. Its general contraction waits for the device
    at every site, so where the plain sum of the terms has the same value and gradient, that sum is
    the loss. `shortcut=False` always takes the general way.
    """

    def __init__(
        self, model: nn.Module, guide: nn.Module, max_plate_nesting: int = 1, shortcut: bool = True
    ) -> None:
        super().__init__()
        self.model, self.guide = model, guide
        self.max_plate_nesting, self.shortcut = max_plate_nesting, shortcut

    def forward(self, **batch: Any) -> tuple[Tensor, dict[str, Tensor]]:
        elbo = _ELBO(max_plate_nesting=self.max_plate_nesting, strict_enumeration_warning=False)
        with pyro.settings.context(module_local_params=True):
            traces = elbo.trace(self.model, self.guide, batch)
        sites = _Sites(*traces[-1], self.max_plate_nesting)
        if self.shortcut and len(traces) == 1 and sites.add_up():
            terms = sites.terms()
            loss = torch.stack(list(terms.values())).sum()
            return loss, {name: term.detach() for name, term in terms.items()}
        loss = elbo.contract()
        with torch.no_grad():
            return loss, sites.terms(loss.detach()) if len(traces) == 1 else {}


def sample_sites(trace: Trace) -> Iterator[tuple[str, Site]]:
    """A trace's sample sites, without the ones that plates add."""
    for name, site in trace.nodes.items():
        if site["type"] == "sample" and not pyro.poutine.util.site_is_subsample(site):
            yield name, site


class _Sites:
    """The sample sites of one run, sorted by the enumerated variables that they depend on."""

    def __init__(self, model_trace: Trace, guide_trace: Trace, nesting: int) -> None:
        self.model, self.guide = ([site for _, site in sample_sites(t)] for t in (model_trace, guide_trace))
        self.nesting = nesting
        self.averaged = _enumerated(self.guide)  # the ELBO takes an expectation over these
        self.summed = {d: s for d, s in _enumerated(self.model).items() if d not in self.averaged}

    def dims(self, site: Site) -> list[int]:
        shape = site["log_prob"].shape
        return [dim for dim in range(-len(shape), -self.nesting) if shape[dim] > 1]

    def tied(self) -> list[Site]:
        """The model's sites that its own enumeration joins into one term."""
        return [site for site in self.model if any(dim in self.summed for dim in self.dims(site))]

    def add_up(self) -> bool:
        """Whether every draw is reparameterized, but for one variable that is enumerated in full."""
        enumerated = [*self.averaged.values(), *self.summed.values()]
        if len(enumerated) > 1 or any(site["infer"].get("num_samples") for site in enumerated):
            return False
        if not all(s["fn"].has_rsample or "_enumerate_dim" in s["infer"] for s in self.guide):
            return False
        dependent = [site for site in self.model + self.guide if self.dims(site)]
        if len({tuple(frame.name for frame in site["cond_indep_stack"]) for site in dependent}) > 1:
            return False
        tied = self.tied()
        if is_validation_enabled():  # comparing tensors waits for the device
            scales = [torch.as_tensor(site["scale"], device="cpu") for site in tied]
            if any(scale.dim() or scale != scales[0] for scale in scales):
                return False
        return all(site["mask"] is None for site in tied)

    def terms(self, loss: Tensor | None = None) -> dict[str, Tensor]:
        """Each site's term. Tied sites share one, named after the observed site: the rest of `loss`."""
        chances = {dim: site["unscaled_log_prob"].exp() for dim, site in self.averaged.items()}
        tied = {site["name"]: site for site in self.tied()}
        proposed = {site["name"]: site for site in self.guide}
        costs = [(site, proposed.pop(site["name"], None)) for site in self.model if site["name"] not in tied]
        terms = {}
        for p, q in [*costs, *((None, site) for site in proposed.values())]:
            cost = (
                q["log_prob"] if p is None else -p["log_prob"] if q is None else q["log_prob"] - p["log_prob"]
            )
            for dim, chance in chances.items():
                if cost.dim() >= -dim and cost.shape[dim] > 1:
                    cost = chance * torch.where(chance > 0, cost, 0)
            terms[(p or q)["name"]] = cost.sum()
        if tied:
            name = max(tied, key=lambda name: tied[name]["is_observed"])
            if loss is None:
                joint: Any = sum(site["unscaled_log_prob"] for site in tied.values())
                terms[name] = -tied[name]["scale"] * joint.logsumexp(list(self.summed)).sum()
            else:
                terms[name] = loss - sum(terms.values())
        return terms


def _enumerated(sites: list[Site]) -> dict[int, Site]:
    return {dim: site for site in sites if (dim := site["infer"].get("_enumerate_dim")) is not None}
