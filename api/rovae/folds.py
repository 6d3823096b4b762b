"""The stage of cross-fitting: encoders that each miss one fold of the items, and then score that fold."""

import copy
from dataclasses import replace

import numpy as np
from torch import nn

from unbraid.data.batches import PairBatches
from unbraid.guides import ROVAEGuide
from unbraid.inference import Settings
from unbraid.inference.ranking.ep.fit_ep import SHARPNESS
from unbraid.inference.ranking.features import cross_fitting
from unbraid.inference.ranking.features.score_features import ScoreFeatures, projections
from unbraid.inference.ranking.rough_trust import rough_trust
from unbraid.models.rovae.trust_component import as_trust
from unbraid.rovae.encoders import Described, Encoders
from unbraid.rovae.planning import Planned
from unbraid.rovae.spec import keep_soft


class Folds:
    """Copies of the guide's feature network, and each item's fold. Groups, or else twins, share a fold."""

    def __init__(self, guide: ROVAEGuide, described: Described) -> None:
        self.encoders = cross_fitting.fold_encoders(guide.features)
        self.described = described
        self.steps_behind = 0
        if described.groups is None:
            self.families = cross_fitting.twins_of(projections(described.rows))
            self.of_items = cross_fitting.folds_by_name(described.items.ids, self.families)
        else:
            self.families = described.groups
            self.of_items = cross_fitting.folds_by_size(described.groups)

    def go_on_from(self, encoders: nn.ModuleList, earlier: ScoreFeatures | None, steps: int) -> None:
        """In a warm start, no encoder may know the votes of its own fold.

        So the last fit's `encoders` go on, and its items keep their folds. Where they cannot, the copies
        start afresh, since the guide has learned the votes for `steps`.
        """
        same_network = len(encoders) > 0 and repr(encoders[0].features) == repr(self.encoders[0].features)
        if earlier is not None and same_network and self.described.groups is None:
            known = earlier.equal_items(self.described.signatures)[:, 0]
            self.of_items = np.where(known < 0, self.of_items, earlier.folds[known])
            self.encoders = copy.deepcopy(encoders)
        elif steps:
            cross_fitting.forget(self.encoders)
            self.steps_behind = steps

    def cross_fit(
        self, planned: Planned, batches: PairBatches, encoders: Encoders, settings: Settings
    ) -> tuple[Encoders, ScoreFeatures]:
        """Train about as long as the guide did with `settings`. What all then read gives the regressors."""
        store = batches.store
        steps = max(settings.max_steps + self.steps_behind, 1)
        if planned.spec.images:
            settings = replace(settings, max_steps=-(-steps // 2))
        else:  # a table's steps are cheap, and they stop when they no longer gain
            settings = replace(settings, max_steps=steps, learning_rate=3 * settings.learning_rate)
        votes = planned.for_networks
        trust = copy.deepcopy(as_trust(planned.story.model.trust)).for_scores(SHARPNESS, False, False)
        if planned.spec.pixels == "gaussian":
            keep_soft(trust)
        trust, plain = rough_trust(trust, votes, store.device)
        size = max(batches.size // 2, 1)
        cross_fitting.cross_fit(self.encoders, trust, store, self.of_items, plain, size, settings)

        encoders = replace(encoders, folds=self.encoders)
        readings = encoders.readings(self.described, store.device)
        return encoders, ScoreFeatures.fit(
            readings, self.of_items, self.families, votes.winner_first[~votes.tie]
        )
