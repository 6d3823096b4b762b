"""How well the models draw, beside PCA and a plain VAE."""

from unbraid.experiments.drawings.protocol import EXPERIMENT

__all__ = ["EXPERIMENT"]
