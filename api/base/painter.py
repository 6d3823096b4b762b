"""Pictures for a model that reads the features of a pretrained encoder."""

from typing import Self

import numpy as np
import torch
from torch.nn import functional as F

from unbraid.base import arguments
from unbraid.base.estimator import Estimator
from unbraid.base.pretrained import PretrainedImages
from unbraid.base.types import Generated, ItemsLike, RandomState
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.items import as_items
from unbraid.data.preprocessing import Preprocessor
from unbraid.inference import seeded
from unbraid.networks import ConvolutionalDecoder

_PAINTED_SIDE, _MOST_PAINTED = 64, 4_000


class Painter:
    """Draws images for a model with a `backbone`, whose `decode`, `swap` and `sample` return features.

    It is a small decoder from those features to pixels. It learns after the model, and does not change it.

    Example:
        painter = Painter(diva).fit(photos)
        pictures = painter.paint(diva.swap(photos, y="cat"))
    """

    def __init__(self, estimator: Estimator, max_steps: int = 600, random_state: RandomState = 0) -> None:
        if not isinstance(getattr(getattr(estimator, "inputs_", None), "pretrained", None), PretrainedImages):
            raise InputError("A Painter needs a model that was fitted on images with a backbone.")
        self.estimator, self.max_steps, self.random_state = estimator, max_steps, random_state

    def fit(self, X: ItemsLike) -> Self:
        """Learn to draw the images `X`, or 4,000 of them, at no more than 64 pixels a side."""
        steps, seed = arguments.whole("max_steps", self.max_steps), arguments.seed_from(self.random_state)
        items, device = as_items(X), self.estimator.device_
        items = items.take(np.sort(np.random.default_rng(seed).permutation(len(items))[:_MOST_PAINTED]))
        features = self._standardised(self.estimator.decode(self.estimator.encode(items)))
        self.images_: Preprocessor = self.estimator.inputs_.pretrained.images  # type: ignore[union-attr]
        rows, sides = self.images_.transform(items), self.images_.shape[1:]
        size = [max(round(side * min(_PAINTED_SIDE / max(sides), 1)), 1) for side in sides]
        chunks = (to_device(rows[start : start + 64], device) for start in range(0, len(rows), 64))
        pixels = torch.cat([F.adaptive_avg_pool2d(chunk, (size[0], size[1])) for chunk in chunks])
        with seeded(device, seed):
            self.decoder_ = ConvolutionalDecoder(tuple(pixels.shape[1:])).to(device)
            self.decoder_(features[:1])  # gives the first layer its width
            optimizer = torch.optim.Adam(self.decoder_.parameters())
            for step in range(steps):
                optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / steps)
                batch = torch.randint(len(pixels), (32,), device=device)
                optimizer.zero_grad()
                F.binary_cross_entropy_with_logits(self.decoder_(features[batch]), pixels[batch]).backward()
                optimizer.step()
        return self

    def paint(self, features: Generated) -> np.ndarray:
        """Images in [0, 1], as `(n, C, H, W)`, for features that the model returned."""
        if not hasattr(self, "decoder_"):
            raise InputError("This Painter is not fitted yet. Call fit with some images first.")
        with torch.no_grad():
            drawn = [
                self.decoder_(chunk).sigmoid().cpu() for chunk in self._standardised(features).split(256)
            ]
        return torch.cat(drawn).numpy()

    def _standardised(self, features: Generated) -> torch.Tensor:
        rows = self.estimator.inputs_.preprocessor.transform(features)  # type: ignore[union-attr]
        return to_device(rows[:], self.estimator.device_)
