"""Between a ROVAE's latents and its items."""

from collections.abc import Callable, Mapping

import numpy as np
import pyro
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from unbraid.base import arguments
from unbraid.base.types import (
    Generated,
    ItemsLike,
    RandomState,
)
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.rovae.fitted import Fitted


class Drawing(Fitted):
    """The methods of `ROVAE` that use its decoder. They take `u` in the units of `predict`."""

    def encode(self, X: ItemsLike) -> dict[str, np.ndarray]:
        """The posterior mean of each latent, by name, with one row per item. `u` is as from `predict`."""
        latents = super().encode(X)
        return (
            latents | {"u": self._scores(X)[0].mean.astype(latents["u"].dtype)}
            if self._regression
            else latents
        )

    def _generate(self, latents: Mapping[str, Tensor], read: Callable, seed: int = 0) -> Generated:
        if self._regression and self._regression.head and not self._guide_has_changed():
            latents = {
                **latents,
                "u": self._regression.head.for_decoder(latents["u"], self._regression.numbers["mean"]),
            }
        return super()._generate(latents, read, seed)

    def sample(
        self,
        n: int = 1,
        *,
        u: ArrayLike | None = None,
        domain: object = None,
        noise: bool = False,
        random_state: RandomState = None,
    ) -> Generated:
        """Generate `n` items from the priors, at the score `u` (one, or one each) if given.

        The result is the likelihood's mean, or with `noise` a draw from it. Without `u`, scores
        are drawn from those of the fitted items, whose spread can differ from the prior's.
        """
        self._check_fitted()
        n = arguments.whole("n", n)
        if u is not None and np.shape(u) not in ((), (n,)):
            raise InputError(f"u has shape {np.shape(u)}. Give one score, or {n}.")
        if domain is not None and not self.domains_:
            raise InputError("This model was fitted without domains. Leave domain out.")
        scores = to_device(self._scores(None)[0].mean if u is None else np.full(n, u, float), self.device_)

        def prior() -> dict[str, Tensor]:
            chosen = scores[torch.randint(len(scores), (n,), device=self.device_)] if u is None else scores
            d = torch.randint(len(self.domains_) or 1, (n,), device=self.device_)
            if domain is not None:
                d = to_device(arguments.positions_in("domain", [domain] * n, self.domains_), self.device_)
            return pyro.condition(self.model_.latents, {"u": chosen})(d=d)

        return self._sample(n, prior, noise, random_state)

    def traverse(self, X: ItemsLike, steps: int = 9) -> np.ndarray:
        """Redraw each image of `X` at `steps` scores, from low to high: an array `(n, steps, ...)`."""
        latents = self.encode(X)
        scores = np.quantile(
            self._scores(None)[0].mean, np.linspace(0.02, 0.98, arguments.whole("steps", steps))
        )
        return np.stack([self.decode(latents | {"u": np.full_like(latents["u"], u)}) for u in scores], 1)
