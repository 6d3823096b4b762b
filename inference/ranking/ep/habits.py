"""How each annotator guesses, for expectation propagation: Beta posteriors from counts of their guesses."""

import numpy as np
import torch
from torch import Tensor

from unbraid.models import PairTrust
from unbraid.models.rovae.vote_codes import FIRST_WON, SECOND_WON, TIE, outcome

#: The odds of a guess at the start. The rounds soon raise them where needed, but lower them only slowly.
_FIRST_GUESSES = 0.1


class Habits:
    """The habits of the annotators `who` of some votes, each of which stands `count` times.

    Attributes:
        guess: The probability of each vote as a guess, judged by its annotator's other votes.
        counts: By site, `(2, annotators)` expected numbers of guesses with and without that habit's outcome.
    """

    def __init__(self, trust: PairTrust, vote: Tensor, who: np.ndarray, count: np.ndarray) -> None:
        self.trust = trust
        self.vote = vote
        self.who = who
        self.count = count
        result = outcome(vote).cpu().numpy()
        outcomes = {
            "guess_tie": [result == TIE, result != TIE],
            "guess_left": [result == FIRST_WON, result == SECOND_WON],
        }
        self.outcomes = {
            name: np.array(outcomes[name]) for name in trust.annotator_priors() if name in outcomes
        }
        self.counts: dict[str, np.ndarray] = {}
        self.update(np.zeros(len(count), np.float32))
        if "guess_tie" in self.outcomes:
            with torch.no_grad():
                seen = trust.both_ways(torch.zeros_like(vote), vote)[0].cpu().numpy()
            self.update(_FIRST_GUESSES * self.guess / (_FIRST_GUESSES * self.guess + seen))

    def update(self, guessed: np.ndarray) -> None:
        """Count the guesses, given the chance that each vote was one."""
        chances = {}
        for name, outcomes in self.outcomes.items():
            own = guessed * outcomes
            n = self.trust.n_annotators
            self.counts[name] = np.array([np.bincount(self.who, self.count * each, n) for each in own])
            posterior = self._posterior(name).detach().cpu().numpy()
            others = (posterior[:, self.who] - self.count.clip(max=1) * own).clip(1e-3)
            chances[name] = self.vote.new_tensor(others[0] / others.sum(0))
        self.guess = self.trust.guess(self.vote, chances).to(self.vote).cpu().numpy()

    def _prior(self, name: str) -> Tensor:
        prior = self.trust.annotator_priors()[name]()
        return torch.stack([prior.concentration1, prior.concentration0]).reshape(2, -1)

    def _posterior(self, name: str) -> Tensor:
        return self._prior(name) + self.vote.new_tensor(self.counts[name])

    def log_evidence(self) -> Tensor:
        """The log probability of the counts, as far as it depends on the parameters of the habits' priors."""
        total = self.vote.new_zeros(())
        for name in self.counts:
            total = total + (_log_beta(self._posterior(name)) - _log_beta(self._prior(name))).sum()
        return total

    def draws(self, count: int, random: np.random.Generator) -> dict[str, np.ndarray]:
        """`(count, annotators)` draws by site."""
        found = {}
        for name in self.counts:
            a, b = self._posterior(name).detach().cpu().numpy()
            found[name] = random.beta(a, b, (count, len(a))).clip(1e-6, 1 - 1e-6)
        return found


def _log_beta(counts: Tensor) -> Tensor:
    counts = counts.double()
    return counts.lgamma().sum(0) - counts.sum(0).lgamma()
