"""The baseline: the DIVA paper's networks and labelled loss, layer by layer in plain eager PyTorch.

It shares no code with the library. Its parameters come in the same order and shapes, so that
tests can hold the two equal in value and gradient.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional as F


def mnist_encoder(dim: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 5, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 5, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(1024, 2 * dim),
    )


def mnist_decoder(dim: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(3 * dim, 1024, bias=False),
        nn.BatchNorm1d(1024),
        nn.ReLU(),
        nn.Unflatten(1, (64, 4, 4)),
        nn.Upsample(scale_factor=2),
        nn.ConvTranspose2d(64, 128, 5, bias=False),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Upsample(scale_factor=2),
        nn.ConvTranspose2d(128, 256, 5, bias=False),
        nn.BatchNorm2d(256),
        nn.ReLU(),
        nn.Conv2d(256, 256, 1),
    )


def categorical_loss(logits: Tensor, x: Tensor) -> Tensor:
    return F.cross_entropy(logits, (255 * x[:, 0]).round().long(), reduction="sum")


class _Block(nn.Module):
    def __init__(self, convolution: Callable[..., nn.Module], inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first, self.first_norm = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.second, self.second_norm = convolution(outputs, outputs, 3, 1), nn.BatchNorm2d(outputs)
        resizing = [convolution(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs)] if stride == 2 else []
        self.skip = nn.Sequential(*resizing)

    def forward(self, x: Tensor) -> Tensor:
        h = self.first_norm(self.first(F.leaky_relu(x)))
        h = self.second_norm(self.second(F.leaky_relu(h)))
        return F.leaky_relu(self.skip(x) + 0.1 * h)


def _down(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def _up(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    return nn.ConvTranspose2d(inputs, outputs, kernel, stride, kernel // 2, stride - 1, bias=False)


def malaria_encoder(dim: int) -> nn.Module:
    return nn.Sequential(
        _down(3, 32, 3, 1),
        nn.BatchNorm2d(32),
        nn.LeakyReLU(),
        _Block(_down, 32, 32, 2),
        _Block(_down, 32, 32, 1),
        _Block(_down, 32, 64, 2),
        _Block(_down, 64, 64, 1),
        _Block(_down, 64, 64, 2),
        _Block(_down, 64, 64, 1),
        _Block(_down, 64, 64, 2),
        nn.Flatten(),
        nn.Linear(1024, 2 * dim),
    )


def malaria_decoder(dim: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(3 * dim, 1024, bias=False),
        nn.BatchNorm1d(1024),
        nn.LeakyReLU(),
        nn.Unflatten(1, (64, 4, 4)),
        _Block(_up, 64, 64, 1),
        _Block(_up, 64, 64, 2),
        _Block(_up, 64, 64, 1),
        _Block(_up, 64, 32, 2),
        _Block(_up, 32, 32, 1),
        _Block(_up, 32, 32, 2),
        _Block(_up, 32, 32, 1),
        _Block(_up, 32, 32, 2),
        nn.Conv2d(32, 100, 3, padding=1),
        nn.Conv2d(100, 100, 1),
    )


def mixture_loss(output: Tensor, x: Tensor) -> Tensor:
    logits, loc, log_scale, coupling = output.unflatten(1, (10, 10)).split([1, 3, 3, 3], 1)
    level = (255 * x).round().unsqueeze(2)  # image, colour, component, row, column
    x = level / 255
    (red, green, _), (c0, c1, c2), (m0, m1, m2) = x.unbind(1), coupling.tanh().unbind(1), loc.unbind(1)
    offset = x - torch.stack([m0, m1 + c0 * red, m2 + c1 * red + c2 * green], 1)
    precision = torch.exp(-log_scale.clamp(min=-7))
    below_upper = F.logsigmoid(precision * (offset + 1 / 510))
    above_lower = F.logsigmoid(precision * (1 / 510 - offset))
    inner = below_upper + above_lower + torch.log(-torch.expm1(precision / -255))
    log_bin = torch.where(level == 0, below_upper, torch.where(level == 255, above_lower, inner))
    return -(log_bin.sum(1) + logits.squeeze(1).log_softmax(1)).logsumexp(1).sum()


_PARTS: dict[str, tuple[Callable, Callable, Callable, Callable]] = {
    "paper-mnist": (mnist_encoder, mnist_decoder, categorical_loss, nn.ReLU),
    "paper-malaria": (malaria_encoder, malaria_decoder, mixture_loss, nn.LeakyReLU),
}


def _normal(output: Tensor) -> Normal:
    loc, raw_scale = output.chunk(2, -1)
    return Normal(loc, F.softplus(raw_scale) + 1e-7, validate_args=False)


class PlainDIVA(nn.Module):
    """Calling it on a labelled batch gives the mean of the negative of the paper's Eq. 2."""

    def __init__(self, architecture: str, n_domains: int, n_classes: int, dim: int = 64) -> None:
        super().__init__()
        encoder, decoder, self.pixel_loss, activation = _PARTS[architecture]
        self.sizes = n_domains, n_classes
        self.priors = nn.ModuleList(
            nn.Sequential(
                nn.Linear(n, dim, bias=False), nn.BatchNorm1d(dim), activation(), nn.Linear(dim, 2 * dim)
            )
            for n in self.sizes
        )
        self.decoder = decoder(dim)
        self.encoders = nn.ModuleList(encoder(dim) for _ in range(3))
        self.classifiers = nn.ModuleList(nn.Sequential(activation(), nn.Linear(dim, n)) for n in self.sizes)

    def forward(self, x: Tensor, d: Tensor, y: Tensor, alpha_d: float, alpha_y: float, beta: float) -> Tensor:
        posteriors = [_normal(encoder(x)) for encoder in self.encoders]
        z_d, z_x, z_y = latents = [q.rsample() for q in posteriors]
        p_d, p_y = (
            _normal(prior(torch.eye(n).to(x))[category])
            for prior, n, category in zip(self.priors, self.sizes, (d, y), strict=True)
        )
        p_x = Normal(torch.zeros_like(z_x), torch.ones_like(z_x), validate_args=False)
        kl = sum(
            (q.log_prob(z) - p.log_prob(z)).sum()
            for q, p, z in zip(posteriors, (p_d, p_x, p_y), latents, strict=True)
        )
        total = (
            self.pixel_loss(self.decoder(torch.cat(latents, 1)), x)
            + beta * kl
            + alpha_d * F.cross_entropy(self.classifiers[0](z_d), d, reduction="sum")
            + alpha_y * F.cross_entropy(self.classifiers[1](z_y), y, reduction="sum")
        )
        return total / len(x)
