"""A weight of its own for any sample site."""

from collections.abc import Mapping

from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import Message


class ScaleSites(Messenger):
    """Like `poutine.scale`, with a factor for each site by name. Other sites keep their scale."""

    def __init__(self, factors: Mapping[str, float]) -> None:
        super().__init__()
        self.factors = factors

    def _pyro_sample(self, msg: Message) -> None:
        if msg["name"] in self.factors:
            msg["scale"] = self.factors[msg["name"]] * msg["scale"]
