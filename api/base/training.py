"""From an estimator's arguments to what the SVI loop takes: its settings, and a checkpoint's identity."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from pyro.infer import ELBO

from unbraid.base import arguments
from unbraid.data.errors import InputError, naming
from unbraid.data.preprocessing import Rows
from unbraid.inference import Settings
from unbraid.saving.storage import Json


def schedule(chosen: Mapping[str, Json], given: Mapping[str, Json], validates: bool) -> Settings:
    """The loop's schedule and its rule for stopping, checked.

    Args:
        chosen: The arguments, with a default in place of each that was left at None.
        given: The arguments as the user gave them.
        validates: Whether the fit has a score to stop on.
    """
    steps = arguments.whole("max_steps", chosen["max_steps"], least=0)
    patience = None
    if validates and chosen.get("patience") is not None:
        patience = arguments.whole("patience", chosen["patience"])
    elif given.get("patience") is not None and not given.get("validation_fraction"):
        raise InputError(
            naming("{patience} stops on held-out data. Set {validation_fraction} too, such as 0.1.")
        )
    return Settings(
        max_steps=steps,
        learning_rate=arguments.positive("learning_rate", chosen["learning_rate"]),
        one_cycle=chosen.get("one_cycle", True),
        weight_decay=arguments.positive("weight_decay", chosen["weight_decay"], or_zero=True),
        validate_every=chosen.get("validate_every") or max(steps // 20, 1),
        patience=patience,
    )


def identity(
    params: Mapping[str, Json], seed: int, data: Sequence[object], code: str, elbo: ELBO | None
) -> dict[str, Json]:
    """What a fit must share with a checkpoint to go on from it. Where and how fast it runs may differ."""
    free = ("device", "progress", "compile", "flow_steps")
    run = {name: value for name, value in params.items() if name not in free}
    run |= {"seed": seed, "data": _digest(data), "parts": code}
    if isinstance(elbo, ELBO):
        run["elbo"] = [type(elbo).__name__, elbo.num_particles]
    return run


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
