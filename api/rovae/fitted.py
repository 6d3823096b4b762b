"""What a fitted ROVAE holds, how it is read, and how it is saved."""

import copy
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from unbraid.base import arguments, storage
from unbraid.base.estimator import Estimator
from unbraid.base.storage import Json
from unbraid.base.types import (
    Columns,
    ComparisonsLike,
    ItemsLike,
    LabelsLike,
)
from unbraid.data.batches import to_device
from unbraid.data.errors import InputError, warn
from unbraid.data.items import as_items
from unbraid.data.labels.codes import encode_domains
from unbraid.data.preprocessing import Rows
from unbraid.data.votes.resolved import Votes
from unbraid.inference import draws
from unbraid.inference.checkpoints import section
from unbraid.inference.evidence import log_prior
from unbraid.inference.types import Batch
from unbraid.models.trust_base import Trust, as_trust
from unbraid.rovae import ballots
from unbraid.rovae.head import signature_matrix
from unbraid.rovae.posterior import ChainPosterior, Posterior, Readings, ScorePosterior
from unbraid.rovae.regression import Regression
from unbraid.rovae.rehearsal import scorers_like
from unbraid.rovae.scores import Scores
from unbraid.rovae.spec import (
    SHARPNESS_WITH_FEATURES,
    ROVAESpec,
    build_rovae,
)


