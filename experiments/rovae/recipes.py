"""The changed stories of docs/stories.md. A test keeps the two the same."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from unbraid import models

# mypy: disable-error-code="override"


class Grouped(models.ROVAEModel):
    def forward(self, group: Tensor, **batch: Tensor) -> None:
        with pyro.plate("groups", 8):
            mean = pyro.sample("group_mean", dist.Normal(0.0, 1.0))
        within = pyro.sample("within", dist.LogNormal(-0.5, 0.3))
        super().forward(centre=mean[group], within=within, **batch)  # type: ignore[arg-type]

    def latents(self, centre: Tensor, within: Tensor) -> dict:
        u = pyro.sample("u", dist.Normal(centre, within))
        return {"u": u, "v": pyro.sample("v", self.prior_v())}


class HomeAdvantage(models.ROVAEModel):
    def margin(self, z: dict, pairs: Tensor, home: Tensor) -> Tensor:
        advantage = pyro.sample("advantage", dist.Normal(0.0, 1.0))
        return super().margin(z, pairs) + advantage * home


class Drifting(models.ROVAEModel):
    def latents(self, **context: Tensor) -> dict:
        steps = dist.Normal(torch.zeros(3), 0.4).to_event(1)  # one into each later season
        return super().latents() | {"steps": pyro.sample("steps", steps)}

    def margin(self, z: dict, pairs: Tensor, season: Tensor) -> Tensor:
        path = torch.cat([z["u"][:, None], z["steps"]], 1).cumsum(1)
        return path[pairs[:, 0], season] - path[pairs[:, 1], season]


class Tastes(models.ROVAEModel):
    def margin(self, z: dict, pairs: Tensor, annotator: Tensor, spice: Tensor) -> Tensor:
        with pyro.plate("annotator", 10):
            taste = pyro.sample("taste", dist.Normal(0.0, 1.0))
        spicier = spice[pairs[:, 0]] - spice[pairs[:, 1]]
        return super().margin(z, pairs) + taste[annotator] * spicier


def own_w(margin: Tensor, vote: Tensor, annotator: Tensor, alpha: float) -> None:
    with pyro.plate("annotator", 10):
        mu_w = pyro.sample("mu_w", dist.LogNormal(0.0, 0.3))
    with pyro.plate("votes", margin.shape[-1]):
        w = pyro.sample("w", dist.Normal(mu_w[..., annotator], 0.3))
        with pyro.poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(logits=w**2 * margin), obs=vote)


def by_time(margin: Tensor, vote: Tensor, annotator: Tensor, alpha: float, seconds: Tensor) -> None:
    power = pyro.sample("power", dist.Normal(0.0, 0.5))
    s = (seconds / 4) ** power
    with pyro.plate("votes", margin.shape[-1]), pyro.poutine.scale(scale=alpha):
        pyro.sample("vote", dist.Bernoulli(logits=s * margin), obs=vote)


class Teams(models.ROVAEModel):
    def margin(self, z: dict, pairs: Tensor, left_mate: Tensor, right_mate: Tensor) -> Tensor:
        return super().margin(z, pairs) + z["u"][left_mate] - z["u"][right_mate]


class Anchored(models.ROVAEModel):
    def forward(self, **batch: Tensor) -> None:
        super().forward(per_mark=pyro.sample("per_mark", dist.LogNormal(-2.0, 0.5)), **batch)  # type: ignore[arg-type]

    def latents(self, known: Tensor, per_mark: Tensor) -> dict:
        mark = 50 + pyro.sample("log_odds", dist.Normal(0.0, 10 * per_mark)) / per_mark
        return {"u": torch.where(known.isnan(), mark, known), "v": pyro.sample("v", self.prior_v())}

    def margin(self, z: dict, pairs: Tensor, known: Tensor, per_mark: Tensor) -> Tensor:
        return per_mark * super().margin(z, pairs)


def two_kinds() -> dist.TorchDistribution:
    kind = dist.Categorical(torch.tensor([0.5, 0.5]))
    return dist.MixtureSameFamily(kind, dist.Normal(torch.tensor([-1.5, 1.5]), 0.5))


# Like any user's code, they run in Python on a GPU.
for _story in (Grouped, HomeAdvantage, Drifting, Tastes, Teams, Anchored):
    _story.replayable = False  # type: ignore[union-attr, attr-defined, assignment]
