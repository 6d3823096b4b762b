"""What a model is built from: the sizes and choices that `fit` settles and `load` reads again."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import ClassVar, Self

from unbraid.data.preprocessing import Preprocessor


@dataclass(frozen=True, kw_only=True)
class Spec:
    """The form of `x`. A subclass adds its model's own fields, as JSON values.

    Every field is saved, so a change to the fields needs a step in `saving/migrate.py`.
    """

    #: The fields that count the data, and may so change in a warm start.
    counts: ClassVar[tuple[str, ...]] = ()

    shape: tuple[int, ...] = ()
    """Of one `x`: `(C, H, W)` for images, `(F,)` for features, and empty if items have no features."""
    n_numeric: int = 0
    category_sizes: tuple[int, ...] = ()
    decoder: str = "dense"
    """Or "convolutional", which draws sharper images. Tables always get the dense one."""
    pixels: str = "bernoulli"
    """Or "gaussian", which is a density and has a learned scale."""

    @property
    def images(self) -> bool:
        return len(self.shape) == 3

    @property
    def size(self) -> int:
        """How many numbers one `x` has. Reconstruction is a sum over them."""
        return max(math.prod(self.shape), 100)

    @property
    def pull(self) -> int:
        """What the loss weights scale with. Gaussian pixels pull about 16 times as hard as Bernoulli ones."""
        return 16 * self.size if self.pixels == "gaussian" else self.size

    def for_x(self, x: Preprocessor) -> Self:
        """This spec, for the rows that `x` makes."""
        return replace(self, shape=tuple(x.shape), n_numeric=x.n_numeric, category_sizes=x.category_sizes)

    def for_objective(self, objective: str, parts: object) -> Self:
        """With the decoder and pixels of `objective`. A likelihood in `parts` gets Bernoulli's weights."""
        if not self.images or objective == "paper":
            return self
        own_likelihood = isinstance(parts, Mapping) and "likelihood" in parts
        return replace(self, decoder="convolutional", pixels="bernoulli" if own_likelihood else "gaussian")

    def saved(self) -> dict[str, object]:
        """The `layout` of `model.json`."""
        values = asdict(self)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @classmethod
    def from_saved(cls, saved: dict) -> Self:
        """The inverse of `saved`."""
        if odd := saved.keys() ^ {field.name for field in fields(cls)}:
            raise KeyError(f"layout: {sorted(odd)}")
        return cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()})  # type: ignore[arg-type]
