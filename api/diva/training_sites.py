"""What a fit keeps of its training sites, so that it can meet a new one without the training rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Self, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.data.preprocessing import Rows
from unbraid.inference.sites.familiarity import Familiarity
from unbraid.inference.sites.opinion_pool import Pooling
from unbraid.inference.svi.checkpoints import section
from unbraid.models.diva.population import ImagePopulation, between
from unbraid.models.diva.site_priors import ImageSitePrior, MixPrior, SitePrior

T = TypeVar("T")
Network = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From rows to their class logits and their `z_y`. All three are on the CPU."""

_MOST_SITES = 100
_CHUNK_NUMBERS = 2**20


def chunks(rows: Rows, positions: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Tensor]]:
    """Some positions at a time, each with its rows."""
    if positions is None:
        positions = np.arange(len(rows))
    size = max(_CHUNK_NUMBERS // int(np.prod(rows.shape[1:])), 1)
    for start in range(0, len(positions), size):
        at = positions[start : start + size]
        yield at, torch.from_numpy(rows[at]).to(torch.get_default_dtype())


def thumbnails(x: Tensor, side: int = 32) -> Tensor:
    """Images at no more than `side` pixels a side."""
    return F.adaptive_avg_pool2d(x, (min(side, x.shape[-2]), min(side, x.shape[-1])))


def unwarped(x: Tensor, effects: Tensor) -> Tensor:
    """Images without the warp and colour of their site."""
    return between(x, effects, torch.zeros_like(effects)).clamp(0, 1)


def image_effects(program: nn.Module) -> Tensor | None:
    """Each domain's warp and colour, if the program's `population` is one of images."""
    population = getattr(program, "population", None)
    return population.effects.cpu() if isinstance(population, ImagePopulation) else None


def read(network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's logits and its features: a table's own columns, or an image's `z_y` and a tiny copy."""
    logits, z_y = network(x)
    if x.dim() == 2:
        return logits, x
    return logits, torch.cat([z_y.reshape(len(x), -1), thumbnails(x, 8).flatten(1)], 1)


def read_all(network: Network, rows: Rows, positions: np.ndarray) -> tuple[Tensor, Tensor]:
    """`read` for the rows at `positions`."""
    logits, features = zip(*(read(network, x) for _, x in chunks(rows, positions)), strict=True)
    return torch.cat(logits), torch.cat(features)


def some_rows(rows: Rows, y: np.ndarray, d: np.ndarray, positions: np.ndarray, seed: int) -> np.ndarray:
    """A bounded random choice of `positions`, from a bounded number of sites, with rows of every class."""
    random = np.random.default_rng([seed, 11])
    most = int(np.clip(2e6 // np.prod(rows.shape[1:]), 2000, 10_000))
    shuffled = random.permutation(positions)
    sites = random.permutation(np.unique(d[positions]))[:_MOST_SITES]
    chosen = [shuffled[np.isin(d[shuffled], sites)][:most]]
    chosen += [shuffled[y[shuffled] == label][:10] for label in range(y.max() + 1)]
    return np.unique(np.concatenate(chosen))


def best_labels(y: np.ndarray, logits: Tensor) -> Tensor:
    """The labels `y`, with the likeliest class where one is -1."""
    labels = torch.from_numpy(y).long()
    return torch.where(labels >= 0, labels, logits.argmax(1))


@dataclass(frozen=True)
class Reference:
    """The training rows' features: how to standardise them, and which ones look familiar."""

    centre: Tensor
    spread: Tensor
    familiarity: Familiarity

    @classmethod
    def fit(cls, features: Tensor, y: Tensor, n_classes: int) -> Self:
        """Learn from the `features` of `read` and their classes `y`."""
        centre = features.nanmean(0).nan_to_num()
        spread = (features - centre).square().nanmean(0).nan_to_num().sqrt().clamp(min=0.1)
        return cls(centre, spread, Familiarity.fit((features - centre) / spread, y, n_classes))

    def standardised(self, features: Tensor) -> Tensor:
        """Features as the site's story reads them."""
        return (features - self.centre) / self.spread

    def softened(self, logits: Tensor, features: Tensor) -> Tensor:
        """Logits that shrink as a row lies further from the training rows. The likeliest class stays."""
        return logits / self.familiarity.remoteness(self.standardised(features))[:, None]


@dataclass(frozen=True)
class TrainingSites:
    """The reference for rows, the priors for a new site, and what calibration found."""

    reference: Reference
    prior: SitePrior
    class_shares: Tensor
    image_prior: ImageSitePrior | None = None
    temperature: Tensor | None = None
    pooling: Pooling = field(default_factory=Pooling)

    @classmethod
    def fit(
        cls,
        network: Network,
        rows: Rows,
        y: np.ndarray,
        d: np.ndarray,
        positions: np.ndarray,
        effects: Tensor | None,
    ) -> Self:
        """Learn from the training rows. It draws random numbers.

        Args:
            network: The fitted classifier.
            rows, y, d: All rows with their classes, which are -1 where unknown, and their domains.
            positions: The rows to use, as from `some_rows`.
            effects: Each domain's warp and colour, for a model that has an `ImagePopulation`.

        Returns:
            What was learned, before any calibration.
        """
        logits, features = read_all(network, rows, positions)
        n_classes = logits.shape[1]
        labels = best_labels(y[positions], logits)
        sites = torch.from_numpy(np.unique(d[positions], return_inverse=True)[1])
        reference = Reference.fit(features, labels, n_classes)
        image_prior = None
        if effects is not None:
            small = []
            parts = []
            for at, x in chunks(rows, positions):
                images = unwarped(x, effects[d[at]])
                small.append(thumbnails(images))
                parts.append(read(network, images)[1])
            features = torch.cat(parts)
            mix = MixPrior.fit(labels, sites, n_classes)
            image_prior = ImageSitePrior.fit(torch.cat(small), labels, effects, mix)
        prior = SitePrior.fit(reference.standardised(features), labels, sites, n_classes)
        counts = labels.bincount(minlength=n_classes) + 0.5
        return cls(reference, prior, counts / counts.sum(), image_prior)

    def log_probs(self, logits: Tensor, features: Tensor) -> Tensor:
        """The log probability of each class, from the two results of `read`."""
        if self.temperature is not None:
            logits = self.reference.softened(logits, features) / self.temperature
        return logits.log_softmax(1)


def tensors_of(record: object, prefix: str = "") -> dict[str, Tensor]:
    """The tensors of nested dataclasses, by their dotted names. A field that is None is left out."""
    if record is None:
        return {}
    if not is_dataclass(record):
        own_copy = torch.as_tensor(record).clone(memory_format=torch.contiguous_format)
        return {prefix.removesuffix("."): own_copy}
    found: dict[str, Tensor] = {}
    for entry in fields(record):
        found |= tensors_of(getattr(record, entry.name), f"{prefix}{entry.name}.")
    return found


def from_tensors(kind: type[T], tensors: Mapping[str, Tensor]) -> T:
    """The inverse of `tensors_of`, for a dataclass of this `kind`."""
    values: dict[str, object] = {}
    for entry in fields(kind):  # type: ignore[arg-type]
        if entry.name in tensors:
            values[entry.name] = tensors[entry.name].to(torch.get_default_dtype())
        elif inner := section(dict(tensors), f"{entry.name}."):
            inner_kind: Any = (get_args(entry.type) or [entry.type])[0]
            values[entry.name] = from_tensors(inner_kind, inner)
    return kind(**values)
