"""The papers' data sets and a few more, read from `UNBRAID_DATA` or downloaded to the cache."""

from unbraid.data.benchmarks.cells import MALARIA_PATIENTS, malaria
from unbraid.data.benchmarks.crowds import Reviews, knees, llmfao, reviews
from unbraid.data.benchmarks.digits import digit_angles, rotated_digits, rotated_mnist
from unbraid.data.benchmarks.factors import cars, chairs, utkface, yale
from unbraid.data.benchmarks.glyphs import rotated_glyphs, slanted_glyphs
from unbraid.data.benchmarks.sets import DomainSet, FactorSet
from unbraid.data.benchmarks.studies import football, ruddit, wmt13
from unbraid.data.benchmarks.tables import HEART_COLUMNS, gas_drift, heart, kang, myo
from unbraid.data.benchmarks.votes import AgePairs, ClinicalTable, GradedVotes, fgnet, pbc, readability

__all__ = [
    "HEART_COLUMNS",
    "MALARIA_PATIENTS",
    "AgePairs",
    "ClinicalTable",
    "DomainSet",
    "FactorSet",
    "GradedVotes",
    "Reviews",
    "cars",
    "chairs",
    "digit_angles",
    "fgnet",
    "football",
    "gas_drift",
    "heart",
    "kang",
    "knees",
    "llmfao",
    "malaria",
    "myo",
    "pbc",
    "readability",
    "reviews",
    "rotated_digits",
    "rotated_glyphs",
    "rotated_mnist",
    "ruddit",
    "slanted_glyphs",
    "utkface",
    "wmt13",
    "yale",
]
