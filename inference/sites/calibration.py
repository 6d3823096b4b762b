"""Calibrating DIVA's probabilities, with copies of its classifier that each miss some domains.

A table's network is pooled with a logistic regression, as far as that does better in those domains.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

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
_ROWS_AT_A_TIME = 500
_LABELS_IN_A_SITE = 25  # a new site's rows err together, so its labels count as no more than this many


@dataclass(frozen=True)
class Calibration:
    """The `powers` of the network's probabilities and, for a table, of those of the `linear` weights."""

    powers: Tensor
    linear: Tensor | None = None

    def pooled(self, logits: Tensor, features: Tensor) -> Tensor:
        """The calibrated logits, from the two results of `read`."""
        return torch.tensordot(self.powers, _opinions(logits, features, self.linear), 1)

    def continued(self, data: LabelledRows, seed: int) -> Self:
        """After a warm start on these rows. The powers stay, and the regression goes on from its weights."""
        if self.linear is None:
            return self
        return replace(self, linear=_fit_linear(data, seed, self.linear))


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
    """A copy's `opinions` as `(classifiers, rows, classes)`, the true classes, and what each row weighs."""

    opinions: Tensor
    y: Tensor
    weights: Tensor


def calibrate(network: Network, copies: Copies, data: LabelledRows) -> Calibration:
    """Find the powers that suit domains which the classifier has not seen.

    Args:
        network: The fitted classifier.
        copies: Trains it again on fewer rows.
        data: The rows that `network` was trained on.

    Returns:
        The calibration. It is the prior's if no labelled row could be left out.
    """
    y, positions = data.y, data.positions
    seed = copies.settings.seed
    n_classes = data.at(positions[:1]).read(network)[0].shape[1]
    n_labels = len(data.labelled().positions)
    blank = None
    if len(data.rows.shape) == 2:
        blank = torch.zeros(data.rows.shape[1] + 1, n_classes)
    held_out = []
    masks = folds(y, data.d, positions, seed)
    for out in tqdm(masks, "calibrating", disable=not copies.settings.progress, leave=False):
        kept = data.at(positions[~out])
        seen = np.unique(y[kept.labelled().positions])
        tested = np.random.default_rng(seed).permutation(positions[out & np.isin(y[positions], seen)])
        if len(seen) >= 2 and len(tested):
            held_out.append(_try_a_copy(network, copies, kept, data.at(tested[:_ROWS_IN_A_FOLD]), blank))
    powers = best_powers(held_out, n_labels / n_classes, with_linear=blank is not None)
    return Calibration(powers, None if blank is None else _fit_linear(data, seed, blank))


def best_powers(held_out: Sequence[HeldOut], labels_per_class: float, with_linear: bool) -> Tensor:
    """The most probable powers, given the labels of the `held_out` rows.

    Those come from a few sites and from weaker copies, so the prior matters. The network's temperature (Guo
    et al. 2017) is about 1.2 after many labels, and 2.4 after five of each class. The regression's is about
    1.3, but it can be wildly wrong in a site that has drifted, so its share of the say starts at a twentieth.
    Their sureness is log-normal, and that share logit-normal.
    """
    temperature = math.exp(0.2 + 1 / (1 + labels_per_class / 10))

    def powers(z: Tensor) -> Tensor:
        sureness = (0.35 * z[:1]).exp()
        if not with_linear:
            return sureness / temperature
        share = (1.2 * z[1] - 3).sigmoid()
        return sureness * torch.stack([(1 - share) / temperature, share / 1.3])

    def losses(z: Tensor) -> Iterator[Tensor]:
        yield z.square().sum() / 2
        for rows in held_out:
            logits = torch.tensordot(powers(z), rows.opinions, 1)
            most = 5 + math.log(logits.shape[1])  # so that a few wild rows do not decide
            yield rows.weights @ F.cross_entropy(logits, rows.y, reduction="none").clamp(max=most)

    return powers(_minimum(losses, torch.zeros(2)))


def _try_a_copy(
    network: Network, copies: Copies, kept: LabelledRows, tested: LabelledRows, blank: Tensor | None
) -> HeldOut:
    """Train on the `kept` rows, with a regression from `blank` weights if there are any, and test."""
    seed = copies.settings.seed
    copied = copies.train(kept)
    linear = None if blank is None else _fit_linear(kept, seed, blank)
    # A copy trains for fewer steps, so its logits are brought to the network's size.
    some = kept.some(seed)
    growth = _size(some.read(network)[0]) / _size(some.read(copied)[0])
    logits, features = tested.read(copied)

    d = tested.d[tested.positions]
    unseen = ~np.isin(d, kept.d[kept.positions])
    weights = np.where(unseen, _LABELS_IN_A_SITE / np.bincount(d)[d], 1).clip(max=1)
    opinions = _opinions(growth * logits, features, linear)
    return HeldOut(opinions, tested.labels(), torch.from_numpy(weights).to(logits.dtype))


def _opinions(logits: Tensor, x: Tensor, linear: Tensor | None) -> Tensor:
    """The network's logits and, if there are `linear` weights, the regression's."""
    if linear is None:
        return logits[None]
    return torch.stack([logits, _regressors(x) @ linear])


def _regressors(x: Tensor) -> Tensor:
    """Standardised rows with 0 in missing cells, and a constant that gives the intercepts a wide prior."""
    return F.pad(x.nan_to_num(), (0, 1), value=3.0)


def _fit_linear(data: LabelledRows, seed: int, start: Tensor) -> Tensor:
    """The weights of a logistic regression, under a Gaussian prior of variance 1 around `start`."""
    data = replace(data, d=np.zeros_like(data.d)).labelled().some(seed)  # from any number of sites
    x = _regressors(torch.from_numpy(data.rows[data.positions]).to(start.dtype))
    y = data.labels()

    def losses(weights: Tensor) -> Iterator[Tensor]:
        yield (weights - start).square().sum() / (2 * len(y))
        for rows, labels in zip(x.split(_ROWS_AT_A_TIME), y.split(_ROWS_AT_A_TIME), strict=True):
            yield F.cross_entropy(rows @ weights, labels, reduction="sum") / len(y)

    return _minimum(losses, start)


def _minimum(losses: Callable[[Tensor], Iterator[Tensor]], start: Tensor) -> Tensor:
    """Where the sum of the `losses` is least. Only one of them is held in memory at a time."""
    free = start.clone().requires_grad_()

    def step() -> float:
        free.grad = None
        total = 0.0
        for loss in losses(free):
            loss.backward()
            total += loss.item()
        return total

    torch.optim.LBFGS([free], max_iter=60, history_size=10, line_search_fn="strong_wolfe").step(step)
    return free.detach()


def _size(logits: Tensor) -> Tensor:
    """The typical lead of the likeliest class over the next."""
    first, second = logits.topk(2).values.T
    return (first - second).mean().clamp(min=1e-6)
