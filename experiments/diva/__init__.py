"""The experiments of the DIVA paper."""

from unbraid.experiments.diva import defaults, latents, malaria, rotated_mnist, tuning, unlabelled

EXPERIMENTS = (
    rotated_mnist.EXPERIMENT,
    unlabelled.EXPERIMENT,
    malaria.EXPERIMENT,
    latents.EXPERIMENT,
    defaults.EXPERIMENT,
    tuning.EXPERIMENT,
)
