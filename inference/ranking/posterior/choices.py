"""A Gaussian posterior of the scores from choices among several. Its answers average over joint draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.particles import Particles
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.trust import integration, summaries
from unbraid.inference.ranking.trust.probing import BoundTrust

_NUMBERS_AT_ONCE = 2**21
_DRAWS = 32  # for the columns of a fitted answer, which has already narrowed its items' scores


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ChoicePosterior(GaussianPosterior):
    """The posterior that expectation propagation finds for choices.

    Attributes:
        cavity, out_of_fold: Of the lead of each answer's best item over its worst.
        left_out: The log probability of each trained answer, given all the others.
    """

    saved = (*GaussianPosterior.saved, "left_out")

    left_out: np.ndarray

    def log_likelihood(self, scores: Scores, votes: Observations, graded: bool) -> np.ndarray:
        if not votes.choices:
            return super().log_likelihood(scores, votes, graded)
        count = 2 * int(np.clip(2e7 / votes.vote.size / votes.vote.shape[1], 32, 500))
        with self.reading():
            found = [
                integration.log_chance(*drawn).logsumexp(0) for drawn in self._drawn(scores, votes, count)
            ]
        return torch.cat(found).cpu().numpy().astype(float) - np.log(count)

    def leave_one_out(self) -> np.ndarray:
        """The log probability of each fitted answer, given all the others. NaN if it prefers no item."""
        found = self.left_out.astype(float)
        held_out = ~self.trained & ~self.data.tie
        if held_out.any():
            found[held_out] = self.log_likelihood(self.raw, self.data.take(held_out), False)
        return found

    def p_wrong(self, rows: np.ndarray) -> Tensor:
        """The share of each answer's pairs that contradict the true order."""
        answers = self.data.take(rows)
        n, k = answers.pairs.shape
        first, second = np.triu_indices(k, 1)
        pairs = np.column_stack([answers.pairs[:, first].ravel(), answers.pairs[:, second].ravel()])
        distinct, inverse = np.unique(pairs @ [answers.n_items, 1], return_inverse=True)
        mean, std = self.raw.margins(np.column_stack(np.divmod(distinct, answers.n_items)))
        lead = np.zeros((n, k, k), np.float32)
        lead[:, first, second] = (mean / std)[inverse].reshape(n, -1)
        worse = torch.special.ndtr(self.tensor(lead.swapaxes(1, 2) - lead))
        return summaries.share_wrong(self.tensor(answers.vote), worse)

    def own_columns(self, rows: np.ndarray) -> dict[str, Tensor]:
        if self.vote_sites or not self.shared:
            return super().own_columns(rows)
        each = [
            weight * summaries.chance_of_guess(bound, margin)
            for bound, margin, weight in self._weighted(rows)
        ]
        return {"p_ignored": torch.cat(each, 1).sum(0)}

    def particles(self, rows: np.ndarray, jitter: bool) -> Particles:
        each = [Particles.of(*drawn) for drawn in self._weighted(rows)]
        values = {name: torch.cat([part.values[name] for part in each], 1) for name in each[0].values}
        probabilities = torch.cat([part.probabilities for part in each], 1)
        return Particles(values, probabilities, torch.zeros_like(probabilities))

    def _weighted(self, rows: np.ndarray) -> Iterator[tuple[BoundTrust, Tensor, Tensor | float]]:
        """Fitted answers at weighted draws. One that the posterior has not seen in full reweights those."""
        answers = self.data.take(rows)
        unseen = 1 - self.trained[rows] * np.minimum(answers.per_vote.get("vote_weight", 1), 1)
        for bound, margin in self._drawn(self.raw, answers, _DRAWS):
            power, unseen = np.split(unseen, [len(bound.vote)])
            if power.any():
                yield (
                    bound,
                    margin,
                    (margin.new_tensor(power) * integration.log_chance(bound, margin)).softmax(0),
                )
            else:
                yield bound, margin, 1 / _DRAWS

    def _drawn(
        self, scores: Scores, answers: Observations, count: int
    ) -> Iterator[tuple[BoundTrust, Tensor]]:
        """Some `answers` at a time, with margins at `count` draws. The panel stands in for unknown voters."""
        numbers = np.arange(count)
        needed, places = np.unique(answers.pairs, return_inverse=True)
        shown = self.tensor(places.reshape(answers.pairs.shape))
        half = scores.take(needed).draws(numbers[: count // 2], np.random.default_rng(0))
        u = self.tensor(np.concatenate([half, 2 * scores.mean[needed] - half]).astype(np.float32))
        shared = self.shared_draws(numbers)
        who = np.full(len(answers), -1) if answers.annotator is None else answers.annotator
        panel = np.zeros(1, int) if self.data.annotator is None else self.data.annotator[self.panel]
        size = max(_NUMBERS_AT_ONCE // (count * shown.shape[1] ** 2), 1)
        for start in range(0, len(answers), size):
            rows = slice(start, start + size)
            judges = self.tensor(np.where(who[rows] < 0, panel[numbers % len(panel), None], who[rows]))
            of_answers = {name: values.gather(1, judges) for name, values in shared.items()}
            yield BoundTrust(self.trust, self.tensor(answers.vote[rows]), None, of_answers), u[:, shown[rows]]
