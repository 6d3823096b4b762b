"""DIVA's networks with the settings that suit them: the compact ones, and the paper's (its Section 5)."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import nn

from unbraid import guides, models, networks
from unbraid.base.architectures import features, observation, program
from unbraid.base.parts import Assembled
from unbraid.data.augment import Shift
from unbraid.data.errors import Argument, InputError, naming
from unbraid.diva.spec import DIVASpec
from unbraid.models.likelihoods.paper import CategoricalLikelihood, LogisticMixtureLikelihood
from unbraid.models.likelihoods.raw_values import Units
from unbraid.networks.paper_common import prior_network
from unbraid.networks.paper_malaria import MalariaDecoder, MalariaFeatures
from unbraid.networks.paper_mnist import MNISTDecoder, MNISTFeatures

Factory = Callable[..., nn.Module]
Defaults = dict[str, float | bool | str]


@dataclass(frozen=True)
class Architecture:
    """One choice of DIVA's `architecture`.

    `defaults(spec, n_rows, batch_size)` gives the settings for arguments left at None, and refuses an `x`
    that the networks cannot take. `build(spec, model, guide)` makes instances of the two classes.
    """

    defaults: Callable[[DIVASpec, int, int], Defaults]
    build: Callable[[DIVASpec, Factory, Factory], tuple[nn.Module, nn.Module]]


def build_diva(
    spec: DIVASpec, own_model: type | None, own_guide: type | None, shift: bool, count_units: Units | None
) -> tuple[nn.Module, nn.Module]:
    """The model and the guide, of the user's own classes where there are any.

    Args:
        shift: Whether images are shifted in imagined domains.
        count_units: For a table of counts, the way between its counts and `x`.
    """
    smoothed = spec.smoothing is not None
    if isinstance(own_guide, type) and issubclass(own_guide, guides.SmoothedDIVAGuide) != smoothed:
        raise InputError("With smoothing above 0, and only then, give a subclass of SmoothedDIVAGuide.")
    make_guide = program("guide", own_guide, guides.SmoothedDIVAGuide if smoothed else guides.DIVAGuide)
    if smoothed:
        make_guide = partial(make_guide, radius=spec.smoothing, weight=spec.gamma)
    make_model = program("model", own_model, models.DIVAModel)
    model, guide = ARCHITECTURES[spec.architecture].build(spec, make_model, make_guide)
    for name, built, stock in (("model", model, models.DIVAModel), ("guide", guide, guides.DIVAGuide)):
        if not isinstance(built, stock):
            raise InputError(f"{name} is a {type(built).__name__}. Give a subclass of {stock.__name__}.")
    if spec.objective == "default":
        _add_default_parts(model, guide, spec, _nudge(spec, shift, count_units))
    return model, guide


def _add_default_parts(model: nn.Module, guide: Assembled, spec: DIVASpec, nudge: object) -> None:
    for module in model.modules():
        # A prior that trails its encoder, or is pulled towards 0, leaves a gap that a swap keeps.
        if isinstance(module, models.ConditionalPrior):
            vars(module.network).setdefault("learning_rate_factor", 10.0)
            vars(module.network).setdefault("decays", False)
    population = models.DomainPopulation.of(spec.shape, spec.n_domains, len(spec.class_probs))
    for name, part in {"population": population, "disturbance": guides.Disturbance(), "nudge": nudge}.items():
        if getattr(guide, name) is None:  # a subclass's own stays
            setattr(guide, name, part)


def _nudge(spec: DIVASpec, shift: bool, count_units: Units | None) -> object:
    """The change that a row gets in an imagined domain, beside that domain's effect."""
    if spec.images:
        return Shift() if shift else None
    if count_units:
        return guides.Thinning(copy.deepcopy(count_units))
    return guides.ColumnNoise(spec.shape[0])


def _compact_defaults(spec: DIVASpec, n_rows: int, batch_size: int) -> Defaults:
    small_table = spec.objective == "default" and not spec.images and n_rows <= 2000
    return {
        "gamma": 1.6 * spec.pull,
        "alpha_d": 0.25 * spec.pull,
        "latent_dim": 32,
        "augment": True,
        "max_steps": 500 if small_table else 1000,
        "learning_rate": 1e-2,
        "weight_decay": 0.2,
    }


