"""Generative stories, priors and likelihoods."""

from unbraid.models.base import Model
from unbraid.models.counts import CountLikelihood, CountRow
from unbraid.models.diva import DIVAModel
from unbraid.models.likelihoods import GreyBernoulli, PixelLikelihood, TableLikelihood, TableRow
from unbraid.models.paper_likelihoods import (
    CategoricalImage,
    CategoricalLikelihood,
    LogisticMixtureImage,
    LogisticMixtureLikelihood,
)
from unbraid.models.population import DomainPopulation, ImagePopulation, TablePopulation
from unbraid.models.priors import BetaPrior, CategoricalPrior, ConditionalPrior, NormalPrior
from unbraid.models.rovae import DomainROVAEModel, FeaturelessModel, ROVAEModel
from unbraid.models.scores import ScoreModel, ScorePrior
from unbraid.models.site import ImageSiteModel, SiteModel
from unbraid.models.trust import FullTrust, GaussianTrust, HabitTrust, MixtureTrust, NoisyOrder
from unbraid.models.trust_base import Trust

__all__ = [
    "BetaPrior",
    "CategoricalImage",
    "CategoricalLikelihood",
    "CategoricalPrior",
    "ConditionalPrior",
    "CountLikelihood",
    "CountRow",
    "DIVAModel",
    "DomainPopulation",
    "DomainROVAEModel",
    "FeaturelessModel",
    "FullTrust",
    "GaussianTrust",
    "GreyBernoulli",
    "HabitTrust",
    "ImagePopulation",
    "ImageSiteModel",
    "LogisticMixtureImage",
    "LogisticMixtureLikelihood",
    "MixtureTrust",
    "Model",
    "NoisyOrder",
    "NormalPrior",
    "PixelLikelihood",
    "ROVAEModel",
    "ScoreModel",
    "ScorePrior",
    "SiteModel",
    "TableLikelihood",
    "TablePopulation",
    "TableRow",
    "Trust",
]
