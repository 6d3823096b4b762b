"""Copies of the encoder that each train without one fold of the items, and so score those honestly.

A network has learned its own training votes by heart, wrong ones included, so its scores for their items
cannot show how wrong it is on new ones. The scores of a copy that never saw an item's votes can.
"""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.data.batches import Store, to_device
from unbraid.inference import Settings, train
from unbraid.inference.draws import reading
from unbraid.inference.propagation import Judges
from unbraid.models import Trust
from unbraid.models.population import DomainPopulation
from unbraid.networks import Assembly

FOLDS = 4
_MOVED = 0.6


class Scorer(Assembly):
    """A feature network and a linear score."""

    def __init__(self, features: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.features, self.linear = copy.deepcopy(features), nn.LazyLinear(1)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.features(x))[:, 0]


class Cast(NamedTuple):
    """The scorers to train, each item's fold, and how many steps the encoder is ahead of them."""

    scorers: nn.ModuleList
    folds: np.ndarray
    behind: int = 0


def scorers_like(features: Callable[[Tensor], Tensor]) -> nn.ModuleList:
    return nn.ModuleList(Scorer(features) for _ in range(FOLDS))


def forget(scorers: nn.ModuleList) -> nn.ModuleList:
    """Start each trainable layer afresh."""
    for module in scorers.modules():
        if hasattr(module, "reset_parameters") and any(p.requires_grad for p in module.parameters(False)):
            module.reset_parameters()  # type: ignore[operator]
    return scorers


def folds_of(ids: Sequence[str]) -> np.ndarray:
    """Each item's fold, from its id alone."""
    return np.array([hashlib.sha256(name.encode(errors="replace")).digest()[0] % FOLDS for name in ids])


class _Rehearsal(nn.Module):
    """The likelihood of the votes, for a batch of which each scorer has an equal part."""

    learning_rate_factor = 3.0

    def __init__(self, scorers: nn.ModuleList, trust: Trust, judges: Judges) -> None:
        super().__init__()
        self.scorers, self.trust, self.judges = scorers, trust, judges
        for name, loc in judges.loc.items():
            judges.loc[name] = parameter = nn.Parameter(loc.detach())
            self.register_parameter(f"shared_{len(self._parameters)}", parameter)

    def forward(self, x: Tensor, vote: Tensor, annotator: Tensor | None = None) -> None:
        u = torch.cat([scorer(part) for scorer, part in zip(self.scorers, x.chunk(FOLDS), strict=True)])
        with poutine.block():
            chance = self.trust.chance((u[0::2] - u[1::2])[None], vote, annotator, self.judges.shared())
            prior = self.judges.log_prior() / len(self.judges.vote)
        pyro.factor("vote", (chance + 1e-30).log().mean() + prior - 0.002 * u.square().mean())


def rehearse(
    scorers: nn.ModuleList,
    trust: Trust,
    store: Store,
    d: np.ndarray | None,
    folds: np.ndarray,
    votes: dict[str, np.ndarray],
    size: int,
    settings: Settings,
) -> None:
    """Train each scorer on batches of `size` votes that avoid its fold, and keep the best weights.

    With the items' domains `d`, most rows are moved into imagined domains, as for DIVA's classifier.
    """
    pairs, device = votes["pairs"], store.device
    clean = [np.flatnonzero((folds[pairs] != k).all(1)) for k in range(FOLDS)]
    clean = [rows if len(rows) else np.arange(len(pairs)) for rows in clean]  # as when all meet one item
    per_vote = {name: values for name, values in votes.items() if name != "pairs"}
    on_device = {name: to_device(values, device) for name, values in per_vote.items()}

    if d is not None:
        population = DomainPopulation.of(store.rows.shape[1:], d.max() + 1).fit(store.rows, d).to(device)

    def batches(index: int) -> dict[str, Tensor]:
        random = np.random.default_rng([settings.seed, 11, index])
        rows = np.concatenate([random.choice(own, size) for own in clean])
        tensors = {name: to_device(values[rows], device) for name, values in per_vote.items()}
        x = store[pairs[rows].ravel()]
        if d is not None:
            moved = torch.rand(len(x), *[1] * (x.dim() - 1), device=device) < _MOVED
            x = torch.where(moved, population(x, to_device(d[pairs[rows].ravel()], device)), x)
        return {"x": x} | tensors

    checked = np.random.default_rng(0).permutation(pairs[votes["vote"] == 1])[:2000]
    items, local = np.unique(checked.ravel(), return_inverse=True)

    def agreement() -> float:
        """A smooth measure of how far the honest scores side with the votes."""
        u = np.zeros(len(items))
        with reading(scorers, device=device):
            for k, scorer in enumerate(scorers):
                own = np.flatnonzero(folds[items] == k)
                for part in np.array_split(own, -(-len(own) // 128)) if len(own) else ():
                    u[part] = scorer(to_device(store.rows[items[part]], device)).cpu().numpy()
                u[own] -= u[own].mean() if len(own) else 0
        return abs(float(np.tanh(2 * (u[local[0::2]] - u[local[1::2]]) / (u.std() + 1e-9)).mean()))

    program = _Rehearsal(
        scorers.to(device), trust, Judges(trust, on_device["vote"], on_device.get("annotator"))
    )
    every = max(settings.max_steps // (4 if store.augment else 12), 1)
    settings = replace(settings, validate_every=every, patience=4, cuda_graph=False, compile=False)
    train(program, _no_guide, batches, settings, validate=agreement)


def _no_guide(**batch: Tensor) -> None:
    """The rehearsal has no latents."""
