"""How a margin `u_i - u_j` becomes a vote. Each choice of `trust` switches on parts of one story."""

import math

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.models.base import Prior
from unbraid.models.priors import (
    BetaPrior,
    FactorPrior,
    LearnedPrior,
    NormalPrior,
    SharpnessPrior,
    Slab,
    TiePrior,
)
from unbraid.models.rovae.annotators import AnnotatorTrust
from unbraid.models.rovae.orders import GradedOrder, NoisyOrder, Order
from unbraid.models.rovae.parameters import ParameterPrior
from unbraid.models.rovae.trust_component import Latents, Trust, per_vote
from unbraid.models.rovae.vote_codes import FIRST_WON, N_OUTCOMES, TIE, is_possible, outcome

_HABITS = ("guess_tie", "guess_left")


class PairTrust(AnnotatorTrust):
    """The story of a vote on two items, with every part switched off. Equation numbers are the ROVAE paper's.

    An annotator who looks sees the `order` of the items through the vote's trust score s = w². One who does
    not has w = 0 and guesses by habit: `guess_tie` of the guesses are ties, and `guess_left` of the rest go
    to the left. `side_advantage` is what the left side is worth to all who look, in log odds.
    """

    annotator_sites = (*AnnotatorTrust.annotator_sites, *_HABITS)

    def __init__(self, order: Order, n_annotators: int = 1, n_votes: int = 0) -> None:
        super().__init__(n_annotators, n_votes)
        self.order = order
        self.ties = order.ties
        self.n_grades = order.n_grades
        self.prior_guess_tie: Prior | None = None
        self.prior_guess_left: Prior | None = None
        self.side_advantage: nn.Parameter | None = None

    def forward(self, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, alpha: float) -> None:
        shared = self.sample_annotators(margin, alpha)
        with pyro.plate("votes", margin.shape[-1], device=margin.device):
            w = self.sample_w(annotator, shared)  # Eq. 4
            lead = w**2 * self.with_side(margin, shared)
            with poutine.scale(scale=alpha):
                if "reliability" in shared:
                    lean = self.lean(annotator, shared)
                    looks = pyro.sample("looks", dist.Bernoulli(lean.abs()), infer={"enumerate": "parallel"})
                    answer = self.seen_or_guessed(looks, lean.sign() * lead, annotator, shared)
                else:
                    answer = self.order(lead)  # Eq. 3
                pyro.sample("vote", answer, obs=vote)

    def with_side(self, margin: Tensor, shared: Latents) -> Tensor:
        """`margin`, with the advantage of the left side."""
        if self.side_advantage is None:
            return margin
        return margin + shared.get("side_advantage", self.side_advantage) / self.sharpness()

    def seen_or_guessed(
        self, looks: Tensor, lead: Tensor, annotator: Tensor | None, shared: Latents
    ) -> dist.TorchDistribution:
        """The distribution of a vote that follows `lead` if its annotator `looks`, and else their habits."""
        codes = torch.arange(N_OUTCOMES * self.n_grades, device=lead.device)
        seen, turned = self.order.both_ways(lead[..., None], codes)
        habits = {name: per_vote(annotator, shared[name])[..., None] for name in _HABITS if name in shared}
        guess = (seen + turned) / 2 if self.guesses_see_ties else self.guess(codes, habits)
        return dist.Categorical(
            is_possible(codes, self.ties) * torch.where(looks[..., None] > 0, seen, guess)
        )

    @property
    def guesses_see_ties(self) -> bool:
        """Without a habit for ties, one who guesses still sees a tie, and tosses a coin for a winner."""
        return self.ties and self.n_grades == 1 and self.prior_guess_tie is None

    def guess(self, vote: Tensor, habits: Latents) -> Tensor:
        """The probability of each vote as a guess. Without `habits`, all answers are equally likely."""
        tie = habits.get("guess_tie", self.ties / (2 * self.n_grades + 1))
        left = habits.get("guess_left", 0.5)
        side = torch.where(outcome(vote) == FIRST_WON, left, 1 - left)
        return torch.where(vote == TIE, tie, (1 - tie) * side / self.n_grades)

    def both_ways(self, lead: Tensor, vote: Tensor) -> tuple[Tensor, Tensor]:
        """The probability of `vote` for one who looks the right way round, and reversed, over the slab."""
        return self.order.both_ways(lead, vote, [w**2 for w in self.slab_points()])

    def closed_form(
        self, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
    ) -> Tensor | None:
        if not self.slab_points():
            return None
        lead = self.w_factor(annotator, shared) ** 2 * self.with_side(margin, shared)
        if "reliability" not in shared:
            return self.both_ways(lead, vote)[0]
        lean = self.lean(annotator, shared)
        seen, turned = self.both_ways(lean.sign() * lead, vote)
        habits = {name: per_vote(annotator, shared[name]) for name in _HABITS if name in shared}
        guess = (seen + turned) / 2 if self.guesses_see_ties else self.guess(vote, habits)
        return torch.lerp(guess.to(seen), seen, lean.abs())

    def sharpness(self) -> Tensor | float:
        return self.order.sharpness()

    def has_scale(self) -> bool:
        return type(self.order) is not Order or isinstance(self.prior_w, LearnedPrior)

    def for_scores(self, sharpness: float, ties: bool, sides: bool) -> Trust:
        if type(self.order) is NoisyOrder:
            self.order = self.order.restarted(sharpness)
        if self.prior_reliability is not None:
            self.add_habits(ties, sides)
        return self

    def add_habits(self, ties: bool, sides: bool) -> None:
        """Let each annotator guess in their own way: with more or fewer ties, and more often on one side."""
        if ties and self.ties and self.prior_guess_tie is None:
            self.prior_guess_tie = BetaPrior(1.0, 1.0)
        if sides and self.prior_guess_left is None:
            self.prior_guess_left = BetaPrior(1.0, 1.0)
            self.sided = True

    def careful(self, shared: Latents) -> Latents:
        """A careful judge also favours no side."""
        careful = dict(super().careful(shared))
        if self.side_advantage is not None:
            careful["side_advantage"] = self.side_advantage.new_zeros(1, 1)
        return careful

    def annotator_variables(self, shared: Latents) -> dict[str, Tensor]:
        """Also the share of votes that are ties by habit, and the share that go left less right by habit."""
        found = super().annotator_variables(shared)
        if "guess_tie" in shared:
            found["tie_tendency"] = (1 - self.lean(None, shared).abs()) * shared["guess_tie"]
        if "guess_left" in shared:
            decided_guesses = 1 - self.lean(None, shared).abs() - found.get("tie_tendency", 0)
            found["side_bias"] = decided_guesses * (2 * shared["guess_left"] - 1)
        return found


