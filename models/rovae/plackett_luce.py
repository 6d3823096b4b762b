"""The distribution of a choice among several items, or of their ranking."""

from typing import NamedTuple

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

_NEVER = -1e4  # the logit of an item that cannot be picked


class Picks(NamedTuple):
    """Answers as series of picks, each by a softmax. The first three are `(..., picks, k)`.

    Attributes:
        picked: 1 at the item that was picked. A pick that did not happen has none.
        sign: 1 in a pick of the best, and -1 in a pick of the worst.
        log_share: What is added to each item's logit. It rules out those that are gone.
        pooling: `(..., k, k)`. If given, the logits are first averaged with these weights.
    """

    picked: Tensor
    sign: Tensor
    log_share: Tensor
    pooling: Tensor | None = None


class Ranking(dist.TorchDistribution):
    """Places for k items, by Plackett and Luce: the best is picked by a softmax, then the next, and so on.

    The worst is picked in the same way from the negated logits. A shared place has two readings:

    - In "ranks", the items that tie are one entry with their mean logit, and the entries are ranked. Which
      items tie is taken as given, so an item neither gains nor loses by having many equals.
    - In "partial" rankings, they were left unranked. In the last place that is exact, and in any other
      their unknown order gets Efron's approximation.

    Args:
        logits: `(..., k)`.
        like: Places, of which only the pattern counts. -1 marks an empty slot.
        kind: "best", "worst", "best-worst", "ranks" or "partial".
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
        picks = as_picks(value, self.kind)
        logits = self.logits
        if picks.pooling is not None:
            logits = (picks.pooling * logits[..., None, :]).sum(-1)
        dims = max(logits.dim(), value.dim())
        picked, sign, log_share = (_items_first(each, dims) for each in picks[:3])
        in_picks = sign * _items_first(logits[..., None, :], dims) + log_share
        log_prob = (picked * (in_picks - in_picks.logsumexp(0))).sum((0, 1))
        if self.kind != "partial":
            return log_prob
        equals = _tied(value).sum(-1)  # any of them could have been picked in each turn
        return log_prob + (picks.picked.sum(-1) * equals.log()).sum(-1)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """Places with the pattern of `like`."""
        logits = self.logits.expand(*sample_shape, *self.logits.shape)
        empty = (self.like < 0).expand_as(logits)
        gumbel = -torch.empty_like(logits).exponential_().log()
        if self.kind == "ranks":
            return _ranked_entries(logits, gumbel, self.like).masked_fill(empty, -1)
        seen = (logits + gumbel).masked_fill(empty, -torch.inf)
        if "worst" in self.kind:
            best = seen == seen.amax(-1, keepdim=True)
            seen = logits + torch.empty_like(logits).exponential_().log()
            seen = seen.masked_fill(best & ("best" in self.kind), torch.inf).masked_fill(empty, -torch.inf)
        places = self.like.masked_fill(self.like < 0, torch.inf).sort(-1).values.nan_to_num(posinf=-1)
        return places.expand_as(logits).gather(-1, seen.argsort(-1, descending=True).argsort(-1))


def as_picks(place: Tensor, kind: str) -> Picks:
    """The picks that give `(..., k)` places."""
    if kind in ("ranks", "partial"):
        return _picks_of_ranking(place, kind)
    best = place == 0
    worst = place == place.amax(-1, keepdim=True)
    shown = place >= 0
    turns = {
        "best": [(best, 1, shown)],
        "worst": [(worst, -1, shown)],
        "best-worst": [(best, 1, shown), (worst, -1, shown & ~best)],
    }[kind]
    return Picks(
        picked=torch.stack([picked.to(place) for picked, _, _ in turns], -2),
        sign=torch.stack([torch.full_like(place, sign) for _, sign, _ in turns], -2),
        log_share=torch.stack([_NEVER * (~among).to(place) for _, _, among in turns], -2),
    )


def _picks_of_ranking(place: Tensor, kind: str) -> Picks:
    """Each item has a pick of its own, among those that remain."""
    tied = _tied(place)
    below = (place[..., :, None] < place[..., None, :]).to(place)
    equals = tied.sum(-1)
    turn = _turns(tied)
    happens = ((place >= 0) & (place < place.amax(-1, keepdim=True))).to(place)
    pooling = None
    if kind == "ranks":
        stands_for_entry = (turn == 0).to(place)
        happens = happens * stands_for_entry
        share = (below + tied) * stands_for_entry[..., None, :]
        pooling = tied / equals[..., None]
    else:
        share = below + tied * (1 - turn / equals)[..., None]
    return Picks(happens.diag_embed(), torch.ones_like(share), share.log().clamp(min=_NEVER), pooling)


def _ranked_entries(logits: Tensor, gumbel: Tensor, like: Tensor) -> Tensor:
    """New places, in which the same items tie as in `like`."""
    tied = _tied(like)
    stands_for_entry = (_turns(tied) == 0) & (like >= 0)
    seen = (tied @ (logits / tied.sum(-1) + gumbel * stands_for_entry)[..., None])[..., 0]
    ahead = (seen[..., None, :] > seen[..., None]) & stands_for_entry[..., None, :] & (tied == 0)
    return ahead.sum(-1).to(logits)


def _items_first(values: Tensor, dims: int) -> Tensor:
    """`(..., picks, k)` as `(k, picks, ...)`, because sums along a short last axis are much slower."""
    return values[(None,) * (dims + 1 - values.dim())].movedim((-1, -2), (0, 1)).contiguous()


def _tied(place: Tensor) -> Tensor:
    return (place[..., :, None] == place[..., None, :]).to(place)


def _turns(tied: Tensor) -> Tensor:
    """How many of its equals stand before each item."""
    return tied.tril(-1).sum(-1)
