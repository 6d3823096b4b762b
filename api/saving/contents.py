"""What every saved estimator holds: its arguments, weights and history, and the names of a user's code."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from unbraid.base.inputs import Inputs
from unbraid.base.types import Folder
from unbraid.data.errors import InputError, naming
from unbraid.inference.svi.checkpoints import section, snapshot
from unbraid.saving import storage
from unbraid.saving.storage import Json


def plain_arguments(arguments: Mapping[str, object], seed: int) -> dict[str, Json]:
    """The arguments that are data and not code, as JSON. The `seed` stands for a random generator."""
    plain = {}
    for name, value in arguments.items():
        if isinstance(value, np.random.RandomState | np.random.Generator):
            value = seed
        with suppress(TypeError):
            plain[name] = storage.to_json(value)
    return plain


def to_tensors(
    modules: Mapping[str, nn.Module | None], history: pd.DataFrame, state: Mapping[str, np.ndarray]
) -> dict[str, Tensor]:
    """All that is saved as tensors, by name."""
    tensors = {f"state.{name}": torch.from_numpy(np.array(array, order="C")) for name, array in state.items()}
    tensors["history"] = torch.from_numpy(np.array(history, dtype=float, order="C"))
    for prefix, module in modules.items():
        if module is not None:
            tensors |= {f"{prefix}.{name}": tensor for name, tensor in snapshot(module).items()}
    return tensors


def load_weights(model: nn.Module, guide: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Give both programs their saved weights, and leave them in evaluation mode."""
    for prefix, module in (("model", model), ("guide", guide)):
        try:
            module.eval().load_state_dict(section(tensors, f"{prefix}."))
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:400]
            raise InputError(f"The saved {prefix} does not fit the parts it was given. {reason}") from None


def history_from(tensors: dict[str, Tensor], columns: Sequence[str]) -> pd.DataFrame:
    """The `history` that `to_tensors` was given, which had these `columns`."""
    steps = pd.RangeIndex(1, len(tensors["history"]) + 1, name="step")
    return pd.DataFrame(tensors["history"].numpy(), steps, list(columns) or None)


def find_backbone(inputs: Inputs | None, folder: Path, given: Folder | None) -> dict[str, str]:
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


def check_custom(folder: Folder, needed: dict[str, list[str]], custom: Mapping[str, object]) -> None:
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
