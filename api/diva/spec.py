"""What a DIVA is built from, and the settings that suit its data."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from unbraid import guides, networks
from unbraid.base.architectures import features, observation
from unbraid.base.spec import Spec

Factory = Callable[..., nn.Module]
Defaults = dict[str, float | bool | str]


@dataclass(frozen=True, kw_only=True)
class DIVASpec(Spec):
    """The sizes and choices of one DIVA."""

    counts = ("class_probs",)

    architecture: str = "compact"
    objective: str = "paper"
    latent_dim: int = 32
    n_domains: int = 1
    class_probs: tuple[float, ...] = ()
    smoothing: float | None = None
    gamma: float | None = None


@dataclass(frozen=True)
class Architecture:
    """One choice of DIVA's `architecture`.

    `defaults(spec, n_rows, batch_size)` gives the settings for arguments left at None, and
    refuses an `x` that the networks cannot take. `build(spec, model, guide)` makes instances of
    the two classes.
    """

    defaults: Callable[[DIVASpec, int, int], Defaults]
    build: Callable[[DIVASpec, Factory, Factory], tuple[nn.Module, nn.Module]]


def _compact_defaults(spec: DIVASpec, n_rows: int, batch_size: int) -> Defaults:
    small_table = spec.objective == "default" and not spec.images and n_rows <= 2000
    size = spec.size * (16 if spec.pixels == "gaussian" else 1)  # such pixels pull about that much harder
    return {
        "gamma": 1.6 * size,
        "alpha_d": 0.25 * size,
        "latent_dim": 32,
        "augment": True,
        "max_steps": 500 if small_table else 1000,
        "learning_rate": 1e-2,
        "weight_decay": 0.2,
    }


def _build_compact(spec: DIVASpec, model: Factory, guide: Factory) -> tuple[nn.Module, nn.Module]:
    dim, n_domains, class_probs = spec.latent_dim, spec.n_domains, spec.class_probs
    return model(*observation(spec), n_domains, class_probs, dim), guide(
        encoder_d=guides.Encoder(features(spec, networks.ThumbnailFeatures), dim),
        encoder_x=guides.Encoder(features(spec, networks.ThumbnailFeatures), dim),
        encoder_y=guides.Encoder(features(spec, networks.PatternFeatures), dim),
        classifier_d=guides.Classifier(dim, n_domains),
        classifier_y=guides.Classifier(dim, len(class_probs)),
    )


COMPACT = Architecture(_compact_defaults, _build_compact)
