"""The weights of DIVA's loss terms, from the arguments and the data."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from unbraid.base import arguments
from unbraid.data.errors import Argument, InputError
from unbraid.diva.spec import DIVASpec
from unbraid.models.diva.keywords import LATENTS, TERMS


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
    spec: DIVASpec,
    given: Mapping[str, float] | None,
    alpha_y: float,
    own_beta: bool,
    classes: np.ndarray,
    off: Collection[str] = (),
    counts: bool = False,
) -> dict[str, float]:
    """The keywords that add the default objective's terms. One that is off or has no rows is left out.

    A `beta` of the user's own is the weight of every KL term that `given` does not name. The terms in
    `off` are off unless `given` names them. With `counts`, even one domain lets other depths be imagined.
    """
    if spec.objective == "paper":
        if given:
            raise InputError(Argument("site_weights"), "needs", Argument("objective", "default"))
        return {}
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
    labelled, unlabelled = int((classes >= 0).sum()), int((classes < 0).sum())
    imagined = alpha_y * (spec.n_domains > 1 or counts)
    # The prior counts once, however many rows there are. It is eased for very few rows and for many classes,
    # where it would otherwise pull every weight to zero.
    precision = 6 * math.sqrt(2 / (classes.max() + 1)) * labelled / (labelled + 100)
    units = {
        "imagined_y": imagined,
        # Together, the unlabelled rows count for no more than the labelled ones.
        "consistent_y": alpha_y * min(labelled / unlabelled, 1) if unlabelled else 0.0,
        "weights_y": precision * (alpha_y + chosen["imagined_y"] * imagined) / len(classes),
    }
    return {name: total for name, weight in chosen.items() if (total := weight * units.get(name, 1.0))}