class CrowdTrust(PairTrust):
    """The default: every part of the story is on. A lone annotator's `w` is the crowd's."""

    def __init__(
        self,
        n_votes: int,
        n_annotators: int = 1,
        prior: tuple[float, float] = (4.0, 1.0),
        ties: bool = False,
        side_advantage: bool = False,
        n_grades: int = 1,
    ) -> None:
        super().__init__(_learned_order(n_grades, ties), n_annotators, n_votes)
        self.prior_reliability = BetaPrior(*prior)
        self.order.prior_log_sharpness = SharpnessPrior(3.0)
        self.prior_w = Slab()
        if n_annotators > 1:
            self.prior_w_factor = FactorPrior(learned=False)
        self.add_habits(ties, side_advantage)
        if side_advantage:
            self.side_advantage = nn.Parameter(torch.tensor(0.0))
            self.prior_side_advantage = ParameterPrior()

    def for_scores(self, sharpness: float, ties: bool, sides: bool) -> Trust:
        super().for_scores(sharpness, ties, sides)
        if isinstance(self.order.prior_log_sharpness, ParameterPrior):
            self.order.prior_log_sharpness = SharpnessPrior(sharpness)
        return self

    def pool(self, learn_reliability: bool) -> None:
        super().pool(learn_reliability)
        if type(self.prior_guess_tie) is BetaPrior:
            self.prior_guess_tie = TiePrior()


class MixtureTrust(PairTrust):
    """The spike without the slab: a vote is a guess, or else has the same `s` as any other."""

    def __init__(
        self,
        n_votes: int,
        n_annotators: int = 1,
        prior: tuple[float, float] = (4.0, 1.0),
        ties: bool = False,
        n_grades: int = 1,
    ) -> None:
        super().__init__(_learned_order(n_grades, ties), n_annotators, n_votes)
        self.prior_reliability = BetaPrior(*prior)


class GaussianTrust(PairTrust):
    """The paper's model, which is the slab without the spike: w ~ N(mu_w, sigma_w²), whoever votes.

    With `adapt`, the posterior of the scores learns that mean and spread from the votes.
    """

    def __init__(self, mu_w: float = 10.0, sigma_w: float = 1.0, adapt: bool = False) -> None:
        super().__init__(Order())
        self.adapt = adapt
        self.prior_w = NormalPrior(loc=mu_w, scale=sigma_w)

    def for_scores(self, sharpness: float, ties: bool, sides: bool) -> Trust:
        if self.adapt and type(self.prior_w) is NormalPrior:
            self.prior_w = LearnedPrior(math.sqrt(sharpness), math.sqrt(sharpness) / 2)
        return self


class FullTrust(PairTrust):
    """VOVAE, the paper's Eq. 2: every vote counts in full, s = 1."""

    def __init__(self) -> None:
        super().__init__(Order())


def _learned_order(n_grades: int, ties: bool) -> Order:
    return NoisyOrder(ties) if n_grades == 1 else GradedOrder(n_grades, ties)
