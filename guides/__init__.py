"""Amortized guides and classifier heads."""

from unbraid.guides.additions import Disturbance
from unbraid.guides.base import Guide
from unbraid.guides.diva import DIVAGuide
from unbraid.guides.heads import Classifier, Encoder, GaussianHead, auxiliary_loss
from unbraid.guides.nudges import ColumnNoise, Thinning
from unbraid.guides.rovae import DomainROVAEGuide, ROVAEGuide
from unbraid.guides.smoothing import SmoothedDIVAGuide

__all__ = [
    "Classifier",
    "ColumnNoise",
    "DIVAGuide",
    "Disturbance",
    "DomainROVAEGuide",
    "Encoder",
    "GaussianHead",
    "Guide",
    "ROVAEGuide",
    "SmoothedDIVAGuide",
    "Thinning",
    "auxiliary_loss",
]
