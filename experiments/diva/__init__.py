"""The experiments of the DIVA paper."""

from unbraid.experiments.diva import (
    defaults,
    latents,
    malaria,
    rotated_mnist,
    site_checks,
    sites,
    tuning,
    unlabelled,
)

EXPERIMENTS = tuple(
    part.EXPERIMENT
    for part in (defaults, sites, site_checks, rotated_mnist, unlabelled, malaria, latents, tuning)
)
