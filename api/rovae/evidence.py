"""The probabilities that a posterior gives to votes that it has not seen."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy import special
from torch import Tensor

from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.votes.resolved import Votes
from unbraid.inference.quadrature import gaussian_points
from unbraid.models.trust import expected_log_odds
from unbraid.models.trust_base import Latents
from unbraid.rovae.ballots import has_sides, positions_among, usable
from unbraid.rovae.posterior import UNANSWERABLE, Posterior, chunks

_PANEL = 32  # annotators who stand in for an unknown one
_MANY_VOTES = 500  # of an annotator, among which a single one no longer counts


def vote_chances(
    posterior: Posterior, margin: Tensor, annotator: Tensor | None, shared: Mapping[str, Tensor]
) -> Tensor:
    """`(3, rows, votes)` probabilities of a loss, a win and a tie for the first item.

    A trust component without ties leaves them out, which is to say that they come at random.
    """
    if not posterior.can_answer:
        raise InputError(UNANSWERABLE)
    trust, won = posterior.trust, torch.ones_like(margin[0])
    asked = [(margin, 0 * won) if trust.sided else (-margin, won), (margin, won), (margin, 2 * won)]
    found = [trust.chance(*each, annotator, shared) for each in asked[: 2 + posterior.ties]]
    if posterior.ties:
        return torch.stack(found)
    counted = usable(posterior.votes, ties=True) & ~posterior.held_out
    rate = posterior.votes.tie[counted].mean() or (0.5 / counted.sum() if posterior.votes.tie.any() else 0)
    return torch.stack([(1 - rate) * found[0], (1 - rate) * found[1], torch.full_like(margin, rate)])


def outcome_chances(
    posterior: Posterior,
    mean: np.ndarray,
    std: np.ndarray,
    who: np.ndarray | None = None,
    shared: Latents | None = None,
) -> np.ndarray:
    """`(pairs, 3)` probabilities of a loss, a win and a tie, for Gaussian margins.

    `who` has positions among the fitted annotators. For -1 or None, it is one drawn as the votes were.
    `shared` stands in for the posterior means of the annotators' latents.
    """
    fitted, found = posterior.votes.annotator, np.empty((len(mean), 3))
    who = np.full(len(mean), -1) if who is None else who
    with posterior.reading():
        shared = shared or posterior.shared
        panel = np.zeros(1, int) if fitted is None else np.sort(fitted)[_middles(len(fitted))]
        for rows in chunks(np.arange(len(mean))):
            centre, width = to_device(mean[rows], posterior.device), to_device(std[rows], posterior.device)
            z, weight = gaussian_points(centre, width, 12)
            stand_ins, counts = np.unique(panel if (who[rows] < 0).any() else panel[:1], return_counts=True)
            each = []
            for stand_in in stand_ins:
                judges = to_device(np.where(who[rows] < 0, stand_in, who[rows]), posterior.device)
                chances = vote_chances(
                    posterior, centre + width * z, None if fitted is None else judges, shared
                )
                each.append((weight * chances).sum(1).T.cpu().numpy())
            found[rows] = np.average(each, axis=0, weights=counts)
    return found / found.sum(1, keepdims=True)


def _middles(n: int) -> np.ndarray:
    return ((np.arange(_PANEL) + 0.5) * n / _PANEL).astype(int)


def chance_to_win(posterior: Posterior, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """The probability that a careful judge who names a winner names the first item."""
    if posterior.spec.objective == "format 1" and (sharpness := posterior.trust.sharpness()):
        # The approximation with which such a model's predictions were made before it was saved.
        return expected_log_odds(sharpness, torch.from_numpy(mean), torch.from_numpy(std)).sigmoid().numpy()
    if not posterior.can_answer:
        return special.ndtr(mean / std)
    loss, win, _ = outcome_chances(posterior, mean, std, shared=posterior.trust.careful(posterior.shared)).T
    return (win + 1e-30) / (win + loss + 2e-30)


def log_likelihood(
    posterior: Posterior, votes: Votes, mean: np.ndarray, std: np.ndarray, shared: Latents | None = None
) -> np.ndarray:
    """Each vote's log probability, from the belief about its margin, winner minus loser. NaN without one."""
    rows = np.flatnonzero((votes.pairs[:, 0] != votes.pairs[:, 1]) & np.isfinite(mean))
    who = None
    if votes.annotators and votes.annotator is not None:
        who = positions_among(votes.annotators, posterior.votes.annotators or [])[votes.annotator[rows]]
    tie = votes.tie[rows].astype(int)

    def chance(right_won: np.ndarray) -> np.ndarray:
        chances = outcome_chances(posterior, np.where(right_won, -1, 1) * mean[rows], std[rows], who, shared)
        return chances[np.arange(len(rows)), np.where(tie, 2, 1 - right_won)]

    left = np.zeros(len(rows), bool)
    if not (posterior.trust.sided and has_sides(posterior.votes)):
        found = chance(left)
    else:
        found = (
            (chance(left) + chance(~left)) / 2 if votes.right_won is None else chance(votes.right_won[rows])
        )
    if not (posterior.votes.tie & ~posterior.held_out).any():  # as if half a vote of `fit` had been a tie
        found = np.where(tie, np.maximum(found, 0.5 / len(posterior.votes)), found)
    result = np.full(len(votes), np.nan)
    result[rows] = np.log(found.clip(1e-30))
    return result


def leave_one_out(posterior: Posterior) -> np.ndarray:
    """The log probability of each vote of `fit`, given all the others.

    A vote has shaped its annotator's latents too. The harmonic mean over their draws takes it out again.
    """
    votes, (mean, std) = posterior.votes, posterior.predictions()
    found = log_likelihood(posterior, votes, mean, std)
    if posterior.shared and votes.annotator is not None:
        counts = np.bincount(votes.annotator)[votes.annotator]
        mean = np.where(posterior.trained & (counts < _MANY_VOTES), mean, np.nan)
        count = int(np.clip(2e5 / max(np.isfinite(mean).sum(), 1), 8, 64))
        draws = [{k: v[[i]] for k, v in posterior.shared_sample.items()} for i in range(count)]
        each = np.array([log_likelihood(posterior, votes, mean, std, shared) for shared in draws])
        found = np.where(np.isfinite(mean), np.log(count) - special.logsumexp(-each, 0), found)
    return found
