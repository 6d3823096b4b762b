"""What a ROVAE with `warm_start=True` takes from its last fit."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.data.errors import InputError, naming
from unbraid.data.votes.sets import Comparisons
from unbraid.guides.heads import ItemTable
from unbraid.guides.trust import ReliabilityPosterior
from unbraid.models import NormalPrior
from unbraid.rovae.spec import ROVAESpec
from unbraid.rovae.study import Study, positions_among


def continued(study: Study, earlier: Study) -> Study:
    """`study`, with the earlier annotators in their earlier places and any new ones after them."""
    if study.domains != earlier.domains:
        raise InputError(naming("{warm_start=True} needs the domains of the last fit. Set it to False."))
    votes = study.votes
    if votes.annotators is None:
        return study
    names = list(dict.fromkeys([*(earlier.votes.annotators or ()), *votes.annotators]))
    annotator = positions_among(votes.annotators, names)[votes.annotator]
    return replace(study, votes=replace(votes, annotators=names, annotator=annotator))


def keeps_programs(old: ROVAESpec, new: ROVAESpec, assigned_parts: bool) -> bool:
    """Whether the model and the guide go on. Without features, only SVI has anything to go on from."""
    if old.shape or new.shape:
        return True
    if assigned_parts and old.by_svi != new.by_svi:
        raise InputError(
            naming("{warm_start=True} keeps the parts that you assigned, and so the {inference}.")
        )
    return assigned_parts or (old.by_svi and new.by_svi)


def as_built(old: ROVAESpec, new: ROVAESpec) -> ROVAESpec:
    """The spec `new`, but for the choices that are built into the programs of `old`."""
    names = ["decoder", "adapt", "learn_spread"]
    if not new.shape:
        names += ["crowd", "loyal"]
    if not new.shape or new.trust == "crowd":
        names += ["tie_habit", "side_habit", "side_advantage"]
    return replace(new, **{name: getattr(old, name) for name in names})


def carried_over(
    model: nn.Module, guide: nn.Module, spec: ROVAESpec, votes: Comparisons, earlier: Comparisons
) -> tuple[nn.Module, nn.Module]:
    """The programs of an `earlier` fit, for a warm start on `votes`, or copies if their rows must move."""
    if votes.annotators != earlier.annotators or not (spec.shape or votes.ids == earlier.ids):
        model, guide = programs = copy.deepcopy(nn.ModuleList([model, guide]))
        annotators = positions_among(votes.annotators or [""], earlier.annotators or [""])
        _reorder(programs, spec, annotators, positions_among(votes.ids, earlier.ids))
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
