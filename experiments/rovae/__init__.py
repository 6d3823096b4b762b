"""The experiments of the ROVAE paper, and the benchmarks of what this library adds to it."""

from unbraid.experiments.rovae.calibration import CALIBRATION, HARD_FACTOR, TABLE
from unbraid.experiments.rovae.clinical import CLINICAL, clinical_protocol
from unbraid.experiments.rovae.crowds import LLMFAO, READABILITY, REVIEWS
from unbraid.experiments.rovae.grid import GRID
from unbraid.experiments.rovae.knees import KNEES
from unbraid.experiments.rovae.many_votes import MANY_VOTES
from unbraid.experiments.rovae.numpyro_speed import NUMPYRO
from unbraid.experiments.rovae.posterior import POSTERIOR
from unbraid.experiments.rovae.robustness import NOISE, PRIOR, TUNING
from unbraid.experiments.rovae.scanners import SCANNERS
from unbraid.experiments.rovae.simulated_studies import ANSWERS, STOPPING
from unbraid.experiments.rovae.stories import SPEED, STORIES
from unbraid.experiments.rovae.studies import FOOTBALL, RUDDIT, WMT13
from unbraid.experiments.rovae.workers import WORKERS

__all__ = ["EXPERIMENTS", "clinical_protocol"]

EXPERIMENTS = (
    HARD_FACTOR,
    CALIBRATION,
    TABLE,
    REVIEWS,
    READABILITY,
    LLMFAO,
    POSTERIOR,
    WORKERS,
    GRID,
    STORIES,
    SPEED,
    NUMPYRO,
    MANY_VOTES,
    SCANNERS,
    FOOTBALL,
    WMT13,
    RUDDIT,
    ANSWERS,
    STOPPING,
    NOISE,
    PRIOR,
    KNEES,
    CLINICAL,
    TUNING,
)
