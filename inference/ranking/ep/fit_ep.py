"""The stock story's posterior, by expectation propagation."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from unbraid.inference.ranking.ep.propagation import Propagated, propagate, rounds_for
from unbraid.inference.ranking.ep.vote_factors import Ascent, VoteFactors
from unbraid.inference.ranking.features.design import design_components
from unbraid.inference.ranking.features.score_features import ScoreFeatures
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.quadrature import gaussian_points
from unbraid.models import HabitTrust, ScoreModel, ScorePrior, Trust
from unbraid.models.rovae.parameters import parameter_priors
from unbraid.models.rovae.votes import opposite

#: Where a learned sharpness is expected, for scores with a spread of 1. With features and few votes for
#: each item, the votes cannot tell their own noise from an item's residual. A sharp prior counts that doubt
#: as residual, and so errs towards wide intervals.
SHARPNESS = 3.0
SHARPNESS_WITH_FEATURES = 10.0

_PILOT_VOTES = 40  # for each item
_MIRROR = 0.5  # nats by which the mirror image must be more probable
_UNSETTLED = 0.25  # the last round's move, in standard deviations of a margin


@dataclass(frozen=True)
class _Fit:
    model: ScoreModel
    factors: VoteFactors
    features: ScoreFeatures | None
    priors: dict
    """Of the trust component's parameters."""
    learned: dict
    """The priors of all parameters that the last rounds moved."""
    found: Propagated


def score_model(
    trust: Trust, encoder: bool, eigenvalues: np.ndarray, data: Observations, learn_spread: bool
) -> ScoreModel:
    """The stock story for these votes, unfitted."""
    prior = ScorePrior(encoder, torch.tensor(eigenvalues.tolist()), learn_spread)
    return ScoreModel(prior, trust, effect_scales(data)).eval()


def effect_scales(data: Observations) -> list[float]:
    """The prior's standard deviation for each effect: a usual covariate may be worth two of the scores'."""
    if "vote_covariates" not in data.per_vote:
        return []
    return (2 / np.sqrt(np.mean(data.per_vote["vote_covariates"].astype(float) ** 2, 0))).tolist()


@torch.enable_grad()
def fit_ep(
    trust: Trust,
    data: Observations,
    trained: np.ndarray,
    features: ScoreFeatures | None,
    device: torch.device,
    learn_spread: bool,
    most_rounds: int = 1000,
) -> tuple[GaussianPosterior, list[float], bool]:
    """Fit the scores to the `trained` votes of `data`. This learns the parameters of `trust` in place.

    Returns:
        The posterior, each round's loss, and whether the rounds converged.
    """
    votes = (data if trained.all() else data.take(trained)).stock()
    factors = VoteFactors(trust.to(device), votes, device)
    if features is None:
        h, eigenvalues = design_components(factors.votes.pairs, factors.count, data.n_items)
    else:
        h, eigenvalues = features.h, features.eigenvalues
    rounds = min(rounds_for(len(factors.count)), most_rounds)

    enough = max(_PILOT_VOTES * data.n_items, 2000)

    def fit(factors: VoteFactors) -> _Fit:
        model = score_model(factors.trust, features is not None, eigenvalues, data, learn_spread).to(device)
        if len(votes) < 3 * enough:
            return _fit(model, factors, features, h, rounds)
        some = VoteFactors(
            factors.trust, votes.take(np.random.default_rng(0).choice(len(votes), enough)), device
        )
        return _from_pilot(_fit(model, some, features, h, min(rounds, 30)), factors, h, rounds)

    rival = _ties_by_habit(trust)
    best = fit(factors)
    if rival is not None:
        other = fit(VoteFactors(rival, votes, device))
        gain = (_log_chance_of_winners(other) - _log_chance_of_winners(best))[factors.rows][~votes.tie]
        if gain.sum() > 2 * gain.std() * np.sqrt(len(gain)):
            best = other
            trust.load_state_dict(rival.state_dict())
            trust.order.never_tie()  # type: ignore[union-attr, operator]

    out_of_fold = best.found
    best = _with_blend(best)
    found = best.found
    model = best.model
    spread = model.prior.log_spread.exp().item()
    draws = best.factors.draws(found.cavity_mean, found.cavity_variance, model.prior.log_spread, best.priors)
    model.trust = trust

    q = found.gaussian
    own_root = np.linalg.cholesky(q.own) if q.own.ndim == 2 else np.sqrt(q.own)

    def in_score_units(values: np.ndarray) -> np.ndarray:
        return (spread * values).astype(np.float32)

    posterior = GaussianPosterior(
        model=model,
        data=data,
        trained=trained,
        device=device,
        draws={name: values[None] for name, values in draws.items()},
        h=h if best.features is None else best.features.h,
        eigenvalues=eigenvalues,
        features=best.features,
        weights_mean=in_score_units(q.weights_mean),
        weights_root=in_score_units(q.weights_root),
        mean=in_score_units(q.mean),
        slope=q.slope.astype(np.float32),
        own_root=in_score_units(own_root),
    )
    others = data.take(~trained)
    held_out = posterior.margins(posterior.raw, others)

    def cavities(result: Propagated) -> np.ndarray:
        cavity = np.empty((2, len(data)), np.float32)
        cavity[:, ~trained] = others.sign * held_out[0], held_out[1]
        cavity[0][trained] = spread * votes.sign * result.cavity_mean[factors.rows]
        cavity[1][trained] = spread * np.sqrt(result.cavity_variance)[factors.rows]
        return cavity

    posterior = replace(posterior, cavity=cavities(found))
    if out_of_fold is not found:
        posterior = replace(posterior, out_of_fold=cavities(out_of_fold))
    return posterior, out_of_fold.losses, found.moved < _UNSETTLED


