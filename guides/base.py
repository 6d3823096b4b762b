"""What every guide shares."""

from collections.abc import Callable

from pyro.distributions import TorchDistribution
from torch import Tensor

from unbraid.models.base import Trainable

Posterior = Callable[[Tensor], TorchDistribution]


class Guide(Trainable):
    """A guide that owns its parameters; none lives in Pyro's global store."""
