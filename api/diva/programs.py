"""Building DIVA's model and guide from a spec, with the parts that the default objective adds."""

import copy
from functools import partial

from torch import nn

from unbraid.base.architectures import program
from unbraid.data.augment import Shift
from unbraid.data.errors import InputError
from unbraid.diva.paper_architectures import PAPER_MALARIA, PAPER_MNIST
from unbraid.diva.spec import COMPACT, DIVASpec
from unbraid.guides import ColumnNoise, Disturbance, DIVAGuide, SmoothedDIVAGuide, Thinning
from unbraid.models import ConditionalPrior, DIVAModel, DomainPopulation
from unbraid.models.likelihoods.raw_values import Units

ARCHITECTURES = {"compact": COMPACT, "paper-mnist": PAPER_MNIST, "paper-malaria": PAPER_MALARIA}


def build_diva(
    spec: DIVASpec,
    own_model: type[DIVAModel] | None,
    own_guide: type[DIVAGuide] | None,
    shift: bool,
    count_units: Units | None,
) -> tuple[nn.Module, nn.Module]:
    """The model and the guide, of the user's own classes where there are any.

    Args:
        shift: Whether images are shifted in imagined domains.
        count_units: For a table of counts, the way between its counts and `x`.
    """
    smoothed = spec.smoothing is not None
    if isinstance(own_guide, type) and issubclass(own_guide, SmoothedDIVAGuide) != smoothed:
        raise InputError("With smoothing above 0, and only then, give a subclass of SmoothedDIVAGuide.")
    make_guide = program("guide", own_guide, SmoothedDIVAGuide if smoothed else DIVAGuide)
    if smoothed:
        make_guide = partial(make_guide, radius=spec.smoothing, weight=spec.gamma)
    make_model = program("model", own_model, DIVAModel)
    model, guide = ARCHITECTURES[spec.architecture].build(spec, make_model, make_guide)
    for name, built, stock in (("model", model, DIVAModel), ("guide", guide, DIVAGuide)):
        if not isinstance(built, stock):
            raise InputError(f"{name} is a {type(built).__name__}. Give a subclass of {stock.__name__}.")
    if spec.objective == "default":
        for module in model.modules():  # a prior that trails its encoder leaves a gap, which a swap keeps
            if isinstance(module, ConditionalPrior):
                vars(module.network).setdefault("learning_rate_factor", 10.0)
        population = DomainPopulation.of(spec.shape, spec.n_domains, len(spec.class_probs))
        added: dict[str, object] = {"population": population, "disturbance": Disturbance()}
        added["nudge"] = _nudge(spec, shift, count_units)
        for name, part in added.items():
            if getattr(guide, name) is None:  # a subclass's own stays
                setattr(guide, name, part)
    return model, guide


def _nudge(spec: DIVASpec, shift: bool, count_units: Units | None) -> object:
    """The change that a row gets in an imagined domain, beside that domain's effect."""
    if spec.images:
        return Shift() if shift else None
    if count_units:
        return Thinning(copy.deepcopy(count_units))
    return ColumnNoise(spec.shape[0])