def _fit(
    model: ScoreModel, factors: VoteFactors, features: ScoreFeatures | None, h: np.ndarray, rounds: int
) -> _Fit:
    """`propagate`, and again from the mirror image if the annotators' prior favours that."""
    priors = parameter_priors(model.trust)
    all_priors = parameter_priors(model)
    start = copy.deepcopy(model.state_dict())
    if features is not None and (stand_in := model.trust.stand_in(len(factors.count))):
        stand_in = stand_in.for_scores(SHARPNESS_WITH_FEATURES, False, False).to(factors.vote.device)
        plain = replace(
            factors.votes, per_vote={k: v for k, v in factors.votes.per_vote.items() if k != "annotator"}
        )
        pooled = VoteFactors(stand_in, plain, factors.vote.device)
        with_stand_in = ScoreModel(model.prior, stand_in, model.prior_effect.scale.tolist())
        first = propagate(with_stand_in, pooled, h, rounds, Ascent(with_stand_in))
        ascent = Ascent(model.trust, priors)
        factors.fit_to(
            first.cavity_mean[pooled.rows], first.cavity_variance[pooled.rows], ascent, rounds // 2
        )
        model.prior.requires_grad_(False)
        all_priors = {f"trust.{path}": prior for path, prior in priors.items()}
    found = propagate(model, factors, h, rounds, Ascent(model, all_priors))
    if factors.crowd and factors.crowd.mirror_gain() > _MIRROR:
        model.load_state_dict(start)
        features = features and features.mirrored()
        cavities = (-found.cavity_mean, found.cavity_variance)
        with torch.no_grad():
            factors.tilt(*cavities, model.prior.log_spread)
        h = h if features is None else features.h
        found = propagate(model, factors, h, rounds, Ascent(model, all_priors), cavities)
    return _Fit(model, factors, features, priors, all_priors, found)


def _from_pilot(pilot: _Fit, factors: VoteFactors, h: np.ndarray, rounds: int) -> _Fit:
    """The fit on all votes, which starts where that on a sample of them ended.

    With thousands of votes for each item, the prior no longer pulls back one that has overshot early on.
    """
    h = h if pilot.features is None else pilot.features.h
    q = pilot.found.gaussian
    first, second = factors.votes.pairs.T
    mean = q.mean[first] - q.mean[second]
    if "vote_covariates" in factors.votes.per_vote:
        mean = mean + factors.votes.per_vote["vote_covariates"] @ q.weights_mean[h.shape[1] :]
    start = (mean.astype(np.float32), np.full(len(mean), np.median(pilot.found.cavity_variance), np.float32))
    if factors.crowd:
        with torch.no_grad():
            factors.tilt(*start, pilot.model.prior.log_spread)
    found = propagate(pilot.model, factors, h, rounds, Ascent(pilot.model, pilot.learned, 0.04), start)
    return replace(pilot, factors=factors, found=found)


def _with_blend(fit: _Fit) -> _Fit:
    """The fit on the better scores that new items get, as far as the networks have earned it.

    The out-of-fold scores have shown how good the networks are, but each comes from a single one that saw
    half the votes. The more the networks explain, the less they can have learned by heart, and the further
    the fitted items move to the blend of all of them.
    """
    prior = fit.model.prior
    explained = 0.0 if fit.features is None else prior.shares()[0][0].item() ** 2
    if fit.features is None or explained <= 1 / 3:
        return fit
    features = fit.features.towards_blend(explained)
    return replace(fit, features=features, found=propagate(fit.model, fit.factors, features.h, 15, None))


def _ties_by_habit(trust: Trust) -> Trust | None:
    """A copy of `trust` in which ties say something about the annotator alone, if that is a possibility.

    Real ties often have another cause than closeness, such as two equally useless answers. Read as closeness,
    they drive the items that seldom tie to the ends of the scale. So both readings are fitted, and this one
    is kept if it predicts the winners better by two standard errors.
    """
    if not isinstance(trust, HabitTrust) or trust.prior_guess_tie is None:
        return None
    rival = copy.deepcopy(trust)
    rival.order.never_tie()
    return rival


@torch.no_grad()
def _log_chance_of_winners(fit: _Fit) -> np.ndarray:
    """The log probability of each distinct vote, given that it has a winner and given the other votes."""
    factors = fit.factors
    crowd = factors.crowd
    assert crowd and isinstance(factors.trust, HabitTrust)
    habits = {name: counts[:1] / counts.sum(0) for name, counts in crowd.habits.items()}
    shared = {name: factors.vote.new_tensor(value) for name, value in habits.items()}
    shared["reliability"] = factors.vote.new_tensor(crowd.posterior @ crowd.nodes)[None]
    mean = factors.vote.new_tensor(fit.found.cavity_mean)
    std = factors.vote.new_tensor(fit.found.cavity_variance).sqrt()
    z, weight = gaussian_points(mean, std)
    won, lost = (
        (weight * factors.trust.chance(mean + std * z, vote, factors.annotator, shared)).sum(0) + 1e-30
        for vote in (factors.vote, opposite(factors.vote))
    )
    return (won / (won + lost)).log().cpu().numpy()
