"""Fitting any of the compared methods under the same conditions."""

from collections.abc import Sequence

from unbraid.data.benchmarks import DomainSet
from unbraid.diva.architectures import ARCHITECTURES
from unbraid.diva.estimator import DIVA
from unbraid.diva.settings import BATCH_SIZE
from unbraid.diva.spec import DIVASpec
from unbraid.experiments.diva import baselines
from unbraid.experiments.diva.rivals import RIVALS
from unbraid.experiments.protocol import Bench, Measures

PAPER_EPSILON = 0.001  # DA's weight in the paper's Section 5.2.3; it is 0.01 with an unlabelled domain
SMOOTHED = "smoothed "  # before the name of a method whose arguments include `smoothing`


def architecture_for(data: str, budget: str) -> str:
    return f"paper-{data}" if budget == "paper" else "compact"


def library_defaults(architecture: str, shape: Sequence[int], rows: int) -> dict:
    """The settings that DIVA would choose for `rows` images of this shape."""
    return ARCHITECTURES[architecture].defaults(DIVASpec(shape=tuple(shape)), rows, BATCH_SIZE)


def fit(
    bench: Bench,
    method: str,
    architecture: str,
    training: DomainSet,
    seed: int,
    *,
    gamma_factor: float = 1.0,
    rate_factor: float = 1.0,
    epsilon: float = PAPER_EPSILON,
    **arguments: object,
) -> DIVA:
    """Fit "DIVA", "plain", "DA", "single-latent" or a rival, with the paper's objective.

    The factors multiply the library's defaults, so one choice serves images of any size. `arguments`
    go to the estimator. Fits of the paper's networks resume from the bench's checkpoint.
    """
    method = method.removeprefix(SMOOTHED)
    defaults = library_defaults(architecture, training.x.shape[1:], len(training))
    weights = {"gamma": gamma_factor * defaults["gamma"], "alpha_d": defaults["alpha_d"]}
    single = {"model": baselines.SingleLatentModel, "guide": baselines.SingleLatentGuide}
    estimator, own = {
        "DIVA": (DIVA, weights),
        "single-latent": (DIVA, weights | single | {"latent_dim": 3 * defaults["latent_dim"]}),
        "plain": (baselines.PlainClassifier, {"gamma": 1.0, "alpha_d": 0.0}),
        "DA": (baselines.AdversarialClassifier, {"gamma": 1.0, "alpha_d": epsilon}),
        **{name: (kind, {}) for name, kind in RIVALS.items()},
    }[method]
    shared = {
        "architecture": architecture,
        "objective": "paper",
        # None leaves the paper's networks their rule for stopping early.
        "max_steps": None if method == "DIVA" else defaults["max_steps"],
        "learning_rate": rate_factor * defaults["learning_rate"],
    }
    if method == "plain" and "smoothing" not in arguments:
        # It keeps DIVA's steps, but unlabelled rows must not reach its BatchNorm.
        training = training.take(training.y >= 0)
    checkpoint = None if architecture == "compact" else bench.checkpoint
    return estimator(**bench.estimator_arguments(seed, **shared | own | arguments)).fit(
        training.x, training.y, training.d, checkpoint=checkpoint, checkpoint_every=250
    )


def training_record(fitted: DIVA) -> Measures:
    loss = fitted.history_["loss"]
    return {"steps": len(loss), "first_loss": float(loss.iloc[0]), "last_loss": float(loss.iloc[-1])}
