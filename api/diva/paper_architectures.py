"""The networks and settings of the DIVA paper's two experiments (its Sections 5.1 and 5.2)."""

import math
from functools import partial

from torch import nn

from unbraid import guides, models
from unbraid.data.errors import Argument, InputError, naming
from unbraid.diva.spec import Architecture, Defaults, DIVASpec, Factory
from unbraid.models.likelihoods.paper import CategoricalLikelihood, LogisticMixtureLikelihood
from unbraid.networks.paper_common import prior_network
from unbraid.networks.paper_malaria import MalariaDecoder, MalariaFeatures
from unbraid.networks.paper_mnist import MNISTDecoder, MNISTFeatures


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


def _build(
    features: Factory,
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
        encoder_d=guides.Encoder(features(), dim, offset=0.0),
        encoder_x=guides.Encoder(features(), dim, offset=0.0),
        encoder_y=guides.Encoder(features(), dim, offset=0.0),
        classifier_d=guides.Classifier(dim, n_domains, activation()),
        classifier_y=guides.Classifier(dim, len(class_probs), activation()),
    )


PAPER_MNIST = Architecture(
    _mnist_defaults,
    partial(_build, MNISTFeatures, MNISTDecoder, CategoricalLikelihood, nn.ReLU),
)
PAPER_MALARIA = Architecture(
    _malaria_defaults,
    partial(
        _build,
        MalariaFeatures,
        MalariaDecoder,
        LogisticMixtureLikelihood,
        nn.LeakyReLU,
    ),
)
