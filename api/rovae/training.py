"""How a ROVAE is fitted."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
from torch import Tensor, nn

from unbraid.analysis.metrics import agreement
from unbraid.base import arguments
from unbraid.base.extras import Extras
from unbraid.base.parts import part_types, replaced_parts
from unbraid.base.types import Columns, ComparisonsLike, Folder, ItemsLike, LabelsLike
from unbraid.base.warm_starts import still_held_out
from unbraid.data.augment import augmentations, shift_half
from unbraid.data.batches import FeaturelessBatches, PairBatches, Store, to_device
from unbraid.data.errors import InputError, naming, warn
from unbraid.data.items import as_items
from unbraid.data.labels.codes import encode_domains
from unbraid.data.preprocessing import Rows
from unbraid.data.votes.resolved import Votes
from unbraid.inference import draws
from unbraid.inference.devices import seeded
from unbraid.inference.nuts import run_chains
from unbraid.inference.propagation import rounds_for
from unbraid.inference.types import Batch
from unbraid.models.trust_base import Trust, as_trust
from unbraid.rovae import ballots, plan, tallies, ties
from unbraid.rovae.diagnostics import warn_if_disconnected
from unbraid.rovae.fitted import Fitted
from unbraid.rovae.head import Head
from unbraid.rovae.posterior import UNANSWERABLE, ScorePosterior
from unbraid.rovae.regression import Regression
from unbraid.rovae.rehearsal import Cast, folds_of, forget, rehearse, scorers_like
from unbraid.rovae.spec import (
    SHARPNESS,
    TRUST,
    ROVAESpec,
    rovae_defaults,
)


class Training(Fitted):
    """The part of `ROVAE` that fits. SVI trains Eq. 6; then the scores get a posterior of their own."""

    def _fit(
        self,
        X: ItemsLike | None,
        comparisons: ComparisonsLike,
        domains: LabelsLike | None,
        checkpoint: Folder | None,
        every: int,
        extra: Columns | None,
        vote_extra: Columns | Sequence[str] | None,
    ) -> None:
        given = self.get_params(False)
        arguments.one_of("architecture", given["architecture"], ("compact",))
        with_ties = plan.uses_ties(arguments.one_of("trust", given["trust"], TRUST))
        if X is None and (domains is not None or self.backbone is not None):
            raise InputError(
                naming(
                    "{domains} and {backbone} describe features, but X is None. Give X, or leave them out."
                )
            )
        items = None if X is None else as_items(X)
        votes = ballots.resolve(comparisons, None if items is None else items.ids, vote_extra is not None)
        d: np.ndarray | None = None
        names: list[object] = []
        if domains is not None:
            domains = arguments.by_id(domains, X, votes.item_ids, "domains")
            d, names = encode_domains(domains, len(votes.item_ids))
        if self._continuing:
            if names != self.domains_:
                raise InputError(
                    naming("{warm_start=True} needs the domains of the last fit. Set it to False.")
                )
            votes = ballots.with_annotators_of(votes, self.votes_)

        per_item, vote_extra = (
            self._learn_extra(extra, X, votes.item_ids),
            ballots.columns_of(votes, vote_extra),
        )
        if not self._continuing:
            self._vote_extras = Extras.learn("vote_extra", vote_extra)
        per_vote = self._vote_extras.arrays(vote_extra, len(votes))
        self._check_columns(per_item, per_vote)

        used = ballots.usable(votes, with_ties)
        ballots.report_unused(votes, used)
        fraction = arguments.fraction("validation_fraction", given["validation_fraction"] or 0.0)
        if self._continuing and fraction and (items is not None or self.held_out_.any()):
            held_out = still_held_out(used & ballots.on_pairs_of(votes, self.votes_, self.held_out_))
        else:
            held_out = ballots.hold_out(votes, used, fraction, self.seed_, keep_linked=items is None)
        training, checked = used & ~held_out, votes.pairs[held_out & ~votes.tie]

        spec, rows = ROVAESpec(n_domains=len(names)), None
        if items is None:
            self.inputs_ = None
            warn_if_disconnected(votes.pairs[training], votes.item_ids)
        else:
            rows = self._learn_inputs(items, X, domains=domains)
            spec = spec.for_x(self._known_inputs().preprocessor)
        chosen = self._prepare(spec, given, votes, training)
        cast = self._cast(rows, votes.item_ids) if rows is not None and self.spec_.inference == "ep" else None
        self.votes_, self.held_out_, self.domains_ = votes, held_out, names
        self._regression = self._chains = None

        arrays = ballots.arguments_of(votes, training, as_trust(self.model_.trust).sided)
        arrays |= {name: column[training] for name, column in per_vote.items()}
        per_item |= {} if d is None else {"d": d}
        pairs, size = arrays.pop("pairs"), arguments.whole("batch_size", chosen["batch_size"])
        by_default = self.augment is True and self.spec_.objective == "default"
        augment = augmentations(shift_half if by_default else self.augment) if self.spec_.images else ()
        store = None if rows is None else Store(rows, self.device_, augment)
        batches: Callable[[int], Batch] = (
            FeaturelessBatches(len(votes.item_ids), pairs, arrays, size, self.seed_, self.device_, per_item)
            if store is None
            else PairBatches(store, pairs, arrays, per_item, size, self.seed_)
        )
        weights = plan.schedule(self.spec_, chosen, self.weights_, self._continuing)
        validate = self._validator(rows, checked) if len(checked) else None
        data = [
            rows,
            d,
            votes.pairs,
            votes.tie,
            votes.annotator,
            votes.item_ids,
            *(per_item | per_vote).values(),
        ]
        no_svi = {"max_steps": 0} if rows is None and self.spec_.inference == "ep" else {}
        self._train({**chosen, **no_svi}, batches, weights, validate, checkpoint, every, data)

        if store is not None and cast is not None:
            self._regress(store, d, cast, training, size)
        else:
            self.features_ = self._item_table() if rows is None else self._readings(rows, None)["h"]
            if no_svi:
                self._propagate(training, arguments.whole("max_steps", chosen["max_steps"], least=0))
        if given["inference"] == "nuts":
            self._sample_chains(given["chains"], given["draws"])
        self.validation_score_ = agreement(self.posterior_.fitted.mean, checked) if len(checked) else None
        if no_svi and len(checked):
            self.history_.loc[len(self.history_), "validation"] = self.validation_score_

    def _prepare(
        self, spec: ROVAESpec, given: plan.Chosen, votes: Votes, training: np.ndarray
    ) -> plan.Chosen:
        """Settle the spec and the weights, and make `model_` and `guide_` fit them. Returns all settings."""
        own = list(self._code_arguments()["parts"])
        assigned = (
            replaced_parts(self._stock_parts, part_types(self.model_, self.guide_))
            if self._continuing
            else []
        )
        inference = plan.choose_inference(
            given, not spec.shape, own, assigned, bool(self._vote_extras.categories)
        )
        chosen = self._settings(rovae_defaults(spec, int(training.sum())))
        decoder = "convolutional" if spec.images and given["objective"] != "paper" else "dense"
        spec = replace(spec, inference=inference, decoder=decoder)
        spec = plan.complete(spec, given, chosen, votes, training, own)
        plan.warn_of_idle_arguments(given, spec)
        self.weights_ = {name: arguments.positive(name, chosen[name]) for name in ("alpha", "beta")}
        if spec.n_domains:
            self.weights_["alpha_d"] = arguments.positive("alpha_d", chosen["alpha_d"], or_zero=True)

        # Without features there is nothing for expectation propagation to go on from.
        keep = self._continuing and bool(spec.shape or self.spec_.shape or inference == "svi")
        if keep:
            built = ("decoder", "adapt") + (() if spec.shape else ("tie_habit", "side_habit"))
            spec = replace(spec, **{name: getattr(self.spec_, name) for name in built})
            annotators = ballots.positions_among(votes.annotators or [""], self.votes_.annotators or [""])
            items = ballots.positions_among(votes.item_ids, self.votes_.item_ids)
            if votes.annotators != self.votes_.annotators or not (
                spec.shape or votes.item_ids == self.votes_.item_ids
            ):
                self.model_, self.guide_ = programs = copy.deepcopy(nn.ModuleList([self.model_, self.guide_]))
                tallies.reorder(programs, spec, annotators, items)
        self._assemble(spec, keep)
        first = ballots.arguments_of(votes, np.flatnonzero(training)[:1])
        probe = {name: to_device(array, self.device_) for name, array in first.items()}
        trust, asked = as_trust(self.model_.trust), (probe["vote"], probe.get("annotator"))
        if not trust.can_answer(*asked):
            if given["inference"] in ("ep", "nuts"):
                raise InputError(UNANSWERABLE)
            warn(UNANSWERABLE, "So the intervals are the guide's narrow ones, and compare gives p_better.")
            self.spec_ = replace(spec, inference="svi")
        elif inference == "ep" and trust.reweighs(*asked):
            if given["inference"] != "auto":
                raise InputError(
                    naming("Only SVI can use a trust that weights its votes. Leave {inference} out.")
                )
            self.spec_ = replace(spec, inference="svi")
        return chosen

    def _item_table(self) -> np.ndarray:
        return self.guide_.features(None).detach().cpu().numpy().copy()

    def _validator(self, rows: Rows | None, pairs: np.ndarray) -> Callable[[], float]:
        """The guide's agreement with enough of the held-out votes to follow progress."""
        involved, local = np.unique(
            np.random.default_rng(0).permutation(pairs)[:2000].ravel(), return_inverse=True
        )

        def mean(h: Tensor) -> dict[str, Tensor]:
            return {"mean": draws.mean(draws.sites(self.guide_.latents, h)["u"]["fn"])}

        def validate() -> float:
            found = (
                self._map(mean, self._item_table(), involved)
                if rows is None
                else self._readings(rows, None, involved)
            )
            return agreement(found["mean"], local.reshape(-1, 2))

        return validate

    def _cast(self, rows: Rows, ids: list[str]) -> Cast:
        """The rehearsals to train. In a warm start, none of them may know the votes of its own fold."""
        folds, earlier = folds_of(ids), self._regression if self._continuing else None
        if earlier and earlier.head and earlier.scorers and self._as_rehearsed(earlier.scorers):
            known = earlier.head.equal_items(self._readings(rows, earlier.scorers)["signature"])[:, 0]
            return Cast(copy.deepcopy(earlier.scorers), np.where(known < 0, folds, earlier.head.folds[known]))
        scorers, steps = scorers_like(self.guide_.features), len(self.history_) if self._continuing else 0
        if steps:  # the encoder has learned the votes, so its copies start again and catch up
            with seeded(self.device_, self.seed_):
                forget(scorers)
        return Cast(scorers, folds, steps)

    def _as_rehearsed(self, scorers: nn.ModuleList) -> bool:
        return repr(scorers[0].features) == repr(self.guide_.features)

    def _regress(
        self, store: Store, d: np.ndarray | None, cast: Cast, training: np.ndarray, size: int
    ) -> None:
        votes, (scorers, folds, behind) = self.votes_, cast
        trust = (
            copy.deepcopy(as_trust(self.model_.trust)).for_scores(SHARPNESS, False, False).to(self.device_)
        )
        steps, rate = max(len(self.history_) + behind, 1), self.settings_.learning_rate
        # A table's steps are cheap, and its rehearsals stop when they no longer gain.
        steps, rate = (-(-steps // 2), rate) if self.spec_.images else (steps, 3 * rate)
        settings = replace(self.settings_, max_steps=steps, learning_rate=rate)
        given = ballots.arguments_of(votes, training, trust.sided)
        rehearse(scorers, trust, store, d, folds, given, max(size // 2, 1), settings)
        found = self._readings(store.rows, scorers)
        self.features_ = found["h"]
        decided = votes.pairs[training & ~votes.tie]
        head = Head.fit(found["scores"], folds, found["signature"], found["table"], decided)
        rounds = rounds_for(len(given["vote"]))
        self._regression = self._fit_scores(training, head, scorers, rounds)[0]
        self._regression.numbers["encoder"] = self._encoder_sum()

    def _fit_scores(
        self, training: np.ndarray, head: Head | None, scorers: nn.ModuleList | None, rounds: int
    ) -> ties.Fit:
        def fit(trust: Trust) -> ties.Fit:
            return Regression.fit(trust, self.votes_, training, head, scorers, rounds, self.device_)

        return ties.better_reading(fit, self._trust_for_scores(), self.votes_, training)

    def _propagate(self, training: np.ndarray, most: int) -> None:
        rounds = min(rounds_for(training.sum()), most)
        found, losses = self._fit_scores(training, None, None, rounds)
        tallies.adopt(self.model_, self.guide_, found)
        self._regression, self.features_ = found, self._item_table()
        # Each latent is integrated out, so the whole loss lies with the votes.
        latents = dict.fromkeys(["u", *chain(*self.posterior_.latent_sites())], 0.0)
        steps = pd.RangeIndex(1, len(losses) + 1, name="step")
        self.history_ = pd.DataFrame({"loss": losses, **latents, "vote": losses}, steps)

    def _sample_chains(self, chains: int | None, length: int | None) -> None:
        """NUTS, from draws of the posterior so far."""
        chains = arguments.whole("chains", 4 if chains is None else chains)
        length = arguments.whole("draws", 400 if length is None else length, least=4)
        posterior, numbers = self.posterior_, np.arange(chains)
        with posterior.reading(self.seed_):
            weights, shapes = posterior.weights(), posterior.latent_sites()[0]
            joint = posterior.fitted.joined(weights[0]) if weights else posterior.fitted
            values = to_device(joint.draws(numbers, np.random.default_rng(self.seed_)), self.device_)
            starts = dict(zip(("u", "weights"), values.tensor_split([len(self.features_)], 1), strict=True))
            starts |= {
                k: v
                for k, v in posterior.shared_draws(numbers).items()
                if len(shapes[k]["cond_indep_stack"]) > 1
            }
        if isinstance(posterior, ScorePosterior) and self.spec_.shape:
            model, batch = posterior.model, posterior.batch()
        else:
            pairs, vote, annotator = posterior.tensors(posterior.trained)
            model = self.model_
            batch = {"x": None, "pairs": pairs, "vote": vote, "annotator": annotator}
            batch |= self._joint_weights(len(self.features_), len(pairs))
        each = [{name: value[number] for name, value in starts.items()} for number in numbers]
        found = run_chains(model, batch, each, length, self.device_, self.seed_, self.progress)
        self._chains = {
            name: value for name, value in found.items() if name in ("diverging", *starts, *shapes)
        }
