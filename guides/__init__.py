"""Amortized guides and classifier heads."""

from unbraid.guides.additions import Disturbance
from unbraid.guides.base import Guide
from unbraid.guides.diva import DIVAGuide
from unbraid.guides.heads import Classifier, Encoder, GaussianHead, auxiliary_loss
from unbraid.guides.nudges import ColumnNoise, Thinning
from unbraid.guides.rovae import DomainROVAEGuide, FeaturelessGuide, ROVAEGuide
from unbraid.guides.scores import ScoreGuide
from unbraid.guides.smoothing import SmoothedDIVAGuide
from unbraid.guides.trust import GaussianTrustPosterior, NoTrustPosterior, ReliabilityPosterior

__all__ = [
    "Classifier",
    "ColumnNoise",
    "DIVAGuide",
    "Disturbance",
    "DomainROVAEGuide",
    "Encoder",
    "FeaturelessGuide",
    "GaussianHead",
    "GaussianTrustPosterior",
    "Guide",
    "NoTrustPosterior",
    "ROVAEGuide",
    "ReliabilityPosterior",
    "ScoreGuide",
    "SmoothedDIVAGuide",
    "Thinning",
    "auxiliary_loss",
]
