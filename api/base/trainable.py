"""What every estimator shares: running the SVI loop, reading rows in batches, and log p(x)."""

import copy
import hashlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro.distributions import TorchDistribution
from pyro.infer import ELBO
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, TransformerTags
from torch import Tensor, nn

from unbraid import models
from unbraid.base import arguments
from unbraid.base.extras import Extras
from unbraid.base.inputs import Inputs
from unbraid.base.parts import fingerprint, install, part_types
from unbraid.base.spec import Spec
from unbraid.base.types import Augment, Columns, Folder, ItemsLike, LabelsLike, Parts, RandomState
from unbraid.base.warm_starts import carry_over
from unbraid.data.augment import augmentations
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError, naming
from unbraid.data.items import Items, as_items
from unbraid.data.preprocessing import Rows
from unbraid.inference import Checkpoint, Settings, choose_device, draws, seeded, train
from unbraid.inference.evidence import log_mean_weight
from unbraid.inference.svi.checkpoints import snapshot
from unbraid.inference.svi.distributed import agreed
from unbraid.inference.types import Batch
from unbraid.models.likelihoods.default import kind_of
from unbraid.saving.saveable import Saveable
from unbraid.saving.storage import Json

_DECODED = 2**17  # numbers of x at a time. A decoder may need hundreds of outputs for each.


class Trainable(TransformerMixin, Saveable):
    """The base of every estimator. A subclass builds a model and a guide, and makes their batches."""

    # scikit-learn wants the arguments listed in each `__init__`. One that lacks some gets these values.
    augment: Augment = None
    backbone: Folder | None = None
    backbone_size: int = 224
    bfloat16: bool = False
    compile: bool = False
    elbo: ELBO | None = None
    guide: type | None = None
    likelihood: str | None = None
    model: type | None = None
    num_particles: int = 1
    parts: Parts | None = None
    progress: bool = True
    random_state: RandomState = None
    warm_start: bool = False

    _built_with: dict[str, object]

    def _build(self, spec: Any) -> tuple[nn.Module, nn.Module]:
        """A new model and guide, from the subclass's own kind of `Spec`."""
        raise NotImplementedError

    def _log_weights(self, draws: int, x: Tensor, **columns: Tensor) -> tuple[Tensor, TorchDistribution]:
        """log p(x, z) - log q(z | x) for draws of z, as `(draws, rows)`, and some draw's p(x | z)."""
        raise NotImplementedError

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
        saved = self.inputs_.preprocessor.to_dict() if self.inputs_ and not self.inputs_.pretrained else {}
        if "columns" not in saved or (named and not saved["named"]):
            raise AttributeError(f"This model was not fitted on a table{' with named columns' * named}.")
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
            raw = self._wants_raw_values()
            with (
                warnings.catch_warnings(action="ignore") if raw else nullcontext()
            ):  # of clipping, which `raw` undoes
                self.inputs_ = Inputs.fit(items, self.backbone, size, self.device_, self.progress)
            if raw:
                self.inputs_ = self.inputs_.raw(items, with_units=not getattr(self, "raw_values", False))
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

    def _code_arguments(self) -> dict:
        parts = dict(self.parts) if isinstance(self.parts, Mapping) else {}
        code = {"parts": parts, "model": self.model, "guide": self.guide}
        return code | {"backbone": self.backbone, "likelihood": self.likelihood}

    def _assemble(self, spec: Spec, keep: bool = False) -> None:
        if keep:
            old, new = self.layout_ | self._built_with, spec.saved() | self._code_arguments()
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
            self._built_with, self._given_parts = self._code_arguments(), list(self.parts or ())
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
        steps = arguments.whole("max_steps", chosen["max_steps"], least=0)
        for name in self.weights_.keys() & {*self._extras.categories, *self._vote_extras.categories}:
            raise InputError(f"The column {name!r} has the name of a loss weight. Give it another.")
        patience = chosen.get("patience")
        given = self.get_params(False)
        if validate is None and given.get("patience") is not None and not given.get("validation_fraction"):
            raise InputError(
                naming("{patience} stops on held-out data. Set {validation_fraction} too, such as 0.1.")
            )
        self.settings_ = Settings(
            max_steps=steps,
            learning_rate=arguments.positive("learning_rate", chosen["learning_rate"]),
            one_cycle=chosen.get("one_cycle", True),
            weight_decay=arguments.positive("weight_decay", chosen["weight_decay"], or_zero=True),
            seed=self.seed_,
            progress=self.progress,
            validate_every=chosen.get("validate_every") or max(steps // 20, 1),
            patience=None if patience is None or validate is None else arguments.whole("patience", patience),
            compile=self.compile,
            bfloat16=self.bfloat16,
            num_particles=arguments.whole("num_particles", self.num_particles),
        )
        saver = None
        if checkpoint is not None:
            run = self._plain_params() | {"seed": self.seed_, "data": _digest(data)}
            run["parts"] = fingerprint(self.model_, self.guide_, *augmentations(self.augment))
            if isinstance(self.elbo, ELBO):
                run["elbo"] = [type(self.elbo).__name__, self.elbo.num_particles]
            run = {
                name: value for name, value in run.items() if name not in ("device", "progress", "compile")
            }
            saver = Checkpoint(Path(checkpoint), arguments.whole("checkpoint_every", checkpoint_every), run)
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

    def _tensors(self, columns: Mapping[str, np.ndarray], at: np.ndarray | slice) -> dict[str, Tensor]:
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
        positions = np.arange(len(rows)) if positions is None else positions
        size = int(np.clip(numbers // np.prod(rows.shape[1:]), 1, 1024))
        results: dict[str, np.ndarray] = {}
        with self._reading(random_state):
            for start in range(0, len(positions), size):
                at = positions[start : start + size]
                found = read(to_device(rows[at], self.device_), **self._tensors(columns or {}, at))
                for name, value in found.items():
                    part = value.cpu().numpy()
                    if name not in results:
                        results[name] = np.empty((len(positions), *part.shape[1:]), part.dtype)
                    results[name][start : start + size] = part
        return results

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
        items, inputs, kinds = as_items(X), self._known_inputs(), []
        draws = arguments.whole("draws", draws)

        def estimate(x: Tensor, **columns: Tensor) -> dict[str, Tensor]:
            def log_weights(k: int) -> Tensor:
                weights, observation = self._log_weights(k, x, **columns)
                kinds.append(kind_of(observation))
                return weights

            log_p = log_mean_weight(
                log_weights, draws, at_once=int(np.clip(_DECODED // x.numel(), 1, 2**14 // len(x)))
            )
            return {"log_p": log_p + inputs.log_jacobian(x)}

        columns = self._extra(extra, X, items.ids, required=False)
        found = self._map(estimate, self._rows(items), None, columns, random_state, _DECODED)["log_p"]
        of = f" of the features of {inputs.pretrained.name}" if inputs.pretrained else ""
        return pd.Series(found.astype(float), pd.Index(items.ids, name="id"), name=kinds[0] + of)


def _digest(data: Sequence[object]) -> str:
    """A fingerprint of the training data. Of the items' pixels or features it reads 1,000 rows."""
    digest = hashlib.sha256()
    for entry in data:
        if isinstance(entry, Rows):
            for position in np.unique(np.linspace(0, len(entry) - 1, 1000).astype(int)):
                digest.update(entry[[position]].tobytes())
        else:
            digest.update(entry.tobytes() if isinstance(entry, np.ndarray) else repr(entry).encode())
    return digest.hexdigest()
