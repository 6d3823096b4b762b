"""Which networks make up a model and its guide, and the settings that suit them."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from unbraid import guides, models, networks
from unbraid.data.errors import InputError
from unbraid.data.preprocessing import Preprocessor

Layout = dict[str, Any]


def describe_x(preprocessor: Preprocessor) -> Layout:
    """The part of a layout that depends on `x`."""
    return {
        "shape": list(preprocessor.shape),
        "n_numeric": preprocessor.n_numeric,
        "category_sizes": list(preprocessor.category_sizes),
    }


def program(name: str, given: Any, stock: type) -> Any:
    """What builds a model or guide: the user's class, with the arguments of `stock`, or else that."""
    if given is None:
        return stock

    def build(*parts: Any, **named: Any) -> nn.Module:
        try:
            if isinstance(given, nn.Module):
                raise TypeError("it is an instance")
            inspect.signature(given).bind(*parts, **named)
        except TypeError as error:
            raise InputError(
                f"{name} cannot be built for this data ({error}). Give a subclass of {stock.__name__}."
            ) from None
        return given(*parts, **named)

    return build


def _observation(layout: Layout) -> tuple[nn.Module, nn.Module]:
    """The compact decoder and its likelihood."""
    shape = tuple(layout["shape"])
    if len(shape) == 3:
        return networks.DenseDecoder(shape), models.PixelLikelihood()
    return networks.DenseDecoder(shape), models.TableLikelihood(layout["n_numeric"], layout["category_sizes"])


def _features(layout: Layout, for_images: Callable[..., nn.Module]) -> nn.Module:
    shape = tuple(layout["shape"])
    return for_images(shape) if len(shape) == 3 else networks.TableFeatures(shape)


def _size(layout: Layout) -> int:
    """What the weights scale with: reconstruction is a sum over the numbers in `x`."""
    return max(math.prod(layout["shape"]), 100)


# ROVAE


def rovae_defaults(layout: Layout) -> dict[str, Any]:
    if "shape" not in layout:  # with alpha and beta at 1 the loss is the plain ELBO
        return {
            "alpha": 1.0, "beta": 1.0, "mu_w": 1.5, "sigma_w": 0.5, "latent_dim": 1,
            "max_steps": 1000, "batch_size": 16384, "learning_rate": 5e-3, "weight_decay": 0.0,
        }  # fmt: skip
    size = _size(layout)
    shared = {"alpha_d": 0.1 * size, "mu_w": 10.0, "sigma_w": 1.0, "latent_dim": 16}
    shared |= {"learning_rate": 3e-3, "weight_decay": 0.0}
    if len(layout["shape"]) == 1:
        return shared | {"alpha": float(size), "beta": 1.0, "max_steps": 500, "batch_size": 96}
    # A high beta makes `v` give up what `u` already says, but in small images all else too. Unless alpha
    # is hundreds of times beta, `u` falls back on its prior where the factor is hard to see.
    weights = {"alpha": max(float(size), 1000.0), "beta": min(size / 256, 4.0)}
    return shared | weights | {"max_steps": 1500, "batch_size": 48}


def _trust(layout: Layout) -> tuple[nn.Module, nn.Module]:
    if layout["trust"] == "none":
        return models.FullTrust(), guides.NoTrustPosterior()
    if layout["trust"] == "gaussian":
        prior = layout["mu_w"], layout["sigma_w"]
        return models.GaussianTrust(*prior), guides.GaussianTrustPosterior(*prior)
    counts, prior = layout["votes_per_annotator"], tuple(layout["reliability_prior"])
    return (
        models.MixtureTrust(sum(counts), len(counts), prior, layout["ties"]),
        guides.ReliabilityPosterior(torch.tensor(counts, dtype=torch.float32), prior),
    )


def build_rovae(layout: Layout, model: Any = None, guide: Any = None) -> tuple[nn.Module, nn.Module]:
    """A model and its guide. `model` and `guide` are classes to use in place of the stock ones."""
    trust, posterior = _trust(layout)
    if "shape" not in layout:
        counts = torch.tensor(layout["votes_per_item"], dtype=torch.float32)
        model = program("model", model, models.FeaturelessModel)
        return model(trust), program("guide", guide, guides.FeaturelessGuide)(counts, posterior)
    sizes = [layout["latent_dim"], *([layout["n_domains"]] if layout["n_domains"] else [])]
    model = program("model", model, models.DomainROVAEModel if layout["n_domains"] else models.ROVAEModel)
    guide = program("guide", guide, guides.DomainROVAEGuide if layout["n_domains"] else guides.ROVAEGuide)
    features = _features(layout, networks.LayoutFeatures)
    return model(*_observation(layout), trust, *sizes), guide(features, posterior, *sizes)


# DIVA


@dataclass(frozen=True)
class Architecture:
    """One choice of DIVA's `architecture`.

    `defaults(layout, n_rows, batch_size)` gives the settings for arguments left at None, and
    refuses an `x` that the networks cannot take. `build(layout, model, guide)` makes instances of
    the two classes.
    """

    defaults: Callable[[Layout, int, int], dict[str, Any]]
    build: Callable[[Layout, Any, Any], tuple[nn.Module, nn.Module]]


def _compact_defaults(layout: Layout, n_rows: int, batch_size: int) -> dict[str, Any]:
    return {
        "gamma": 1.6 * _size(layout), "alpha_d": 0.25 * _size(layout), "latent_dim": 32, "augment": True,
        "max_steps": 1000, "learning_rate": 1e-2, "weight_decay": 0.2,
    }  # fmt: skip


def _build_compact(layout: Layout, model: Any, guide: Any) -> tuple[nn.Module, nn.Module]:
    dim, n_domains, class_probs = layout["latent_dim"], layout["n_domains"], layout["class_probs"]
    return model(*_observation(layout), n_domains, class_probs, dim), guide(
        encoder_d=guides.Encoder(_features(layout, networks.ThumbnailFeatures), dim),
        encoder_x=guides.Encoder(_features(layout, networks.ThumbnailFeatures), dim),
        encoder_y=guides.Encoder(_features(layout, networks.PatternFeatures), dim),
        classifier_d=guides.Classifier(dim, n_domains),
        classifier_y=guides.Classifier(dim, len(class_probs)),
    )


COMPACT = Architecture(_compact_defaults, _build_compact)
