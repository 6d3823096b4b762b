"""The base of every estimator: what a fit shares, and the answers that any model with latents gives."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from pyro.distributions import TorchDistribution
from pyro.infer import ELBO
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, TransformerTags
from torch import Tensor, nn

from unbraid import models
from unbraid.base import arguments, drawing, training
from unbraid.base.extras import Extras
from unbraid.base.inputs import Inputs
from unbraid.base.parts import Assembled, assigned_parts, fingerprint, install, part_types
from unbraid.base.reading import map_rows
from unbraid.base.second_level import MOST_IMAGES, Read, SecondLevel
from unbraid.base.spec import Spec
from unbraid.base.types import (
    Augment,
    Columns,
    Device,
    Folder,
    Generated,
    ItemsLike,
    LabelsLike,
    Parts,
    RandomState,
)
from unbraid.base.warm_starts import carry_over
from unbraid.data.augment import augmentations
from unbraid.data.batches import to_device
from unbraid.data.errors import Argument, InputError, warn
from unbraid.data.items import Items, as_items
from unbraid.data.preprocessing import Preprocessor, Rows
from unbraid.guides.supplied import MatchScales
from unbraid.inference import Checkpoint, Settings, draws, seeded, train
from unbraid.inference.devices import choose_device
from unbraid.inference.evidence import log_mean_weight
from unbraid.inference.obs_mask import ProperObsMask
from unbraid.inference.svi.checkpoints import section, snapshot
from unbraid.inference.svi.distributed import agreed
from unbraid.inference.types import Batch, Site
from unbraid.models.likelihoods.default import kind_of
from unbraid.saving import contents, storage
from unbraid.saving.storage import Json

DECODED = 2**17  # numbers of x at a time. A decoder may need hundreds of outputs for each.


class NotFitted(InputError, NotFittedError):
    """An estimator was used before `fit`."""


class Estimator(TransformerMixin, BaseEstimator):
    """The base of every estimator.

    A subclass describes its model in `spec_`, from which `_build` makes the same model and guide in `fit`
    and in `load`. Its `fit` makes their batches.
    """

    device: Device
    seed_: int
    """The seed that the fit used."""
    model_: Assembled
    """The Pyro model, which owns its parameters."""
    guide_: Assembled
    """The Pyro guide, which owns its parameters."""
    history_: pd.DataFrame
    """The loss and each of its named terms, at each step."""
    inputs_: Inputs | None
    second_level_: SecondLevel | None = None
    """The code and the flow that draw pictures, if the fit trained them."""
    settings_: Settings
    """The number of steps, the learning rate and the like, as the fit used them."""
    spec_: Spec
    weights_: dict[str, float]
    """The weights of the loss terms that the fit used."""

    # scikit-learn wants the arguments listed in each `__init__`. One that lacks some gets these values.
    augment: Augment = None
    backbone: Folder | None = None
    backbone_size: int = 224
    bfloat16: bool = False
    compile: bool = False
    elbo: ELBO | None = None
    flow_steps: int | None = None
    guide: type | None = None
    likelihood: str | None = None
    model: type | None = None
    num_particles: int = 1
    parts: Parts | None = None
    progress: bool = True
    random_state: RandomState = None
    warm_start: bool = False

    _built_with: dict
    _spec_type: type[Spec] = Spec
    _stock_parts: dict[str, str]
    _extras = Extras()
    _vote_extras = Extras("vote_extra")

    # What a subclass gives

    def _build(self, spec: Any) -> tuple[nn.Module, nn.Module]:
        """A new model and guide, from the subclass's own kind of `Spec`."""
        raise NotImplementedError

    def _posteriors(self, x: Tensor) -> dict[str, Site]:
        """The guide's sample sites for the latents of `x`."""
        raise NotImplementedError

    def _weigher(self) -> Callable[..., tuple[Tensor, TorchDistribution]]:
        """A function of `(draws, x, **columns)`, which is set up once for all of an answer's rows.

        It returns log p(x, z) - log q(z | x) for draws of z, as `(draws, rows)`, and some draw's p(x | z).
        """
        raise NotImplementedError

    def _state(self) -> tuple[dict[str, Json], dict[str, np.ndarray]]:
        """What else to save: JSON values and arrays."""
        return {}, {}

    def _set_state(self, values: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
        """Take back what `_state` gave."""

    # What a fit has seen

    def _check_fitted(self) -> None:
        if not hasattr(self, "history_"):
            raise NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit first, or unbraid.load.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = tags.input_tags.sparse = True
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the `X` of `fit`. Only a model of a table has it."""
        return len(self._columns_in())

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if they had any."""
        return np.array(self._columns_in(named=True), dtype=object)

    @property
    def extra_columns_(self) -> dict[str, list[str] | None]:
        """The further columns of `fit` by name, each with its categories, or None if it held numbers."""
        self._check_fitted()
        return self._extras.categories | self._vote_extras.categories

    def _columns_in(self, named: bool = False) -> list[str]:
        self._check_fitted()
        saved = {}
        if self.inputs_ and not self.inputs_.pretrained:
            saved = self.inputs_.preprocessor.to_dict()
        if "columns" not in saved:
            raise AttributeError("This model was not fitted on a table.")
        if named and not saved["named"]:
            raise AttributeError("This model was not fitted on a table with named columns.")
        return [column["name"] for column in saved["columns"]]

    # Fitting

    @contextmanager
    def _fitting(self, checkpoint: Folder | None) -> Iterator[None]:
        """Choose the device and seed. If the fit fails, an earlier fit stays as it was."""
        before = dict(vars(self))
        weights = [(m, snapshot(m)) for m in (self.model_, self.guide_)] if self._continuing else []
        try:
            self.device_ = choose_device(self.device)
            header = Checkpoint(Path(checkpoint)).header() if checkpoint is not None else None
            if self._continuing:  # the next seed, or each round would see the same batches
                self.seed_ = arguments.seed_from(np.random.default_rng(self.seed_))
            elif header and self.random_state is None:
                self.seed_ = header["run"]["seed"]
            else:
                self.seed_ = agreed(arguments.seed_from(self.random_state))
            # The seed serves whatever draws outside the loop. A caller's no_grad must not stop the fit.
            with seeded(self.device_, self.seed_, 1), torch.inference_mode(False), torch.enable_grad():
                yield
        except BaseException:
            self.__dict__ = before
            for module, state in weights:
                module.load_state_dict(state, strict=False)
            raise

    @property
    def _continuing(self) -> bool:
        return self.warm_start and hasattr(self, "history_")

    def _learn_inputs(self, items: Items, X: object, **targets: LabelsLike | None) -> Rows:
        if not (self._continuing and self.inputs_):
            size = arguments.whole("backbone_size", self.backbone_size, least=16)
            if self._wants_raw_values():
                self.inputs_ = Inputs.raw(items, self.backbone, with_units=not hasattr(self, "raw_values"))
            else:
                self.inputs_ = Inputs.fit(items, self.backbone, size, self.device_, self.progress)
        for name, values in targets.items():
            arguments.not_a_feature(values, X, self.inputs_.preprocessor.feature_names, name)
        return self._rows(items)

    def _wants_raw_values(self) -> bool:
        own = self.parts.get("likelihood") if isinstance(self.parts, Mapping) else None
        if self.likelihood is not None and own is not None:
            raise InputError("likelihood and parts['likelihood'] both set the likelihood. Give one of them.")
        if self.likelihood is not None:
            arguments.one_of("likelihood", self.likelihood, ("counts",))
        return self.likelihood is not None or getattr(own, "raw_values", False)

    def _learn_extra(self, extra: Columns | None, X: object, ids: Sequence[str]) -> dict[str, np.ndarray]:
        if not self._continuing:
            self._extras = Extras.learn("extra", extra)
        return self._extra(extra, X, ids)

    def _check_columns(self, per_row: Collection[str], per_vote: Collection[str] = ()) -> None:
        if (per_row or per_vote) and self.model is None and self.guide is None:
            raise InputError(
                "The stock model reads no extra column. Give a model or guide of your own that does."
            )
        for name in set(per_row) & set(per_vote):
            raise InputError(f"Both extra and vote_extra have a column {name!r}. Rename one of them.")

    def _code_arguments(self) -> dict:
        parts = dict(self.parts) if isinstance(self.parts, Mapping) else {}
        code = {"parts": parts, "model": self.model, "guide": self.guide}
        return code | {"backbone": self.backbone, "likelihood": self.likelihood}

    def _assemble(self, spec: Spec, keep: bool = False) -> None:
        if keep:
            old, new = self.spec_.saved() | self._built_with, spec.saved() | self._code_arguments()
            carry_over(old, new, spec.counts, self.model_, self.guide_)
            self.spec_ = spec
        else:
            with seeded(torch.device("cpu"), self.seed_, 0):
                self.model_, self.guide_ = self._build(spec)
            if self.inputs_ and self.inputs_.units:
                self.model_.units = copy.deepcopy(self.inputs_.units)
                if self.likelihood == "counts":
                    self.model_.likelihood = models.CountLikelihood(self.inputs_.units.means.tolist())
            self.spec_, self._stock_parts = spec, part_types(self.model_, self.guide_)
            install(self.parts, self.model_, self.guide_)
            self._built_with = self._code_arguments()
        likelihood = getattr(self.model_, "likelihood", None)
        if getattr(likelihood, "raw_values", False) and not self._wants_raw_values():
            raise InputError(
                "A likelihood with raw_values must be given to a new fit, as parts['likelihood']."
            )
        self.model_.to(self.device_, torch.get_default_dtype())
        self.guide_.to(self.device_, torch.get_default_dtype())

    def _settings(self, defaults: Mapping[str, object]) -> dict[str, Json]:
        """`defaults`, overridden by every argument that is not None."""
        return dict(defaults) | {
            name: value for name, value in self.get_params(False).items() if value is not None
        }

    def _train(
        self,
        chosen: Mapping[str, Json],
        batches: Callable[[int], Batch],
        weights: Callable[[int], dict[str, float]],
        validate: Callable[[], float] | None,
        checkpoint: Folder | None,
        checkpoint_every: int,
        data: Sequence[object],
    ) -> None:
        for name in self.weights_.keys() & {*self._extras.categories, *self._vote_extras.categories}:
            raise InputError(f"The column {name!r} has the name of a loss weight. Give it another.")
        self.settings_ = replace(
            training.schedule(chosen, self.get_params(False), validates=validate is not None),
            seed=self.seed_,
            progress=self.progress,
            compile=self.compile,
            bfloat16=self.bfloat16,
            num_particles=arguments.whole("num_particles", self.num_particles),
        )
        saver = None
        if checkpoint is not None:
            code = fingerprint(self.model_, self.guide_, *augmentations(self.augment))
            run = training.identity(self._plain_params(), self.seed_, data, code, self.elbo)
            saver = Checkpoint(Path(checkpoint), arguments.whole("checkpoint_every", checkpoint_every), run)
        with ExitStack() as handlers:
            if getattr(self.guide_, "supplied", None):
                handlers.enter_context(MatchScales())
                handlers.enter_context(ProperObsMask())
            self.history_ = train(
                self.model_,
                self.guide_,
                batches,
                self.settings_,
                weights=weights,
                validate=validate,
                checkpoint=saver,
                elbo=self.elbo,
            )

    def _learn_to_draw(self, items: Items | None, columns: Mapping[str, np.ndarray], objective: str) -> None:
        """Train the second level. `columns` has what is known of each item: `y`, `d` and further columns."""
        earlier = self.second_level_ if self.warm_start else None
        self.second_level_ = None
        images = self.inputs_ and self.inputs_.images
        steps = drawing.flow_steps(self.flow_steps, self.get_params(False)["max_steps"], self.device_)
        if items is None or not images or not hasattr(self.model_, "observation"):
            if self.flow_steps:
                warn(Argument("flow_steps"), "has no effect without images to draw.")
            return
        if self.flow_steps is None:
            if objective == "paper" or not drawing.draws_as_stock(self.model_, self._own_parts()):
                return
            if not steps:
                self.second_level_ = earlier
        if not steps:
            return

        some = np.sort(np.random.default_rng(self.seed_).permutation(len(items))[:MOST_IMAGES])
        items = items.take(some)
        self.second_level_ = drawing.train_second_level(
            self.guide_,
            self._extras,
            images.transform(items),
            self._tensors(self._latent_means(items)),
            self._tensors(columns, some),
            Settings(max_steps=steps, seed=self.seed_, progress=self.progress),
            earlier,
        )

    # Reading

    def _reading(self, random_state: RandomState = 0) -> AbstractContextManager[None]:
        return draws.reading(
            self.model_, self.guide_, device=self.device_, seed=arguments.seed_from(random_state)
        )

    def _known_inputs(self) -> Inputs:
        if self.inputs_ is None:
            raise InputError(
                "This model was fitted without features (X=None), so it cannot read or make an x."
            )
        return self.inputs_

    def _rows(self, X: object) -> Rows:
        return self._known_inputs().rows(X, self.device_, counts=self.likelihood == "counts")

    def _extra(
        self, extra: Columns | None, X: object, ids: Sequence[str], required: bool = True
    ) -> dict[str, np.ndarray]:
        """The `extra` columns of the items `X`, as numbers."""
        for name, column in extra.items() if isinstance(extra, Mapping | pd.DataFrame) else ():
            arguments.by_id(column, X, ids, f"extra[{name!r}]")
        return self._extras.arrays(extra, len(ids), required)

    def _tensors(
        self, columns: Mapping[str, np.ndarray], at: np.ndarray | slice = slice(None)
    ) -> dict[str, Tensor]:
        return {name: to_device(column[at], self.device_) for name, column in columns.items()}

    def _map(
        self,
        read: Callable[..., Mapping[str, Tensor]],
        rows: Rows | np.ndarray,
        positions: np.ndarray | None = None,
        columns: Mapping[str, np.ndarray] | None = None,
        random_state: RandomState = 0,
        numbers: int = 2**19,
    ) -> dict[str, np.ndarray]:
        """Apply `read` to `rows`, or to those at `positions`, in batches with their `columns`."""
        with self._reading(random_state):
            return map_rows(read, rows, self.device_, positions, columns, numbers)

    # Answers

    def score_samples(
        self, X: ItemsLike, *, draws: int = 100, extra: Columns | None = None, random_state: RandomState = 0
    ) -> np.ndarray:
        """An importance-weighted estimate of log p(x) for each row. Higher is better.

        It averages p(x, z) / q(z | x) over draws from the guide, and so rises to the true value as they
        grow. No loss weight, auxiliary term or vote counts. The class and the domain are summed out, so `X`
        needs neither and may come from an unseen domain. A table's density is in the table's own units.

        Args:
            X: The rows, in any form that `fit` takes.
            draws: How many draws from the guide to average over for each row.
            extra: The further columns that the model's priors read.
            random_state: The seed of the draws.

        Returns:
            One estimate for each row, in nats.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(latent_dim=2, max_steps=5, progress=False).fit(X, y)
            >>> diva.score_samples(X[:3], draws=10).shape
            (3,)
        """
        return self.evidence(X, draws=draws, extra=extra, random_state=random_state).to_numpy(copy=True)

    def evidence(
        self, X: ItemsLike, *, draws: int = 100, extra: Columns | None = None, random_state: RandomState = 0
    ) -> pd.Series:
        """`score_samples` by item id.

        Args:
            X: The rows, in any form that `fit` takes.
            draws: How many draws from the guide to average over for each row.
            extra: The further columns that the model's priors read.
            random_state: The seed of the draws.

        Returns:
            A Series that is named after the kind of score, such as "density".
        """
        self._check_fitted()
        items = as_items(X)
        inputs = self._known_inputs()
        draws = arguments.whole("draws", draws)
        weigh = self._weigher()
        kinds = []

        def estimate(x: Tensor, **columns: Tensor) -> dict[str, Tensor]:
            at_once = int(np.clip(DECODED // x.numel(), 1, 2**14 // len(x)))
            log_p, observation = log_mean_weight(lambda k: weigh(k, x, **columns), draws, at_once)
            kinds.append(kind_of(observation))
            return {"log_p": log_p + inputs.log_jacobian(x)}

        columns = self._extra(extra, X, items.ids, required=False)
        numbers = DECODED // min(draws, 10)  # few rows at a time, so that one encoding serves many draws
        found = self._map(estimate, self._rows(items), None, columns, random_state, numbers)["log_p"]
        of = f" of the features of {inputs.pretrained.name}" if inputs.pretrained else ""
        return pd.Series(found.astype(float), pd.Index(items.ids, name="id"), name=kinds[0] + of)

    def encode(self, X: ItemsLike) -> dict[str, np.ndarray]:
        """The posterior mean of each latent.

        Args:
            X: The items, in any form that `fit` takes.

        Returns:
            An array for each latent's name, with one row for each item. With a second level, "detail"
            holds what `decode` needs to draw this very picture.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(latent_dim=2, max_steps=5, progress=False).fit(X, y)
            >>> diva.encode(X)["z_y"].shape
            (150, 2)
        """
        self._check_fitted()
        items = as_items(X)
        latents = self._latent_means(items)
        if self.second_level_ is None:
            return latents
        return latents | self._map(self._drawer().detail, self._images().transform(items), columns=latents)

    def _latent_means(self, X: ItemsLike) -> dict[str, np.ndarray]:
        self._check_fitted()
        return self._map(self._centres, self._rows(X))

    def _centres(self, x: Tensor) -> dict[str, Tensor]:
        return {name: draws.mean(site["fn"]) for name, site in self._posteriors(x).items()}

    def kl_by_coordinate(self, X: ItemsLike) -> pd.Series:
        """How much each coordinate of the latents says about an item. One near 0 has collapsed.

        It is the mean KL divergence of q(z | x) from the one Gaussian that fits all of `X` best.

        Args:
            X: Some hundred items or more, in any form that `fit` takes.

        Returns:
            Nats, for each column of `transform`.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(latent_dim=1, max_steps=5, progress=False).fit(X, y)
            >>> list(diva.kl_by_coordinate(X).index)
            ['z_d_0', 'z_x_0', 'z_y_0']
        """
        self._check_fitted()
        return self._kl_by_coordinate(X, {})

    def _moments(self, q: TorchDistribution) -> tuple[Tensor, Tensor]:
        return draws.mean_and_std(q)

    def _kl_by_coordinate(self, X: ItemsLike, columns: Mapping[str, np.ndarray]) -> pd.Series:
        def moments(x: Tensor, **given: Tensor) -> dict[str, Tensor]:
            found = [self._moments(site["fn"]) for _, site in sorted(self._posteriors(x, **given).items())]
            return {
                "mean": torch.cat([mean.reshape(len(x), -1) for mean, _ in found], 1),
                "std": torch.cat([std.reshape(len(x), -1) for _, std in found], 1).clamp(min=1e-6),
            }

        q = self._map(moments, self._rows(X), columns=columns)
        overall = q["mean"].var(0) + np.square(q["std"]).mean(0)
        return pd.Series(
            np.log(overall) / 2 - np.log(q["std"]).mean(0), self.get_feature_names_out(), name="nats"
        )

    def transform(self, X: ItemsLike) -> np.ndarray:
        """The latents of `encode` side by side, in the order of their names, without the detail.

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
        latents = self._latent_means(X)
        return np.column_stack([latents[name] for name in sorted(latents)])

    def decode(self, latents: Mapping[str, ArrayLike]) -> Generated:
        """The mean of p(x | latents), which is the model's `observation`.

        If the latents have a "detail", the second level draws, and the detail stands in for `v` or `z_x`.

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
        shapes = self._latent_shapes()
        if self.second_level_ is not None:
            shapes[drawing.DETAIL] = torch.Size([self.second_level_.detail_size])
        checked = drawing.checked_latents(latents, shapes, self.device_)
        if drawing.DETAIL not in checked:
            return self._generate(checked, draws.mean)
        return self._redrawn(checked, {}, {})

    def _redrawn(
        self, latents: Mapping[str, Tensor], swapped: Mapping[str, Tensor], given: Mapping[str, Tensor]
    ) -> Generated:
        with self._reading():
            return self._images().inverse(self._drawer().redraw(latents, swapped, given).numpy())

    def _latent_shapes(self) -> dict[str, torch.Size]:
        with self._reading():
            return {name: z.shape[1:] for name, z in self._centres(**self._blank_rows()).items()}

    def _blank_rows(self) -> dict[str, Tensor]:
        return {"x": torch.zeros(2, *self._known_inputs().preprocessor.shape, device=self.device_)}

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

    def _generate(self, latents: Mapping[str, Tensor], read: Read, seed: int = 0) -> Generated:
        with self._reading(seed):
            x = drawing.decoded(self.model_, latents, read)
        return self._known_inputs().inverse(x)

    def _new_pictures(
        self, latents: Mapping[str, Tensor], given: Mapping[str, Tensor], read: Read, seed: int
    ) -> Generated:
        with self._reading(seed):
            return self._images().inverse(self._drawer().sample(latents, given, read).numpy())

    def _drawer(self) -> drawing.Drawer:
        assert self.second_level_ is not None
        return drawing.Drawer(self.second_level_, self.guide_, self._extras)

    def _images(self) -> Preprocessor:
        images = self._known_inputs().images
        assert images is not None
        return images

    # Saving

    @classmethod
    def _family(cls) -> str:
        """The name that a model is saved under: "ROVAE", "DIVA", or that of a user's own estimator."""
        kinds = [kind for kind in cls.__mro__ if issubclass(kind, Estimator)]
        return [kind.__name__ for kind in kinds if not kind.__module__.startswith("unbraid.base")][-1]

    def _plain_params(self) -> dict[str, Json]:
        return contents.plain_arguments(self.get_params(False) | {"device": str(self.device)}, self.seed_)

    def _own_parts(self) -> list[str]:
        """The parts that `load` must be handed: those of `parts`, and any that were assigned later."""
        return [*self._built_with["parts"], *self._assigned_parts()]

    def _assigned_parts(self) -> list[str]:
        return assigned_parts(self._stock_parts, self._built_with["parts"], self.model_, self.guide_)

    def save(self, folder: Folder) -> None:
        """Write the fitted estimator as JSON and safetensors, for `load`.

        Args:
            folder: Where to write it. An earlier model there is replaced in one step.

        Example:
            >>> from sklearn.datasets import load_iris
            >>> X, y = load_iris(return_X_y=True)
            >>> diva = unbraid.DIVA(latent_dim=2, max_steps=5, progress=False).fit(X, y)
            >>> diva.save("iris-model")
            >>> np.array_equal(unbraid.load("iris-model").predict(X), diva.predict(X))
            True
        """
        self._check_fitted()
        params = self._plain_params()
        values, arrays = self._state()
        header = {
            "estimator": self._family(),
            "params": params,
            "custom": {
                "arguments": sorted(self.get_params(False).keys() - params.keys() - {"parts"}),
                "parts": self._own_parts(),
            },
            "settings": asdict(self.settings_),
            "weights": self.weights_,
            "history": list(self.history_.columns),
            "layout": self.spec_.saved(),
            "inputs": self.inputs_ and self.inputs_.to_dict(),
            "extra": [asdict(self._extras), asdict(self._vote_extras)],
            "second_level": self.second_level_ and self.second_level_.arguments,
            "state": values,
        }
        modules = {"model": self.model_, "guide": self.guide_, "second_level": self.second_level_}
        storage.write(Path(folder), header, contents.to_tensors(modules, self.history_, arrays))

    @classmethod
    def load(
        cls, folder: Folder, *, device: Device = "auto", backbone: Folder | None = None, **custom: object
    ) -> Self:
        """Open what `save` wrote.

        Args:
            folder: The saved model, or the folder of a run of `unbraid fit`.
            device: Where it is to run, wherever it was trained.
            backbone: The new folder of its pretrained encoder, if that has moved.
            **custom: The arguments that were code, such as `parts` or `model`, since no code is saved.

        Returns:
            The fitted estimator.
        """
        header, tensors = storage.read(Path(folder))
        try:
            if header["estimator"] != cls._family():
                raise InputError(f"{folder} holds a {header['estimator']}, and no {cls._family()}.")
            contents.check_custom(folder, header["custom"], custom)
            params = {name: storage.from_json(value) for name, value in header["params"].items()}
            inputs = Inputs.from_dict(header["inputs"]) if header["inputs"] else None
            params |= contents.find_backbone(inputs, Path(folder), backbone)
            return cls._restore(cls(**params | custom | {"device": device}), header, tensors, inputs)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The model in {folder} is damaged ({error!r}). Copy it again.") from error

    def _restore(self, header: dict[str, Json], tensors: dict[str, Tensor], inputs: Inputs | None) -> Self:
        self.device_ = choose_device(self.device)
        self.settings_ = Settings(**header["settings"])
        self.seed_ = self.settings_.seed
        self.weights_ = header["weights"]
        self.inputs_ = inputs
        self._extras, self._vote_extras = (Extras(**saved) for saved in header["extra"])
        self._assemble(self._spec_type.from_saved(header["layout"]))
        self._load_weights(tensors)
        self.second_level_ = None
        if header["second_level"]:
            self.second_level_ = SecondLevel.restored(
                header["second_level"], section(tensors, "second_level.")
            )
            self.second_level_.to(self.device_, torch.get_default_dtype())
        self._set_state(header["state"], {name: t.numpy() for name, t in section(tensors, "state.").items()})
        self.history_ = contents.history_from(tensors, header["history"])
        return self

    def _load_weights(self, tensors: dict[str, Tensor]) -> None:
        contents.load_weights(self.model_, self.guide_, tensors)
