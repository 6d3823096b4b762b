"""What a fit of DIVA settles from its arguments and its data before it trains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unbraid.base import arguments
from unbraid.data.augment import augmentations
from unbraid.data.preprocessing import Preprocessor
from unbraid.diva.labels import class_probs
from unbraid.diva.spec import DIVASpec
from unbraid.inference.sites.rows import LabelledRows, Network, chunks

BATCH_SIZE = 100
DEFAULTS = {"beta": 1.0, "class_prior": "labelled", "smoothing": 0.0, "validation_fraction": 0.0}

#: The arguments by name, with a default in place of each that was left at None.
Chosen = Mapping[str, Any]


def first_spec(given: Chosen, x: Preprocessor, n_domains: int, earlier: DIVASpec | None) -> DIVASpec:
    """What the arguments and the form of `x` settle. A warm start keeps the choices of the `earlier` fit."""
    objective = "default" if given["architecture"] == "compact" else "paper"
    if given["objective"] is not None:
        objective = arguments.one_of("objective", given["objective"], ("default", "paper"))
    elif earlier:
        objective = earlier.objective
    spec = DIVASpec(architecture=given["architecture"], objective=objective, n_domains=n_domains).for_x(x)
    if earlier:
        return replace(spec, pixels=earlier.pixels)
    # A likelihood of the user's own gets the loss weights of "bernoulli".
    own_likelihood = isinstance(given["parts"], Mapping) and "likelihood" in given["parts"]
    gaussian = spec.images and objective == "default" and not own_likelihood
    return replace(spec, pixels="gaussian" if gaussian else "bernoulli")


def complete_spec(spec: DIVASpec, chosen: Chosen, names: np.ndarray, classes: np.ndarray) -> DIVASpec:
    """`spec` with the sizes that were `chosen`, for training rows of these `classes` with these `names`."""
    spec = replace(
        spec,
        decoder="convolutional" if spec.images and spec.objective == "default" else "dense",
        latent_dim=arguments.whole("latent_dim", chosen["latent_dim"]),
        class_probs=tuple(class_probs(chosen["class_prior"], names.tolist(), classes)),
    )
    radius = arguments.positive("smoothing", chosen["smoothing"], or_zero=True)
    if radius:
        return replace(spec, smoothing=radius, gamma=float(chosen["gamma"]))
    return spec


def batch_size(given: int | None, spec: DIVASpec, weights: Mapping[str, float]) -> int:
    """The rows in a step. By default they are half as many if the class encoder reads each image twice."""
    if given is not None:
        return arguments.whole("batch_size", given)
    if spec.images and weights.keys() & {"imagined_y", "consistent_y"}:
        return BATCH_SIZE // 2
    return BATCH_SIZE


def batch_augmentations(
    given: object, chosen: Chosen, spec: DIVASpec, weights: Mapping[str, float]
) -> Sequence[Callable[[Tensor], Tensor]]:
    """The changes that every image of a batch gets, where the argument `augment` was `given`."""
    if given is None and chosen["augment"] is True and "imagined_y" in weights:
        return ()  # shifts would fill z_x with position, so only rows in imagined domains get them
    changes = augmentations(chosen["augment"])
    return changes if spec.images else ()


def validation(
    network: Network, data: LabelledRows, held_out: np.ndarray, chosen: Chosen
) -> Callable[[], float] | None:
    """The score that training follows: the held-out accuracy, or else that of the paper's rule for MNIST."""
    if held_out.any():
        return partial(_accuracy, network, data.at(np.flatnonzero(held_out)))
    if chosen.get("stops_on_training_rows"):
        return partial(_log_likelihood, network, data.at(np.flatnonzero(data.y >= 0)))
    return None


def with_stopping_rule(chosen: Chosen, given: Chosen) -> Chosen:
    """With `stall_epochs`, stop once the training likelihood stalls, unless the user said when to stop."""
    told = given["max_steps"] is not None or given["patience"] is not None or chosen["validation_fraction"]
    if told or not chosen.get("stall_epochs"):
        return chosen
    rule = {"patience": chosen["stall_epochs"], "validate_every": chosen["warmup_stair"]}
    return {**chosen, **rule, "stops_on_training_rows": True}


def _accuracy(network: Network, data: LabelledRows) -> float:
    return float(np.mean(_logits(network, data).argmax(1) == data.y[data.positions]))


def _log_likelihood(network: Network, data: LabelledRows) -> float:
    logits = _logits(network, data)
    return float(logits[np.arange(len(logits)), data.y[data.positions]].clip(-69).mean())


def _logits(network: Network, data: LabelledRows) -> np.ndarray:
    return torch.cat([network(x)[0] for _, x in chunks(data.rows, data.positions)]).numpy()
