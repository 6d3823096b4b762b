"""Generative stories, priors and likelihoods."""

from unbraid.models.answers import ChoiceTrust, GradedTrust, Ranking
from unbraid.models.base import Model
from unbraid.models.counts import CountLikelihood, CountRow
from unbraid.models.diva import DIVAModel
from unbraid.models.joint import JointModel
from unbraid.models.likelihoods import GreyBernoulli, PixelLikelihood, TableLikelihood, TableRow
from unbraid.models.orders import GradedOrder, NoisyOrder
from unbraid.models.paper_likelihoods import (
    CategoricalImage,
    CategoricalLikelihood,
    LogisticMixtureImage,
    LogisticMixtureLikelihood,
)
from unbraid.models.parameters import ParameterPrior
from unbraid.models.population import DomainPopulation, ImagePopulation, TablePopulation
from unbraid.models.priors import (
    BetaPrior,
    CategoricalPrior,
    ConditionalPrior,
    CrowdPrior,
    LearnedPrior,
    NormalPrior,
    SpreadPrior,
)
from unbraid.models.rovae import DomainROVAEModel, FeaturelessModel, ROVAEModel
from unbraid.models.scores import ScoreModel, ScorePrior
from unbraid.models.site import ImageSiteModel, SiteModel
from unbraid.models.trust import FullTrust, GaussianTrust, HabitTrust, MixtureTrust
from unbraid.models.trust_base import Trust

__all__ = [
    "BetaPrior",
    "CategoricalImage",
    "CategoricalLikelihood",
    "CategoricalPrior",
    "ChoiceTrust",
    "ConditionalPrior",
    "CountLikelihood",
    "CountRow",
    "CrowdPrior",
    "DIVAModel",
    "DomainPopulation",
    "DomainROVAEModel",
    "FeaturelessModel",
    "FullTrust",
    "GaussianTrust",
    "GradedOrder",
    "GradedTrust",
    "GreyBernoulli",
    "HabitTrust",
    "ImagePopulation",
    "ImageSiteModel",
    "JointModel",
    "LearnedPrior",
    "LogisticMixtureImage",
    "LogisticMixtureLikelihood",
    "MixtureTrust",
    "Model",
    "NoisyOrder",
    "NormalPrior",
    "ParameterPrior",
    "PixelLikelihood",
    "ROVAEModel",
    "Ranking",
    "ScoreModel",
    "ScorePrior",
    "SiteModel",
    "SpreadPrior",
    "TableLikelihood",
    "TablePopulation",
    "TableRow",
    "Trust",
]
