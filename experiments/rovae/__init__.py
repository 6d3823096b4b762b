"""The experiments of the ROVAE paper, and the benchmarks of what this library adds to it."""

from unbraid.experiments.rovae.asking import SUGGESTIONS
from unbraid.experiments.rovae.calibration import CALIBRATION, HARD_FACTOR
from unbraid.experiments.rovae.clinical import CLINICAL, clinical_protocol
from unbraid.experiments.rovae.crowds import FGNET, READABILITY
from unbraid.experiments.rovae.posterior import POSTERIOR
from unbraid.experiments.rovae.robustness import NOISE, PRIOR, TUNING
from unbraid.experiments.rovae.scanners import SCANNERS

__all__ = ["EXPERIMENTS", "clinical_protocol"]

EXPERIMENTS = (
    NOISE,
    PRIOR,
    CLINICAL,
    CALIBRATION,
    HARD_FACTOR,
    READABILITY,
    FGNET,
    POSTERIOR,
    SUGGESTIONS,
    SCANNERS,
    TUNING,
)
