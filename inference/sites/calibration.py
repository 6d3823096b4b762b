"""Calibrating DIVA's probabilities, with copies of its classifier that each miss some domains."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from unbraid.data.batches import to_device
from unbraid.guides.diva import EmptyGuide
from unbraid.inference import Settings, draws, train
from unbraid.inference.sites.effects import fit_population
from unbraid.inference.sites.rows import LabelledRows, Network
from unbraid.inference.types import Batch
from unbraid.models import DomainPopulation

FOLDS = 3
LEAST_STEPS = 60
"""A shorter fit is not calibrated, because its copies would have learned too little to stand for it."""
_ROWS_IN_A_FOLD = 600
_LABELS_IN_A_SITE = 25  # a new site's rows err together, so its labels count as no more than this many


@dataclass(frozen=True)
class Copies:
    """What it takes to train the classifier again. A copy takes a fifth of the steps of `settings`."""

    untrained: Any
    """A program with an `encoder_y` and a `classifier_y`, and no latents."""
    batches_of: Callable[[np.ndarray], Callable[[int], Batch]]
    settings: Settings
    weights: Mapping[str, float]
    device: torch.device

    def train(self, data: LabelledRows) -> Network:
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

        return network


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


@dataclass(frozen=True)
class HeldOut:
    """A copy's `logits` for rows that it missed, their true classes, and what each row weighs."""

    logits: Tensor
    y: Tensor
    weights: Tensor


def calibrate(network: Network, copies: Copies, data: LabelledRows) -> Tensor:
    """Find the temperature that suits domains which the classifier has not seen.

    Args:
        network: The fitted classifier.
        copies: Trains it again on fewer rows.
        data: The rows that `network` was trained on.

    Returns:
        The temperature. It is the prior's if no labelled row could be left out.
    """
    y, positions = data.y, data.positions
    seed = copies.settings.seed
    held_out = []
    masks = folds(y, data.d, positions, seed)
    for out in tqdm(masks, "calibrating", disable=not copies.settings.progress, leave=False):
        kept = data.at(positions[~out])
        seen = np.unique(y[kept.labelled().positions])
        tested = np.random.default_rng(seed).permutation(positions[out & np.isin(y[positions], seen)])
        if len(seen) >= 2 and len(tested):
            held_out.append(_try_a_copy(network, copies, kept, data.at(tested[:_ROWS_IN_A_FOLD])))
    return best_temperature(held_out, len(data.labelled().positions) / (y.max() + 1))


def best_temperature(held_out: Sequence[HeldOut], labels_per_class: float) -> Tensor:
    """The most probable divisor of the logits (Guo et al. 2017), given the labels of the `held_out` rows.

    Those come from a few sites and from weaker copies, so the prior matters. It is log-normal. Its median is
    1.2 after many labels, and 2.4 after five of each class, when a network grows sure of its own guesses.
    """
    candidates = torch.logspace(-0.3, 1.7, 101)
    losses = (candidates.log() - 0.2 - 1 / (1 + labels_per_class / 10)).square() / (2 * 0.35**2)
    for rows in held_out:
        most = 5 + math.log(rows.logits.shape[1])  # so that a few wild rows do not decide
        for index, temperature in enumerate(candidates):
            by_row = F.cross_entropy(rows.logits / temperature, rows.y, reduction="none")
            losses[index] += rows.weights @ by_row.clamp(max=most)
    return candidates[losses.argmin()]


def _try_a_copy(network: Network, copies: Copies, kept: LabelledRows, tested: LabelledRows) -> HeldOut:
    copied = copies.train(kept)
    # A copy trains for fewer steps, so its logits are brought to the network's size.
    some = kept.some(copies.settings.seed)
    growth = _size(some.read(network)[0]) / _size(some.read(copied)[0])
    logits = growth * tested.read(copied)[0]

    d = tested.d[tested.positions]
    unseen = ~np.isin(d, kept.d[kept.positions])
    weights = np.where(unseen, _LABELS_IN_A_SITE / np.bincount(d)[d], 1).clip(max=1)
    return HeldOut(logits, tested.labels(), torch.from_numpy(weights).to(logits.dtype))


def _size(logits: Tensor) -> Tensor:
    """The typical lead of the likeliest class over the next."""
    first, second = logits.topk(2).values.T
    return (first - second).mean().clamp(min=1e-6)