class Fitted(Estimator):
    """The state of a `ROVAE`: its networks, its votes, and the posterior of its scores."""

    _spec_type = ROVAESpec
    spec_: ROVAESpec
    votes_: Votes
    held_out_: np.ndarray
    validation_score_: float | None
    domains_: list[object]
    features_: np.ndarray
    _regression: Regression | None = None
    _chains: dict[str, np.ndarray] | None = None

    @property
    def posterior_(self) -> Posterior:
        """The posterior that every table and prediction reads."""
        facts = vars(self._guide_posterior())
        if self._guide_has_changed():
            warn("guide_ has changed since fit, so these scores and their narrow intervals are its own.")
            return Posterior(**facts)
        if self._chains is not None:
            return ChainPosterior(**facts, regression=self._regression, chains=self._chains)  # type: ignore[arg-type]
        return (
            ScorePosterior(**facts, regression=self._regression) if self._regression else Posterior(**facts)
        )

    def _guide_posterior(self) -> Posterior:
        self._check_fitted()
        return Posterior(
            self.model_, self.guide_, self.spec_, self.features_, self.votes_, self.held_out_, self.device_
        )

    def _encoder_sum(self) -> np.ndarray:
        """Enough to notice that the guide was trained further or given another part, outside `fit`."""
        sums = [p.detach().double().abs().sum().item() for p in self.guide_.parameters() if self.spec_.shape]
        return np.array(sum(sums), float)

    def _guide_has_changed(self) -> bool:
        then = self._regression.numbers.get("encoder") if self._regression else None
        return then is not None and not np.isclose(then, self._encoder_sum(), rtol=1e-9)

    def _build(self, spec: ROVAESpec) -> tuple[nn.Module, nn.Module]:
        return build_rovae(spec, self.model, self.guide)

    def _posteriors(self, x: Tensor) -> dict:
        return draws.sites(self.guide_.latents, self.guide_.features(x))

    def _log_prior(self, z: dict[str, Tensor], **columns: Tensor) -> Tensor:
        """The fitted domains are weighted equally."""
        domains = torch.arange(len(self.domains_) or 1, device=self.device_)[:, None].expand(
            -1, z["u"].shape[1]
        )
        by_domain = [log_prior(self.model_.latents, z, d=d, **columns) for d in domains]
        return torch.stack(by_domain).logsumexp(0) - np.log(len(domains))

    def _readings(self, rows: Rows, scorers: nn.ModuleList | None, at: np.ndarray | None = None) -> Readings:
        """The encoder's features and q(u); with `scorers`, also all that a `Head` reads."""
        directions = (
            to_device(signature_matrix(int(np.prod(rows.shape[1:]))), self.device_) if scorers else None
        )

        def read(x: Tensor) -> dict[str, Tensor]:
            h = self.guide_.features(x)
            mean, std = draws.mean_and_std(draws.sites(self.guide_.latents, h)["u"]["fn"])
            found = {"h": h, "mean": mean, "std": std}
            if scorers and directions is not None:
                flat = x.flatten(1).nan_to_num()
                found["scores"] = torch.stack([mean, *(scorer(x) for scorer in scorers)], 1)
                found |= {"signature": flat @ directions, "table": flat[:, :0] if self.spec_.images else flat}
            return found

        return self._map(read, rows, at)

    def _trust_for_scores(self) -> Trust:
        trust, spec = as_trust(self.model_.trust), self.spec_
        if not spec.shape:
            return trust
        return copy.deepcopy(trust).for_scores(SHARPNESS_WITH_FEATURES, spec.tie_habit, spec.side_habit)

    def _scores(self, X: ItemsLike | None) -> tuple[Scores, list[str]]:
        """The joint posterior of the scores of `X` or of the fitted items, and their ids."""
        posterior = self.posterior_
        if X is None:
            return posterior.fitted, self.votes_.item_ids
        items = as_items(X)
        scorers = (
            posterior.regression.scorers if isinstance(posterior, ScorePosterior) and self.inputs_ else None
        )
        return posterior.scores(self._readings(self._rows(items), scorers), list(items.ids)), list(items.ids)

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

        Without features, `model_(**batch)` is the joint density, so NUTS and autoguides give the true
        posterior. With features it is Eq. 6, whose weights are for training networks; the joint density
        of the scores is then `posterior_.model(**posterior_.batch())`.
        """
        self._check_fitted()
        items, fitted = None if X is None else as_items(X), self.votes_
        if items is None and self.inputs_:
            raise InputError("This model was fitted on features. Give X.")
        votes = ballots.resolve(
            comparisons, fitted.item_ids if items is None else items.ids, vote_extra is not None
        )
        used, n = ballots.usable(votes, self.spec_.ties), len(votes.item_ids)
        arrays = ballots.arguments_of(votes, used, as_trust(self.model_.trust).sided) | {
            "share": np.full(n, 1 / n)
        }
        if fitted.annotators is None:
            arrays.pop("annotator", None)
        elif votes.annotators is not None:
            arrays["annotator"] = arguments.positions_in("annotator", votes.annotators, fitted.annotators)[
                arrays["annotator"]
            ]
        elif self.posterior_.latent_sites()[0]:
            raise InputError("This model was fitted with annotators. Give comparisons that name them.")
        if bool(self.domains_) != (domains is not None):
            raise InputError("Give domains if, and only if, the model was fitted with them.")
        if domains is not None:
            codes, names = encode_domains(arguments.by_id(domains, X, votes.item_ids, "domains"), n)
            arrays["d"] = arguments.positions_in("domains", names, self.domains_)[codes]
        per_vote = self._vote_extras.arrays(ballots.columns_of(votes, vote_extra), len(votes))
        arrays |= self._extra(extra, X, votes.item_ids) | {name: a[used] for name, a in per_vote.items()}
        tensors = {name: to_device(array, self.device_) for name, array in arrays.items()}
        if items is None:
            return {"x": None} | tensors | self._joint_weights(n, int(used.sum()))
        return {"x": to_device(self._rows(items)[:], self.device_)} | tensors | self.weights_

    def _joint_weights(self, n_items: int, n_votes: int) -> Batch:
        """The keywords that undo a featureless model's means over items and votes."""
        scaled = {"alpha": self.weights_["alpha"] * n_votes, "beta_w": float(n_votes)}
        return self.weights_ | scaled | {"share": torch.ones(n_items, device=self.device_)}

    # Saving

    @classmethod
    def _family(cls) -> str:
        return "ROVAE"

    def _state(self) -> tuple[dict[str, Json], dict[str, np.ndarray]]:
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
            "annotator": votes.annotator,
            "right_won": votes.right_won,
        }
        arrays |= {"held_out": self.held_out_, "features": self.features_}
        if votes.extra is not None:
            coded = [pd.factorize(votes.extra[name]) for name in votes.extra]
            values["extra"] = [
                [name, texts.tolist()] for name, (_, texts) in zip(votes.extra, coded, strict=True)
            ]
            arrays["extra"] = np.array([codes for codes, _ in coded], np.int32)
        arrays |= {
            f"regression.{k}": v for k, v in (self._regression.arrays() if self._regression else {}).items()
        }
        arrays |= {f"chains.{name}": value for name, value in (self._chains or {}).items()}
        return values, {name: array for name, array in arrays.items() if array is not None}

    def _set_state(self, values: dict[str, Json], arrays: dict[str, np.ndarray]) -> None:
        coded = zip(values.get("extra", ()), arrays.get("extra", ()), strict=True)
        extra = {name: np.array([*texts, None], dtype=object)[codes] for (name, texts), codes in coded}
        self.votes_ = Votes(
            arrays["pairs"],
            arrays["tie"],
            arrays.get("annotator"),
            values["annotators"],
            values["item_ids"],
            arrays.get("right_won"),
            pd.DataFrame(extra, dtype=object) if extra else None,
        )
        self.domains_, self.validation_score_ = (
            storage.from_json(values["domains"]),
            values["validation_score"],
        )
        self.held_out_, self.features_ = arrays["held_out"], arrays["features"]
        self._chains = section(arrays, "chains.") or None
        if saved := section(arrays, "regression."):
            scorers = scorers_like(self.guide_.features) if self.spec_.shape else None
            self._regression = Regression.from_arrays(saved, self._trust_for_scores(), scorers, self.device_)
