"""The distribution of a choice among several items, or of their ranking."""

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor


class Ranking(dist.TorchDistribution):
    """Places for k items, by Plackett and Luce: the best is picked by a softmax, then the next, and so on.

    The worst is picked in the same way from the negated logits. Items that share a place were picked in
    some order that is not known, for which Efron's approximation is used.

    Args:
        logits: `(..., k)`.
        like: Places, of which only the pattern counts: how many there are of each. -1 marks an empty slot.
        kind: "best", "worst", "best-worst" or "ranks".
    """

    arg_constraints: dict = {}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(self, logits: Tensor, like: Tensor, kind: str) -> None:
        self.logits = logits + torch.zeros_like(like)
        self.like = like
        self.kind = kind
        super().__init__(self.logits.shape[:-1], self.logits.shape[-1:], validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log probability of the places `value`."""
        # The items' axis goes first, because sums along a short last axis are several times slower.
        logits, value = (x.movedim(-1, 0) for x in torch.broadcast_tensors(self.logits, value))
        shown = value >= 0
        last = value == value.amax(0)
        if self.kind == "ranks":
            return _log_ranks(logits, value, shown & ~last)
        if self.kind == "best":
            return _log_pick(logits, value == 0, shown)
        if self.kind == "worst":
            return _log_pick(-logits, last, shown)
        return _log_pick(logits, value == 0, shown) + _log_pick(-logits, last, value > 0)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """Places with the pattern of `like`."""
        logits = self.logits.expand(*sample_shape, *self.logits.shape)
        empty = (self.like < 0).expand_as(logits)
        gumbel = -torch.empty_like(logits).exponential_().log()
        seen = (logits + gumbel).masked_fill(empty, -torch.inf)
        if "worst" in self.kind:
            best = seen == seen.amax(-1, keepdim=True)
            seen = logits + torch.empty_like(logits).exponential_().log()
            seen = seen.masked_fill(best & ("best" in self.kind), torch.inf).masked_fill(empty, -torch.inf)
        places = self.like.masked_fill(self.like < 0, torch.inf).sort(-1).values.nan_to_num(posinf=-1)
        return places.expand_as(logits).gather(-1, seen.argsort(-1, descending=True).argsort(-1))


def _log_pick(logits: Tensor, picked: Tensor, among: Tensor) -> Tensor:
    """The log probability that a softmax over the items `among` gives the one that is `picked`."""
    return (logits * picked.to(logits)).sum(0) - (logits - 1e4 * ~among).logsumexp(0)


def _log_ranks(logits: Tensor, place: Tensor, picked: Tensor) -> Tensor:
    """The log probability that the items `picked` get their places, each among those that remain."""
    tied = (place[:, None] == place).to(logits)
    below = (place[:, None] < place).to(logits)
    turn = tied.cumsum(1).diagonal().movedim(-1, 0) - 1  # how many of its equals were picked before an item
    remaining = below + tied * (1 - turn / tied.sum(1))[:, None]
    logits = (logits - logits.detach().amax(0)).clamp(min=-60)
    total = (remaining * logits.exp()).sum(1)
    return (picked.to(logits) * (logits - total.log() + (turn + 1).log())).sum(0)
