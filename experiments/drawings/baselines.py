"""PCA and a plain convolutional VAE. Both change a factor by a straight move among their latents."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from torch import Tensor

from unbraid import guides, models, networks
from unbraid.inference import Objective, seeded
from unbraid.inference.svi.schedules import one_cycle

VAE_LATENTS = 64


@dataclass(frozen=True)
class Autoencoder:
    """From images in [0, 1] to latents, and back."""

    encode: Callable[[np.ndarray], np.ndarray]
    decode: Callable[[np.ndarray], np.ndarray]

    def editor(
        self, images: np.ndarray, factors: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """What redraws images after a change in their factors, by a regression of the latents on those."""
        slopes = LinearRegression().fit(factors, self.encode(images)).coef_
        return lambda x, change: self.decode(self.encode(x) + change @ slopes.T)


def pca(images: np.ndarray, size: int) -> Autoencoder:
    rows = images.reshape(len(images), -1)
    fitted = PCA(min(size, *rows.shape), svd_solver="randomized", iterated_power=2, random_state=0).fit(rows)
    return Autoencoder(
        lambda x: fitted.transform(x.reshape(len(x), -1)),
        lambda z: fitted.inverse_transform(z).reshape(-1, *images.shape[1:]).clip(0, 1),
    )


class _Model(models.Model):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.decoder = networks.ConvolutionalDecoder(shape, width=256)
        self.likelihood = models.GaussianPixels(least_scale=0.01)

    def forward(self, x: Tensor) -> None:
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(torch.zeros(VAE_LATENTS), 1.0).to_event(1))
            pyro.sample("x", self.observation({"z": z}), obs=x)


class _Guide(guides.Guide):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.encoder = guides.Encoder(networks.LayoutFeatures(shape, width=256, dropout=0.0), VAE_LATENTS)

    def forward(self, x: Tensor) -> None:
        with pyro.plate("rows", len(x)):
            pyro.sample("z", self.encoder(x))


def vae(images: np.ndarray, seconds: float, seed: int) -> Autoencoder:
    """A VAE that has trained for this much processor time."""
    x = torch.tensor(images).float()
    with seeded(torch.device("cpu"), seed), pyro.validation_enabled(False):
        model = _Model(images.shape[1:])
        guide = _Guide(images.shape[1:])
        objective = Objective(model, guide, 1)
        model.decoder(guide.encoder(x[:2]).mean)  # gives the lazy layers their sizes
        optimizer = torch.optim.AdamW(objective.parameters(), fused=True)
        start = time.process_time()
        while (spent := (time.process_time() - start) / seconds) < 1:
            optimizer.param_groups[0]["lr"] = 3e-3 * one_cycle(int(1000 * spent), 1000)
            optimizer.zero_grad()
            objective(x=x[torch.randint(len(x), (64,))])[0].backward()
            optimizer.step()
    objective.eval().requires_grad_(False)
    return Autoencoder(
        lambda x: torch.cat(
            [guide.encoder(part).mean for part in torch.tensor(x).float().split(256)]
        ).numpy(),
        lambda z: model.observation({"z": torch.tensor(z).float()}).mean.numpy(),
    )
