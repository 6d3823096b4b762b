"""The papers' data sets and a few more, read from `UNBRAID_DATA` or downloaded to the cache."""

# ruff: noqa: F401
from unbraid.data.benchmarks.digits import digit_angles, rotated_digits, rotated_mnist
from unbraid.data.benchmarks.glyphs import rotated_glyphs, slanted_glyphs
from unbraid.data.benchmarks.images import MALARIA_PATIENTS, cars, chairs, knees, malaria, utkface, yale
from unbraid.data.benchmarks.sets import AgePairs, ClinicalTable, DomainSet, FactorSet, GradedVotes, Reviews
from unbraid.data.benchmarks.tables import HEART_COLUMNS, gas_drift, heart, kang, myo, pbc
from unbraid.data.benchmarks.votes import fgnet, football, llmfao, readability, reviews, ruddit, wmt13
