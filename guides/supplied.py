"""A guide for the latents that a user added to the story and not to its guide. It serves training alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.indep_messenger import CondIndepStackFrame
from torch import Tensor, nn
from torch.distributions import Transform

from unbraid.guides.heads import GaussianHead


@dataclass(frozen=True)
class MissingSite:
    """A latent without a guide."""

    level: str
    """"item" or "vote" if each has its own, and else "shared"."""
    shape: torch.Size
    """Of the Gaussian of one item, of one vote, or of the whole shared latent."""
    onto_support: Transform
    event_dim: int
    plates: tuple = ()
    """Those that a shared latent stands in."""


class SuppliedGuide(nn.Module):
    """A Gaussian for each missing site, mapped onto its support.

    That of an item's latent is read from the item's features, and that of a vote's from both items'.

    Args:
        sites: The missing sites by name.
        surplus: Sites of the stock guide that the story lacks. They are hidden.
        n_votes: How many votes share the shared latents.
    """

    learning_rate_factor = 10.0

    def __init__(self, sites: Mapping[str, MissingSite], surplus: list[str], n_votes: int) -> None:
        super().__init__()
        self.sites = dict(sites)
        self.surplus = surplus
        self.n_votes = n_votes
        self.heads = nn.ModuleList(GaussianHead(site.shape.numel()) for site in sites.values())

    def forward(self, h: Tensor, share: Tensor, pairs: Tensor, alpha: float, beta: float) -> None:
        """Sample every missing site of a batch."""
        with poutine.scale(scale=alpha / self.n_votes):  # so that each prior counts once, as each vote does
            self.shared(h)
        with _Within((CondIndepStackFrame("items", -1, len(share), 0),)), poutine.scale(scale=share * beta):
            self.latents(h)
        with (
            _Within((CondIndepStackFrame("votes", -1, len(pairs), 0),)),
            poutine.scale(scale=alpha / len(pairs)),
        ):
            self.of_votes(h[pairs])

    def latents(self, h: Tensor) -> dict[str, Tensor]:
        """The missing latents of the items with the features `h`."""
        return self._sample("item", h)

    def of_votes(self, h: Tensor) -> dict[str, Tensor]:
        """The missing latents of the votes whose two items have the features `h`."""
        return self._sample("vote", h.flatten(-2))

    def shared(self, like: Tensor) -> dict[str, Tensor]:
        """The missing latents outside the plates of the items and the votes."""
        return self._sample("shared", like.new_zeros(1))

    def _sample(self, level: str, features: Tensor) -> dict[str, Tensor]:
        values = {}
        for (name, site), head in zip(self.sites.items(), self.heads, strict=True):
            if site.level != level:
                continue
            flat = head(features).base_dist
            shape = features.shape[:-1] + site.shape
            normal = dist.Normal(flat.loc.reshape(shape), flat.scale.reshape(shape)).to_event(site.event_dim)
            posterior = dist.TransformedDistribution(normal, [site.onto_support])
            with _Within(site.plates):
                values[name] = pyro.sample(name, posterior, infer={"supplied": True})
        return values


class _Within(poutine.messenger.Messenger):
    """A handler that puts sites into plates, which the stock guide may have opened and closed already."""

    def __init__(self, plates: tuple) -> None:
        super().__init__()
        self.plates = plates

    def _pyro_sample(self, msg: dict) -> None:
        msg["cond_indep_stack"] = self.plates + msg["cond_indep_stack"]


class MatchScales(poutine.messenger.Messenger):
    """A handler around model and guide, which gives each supplied site the guide's scale in both."""

    def __init__(self) -> None:
        super().__init__()
        self.scales: dict[str, Tensor | float] = {}

    def _pyro_sample(self, msg: dict) -> None:
        if msg["value"] is None and msg["infer"].get("supplied"):
            self.scales[msg["name"]] = msg["scale"]
        elif msg["value"] is not None and msg["name"] in self.scales:
            msg["scale"] = self.scales[msg["name"]]
