"""The compact networks that suit an `x`, and users' own model and guide classes."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from unbraid import models, networks
from unbraid.base.spec import Spec
from unbraid.data.errors import InputError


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


def observation(spec: Spec) -> tuple[nn.Module, nn.Module]:
    """The compact decoder and its likelihood."""
    shape = spec.shape
    if spec.images:
        decoder = {"dense": networks.DenseDecoder, "convolutional": networks.ConvolutionalDecoder}
        likelihood = {"bernoulli": models.PixelLikelihood, "gaussian": models.GaussianPixels}
        return decoder[spec.decoder](shape), likelihood[spec.pixels]()
    return networks.DenseDecoder(shape), models.TableLikelihood(spec.n_numeric, spec.category_sizes)


def features(spec: Spec, for_images: Callable[..., nn.Module]) -> nn.Module:
    shape = spec.shape
    return for_images(shape) if len(shape) == 3 else networks.TableFeatures(shape)
