"""Which annotators are loyal to one item, and so are not judged by the trust story."""

import numpy as np
from scipy import sparse

from unbraid.inference.ranking.observations import Observations

_FEWEST_PICKS = 4


def loyal_annotators(votes: Observations) -> tuple[int, ...]:
    """Those who give over half of their votes to an item that most annotators mostly pass over.

    One whose votes on the other items go against the crowd as well is not loyal, but reversed.
    """
    if votes.annotator is None or votes.tie.all():
        return ()
    pairs = votes.with_columns(answer=np.arange(len(votes))).take(~votes.tie).as_pairs()
    who = pairs.per_vote["annotator"]
    winner, loser = pairs.winner_first.T
    if votes.choices and (votes.vote == 0).sum() > (votes.vote > 0).sum():  # picks of the worst
        winner, loser = loser, winner
    answer = pairs.per_vote["answer"]
    weight = pairs.per_vote.get("vote_weight", 1) / np.bincount(answer)[answer]  # an answer counts once

    shape = (who.max() + 1, votes.n_items)
    wins, losses = (sparse.csr_array((weight, (who, item)), shape) for item in (winner, loser))
    liked = (wins - losses).sign().sum(0)
    picks = wins.tocoo()
    keen = (
        (picks.data > wins.sum(1)[picks.row] / 2)
        & (picks.data > _FEWEST_PICKS - 0.01)
        & (liked[picks.col] < 0)
    )
    favourite = np.full(shape[0], -1)
    favourite[picks.row[keen]] = picks.col[keen]

    elsewhere = weight * (winner != favourite[who]) * (loser != favourite[who])
    agreement = np.bincount(who, elsewhere * np.sign(liked[winner] - liked[loser]))
    against = agreement < -2 * np.sqrt(np.bincount(who, elsewhere))
    return tuple(np.flatnonzero((favourite >= 0) & ~against).tolist())
