"""The ROVAE estimator."""

from collections.abc import Sequence
from typing import Literal, Self, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pyro.infer import ELBO
from scipy import special

from unbraid.analysis.containers import Container
from unbraid.analysis.metrics import agreement
from unbraid.base import arguments
from unbraid.base.types import (
    Augment,
    Columns,
    ComparisonsLike,
    Device,
    Folder,
    ItemsLike,
    LabelsLike,
    Parts,
    RandomState,
    Selection,
)
from unbraid.data.errors import InputError, warn
from unbraid.data.ids import match_ids
from unbraid.data.votes.resolved import Votes, resolve_votes
from unbraid.guides import ROVAEGuide
from unbraid.models import ROVAEModel
from unbraid.rovae import ballots, diagnostics, evidence, export, plan, suggestions, tables
from unbraid.rovae.drawing import Drawing
from unbraid.rovae.scores import Scores
from unbraid.rovae.training import Training


class ROVAE(Training, Drawing):
    """A score from noisy pairwise comparisons, and how far to trust each (Chen and Batmanghelich 2019).

    Each item has a score `u` and other traits `v`, which together make `x`. A vote depends on the margin
    between its items' scores, through a trust component. SVI trains the networks on the paper's Eq. 6.
    Then `models.ScoreModel` regresses the scores on the features, with a residual for each item and each
    vote counted once. All scores, intervals and probabilities come from that posterior.

    An argument left at None takes a default that suits the data. `weights_` and `settings_` show what a
    fit used, and an argument that has no effect gets a warning.

    Args:
        trust: "gaussian" (the paper's `w`), "none" (VOVAE) or "mixture" (an enumerated switch, with
            a reliability per annotator). It is stored as `trust_model`, since `trust()` is a method.
        objective: "paper" is Eq. 6 and nothing else: no schedule, and the amortized guide as posterior.
        inference: What gives the posterior: "ep" (expectation propagation), "nuts" (real chains) or "svi"
            (the guide of Eq. 6, whose intervals are too narrow). "auto" is "ep", unless your own
            story needs "svi".
        chains, draws: For "nuts": 4 chains of 400 draws by default, each after half as many to warm up.
        alpha, beta: Weights of the votes and of the KL of `u` and `v` (Eq. 6).
        beta_w: The weight that the KL of `w` starts at. It falls to Eq. 6's 1 late in training.
        mu_w, sigma_w: Mean and standard deviation of the prior on `w` (Eq. 4). Unless you set one,
            the posterior of the scores learns both.
        reliability_prior: `(a, b)` of the mixture's Beta prior on each annotator's reliability.
        alpha_d: With domains, the weight of the domain classifier.
        latent_dim: Size of `v`, and of `z_d` with domains.
        batch_size: Votes in a step.
        augment: For images: False, "shift", "zoom", "jitter", "mirror", "turn", a function on a
            batch, or a list of these. True shifts half of the images, or all with `objective="paper"`.
        validation_fraction: Share of the compared pairs to hold out, marked in `held_out_`.
        patience: Stop after this many validation checks without a gain, and keep the best weights.
        backbone, backbone_size: A pretrained image encoder, by name or folder, and the side of
            the images it sees. Its frozen features take the place of `x`.
        likelihood: "counts" for a table of counts: a negative binomial with a size factor for each row.
        elbo, num_particles: A Pyro ELBO in place of `TraceEnum_ELBO`, or the draws that this averages over.
        parts: Replacements by name, such as `{"prior_v": my_prior}`.
        model, guide: Subclasses of `ROVAEModel` and `ROVAEGuide`.
        warm_start: Let `fit` go on from `model_` and `guide_`.
        compile, bfloat16: Run the networks through `torch.compile`, or in bfloat16.
    """

    def __init__(
        self,
        *,
        trust: str = "gaussian",
        objective: str = "default",
        inference: str = "auto",
        chains: int | None = None,
        draws: int | None = None,
        architecture: str = "compact",
        alpha: float | None = None,
        beta: float | None = None,
        beta_w: float | None = None,
        mu_w: float | None = None,
        sigma_w: float | None = None,
        reliability_prior: tuple[float, float] = (4.0, 1.0),
        alpha_d: float | None = None,
        latent_dim: int | None = None,
        max_steps: int | None = None,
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
        self.trust_model, self.architecture, self.latent_dim = trust, architecture, latent_dim
        self.objective, self.inference, self.chains, self.draws = objective, inference, chains, draws
        self.alpha, self.beta, self.beta_w, self.alpha_d = alpha, beta, beta_w, alpha_d
        self.mu_w, self.sigma_w, self.reliability_prior = mu_w, sigma_w, reliability_prior
        self.max_steps, self.batch_size, self.augment = max_steps, batch_size, augment
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.validation_fraction, self.patience = validation_fraction, patience
        self.backbone, self.backbone_size = backbone, backbone_size
        self.likelihood, self.elbo, self.num_particles = likelihood, elbo, num_particles
        self.parts, self.model, self.guide, self.warm_start = parts, model, guide, warm_start
        self.device, self.compile, self.bfloat16 = device, compile, bfloat16
        self.random_state, self.progress = random_state, progress

    def get_params(self, deep: bool = True) -> dict[str, object]:
        return super().get_params(deep) | {"trust": self.trust_model}

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__("trust_model" if name == "trust" else name, value)  # keep the method `trust`

    def fit(
        self,
        X: ItemsLike | None,
        comparisons: ComparisonsLike,
        domains: LabelsLike | None = None,
        *,
        extra: Columns | None = None,
        vote_extra: Columns | Sequence[str] | None = None,
        checkpoint: Folder | None = None,
        checkpoint_every: int = 100,
    ) -> Self:
        """Learn a score from items and votes on them.

        Args:
            X: Images, a table, texts with a `backbone`, or None if the items have no features.
            comparisons: `(winner, loser)` positions in `X`, or a table or file of ids.
            domains: Each item's hospital, scanner or the like. This adds DIVA's domain latent.
            extra, vote_extra: Further columns, by item and by vote, for your own `model` or `guide`.
                `vote_extra` may also list columns of `comparisons`.
            checkpoint: A file for the progress of SVI, written every `checkpoint_every` steps. A fit
                that finds it goes on from there.

        Returns:
            This estimator.
        """
        with self._fitting(checkpoint):
            self._fit(X, comparisons, domains, checkpoint, checkpoint_every, extra, vote_extra)
        if len(self.history_) and not plan.has_own_margin(self.model):
            diagnostics.warn_of_doubts(self.posterior_, self.validation_score_)
        return self

    # Items

    @overload
    def predict(self, X: ItemsLike | None = None, return_std: Literal[False] = False) -> np.ndarray: ...
    @overload
    def predict(self, X: ItemsLike | None, return_std: Literal[True]) -> tuple[np.ndarray, np.ndarray]: ...
    def predict(self, X: ItemsLike | None = None, return_std: bool = False) -> np.ndarray | pd.Series | tuple:
        """The posterior mean of the score `u`, where higher wins.

        Args:
            X: Any items. One that was in `fit` is known by its content, and has learned from its votes.
            return_std: Also return the posterior standard deviation.

        Returns:
            An array, or a pair of them. Without `X` they are Series over the items of `fit`, by id.
        """
        table = self.scores(X)
        mean, std = (
            table[name] if X is None else table[name].to_numpy(copy=True) for name in ("score", "std")
        )
        return (mean, std) if return_std else mean

    def scores(self, X: ItemsLike | None = None) -> pd.DataFrame:
        """By item id: `score`, `std` and a 90% interval (`low`, `high`), for `X` or the items of `fit`."""
        scores, ids = self._scores(X)
        return scores.table(ids)

    def ranks(self, X: ItemsLike | None = None, *, random_state: RandomState = 0) -> pd.DataFrame:
        """Where each item stands among those of `X` or of `fit`, from joint draws of the scores.

        Returns:
            By item id: `rank`, where 1 is the best; its 90% interval (`rank_low`, `rank_high`); and
            `p_best`, the probability that the item is the best of all.
        """
        scores, ids = self._scores(X)
        return scores.ranks(ids, np.random.default_rng(arguments.seed_from(random_state)))

    # Pairs

    def _margins(self, X_a: ItemsLike, X_b: ItemsLike) -> tuple[np.ndarray, np.ndarray]:
        self._check_fitted()
        if self.inputs_:
            a, b = self._scores(X_a)[0], self._scores(X_b)[0]
            scores, first, second = a.joined(b), np.arange(len(a)), len(a) + np.arange(len(b))
        else:
            scores, known = self._scores(None)
            first, second = (match_ids(list(map(str, np.atleast_1d(ids))), known) for ids in (X_a, X_b))  # type: ignore[arg-type]
        if len(first) != len(second):
            raise InputError(
                f"X_a has {len(first)} items and X_b has {len(second)}. Give one partner for each."
            )
        return scores.margins(np.column_stack([first, second]))

    def p_better(self, X_a: ItemsLike, X_b: ItemsLike) -> np.ndarray:
        """The probability that each item of `X_a` truly has a higher score than its partner in `X_b`.

        It goes to 0 or 1 as votes accumulate, however close the two are. A model without features takes
        two lists of item ids.
        """
        mean, std = self._margins(X_a, X_b)
        return special.ndtr(mean / std)

    def compare(self, X_a: ItemsLike, X_b: ItemsLike) -> np.ndarray:
        """The chance that a careful judge prefers each item of `X_a` to its partner in `X_b`, ties aside.

        For close items it stays near 1/2, however well their order is known; see `p_better`. A model
        without features takes two lists of item ids.
        """
        return evidence.chance_to_win(self.posterior_, *self._margins(X_a, X_b))

    def outcomes(self, X_a: ItemsLike, X_b: ItemsLike, annotator: str | None = None) -> pd.DataFrame:
        """How a vote on each pair would go, with the item of `X_a` on the left.

        Args:
            X_a, X_b: Items, or for a model without features their ids.
            annotator: Who votes. By default, one drawn from the annotators of `fit` by their share of votes.

        Returns:
            A row for each pair, with the probabilities `win`, `tie` and `loss` of the item of `X_a`.
        """
        mean, std = self._margins(X_a, X_b)
        who = None
        if annotator is not None:
            who = arguments.positions_in("annotator", [str(annotator)], self.votes_.annotators or []).repeat(
                len(mean)
            )
        loss, win, tie = evidence.outcome_chances(self.posterior_, mean, std, who).T
        return pd.DataFrame({"win": win, "tie": tie, "loss": loss})

    # Votes

    def _with_votes(self, X: ItemsLike | None, comparisons: ComparisonsLike) -> tuple[Scores, Votes]:
        scores, ids = self._scores(X)
        return scores, resolve_votes(comparisons, ids)

    def score(
        self, X: ItemsLike | None, comparisons: ComparisonsLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of the votes, ties aside, whose winner gets the higher score. Weights are per vote."""
        scores, votes = self._with_votes(X, comparisons)
        decided = ballots.usable(votes, ties=False)
        if sample_weight is None:
            return agreement(scores.mean, votes.pairs[decided])
        if np.shape(sample_weight) != (len(votes),):
            raise InputError(
                f"sample_weight has shape {np.shape(sample_weight)}. Give one weight for each vote."
            )
        right = (1 - np.sign(np.diff(scores.mean[votes.pairs[decided]])[:, 0])) / 2
        return float(np.average(right, weights=np.asarray(sample_weight)[decided]))

    def log_likelihood(
        self, X: ItemsLike | None = None, comparisons: ComparisonsLike | None = None
    ) -> np.ndarray:
        """The log probability of each vote, as predicted without it. Higher is better.

        The outcomes are win, tie and loss for every trust model, so their figures can be compared. An
        annotator whom `fit` did not see counts as a random one of those that it did.

        Args:
            X, comparisons: Votes that were not in `fit`, on the items `X` or on those of `fit`. Without
                them, each vote of `fit` is predicted from all the others.

        Returns:
            A number for each vote. It is NaN for a self-comparison, and for a vote that the guide of
            `inference="svi"` was trained on.
        """
        posterior = self.posterior_
        if comparisons is None:
            if X is not None:
                raise InputError("X was given without comparisons. Give both, or neither.")
            return evidence.leave_one_out(posterior)
        scores, votes = self._with_votes(X, comparisons)
        return evidence.log_likelihood(posterior, votes, *scores.margins(votes.pairs))

    def trust(self) -> pd.DataFrame:
        """One row for each vote of `fit`, in input order.

        Returns:
            `winner`, `loser`, `tie`, and `p_wrong`: the probability that the vote contradicts the true order
            of its items. The Gaussian model adds the posterior of its trust score: `s_mean`, a 90% interval
            (`s_low`, `s_high`) and `p_ignored`, which is P(s < 1). Ties and self-comparisons get NaN.
            Then come `held_out`, the winner's `side` and the votes' other columns, where there are any.
        """
        if plan.has_own_margin(self.model):
            warn("This table judges every vote by u alone, and not by your model's own margin.")
        return tables.trust_table(self.posterior_)

    def annotators(self) -> pd.DataFrame:
        """One row for each annotator. Votes without annotators count as those of one, named "all".

        Returns:
            `votes`, `reliability` and its 90% interval (`low`, `high`). Reliability is the chance that a vote
            reports the order that the annotator sees, where a guess counts half: 1 is careful, 1/2 says
            nothing, and 0 has the scale reversed. With ties, `tie_tendency` is the share of votes that
            are ties by habit. With sides, `side_bias` is the share that go left by habit, less that
            which go right.
        """
        return tables.annotator_table(self.posterior_)

    def suggest(self, n: int = 100, *, random_state: RandomState = 0) -> pd.DataFrame:
        """The `n` comparisons (`left`, `right`) most worth asking for next, among the items of `fit`.

        The items with the widest posteriors go first, each against a partner of similar rank.
        """
        scores, ids = self._scores(None)
        random = np.random.default_rng(arguments.seed_from(random_state))
        pairs = suggestions.next_pairs(
            scores.mean, scores.std, self.votes_.pairs, arguments.whole("n", n), random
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
        """Posterior, prior and predictive draws, in the installed ArviZ's own container.

        `vote` is 1 if the item `left` won, 0 if `right` did, and 2 for a tie.

        Args:
            draws: How many in all. Chains are thinned to that number, if they have more.
            var_names: The variables to draw. `v`, `z_d` and `weights` are large, and are drawn only if named.
            items, votes: Ids or positions of the items, and rows of `trust()`, to draw them for.
        """
        seed = arguments.seed_from(random_state)
        return export.to_arviz(self.posterior_, draws, var_names, items, votes, seed)
