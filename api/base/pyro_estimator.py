"""The base class for a model of a user's own."""

import inspect
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import pandas as pd
import torch
from pyro.distributions import TorchDistribution
from pyro.infer import ELBO
from pyro.infer.autoguide import AutoGuide
from torch import Tensor, nn

from unbraid.analysis.containers import Container
from unbraid.base import arguments
from unbraid.base.estimator import Estimator
from unbraid.base.export import Collector, dim_of, selection
from unbraid.base.spec import Spec
from unbraid.base.types import Columns, Device, Folder, ItemsLike, RandomState, Selection
from unbraid.data.batches import Store, to_device
from unbraid.data.errors import InputError
from unbraid.data.items import as_items
from unbraid.inference import draws as reading
from unbraid.inference.evidence import log_density
from unbraid.inference.programs import is_latent, sample_sites, traces
from unbraid.inference.types import Batch, Site


class PyroEstimator(Estimator):
    """Gives a model and a guide of your own `fit`, a history, checkpoints, saving and an ArviZ export.

    A subclass implements `build`. Both programs are modules, and are called with these keywords:

    - `x`: a batch of rows. Images are `(n, C, H, W)` in [0, 1], and a table's columns are standardised.
      With `raw_values = True` in the subclass, a table of numbers stays as it is.
    - `share`: how many rows of the data each row of the batch stands for.
    - Each column of `extra`, under its name.

    Put what belongs to one row inside `pyro.plate("rows", len(x))` and `poutine.scale(scale=share)`,
    and observe the data at a site named "x". A latent outside that plate is shared by all rows.
    For settings of its own, a subclass stores them in `__init__` and passes `**others` on.

    Args:
        max_steps, batch_size: The number of steps, and of rows in each.
        learning_rate, weight_decay: AdamW's. The rate rises to this value and falls again.
        elbo: Any of Pyro's ELBOs, in place of `TraceEnum_ELBO`.
        num_particles: Draws from the guide that the default ELBO averages over in a step.
        warm_start: Let `fit` go on from `model_` and `guide_`.
        device: "auto", "cpu", "cuda" or "cuda:1".
        random_state: The seed. By default a new one is drawn, and kept in `seed_`.
        progress: Show a progress bar.
    """

    raw_values = False

    def __init__(
        self,
        *,
        max_steps: int = 1000,
        batch_size: int = 100,
        learning_rate: float = 3e-3,
        weight_decay: float = 0.0,
        elbo: ELBO | None = None,
        num_particles: int = 1,
        warm_start: bool = False,
        device: Device = "auto",
        random_state: RandomState = None,
        progress: bool = True,
    ) -> None:
        self.max_steps, self.batch_size, self.warm_start = max_steps, batch_size, warm_start
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.elbo, self.num_particles = elbo, num_particles
        self.device, self.random_state, self.progress = device, random_state, progress

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """scikit-learn's list of arguments, with those that a subclass passes on as `**others`."""
        own = [vars(kind).get("__init__") for kind in cls.__mro__ if issubclass(kind, PyroEstimator)]
        names: set[str] = set()
        for constructor in filter(None, own):
            _, *parameters = inspect.signature(constructor).parameters.values()
            names |= {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
            if not any(p.kind == p.VAR_KEYWORD for p in parameters):
                break
        return sorted(names)

    def build(self, shape: tuple[int, ...]) -> tuple[nn.Module, nn.Module]:
        """Make a new model and its guide. `fit` and `load` both call this.

        Args:
            shape: Of one row: `(C, H, W)` for images, and `(F,)` for a table.

        Returns:
            The model and the guide, each a `torch.nn.Module`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method build(self, shape).")

    def fit(
        self,
        X: ItemsLike,
        y: None = None,
        *,
        extra: Columns | None = None,
        checkpoint: Folder | None = None,
        checkpoint_every: int = 100,
    ) -> Self:
        """Train the model and the guide by SVI.

        Args:
            X: Images or a table, or a path to read them from.
            y: Ignored, as in scikit-learn.
            extra: Further columns by name, with one entry for each row.
            checkpoint: A file to write progress to. A fit that finds it goes on from there.
            checkpoint_every: The steps between two checkpoints.

        Returns:
            The estimator.
        """
        with self._fitting(checkpoint):
            items = as_items(X)
            rows, columns = self._learn_inputs(items, X), self._learn_extra(extra, X, items.ids)
            self._assemble(Spec().for_x(self._known_inputs().preprocessor), keep=self._continuing)
            store, n = Store(rows, self.device_), len(rows)
            size = min(arguments.whole("batch_size", self.batch_size), n)

            def batches(index: int) -> Batch:
                at = np.random.default_rng([self.seed_, index]).choice(n, size, replace=False)
                return {"x": store[at], "share": n / size} | self._tensors(columns, at)

            self.weights_ = {}
            data = [rows, *columns.values()]
            self._train(self._settings({}), batches, lambda _: {}, None, checkpoint, checkpoint_every, data)
        return self

    def batch(self, X: ItemsLike, extra: Columns | None = None) -> Batch:
        """All of `X` as one batch, for stock Pyro.

        Args:
            X: The rows, in any form that `fit` takes.
            extra: Their further columns, if `fit` had any.

        Returns:
            Keywords for `model_` and `guide_`, as in `svi.step(**batch)`.
        """
        self._check_fitted()
        items = as_items(X)
        columns = self._tensors(self._extra(extra, X, items.ids))
        return {"x": to_device(self._rows(items)[:], self.device_), "share": 1.0} | columns

    def encode(self, X: ItemsLike, extra: Columns | None = None) -> dict[str, np.ndarray]:
        """The guide's mean of each latent in the plate "rows". A category gives its probabilities.

        Args:
            X: The rows, in any form that `fit` takes.
            extra: Their further columns, if `fit` had any.

        Returns:
            An array for each latent's name, with one row for each of `X`.
        """
        self._check_fitted()
        items = as_items(X)
        return self._map(self._centres, self._rows(items), columns=self._extra(extra, X, items.ids))

    def kl_by_coordinate(self, X: ItemsLike, extra: Columns | None = None) -> pd.Series:
        """How much each coordinate of the latents says about a row. One near 0 has collapsed.

        Args:
            X: Some hundred rows or more, in any form that `fit` takes.
            extra: Their further columns, if `fit` had any.

        Returns:
            Nats, for each column of `transform`. A discrete latent has NaN.
        """
        self._check_fitted()
        if not self._latent_shapes():
            raise InputError("kl_by_coordinate needs a latent inside a plate named 'rows'.")
        items = as_items(X)
        return self._kl_by_coordinate(items, self._extra(extra, X, items.ids))

    def _posteriors(self, x: Tensor, **columns: Tensor) -> dict[str, Site]:
        sites = reading.sites(self.guide_, x=x, share=1.0, **columns)
        return {name: site for name, site in sites.items() if is_latent(site) and _in_rows(site)}

    def _centres(self, x: Tensor, **columns: Tensor) -> dict[str, Tensor]:
        means = {}
        for name, site in self._posteriors(x, **columns).items():
            q = site["fn"]
            means[name] = q.probs if q.has_enumerate_support else reading.mean(q)
        return means

    def _moments(self, q: TorchDistribution) -> tuple[Tensor, Tensor]:
        if q.has_enumerate_support:
            return q.probs, torch.full_like(q.probs, torch.nan)
        return super()._moments(q)

    def _blank_rows(self) -> dict[str, Tensor]:
        return super()._blank_rows() | self._tensors(self._extras.blank(2))

    def transform(self, X: ItemsLike, extra: Columns | None = None) -> np.ndarray:
        """The latents of `encode` side by side, in the order of their names.

        Args:
            X: The rows, in any form that `fit` takes.
            extra: Their further columns, if `fit` had any.

        Returns:
            One row for each of `X`.
        """
        return np.column_stack([z.reshape(len(z), -1) for _, z in sorted(self.encode(X, extra).items())])

    def fit_transform(self, X: ItemsLike, y: None = None, extra: Columns | None = None) -> np.ndarray:
        """`fit`, and then `transform` on the same rows.

        Args:
            X: Images or a table, or a path to read them from.
            y: Ignored, as in scikit-learn.
            extra: Further columns by name, with one entry for each row.

        Returns:
            The latents of each row.
        """
        return self.fit(X, extra=extra).transform(X, extra)

    def score(self, X: ItemsLike, y: None = None, extra: Columns | None = None) -> float:
        """The mean of `score_samples`.

        Args:
            X: Images or a table, or a path to read them from.
            y: Ignored, as in scikit-learn.
            extra: Further columns by name, with one entry for each row.

        Returns:
            The estimate of log p(x) for an average row, in nats.
        """
        return float(self.score_samples(X, extra=extra).mean())

    def to_arviz(
        self,
        X: ItemsLike,
        draws: int = 1000,
        *,
        extra: Columns | None = None,
        var_names: Sequence[str] | None = None,
        rows: Selection = None,
        random_state: RandomState = 0,
    ) -> Container:
        """Draws of the latents, and each observed site's log likelihood, for ArviZ.

        Args:
            X: The rows, in any form that `fit` takes.
            extra: Their further columns, if `fit` had any.
            draws: How many to take from the guide.
            var_names: The sites to keep. By default all.
            rows: The ids or positions in `X` to keep. By default all.
            random_state: The seed of the draws.

        Returns:
            An `InferenceData` under ArviZ 0.23, and an `xarray.DataTree` under ArviZ 1.
        """
        self._check_fitted()
        items, out = as_items(X), Collector(draws, var_names)
        shown = selection("rows", rows, items.ids, len(items))
        batch = {"x": to_device(self._rows(items)[shown], self.device_), "share": 1.0}
        batch |= self._tensors(self._extra(extra, X, items.ids), shown)
        with self._reading(random_state):
            for draw in range(out.draws):
                run, proposed = traces(self.model_, self.guide_, batch)
                for name, site in sample_sites(run):
                    if name in proposed or site["infer"].get("_deterministic"):
                        out.add("posterior", name, slice(draw, draw + 1), site["value"][None], dim_of(site))
                    elif site["is_observed"] and not site["infer"].get("is_auxiliary"):
                        value = log_density([site])[None]
                        out.add("log_likelihood", name, slice(draw, draw + 1), value, dim_of(site))
        return out.container({"item": np.array(items.ids)[shown]}, type(self).__name__)

    def _wants_raw_values(self) -> bool:
        return self.raw_values

    def _own_parts(self) -> list[str]:
        return []  # `build` makes them all

    def _build(self, spec: Spec) -> tuple[nn.Module, nn.Module]:
        programs = self.build(spec.shape)
        if not (isinstance(programs, tuple) and [isinstance(p, nn.Module) for p in programs] == [True, True]):
            raise InputError("build must return a model and a guide, each a torch.nn.Module.")
        return programs

    def _load_weights(self, tensors: dict[str, Tensor]) -> None:
        if any(isinstance(module, AutoGuide) for module in self.guide_.modules()):
            with self._reading():  # an autoguide makes its parameters when it first runs
                self.guide_(share=1.0, **self._blank_rows())
        super()._load_weights(tensors)

    def _weigher(self) -> Callable[..., tuple[Tensor, TorchDistribution]]:
        return self._log_weights

    def _log_weights(self, draws: int, x: Tensor, **columns: Tensor) -> tuple[Tensor, TorchDistribution]:
        """Shared latents are drawn from their posterior and not weighted, as in a prediction."""
        weights = []
        for _ in range(draws):
            runs = traces(self.model_, self.guide_, {"x": x, "share": 1.0} | columns)
            p, q = ({name: site for name, site in sample_sites(run) if _in_rows(site)} for run in runs)
            if "x" not in p:
                raise InputError("score_samples needs a site named 'x' inside a plate named 'rows'.")
            proposed = [site for site in q.values() if not site["is_observed"]]
            weights.append(
                log_density(p[name] for name in p if name in q or name == "x") - log_density(proposed)
            )
        return torch.stack(weights), p["x"]["fn"]


def _in_rows(site: Site) -> bool:
    return any(frame.name == "rows" for frame in site["cond_indep_stack"])
