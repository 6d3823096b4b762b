"""How a margin `u_i - u_j` becomes a vote. One of these completes `ROVAEModel`."""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.models.base import Prior
from unbraid.models.priors import BetaPrior, LearnedPrior, NormalPrior
from unbraid.models.rovae.orders import NoisyOrder
from unbraid.models.rovae.trust_component import Latents, Trust, per_vote
from unbraid.models.rovae.vote_codes import FIRST_WON, TIE


class FullTrust(Trust):
    """VOVAE: every vote counts in full, s = 1."""

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        with pyro.plate("votes", margin.shape[-1], device=margin.device), poutine.scale(scale=alpha):
            pyro.sample("vote", dist.Bernoulli(logits=margin), obs=vote)  # Eq. 2

    def closed_form(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        return ((2 * vote - 1) * margin).sigmoid()


class GaussianTrust(Trust):
    """The paper's model: each vote has a trust score s = w², and s near 0 ignores the vote.

    With `adapt`, the posterior of the scores learns the mean and spread of `w`'s prior from the votes.
    """

    def __init__(self, mu_w: float = 10.0, sigma_w: float = 1.0, adapt: bool = False) -> None:
        super().__init__()
        self.adapt = adapt
        self.prior_w: Prior = NormalPrior(loc=mu_w, scale=sigma_w)

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        with pyro.plate("votes", margin.shape[-1], device=margin.device):
            w = pyro.sample("w", self.prior_w())  # Eq. 4
            with poutine.scale(scale=alpha):
                pyro.sample("vote", dist.Bernoulli(logits=w**2 * margin), obs=vote)  # Eq. 3

    def for_scores(self, sharpness: float, ties: bool, sides: bool) -> Trust:
        if self.adapt and type(self.prior_w) is NormalPrior:
            self.prior_w = LearnedPrior(math.sqrt(sharpness), math.sqrt(sharpness) / 2)
        return self

    def has_scale(self) -> bool:
        return isinstance(self.prior_w, LearnedPrior)


class MixtureTrust(Trust):
    """Each vote reports the order of its items faithfully, or turns it round.

    An annotator's reliability is the chance of a faithful vote: near 1 for a careful one, 1/2
    for a careless one and near 0 for one who has the scale reversed.
    """

    def __init__(
        self, n_votes: int, n_annotators: int = 1, prior: tuple[float, float] = (4.0, 1.0), ties: bool = False
    ) -> None:
        super().__init__()
        self.n_votes = n_votes
        self.n_annotators = n_annotators
        self.prior_reliability: Prior = BetaPrior(*prior)
        self.order = NoisyOrder(ties)
        self.ties = ties

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        m, device = margin.shape[-1], margin.device
        batch_share = m / self.n_votes  # all votes share the reliabilities, so a batch pays its part
        with (
            pyro.plate("annotators", self.n_annotators, device=device),
            poutine.scale(scale=alpha * batch_share),
        ):
            reliability = pyro.sample("reliability", self.prior_reliability())

        with pyro.plate("votes", m, device=device), poutine.scale(scale=alpha):
            chance = per_vote(annotator, reliability)
            faithful = pyro.sample("faithful", dist.Bernoulli(chance), infer={"enumerate": "parallel"})
            pyro.sample("vote", self.order((2 * faithful - 1) * margin), obs=vote)

    def closed_form(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
    ) -> Tensor | None:
        if type(self.order) is not NoisyOrder:
            return None
        faithful, turned = self.order.both_ways(margin, vote)
        return torch.lerp(turned, faithful, per_vote(annotator, shared["reliability"]))

    def careful(self, shared: Latents) -> Latents:
        return _fully_reliable(shared)

    def for_scores(self, sharpness: float, ties: bool, sides: bool) -> Trust:
        if type(self.order) is not NoisyOrder:
            return self
        self.order = self.order.restarted(sharpness)
        tie_habit = ties and self.ties
        if tie_habit or sides:
            return HabitTrust(self, tie_habit, sides)
        return self

    def has_scale(self) -> bool:
        return isinstance(self.order, NoisyOrder)


class HabitTrust(Trust):
    """The mixture for real annotators, whose guesses are no coin tosses.

    An annotator of reliability r looks at the items with probability |2r - 1|, and otherwise guesses.
    With fair guesses that is exactly `MixtureTrust`. Here each annotator has habits: how often a guess
    is a tie, and how often the rest go to the left. One who always ties, or always picks one side, so
    gets the reliability 1/2 of any other guesser.
    """

    def __init__(self, mixture: MixtureTrust, tie_habit: bool, sides: bool) -> None:
        super().__init__()
        self.n_votes = mixture.n_votes
        self.n_annotators = mixture.n_annotators
        self.ties = mixture.ties
        self.sided = sides
        self.prior_reliability = mixture.prior_reliability
        self.order = mixture.order
        self.prior_guess_tie: Prior | None = BetaPrior(1.0, 1.0) if tie_habit else None
        self.prior_guess_left: Prior | None = BetaPrior(1.0, 1.0) if sides else None

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        with (
            pyro.plate("annotators", self.n_annotators, device=margin.device),
            poutine.scale(scale=alpha * margin.shape[-1] / self.n_votes),
        ):
            habits = {"reliability": pyro.sample("reliability", self.prior_reliability())}
            if self.prior_guess_tie is not None:
                habits["guess_tie"] = pyro.sample("guess_tie", self.prior_guess_tie())
            if self.prior_guess_left is not None:
                habits["guess_left"] = pyro.sample("guess_left", self.prior_guess_left())

        with pyro.plate("votes", margin.shape[-1], device=margin.device), poutine.scale(scale=alpha):
            lean = 2 * per_vote(annotator, habits["reliability"]) - 1  # below 0, the scale is reversed
            looks = pyro.sample("looks", dist.Bernoulli(lean.abs()), infer={"enumerate": "parallel"})
            guess = torch.stack([per_vote(annotator, p) for p in self._guess(habits)], -1)
            order = self.order(lean.sign() * margin).probs
            order = order if self.ties else torch.stack([1 - order, order, 0 * order], -1)
            pyro.sample("vote", dist.Categorical(torch.where(looks[..., None] > 0, order, guess)), obs=vote)

    def _guess(self, shared: Latents) -> tuple[Tensor, Tensor, Tensor]:
        """Each annotator's chances to guess right, left and a tie."""
        tie = shared.get("guess_tie", torch.zeros_like(shared["reliability"]))
        left = shared.get("guess_left", 0.5)
        return (1 - tie) * (1 - left), (1 - tie) * left, tie

    def closed_form(self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents) -> Tensor:
        lean = 2 * per_vote(annotator, shared["reliability"]) - 1
        right, left, tie = (per_vote(annotator, p) for p in self._guess(shared))
        guess = torch.where(vote == TIE, tie, torch.where(vote == FIRST_WON, left, right))
        return lean.abs() * self.order.both_ways(lean.sign() * margin, vote)[0] + (1 - lean.abs()) * guess

    def careful(self, shared: Latents) -> Latents:
        return _fully_reliable(shared)

    def has_scale(self) -> bool:
        return isinstance(self.order, NoisyOrder)

    def annotator_variables(self, shared: Latents) -> dict[str, Tensor]:
        """The share of an annotator's votes that are ties by habit, and that go left less right by habit."""
        guesses = 1 - (2 * shared["reliability"] - 1).abs()
        right, left, tie = self._guess(shared)
        found = {}
        if "guess_tie" in shared:
            found["tie_tendency"] = guesses * tie
        if "guess_left" in shared:
            found["side_bias"] = guesses * (left - right)
        return found


def _fully_reliable(shared: Latents) -> Latents:
    return {name: torch.ones_like(v) if name == "reliability" else v for name, v in shared.items()}
