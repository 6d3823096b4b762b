"""Generative stories, priors and likelihoods."""

from unbraid.models.base import Model
from unbraid.models.diva.model import DIVAModel
from unbraid.models.diva.population import DomainPopulation
from unbraid.models.diva.site import ImageSiteModel, MixModel, SiteModel
from unbraid.models.likelihoods.counts import CountLikelihood
from unbraid.models.likelihoods.default import GaussianPixels, PixelLikelihood, TableLikelihood
from unbraid.models.likelihoods.paper import (
    CategoricalImage,
    LogisticMixtureImage,
)
from unbraid.models.priors import (
    BetaPrior,
    CategoricalPrior,
    ConditionalPrior,
    CrowdPrior,
    LearnedPrior,
    NormalPrior,
)
from unbraid.models.rovae.choice_trust import ChoiceTrust
from unbraid.models.rovae.model import DomainROVAEModel, ROVAEModel
from unbraid.models.rovae.orders import GradedOrder, NoisyOrder
from unbraid.models.rovae.parameters import ParameterPrior
from unbraid.models.rovae.scores import ScoreModel
from unbraid.models.rovae.trust import CrowdTrust, FullTrust, GaussianTrust, MixtureTrust, PairTrust
from unbraid.models.rovae.trust_component import Trust

__all__ = [
    "BetaPrior",
    "CategoricalImage",
    "CategoricalPrior",
    "ChoiceTrust",
    "ConditionalPrior",
    "CountLikelihood",
    "CrowdPrior",
    "CrowdTrust",
    "DIVAModel",
    "DomainPopulation",
    "DomainROVAEModel",
    "FullTrust",
    "GaussianPixels",
    "GaussianTrust",
    "GradedOrder",
    "ImageSiteModel",
    "LearnedPrior",
    "LogisticMixtureImage",
    "MixModel",
    "MixtureTrust",
    "Model",
    "NoisyOrder",
    "NormalPrior",
    "PairTrust",
    "ParameterPrior",
    "PixelLikelihood",
    "ROVAEModel",
    "ScoreModel",
    "SiteModel",
    "TableLikelihood",
    "Trust",
]
