"""The posterior of each annotator's reliability, on a grid, for expectation propagation.

A vote of an annotator with the reliability r has the probability |2r - 1| seen + (1 - |2r - 1|) guess,
where `seen` is its probability for one who looks, the right way round if r is above 1/2 and else reversed.
So a vote tells about r only through two ratios. These are counted into bins, and the cost of the grid
does not grow with the votes.
"""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from unbraid.inference.ranking.trust.probing import has_story
from unbraid.models import GradedTrust, HabitTrust, MixtureTrust, NoisyOrder, Trust
from unbraid.models.rovae.vote_codes import FIRST_WON, SECOND_WON, TIE

_LOG_RATIOS = (-10.0, 6.0)


def has_crowd(trust: Trust) -> bool:
    """Whether this component's shared latents are the stock reliabilities and habits."""
    if has_story(trust, GradedTrust):
        return trust.prior_reliability is not None
    if not (has_story(trust, MixtureTrust) or has_story(trust, HabitTrust)):
        return False
    habits = [prior() for prior in _habit_priors(trust).values()]
    return type(trust.order) is NoisyOrder and all(isinstance(h, torch.distributions.Beta) for h in habits)


def _habit_priors(trust: Trust) -> dict:
    priors = {name: getattr(trust, f"prior_{name}", None) for name in ("guess_tie", "guess_left")}
    return {name: prior for name, prior in priors.items() if prior is not None}


