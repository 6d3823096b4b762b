"""The ROVAE estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from unbraid.analysis.metrics import agreement
from unbraid.base import arguments, storage
from unbraid.base.estimator import Estimator, Folder
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError
from unbraid.data.ids import match_ids
from unbraid.data.items import as_items
from unbraid.data.votes.resolved import Votes, resolve_votes
from unbraid.guides import ROVAEGuide
from unbraid.inference import draws
from unbraid.models import ROVAEModel
from unbraid.rovae import diagnostics, export, suggestions, verdicts
from unbraid.rovae import training as rovae_training
from unbraid.rovae.spec import ROVAESpec, build_rovae


class ROVAE(Estimator):
    """A score from noisy pairwise comparisons, and how far to trust each (Chen and Batmanghelich 2019).

    An argument left at None takes a default that suits the data, and weights then scale with the
    size of `x`. `weights_` and `settings_` show what a fit used.

    Args:
        trust: "gaussian" (the paper's `w`), "none" (VOVAE) or "mixture" (an enumerated switch, with
            a reliability per annotator). It is stored as `trust_model`, since `trust()` is a method.
        alpha, beta: Weights of the votes and of the KL of `u` and `v` (Eq. 6).
        beta_w: The weight that the KL of `w` starts at. It falls to Eq. 6's 1 late in training.
        mu_w, sigma_w: Mean and standard deviation of the prior on `w` (Eq. 4).
        reliability_prior: `(a, b)` of the mixture's Beta prior on each annotator's reliability.
        alpha_d: With domains, the weight of the domain classifier.
        latent_dim: Size of `v`, and of `z_d` with domains.
        batch_size: Votes in a step.
        augment: For images: False, "shift", "zoom", "jitter", "mirror", "turn", a function on a
            batch, or a list of these.
        validation_fraction: Share of the compared pairs to hold out, marked in `held_out_`.
        patience: Stop after this many validation checks without a gain, and keep the best weights.
        backbone, backbone_size: A pretrained image encoder, by name or folder, and the side of
            the images it sees. Its frozen features take the place of `x`.
        parts: Replacements by name, such as `{"prior_v": my_prior}`.
        model, guide: Subclasses of `ROVAEModel` and `ROVAEGuide`.
        warm_start: Let `fit` go on from `model_` and `guide_`.
        compile, bfloat16: Run the networks through `torch.compile`, or in bfloat16.
    """

    _spec_type = ROVAESpec
    spec_: ROVAESpec
    votes_: Votes
    held_out_: np.ndarray
    validation_score_: float | None
    domains_: list[Any]
    features_: np.ndarray

    def __init__(
        self,
        *,
        trust: str = "gaussian",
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
        augment: Any = True,
        validation_fraction: float | None = None,
        patience: int | None = None,
        backbone: Folder | None = None,
        backbone_size: int = 224,
        parts: Mapping[str, Any] | None = None,
        model: type[ROVAEModel] | None = None,
        guide: type[ROVAEGuide] | None = None,
        warm_start: bool = False,
        device: str | torch.device = "auto",
        compile: bool = False,
        bfloat16: bool = False,
        random_state: Any = None,
        progress: bool = True,
    ) -> None:
        self.trust_model, self.architecture, self.latent_dim = trust, architecture, latent_dim
        self.alpha, self.beta, self.beta_w, self.alpha_d = alpha, beta, beta_w, alpha_d
        self.mu_w, self.sigma_w, self.reliability_prior = mu_w, sigma_w, reliability_prior
        self.max_steps, self.batch_size, self.augment = max_steps, batch_size, augment
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.validation_fraction, self.patience = validation_fraction, patience
        self.backbone, self.backbone_size = backbone, backbone_size
        self.parts, self.model, self.guide, self.warm_start = parts, model, guide, warm_start
        self.device, self.compile, self.bfloat16 = device, compile, bfloat16
        self.random_state, self.progress = random_state, progress

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"trust": self.trust_model}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__("trust_model" if name == "trust" else name, value)  # keep the method `trust`

    def fit(
        self, X: Any, comparisons: Any, domains: Any = None, *, checkpoint: Folder | None = None,
        checkpoint_every: int = 100,
    ) -> Self:  # fmt: skip
        """Learn a score from items `X`, or None if they have no features, and votes on them.

        `domains` adds DIVA's domain latent. With `checkpoint`, progress is written to that file,
        and a fit that finds it goes on from there.
        """
        with self._fitting(checkpoint):
            rovae_training.fit(self, X, comparisons, domains, checkpoint, checkpoint_every)
        diagnostics.warn_of_collapse(self)
        return self

    def _build(self, spec: ROVAESpec) -> tuple[Any, Any]:
        return build_rovae(spec, self.model, self.guide)

    def _posteriors(self, x: Tensor) -> dict[str, Any]:
        return draws.sites(self.guide_.latents, self.guide_.features(x))

    def _u_moments(self, h: Tensor) -> dict[str, Tensor]:
        mean, std = draws.mean_and_std(draws.sites(self.guide_.latents, h)["u"]["fn"])
        return {"mean": mean, "std": std}

    def _u(
        self, X: Any = None, rows: Any = None, at: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation of q(u) for `X` or `rows`; by default for the fitted items."""
        if X is None and rows is None:
            found = self._map(self._u_moments, self.features_, at)
        else:
            rows = self._rows(X) if rows is None else rows
            found = self._map(lambda x: self._u_moments(self.guide_.features(x)), rows, at)
        return found["mean"].astype(float), found["std"].astype(float)

    def predict(self, X: Any = None, return_std: bool = False) -> Any:
        """The posterior mean of `u`, where higher wins, and with `return_std` its spread.

        Without `X`, these are Series over the items of `fit`, indexed by id.
        """
        self._check_fitted()
        mean, std = self._u(X) if X is not None else (self.scores()[name] for name in ("score", "std"))
        return (mean, std) if return_std else mean

    def scores(self, X: Any = None) -> pd.DataFrame:
        """By item id: `score`, `std` and a 90% interval (`low`, `high`), for `X` or the items of `fit`."""
        self._check_fitted()
        items = None if X is None else as_items(X)
        return verdicts.score_table(*self._u(items), self.votes_.item_ids if items is None else items.ids)

    def compare(self, X_a: Any, X_b: Any) -> np.ndarray:
        """The probability that each item of `X_a` beats its partner in `X_b`, for a careful judge.

        A model without features takes two lists of item ids.
        """
        self._check_fitted()
        a, b = (self._u(X) if self.inputs_ else self._u(at=self._positions(X)) for X in (X_a, X_b))
        if len(a[0]) != len(b[0]):
            raise InputError(f"X_a has {len(a[0])} items and X_b has {len(b[0])}. Give one partner for each.")
        return verdicts.chance_to_win(self.model_.trust, a[0] - b[0], np.hypot(a[1], b[1]))

    def _positions(self, ids: Any) -> np.ndarray:
        return match_ids([str(name) for name in np.atleast_1d(ids)], self.votes_.item_ids)

    def score(self, X: Any, comparisons: Any) -> float:
        """The share of the votes, ties aside, whose winner gets the higher score."""
        scores = self.scores(X)
        votes = resolve_votes(comparisons, list(scores.index))
        decided = rovae_training.usable(votes, ties=False)
        return agreement(scores["score"].to_numpy(), votes.pairs[decided])

    def trust(self) -> pd.DataFrame:
        """One row for each vote of `fit`, in input order.

        `p_wrong` is the probability that the vote contradicts the true order of its items. The
        Gaussian model adds the posterior of its trust score: `s_mean`, a 90% interval (`s_low`,
        `s_high`) and `p_ignored`, which is P(s < 1). Ties and self-comparisons get NaN.
        """
        self._check_fitted()
        return verdicts.trust_table(self)

    def annotators(self) -> pd.DataFrame:
        """By annotator: `votes`, `reliability` and its 90% interval (`low`, `high`).

        Reliability is the chance of a right vote: 1/2 is careless and near 0 is reversed. Votes
        without annotators count as those of one, named "all".
        """
        self._check_fitted()
        return verdicts.annotator_table(self)

    def suggest(self, n: int = 100, *, random_state: Any = 0) -> pd.DataFrame:
        """The `n` comparisons (`left`, `right`) most worth asking for next, among the items of `fit`."""
        self._check_fitted()
        random = np.random.default_rng(arguments.seed_from(random_state))
        pairs = suggestions.next_pairs(self._u()[0], self.votes_.pairs, arguments.whole("n", n), random)
        return pd.DataFrame(np.array(self.votes_.item_ids, dtype=object)[pairs], columns=["left", "right"])

    def sample(
        self, n: int = 1, *, u: Any = None, domain: Any = None, noise: bool = False, random_state: Any = None
    ) -> Any:
        """Generate `n` items from the priors, at the score `u` (one, or one each) if given.

        The result is the likelihood's mean, or with `noise` a draw from it. Without `u`, scores
        are drawn from those of the fitted items, which can be far narrower than the prior.
        """
        self._check_fitted()
        n = arguments.whole("n", n)
        if u is not None and np.shape(u) not in ((), (n,)):
            raise InputError(f"u has shape {np.shape(u)}. Give one score, or {n}.")
        if domain is not None and not self.domains_:
            raise InputError("This model was fitted without domains. Leave domain out.")
        scores = to_device(self._u()[0] if u is None else np.full(n, u, float), self.device_)

        def prior() -> dict[str, Tensor]:
            chosen = scores[torch.randint(len(scores), (n,), device=self.device_)] if u is None else scores
            d = torch.randint(len(self.domains_) or 1, (n,), device=self.device_)
            if domain is not None:
                d = to_device(arguments.positions_in("domain", [domain] * n, self.domains_), self.device_)
            return pyro.condition(self.model_.latents, {"u": chosen})(d=d)

        return self._sample(n, prior, noise, random_state)

    def traverse(self, X: Any, steps: int = 9) -> np.ndarray:
        """Redraw each image of `X` at `steps` scores, from low to high: an array `(n, steps, ...)`."""
        latents = self.encode(X)
        scores = np.quantile(self._u()[0], np.linspace(0.02, 0.98, arguments.whole("steps", steps)))
        return np.stack([self.decode(latents | {"u": np.full_like(latents["u"], u)}) for u in scores], 1)

    def batch(self, X: Any, comparisons: Any, domains: Any = None) -> dict[str, Any]:
        """Keywords for calling `model_` and `guide_` on this data, as in `svi.step(**batch)`."""
        self._check_fitted()
        return rovae_training.whole_batch(self, X, comparisons, domains)

    def to_arviz(
        self, draws: int = 1000, *, var_names: Sequence[str] | None = None, items: Any = None,
        votes: Any = None, random_state: Any = 0,
    ) -> Any:  # fmt: skip
        """Posterior, prior and predictive draws, in the installed ArviZ's own container.

        `var_names`, `items` (ids or positions) and `votes` (rows of `trust()`) limit them. `v` is
        large, and is drawn only if named.
        """
        self._check_fitted()
        return export.rovae(self, draws, var_names, items, votes, random_state)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        votes = self.votes_
        values = {
            "item_ids": votes.item_ids,
            "annotators": votes.annotators,
            "domains": storage.labels_to_json(self.domains_),
            "validation_score": self.validation_score_,
        }
        arrays = {
            "pairs": votes.pairs,
            "tie": votes.tie,
            "held_out": self.held_out_,
            "features": self.features_,
        }
        return values, arrays | ({} if votes.annotator is None else {"annotator": votes.annotator})

    def _set_state(self, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.votes_ = Votes(
            arrays["pairs"], arrays["tie"], arrays.get("annotator"), values["annotators"], values["item_ids"]
        )
        self.domains_, self.validation_score_ = (
            storage.from_json(values["domains"]),
            values["validation_score"],
        )
        self.held_out_, self.features_ = arrays["held_out"], arrays["features"]
