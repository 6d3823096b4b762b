"""DIVA's generative story. Equation numbers are those of Ilse, Tomczak, Louizos and Welling (2019)."""

from collections.abc import Sequence

import pyro
import torch
from pyro import poutine
from pyro.distributions import Categorical, TorchDistribution
from torch import Tensor, nn

from unbraid.models.base import Likelihood, Model, Prior
from unbraid.models.diva.keywords import added_weights, binds_columns, for_forward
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

    Any further keyword is a column of the data, which goes to `latents` and `prior_class` if those name it.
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

    @binds_columns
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
    ) -> None:
        with pyro.plate("rows", len(d), device=d.device), poutine.scale(scale=share):
            y = self.sample_y(y, labelled)  # Eq. 3, last term
            d = self.sample_d(d, located)
            with poutine.scale(scale=beta):  # Eq. 1's three KL terms
                z = self.latents(d, y)
            pyro.sample("x", self.observation(z), obs=x)  # Eq. 1, first term

    def latents(self, d: Tensor, y: Tensor) -> dict[str, Tensor]:
        """One row's latents. Override this to add one."""
        return {
            "z_d": pyro.sample("z_d", self.prior_d(d)),
            "z_x": pyro.sample("z_x", self.prior_x()),
            "z_y": pyro.sample("z_y", self.prior_y(y)),
        }

    def sample_y(self, y: Tensor | None, labelled: Tensor | None) -> Tensor:
        """Each row's label, or else a latent class. A prior that may learn also observes the labels."""
        prior = self.prior_class()
        if y is None:
            return pyro.sample("y", prior)
        if type(self.prior_class) is not CategoricalPrior:
            with poutine.mask(mask=True if labelled is None else labelled):
                pyro.sample("known_y", prior, obs=y.clamp(min=0))
        return y if labelled is None else completed("y", y, labelled, prior)

    def sample_d(self, d: Tensor, located: Tensor | None) -> Tensor:
        """Each row's domain, or else a latent one. All are equally likely."""
        if located is None:
            return d
        return completed("d", d, located, Categorical(torch.ones(self.n_domains, device=d.device)))

    def __call__(self, *args: object, **batch: object) -> object:
        """Run any `forward` with the weights that are not in the paper. `z_x=4` multiplies that site's."""
        with ScaleSites(added_weights(batch)):
            return super().__call__(*args, **for_forward(self.forward, batch))


def completed(name: str, values: Tensor, known: Tensor, prior: TorchDistribution) -> Tensor:
    """`values` where they are `known`, and elsewhere a latent with this prior."""
    with poutine.mask(mask=~known):
        return torch.where(known, values, pyro.sample(name, prior))
