"""Trust components for answers that say more than who won: grades, and choices among several items.

In both, an annotator of reliability r looks at the items with probability |2r - 1|, and otherwise answers
at random. Below 1/2 the scale is reversed. With `prior_reliability=None`, everybody looks.
"""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions import constraints
from torch import Tensor

from unbraid.models.base import Prior
from unbraid.models.rovae.orders import GradedOrder
from unbraid.models.rovae.trust_base import Latents, Trust, per_vote


class _Attentive(Trust):
    """What the two have in common: who looks, and which way round."""

    def __init__(self, n_annotators: int, prior_reliability: Prior | None) -> None:
        super().__init__()
        self.n_annotators = n_annotators
        self.prior_reliability = prior_reliability

    def _sample_reliability(self, device: torch.device) -> Latents:
        if self.prior_reliability is None:
            return {}
        with pyro.plate("annotators", self.n_annotators, device=device):
            return {"reliability": pyro.sample("reliability", self.prior_reliability())}

    def _lean(self, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        if "reliability" not in shared:
            return vote.new_ones(1)
        return 2 * per_vote(annotator, shared["reliability"]) - 1

    def careful(self, shared: Latents) -> Latents:
        """The shared latents of annotators who always look."""
        return {name: torch.ones_like(value) for name, value in shared.items()}


class GradedTrust(_Attentive):
    """Votes from "much worse" to "much better". `vote` is as usual, plus 3 for each grade above the first."""

    def __init__(self, n_grades: int, ties: bool, n_annotators: int, prior_reliability: Prior | None) -> None:
        super().__init__(n_annotators, prior_reliability)
        self.n_grades = n_grades
        self.ties = ties
        self.order = GradedOrder(n_grades, ties)

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        """Observe the site "vote"."""
        lean = self._lean(margin, annotator, self._sample_reliability(margin.device))
        with pyro.plate("votes", margin.shape[-1], device=margin.device), poutine.scale(scale=alpha):
            looks = pyro.sample("looks", dist.Bernoulli(lean.abs()), infer={"enumerate": "parallel"})
            seen = self.order(lean.sign() * margin).probs
            guess = self.guess(torch.arange(seen.shape[-1], device=margin.device), None, {})
            pyro.sample("vote", dist.Categorical(torch.where(looks[..., None] > 0, seen, guess)), obs=vote)

    def guess(self, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """The probability of each vote if its annotator guesses."""
        possible = (vote % 3 != 2) | ((vote == 2) & self.ties)
        return possible / (2 * self.n_grades + self.ties)

    def closed_form(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """p(vote | margin, shared)."""
        lean = self._lean(margin, annotator, shared)
        seen = self.order.both_ways(lean.sign() * margin, vote)[0]
        return lean.abs() * seen + (1 - lean.abs()) * self.guess(vote, annotator, shared)

    def has_scale(self) -> bool:
        """It learns its sharpness."""
        return True


class ChoiceTrust(_Attentive):
    """Choices among several items. One answer is one observation, and has one switch.

    `margin` is `(answers, k)`: by how much each item shown leads the first. `vote` has the same shape, and
    holds each item's place, as `Choices.rank` does. Plain pairs are taken too, as choices between two.

    Margins are logits, and the spread of the scores is learned. A learned sharpness would say the same,
    but it trades off against all scores at once, along a ridge on which a sampler is slow.
    """

    def __init__(self, kind: str, n_annotators: int, prior_reliability: Prior | None) -> None:
        super().__init__(n_annotators, prior_reliability)
        self.kind = kind

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        """Observe the site "vote"."""
        lean = self._lean(margin, annotator, self._sample_reliability(margin.device))
        several = vote is not None and vote.dim() == 2
        size = len(vote) if vote is not None else margin.shape[-1]
        with pyro.plate("votes", size, device=margin.device), poutine.scale(scale=alpha):
            looks = pyro.sample("looks", dist.Bernoulli(lean.abs()), infer={"enumerate": "parallel"})
            slope = looks * lean.sign()  # one who guesses sees all items as equal
            if vote is not None and several:
                pyro.sample("vote", Ranking(slope[..., None] * margin, vote, self.kind), obs=vote)
            else:
                pyro.sample("vote", dist.Bernoulli(logits=slope * margin), obs=vote)

    def log_chance(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """log p(vote | margin, shared)."""
        seen, guessed = self.log_both_ways(margin, vote, annotator, shared)
        return torch.logaddexp(seen, guessed)

    def log_both_ways(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
    ) -> tuple[Tensor, Tensor]:
        """The log probability that the annotator looked and answered so, and that they guessed so."""
        lean = self._lean(margin, annotator, shared)
        if vote.dim() == 1:
            seen = dist.Bernoulli(logits=lean.sign() * margin).log_prob(vote)
            guessed = torch.full_like(vote, -math.log(2))
        else:
            seen = Ranking(lean.sign()[..., None] * margin, vote, self.kind).log_prob(vote)
            guessed = Ranking(torch.zeros_like(vote), vote, self.kind).log_prob(vote)
        return seen + (lean.abs() + 1e-30).log(), guessed + (1 - lean.abs() + 1e-30).log()

    def closed_form(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        """p(vote | margin, shared)."""
        return self.log_chance(margin, vote, annotator, shared).exp()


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
