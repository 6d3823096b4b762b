"""Cross-fitting: copies of the encoder that each train without one fold of the items, and then score those.

A network has learned its own training votes by heart, wrong ones included, so its scores for their items
cannot show how wrong it is on new ones. The scores of a copy that never saw an item's votes can.
"""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyro
import torch
from pyro import poutine
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor, nn
from torch.distributions import biject_to

from unbraid.data.batches import Store, to_device
from unbraid.inference import Settings, train
from unbraid.inference.devices import seeded
from unbraid.inference.draws import reading
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.trust import integration
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.inference.sites.effects import fit_population
from unbraid.models import Trust
from unbraid.models.diva.population import DomainPopulation
from unbraid.networks.assembly import Assembly

FOLDS = 4
_MOVED = 0.6  # the share of rows that are moved into imagined domains
_NEIGHBOURS = 12
_TWIN = 0.35  # a twin's distance, as a share of that to the farthest of these neighbours


class FoldEncoder(Assembly):
    """A feature network and a linear score."""

    def __init__(self, features: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.features = copy.deepcopy(features)
        self.linear = nn.LazyLinear(1)

    def forward(self, x: Tensor) -> Tensor:
        """The score of each row."""
        return self.linear(self.features(x))[:, 0]


def fold_encoders(features: Callable[[Tensor], Tensor]) -> nn.ModuleList:
    """A copy of the network `features` for each fold."""
    return nn.ModuleList(FoldEncoder(features) for _ in range(FOLDS))


def forget(encoders: nn.ModuleList) -> None:
    """Start each trainable layer afresh."""
    for module in encoders.modules():
        if hasattr(module, "reset_parameters") and any(p.requires_grad for p in module.parameters(False)):
            module.reset_parameters()  # type: ignore[operator]


def twins_of(points: np.ndarray) -> np.ndarray:
    """A number for each item, which it shares with its twins.

    Twins have equal `points`, or points far closer to each other than to their other neighbours, as a
    patient's visits are. Dozens of like rows are no twins, but a common kind of item.
    """
    distinct, family = np.unique(points, axis=0, return_inverse=True)
    n = len(distinct)
    if n > 2 * _NEIGHBOURS:
        distance, neighbour = KDTree(distinct).query(distinct, _NEIGHBOURS, eps=0 if n < 10_000 else 2)
        item, place = np.nonzero(distance < _TWIN * distance[:, -1:])
        ends = (item.astype(np.int32), neighbour[item, place].astype(np.int32))
        close = sparse.coo_array((np.ones(len(item)), ends), shape=(n, n))
        family = sparse.csgraph.connected_components(close, directed=False)[1][family]
    family = family.ravel()
    alone = np.bincount(family)[family] > min(2 * _NEIGHBOURS, len(points) / (2 * FOLDS))
    return np.unique(np.where(alone, n + np.arange(len(points)), family), return_inverse=True)[1]


def folds_by_name(ids: Sequence[str], families: np.ndarray) -> np.ndarray:
    """Each item's fold, from a hash of the id of its family's first item."""
    first = np.unique(families, return_index=True)[1]
    digests = [hashlib.sha256(ids[item].encode(errors="replace")).digest() for item in first]
    return np.array([digest[0] % FOLDS for digest in digests])[families]


def folds_by_size(groups: np.ndarray) -> np.ndarray:
    """Each item's fold. Groups are dealt out from the largest, so that even a few fill every fold."""
    return np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups] % FOLDS


