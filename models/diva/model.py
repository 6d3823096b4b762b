"""DIVA's generative story. Equation numbers are those of Ilse, Tomczak, Louizos and Welling (2019)."""

from collections.abc import Sequence

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.models.base import Likelihood, Model, Prior
from unbraid.models.diva.population import DomainPopulation
from unbraid.models.likelihoods.default import PixelLikelihood
from unbraid.models.priors import CategoricalPrior, ConditionalPrior, NormalPrior
from unbraid.models.weights import ScaleSites
from unbraid.networks.assembly import named_by


class DIVAModel(Model):
    """`x` is made from a latent for its domain, one for its class, and one for everything else.

    A batch has these arguments, which the guide shares:

    - `x`: the rows, or None to generate them.
    - `d`, `y`: domain and class indices. `y=None` means that no row is labelled.
    - `labelled`: which rows' `y` is known, where only some are. The other rows' `y` is not read.
    - `share`: each row's weight; 1 gives Eq. 4's sum and 1/n a mean.
    - `alpha_d`, `alpha_y`, `beta`: the weights of Eq. 1 and 2. The alphas act in the guide.
    - `sites`: weights by site name, which are not in the paper. `z_x=4` multiplies `beta` for that
      latent alone, and `imagined_y=100` adds that term to the guide. A further column of the data
      comes here too, and goes to `latents` if that has a parameter of its name.
    """

    def __init__(
        self,
        decoder: nn.Module,
        likelihood: Likelihood,
        n_domains: int,
        class_probs: Sequence[float],
        dim: int,
    ) -> None:
        super().__init__()
        self.prior_class: Prior = CategoricalPrior(class_probs)
        self.prior_d: Prior = ConditionalPrior(n_domains, dim)
        self.prior_x: Prior = NormalPrior(dim)
        self.prior_y: Prior = ConditionalPrior(len(class_probs), dim)
        self.decoder = decoder
        self.likelihood = likelihood
        self.domain_effects: DomainPopulation | None = None

    def forward(
        self,
        x: Tensor | None,
        d: Tensor,
        y: Tensor | None = None,
        labelled: Tensor | None = None,
        share: Tensor | float = 1.0,
        alpha_d: float = 1.0,
        alpha_y: float = 1.0,
        beta: float = 1.0,
        **sites: float,
    ) -> None:
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            given, columns = y, named_by(self.latents, sites)
            if y is None:
                y = pyro.sample("y", self.prior_class())  # Eq. 3, last term
            elif labelled is not None:
                with poutine.mask(mask=~labelled):  # the same, for the unlabelled rows alone
                    y = torch.where(labelled, y, pyro.sample("y", self.prior_class()))
            with poutine.scale(scale=beta), ScaleSites(sites):  # Eq. 1's three KL terms
                z = self.latents(d, y, **columns)
            pyro.sample("x", self.observation(z), obs=x)  # Eq. 1, first term

            if "swapped_x" in sites and x is not None and given is not None:  # not in the paper
                known = torch.ones_like(d, dtype=torch.bool) if labelled is None else labelled
                with poutine.scale(scale=sites["swapped_x"]), poutine.mask(mask=known):
                    self.swapped(x, d, given * known, z, **columns)

    def latents(self, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        """One row's latents. Override this to add one."""
        return {
            "z_d": pyro.sample("z_d", self.prior_d(d)),
            "z_x": pyro.sample("z_x", self.prior_x()),
            "z_y": pyro.sample("z_y", self.prior_y(y)),
        }

    def swapped(self, x: Tensor, d: Tensor, y: Tensor, z: dict[str, Tensor], **columns: object) -> None:
        """Observe each row again in another domain, with `z_d` and `z_y` drawn from their priors.

        Only `z_x` can then tell the decoder the style, and it gains nothing by telling class or domain.
        Under another likelihood a moved row may be impossible, so the row then keeps its domain.
        """
        if self.domain_effects is not None and isinstance(self.likelihood, PixelLikelihood):
            x, d = self.domain_effects.exchange(x, d, y)
        fresh = poutine.block(self.latents)(d, y, **columns)
        z = z | {name: fresh[name].expand_as(z[name]) for name in ("z_d", "z_y") if name in fresh}
        pyro.sample("swapped_x", self.observation(z), obs=x)
