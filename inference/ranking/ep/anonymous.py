"""The posterior for a voter who is not known: the default story, fitted without the annotators' names.

With names, the scores are those of the annotators who agree. The others are set aside or turned round, but
real ones have tastes of their own, and these decide a part of the next vote. Without names, all count alike.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import torch

from unbraid.inference.ranking.ep.fit_ep import fit_ep
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.trust.probing import has_spike
from unbraid.models import CrowdTrust

_FITTED: WeakKeyDictionary[Posterior, Posterior] = WeakKeyDictionary()


def for_unknown_voter(posterior: Posterior, scores: Scores) -> tuple[Posterior, Scores]:
    """The posterior that predicts such a voter, and its raw scores of the same items as `scores`.

    It is fitted when it is first asked for. Items with features, and other stories, keep `posterior`.
    """
    trust = posterior.trust
    if posterior.engine != "ep" or posterior.features or not has_spike(trust) or trust.n_annotators == 1:
        return posterior, scores
    if posterior not in _FITTED:
        columns = {name: column for name, column in posterior.data.per_vote.items() if name != "annotator"}
        lone = CrowdTrust(
            trust.n_votes,
            ties=trust.ties,
            side_advantage=trust.side_advantage is not None,
            n_grades=trust.n_grades,
        )
        lone.add_habits(trust.ties, trust.sided)
        with torch.inference_mode(False):
            votes = replace(posterior.data, per_vote=columns)
            fitted = fit_ep(lone, votes, posterior.trained, None, posterior.device, learn_spread=False)[0]
        _FITTED[posterior] = replace(fitted, ties=posterior.ties, sided=posterior.sided)
    return _FITTED[posterior], _FITTED[posterior].raw.take(scores.item)
