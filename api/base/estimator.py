"""What the two estimators share: running the SVI loop, reading latents, and saving."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from torch import Tensor

from unbraid.base import arguments, storage
from unbraid.base.inputs import Inputs
from unbraid.base.parts import fingerprint, install, part_types, replaced_parts
from unbraid.base.spec import Spec
from unbraid.base.types import Folder
from unbraid.base.warm_starts import carry_over
from unbraid.data.augment import augmentations
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.items import Items, as_array
from unbraid.data.preprocessing import Rows
from unbraid.inference import Checkpoint, Settings, choose_device, draws, seeded, train
from unbraid.inference.checkpoints import section, snapshot
from unbraid.inference.distributed import agreed


class NotFitted(InputError, NotFittedError):
    """An estimator was used before `fit`."""


class Estimator(TransformerMixin, BaseEstimator):
    """The base of `ROVAE` and `DIVA`.

    A subclass describes its model in `spec_`, from which `_build` makes
    the same networks in `fit` and in `load`.
    """

    # Arguments of both subclasses, which scikit-learn wants listed in each `__init__`.
    backbone: Any
    backbone_size: int
    bfloat16: bool
    compile: bool
    device: Any
    parts: Mapping[str, Any] | None
    progress: bool
    random_state: Any
    warm_start: bool
    model: Any
    guide: Any
    augment: Any

    _built_with: dict[str, Any]
    seed_: int
    model_: Any
    guide_: Any
    history_: pd.DataFrame
    inputs_: Inputs | None
    spec_: Spec
    _spec_type: type[Spec] = Spec
    weights_: dict[str, float]

    @property
    def layout_(self) -> dict[str, object]:
        """`spec_` as it is saved."""
        return self.spec_.saved()

    def _build(self, spec: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def _posteriors(self, x: Tensor) -> dict[str, Any]:
        """The guide's sample sites for the latents of `x`."""
        raise NotImplementedError

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What else to save: JSON values and arrays."""
        raise NotImplementedError

    def _set_state(self, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        raise NotImplementedError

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
            yield
        except BaseException:
            self.__dict__ = before
            for module, state in weights:
                module.load_state_dict(state, strict=False)
            raise

    @property
    def _continuing(self) -> bool:
        return self.warm_start and hasattr(self, "history_")

    def _learn_inputs(self, items: Items, X: Any, **targets: Any) -> Rows:
        if not (self._continuing and self.inputs_):
            size = arguments.whole("backbone_size", self.backbone_size, least=16)
            self.inputs_ = Inputs.fit(items, self.backbone, size, self.device_, self.progress)
        for name, values in targets.items():
            arguments.not_a_feature(values, X, self.inputs_.preprocessor.feature_names, name)
        return self._rows(items)

    def _code_arguments(self) -> dict[str, Any]:
        parts = dict(self.parts) if isinstance(self.parts, Mapping) else {}
        return {"parts": parts, "model": self.model, "guide": self.guide, "backbone": self.backbone}

    def _assemble(self, spec: Spec, keep: bool = False) -> None:
        if keep:
            old, new = self.layout_ | self._built_with, spec.saved() | self._code_arguments()
            carry_over(old, new, spec.counts, self.model_, self.guide_)
            self.spec_ = spec
        else:
            with seeded(torch.device("cpu"), self.seed_, 0):
                self.model_, self.guide_ = self._build(spec)
            self.spec_, self._stock_parts = spec, part_types(self.model_, self.guide_)
            install(self.parts, self.model_, self.guide_)
            self._built_with = self._code_arguments()
        self.model_.to(self.device_, torch.get_default_dtype())
        self.guide_.to(self.device_, torch.get_default_dtype())

    def _settings(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """`defaults`, overridden by every argument that is not None."""
        return dict(defaults) | {
            name: value for name, value in self.get_params(False).items() if value is not None
        }

    def _train(
        self, chosen: Mapping[str, Any], batches: Callable[[int], dict[str, Any]],
        weights: Callable[[int], dict[str, float]], validate: Callable[[], float] | None,
        checkpoint: Folder | None, checkpoint_every: int, data: list[Any],
    ) -> None:  # fmt: skip
        steps = arguments.whole("max_steps", chosen["max_steps"], least=0)
        patience = chosen.get("patience")
        if validate is None and self.get_params(False)["patience"] is not None:
            raise InputError(
                "patience stops on held-out data. Set validation_fraction too, for example to 0.1."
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
        )
        saver = None
        if checkpoint is not None:
            run = self._plain_params() | {"seed": self.seed_, "data": _digest(data)}
            run["parts"] = fingerprint(self.model_, self.guide_, *augmentations(self.augment))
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
        )

    # Reading

    def _check_fitted(self) -> None:
        if not hasattr(self, "history_"):
            raise NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit first, or unbraid.load.")

    def _reading(self, random_state: Any = 0) -> AbstractContextManager[None]:
        return draws.reading(
            self.model_, self.guide_, device=self.device_, seed=arguments.seed_from(random_state)
        )

    def _known_inputs(self) -> Inputs:
        if self.inputs_ is None:
            raise InputError(
                "This model was fitted without features (X=None), so it cannot read or make an x."
            )
        return self.inputs_

    def _rows(self, X: Any) -> Rows:
        return self._known_inputs().rows(X, self.device_)

    def _map(
        self, read: Callable[[Tensor], Mapping[str, Tensor]], rows: Any, positions: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Apply `read` to `rows`, or to those at `positions`, a batch at a time."""
        positions = np.arange(len(rows)) if positions is None else positions
        size = int(np.clip(2**19 // np.prod(rows.shape[1:]), 1, 1024))
        results: dict[str, np.ndarray] = {}
        with self._reading():
            for start in range(0, len(positions), size):
                for name, value in read(
                    to_device(rows[positions[start : start + size]], self.device_)
                ).items():
                    part = value.cpu().numpy()
                    if name not in results:
                        results[name] = np.empty((len(positions), *part.shape[1:]), part.dtype)
                    results[name][start : start + size] = part
        return results

    def encode(self, X: Any) -> dict[str, np.ndarray]:
        """The posterior mean of each latent, by name, with one row per item."""
        self._check_fitted()
        return self._map(
            lambda x: {k: draws.mean(s["fn"]) for k, s in self._posteriors(x).items()}, self._rows(X)
        )

    def transform(self, X: Any) -> np.ndarray:
        """The latents of `encode` side by side, in the order of their names."""
        latents = self.encode(X)
        return np.column_stack([latents[name] for name in sorted(latents)])

    def decode(self, latents: Mapping[str, Any]) -> Any:
        """The mean of p(x | latents), in the form of the `X` of `fit`. `latents` is as from `encode`."""
        self._check_fitted()
        return self._generate(self._checked_latents(latents), draws.mean)

    def _latent_shapes(self) -> dict[str, torch.Size]:
        blank = to_device(np.zeros((1, *self._known_inputs().preprocessor.shape), np.float32), self.device_)
        with self._reading():
            return {name: site["value"].shape[1:] for name, site in self._posteriors(blank).items()}

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns of `transform`."""
        self._check_fitted()
        shapes = sorted(self._latent_shapes().items())
        names = [f"{name}_{i}" if shape else name for name, shape in shapes for i in range(shape.numel())]
        return np.array(names, dtype=object)

    def _checked_latents(self, latents: Mapping[str, Any]) -> dict[str, Tensor]:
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

    def _generate(self, latents: Mapping[str, Tensor], read: Callable[[Any], Tensor], seed: Any = 0) -> Any:
        preprocessor = self._known_inputs().preprocessor
        chunks = zip(*(z.split(64) for z in latents.values()), strict=True)
        with self._reading(seed):
            x = [
                read(self.model_.observation(dict(zip(latents, chunk, strict=True)))).cpu()
                for chunk in chunks
            ]
        return preprocessor.inverse(torch.cat(x).numpy())

    def _sample(self, n: int, prior: Callable[[], dict[str, Tensor]], noise: bool, random_state: Any) -> Any:
        seed = arguments.seed_from(random_state)
        with self._reading(seed), pyro.plate("draws", n, device=self.device_):
            latents = {name: z.to(self.device_) for name, z in prior().items()}
        return self._generate(latents, (lambda x: x.sample()) if noise else draws.mean, seed + 1)

    # Saving

    def _plain_params(self) -> dict[str, Any]:
        """The arguments that are data and not code, as JSON."""
        plain = {}
        for name, value in (self.get_params(False) | {"device": str(self.device)}).items():
            with suppress(TypeError):
                generator = isinstance(value, np.random.RandomState | np.random.Generator)
                plain[name] = storage.to_json(self.seed_ if generator else value)
        return plain

    def save(self, folder: Folder) -> None:
        """Write the fitted estimator to `folder` as JSON and safetensors, for `unbraid.load`."""
        self._check_fitted()
        params = self._plain_params()
        values, arrays = self._state()
        assigned = replaced_parts(self._stock_parts, part_types(self.model_, self.guide_))
        given = list(self._built_with["parts"])
        header = {
            "estimator": next(kind.__name__ for kind in type(self).__mro__ if Estimator in kind.__bases__),
            "params": params,
            "custom": {
                "arguments": sorted(self.get_params(False).keys() - params.keys() - {"parts"}),
                "parts": given + [p for p in assigned if not any(f"{p}.".startswith(f"{g}.") for g in given)],
            },
            "settings": asdict(self.settings_),
            "weights": self.weights_,
            "history": list(self.history_.columns),
            "layout": self.layout_,
            "inputs": self.inputs_ and self.inputs_.to_dict(),
            "state": values,
        }
        tensors = {
            f"state.{name}": torch.from_numpy(np.array(array, order="C")) for name, array in arrays.items()
        }
        tensors["history"] = torch.from_numpy(np.array(self.history_, dtype=float, order="C"))
        for prefix, module in (("model", self.model_), ("guide", self.guide_)):
            tensors |= {f"{prefix}.{name}": tensor for name, tensor in snapshot(module).items()}
        storage.write(Path(folder), header, tensors)

    def _restore(self, header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self.device_, self.settings_ = choose_device(self.device), Settings(**header["settings"])
        self.seed_, self.weights_ = self.settings_.seed, header["weights"]
        self.inputs_ = header["inputs"] and Inputs.from_dict(header["inputs"])
        self._assemble(self._spec_type.from_saved(header["layout"]))
        for prefix, module in (("model", self.model_), ("guide", self.guide_)):
            try:
                module.eval().load_state_dict(section(tensors, f"{prefix}."))
            except RuntimeError as error:
                reason = " ".join(str(error).split())[:400]
                raise InputError(
                    f"The saved {prefix} does not fit the parts it was given. {reason}"
                ) from None
        self._set_state(header["state"], {k: v.numpy() for k, v in section(tensors, "state.").items()})
        steps = pd.RangeIndex(1, len(tensors["history"]) + 1, name="step")
        self.history_ = pd.DataFrame(tensors["history"].numpy(), steps, header["history"])


def _digest(data: list[Any]) -> str:
    """A fingerprint of the training data. Of the items' pixels or features it reads 1,000 rows."""
    digest = hashlib.sha256()
    for entry in data:
        if isinstance(entry, Rows):
            for position in np.unique(np.linspace(0, len(entry) - 1, 1000).astype(int)):
                digest.update(entry[[position]].tobytes())
        else:
            digest.update(entry.tobytes() if isinstance(entry, np.ndarray) else repr(entry).encode())
    return digest.hexdigest()
