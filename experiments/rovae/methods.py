"""The methods under comparison, each with the one weight that is tuned for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import nn

from unbraid.analysis.metrics import mutual_information
from unbraid.base.types import ItemsLike
from unbraid.data.items import as_items
from unbraid.data.preprocessing import Preprocessor
from unbraid.experiments.protocol import Bench
from unbraid.experiments.rovae import baselines
from unbraid.rovae.estimator import ROVAE
from unbraid.rovae.spec import ROVAESpec, rovae_defaults
from unbraid.saving.storage import Json


@dataclass(frozen=True)
class Method:
    """`arguments(weight, n)` gives `ROVAE`'s arguments for `n` items, with `alpha` in units of its default.

    `grid` holds the weights to try, and starts with the one to use untuned.
    """

    arguments: Callable[[float, int], dict[str, Json]]
    grid: tuple[float, ...]
    uses_votes: bool = True


def _with_trust(trust: str, grid: tuple[float, ...], **fixed: Json) -> Method:
    return Method(lambda weight, n: {"trust": trust, "alpha": weight, **fixed}, grid)


def _penalised(penalty: Callable[[int], nn.Module], grid: tuple[float, ...]) -> Method:
    def arguments(weight: float, n: int) -> dict[str, Json]:
        return _UNSUPERVISED | {
            "guide": partial(baselines.PenalisedGuide, penalty=partial(penalty, n), weight=weight)
        }

    return Method(arguments, grid, uses_votes=False)


_UNSUPERVISED: dict[str, Json] = {
    "trust": "none",
    "objective": "paper",
    "model": baselines.UnsupervisedModel,
    "beta": 1.0,
}
_RANKER: dict[str, Json] = {
    "trust": "none",
    "objective": "paper",
    "model": baselines.RankerModel,
    "guide": baselines.RankerGuide,
}

METHODS = {
    "ROVAE": _with_trust("gaussian", (1.0, 0.1, 10.0)),
    "default": _with_trust("crowd", (1.0, 0.1, 10.0)),
    "mixture": _with_trust("mixture", (1.0, 0.1, 10.0)),
    "VOVAE": _with_trust("none", (1.0, 0.1, 10.0)),
    "ranker": Method(lambda weight, n: _RANKER | {"weight_decay": weight}, (0.0, 1.0, 5.0)),
    "beta-VAE": Method(lambda weight, n: _UNSUPERVISED | {"beta": weight}, (4.0, 1.0, 16.0), False),
    "FactorVAE": _penalised(lambda n: baselines.DiscriminatorTC(), (10.0, 3.0, 30.0)),
    "beta-TCVAE": _penalised(baselines.MinibatchTC, (5.0, 1.0, 20.0)),
    "HCV": _penalised(lambda n: baselines.JointHSIC(), (1e4, 1e3, 1e5)),
    "ROVAE without the schedule": _with_trust("gaussian", (1.0,), objective="paper"),
}
SUPERVISED = ("ROVAE", "mixture", "VOVAE", "ranker")
UNSUPERVISED = ("beta-VAE", "FactorVAE", "beta-TCVAE", "HCV")


def fit(
    bench: Bench, method: str, weight: float, seed: int, X: ItemsLike, votes: np.ndarray, **arguments: Json
) -> ROVAE:
    items = as_items(X)
    arguments = METHODS[method].arguments(weight, len(items)) | arguments
    if "alpha" in arguments:
        spec = ROVAESpec().for_x(Preprocessor.fit(items))
        spec = spec.for_objective(arguments.get("objective", "default"), arguments.get("parts"))
        arguments["alpha"] *= rovae_defaults(spec)["alpha"]
    ranker = ROVAE(**bench.estimator_arguments(seed, **arguments))
    long = arguments.get("max_steps", 0) > 5000
    return ranker.fit(items, votes, checkpoint=bench.checkpoint if long else None, checkpoint_every=1000)


def scores_first(ranker: ROVAE, method: str, t: np.ndarray, *sets: ItemsLike) -> tuple[int, list[np.ndarray]]:
    """Which latent is the score, and the latents of each of `sets` with that one in the first column.

    As in the paper, an unsupervised method's score is the coordinate that tells most about `t`, the
    true factor of the first set.
    """
    latents = [ranker.transform(X) for X in sets]
    best = 0 if METHODS[method].uses_votes else int(mutual_information(latents[0], t).argmax())
    return best, [np.roll(z, -best, axis=1) for z in latents]
