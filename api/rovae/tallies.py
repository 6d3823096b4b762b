"""The guide's tables with a row for each annotator or item: reordering them, and filling them in."""

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.guides import ReliabilityPosterior
from unbraid.guides.heads import ItemTable
from unbraid.rovae.regression import Regression
from unbraid.rovae.spec import ROVAESpec


def reorder(programs: nn.Module, spec: ROVAESpec, annotators: np.ndarray, items: np.ndarray) -> None:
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
def adopt(model: nn.Module, guide: nn.Module, regression: Regression) -> None:
    """Give a featureless model the learned spread, and its mean-field guide the posterior's marginals."""
    scores, numbers = regression.scores(), regression.numbers
    model.get_buffer("prior_u.scale").copy_(regression.model.prior()[1])
    guide.get_parameter("features.table").copy_(torch.from_numpy(np.c_[scores.mean, np.log(scores.std)]))
    if isinstance(posterior := guide.trust_posterior, ReliabilityPosterior):
        for name, (loc, log_scale) in posterior.logits().items():
            loc.copy_(torch.from_numpy(numbers[f"loc.{name}"][0]))
            log_scale.copy_(torch.from_numpy(np.log(numbers[f"scale.{name}"][0])))
