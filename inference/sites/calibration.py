"""Calibrating DIVA's probabilities, with copies of its classifier that each miss some domains."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from unbraid.data.batches import to_device
from unbraid.guides.diva import EmptyGuide
from unbraid.inference import Settings, draws, train
from unbraid.inference.sites.effects import fit_population
from unbraid.inference.sites.new_site import infer_site
from unbraid.inference.sites.opinion_pool import Opinions, Pooling
from unbraid.inference.sites.rows import LabelledRows, Network, chunks
from unbraid.inference.sites.temperature import best_temperature
from unbraid.inference.sites.training_sites import TrainingSites, image_effects, summarise_sites
from unbraid.inference.types import Batch
from unbraid.models import DomainPopulation

Copy = tuple[Network, Tensor | None]
"""A classifier and, for pixels, the effects of its domains."""

FOLDS = 3
_SITES_IN_A_FOLD = 2
_ROWS_IN_A_SITE = 300
_LABELS_IN_A_SITE = 25  # a new site's rows err together, so its labels count as no more than this many
LEAST_STEPS = 60
"""A shorter fit is not calibrated, because its copies would have learned too little to stand for it."""


@dataclass(frozen=True)
class Copies:
    """What it takes to train the classifier again. A copy takes a fifth of the steps of `settings`."""

    untrained: Any
    """A program with an `encoder_y` and a `classifier_y`, and no latents."""
    batches_of: Callable[[np.ndarray], Callable[[int], Batch]]
    settings: Settings
    weights: Mapping[str, float]
    device: torch.device

    def train(self, data: LabelledRows) -> Copy:
        """A copy that knows only these rows, also in its population of domains."""
        program = copy.deepcopy(self.untrained)
        for part in program.modules():
            if isinstance(part, DomainPopulation):
                fit_population(part, data.rows, data.d, data.y, data.positions)
        steps = self.settings.max_steps // 5
        settings = replace(self.settings, max_steps=steps, progress=False, patience=None, compile=False)
        batches = self.batches_of(data.positions)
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


def calibrated(sites: TrainingSites, network: Network, copies: Copies, data: LabelledRows) -> TrainingSites:
    """Fit the temperature and the pooling that suit domains which the classifier has not seen.

    Args:
        sites, network: The summary of the training sites, and the fitted classifier.
        copies: Trains it again on fewer rows.
        data: The rows that `network` was trained on.

    Returns:
        `sites` with both, or as it was if no labelled row could be left out.
    """
    y, positions = data.y, data.positions
    masks = folds(y, data.d, positions, copies.settings.seed)
    trials = []
    for out in tqdm(masks, "calibrating", disable=not copies.settings.progress, leave=False):
        kept = positions[~out]
        seen = np.unique(y[kept][y[kept] >= 0])
        left_out = positions[out & np.isin(y[positions], [-1, *seen])]
        if len(seen) >= 2 and (y[left_out] >= 0).any():
            trials.append(_trial(network, copies, data.at(kept), data.at(left_out)))
    if not trials:
        return sites
    temperature = best_temperature(
        torch.cat([trial.logits for trial in trials]),
        torch.cat([trial.labels for trial in trials]),
        torch.cat([trial.weights for trial in trials]),
        labels_per_class=float((y[positions] >= 0).sum() / len(sites.class_shares)),
    )
    sites = sites.tempered(temperature, data.some(copies.settings.seed).read(network)[0])
    adapted = []
    for trial in trials:
        own_sites = replace(trial.sites, temperature=temperature / trial.growth, naming=sites.naming)
        adapted += _adapted(own_sites, trial.network, trial.new)
    return replace(sites, pooling=Pooling.fit(adapted))


@dataclass(frozen=True)
class _Trial:
    """One copy with its own summary of the sites, and its `logits` for left-out rows with these `labels`.

    A copy trains for fewer steps, so its logits are multiplied by `growth` to be of the network's size.
    `weights` say how much each label counts. `new` has the rows of the domains that the copy never saw.
    """

    network: Network
    sites: TrainingSites
    growth: Tensor
    logits: Tensor
    labels: Tensor
    weights: Tensor
    new: LabelledRows


def _trial(network: Network, copies: Copies, kept: LabelledRows, left_out: LabelledRows) -> _Trial:
    copied, effects = copies.train(kept)
    y, d, positions = left_out.y, left_out.d, left_out.positions
    unseen = ~np.isin(d, d[kept.positions])
    kept = kept.some(copies.settings.seed)
    sites = summarise_sites(copied, kept, effects)
    growth = _size(kept.read(network)[0]) / _size(kept.read(copied)[0])

    tested = left_out.at(positions[y[positions] >= 0]).some(copies.settings.seed)
    at = tested.positions
    logits = growth * sites.reference.softened(*tested.read(copied))
    weights = np.where(unseen[at], _LABELS_IN_A_SITE / np.bincount(d[at])[d[at]], 1).clip(max=1)
    labels = torch.from_numpy(y[at]).long()
    new = left_out.at(positions[unseen[positions]])
    return _Trial(copied, sites, growth, logits, labels, torch.from_numpy(weights).to(logits.dtype), new)


def _adapted(sites: TrainingSites, network: Network, new: LabelledRows) -> list[tuple[Opinions, Tensor]]:
    """Adapt, without labels, to the `new` sites that have most. Returns the opinions on the labelled rows."""
    found = []
    y, d, positions = new.y, new.d, new.positions
    domains, sizes = np.unique(d[positions[y[positions] >= 0]], return_counts=True)
    for domain in domains[np.argsort(-sizes, kind="stable")[:_SITES_IN_A_FOLD]]:
        members = np.random.default_rng(domain).permutation(positions[d[positions] == domain])
        members = members[np.argsort(y[members] < 0, kind="stable")][:_ROWS_IN_A_SITE]
        if len(members) < len(sites.class_shares):  # too few to show where each class lies
            continue
        site = infer_site(sites, network, new.rows, np.full_like(y, -1), members, int(domain))
        labelled = members[y[members] >= 0]
        x = torch.cat([x for _, x in chunks(new.rows, labelled)])
        found.append((site.opinions(sites, network, x), torch.from_numpy(y[labelled]).long()))
    return found


def _size(logits: Tensor) -> Tensor:
    """The typical lead of the likeliest class over the next."""
    first, second = logits.topk(2).values.T
    return (first - second).mean().clamp(min=1e-6)
