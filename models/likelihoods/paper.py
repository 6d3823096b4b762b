"""The DIVA paper's two likelihoods, over images whose pixels take the 256 values 0, 1/255, ..., 1."""

from functools import partial
from typing import Any, ClassVar, Self

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.models.likelihoods.chunked import score_in_chunks

MIN_LOG_SCALE = -7.0


class _DiscreteImage(dist.TorchDistribution):
    """Independent pixels, each described by the channels of `output`, which is `(..., K, H, W)`.

    A value between two of the `levels` is scored as the nearer one.
    """

    arg_constraints: ClassVar[dict] = {"output": constraints.independent(constraints.real, 3)}
    support = constraints.independent(constraints.unit_interval, 3)

    def __init__(self, output: Tensor, channels: int, levels: int, validate_args: bool | None) -> None:
        self.output, self.top = output, levels - 1
        super().__init__(output.shape[:-3], torch.Size((channels, *output.shape[-2:])), validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> Self:
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__ | {"_batch_shape": torch.Size(batch_shape)}
        new.output = self.output.expand(*batch_shape, -1, -1, -1)
        return new

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        rows = torch.broadcast_shapes(self.batch_shape, value.shape[:-3])
        output, level = (
            _as_batch(images, rows) for images in (self.output, (value.detach() * self.top).round())
        )
        # Not a bound method, which would keep `output` in memory through the whole backward pass.
        score = partial(self._score, top=self.top)
        return score_in_chunks(score, output, level).reshape(rows)

    @staticmethod
    def _score(output: Tensor, level: Tensor, top: int) -> Tensor:
        """The log probability of each image in a plain batch, with pixels from 0 to `top`."""
        raise NotImplementedError


def _as_batch(images: Tensor, rows: torch.Size) -> Tensor:
    return images.expand(*rows, -1, -1, -1).reshape(rows.numel(), *images.shape[-3:])


class CategoricalImage(_DiscreteImage):
    """A grey image whose pixels each take one of several levels.

    Args:
        logits: One for each level of each pixel, as `(..., levels, H, W)`.
        validate_args: Whether torch checks the arguments.
    """

    def __init__(self, logits: Tensor, validate_args: bool | None = None) -> None:
        super().__init__(logits, 1, logits.shape[-3], validate_args)

    @property
    def mean(self) -> Tensor:
        greys = torch.linspace(0, 1, self.top + 1, dtype=self.output.dtype, device=self.output.device)
        return (self.output.movedim(-3, -1).softmax(-1) @ greys).clamp(0, 1).unsqueeze(-3)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        level = dist.Categorical(logits=self.output.detach().movedim(-3, -1)).sample(sample_shape)
        return level.unsqueeze(-3).to(self.output.dtype) / self.top

    @staticmethod
    def _score(output: Tensor, level: Tensor, top: int) -> Tensor:
        log_probs = output.movedim(1, -1).log_softmax(-1)  # no copy if `output` is channels-last
        return log_probs.gather(-1, level.movedim(1, -1).long()).sum((1, 2, 3))


class LogisticMixtureImage(_DiscreteImage):
    """An RGB image from the mixture of discretized logistics of PixelCNN++ (Salimans et al. 2017).

    A pixel picks one of M components for all three colours. Each colour is a logistic draw,
    rounded to a level, and the first and last level take the tails. Green's location moves with
    the red that was drawn, and blue's with both.

    Args:
        output: `(..., 10 M, H, W)`: M logits, then 3 M each of locations, log scales and raw
            couplings (green on red, blue on red, blue on green).
        levels: How many values a colour can take.
        validate_args: Whether torch checks the arguments.
    """

    def __init__(self, output: Tensor, levels: int = 256, validate_args: bool | None = None) -> None:
        super().__init__(output, 3, levels, validate_args)

    @property
    def mean(self) -> Tensor:
        """Close to the mean: it ignores rounding, and couples each colour to the earlier ones' means."""
        logits, loc, log_scale, coupling = _mixture_parameters(self.output)
        colours: list[Tensor] = []
        for scale in log_scale.double().exp().unbind(-4):  # wide components cancel too much in float32
            centre = _coupled(loc, coupling, colours)
            colours.append(scale * (F.softplus(centre / scale) - F.softplus((centre - 1) / scale)))
        means = (torch.stack(colours, -4) * logits.softmax(-3).unsqueeze(-4)).sum(-3)
        return means.clamp(0, 1).to(self.output.dtype)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        logits, *per_colour = _mixture_parameters(self.output.detach())
        chosen = dist.Categorical(logits=logits.movedim(-3, -1)).sample(sample_shape)[..., None, None, :, :]
        loc, log_scale, coupling = (
            values.expand(*sample_shape, *values.shape).take_along_dim(chosen, -3) for values in per_colour
        )
        colours: list[Tensor] = []
        for noise in (log_scale.exp() * torch.rand_like(loc).logit()).unbind(-4):
            drawn = (_coupled(loc, coupling, colours) + noise).clamp(0, 1)
            colours.append((drawn * self.top).round() / self.top)
        return torch.cat(colours, -3)

    @staticmethod
    def _score(output: Tensor, level: Tensor, top: int) -> Tensor:
        (images, _, *size), output, level = output.shape, _as_lines(output), _as_lines(level)
        logits, loc, log_scale, coupling = _mixture_parameters(output)
        colours = (level / top).split(1, 1)
        by_component = logits.log_softmax(1)
        for c, own_log_scale in enumerate(log_scale.unbind(1)):
            offset = colours[c] - _coupled(loc, coupling, list(colours[:c]))
            by_component = by_component + _log_bin(offset, own_log_scale, level[:, c, None], top)
        return by_component.logsumexp(1).view(images, *size).sum((1, 2))


def _as_lines(images: Tensor) -> Tensor:
    """Each line of pixels as an image of its own, which is a cheap copy to and from channels-last."""
    return images.transpose(1, 2).flatten(0, 1).unsqueeze(2).contiguous()


def _mixture_parameters(output: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Logits `(..., M, H, W)`, then locations, log scales and couplings, each `(..., 3, M, H, W)`."""
    logits, loc, log_scale, coupling = output.unflatten(-3, (10, -1)).split([1, 3, 3, 3], -4)
    return logits.squeeze(-4), loc, log_scale.clamp(min=MIN_LOG_SCALE), coupling.tanh()


def _coupled(loc: Tensor, coupling: Tensor, earlier: list[Tensor]) -> Tensor:
    """The location of the colour that comes after the `earlier` ones."""
    centre = loc.select(-4, len(earlier))
    for position, colour in enumerate(earlier, start=len(earlier) - 1):
        centre = centre + coupling.select(-4, position) * colour
    return centre


def _log_bin(offset: Tensor, log_scale: Tensor, level: Tensor, top: int) -> Tensor:
    """The log of a logistic's mass in the bin of `level`, whose middle lies `offset` above its location.

    σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a)), so the logarithm is a sum that stays accurate, and
    keeps its gradient, however far out in a tail. An open bin has only one of the three terms.
    """
    precision = (-log_scale).exp()
    has_upper, has_lower = (level < top).to(offset.dtype), (level > 0).to(offset.dtype)
    return (
        has_upper * F.logsigmoid(precision * (offset + 0.5 / top))
        + has_lower * F.logsigmoid(precision * (0.5 / top - offset))
        + has_upper * has_lower * (-torch.expm1(precision / -top)).log()
    )


class CategoricalLikelihood(nn.Module):
    """The likelihood of `"paper-mnist"`."""

    def forward(self, logits: Tensor) -> dist.TorchDistribution:
        """The distribution of a grey image, given `logits` of the shape `(..., 256, H, W)`."""
        return CategoricalImage(logits)


class LogisticMixtureLikelihood(nn.Module):
    """The likelihood of `"paper-malaria"`."""

    def forward(self, output: Tensor) -> dist.TorchDistribution:
        """The distribution of a colour image, given an `output` of the shape `(..., 100, H, W)`."""
        return LogisticMixtureImage(output)