class _FoldLikelihood(nn.Module):
    """The likelihood of the votes, for a batch of which each fold encoder has an equal part.

    The trust component's shared latents are parameters here, which start at their prior's median.
    """

    learning_rate_factor = 3.0

    def __init__(
        self, encoders: nn.ModuleList, trust: Trust, votes: Observations, device: torch.device
    ) -> None:
        super().__init__()
        self.encoders = encoders
        self.trust = trust
        self.n_votes = len(votes)
        self.transforms = {}
        self.unconstrained = nn.ParameterList()
        with seeded(device, 0):
            for name, site in BoundTrust.of(trust, votes, device).latents().shared.items():
                self.transforms[name] = biject_to(site["fn"].support)
                draws = site["fn"].sample((max(2**16 // site["value"].numel(), 9),))
                middle = self.transforms[name].inv(draws).median(0).values
                self.unconstrained.append(middle.mean(1, keepdim=True).expand_as(middle).clone())

    def forward(self, x: Tensor, vote: Tensor, annotator: Tensor | None = None) -> None:
        u = torch.cat([encoder(part) for encoder, part in zip(self.encoders, x.chunk(FOLDS), strict=True)])
        shared = {}
        prior = u.new_zeros(())
        for (name, transform), value in zip(self.transforms.items(), self.unconstrained, strict=True):
            shared[name] = transform(value)
            prior = prior + transform.log_abs_det_jacobian(value, shared[name]).sum()
        with poutine.block():
            bound = BoundTrust(self.trust, vote, annotator, shared)
            log_chance = integration.log_chance(bound, (u[0::2] - u[1::2])[None])
            for term in bound.log_prior().values() if shared else ():
                prior = prior + term.sum()
        pyro.factor("vote", log_chance.mean() + prior / self.n_votes - 0.002 * u.square().mean())


def cross_fit(
    encoders: nn.ModuleList,
    trust: Trust,
    store: Store,
    folds: np.ndarray,
    votes: Observations,
    size: int,
    settings: Settings,
) -> None:
    """Train each encoder on batches of `size` votes that avoid its fold, and keep the best weights.

    Where the items have domains, most rows are moved into imagined ones, as for DIVA's classifier.
    """
    pairs = votes.pairs
    device = store.device
    d = votes.per_item.get("d")
    clean = [np.flatnonzero((folds[pairs] != k).all(1)) for k in range(FOLDS)]
    clean = [rows if len(rows) else np.arange(len(pairs)) for rows in clean]  # as when all meet one item
    per_vote = {name: votes.per_vote[name] for name in ("vote", "annotator") if name in votes.per_vote}

    if d is not None:
        population = DomainPopulation.of(store.rows.shape[1:], d.max() + 1)
        fit_population(population, store.rows, d).to(device)

    def batches(index: int) -> dict[str, Tensor]:
        random = np.random.default_rng([settings.seed, 11, index])
        rows = np.concatenate([random.choice(own, size) for own in clean])
        tensors = {name: to_device(values[rows], device) for name, values in per_vote.items()}
        x = store[pairs[rows].ravel()]
        if d is not None:
            moved = torch.rand(len(x), *[1] * (x.dim() - 1), device=device) < _MOVED
            x = torch.where(moved, population(x, to_device(d[pairs[rows].ravel()], device)), x)
        return {"x": x} | tensors

    decided = votes.winner_first[~votes.tie]
    checked = np.random.default_rng(0).permutation(decided)[:2000]
    items, local = np.unique(checked.ravel(), return_inverse=True)

    def agreement() -> float:
        """A smooth measure of how far the out-of-fold scores side with the votes."""
        u = np.zeros(len(items))
        with reading(encoders, device=device):
            for k, encoder in enumerate(encoders):
                own = np.flatnonzero(folds[items] == k)
                for part in np.array_split(own, -(-len(own) // 128)) if len(own) else ():
                    u[part] = encoder(to_device(store.rows[items[part]], device)).cpu().numpy()
                u[own] -= u[own].mean() if len(own) else 0
        return abs(float(np.tanh(2 * (u[local[0::2]] - u[local[1::2]]) / (u.std() + 1e-9)).mean()))

    program = _FoldLikelihood(encoders.to(device), trust.to(device), votes, device)
    every = max(settings.max_steps // (4 if store.augment else 12), 1)
    settings = replace(settings, validate_every=every, patience=4, cuda_graph=False, compile=False)
    train(program, _no_guide, batches, settings, validate=agreement)


def _no_guide(**batch: Tensor) -> None:
    """The fold encoders have no latents."""
