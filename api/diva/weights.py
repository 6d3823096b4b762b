"""The weights of DIVA's loss terms, from the arguments and the data."""

from collections.abc import Mapping

import numpy as np

from unbraid.base import arguments
from unbraid.data.errors import Argument, InputError
from unbraid.diva.spec import DIVASpec

TERMS = ("imagined_y", "consistent_y", "weights_y", "swapped_x")
LATENTS = ("z_d", "z_x", "z_y")


def paper_weights(
    gamma: float, alpha_y: float | None, alpha_d: float, beta: float, classes: np.ndarray
) -> dict[str, float]:
    """The weights of Eq. 1 and 2, for training rows of these `classes`, which are -1 where unlabelled."""
    by_eq_5 = arguments.positive("gamma", gamma) * (len(classes) / int((classes >= 0).sum()))
    return {
        "alpha_d": arguments.positive("alpha_d", alpha_d, or_zero=True),
        "alpha_y": arguments.positive("alpha_y", by_eq_5 if alpha_y is None else alpha_y, or_zero=True),
        "beta": arguments.positive("beta", beta),
    }


def site_weights(
    spec: DIVASpec, given: Mapping[str, float] | None, alpha_y: float, own_beta: bool, classes: np.ndarray
) -> dict[str, float]:
    """The keywords that add the default objective's terms. One that is off or idle is left out.

    A `beta` of the user's own is the weight of every KL term that `given` does not name.
    """
    if spec.objective == "paper":
        if given:
            raise InputError(Argument("site_weights"), "needs", Argument("objective", "default"))
        return {}
    if not isinstance(given, Mapping | None):
        raise InputError(Argument("site_weights", given), "cannot be used. Give a dict, such as {'z_x': 2}.")
    chosen = {"imagined_y": 1.0, "consistent_y": 1.0, "weights_y": 0.0 if spec.images else 3.0}
    chosen["swapped_x"] = float(spec.images)
    if spec.images and not own_beta:
        chosen |= {"z_d": 4.0, "z_x": 4.0, "z_y": 4.0}
    for name, weight in (given or {}).items():
        arguments.one_of("site_weights", name, (*TERMS, *LATENTS))
        chosen[name] = arguments.positive(f"site_weights[{name!r}]", weight, or_zero=name in TERMS)
    labelled, unlabelled = int((classes >= 0).sum()), int((classes < 0).sum())
    units = {
        "imagined_y": alpha_y * (spec.n_domains > 1),
        # Together, the unlabelled rows count for no more than the labelled ones.
        "consistent_y": alpha_y * min(labelled / unlabelled, 1) if unlabelled else 0.0,
        "weights_y": alpha_y / len(classes),  # a prior counts once, whatever the number of rows
    }
    return {name: total for name, weight in chosen.items() if (total := weight * units.get(name, 1.0))}
