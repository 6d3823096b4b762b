"""An estimator's fitted state, and its way to a folder and back."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from torch import Tensor

from unbraid.base.extras import Extras
from unbraid.base.inputs import Inputs
from unbraid.base.parts import Assembled, part_types, replaced_parts
from unbraid.base.spec import Spec
from unbraid.base.types import Device, Folder
from unbraid.data.errors import InputError, naming
from unbraid.inference import Settings, choose_device
from unbraid.inference.svi.checkpoints import section, snapshot
from unbraid.saving import storage
from unbraid.saving.storage import Json


class NotFitted(InputError, NotFittedError):
    """An estimator was used before `fit`."""


class Saveable(BaseEstimator):
    """The fitted attributes that every estimator has, with `save` and `load`.

    A subclass describes its model in `spec_`, from which `_assemble` makes the same networks in
    `fit` and in `load`.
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
    settings_: Settings
    """The number of steps, the learning rate and the like, as the fit used them."""
    spec_: Spec
    weights_: dict[str, float]
    """The weights of the loss terms that the fit used."""

    _spec_type: type[Spec] = Spec
    _given_parts: list[str]
    _stock_parts: dict[str, str]
    _extras = Extras()
    _vote_extras = Extras("vote_extra")

    @property
    def layout_(self) -> dict[str, object]:
        """`spec_` as it is saved."""
        return self.spec_.saved()

    def _assemble(self, spec: Spec, keep: bool = False) -> None:
        raise NotImplementedError

    def _state(self) -> tuple[dict[str, Json], dict[str, np.ndarray]]:
        """What else to save: JSON values and arrays."""
        return {}, {}

    def _set_state(self, values: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
        """Take back what `_state` gave."""

    def _check_fitted(self) -> None:
        if not hasattr(self, "history_"):
            raise NotFitted(f"This {type(self).__name__} is not fitted yet. Call fit first, or unbraid.load.")

    @classmethod
    def _family(cls) -> str:
        """The name that a model is saved under: "ROVAE", "DIVA", or that of a user's own estimator."""
        ours = [kind for kind in cls.__mro__ if issubclass(kind, Saveable)]
        bases = ("unbraid.base", "unbraid.saving")
        return [kind.__name__ for kind in ours if not kind.__module__.startswith(bases)][-1]

    def _plain_params(self) -> dict[str, Json]:
        """The arguments that are data and not code, as JSON."""
        plain = {}
        for name, value in (self.get_params(False) | {"device": str(self.device)}).items():
            with suppress(TypeError):
                generator = isinstance(value, np.random.RandomState | np.random.Generator)
                plain[name] = storage.to_json(self.seed_ if generator else value)
        return plain

    def _own_parts(self) -> list[str]:
        """The parts that `load` must be handed: those of `parts`, and any that were assigned later."""
        given, assigned = (
            self._given_parts,
            replaced_parts(self._stock_parts, part_types(self.model_, self.guide_)),
        )
        return given + [p for p in assigned if not any(f"{p}.".startswith(f"{g}.") for g in given)]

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
            "layout": self.layout_,
            "inputs": self.inputs_ and self.inputs_.to_dict(),
            "extra": [asdict(self._extras), asdict(self._vote_extras)],
            "state": values,
        }
        tensors = {
            f"state.{name}": torch.from_numpy(np.array(array, order="C")) for name, array in arrays.items()
        }
        tensors["history"] = torch.from_numpy(np.array(self.history_, dtype=float, order="C"))
        for prefix, module in (("model", self.model_), ("guide", self.guide_)):
            tensors |= {f"{prefix}.{name}": tensor for name, tensor in snapshot(module).items()}
        storage.write(Path(folder), header, tensors)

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
            _check_custom(folder, header["custom"], custom)
            params = {name: storage.from_json(value) for name, value in header["params"].items()}
            inputs = Inputs.from_dict(header["inputs"]) if header["inputs"] else None
            params |= _find_backbone(inputs, Path(folder), backbone)
            return cls._restore(cls(**params | custom | {"device": device}), header, tensors, inputs)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The model in {folder} is damaged ({error!r}). Copy it again.") from error

    def _restore(self, header: dict[str, Json], tensors: dict[str, Tensor], inputs: Inputs | None) -> Self:
        self.device_, self.settings_ = choose_device(self.device), Settings(**header["settings"])
        self.seed_, self.weights_ = self.settings_.seed, header["weights"]
        self.inputs_ = inputs
        self._extras, self._vote_extras = (Extras(**saved) for saved in header["extra"])
        self._assemble(self._spec_type.from_saved(header["layout"]))
        self._load_weights(tensors)
        self._set_state(header["state"], {k: v.numpy() for k, v in section(tensors, "state.").items()})
        steps = pd.RangeIndex(1, len(tensors["history"]) + 1, name="step")
        self.history_ = pd.DataFrame(tensors["history"].numpy(), steps, header["history"])
        return self

    def _load_weights(self, tensors: dict[str, Tensor]) -> None:
        for prefix, module in (("model", self.model_), ("guide", self.guide_)):
            try:
                module.eval().load_state_dict(section(tensors, f"{prefix}."))
            except RuntimeError as error:
                reason = " ".join(str(error).split())[:400]
                raise InputError(
                    f"The saved {prefix} does not fit the parts it was given. {reason}"
                ) from None


def _find_backbone(inputs: Inputs | None, folder: Path, given: Folder | None) -> dict[str, str]:
    """Point a saved model's encoder at its files. Returns the argument `backbone`, if they have moved."""
    if inputs is None or inputs.pretrained is None:
        if given is not None:
            raise InputError(
                f"{folder} was fitted without a pretrained encoder, so leave out", naming("{backbone}.")
            )
        return {}
    pretrained = inputs.pretrained
    saved = pretrained.name
    if given is None:
        pretrained.follow(folder)
    else:
        pretrained.move_to(given)
    return {} if pretrained.name == saved else {"backbone": pretrained.name}


def _check_custom(folder: Folder, needed: dict[str, list[str]], custom: Mapping[str, object]) -> None:
    """Refuse to load unless `custom` holds just the code that the model was saved with."""
    parts = custom.get("parts")
    given = set(parts) if isinstance(parts, Mapping) else set()
    missing = [f"{name}=..." for name in needed["arguments"] if custom.get(name) is None]
    if absent := [name for name in needed["parts"] if name not in given]:
        missing.append("parts={" + ", ".join(f"{name!r}: ..." for name in absent) + "}")
    if missing:
        raise InputError(
            f"{folder} was saved with code of your own, which is not stored. "
            f"Hand it over again: load(folder, {', '.join(missing)})."
        )
    if extra := sorted(custom.keys() - {*needed["arguments"], "parts"}):
        raise InputError(f"{folder} was saved without a custom {extra[0]!r}. Leave that argument out.")
    if extra := sorted(given - set(needed["parts"])):
        raise InputError(f"{folder} was saved with the stock {extra[0]!r}. Leave it out of parts.")