def _build_compact(spec: DIVASpec, model: Factory, guide: Factory) -> tuple[nn.Module, nn.Module]:
    dim, n_domains, class_probs = spec.latent_dim, spec.n_domains, spec.class_probs
    activation = nn.ReLU if spec.rectified else nn.Identity
    return model(*observation(spec), n_domains, class_probs, dim), guide(
        encoder_d=guides.Encoder(features(spec, networks.ThumbnailFeatures), dim),
        encoder_x=guides.Encoder(features(spec, networks.ThumbnailFeatures), dim),
        encoder_y=guides.Encoder(features(spec, networks.PatternFeatures), dim),
        classifier_d=guides.Classifier(dim, n_domains, activation()),
        classifier_y=guides.Classifier(dim, len(class_probs), activation()),
    )


def _require_shape(name: str, spec: DIVASpec, channels: int, side: int) -> None:
    shape = tuple(spec.shape)
    if shape != (channels, side, side):
        found = (
            f"images of {shape[1]}x{shape[2]} with {shape[0]} channel{'s' * (shape[0] > 1)}"
            if len(shape) == 3
            else f"{shape[0]} features, from a table or a backbone"
        )
        raise InputError(
            Argument("architecture", name),
            f"takes {'grey' if channels == 1 else 'RGB'} images of {side}x{side}, but got {found}.",
            naming("Use {architecture='compact'}, or read image files with"),
            naming("{size=} and {channels=}.", size=side, channels=channels),
        )


def _schedule(epoch: int) -> Defaults:
    """What the experiments share: plain Adam for 500 epochs of `epoch` steps, beta rising over 100."""
    return {
        "latent_dim": 64,
        "learning_rate": 1e-3,
        "one_cycle": False,
        "weight_decay": 0.0,
        "max_steps": 500 * epoch,
        "warmup_steps": 100 * epoch,
        "warmup_stair": epoch,
    }


def _mnist_defaults(spec: DIVASpec, n_rows: int, batch_size: int) -> Defaults:
    _require_shape("paper-mnist", spec, channels=1, side=28)
    return _schedule(math.ceil(n_rows / batch_size)) | {
        "gamma": 3500.0,
        "alpha_d": 2000.0,
        "augment": False,
        "stall_epochs": 100,
    }


def _malaria_defaults(spec: DIVASpec, n_rows: int, batch_size: int) -> Defaults:
    _require_shape("paper-malaria", spec, channels=3, side=64)
    epoch = math.ceil((n_rows - n_rows // 5) / batch_size)
    return _schedule(epoch) | {
        "gamma": 75_000.0,
        "alpha_d": 100_000.0,
        "augment": "turn",
        "validation_fraction": 0.2,
        "validate_every": epoch,
        "patience": 100,
    }


def _build_paper(
    trunk: Factory,
    decoder: Factory,
    likelihood: Factory,
    activation: Factory,
    spec: DIVASpec,
    model: Factory,
    guide: Factory,
) -> tuple[nn.Module, nn.Module]:
    dim, n_domains, class_probs = spec.latent_dim, spec.n_domains, spec.class_probs
    story = model(decoder(), likelihood(), n_domains, class_probs, dim)
    for name, n in (("prior_d", n_domains), ("prior_y", len(class_probs))):
        if type(getattr(story, name)) is models.ConditionalPrior:  # a subclass's own prior stays
            setattr(story, name, models.ConditionalPrior(n, dim, prior_network(n, dim, activation())))
    return story, guide(
        encoder_d=guides.Encoder(trunk(), dim, offset=0.0),
        encoder_x=guides.Encoder(trunk(), dim, offset=0.0),
        encoder_y=guides.Encoder(trunk(), dim, offset=0.0),
        classifier_d=guides.Classifier(dim, n_domains, activation()),
        classifier_y=guides.Classifier(dim, len(class_probs), activation()),
    )


_build_mnist = partial(_build_paper, MNISTFeatures, MNISTDecoder, CategoricalLikelihood, nn.ReLU)
_build_malaria = partial(
    _build_paper, MalariaFeatures, MalariaDecoder, LogisticMixtureLikelihood, nn.LeakyReLU
)
ARCHITECTURES = {
    "compact": Architecture(_compact_defaults, _build_compact),
    "paper-mnist": Architecture(_mnist_defaults, _build_mnist),
    "paper-malaria": Architecture(_malaria_defaults, _build_malaria),
}
