"""One way to write down each fit, so that experiments which need the same fit share it."""

from collections.abc import Callable

from unbraid.experiments.diva import fits, tuning
from unbraid.experiments.diva.methods import SMOOTHED, architecture_for, library_defaults
from unbraid.experiments.diva.splits import CASES
from unbraid.experiments.protocol import Measures, Run

# For the time estimate: each set's image shape and training rows, and roughly what a step takes on one
# CPU core with a decoder and without.
_SIZES = {"mnist": ((1, 28, 28), 5000), "malaria": ((3, 64, 64), 5300)}
_STEP_SECONDS = {
    ("mnist", "quick"): (0.12, 0.08),
    ("mnist", "paper"): (4.0, 0.2),
    ("malaria", "quick"): (0.35, 0.2),
    ("malaria", "paper"): (6.0, 0.8),
}


def mnist(
    method: str, held_out: int, budget: str, seed: int, case: str = "labelled", augment: bool = True
) -> Run:
    """A fit on rotated MNIST. The paper's budget never augments, since the paper does not."""
    augment = augment and budget == "quick"
    return _run(fits.mnist, "mnist", method, case, budget, held_out=held_out, augment=augment, seed=seed)


def malaria(method: str, held_out: str, budget: str, seed: int, case: str = "labelled") -> Run:
    return _run(fits.malaria, "malaria", method, case, budget, held_out=held_out, seed=seed)


def mnist_picture(picture: str, budget: str, seed: int) -> Run:
    settings = {"picture": picture, "held_out": fits.PICTURED_ANGLE, "budget": budget, "seed": seed}
    return Run(fits.mnist_picture, settings, *_cost("mnist", "DIVA", "labelled", budget))


def _run(
    function: Callable[..., Measures], data: str, method: str, case: str, budget: str, **rest: object
) -> Run:
    settings = {"method": method, "case": case, "budget": budget} | rest | tuning.chosen(method, case, budget)
    return Run(function, settings, *_cost(data, method, case, budget))


def _cost(data: str, method: str, case: str, budget: str) -> tuple[int, float]:
    shape, rows = _SIZES[data]
    defaults = library_defaults(
        architecture_for(data, budget), shape, rows * (1 + CASES[case].unlabelled_parts)
    )
    seconds = _STEP_SECONDS[data, budget][method.removeprefix(SMOOTHED) not in ("DIVA", "single-latent")]
    penalty = 2 * _STEP_SECONDS[data, budget][1] * method.startswith(SMOOTHED)
    return defaults["max_steps"], seconds + penalty
