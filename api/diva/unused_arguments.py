"""Warnings and errors about arguments of a DIVA that cannot affect its fit on the data at hand."""

from collections.abc import Mapping

import numpy as np

from unbraid.data.errors import Argument, InputError, warn
from unbraid.models.priors import CategoricalPrior

_ALL_LABELLED = "every row has a label"
_NO_IMAGINED = "no domain is imagined, which takes two domains and a weight on 'imagined_y'"


def refuse_arguments_for_classes(given: Mapping) -> None:
    """Refuse the arguments that a fit without labels cannot follow."""
    asked = [name for name in ("smoothing", "validation_fraction", "patience") if given[name]]
    if _sets_class_prior(given):
        asked.append("class_prior")
    for name in asked:
        raise InputError(Argument(name), "needs labels, and this fit has none. Leave it out.")


def warn_of_unused_arguments(given: Mapping, weights: Mapping[str, float], classes: np.ndarray) -> None:
    """Warn of each part, prior or weight that the user gave and that training will never read.

    Args:
        given: The estimator's arguments.
        weights: The loss weights of this fit, which lack the terms that are off or have no rows.
        classes: The training rows' classes, which are -1 where unknown.
    """
    asked = {f"parts[{name!r}]" for name in given["parts"] or ()}
    asked |= {f"site_weights[{name!r}]" for name, weight in (given["site_weights"] or {}).items() if weight}
    if _sets_class_prior(given):
        asked.add("class_prior")

    reasons: dict[str, str] = {}
    if (classes >= 0).all():
        only_draws = f"{_ALL_LABELLED}. Only sample, score_samples and evidence read it"
        reasons["class_prior"] = only_draws
        if type((given["parts"] or {}).get("prior_class")) is CategoricalPrior:  # any other may learn
            reasons["parts['prior_class']"] = only_draws
        reasons |= dict.fromkeys(["parts['disturbance']", "site_weights['consistent_y']"], _ALL_LABELLED)
    elif "consistent_y" not in weights:
        reasons["parts['disturbance']"] = "'consistent_y' has no weight"
    if "imagined_y" not in weights:
        reasons |= dict.fromkeys(["parts['population']", "site_weights['imagined_y']"], _NO_IMAGINED)
        if "consistent_y" not in weights:
            reasons["parts['nudge']"] = _NO_IMAGINED
    if not weights["alpha_d"]:
        reasons["parts['classifier_d']"] = "alpha_d is 0"

    for name in sorted(asked & reasons.keys()):
        warn(f"{name} cannot affect the fit or its predictions, because {reasons[name]}.")


def _sets_class_prior(given: Mapping) -> bool:
    return not (isinstance(given["class_prior"], str) and given["class_prior"] == "labelled")
