"""The second stage of a default fit: `ScoreModel`, its guide, and what they read."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from unbraid.data.batches import to_device
from unbraid.data.votes.resolved import Votes
from unbraid.guides import ScoreGuide
from unbraid.inference.checkpoints import section, snapshot
from unbraid.inference.propagation import Judges, Propagated, propagate
from unbraid.models import ScoreModel, ScorePrior, Trust
from unbraid.rovae.ballots import arguments_of
from unbraid.rovae.head import Head
from unbraid.rovae.scores import Scores
from unbraid.rovae.spec import SHARPNESS_WITH_FEATURES

_GAUSSIAN = ("weights_mean", "weights_root", "mean", "slope", "own_root")


@dataclass(frozen=True)
class Regression:
    """The scores' posterior by expectation propagation. `head` and `scorers` are None without features."""

    model: ScoreModel
    numbers: dict[str, np.ndarray]
    """The Gaussian, each shared latent's "loc.NAME" and "scale.NAME", and "cavity": the mean and standard
    deviation of each vote's margin, winner minus loser, given all the other votes. If the head has seen
    the votes, "honest" has the same from the rehearsals alone."""
    head: Head | None
    scorers: nn.ModuleList | None

    @classmethod
    def fit(
        cls,
        trust: Trust,
        votes: Votes,
        trained: np.ndarray,
        head: Head | None,
        scorers: nn.ModuleList | None,
        rounds: int,
        device: torch.device,
    ) -> tuple[Self, list[float]]:
        """Fit to the `trained` votes. This learns the parameters of `trust`. Also returns the losses."""
        model = _model(trust, head).to(device)
        h = np.zeros((len(votes.item_ids), 0), np.float32) if head is None else head.h
        given = arguments_of(votes, trained, trust.sided)
        judges = judges_of(trust, given, device)
        if head is not None and (stand_in := trust.stand_in(len(given["vote"]))):
            stand_in = stand_in.for_scores(SHARPNESS_WITH_FEATURES, False, False).to(device)
            pooled = judges_of(stand_in, {"vote": given["vote"]}, device)
            first = _learn(model.prior, pooled, h, given["pairs"], rounds)
            judges.fit_to(first.cavity_mean, first.cavity_variance)
            model.prior.requires_grad_(False)
        found = honest = _learn(model.prior, judges, h, given["pairs"], rounds)

        # The honest scores have shown how good the networks are, but each comes from a single one that saw
        # half the votes. The more the networks explain, the less they can have learned by heart, and the
        # further the fitted items move to the better blend that new items get.
        explained = 0.0 if head is None else model.prior.shares()[0][0].item() ** 2
        if head is not None and explained > 1 / 3:
            head = head.towards_blend(explained)
            # The rehearsals err by at least as much as they differ, though the votes may have passed that
            # off as their own noise. The blend averages a part of it away.
            discord, residual = explained * float(head.usual_discord), model.prior.shares()[2].item()
            model.prior.set_residual(max(residual, discord) - discord / 4)
            found = propagate(model.prior, judges, head.h, given["pairs"], 15, learn=False)

        q, spread = found.gaussian, model.prior.log_spread.exp().item()
        own_root = np.linalg.cholesky(q.own) if q.own.ndim == 2 else np.sqrt(q.own)
        scaled = q.weights_mean, q.weights_root, q.mean, q.slope / spread, own_root
        numbers = {
            name: (spread * value).astype(np.float32) for name, value in zip(_GAUSSIAN, scaled, strict=True)
        }
        for name in judges.loc:
            numbers[f"loc.{name}"] = judges.loc[name].detach().cpu().numpy()
            numbers[f"scale.{name}"] = judges.scale[name].cpu().numpy()
        fitted = cls(model, numbers, head, scorers)
        others, sign = fitted.scores().margins(votes.pairs[~trained]), np.where(given["vote"] == 0, -1, 1)
        for name, result in [("cavity", found), ("honest", honest)][: 1 + (found is not honest)]:
            cavity = numbers[name] = np.empty((2, len(votes)), np.float32)
            cavity[:, ~trained] = others
            cavity[:, trained] = spread * sign * result.cavity_mean, spread * np.sqrt(result.cavity_variance)
        return fitted, honest.losses

    def scores(self) -> Scores:
        """Of the fitted items."""
        mean, root = self.numbers["mean"].astype(float), self.numbers["own_root"]
        loadings = self.numbers["slope"] @ self.numbers["weights_root"]
        if root.ndim == 2:
            root = np.pad(root, ((0, 1), (0, 0)))
            return Scores(mean, loadings, np.zeros(len(mean)), np.arange(len(mean)), root=root)
        return Scores(mean, loadings, root.astype(float), np.arange(len(mean)))

    def of_new(self, h: np.ndarray, discord: np.ndarray, weights: Scores) -> Scores:
        """Of items without votes. Where the networks differ more than usual, the residual is wider."""
        residual = self.model.prior()[1].item() ** 2
        own = np.sqrt(residual + weights.mean[0] ** 2 * discord)
        loadings = h.astype(np.float32) @ weights.loadings
        return Scores(h @ weights.mean, loadings, own, np.full(len(h), -1), weights.sampled)

    def weights(self) -> Scores:
        """The weights, on the same noise as the scores."""
        mean = self.numbers["weights_mean"].astype(float)
        return Scores(mean, self.numbers["weights_root"], np.zeros(len(mean)), np.full(len(mean), -1))

    def guide(self, priors: dict[str, dist.TorchDistribution], device: torch.device) -> ScoreGuide:
        """The posterior as a Pyro guide. `priors` are those of the trust component's shared latents."""
        tensors = {name: to_device(value, device) for name, value in self.numbers.items()}
        shared = {
            name: unconstrained_normal(prior, tensors[f"loc.{name}"][0], tensors[f"scale.{name}"][0])
            for name, prior in priors.items()
        }
        return ScoreGuide(**{name: tensors[name] for name in _GAUSSIAN}, shared=shared)

    def arrays(self) -> dict[str, np.ndarray]:
        """Everything, for saving."""
        modules = nn.ModuleDict({"model": self.model, "scorers": self.scorers or nn.ModuleList()})
        arrays = {name: tensor.numpy() for name, tensor in snapshot(modules).items()}
        arrays |= {f"numbers.{name}": value for name, value in self.numbers.items()}
        return arrays | ({f"head.{name}": v for name, v in vars(self.head).items()} if self.head else {})

    @classmethod
    def from_arrays(
        cls, arrays: dict[str, np.ndarray], trust: Trust, scorers: nn.ModuleList | None, device: torch.device
    ) -> Self:
        """The inverse of `arrays`, given modules like those of the fit."""
        head = Head(*(arrays[f"head.{field.name}"] for field in fields(Head))) if scorers else None
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        model = _model(trust, head)
        for name, module in (("model", model), ("scorers", scorers or nn.ModuleList())):
            module.to(device).eval().load_state_dict(section(tensors, f"{name}."))
        return cls(model, {k: v.numpy() for k, v in section(tensors, "numbers.").items()}, head, scorers)


