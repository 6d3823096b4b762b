"""How much each vote may say about its annotator, where some annotators are loyal to one item.

Someone who keeps picking an item that others pass over has a taste, and may be as careful as they are. Taken
as independent evidence, those picks would mark them as guessing or reversed, and then count for nothing or
against the item. So they count once in judging the annotator. For the scores, each counts in full.
"""

import numpy as np
from scipy import sparse

from unbraid.inference.ranking.observations import Observations

_FEWEST_PICKS = 4
_NOTABLE = 0.02  # of the votes


def evidence_shares(votes: Observations) -> np.ndarray:
    """For each vote, the share of its weight that is evidence about its annotator.

    An annotator is loyal to an item that gets more than half of their votes, unless it is the one that the
    whole crowd picks most. All their votes that show it are then worth one, whichever way they went.
    """
    shares = np.ones(len(votes), np.float32)
    who = votes.annotator
    if who is None or not len(votes):
        return shares
    count = votes.per_vote.get("vote_weight", shares)
    picked = votes.picked
    decided = picked >= 0
    shape = (who.max() + 1, votes.n_items)
    picks = sparse.coo_array((count[decided], (who[decided], picked[decided])), shape).tocsr().tocoo()
    loyal = (picks.data > np.bincount(who, count)[picks.row] / 2) & (picks.data >= _FEWEST_PICKS)
    loyal &= picks.col != picks.sum(0).argmax()
    if not loyal.any():
        return shares
    favourite = np.full(shape[0], -1)
    favourite[picks.row[loyal]] = picks.col[loyal]
    shows_favourite = (votes.pairs == favourite[who, None]).any(1)
    shares[shows_favourite] = 1 / np.bincount(who, count * shows_favourite)[who[shows_favourite]]
    return shares


def has_loyal_annotators(votes: Observations) -> bool:
    """Whether they cast a notable share of the votes."""
    return bool((evidence_shares(votes) < 1).sum() > _NOTABLE * len(votes))
