"""Keeping `model_` and `guide_` in step with a fit: for a warm start, and with the posterior after it."""

import copy

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from unbraid.data.votes.resolved import Votes
from unbraid.guides import ReliabilityPosterior
from unbraid.guides.heads import ItemTable
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.models import LearnedPrior, NormalPrior
from unbraid.rovae.selection import positions_among
from unbraid.rovae.spec import ROVAESpec


def carried_over(
    model: nn.Module, guide: nn.Module, spec: ROVAESpec, votes: Votes, earlier: Votes
) -> tuple[nn.Module, nn.Module]:
    """The programs of an `earlier` fit, for a warm start on `votes`, or copies if their rows must move."""
    if votes.annotators != earlier.annotators or not (spec.shape or votes.item_ids == earlier.item_ids):
        model, guide = programs = copy.deepcopy(nn.ModuleList([model, guide]))
        annotators = positions_among(votes.annotators or [""], earlier.annotators or [""])
        _reorder(programs, spec, annotators, positions_among(votes.item_ids, earlier.item_ids))
    prior = getattr(model.trust, "prior_w", None)
    if spec.shape and spec.adapt and type(prior) is NormalPrior:  # Eq. 6 trains with the prior that was set
        prior.loc.fill_(spec.mu_w)
        prior.scale.fill_(spec.sigma_w)
    return model, guide


def _reorder(programs: nn.Module, spec: ROVAESpec, annotators: np.ndarray, items: np.ndarray) -> None:
    """Bring `programs` to the counts of `spec`. The arrays give each one's old row, or -1 for a new one."""
    for module in programs.modules():
        if hasattr(module, "n_annotators"):
            vars(module)["n_annotators"] = len(annotators)
        if isinstance(module, ReliabilityPosterior):
            counts = torch.tensor(spec.votes_per_annotator).to(module.loc)
            fresh = ReliabilityPosterior(counts, spec.reliability_prior, module.habits)
            for name, start in fresh.named_parameters():
                setattr(module, name, _moved(getattr(module, name), start, annotators, -1))
        elif isinstance(module, ItemTable):
            start = ItemTable(torch.tensor(spec.votes_per_item).to(module.table)).table
            module.table = _moved(module.table, start, items, 0)


def _moved(old: Tensor, start: Tensor, rows: np.ndarray, axis: int) -> nn.Parameter:
    known = torch.from_numpy(rows >= 0)
    values = start.detach().to(old).movedim(axis, 0)
    values[known] = old.detach().movedim(axis, 0)[torch.from_numpy(rows)[known]]
    return nn.Parameter(values.movedim(0, axis))


@torch.no_grad()
def adopt(model: nn.Module, guide: nn.Module, posterior: Posterior) -> None:
    """Let the model show the priors that were learned, and a featureless guide the posterior's marginals."""
    if posterior.features is not None:
        shown = getattr(model.trust, "prior_w", None)
        used = getattr(posterior.trust, "prior_w", None)
        if type(shown) is NormalPrior and isinstance(used, LearnedPrior):
            shown.loc.copy_(used().loc)
            shown.scale.copy_(used().scale)
        return
    story = posterior.joint.story if isinstance(posterior, SampledPosterior) else model
    learned = dict(story.named_parameters())
    for path, parameter in model.named_parameters():
        if path in learned and not nn.parameter.is_lazy(parameter) and learned[path].shape == parameter.shape:
            parameter.copy_(learned[path])
    spread = (
        learned.get("prior_u.log_spread")
        if isinstance(posterior, SampledPosterior)
        else posterior.model.get_parameter("prior.log_spread")
    )
    if spread is not None and spread.requires_grad and isinstance(model.prior_u, NormalPrior):
        model.prior_u.scale.copy_(spread.exp())
    scores = posterior.raw
    if isinstance(guide.features, ItemTable):
        guide.features.table.copy_(torch.from_numpy(np.c_[scores.mean, np.log(scores.std + 1e-9)]))
    if isinstance(guide.trust_posterior, ReliabilityPosterior):
        for name, (loc, log_scale) in guide.trust_posterior.logits().items():
            if name in posterior.draws and posterior.flat(name).shape[1:] == loc.shape:
                logits = special.logit(posterior.flat(name).clip(1e-6, 1 - 1e-6))
                loc.copy_(torch.from_numpy(logits.mean(0)))
                log_scale.copy_(torch.from_numpy(np.log(logits.std(0) + 1e-6)))
