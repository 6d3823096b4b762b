"""Handlers that set how many times each vote and each prior counts."""

from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext

from pyro import poutine
from torch import Tensor


def weighted(weight: Tensor | None) -> AbstractContextManager:
    """A context in which each vote counts `weight` times."""
    return nullcontext() if weight is None else ScaleVotes(weight)


class CountOnce(poutine.messenger.Messenger):
    """A handler that takes any scale off the sites `names`."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.names = names

    def _pyro_sample(self, msg: dict) -> None:
        if msg["name"] in self.names:
            msg["scale"] = 1.0


class ScaleVotes(poutine.messenger.Messenger):
    """A handler that multiplies the scale of each site with an entry for each vote by `weight`."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def _pyro_sample(self, msg: dict) -> None:
        plates = msg["cond_indep_stack"]
        if any(plate.size == len(self.weight) and plate.name != "annotators" for plate in plates):
            msg["scale"] = msg["scale"] * self.weight
