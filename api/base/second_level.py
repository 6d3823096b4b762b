"""The second level of a model of images: training its programs, and drawing with them."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from pyro.distributions import TorchDistribution
from sklearn.linear_model import Ridge
from torch import Tensor, nn
from torch.nn import functional as F

from unbraid.data.batches import to_device
from unbraid.data.preprocessing import Rows
from unbraid.guides.flow import FlowGuide, PictureGuide
from unbraid.inference import Settings, seeded, train
from unbraid.models.flow import FlowModel, PictureModel
from unbraid.networks.codes import CodeDecoder, CodeEncoder, Velocity, code_shape

#: Turns a distribution over pictures into some, as its mean or a draw.
Read = Callable[[TorchDistribution], Tensor]

MOST_IMAGES = 10_000
_LONGEST_SIDE = 64
_AT_ONCE = 64
_CLASS_GUIDANCE = 3.0  # a class may lie in a small detail, which the noise holds on to
_GUIDANCE = 0.75  # more would overshoot a score or a domain


class SecondLevel(nn.Module):
    """A code for each picture, and a flow that gives the distribution of codes for a picture's factors.

    Args:
        shape: Of one picture, `(C, H, W)`. One over 64 pixels a side is drawn smaller, and enlarged.
        widths: How many numbers each factor has, by name.
        columns: The factors that are further columns of the data. Where one is not given, a linear
            regression reads it from the first level's latents.
        n_latents: How many numbers those latents have.
    """

    centre: Tensor
    spread: Tensor
    of_class: Tensor

    def __init__(
        self, shape: Sequence[int], widths: Mapping[str, int], columns: Sequence[str] = (), n_latents: int = 0
    ) -> None:
        super().__init__()
        self.arguments = {
            "shape": list(shape),
            "widths": dict(widths),
            "columns": list(columns),
            "n_latents": n_latents,
        }
        self.shape = tuple(shape)
        self.columns = list(columns)
        self.widths = dict(sorted(widths.items()))
        shrinking = min(_LONGEST_SIDE / max(shape[1:]), 1)
        self.drawn = (shape[0], *(max(round(side * shrinking), 1) for side in shape[1:]))
        self.code_shape = code_shape(self.drawn)
        n_factors = sum(widths.values())
        self.picture = PictureModel(CodeDecoder(self.drawn), self.code_shape)
        self.guide = PictureGuide(CodeEncoder(self.drawn))
        self.flow = FlowModel(Velocity(self.code_shape, n_factors))
        self.readers = nn.ModuleList(nn.Linear(n_latents, widths[name]) for name in columns)
        self.register_buffer("centre", torch.zeros(n_factors))
        self.register_buffer("spread", torch.ones(n_factors))
        of_class = torch.cat([torch.full((width,), name == "y") for name, width in self.widths.items()])
        self.register_buffer("of_class", of_class, persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def restored(cls, arguments: dict, tensors: dict[str, Tensor]) -> Self:
        """One that was saved with these `arguments` and weights."""
        with seeded(torch.device("cpu"), 0):  # a new network draws its first weights
            level = cls(**arguments)
        level.load_state_dict(tensors)
        return level.eval()

    def fit(
        self,
        images: Rows,
        factors: Mapping[str, Tensor],
        steps: int,
        seed: int,
        progress: bool = False,
        features: nn.Module | None = None,
    ) -> None:
        """Learn the code, and then the flow for `steps` steps.

        `features` is a network whose maps of a picture and of its drawing should agree.
        """
        device = self.centre.device
        settings = Settings(max_steps=steps, learning_rate=6e-3, seed=seed, progress=progress)
        starts = range(0, len(images), _AT_ONCE)
        pixels = torch.cat(
            [self._shrunk(to_device(images[at : at + _AT_ONCE], device)).half() for at in starts]
        )

        def some(index: int, size: int) -> Tensor:
            return to_device(np.random.default_rng([seed, index]).integers(len(pixels), size=size), device)

        def pictures(index: int) -> dict[str, Tensor]:
            return {"x": pixels[some(index, 16)].to(self.centre.dtype)}

        self.picture.features = None if features is None else _Frozen(features)
        train(self.picture, self.guide, pictures, replace(settings, max_steps=math.ceil(steps / 3)))
        self.picture.features = None

        with torch.no_grad():
            codes = torch.cat([self.guide.encoder(x.to(self.centre.dtype)) for x in pixels.split(_AT_ONCE)])
        self._learn_units(factors)
        standardised = self._standardised(factors)

        def coded(index: int) -> dict[str, Tensor]:
            rows = some(index, 32)
            return {"code": codes[rows], "factors": standardised[rows]}

        train(self.flow, FlowGuide(), coded, settings)
        self.eval()

    def learn_columns(self, latents: Tensor, given: Mapping[str, Tensor]) -> None:
        """Fit the regressions of the columns on the `latents`, in the rows where they are not NaN."""
        for name, reader in zip(self.columns, self.readers, strict=True):
            x = latents.cpu().numpy()
            values = given[name].cpu().numpy()
            known = np.isfinite(values).all(1)
            if known.any():
                ridge = Ridge().fit(x[known].astype(float), values[known].astype(float))
                weight = torch.tensor(ridge.coef_).reshape(values.shape[1], -1)
                reader.load_state_dict({"weight": weight, "bias": torch.tensor(ridge.intercept_).reshape(-1)})

    def read_columns(self, latents: Tensor) -> dict[str, Tensor]:
        """The value of each column that goes with these `latents`."""
        return {name: reader(latents) for name, reader in zip(self.columns, self.readers, strict=True)}

    @property
    def detail_size(self) -> int:
        return math.prod(self.code_shape) + len(self.centre)

    def detail(self, x: Tensor, factors: Mapping[str, Tensor]) -> Tensor:
        """Each picture's code and its own factors in one row. Together they fix the flow's noise."""
        return torch.cat([self.guide.encoder(self._shrunk(x)).flatten(1), self._standardised(factors)], 1)

    def redraw(self, detail: Tensor, factors: Mapping[str, Tensor], read: Read) -> Tensor:
        """The pictures of this `detail` under other `factors`, on the CPU."""
        code, old = detail.split([math.prod(self.code_shape), len(self.centre)], 1)
        code = code.unflatten(1, self.code_shape).clone()
        new = self._standardised(factors)
        differs = (new - old).abs() > 1e-4
        guidance = torch.where((differs & self.of_class).any(1), _CLASS_GUIDANCE, _GUIDANCE).to(code.dtype)
        changed = differs.any(1).nonzero()[:, 0]
        for start in range(0, len(changed), _AT_ONCE):
            rows = changed[start : start + _AT_ONCE]
            code[rows] = self.flow.counterfactual(code[rows], old[rows], new[rows], guidance[rows])
        return self._pictures(code, read)

    def sample(self, factors: Mapping[str, Tensor], read: Read) -> Tensor:
        """New pictures with these `factors`, on the CPU."""
        codes = []
        for chunk in self._standardised(factors).split(_AT_ONCE):
            noise = chunk.new_empty(len(chunk), *self.code_shape).normal_()
            if "y" in self.widths:  # away from the average class
                guidance = chunk.new_full((len(chunk),), _CLASS_GUIDANCE)
                codes.append(self.flow.guided(noise, chunk, chunk * ~self.of_class, guidance))
            else:
                codes.append(self.flow.code(noise, chunk))
        return self._pictures(torch.cat(codes), read)

    def _pictures(self, codes: Tensor, read: Read) -> Tensor:
        parts = []
        for code in codes.split(_AT_ONCE):
            x = read(self.picture.likelihood(self.picture.decoder(code)))
            if self.drawn != self.shape:
                x = F.interpolate(x, self.shape[1:], mode="bicubic")
            parts.append(x.clamp(0, 1).cpu())
        return torch.cat(parts)

    def _shrunk(self, x: Tensor) -> Tensor:
        if self.drawn == self.shape:
            return x
        return F.adaptive_avg_pool2d(x, (self.drawn[1], self.drawn[2]))

    def _learn_units(self, factors: Mapping[str, Tensor]) -> None:
        """Each factor gets a total variance of 1, however many numbers it has."""
        values = [factors[name] for name in self.widths]
        spreads = [value.var(0, correction=0).sum().sqrt().expand(value.shape[1]) for value in values]
        spread = torch.cat(spreads)
        self.centre = torch.cat(values, 1).mean(0)
        self.spread = torch.where(spread > 1e-6, spread, torch.inf)  # a constant teaches nothing

    def _standardised(self, factors: Mapping[str, Tensor]) -> Tensor:
        return (torch.cat([factors[name] for name in self.widths], 1) - self.centre) / self.spread


class _Frozen(nn.Module):
    """A copy of a network that training leaves as it is."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.network.eval()(x.to(memory_format=torch.channels_last))
