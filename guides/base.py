"""What every guide shares: stock Pyro's optimizers can find its parameters."""

from collections.abc import Callable

import pyro
from pyro.distributions import TorchDistribution, constraints
from pyro.poutine.runtime import effectful
from torch import Tensor

from unbraid.networks.assembly import Assembly

Posterior = Callable[[Tensor], TorchDistribution]

_announce = effectful(lambda value, constraint: value, type="param")


class Guide(Assembly):
    """A guide that owns its parameters; none lives in Pyro's global store."""

    def __call__(self, *args: object, **kwargs: object) -> object:
        result = super().__call__(*args, **kwargs)
        if not pyro.settings.get("module_local_params"):
            for name, alias in self.parameter_aliases():
                _announce(alias, name=name, constraint=constraints.real)
        return result
