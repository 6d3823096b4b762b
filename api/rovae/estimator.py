"""The ROVAE estimator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Literal, Self, overload

import numpy as np
import pandas as pd
import pyro
import torch
from numpy.typing import ArrayLike
from pyro.infer import ELBO
from scipy import special
from torch import Tensor, nn

from unbraid.analysis.containers import Container
from unbraid.analysis.metrics import agreement
from unbraid.base import arguments
from unbraid.base.estimator import Estimator
from unbraid.base.extras import Extras
from unbraid.base.types import (
    Augment,
    Columns,
    ComparisonsLike,
    Device,
    Folder,
    Generated,
    ItemsLike,
    LabelsLike,
    Parts,
    RandomState,
    Selection,
)
from unbraid.data.batches import PairBatches, to_device
from unbraid.data.errors import InputError, naming, warn
from unbraid.data.items import as_items
from unbraid.data.votes.covariates import Covariate
from unbraid.data.votes.sets import Choices, Comparisons
from unbraid.guides import ROVAEGuide
from unbraid.inference import Settings, draws, seeded
from unbraid.inference.evidence import log_prior, log_weights
from unbraid.inference.ranking import diagnostics, suggestions
from unbraid.inference.ranking.ep.anonymous import for_unknown_voter
from unbraid.inference.ranking.features.score_features import ScoreFeatures
from unbraid.inference.ranking.infer import Story, infer
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.plan import Plan
from unbraid.inference.ranking.posterior.amortized import GuidePosterior, item_sites, prior_latents
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.story.training import with_supplied
from unbraid.inference.svi.checkpoints import section
from unbraid.inference.types import Batch
from unbraid.models import ROVAEModel
from unbraid.models.rovae.trust_component import as_trust
from unbraid.models.rovae.vote_columns import columns_for
from unbraid.rovae import (
    encoders,
    export,
    no_votes,
    planning,
    questions,
    saved,
    settings,
    tables,
    training,
    warm_start,
)
from unbraid.rovae.encoders import Described, Encoders
from unbraid.rovae.folds import Folds
from unbraid.rovae.holding_out import hold_out
from unbraid.rovae.planning import Planned
from unbraid.rovae.settings import Chosen
from unbraid.rovae.spec import ROVAESpec, build_rovae, rovae_defaults
from unbraid.rovae.study import Study, by_item, check_by_id, groups_of, item_ids, texts_and_votes
from unbraid.saving.storage import Json


class ROVAE(Estimator):
    """A score from noisy pairwise comparisons, and how far to trust each (Chen and Batmanghelich 2019).

    Each item has a score `u` and other traits `v`, which together make `x`. A vote depends on the margin
    between its items' scores, through a trust component. SVI trains the networks on the paper's Eq. 6.
    Then the same story, with any change that you made to it, gets a posterior in which each vote counts
    once. All scores, intervals and probabilities come from that posterior.

    An argument left at None takes a default that suits the data. `weights_` and `settings_` show what a
    fit used, and an argument that has no effect gets a warning.

    Args:
        trust: "crowd" gives the paper's `w` a spike at zero for a guess, and a slab around each annotator's
            own mean. "gaussian" is the paper's slab alone, "mixture" the spike alone, and "none" is VOVAE.
            None is "crowd", or "gaussian" if you set the paper's objective, a prior on `w` or a trust part.
            It is stored as `trust_model`, since `trust()` is a method.
        objective: "paper" is Eq. 6 and nothing else: no schedule, and the amortized guide as posterior.
        inference: What gives the posterior: "ep" (expectation propagation), "nuts" (real chains) or "svi"
            (the guide of Eq. 6, whose intervals are too narrow). "auto" is "ep" for the stories that it can
            fit and "nuts" for all others. `inference_` says which ran, and why.
        chains, draws: For NUTS. With `inference="nuts"` there are 4 chains of 400 draws by default, and with
            "auto" 2 of 300. Each chain first takes half as many to warm up.
        alpha, beta: Weights of the votes and of the KL of `u` and `v` (Eq. 6).
        beta_w: The weight that the KL of `w` starts at. It falls to Eq. 6's 1 late in training.
        mu_w, sigma_w: Mean and standard deviation of the prior on `w` (Eq. 4). Unless you set one,
            the posterior of the scores learns both. They start at 10 and 1, or 1.5 and 0.5 without features.
        reliability_prior: `(a, b)` of a Beta prior on each annotator's reliability. By default the prior is
            learned from the crowd, and is (4, 1) for a lone annotator.
        alpha_d: With domains, the weight of the domain classifier.
        latent_dim: Size of `v`, and of `z_d` with domains.
        max_steps, batch_size: The steps of SVI, and the votes in each.
        flow_steps: For images, the steps of the second level, which draws them. 0 leaves it out. By default
            they follow `max_steps`, and there are none with `objective="paper"` or your own decoder.
        learning_rate, weight_decay: AdamW's.
        augment: For images: False, "shift", "zoom", "jitter", "mirror", "turn", a function on a
            batch, or a list of these. True shifts half of the images, or all with `objective="paper"`.
        validation_fraction: Share of the compared pairs to hold out, marked in `held_out_`.
        patience: Stop after this many validation checks without a gain, and keep the best weights.
        backbone, backbone_size: A pretrained image or text encoder, by name or folder, and the side of
            the images it sees. Its frozen features take the place of `x`.
        likelihood: "counts" for a table of counts: a negative binomial with a size factor for each row.
        elbo, num_particles: A Pyro ELBO in place of `TraceEnum_ELBO`, or the draws that this averages over.
        parts: Replacements by name, such as `{"prior_v": my_prior}`.
        model, guide: Subclasses of `ROVAEModel` and `ROVAEGuide`. Sites that the guide lacks get one.
        warm_start: Let `fit` go on from `model_` and `guide_`.
        compile, bfloat16: Run the networks through `torch.compile`, or in bfloat16.
        device, random_state, progress: Where to run, the seed, and whether to show progress bars.

    Example:
        >>> votes = 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]]  # (winner, loser)
        >>> ranker = unbraid.ROVAE(progress=False).fit(None, votes)
        >>> ranker.ranks()["rank"].tolist()
        [1, 2, 3]
    """

    _spec_type = ROVAESpec
    spec_: ROVAESpec
    inference_: Plan
    """Which engine gave the posterior, and why."""
    posterior_: Posterior
    """The story and the posterior that every table and prediction reads."""
    validation_score_: float | None
    """The agreement with the held-out votes."""
    _study: Study
    _encoders: Encoders | None = None

    def __init__(
        self,
        *,
        trust: str | None = None,
        objective: str = "default",
        inference: str = "auto",
        chains: int | None = None,
        draws: int | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        beta_w: float | None = None,
        mu_w: float | None = None,
        sigma_w: float | None = None,
        reliability_prior: tuple[float, float] | None = None,
        alpha_d: float | None = None,
        latent_dim: int | None = None,
        max_steps: int | None = None,
        flow_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        augment: Augment = True,
        validation_fraction: float | None = None,
        patience: int | None = None,
        backbone: Folder | None = None,
        backbone_size: int = 224,
        likelihood: str | None = None,
        elbo: ELBO | None = None,
        num_particles: int = 1,
        parts: Parts | None = None,
        model: type[ROVAEModel] | None = None,
        guide: type[ROVAEGuide] | None = None,
        warm_start: bool = False,
        device: Device = "auto",
        compile: bool = False,
        bfloat16: bool = False,
        random_state: RandomState = None,
        progress: bool = True,
    ) -> None:
        self.trust_model = trust
        self.objective = objective
        self.inference = inference
        self.chains = chains
        self.draws = draws
        self.alpha = alpha
        self.beta = beta
        self.beta_w = beta_w
        self.mu_w = mu_w
        self.sigma_w = sigma_w
        self.reliability_prior = reliability_prior
        self.alpha_d = alpha_d
        self.latent_dim = latent_dim
        self.max_steps = max_steps
        self.flow_steps = flow_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.augment = augment
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.backbone = backbone
        self.backbone_size = backbone_size
        self.likelihood = likelihood
        self.elbo = elbo
        self.num_particles = num_particles
        self.parts = parts
        self.model = model
        self.guide = guide
        self.warm_start = warm_start
        self.device = device
        self.compile = compile
        self.bfloat16 = bfloat16
        self.random_state = random_state
        self.progress = progress

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The arguments by name, as scikit-learn asks for them."""
        return super().get_params(deep) | {"trust": self.trust_model}

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__("trust_model" if name == "trust" else name, value)  # keep the method `trust`

    @property
    def votes_(self) -> Comparisons:
        """The votes of `fit`, as they were read."""
        return self._study.votes

    @property
    def held_out_(self) -> np.ndarray:
        """Which votes `validation_fraction` held out."""
        return self._study.held_out

    @property
    def domains_(self) -> list[object]:
        """The names of the domains."""
        return self._study.domains

    @property
    def covariates_(self) -> list[str]:
        """The names of the covariates."""
        return self._study.covariates

    @property
    def separation_(self) -> float:
        """An estimate of the r² between the fitted scores and the true ones, from 0 to 1."""
        return self._posterior().separation

    def fit(
        self,
        X: ItemsLike | None,
        comparisons: ComparisonsLike | Choices | None,
        domains: LabelsLike | None = None,
        *,
        covariates: Sequence[Covariate] | None = None,
        items: Sequence[object] | None = None,
        groups: object = None,
        extra: Columns | None = None,
        vote_extra: Columns | Sequence[str] | None = None,
        checkpoint: Folder | None = None,
        checkpoint_every: int = 100,
    ) -> Self:
        """Learn a score from items and votes on them.

        Args:
            X: Images, a table, texts with a `backbone`, or None if the items have no features. With
                None and a `backbone`, the votes hold the texts, as in a file of `chosen` and `rejected`.
            comparisons: `(winner, loser)` positions in `X`, a table or file of ids, or the result of
                `read_choices`. With None there are no votes yet, and `suggest` gives the first pairs.
            domains: Each item's hospital, scanner or the like. This adds DIVA's domain latent.
            covariates: Columns of the votes that may favour the left item, such as "home", or pairs of
                columns for their difference. The scores are net of them; see `effects`.
            items: Without `X`, the ids of all items, also of those that have no votes.
            groups: By item, which belong together, such as a patient's visits. No network that scores an
                item has then seen a vote on its group, so intervals hold for new groups.
            extra, vote_extra: Further columns, by item and by vote, for your own `model`, `guide` or
                trust component. `vote_extra` may also list columns of `comparisons`.
            checkpoint: A file for the progress of SVI, written every `checkpoint_every` steps. A fit
                that finds it goes on from there.
            checkpoint_every: See `checkpoint`.

        Returns:
            This estimator.
        """
        with self._fitting(checkpoint):
            study, described = self._read(
                X, comparisons, domains, covariates, items, groups, extra, vote_extra
            )
            if not len(study.votes):
                return self._fit_without_votes(study)
            chosen = self._build_programs(study)
            planned = self._plan()
            features = None
            if self.spec_.trains_guide:
                features = self._train_networks(planned, described, chosen, checkpoint, checkpoint_every)
            else:
                self._train_nothing()
            self._infer(planned, features, chosen)
            pictured = None if described is None else described.items
            self._learn_to_draw(pictured, study.per_item, self.spec_.objective)
        if self.max_steps != 0:
            diagnostics.warn_of_doubts(self.posterior_, self.validation_score_, len(study.checked))
        return self

    def _read(
        self,
        X: ItemsLike | None,
        comparisons: ComparisonsLike | Choices | None,
        domains: LabelsLike | None,
        covariates: Sequence[Covariate] | None,
        items: Sequence[object] | None,
        groups: object,
        extra: Columns | None,
        vote_extra: Columns | Sequence[str] | None,
    ) -> tuple[Study, Described | None]:
        """Check the arguments of `fit`, and learn what its features and columns are."""
        if X is None and self.backbone is not None and comparisons is not None and items is None:
            X, comparisons = texts_and_votes(comparisons)
        if X is None and (domains is not None or groups is not None or self.backbone is not None):
            raise InputError(
                naming("{domains}, {groups} and {backbone} describe features, but X is None."),
                "Give X, or leave them out.",
            )
        if X is not None and items is not None:
            raise InputError(
                naming("{items} lists items without features."),
                "Those of X are known by their ids, so leave it out.",
            )
        given = None if X is None else as_items(X)
        study = Study.read(comparisons, item_ids(items) if given is None else given.ids, vote_extra)
        ids = study.votes.ids
        if X is None and items is None:
            check_by_id(extra, comparisons, ids)
        if self._continuing and not (len(self.votes_) and len(study.votes)):  # nothing to go on with
            del self.history_
        study = replace(
            study, per_item=self._learn_extra(by_item(extra, ids) if X is None else extra, X, ids)
        )
        if not len(study.votes):
            return study, None
        study = self._learn_vote_extra(study, vote_extra).with_covariates(covariates).with_domains(domains, X)
        if self._continuing:
            study = warm_start.continued(study, self._study)
        if given is None:
            self.inputs_ = None
            return self._split(study), None
        families = None if groups is None else groups_of(groups, ids, "groups")
        rows = self._learn_inputs(given, X, domains=domains)
        return self._split(study), Described(self._known_inputs(), given, rows, families)

    def _learn_vote_extra(self, study: Study, vote_extra: Columns | Sequence[str] | None) -> Study:
        """`study` with the user's own columns of the votes, which some code of theirs must read."""
        ids = study.votes.ids
        columns = study.columns(vote_extra)
        if not self._continuing:
            self._vote_extras = Extras.learn("vote_extra", columns, ids)
        self._vote_extras = self._vote_extras.on_items(ids)
        study = study.with_vote_extra(self._vote_extras, columns)
        trust = self.model_.trust if self._continuing else self._code_arguments()["parts"].get("trust")
        for_trust = {} if trust is None else columns_for(trust, study.per_vote)
        for_story = [name for name in study.per_vote if name not in for_trust or name in study.per_item]
        self._check_columns(study.per_item, for_story)
        if study.per_vote and study.choices is not None:
            raise InputError(
                naming("{vote_extra} needs votes on pairs, and these are choices among several.")
            )
        return study

    def _split(self, study: Study) -> Study:
        """Settle which votes the fit learns from, and which it holds out."""
        featureless = self.inputs_ is None
        study = study.without_unusable(settings.with_ties(self.get_params(False), study, featureless))
        if self.validation_fraction:
            earlier = self._study if self._continuing else None
            study = hold_out(study, self.validation_fraction, self.seed_, featureless, earlier)
        diagnostics.warn_of_design(study.plain, study.votes.ids, featureless)
        return study

    def _build_programs(self, study: Study) -> Chosen:
        """Make `model_` and `guide_` for `study`, and keep it. Returns the arguments with their defaults."""
        spec = ROVAESpec() if self.inputs_ is None else ROVAESpec().for_x(self.inputs_.preprocessor)
        spec = spec.for_objective(self.objective, self.parts)
        if self._continuing:
            spec = replace(spec, pixels=self.spec_.pixels)
        chosen = self._settings(rovae_defaults(spec, len(study.plain.as_pairs())))
        spec = settings.spec_for(spec, study, self.get_params(False), chosen, self._code_arguments()["parts"])
        self.weights_ = settings.loss_weights(chosen, spec)
        keep = self._continuing and warm_start.keeps_programs(self.spec_, spec, bool(self._assigned_parts()))
        if keep:
            spec = warm_start.as_built(self.spec_, spec)
            self.model_, self.guide_ = warm_start.carried_over(
                self.model_, self.guide_, spec, study.votes, self.votes_
            )
        self._assemble(spec, keep)
        self.spec_ = replace(spec, learn_spread=planning.learns_spread(self.model_, spec, self._own_parts()))
        self._study = study
        return chosen

    def _story(self) -> Story:
        changed = bool(self._own_parts()) or self.model is not None or self.guide is not None
        return planning.story_of(self.model_, self.spec_, self.weights_, self.device_, changed)

    def _plan(self) -> Planned:
        given = self.get_params(False)
        planned = planning.plan_fit(self._story(), self.spec_, self._study, self._own_parts(), given)
        settings.warn_of_unused_arguments(given, planned.spec, planned.plan.engine)
        self.spec_ = planned.spec
        self.inference_ = planned.plan
        return planned

    def _train_nothing(self) -> None:
        self.settings_ = Settings(max_steps=0, seed=self.seed_)
        self.history_ = pd.DataFrame(index=pd.RangeIndex(1, 1, name="step"))
        self._encoders = None

    def _train_networks(
        self,
        planned: Planned,
        described: Described | None,
        chosen: Chosen,
        checkpoint: Folder | None,
        every: int,
    ) -> ScoreFeatures | None:
        """SVI on Eq. 6. Unless its guide is the posterior, cross-fitting then gives the regressors."""
        folds = None
        if described is not None and not self.spec_.by_svi:
            folds = Folds(self.guide_, described)  # before the encoder learns these votes
            if self._continuing and self._encoders is not None:
                with seeded(self.device_, self.seed_):
                    folds.go_on_from(self._encoders.folds, self.posterior_.features, len(self.history_))

        rows = None if described is None else described.rows
        batches = training.batches_of(planned, rows, self._vote_extras.of_items, chosen, self.seed_)
        weights = settings.schedule(self.spec_, chosen, self.weights_, self._continuing)
        validate = training.validator(self.guide_, rows, self._study.checked, self.device_)
        training.complete_guide(self.guide_, planned, lambda: batches(0) | weights(0), self.guide is not None)
        with with_supplied(self.guide_), training.weighing_scores(self.guide_, self.spec_, self.weights_):
            self._train(chosen, batches, weights, validate, checkpoint, every, [rows, *self._study.facts()])
        self._encoders = Encoders.of(self.guide_, rows, self.device_)
        if folds is None:
            return None
        assert isinstance(batches, PairBatches)
        as_trained = replace(self.settings_, max_steps=len(self.history_))
        self._encoders, features = folds.cross_fit(planned, batches, self._encoders, as_trained)
        return features

    def _infer(self, planned: Planned, features: ScoreFeatures | None, chosen: Chosen) -> None:
        if self.spec_.by_svi and self._encoders is not None:
            self.posterior_ = self._encoders.posterior(planned.story, planned.votes, planned.trained)
        else:
            engine = settings.engine_for(planned.plan.engine, chosen, self.spec_, self.seed_)
            self.posterior_ = infer(planned.story, planned.votes, planned.trained, features, engine)
            planning.show_learned_priors(self.model_, self.posterior_)
        checked = self._study.checked
        self.validation_score_ = agreement(self.posterior_.raw.mean, checked) if len(checked) else None

    def _fit_without_votes(self, study: Study) -> Self:
        """Build the story, as for items without features. The scores keep their prior."""
        self.inputs_ = None
        self.second_level_ = None
        self._build_programs(study)
        self._train_nothing()
        self.inference_ = Plan("none", "there are no votes yet")
        self.posterior_ = no_votes.standard_scores(study.pairs(), self.device_)
        self.validation_score_ = None
        return self

    # The posterior

    def use_guide(self, X: ItemsLike | None = None) -> Self:
        """Take `guide_` for the posterior, after you have trained it by hand.

        Its intervals are too narrow, as with `inference="svi"`. Your decoder then draws, in place of the
        second level.

        Args:
            X: The items of `fit`, in their order, if they have features.

        Returns:
            This estimator.

        Example:
            >>> votes = 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]]
            >>> ranker = unbraid.ROVAE(max_steps=0).fit(None, votes)
            >>> ranker.use_guide().inference_.engine
            'svi'
        """
        old = self._posterior()
        if not self.spec_.trains_guide:
            raise InputError(
                "This fit has no features, so it has no guide_.", naming("Give {inference='svi'}.")
            )
        planning.refuse_what_svi_lacks(self._study)
        rows = None
        if X is not None or self.inputs_ is not None:
            if X is None or len(as_items(X)) != old.data.n_items:
                raise InputError(
                    f"The guide must read the {old.data.n_items:,} items of fit again. Give them as X."
                )
            rows = self._rows(X)
        self._encoders = Encoders.of(self.guide_, rows, self.device_)
        story = replace(self._story(), sided=old.sided)
        self.posterior_ = self._encoders.posterior(story, old.data, old.trained)
        self.spec_ = replace(self.spec_, by_svi=True)
        self.inference_ = Plan("svi", "use_guide asks for it")
        self.second_level_ = None  # it learned the scores of the earlier posterior
        return self

    def _posterior(self) -> Posterior:
        self._check_fitted()
        return self.posterior_

    def _scores(self, X: ItemsLike | None, extra: Columns | None = None) -> tuple[Scores, list[str]]:
        """The joint posterior of the raw scores of `X` or of the fitted items, and their ids."""
        posterior = self._posterior()
        if X is None:
            return posterior.raw, self.votes_.ids
        items = as_items(X)
        ids = list(items.ids)
        if not len(self.votes_):
            return Scores.independent(np.zeros(len(ids)), np.ones(len(ids))), ids
        rows = self._rows(items)
        if posterior.features is None or self._encoders is None:
            found = encoders.encode(self.guide_, rows, self.device_)
            return Scores.independent(found["mean"], found["std"]), ids
        columns = self._extra(extra, X, ids, required=False)
        readings = self._encoders.readings(Described(self._known_inputs(), items, rows), self.device_)
        return posterior.scores(readings, ids, self.votes_.ids, columns), ids

    # Items

    @overload
    def predict(self, X: ItemsLike | None = None, return_std: Literal[False] = False) -> np.ndarray: ...
    @overload
    def predict(self, X: ItemsLike | None, return_std: Literal[True]) -> tuple[np.ndarray, np.ndarray]: ...
    def predict(self, X: ItemsLike | None = None, return_std: bool = False) -> np.ndarray | pd.Series | tuple:
        """The posterior mean of the score `u`, where higher wins.

        Args:
            X: Any items. One that was in `fit` is known by its id and content, and gets the score that has
                learned from its votes.
            return_std: Also return the posterior standard deviation.

        Returns:
            An array, or a pair of them. Without `X` they are Series over the items of `fit`, by id.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.predict().idxmax()
            '0'
        """
        table = self.scores(X)
        mean, std = table["score"], table["std"]
        if X is not None:
            mean, std = mean.to_numpy(copy=True), std.to_numpy(copy=True)
        return (mean, std) if return_std else mean

    def scores(self, X: ItemsLike | None = None, *, extra: Columns | None = None) -> pd.DataFrame:
        """Each item's score with its uncertainty, leaving out the level and scale that all items share.

        Args:
            X: Any items. By default those of `fit`.
            extra: The columns by item that your own story reads. Without them, a new item may be like any
                of the fitted ones. If your story computes its scores, a new item's comes from its features
                alone, unless these columns make it known.

        Returns:
            By item id: `score`, `std` and a 90% interval (`low`, `high`).

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> list(ranker.scores())
            ['score', 'std', 'low', 'high']
        """
        scores, ids = self._scores(X, extra)
        return self.posterior_.identified(scores).table(ids)

    def ranks(
        self, X: ItemsLike | None = None, *, within: object = None, random_state: RandomState = 0
    ) -> pd.DataFrame:
        """Where each item stands, from joint draws of the scores.

        Args:
            X: The items to rank. By default those of `fit`.
            within: Each item's group, such as its prompt, as a Series by id. Each group is ranked apart.
            random_state: The seed of the draws.

        Returns:
            By item id: `rank`, where 1 is the best; its 90% interval (`rank_low`, `rank_high`); and
            `p_best`, the probability that the item is the best.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.ranks(within=["a", "b", "b"])["rank"].tolist()
            [1, 1, 2]
        """
        scores, ids = self._scores(X)
        random = np.random.default_rng(arguments.seed_from(random_state))
        if within is None:
            return scores.ranks(ids, random)
        return tables.ranks_within(scores, ids, groups_of(within, ids, "within"), random)

    def effects(self) -> pd.DataFrame:
        """What each covariate of `fit` is worth to the left item, for each unit, on the scale of the scores.

        Returns:
            By covariate: `effect`, `std` and a 90% interval (`low`, `high`).

        Example:
            >>> games = pd.DataFrame({"left": ["a", "b"] * 20, "right": ["b", "a"] * 20})
            >>> games = games.assign(home=[1, 1, -1, -1] * 10, winner=["a", "b", "b", "a"] * 10)
            >>> ranker = unbraid.ROVAE(trust="none").fit(None, games, covariates=["home"])
            >>> bool(ranker.effects().loc["home", "low"] > 0)
            True
        """
        return tables.effect_table(self._posterior(), self.covariates_)

    # Pairs

    def _pairs(self, X_a: ItemsLike, X_b: ItemsLike) -> tuple[Scores, Observations]:
        """The raw scores of both lists, and a vote on each pair."""
        fitted, ids = self._scores(None)
        sides = []
        for X in (X_a, X_b):
            known = questions.fitted_positions(X, ids, required=not self.inputs_)
            sides.append(
                self._scores(as_items(X, allow_repeats=True))[0] if known is None else fitted.take(known)
            )
        return questions.paired(*sides)

    def p_better(self, X_a: ItemsLike, X_b: ItemsLike) -> np.ndarray:
        """The probability that an item truly has a higher score than its partner.

        It goes to 0 or 1 as votes accumulate, however close the two are.

        Args:
            X_a, X_b: Items, or the ids of fitted ones. The same item may stand in many pairs.

        Returns:
            A probability for each item of `X_a`.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> bool(ranker.p_better([0], [2]) > 0.9)
            True
        """
        scores, votes = self._pairs(X_a, X_b)
        if scores.sampled:  # the common scale changes no sign, but makes the draws less Gaussian
            scores = self.posterior_.identified(scores)
        mean, std = scores.margins(votes.pairs)
        return special.ndtr(mean / std)

    def compare(
        self,
        X_a: ItemsLike,
        X_b: ItemsLike,
        *,
        covariates: Columns | None = None,
        vote_extra: Columns | None = None,
    ) -> np.ndarray:
        """The chance that a careful judge prefers an item to its partner, ties aside.

        For close items it stays near 1/2, however well their order is known; see `p_better`. It leaves out
        any advantage of the left side, which `outcomes` includes.

        Args:
            X_a, X_b: Items, or the ids of fitted ones. The item of `X_a` stands on the left.
            covariates: The covariates' columns, with a value for each pair or one for all. By default 0.
            vote_extra: Likewise those that your own story reads. By default they are as in the fitted votes.
                If your trust component names one that is left out, you get a warning.

        Returns:
            A probability for each item of `X_a`.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.compare([0, 2], [2, 0]).round().tolist()
            [1.0, 0.0]
        """
        posterior = self._posterior()
        if not posterior.can_predict:
            return self.p_better(X_a, X_b)
        scores, votes = self._pairs(X_a, X_b)
        votes = questions.with_columns(
            votes, posterior, self._study, self._vote_extras, covariates, vote_extra
        )
        win, _, loss = questions.outcomes(posterior.chances(scores, votes, careful=True)).to_numpy().T
        return (win + 1e-30) / (win + loss + 2e-30)

    def outcomes(
        self,
        X_a: ItemsLike,
        X_b: ItemsLike,
        annotator: str | None = None,
        *,
        covariates: Columns | None = None,
        vote_extra: Columns | None = None,
    ) -> pd.DataFrame:
        """How a vote on each pair would go.

        Args:
            X_a, X_b: Items, or the ids of fitted ones. The item of `X_a` stands on the left.
            annotator: Who votes. By default, one drawn from the annotators of `fit` by their share of votes.
            covariates, vote_extra: As for `compare`.

        Returns:
            A row for each pair, with the probabilities `win`, `tie` and `loss` of the item of `X_a`.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.outcomes([0], [2]).round().to_dict("records")
            [{'win': 1.0, 'tie': 0.0, 'loss': 0.0}]
        """
        scores, votes = self._pairs(X_a, X_b)
        posterior = self.posterior_
        votes = questions.with_columns(
            votes, posterior, self._study, self._vote_extras, covariates, vote_extra
        )
        if annotator is None:
            posterior, scores = for_unknown_voter(posterior, scores)
        else:
            who = arguments.positions_in("annotator", [str(annotator)], self.votes_.annotators or [])
            votes = votes.with_columns(annotator=who.repeat(len(votes)))
        return questions.outcomes(posterior.chances(scores, votes))

    # Votes

    def score(
        self,
        X: ItemsLike | None,
        comparisons: ComparisonsLike | Choices,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The share of the votes, ties aside, whose winner gets the higher score.

        Args:
            X: The items, or None for those of `fit`.
            comparisons: Votes on them. Of a choice among several, the best and the worst count.
            sample_weight: A weight for each vote.

        Returns:
            A share from 0 to 1. A coin toss gets 1/2.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.score(None, [[0, 2], [2, 1]])
            0.5
        """
        scores, ids = self._scores(X)
        return questions.share_right(scores.mean, Study.read(comparisons, ids), sample_weight)

    def log_likelihood(
        self,
        X: ItemsLike | None = None,
        comparisons: ComparisonsLike | Choices | None = None,
        *,
        vote_extra: Columns | None = None,
    ) -> np.ndarray:
        """The log probability of each vote, as predicted without it. Higher is better.

        The outcomes are win, tie and loss for every trust model, so their figures can be compared. An
        annotator whom `fit` did not see counts as a random one of those that it did.

        Args:
            X, comparisons: Votes that were not in `fit`, on the items `X` or on those of `fit`. Without
                them, each vote of `fit` is predicted from all the others. Covariates come from their table.
            vote_extra: The columns that your own story reads, unless the table of votes has them.

        Returns:
            A number for each vote. It is NaN for a self-comparison, and for a vote that the guide of
            `inference="svi"` was trained on.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> likely, unlikely = ranker.log_likelihood(None, [[0, 2], [2, 0]])
            >>> bool(likely > unlikely)
            True
        """
        posterior = self._posterior()
        if comparisons is None:
            if X is not None:
                raise InputError("X was given without comparisons. Give both, or neither.")
            return posterior.leave_one_out()
        scores, ids = self._scores(X)
        names = list(self._vote_extras.categories)
        wanted = names if names and vote_extra is None else vote_extra
        study = Study.read(comparisons, ids, wanted)
        if names and isinstance(posterior, SampledPosterior):
            study = study.with_vote_extra(self._vote_extras, wanted, required=False)
        study = study.with_covariates(self.covariates_, fitted=True)
        return questions.log_likelihood(posterior, scores, study, self._study, self.spec_)

    def trust(self) -> pd.DataFrame:
        """One row for each vote of `fit`, in input order.

        Returns:
            `winner`, `loser`, `tie`, and `p_wrong`: the probability that the vote contradicts the true order
            of its items, which is NaN for a tie. The trust score has `s_mean` and a 90% interval (`s_low`,
            `s_high`). `p_ignored` is the probability that the vote was a guess, with s = 0; for "gaussian",
            that it is wrong and has s < 1. Then come `held_out`, the winner's `side` and the
            votes' other columns, where there are any. For a choice among several, `p_wrong` is the expected
            share of its pairs that are wrong, and `p_ignored` the probability that it was a guess.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.trust().loc[ranker.trust()["p_wrong"].idxmax(), ["winner", "loser"]].tolist()
            ['1', '0']
        """
        if self._posterior().engine == "svi" and type(self.model_).margin is not ROVAEModel.margin:
            warn("This table judges every vote by u alone, and not by your model's own margin.")
        return tables.trust_table(self.posterior_, self._study)

    def annotators(self) -> pd.DataFrame:
        """One row for each annotator. Votes without annotators count as those of one, named "all".

        Each vote is judged by your story's `margin`. If that depends on the annotator, a reliability says how
        well someone follows their own margin, however small it is. A trust model without reliabilities, such
        as "gaussian", gets those of the mixture, fitted to its scores.

        Returns:
            `votes`, `reliability` and its 90% interval (`low`, `high`). Reliability is the chance that a vote
            reports the order that the annotator sees, where a guess counts half: 1 is careful, 1/2 says
            nothing, and 0 has the scale reversed. `mean_w` is the mean of `w` over their votes: near
            0 for a guesser, and negative if reversed. With ties, `tie_tendency` is the share of votes that
            are ties by habit. With sides, `side_bias` is the share that go left by habit, less that
            which go right.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.annotators()["votes"].to_dict()
            {'all': 18}
        """
        return tables.annotator_table(self._posterior(), self._study, self.spec_)

    def suggest(self, n: int = 100, *, within: object = None, random_state: RandomState = 0) -> pd.DataFrame:
        """The comparisons most worth asking for next, among the items of `fit`.

        The items with the widest posteriors go first, each against a partner of similar rank. Before
        there are votes, all items are asked about equally often, and as many pairs as items connect them.

        Args:
            n: How many.
            within: Each item's group, such as its prompt, as a Series by id. Both items of a pair share one.
            random_state: The seed of the pairs and of their sides.

        Returns:
            A table with the ids `left` and `right`.

        Example:
            >>> unbraid.ROVAE().fit(None, None, items=["a", "b", "c", "d"]).suggest(3).shape
            (3, 2)
        """
        scores = self._posterior().fitted
        ids = self.votes_.ids
        random = np.random.default_rng(arguments.seed_from(random_state))
        groups = None if within is None else groups_of(within, ids, "within")
        pairs = suggestions.next_pairs(
            scores.mean, scores.std, self.votes_.pairs, arguments.whole("n", n), random, groups
        )
        return pd.DataFrame(np.array(ids, dtype=object)[pairs], columns=["left", "right"])

    def to_arviz(
        self,
        draws: int = 1000,
        *,
        var_names: Sequence[str] | None = None,
        items: Selection = None,
        votes: Selection = None,
        random_state: RandomState = 0,
    ) -> Container:
        """Posterior, prior and predictive draws of every latent of the story.

        `vote` is 1 if the item `left` won, 0 if `right` did, and 2 for a tie. If your votes have only a
        winner and a loser, `left` is whichever of the two is listed first in `scores()`. A model without ties
        predicts them at their overall rate. The log likelihood has each vote's `w` integrated out.

        `u` always holds the scores. If your story's site "u" holds something else, it is called `u_raw`.
        All variables together may hold 500,000,000 numbers.

        The prior draws every learned parameter from its own prior, and noise stands in for the networks'
        score. Before any vote is cast, it is all that there is, with votes predicted on each item and the
        next.

        Args:
            draws: How many in all. Chains are thinned to that number, if they have more.
            var_names: The variables to draw. `v`, `z_d` and `weights` are large, and are drawn only if named.
            items, votes: Ids or positions of the items, and rows of `trust()`, to draw them for.
            random_state: The seed of the draws.

        Returns:
            The installed ArviZ's own container.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.to_arviz(100, var_names=["u"]).posterior["u"].shape
            (1, 100, 3)
        """
        posterior = self._posterior()
        labels = f"ROVAE(trust={self.spec_.trust!r})", str(self.inference_)
        asked = export.Request(draws, var_names, items, votes, arguments.seed_from(random_state), *labels)
        if not len(self.votes_):
            return export.prior_to_arviz(no_votes.prior_of(self._story(), self._study), self._study, asked)
        return export.to_arviz(posterior, self._study, self.model_, self._encoders, asked)

    def batch(
        self,
        X: ItemsLike | None,
        comparisons: ComparisonsLike,
        domains: LabelsLike | None = None,
        *,
        extra: Columns | None = None,
        vote_extra: Columns | Sequence[str] | None = None,
    ) -> Batch:
        """Keywords for calling `model_` and `guide_` on this data, as in `svi.step(**batch)`.

        Without features, `model_(**batch)` is the joint density of plain votes. With features it is Eq. 6,
        whose weights are for training networks. In every case `posterior_.model(**posterior_.batch())` is
        the density that the answers come from.

        Args:
            X, comparisons, domains, extra, vote_extra: As for `fit`.

        Returns:
            Tensors and weights by name.

        Example:
            >>> ranker = unbraid.ROVAE().fit(None, 9 * [[0, 1]] + 2 * [[1, 0]] + 7 * [[1, 2]])
            >>> ranker.batch(None, [[2, 0]])["pairs"]
            tensor([[2, 0]])
        """
        posterior = self._posterior()
        if X is None and self.inputs_:
            raise InputError("This model was fitted on features. Give X.")
        if bool(self.domains_) != (domains is not None):
            raise InputError("Give domains if, and only if, the model was fitted with them.")
        items = None if X is None else as_items(X)
        study = Study.read(comparisons, self.votes_.ids if items is None else items.ids, vote_extra)
        study = questions.with_fitted_annotators(study, self._study, "reliability" in posterior.draws)
        ids = study.votes.ids
        study = replace(study, per_item=self._extra(by_item(extra, ids) if X is None else extra, X, ids))
        study = study.with_vote_extra(self._vote_extras.on_items(ids), vote_extra)
        study = study.with_domains(domains, X, self.domains_)
        votes = study.pairs(self.spec_.sided, as_trust(self.model_.trust).sided)
        rows = None if items is None else self._rows(items)
        return questions.batch(votes.take(study.usable(self.spec_.ties)), rows, self.weights_, self.device_)

    # Between latents and items. These take `u` in the units of `predict`.

    def _posteriors(self, x: Tensor) -> dict:
        return item_sites(self.guide_, self.guide_.features(x))

    def _weigher(self) -> Callable:
        return partial(log_weights, self._posteriors, self._log_prior, self.model_.observation)

    def _log_prior(self, z: dict[str, Tensor], **columns: Tensor) -> Tensor:
        """The fitted domains are weighted equally."""
        domains = torch.arange(len(self.domains_) or 1, device=self.device_)[:, None].expand(
            -1, z["u"].shape[1]
        )
        by_domain = [log_prior(self.model_.latents, z, d=d, **columns) for d in domains]
        return torch.stack(by_domain).logsumexp(0) - np.log(len(domains))

    def _prior_latents(self, u: Tensor, d: Tensor) -> dict[str, Tensor]:
        posterior = self.posterior_
        if isinstance(posterior, GuidePosterior) and self.model is not None:
            return prior_latents(self.model_, posterior, self._latent_shapes(), u, d)
        with pyro.plate("draws", len(u), device=self.device_):
            if isinstance(posterior, SampledPosterior):
                with pyro.poutine.block():  # the story has its own plate, but a seed's draws depend on both
                    return posterior.prior_latents({"u": u}, d)
            return pyro.condition(self.model_.latents, {"u": u})(d=d)

    def _latent_means(self, X: ItemsLike) -> dict[str, np.ndarray]:
        latents = super()._latent_means(X)
        if self.posterior_.features is None:
            return latents
        return latents | {"u": self.predict(X).astype(latents["u"].dtype)}

    def _generate(self, latents: Mapping[str, Tensor], read: Callable, seed: int = 0) -> Generated:
        posterior = self._posterior()
        if posterior.features is not None:
            latents = {**latents, "u": posterior.features.for_decoder(latents["u"], posterior.fitted.mean)}
        return super()._generate(latents, read, seed)

    def sample(
        self,
        n: int = 1,
        *,
        u: ArrayLike | None = None,
        domain: object = None,
        noise: bool = False,
        random_state: RandomState = None,
    ) -> Generated:
        """Generate items from the priors.

        Args:
            n: How many.
            u: Their score, or one for each. By default they are drawn from those of the fitted items.
            domain: Their domain. By default a random one.
            noise: Draw from the likelihood, in place of taking its mean.
            random_state: The seed of the draws.

        Returns:
            Items in the form of the `X` of `fit`.
        """
        self._check_fitted()
        n = arguments.whole("n", n)
        if u is not None and np.shape(u) not in ((), (n,)):
            raise InputError(f"u has shape {np.shape(u)}. Give one score, or {n}.")
        if domain is not None and not self.domains_:
            raise InputError("This model was fitted without domains. Leave domain out.")
        given = {}
        if domain is not None:
            given = self._tensors({"d": arguments.positions_in("domain", [domain] * n, self.domains_)})
        seed = arguments.seed_from(random_state)
        with self._reading(seed):
            scores = to_device(
                self.posterior_.fitted.mean if u is None else np.full(n, u, float), self.device_
            )
            if u is None:
                scores = scores[torch.randint(len(scores), (n,), device=self.device_)]
            d = given.get("d", torch.randint(len(self.domains_) or 1, (n,), device=self.device_))
            latents = {name: z.to(self.device_) for name, z in self._prior_latents(scores, d).items()}
        read = (lambda x: x.sample()) if noise else draws.mean
        if self.second_level_ is None:
            return self._generate(latents, read, seed + 1)
        return self._new_pictures(latents, given, read, seed + 1)

    def traverse(self, X: ItemsLike, steps: int = 9) -> np.ndarray:
        """Redraw images at a range of scores, with their other traits as they are.

        Args:
            X: Images.
            steps: How many scores, from low to high.

        Returns:
            An array `(len(X), steps, ...)`.
        """
        latents = self.encode(X)
        scores = np.quantile(self.predict(), np.linspace(0.02, 0.98, arguments.whole("steps", steps)))
        return np.stack([self.decode(latents | {"u": np.full_like(latents["u"], u)}) for u in scores], 1)

    # Saving

    def _build(self, spec: ROVAESpec) -> tuple[nn.Module, nn.Module]:
        return build_rovae(spec, self.model, self.guide)

    @classmethod
    def _family(cls) -> str:
        return "ROVAE"

    def _state(self) -> tuple[dict[str, Json], dict[str, np.ndarray]]:
        values, arrays = saved.of_study(self._study)
        more_values, more_arrays = saved.of_posterior(self.posterior_, self._encoders, self.guide_)
        values |= {"validation_score": self.validation_score_, "inference": asdict(self.inference_)}
        return values | more_values, arrays | more_arrays

    def _load_weights(self, tensors: dict[str, Tensor]) -> None:
        self._of_supplied = section(tensors, "guide.supplied.")  # it is built once the votes are there
        super()._load_weights(
            {name: t for name, t in tensors.items() if not name.startswith("guide.supplied.")}
        )

    def _set_state(self, values: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
        self._study = saved.study_from(values, arrays, self.spec_)
        self.validation_score_ = values["validation_score"]
        self.inference_ = Plan(**values["inference"])
        self.posterior_, self._encoders = saved.posterior_from(
            values, arrays, self._story(), self.spec_, self._study, self.guide_, self._of_supplied
        )
        del self._of_supplied
