"""The weights of DIVA's loss terms, from the arguments and the data."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from unbraid.base import arguments
from unbraid.data.errors import Argument, InputError
from unbraid.diva.settings import Chosen
from unbraid.diva.spec import DIVASpec
from unbraid.inference.svi.schedules import warm_up
from unbraid.models.diva.keywords import LATENTS, TERMS


def loss_weights(
    spec: DIVASpec, chosen: Chosen, given: Chosen, classes: np.ndarray, off: Collection[str]
) -> dict[str, float]:
    """The weights of Eq. 1 and 2, and of the terms that the default objective adds.

    Args:
        chosen, given: The estimator's arguments, with and without their defaults.
        classes: The training rows' classes, which are -1 where unknown.
        off: The added terms that are off, unless `site_weights` names them.
    """
    by_eq_5 = arguments.positive("gamma", chosen["gamma"]) * (len(classes) / int((classes >= 0).sum()))
    alpha_y = by_eq_5 if given["alpha_y"] is None else given["alpha_y"]
    weights = {
        "alpha_d": arguments.positive("alpha_d", chosen["alpha_d"], or_zero=True),
        "alpha_y": arguments.positive("alpha_y", alpha_y, or_zero=True),
        "beta": arguments.positive("beta", chosen["beta"]),
    }
    if spec.objective == "paper":
        if given["site_weights"]:
            raise InputError(Argument("site_weights"), "needs", Argument("objective", "default"))
        return weights
    factors = _factors(spec, given["site_weights"], given["beta"] is not None, off)
    imagines = spec.n_domains > 1 or given["likelihood"] == "counts"  # other depths, even in one domain
    return weights | _added(factors, weights["alpha_y"], classes, imagines)


def weights_at(step: int, weights: dict[str, float], chosen: Chosen) -> dict[str, float]:
    """The `weights` in one step of training, while `beta` warms up."""
    steps = arguments.whole("warmup_steps", chosen.get("warmup_steps", chosen["max_steps"] // 5), least=0)
    return weights | {"beta": weights["beta"] * warm_up(step, steps, chosen.get("warmup_stair", 1))}


def _factors(spec: DIVASpec, given: object, own_beta: bool, off: Collection[str]) -> dict[str, float]:
    """`site_weights` with its defaults. A user's own `beta` weighs each KL term that is not `given`."""
    if not isinstance(given, Mapping | None):
        raise InputError(Argument("site_weights", given), "cannot be used. Give a dict, such as {'z_x': 2}.")
    chosen = {"imagined_y": 1.0, "consistent_y": 1.0}
    if not spec.images:
        chosen["weights_y"] = 1.0
    if spec.images and not own_beta:
        chosen |= {"z_y": 32.0} if spec.pixels == "gaussian" else dict.fromkeys(LATENTS, 4.0)
    chosen |= dict.fromkeys(off, 0.0)
    for name, weight in (given or {}).items():
        arguments.one_of("site_weights", name, (*TERMS, *LATENTS))
        chosen[name] = arguments.positive(f"site_weights[{name!r}]", weight, or_zero=name in TERMS)
    return chosen


def _added(
    factors: Mapping[str, float], alpha_y: float, classes: np.ndarray, imagines: bool
) -> dict[str, float]:
    """The added terms' weights. One that is off or has no rows is left out."""
    labelled, unlabelled = int((classes >= 0).sum()), int((classes < 0).sum())
    imagined = alpha_y * imagines
    # The prior counts once, however many rows there are. It is eased for very few rows and for many classes,
    # where it would otherwise pull every weight to zero.
    precision = 6 * math.sqrt(2 / (classes.max() + 1)) * labelled / (labelled + 100)
    units = {
        "imagined_y": imagined,
        # Together, the unlabelled rows count for no more than the labelled ones.
        "consistent_y": alpha_y * min(labelled / unlabelled, 1) if unlabelled else 0.0,
        "weights_y": precision * (alpha_y + factors["imagined_y"] * imagined) / len(classes),
    }
    return {name: total for name, weight in factors.items() if (total := weight * units.get(name, 1.0))}
