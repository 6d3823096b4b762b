"""The ELBO as a plain sum over the sample sites, for CUDA graphs.

`TraceEnum_ELBO` reads values back from the device as it contracts, which a graph cannot record.
The sum equals it for reparameterized draws and the stock models' enumerated variables.
It is wrong for other programs, so `Objective` compares the two before it relies on the sum.
"""

import torch
from pyro import poutine

from unbraid.inference.programs import sample_sites, traces
from unbraid.inference.types import Batch, Program, Site, Terms


def plain_terms(model: Program, guide: Program, batch: Batch, nesting: int) -> Terms:
    """Each site's differentiable term of the negative ELBO."""
    dim = -1 - nesting  # where the first enumerated variable lies
    runs = traces(poutine.enum(model), poutine.enum(guide, first_available_dim=dim), batch)
    # Pyro scores a plate's own site with a zero that it sends from the host, which a graph cannot record.
    model_trace, guide_trace = map(poutine.util.prune_subsample_sites, runs)
    model_trace.compute_log_prob()
    guide_trace.compute_score_parts()
    p = dict(sample_sites(model_trace))
    q = dict(sample_sites(guide_trace))
    averaged = _enumerated(q)
    scored = [name for name, site in q.items() if torch.is_tensor(site["score_parts"].score_function)]
    if set(scored) - {site["name"] for site in averaged}:
        raise NotImplementedError("a draw is not reparameterized")

    costs = {name: -site["log_prob"] for name, site in p.items()}
    costs |= {name: site["log_prob"] + costs.get(name, 0) for name, site in q.items()}

    def varying(along: int) -> list[str]:
        return [name for name, cost in costs.items() if cost.dim() >= -along and cost.shape[along] > 1]

    for site in averaged:  # the guide enumerates: take the expectation
        chance = site["unscaled_log_prob"].exp()
        dependent = varying(site["infer"]["_enumerate_dim"])
        costs |= {name: chance * torch.where(chance > 0, costs[name], 0) for name in dependent}
    dependent = varying(dim)
    summed = next(iter(_enumerated(p)), None)
    if not averaged and summed and summed["name"] in dependent:  # the model does: sum it out
        joint = torch.stack(torch.broadcast_tensors(*(p[name]["unscaled_log_prob"] for name in dependent)))
        named = next((name for name in dependent if name != summed["name"]), summed["name"])
        costs = {name: cost for name, cost in costs.items() if name == named or name not in dependent}
        costs[named] = -summed["scale"] * joint.sum(0).logsumexp(dim)
    return {name: cost.sum() for name, cost in costs.items()}


def _enumerated(sites: dict[str, Site]) -> list[Site]:
    return [site for site in sites.values() if site["infer"].get("enumerate") == "parallel"]
