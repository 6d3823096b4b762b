"""Whether ties say that two items are close, or only say something about the annotator.

Real ties often have another cause, such as two equally useless answers. Read as closeness, they drive the
items that seldom tie to the ends of the scale. So both readings are fitted, and the winners decide.
"""

import copy
from collections.abc import Callable

import numpy as np
import torch

from unbraid.data.batches import to_device
from unbraid.data.votes.resolved import Votes
from unbraid.inference.quadrature import gaussian_points
from unbraid.models import HabitTrust, Trust
from unbraid.rovae.ballots import arguments_of
from unbraid.rovae.posterior import chunks
from unbraid.rovae.regression import Regression, judges_of

Fit = tuple[Regression, list[float]]


def better_reading(fit: Callable[[Trust], Fit], trust: Trust, votes: Votes, trained: np.ndarray) -> Fit:
    """`fit(trust)`, unless ties by habit alone predict the winners better by two standard errors."""
    decided = np.flatnonzero(trained & ~votes.tie)
    if not isinstance(trust, HabitTrust) or trust.prior_guess_tie is None or not len(decided):
        return fit(trust)
    rival = copy.deepcopy(trust)
    rival.order.never_tie()
    by_closeness, by_habit = fit(trust), fit(rival)
    gain = _of_winners(by_habit[0], votes, decided) - _of_winners(by_closeness[0], votes, decided)
    if gain.sum() <= 2 * gain.std() * np.sqrt(len(gain)):
        return by_closeness
    trust.load_state_dict(rival.state_dict())
    by_habit[0].model.trust = trust
    return by_habit


@torch.no_grad()
def _of_winners(regression: Regression, votes: Votes, decided: np.ndarray) -> np.ndarray:
    """The log probability of each winner, given that there is one and given the other votes."""
    trust, numbers = regression.model.trust, regression.numbers
    device, found = regression.model.prior.log_spread.device, []
    onto_support = judges_of(trust, arguments_of(votes, decided[:1], trust.sided), device).transforms
    shared = {name: onto(to_device(numbers[f"loc.{name}"], device)) for name, onto in onto_support.items()}
    for rows in chunks(decided):
        given = {
            name: to_device(array, device) for name, array in arguments_of(votes, rows, trust.sided).items()
        }
        mean, std = to_device(numbers.get("honest", numbers["cavity"])[:, rows], device)
        mean = torch.where(given["vote"] == 0, -mean, mean)
        z, weight = gaussian_points(mean, std)
        won, lost = (
            (weight * trust.chance(mean + std * z, vote, given.get("annotator"), shared)).sum(0) + 1e-30
            for vote in (given["vote"], 1 - given["vote"])
        )
        found.append((won / (won + lost)).log().cpu().numpy())
    return np.concatenate(found)
