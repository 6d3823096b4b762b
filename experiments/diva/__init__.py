"""The experiments of the DIVA paper."""

from unbraid.experiments.diva import defaults, latents, malaria, rotated_mnist, tuning, unlabelled

EXPERIMENTS = tuple(
    part.EXPERIMENT for part in (defaults, rotated_mnist, unlabelled, malaria, latents, tuning)
)
