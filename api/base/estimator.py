"""What ROVAE and DIVA share: latents for each row, and one decoder over them."""

import inspect
from collections.abc import Callable, Collection, Mapping

import numpy as np
import pyro
import torch
from numpy.typing import ArrayLike
from pyro.distributions import TorchDistribution
from torch import Tensor

from unbraid.base import arguments
from unbraid.base.trainable import Trainable
from unbraid.base.types import Generated, ItemsLike, RandomState
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError, warn
from unbraid.data.items import as_array
from unbraid.inference import draws
from unbraid.inference.evidence import log_density
from unbraid.inference.types import Site


class Estimator(Trainable):
    """The base of `ROVAE` and `DIVA`, whose models have `latents` and `observation`."""

    def _posteriors(self, x: Tensor) -> dict[str, Site]:
        """The guide's sample sites for the latents of `x`."""
        raise NotImplementedError

    def _log_prior(self, z: dict[str, Tensor], **columns: Tensor) -> Tensor:
        """log p(z) for latents of shape `(draws, rows, ...)`, with the class and the domain summed out."""
        raise NotImplementedError

    def _check_columns(self, per_row: Collection[str], per_vote: Collection[str] = ()) -> None:
        if (per_row or per_vote) and self.model is None and self.guide is None:
            raise InputError(
                "The stock model reads no extra column. Give a model or guide of your own that does."
            )
        for name in set(per_row) & set(per_vote):
            raise InputError(f"Both extra and vote_extra have a column {name!r}. Rename one of them.")

    def _log_weights(self, draws: int, x: Tensor, **columns: Tensor) -> tuple[Tensor, TorchDistribution]:
        with (
            pyro.plate("draws", draws, dim=-2, device=x.device),
            pyro.plate("rows", len(x), dim=-1, device=x.device),
        ):
            q = {name: site for name, site in self._posteriors(x).items() if not site["is_observed"]}
        z = {name: site["value"] for name, site in q.items()}
        observation = self.model_.observation(z)
        return observation.log_prob(x) + self._log_prior(z, **columns) - log_density(q.values()), observation

    def encode(self, X: ItemsLike) -> dict[str, np.ndarray]:
        """The posterior mean of each latent.

        Args:
            X: The items, in any form that `fit` takes.

        Returns:
            An array for each latent's name, with one row for each item.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(latent_dim=2, max_steps=5, progress=False).fit(X, y)
            >>> diva.encode(X)["z_y"].shape
            (150, 2)
        """
        self._check_fitted()
        return self._map(
            lambda x: {k: draws.mean(s["fn"]) for k, s in self._posteriors(x).items()}, self._rows(X)
        )

    def transform(self, X: ItemsLike) -> np.ndarray:
        """The latents of `encode` side by side, in the order of their names.

        Args:
            X: The items, in any form that `fit` takes.

        Returns:
            One row for each item. `get_feature_names_out` names the columns.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(latent_dim=2, max_steps=5, progress=False).fit(X, y)
            >>> diva.transform(X).shape == (150, len(diva.get_feature_names_out()))
            True
        """
        latents = self.encode(X)
        return np.column_stack([latents[name] for name in sorted(latents)])

    def decode(self, latents: Mapping[str, ArrayLike]) -> Generated:
        """The mean of p(x | latents).

        Args:
            latents: An array for each latent's name, as from `encode`.

        Returns:
            Items in the form of the `X` of `fit`.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(latent_dim=2, max_steps=5, progress=False).fit(X, y)
            >>> diva.decode(diva.encode(X[:3])).shape
            (3, 4)
        """
        self._check_fitted()
        return self._generate(self._checked_latents(latents), draws.mean)

    def _latent_shapes(self) -> dict[str, torch.Size]:
        blank = to_device(np.zeros((1, *self._known_inputs().preprocessor.shape), np.float32), self.device_)
        with self._reading():
            return {name: site["value"].shape[1:] for name, site in self._posteriors(blank).items()}

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns of `transform`.

        Args:
            input_features: Ignored, as in scikit-learn.

        Returns:
            The names, such as "v_0".
        """
        self._check_fitted()
        shapes = sorted(self._latent_shapes().items())
        names = [f"{name}_{i}" if shape else name for name, shape in shapes for i in range(shape.numel())]
        return np.array(names, dtype=object)

    def _checked_latents(self, latents: Mapping[str, ArrayLike]) -> dict[str, Tensor]:
        shapes = self._latent_shapes()
        if not isinstance(latents, Mapping) or latents.keys() != shapes.keys():
            raise InputError(f"latents must be a dict with the keys {list(shapes)}, as encode returns.")
        tensors = {k: to_device(as_array(latents[k]).astype(np.float32), self.device_) for k in shapes}
        n = len(next(iter(tensors.values())))
        for name, z in tensors.items():
            if z.shape != (n, *shapes[name]) or n == 0:
                raise InputError(
                    f"latents[{name!r}] has shape {tuple(z.shape)}. Give {(max(n, 1), *shapes[name])}."
                )
        return tensors

    def _generate(
        self, latents: Mapping[str, Tensor], read: Callable[[TorchDistribution], Tensor], seed: int = 0
    ) -> Generated:
        chunks = zip(*(z.split(64) for z in latents.values()), strict=True)
        with self._reading(seed):
            x = [
                read(self.model_.observation(dict(zip(latents, chunk, strict=True)))).cpu()
                for chunk in chunks
            ]
        return self._known_inputs().inverse(torch.cat(x))

    def _sample(
        self, n: int, prior: Callable[[], dict[str, Tensor]], noise: bool, random_state: RandomState
    ) -> Generated:
        seed = arguments.seed_from(random_state)
        with self._reading(seed), pyro.plate("draws", n, device=self.device_):
            latents = {name: z.to(self.device_) for name, z in prior().items()}
        return self._generate(latents, (lambda x: x.sample()) if noise else draws.mean, seed + 1)


def warn_of_groups(domains: object) -> None:
    """Warn if scikit-learn's model selection was given `groups`, while this fit got no domains.

    It hands `groups` to the splitter alone, so only its own call shows them.
    """
    frame = inspect.currentframe() if domains is None else None
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("sklearn.model_selection"):
            names = frame.f_locals
            if names.get("groups") is not None or (names.get("params") or {}).get("groups") is not None:
                warn(
                    "scikit-learn gives groups to the splitter alone, so this fit sees a single domain.",
                    "If they are the domains, add params={'domains': groups}, or domains= to a search.",
                )
                return