class Crowd:
    """The annotators of some votes.

    Attributes:
        looks: `(2, votes)`: the chances that a vote's annotator looked the right way round, and reversed,
            judged by their other votes.
        guess: The probability of each vote as a guess, or None where a guess is a fair coin on the order.
    """

    def __init__(self, trust: Trust, vote: Tensor, annotator: Tensor | None, count: np.ndarray) -> None:
        self.trust = trust
        self.like = vote
        self.vote = vote.cpu().numpy()
        self.count = count
        self.who = np.zeros(len(count), int) if annotator is None else annotator.cpu().numpy()
        self.n = int(trust.n_annotators)  # type: ignore[arg-type]

        busiest = np.bincount(self.who, count).max()
        half = int(np.clip(2 * np.sqrt(busiest), 32, max(2e6 / self.n, 32)))
        # r = sin² of an angle, on which posteriors are equally wide.
        self.angles = np.linspace(0, np.pi / 2, 2 * half + 1)
        self.nodes = np.sin((self.angles[1:] + self.angles[:-1]) / 2) ** 2
        self.lean = (2 * self.nodes[half:] - 1).astype(np.float32)
        self.bins = int(np.clip(5e5 / self.n, 17, 129))
        ratios = np.exp(np.linspace(*_LOG_RATIOS, self.bins, dtype=np.float32))
        self.chances = 1 - self.lean + np.outer(ratios, self.lean)

        self.first_prior = self.log_prior().detach().cpu().numpy()
        self.log_likelihood = np.zeros((self.n, 2 * half), np.float32)
        self.posterior = special.softmax(self.log_likelihood + self.first_prior, 1)
        at_first = [side[0] @ self.lean for side in _sides(self.posterior)]
        self.looks = np.outer(at_first, np.ones(len(count))).astype(np.float32)
        self.habits: dict[str, np.ndarray] = {}
        self.guess = self._guesses(np.zeros(len(count)))

    def log_prior(self) -> Tensor:
        """The log probability of each cell of the grid."""
        density = self.trust.prior_reliability().log_prob(self.like.new_tensor(self.nodes)[:, None])  # type: ignore[operator]
        return (density.T + self.like.new_tensor(np.log(np.diff(np.sin(self.angles) ** 2)))).log_softmax(1)

    def update(self, seen: np.ndarray) -> None:
        """Take in `seen`: each vote's probability for one who looks the right way round, and reversed."""
        guess = seen.mean(0) if self.guess is None else self.guess
        low, high = _LOG_RATIOS
        place = (np.log((seen + 1e-30) / (guess + 1e-30)).clip(low, high - 1e-3) - low) / (high - low)
        place *= self.bins - 1
        cell = self.who * self.bins + place.astype(int)
        above = place % 1

        halves = []
        for side in range(2):
            size = self.n * self.bins
            counts = np.bincount(cell[side], self.count * (1 - above[side]), size)
            counts += np.bincount(cell[side] + 1, self.count * above[side], size)
            halves.append(counts.reshape(self.n, -1) @ np.log(self.chances))
        self.log_likelihood = np.column_stack([halves[1][:, ::-1], halves[0]])
        self.posterior = special.softmax(self.log_likelihood + self.log_prior().detach().cpu().numpy(), 1)

        def without_own(weights: np.ndarray, side: int) -> np.ndarray:
            """Dividing by a vote's own probability takes it out of its annotator's posterior again."""
            table = (weights @ (1 / self.chances.T)).ravel()
            return table[cell[side]] * (1 - above[side]) + table[cell[side] + 1] * above[side]

        total = np.zeros(len(self.count), np.float32)
        for side, posterior in enumerate(_sides(self.posterior.astype(np.float32))):
            looked = without_own(posterior * self.lean, side)
            self.looks[side] = looked
            total += looked
            total += without_own(posterior * (1 - self.lean), side)
        self.looks /= total
        guessed = (1 - self.looks.sum(0)) * guess
        self.guess = self._guesses(guessed / (guessed + (self.looks * seen).sum(0) + 1e-30))

    def _guesses(self, guessed: np.ndarray) -> np.ndarray | None:
        """Count the annotators' habits, given the chance that each vote was a guess."""
        if isinstance(self.trust, GradedTrust):
            return self.trust.guess(self.like).cpu().numpy()
        if not isinstance(self.trust, HabitTrust):
            return None
        tie = self.vote == TIE
        outcomes = {"guess_tie": [tie, ~tie], "guess_left": [self.vote == FIRST_WON, self.vote == SECOND_WON]}
        chance = {"guess_tie": 0.0, "guess_left": 0.5}
        for name, prior in _habit_priors(self.trust).items():
            own = guessed * np.array(outcomes[name])
            before = np.array([[prior().concentration1.item()], [prior().concentration0.item()]])
            self.habits[name] = before + [np.bincount(self.who, self.count * each, self.n) for each in own]
            others = self.habits[name][:, self.who] - self.count.clip(max=1) * own
            chance[name] = others[0] / others.sum(0)
        side = np.where(self.vote == FIRST_WON, chance["guess_left"], 1 - np.asarray(chance["guess_left"]))
        return np.where(tie, chance["guess_tie"], (1 - np.asarray(chance["guess_tie"])) * side)

    def expected_log_prior(self) -> Tensor:
        """A term whose gradient in the parameters of the crowd's prior is that of the log evidence."""
        log_prior = self.log_prior()
        weights = self.posterior.sum(0, keepdims=True) if len(log_prior) == 1 else self.posterior
        return (self.like.new_tensor(weights) * log_prior).sum()

    def mirror_gain(self) -> float:
        """By how many nats the prior favours the mirror image, with every score and annotator reversed."""
        as_is = special.logsumexp(self.log_likelihood + self.first_prior, 1)
        mirrored = special.logsumexp(self.log_likelihood[:, ::-1] + self.first_prior, 1)
        return float((mirrored - as_is).sum())

    def mean_logits(self) -> np.ndarray:
        """The posterior mean of each reliability's logit."""
        return self.posterior @ special.logit(self.nodes)

    def draws(self, count: int, random: np.random.Generator) -> dict[str, np.ndarray]:
        """`(count, annotators)` draws by site. Those of the reliabilities are spread evenly."""
        levels = random.permuted(np.tile((np.arange(count) + 0.5) / count, (self.n, 1)), axis=1)
        rows = np.arange(self.n)[:, None]
        cumulative = np.pad(self.posterior.cumsum(1, dtype=float), ((0, 0), (1, 0)))
        cumulative /= cumulative[:, -1:]
        angles = np.interp(levels + rows, (cumulative + rows).ravel(), np.tile(self.angles, self.n))
        found = {"reliability": np.sin(angles.T) ** 2}
        return found | {name: random.beta(a, b, (count, self.n)) for name, (a, b) in self.habits.items()}


def _sides(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The halves of the grid above and below 1/2, each from the middle outwards."""
    half = grid.shape[1] // 2
    return grid[:, half:], grid[:, half - 1 :: -1]
