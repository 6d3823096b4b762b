"""A trust component that names columns of the votes, in the form of one that names none."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from unbraid.data.batches import to_device
from unbraid.inference.ranking.observations import Observations
from unbraid.models.rovae.trust_component import Latents, Trust
from unbraid.models.rovae.vote_columns import columns_for


class _OnVotes(Trust):
    """`trust` on a table of votes. In the place of each vote's annotator, it takes the vote's row."""

    def __init__(self, trust: Trust, annotator: Tensor | None, columns: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.trust = trust
        self.annotator = annotator
        self.columns = columns
        self.ties = trust.ties
        self.sided = trust.sided
        self.n_grades = trust.n_grades

    def forward(self, margin: Tensor, vote: Tensor | None, rows: Tensor | None, alpha: float) -> None:
        columns = {name: column[rows] for name, column in self.columns.items()}
        self.trust(margin, vote, self._who(rows), alpha, **columns)

    def variables(self, latents: Latents, rows: Tensor | None, shared: Latents) -> dict[str, Tensor]:
        return self.trust.variables(latents, self._who(rows), shared)

    def annotator_variables(self, shared: Latents) -> dict[str, Tensor]:
        return self.trust.annotator_variables(shared)

    def _who(self, rows: Tensor | None) -> Tensor | None:
        return None if self.annotator is None else self.annotator[rows]


def with_columns(
    trust: Trust, annotator: Tensor | None, columns: Mapping[str, Tensor]
) -> tuple[Trust, Tensor | None]:
    """A component and its argument `annotator`, which carry along those `columns` that `trust` names.

    So whatever slices, repeats or integrates votes treats a vote's columns as it treats its annotator.
    """
    named = columns_for(trust, columns)
    if not named:
        return trust, annotator
    first = next(iter(named.values()))
    return _OnVotes(trust, annotator, named), torch.arange(len(first), device=first.device)


def on_votes(trust: Trust, votes: Observations, device: torch.device) -> tuple[Trust, Tensor | None]:
    """`with_columns` for the annotators and the columns of `votes`."""
    annotator = None if votes.annotator is None else to_device(votes.annotator, device)
    named = columns_for(trust, votes.per_vote)
    return with_columns(trust, annotator, {name: to_device(column, device) for name, column in named.items()})


def probed(trust: Trust, votes: Observations, device: torch.device) -> tuple[Trust, Tensor, Tensor | None]:
    """The first arguments of the functions in `probing`: `trust`, with one vote like those of `votes`."""
    vote, annotator = votes.probe(device)
    if columns_for(trust, votes.per_vote):
        trust, annotator = on_votes(trust, votes.take(np.arange(1)), device)
    return trust, vote, annotator