def _learn(prior: ScorePrior, judges: Judges, h: np.ndarray, pairs: np.ndarray, rounds: int) -> Propagated:
    """`propagate`, started again if the scores have shrunk.

    Until the trust component has found its scale, the scores can shrink in its place, and leave the rest of
    their variance to principal components that do not use it.
    """
    for again in (True, True, False):
        found = propagate(prior, judges, h, pairs, rounds)
        shrunk = h.shape[1] > 1 and found.gaussian.mean.var() + found.gaussian.residual_square < 0.5
        if not (again and shrunk and prior.share_logits.requires_grad):
            break
        prior.share_logits.data.zero_()
    return found


def _model(trust: Trust, head: Head | None) -> ScoreModel:
    eigenvalues = torch.tensor([] if head is None else head.eigenvalues.tolist())
    return ScoreModel(ScorePrior(head is not None, eigenvalues, not trust.has_scale()), trust).eval()


def judges_of(trust: Trust, given: dict[str, np.ndarray], device: torch.device) -> Judges:
    who = to_device(given["annotator"], device) if "annotator" in given else None
    return Judges(trust, to_device(given["vote"], device), who)


def unconstrained_normal(prior: dist.TorchDistribution, loc: Tensor, scale: Tensor) -> dist.TorchDistribution:
    """A Gaussian, mapped onto the support of `prior`."""
    normal = dist.Normal(loc, scale).to_event(loc.dim() - 1)
    return dist.TransformedDistribution(normal, [torch.distributions.biject_to(prior.support)])
