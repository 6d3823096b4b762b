"""What a fit of DIVA settles from its arguments, and which arguments cannot affect it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from unbraid.base import arguments
from unbraid.data.augment import augmentations
from unbraid.data.errors import Argument, InputError, warn
from unbraid.data.preprocessing import Preprocessor
from unbraid.diva.architectures import ARCHITECTURES
from unbraid.diva.spec import DIVASpec
from unbraid.models.priors import CategoricalPrior

BATCH_SIZE = 100
_DEFAULTS = {"beta": 1.0, "class_prior": "labelled", "smoothing": 0.0, "validation_fraction": 0.0}
_LEAST_RECTIFIED = 8  # with fewer coordinates, whole classes fall where a ReLU is flat, and merge there

#: The arguments by name, with a default in place of each that was left at None.
Chosen = Mapping[str, Any]


def choose(
    given: Chosen, x: Preprocessor, n_rows: int, n_domains: int, earlier: DIVASpec | None
) -> tuple[DIVASpec, Chosen]:
    """The spec but for its `class_probs`, and the settings. A warm start keeps what the `earlier` chose."""
    spec = DIVASpec(architecture=given["architecture"], n_domains=n_domains).for_x(x)
    spec = replace(spec, objective=_objective(given, earlier))
    spec = spec.for_objective(spec.objective, given["parts"])
    if earlier:
        spec = replace(spec, pixels=earlier.pixels)

    size = batch_size(given["batch_size"], spec, {})
    chosen: dict[str, Any] = _DEFAULTS | ARCHITECTURES[spec.architecture].defaults(spec, n_rows, size)
    chosen |= {name: value for name, value in given.items() if value is not None}
    arguments.fraction("validation_fraction", chosen["validation_fraction"])
    told_when_to_stop = given["max_steps"] is not None or given["patience"] is not None
    if "stall_epochs" in chosen and not told_when_to_stop and not chosen["validation_fraction"]:
        rule = {"patience": chosen["stall_epochs"], "validate_every": chosen["warmup_stair"]}
        chosen |= rule | {"stops_on_training_rows": True}

    dim = arguments.whole("latent_dim", chosen["latent_dim"])
    rectified = earlier.rectified if earlier else spec.objective == "paper" or dim >= _LEAST_RECTIFIED
    spec = replace(spec, latent_dim=dim, rectified=rectified)
    if radius := arguments.positive("smoothing", chosen["smoothing"], or_zero=True):
        spec = replace(spec, smoothing=radius, gamma=arguments.positive("gamma", chosen["gamma"]))
    return spec, chosen


def _objective(given: Chosen, earlier: DIVASpec | None) -> str:
    if given["objective"] is not None:
        return arguments.one_of("objective", given["objective"], ("default", "paper"))
    if earlier:
        return earlier.objective
    return "default" if given["architecture"] == "compact" else "paper"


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


def refuse_arguments_for_classes(given: Chosen) -> None:
    """Refuse the arguments that a fit without labels cannot follow."""
    for name in ("smoothing", "validation_fraction", "patience", "class_prior"):
        if name in _asked(given):
            raise InputError(Argument(name), "needs labels, and this fit has none. Leave it out.")


def warn_of_unused_arguments(given: Chosen, weights: Mapping[str, float], classes: np.ndarray) -> None:
    """Warn of what training will never read, with these loss `weights` and rows of these `classes`."""
    all_labelled = "every row has a label"
    only_draws = f"{all_labelled}. Only sample, score_samples and evidence read it"
    none_imagined = "no domain is imagined, which takes two domains and a weight on 'imagined_y'"
    reasons: dict[str, str] = {}
    if (classes >= 0).all():
        reasons["class_prior"] = only_draws
        if type((given["parts"] or {}).get("prior_class")) is CategoricalPrior:  # any other may learn
            reasons["parts['prior_class']"] = only_draws
        reasons["parts['disturbance']"] = reasons["site_weights['consistent_y']"] = all_labelled
    elif "consistent_y" not in weights:
        reasons["parts['disturbance']"] = "'consistent_y' has no weight"
    if "imagined_y" not in weights:
        reasons["parts['population']"] = reasons["site_weights['imagined_y']"] = none_imagined
        if "consistent_y" not in weights:
            reasons["parts['nudge']"] = none_imagined
    if not weights["alpha_d"]:
        reasons["parts['classifier_d']"] = "alpha_d is 0"

    asked = _asked(given) | {f"parts[{name!r}]" for name in given["parts"] or ()}
    asked |= {f"site_weights[{name!r}]" for name, weight in (given["site_weights"] or {}).items() if weight}
    for name in sorted(asked & reasons.keys()):
        warn(f"{name} cannot affect the fit or its predictions, because {reasons[name]}.")


def _asked(given: Chosen) -> set[str]:
    """The arguments about classes that the user has set."""
    asked = {name for name in ("smoothing", "validation_fraction", "patience") if given[name]}
    if not (isinstance(given["class_prior"], str) and given["class_prior"] == "labelled"):
        asked.add("class_prior")
    return asked
