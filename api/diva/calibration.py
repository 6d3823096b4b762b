"""Calibrating DIVA's probabilities, with copies of its classifier that each miss some domains."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from unbraid.base.parts import Assembled
from unbraid.data.batches import to_device
from unbraid.data.preprocessing import Rows
from unbraid.diva.classifier_model import EmptyGuide
from unbraid.diva.new_site import infer_site
from unbraid.diva.training_sites import Network, TrainingSites, chunks, image_effects, read_all, some_rows
from unbraid.inference import Settings, draws, train
from unbraid.inference.sites.opinion_pool import Opinions, Pooling
from unbraid.inference.sites.temperature import best_temperature
from unbraid.inference.types import Batch
from unbraid.models import DomainPopulation

Copy = tuple[Network, Tensor | None]
"""A classifier and, for pixels, the effects of its domains."""

FOLDS = 3
_SITES_IN_A_FOLD = 2
_ROWS_IN_A_SITE = 300
LEAST_STEPS = 60
"""A shorter fit is not calibrated, because its copies would have learned too little to stand for it."""


@dataclass(frozen=True)
class Copies:
    """What it takes to train the classifier again. A copy takes a quarter of the steps of `settings`."""

    untrained: Assembled
    batches_of: Callable[[np.ndarray], Callable[[int], Batch]]
    settings: Settings
    weights: Mapping[str, float]
    device: torch.device

    def train(self, rows: Rows, y: np.ndarray, d: np.ndarray, positions: np.ndarray) -> Copy:
        """A copy that knows only the rows at `positions`, also in its population of domains."""
        program = copy.deepcopy(self.untrained)
        for part in program.modules():
            if isinstance(part, DomainPopulation):
                part.fit(rows, d, y, positions)
        steps = self.settings.max_steps // 4
        settings = replace(self.settings, max_steps=steps, progress=False, patience=None, compile=False)
        batches = self.batches_of(positions)
        train(program, EmptyGuide(), batches, settings, weights=lambda _: dict(self.weights))

        def network(x: Tensor) -> tuple[Tensor, Tensor]:
            with draws.reading(program, device=self.device):
                z_y = draws.mean(program.encoder_y(to_device(x.numpy(), self.device)))
                return program.classifier_y(z_y).logits.cpu(), z_y.cpu()

        return network, image_effects(program)


def folds(y: np.ndarray, d: np.ndarray, positions: np.ndarray, seed: int) -> list[np.ndarray]:
    """Which of the rows at `positions` each copy misses, as masks.

    They are whole domains. Where leaving those out tests too little, because the labels come from one
    domain or each class has its own, they are random labelled rows.
    """
    y = y[positions]
    d = d[positions]
    labelled = y >= 0
    domains = np.unique(d[labelled])
    by_domain = [np.isin(d, domains[first::FOLDS]) for first in range(min(FOLDS, len(domains)))]
    tested = sum(np.isin(y[out], y[~out & labelled]).sum() for out in by_domain)
    if tested >= labelled.sum() / 2:
        return by_domain
    order = np.lexsort((np.random.default_rng([seed, 13]).random(len(y)), y))
    fold = np.argsort(order) % FOLDS
    return [labelled & (fold == index) for index in range(FOLDS)]


def calibrated(
    sites: TrainingSites,
    network: Network,
    copies: Copies,
    rows: Rows,
    y: np.ndarray,
    d: np.ndarray,
    positions: np.ndarray,
) -> TrainingSites:
    """Fit the temperature and the pooling that suit domains which the classifier has not seen.

    Args:
        sites, network: The summary of the training sites, and the fitted classifier.
        copies: Trains it again on fewer rows.
        rows, y, d: All rows with their classes, which are -1 where unknown, and their domains.
        positions: The rows that `network` was trained on.

    Returns:
        `sites` with both, or as it was if no labelled row could be left out.
    """
    seed = copies.settings.seed
    hidden = not copies.settings.progress
    trials = []
    logits = []
    labels = []
    for out in tqdm(folds(y, d, positions, seed), "calibrating", disable=hidden, leave=False):
        kept = positions[~out]
        seen = np.unique(y[kept][y[kept] >= 0])
        tested = positions[out & np.isin(y[positions], seen)]
        if len(seen) < 2 or not len(tested):
            continue
        stand_in, effects = copies.train(rows, y, d, kept)
        new = tested[~np.isin(d[tested], d[kept])]
        kept = some_rows(rows, y, d, kept, seed)
        tested = some_rows(rows, y, d, tested, seed)
        own_sites = TrainingSites.fit(stand_in, rows, y, d, kept, effects)
        # A copy trains for fewer steps, so its logits are first brought to the size of the network's.
        growth = _size(read_all(network, rows, kept)[0]) / _size(read_all(stand_in, rows, kept)[0])
        logits.append(growth * own_sites.reference.softened(*read_all(stand_in, rows, tested)))
        labels.append(torch.from_numpy(y[tested]).long())
        trials.append((own_sites, stand_in, growth, new))
    if not trials:
        return sites
    temperature = best_temperature(torch.cat(logits), torch.cat(labels))
    adapted = []
    for own_sites, stand_in, growth, new in trials:
        adapted += _adapted(replace(own_sites, temperature=temperature / growth), stand_in, rows, y, d, new)
    return replace(sites, temperature=temperature, pooling=Pooling.fit(adapted))


def _adapted(
    sites: TrainingSites, network: Network, rows: Rows, y: np.ndarray, d: np.ndarray, new: np.ndarray
) -> list[tuple[Opinions, Tensor]]:
    """Adapt to the largest sites among the rows at `new`, without their labels, which come back beside."""
    found = []
    domains, sizes = np.unique(d[new], return_counts=True)
    for domain in domains[np.argsort(-sizes, kind="stable")[:_SITES_IN_A_FOLD]]:
        members = np.random.default_rng(domain).permutation(new[d[new] == domain])[:_ROWS_IN_A_SITE]
        site = infer_site(sites, network, rows, np.full_like(y, -1), members, int(domain))
        parts = [site.opinions(sites, network, x) for _, x in chunks(rows, members)]
        found.append((Opinions.joined(parts), torch.from_numpy(y[members]).long()))
    return found


def _size(logits: Tensor) -> Tensor:
    """The typical lead of the likeliest class over the next."""
    first, second = logits.topk(2).values.T
    return (first - second).mean().clamp(min=1e-6)
