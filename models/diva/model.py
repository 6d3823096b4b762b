"""DIVA's generative story. Equation numbers are those of Ilse, Tomczak, Louizos and Welling (2019)."""

from collections.abc import Sequence

import pyro
import torch
from pyro import poutine
from pyro.distributions import Categorical, TorchDistribution
from torch import Tensor, nn

from unbraid.models.base import Likelihood, Model, Prior
from unbraid.models.diva.keywords import added_weights, for_forward, for_latents, for_part
from unbraid.models.priors import CategoricalPrior, ConditionalPrior, NormalPrior
from unbraid.models.weights import ScaleSites


class DIVAModel(Model):
    """`x` is made from a latent for its domain, one for its class, and one for everything else.

    A batch has these arguments, which the guide shares:

    - `x`: the rows, or None to generate them.
    - `d`, `y`: domain and class indices. `y=None` means that no row is labelled.
    - `labelled`, `located`: which rows' `y` and `d` are known, where only some are. The others' are not read.
    - `share`: each row's weight; 1 gives Eq. 4's sum and 1/n a mean.
    - `alpha_d`, `alpha_y`, `beta`: the weights of Eq. 1 and 2. The alphas act in the guide.
    - `columns`: further columns of the data, which go to `latents` and `prior_class` if those name them.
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
        self.n_domains = n_domains
        self.prior_class: Prior = CategoricalPrior(class_probs)
        self.prior_d: Prior = ConditionalPrior(n_domains, dim)
        self.prior_x: Prior = NormalPrior(dim)
        self.prior_y: Prior = ConditionalPrior(len(class_probs), dim)
        self.decoder = decoder
        self.likelihood = likelihood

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
        located: Tensor | None = None,
        **columns: Tensor,
    ) -> None:
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            p_y = self.prior_class(**for_part(self.prior_class, columns))
            if y is not None and type(self.prior_class) is not CategoricalPrior:  # or this is a constant
                with poutine.mask(mask=True if labelled is None else labelled):
                    pyro.sample("known_y", p_y, obs=y.clamp(min=0))
            if y is None or labelled is not None:
                y = completed("y", y, labelled, p_y)  # Eq. 3, last term
            if located is not None:  # the same for domains, which are equally likely
                d = completed("d", d, located, Categorical(torch.ones(self.n_domains, device=d.device)))
            with poutine.scale(scale=beta):  # Eq. 1's three KL terms
                z = self.latents(d, y, **for_latents(self.latents, columns))
            pyro.sample("x", self.observation(z), obs=x)  # Eq. 1, first term

    def latents(self, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        """One row's latents. Override this to add one."""
        return {
            "z_d": pyro.sample("z_d", self.prior_d(d)),
            "z_x": pyro.sample("z_x", self.prior_x()),
            "z_y": pyro.sample("z_y", self.prior_y(y)),
        }

    def __call__(self, *args: object, **batch: object) -> object:
        """Run any `forward` with the weights that are not in the paper. `z_x=4` multiplies that site's."""
        with ScaleSites(added_weights(batch)):
            return super().__call__(*args, **for_forward(self.forward, batch))


def completed(name: str, values: Tensor | None, known: Tensor | None, prior: TorchDistribution) -> Tensor:
    """`values` where they are `known`, and elsewhere a latent with this prior."""
    if values is None or known is None:
        return pyro.sample(name, prior)
    with poutine.mask(mask=~known):
        return torch.where(known, values, pyro.sample(name, prior))
