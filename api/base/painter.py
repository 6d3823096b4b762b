"""Pictures for the features of a pretrained encoder."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from unbraid.base import arguments
from unbraid.base.estimator import Estimator
from unbraid.base.pretrained import PretrainedImages
from unbraid.base.second_level import MOST_IMAGES, SecondLevel
from unbraid.base.types import Generated, ItemsLike, RandomState
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.items import as_items
from unbraid.inference import draws, seeded


class Painter:
    """Draws the features that a model with a `backbone` returns, as from `correct`.

    It is a second level whose factors are those features. A model that has a second level of its own
    returns pictures from `decode`, `swap` and `sample`, and needs no Painter for them.

    Example:
        painter = Painter(diva).fit(photos)
        pictures = painter.paint(diva.correct(photos))
    """

    def __init__(self, estimator: Estimator, max_steps: int = 600, random_state: RandomState = 0) -> None:
        inputs = getattr(estimator, "inputs_", None)
        if inputs is None or not isinstance(inputs.pretrained, PretrainedImages):
            raise InputError("A Painter needs a model that was fitted on images with a backbone.")
        self.estimator = estimator
        self.images = inputs.pretrained.images
        self.features = inputs.preprocessor
        self.max_steps = max_steps
        self.random_state = random_state

    def fit(self, X: ItemsLike) -> Self:
        """Learn to draw the images `X`, at no more than 64 pixels a side."""
        steps = arguments.whole("max_steps", self.max_steps)
        self.seed_ = arguments.seed_from(self.random_state)
        device = self.estimator.device_
        items = as_items(X)
        items = items.take(np.sort(np.random.default_rng(self.seed_).permutation(len(items))[:MOST_IMAGES]))
        latents = self.estimator.encode(items)
        latents.pop("detail", None)
        factors = self._factors(self.estimator.decode(latents))
        with seeded(device, self.seed_):
            level = SecondLevel(self.images.shape, {"features": factors["features"].shape[1]})
        level.to(device, torch.get_default_dtype()).fit(
            self.images.transform(items), factors, steps, self.seed_
        )
        self.second_level_ = level
        return self

    def paint(self, features: Generated) -> np.ndarray:
        """Images in [0, 1], as `(n, C, H, W)`, for features or pictures that the model returned."""
        if not hasattr(self, "second_level_"):
            raise InputError("This Painter is not fitted yet. Call fit with some images first.")
        if np.ndim(features) > 2:
            return self.images.transform(features)[:]
        with draws.reading(self.second_level_, device=self.estimator.device_, seed=self.seed_):
            return self.second_level_.sample(self._factors(features), draws.mean).numpy()

    def _factors(self, features: Generated) -> dict[str, Tensor]:
        rows = self.features.transform(features)
        return {"features": to_device(rows[:], self.estimator.device_)}
