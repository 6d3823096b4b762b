"""The stock story's posterior, by expectation propagation."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.choice_factors import ChoiceFactors
from unbraid.inference.ranking.ep.hyperparameters import Ascent, draw_count
from unbraid.inference.ranking.ep.propagation import Propagated, propagate
from unbraid.inference.ranking.ep.vote_factors import VoteFactors, has_crowd
from unbraid.inference.ranking.features.design import design_components
from unbraid.inference.ranking.features.score_features import ScoreFeatures, score_prior
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import parameter_priors, site_names
from unbraid.inference.ranking.posterior.choices import ChoicePosterior
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.quadrature import gaussian_points
from unbraid.inference.ranking.trust import integration
from unbraid.inference.ranking.trust.collapsed import JudgedScoreModel
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models import ChoiceTrust, GaussianTrust, MixtureTrust, NoisyOrder, ScoreModel, Trust
from unbraid.models.rovae.vote_codes import opposite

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
    factors: VoteFactors | ChoiceFactors
    features: ScoreFeatures | None
    h: np.ndarray
    priors: dict
    """Of the parameters that the rounds moved, by path."""
    found: Propagated


def score_model(
    trust: Trust,
    features: ScoreFeatures | None,
    eigenvalues: np.ndarray,
    data: Observations,
    learn_spread: bool,
) -> ScoreModel:
    """The stock story for these votes, unfitted."""
    prior = score_prior(features, eigenvalues, learn_spread, data.n_items)
    story = JudgedScoreModel if "vote_probability" in data.per_vote else ScoreModel
    return story(prior, trust, effect_scales(data)).eval()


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
) -> tuple[GaussianPosterior, bool]:
    """Fit the scores to the `trained` votes of `data`. This learns the parameters of `trust` in place.

    Returns:
        The posterior, and whether it is still unsettled although `most_rounds` did not cut it short.
    """
    votes = (data if trained.all() else data.take(trained)).stock()
    factors: VoteFactors | ChoiceFactors
    if isinstance(trust, ChoiceTrust):
        factors = ChoiceFactors(trust.to(device), votes, device)
    else:
        factors = VoteFactors(trust.to(device), votes, device)
    if features is None:
        h, eigenvalues = design_components(factors.votes.pairs, factors.count, data.n_items)
    else:
        h, eigenvalues = features.h, features.eigenvalues
    # Many distinct votes make each round dear, and settle the parameters sooner.
    rounds = min(int(np.clip(3e6 / len(factors.count), 15, 100)), most_rounds)
    enough = max(_PILOT_VOTES * data.n_items, 2000)

    def fit(factors: VoteFactors | ChoiceFactors) -> _Fit:
        model = score_model(factors.trust, features, eigenvalues, data, learn_spread).to(device)
        if isinstance(factors, ChoiceFactors):
            factors.start_scale(model.prior.log_spread)
        elif len(votes) >= 3 * enough:
            sample = votes.take(np.random.default_rng(0).choice(len(votes), enough))
            pilot = _fit(model, VoteFactors(factors.trust, sample, device), features, h, min(rounds, 30))
            return _from_pilot(pilot, factors, rounds)
        return _fit(model, factors, features, h, rounds)

    rival = _ties_by_habit(trust)
    first = fit(factors)
    if rival is not None:
        other = fit(VoteFactors(rival, votes, device))
        gain = (_log_chance_of_winners(other) - _log_chance_of_winners(first))[factors.rows][~votes.tie]
        if gain.sum() > 2 * gain.std() * np.sqrt(len(gain)):
            first = other
            trust.load_state_dict(rival.state_dict())
            trust.order.never_tie()  # type: ignore[union-attr, operator]

    if isinstance(factors, ChoiceFactors):  # each answer is left out under features that have not seen it
        left_out, cavity = factors.left_out(trained, first.model.prior.log_spread)
    last = _with_blend(first)
    posterior = _posterior(last, data, trained, eigenvalues)
    posterior.model.trust = trust
    if isinstance(factors, ChoiceFactors):
        posterior = ChoicePosterior(**vars(posterior), left_out=left_out)
        out_of_fold = cavity
    else:
        cavity = _cavities(posterior, last)
        out_of_fold = cavity if last is first else _cavities(posterior, first)
    posterior = replace(posterior, cavity=cavity, out_of_fold=None if last is first else out_of_fold)
    return posterior, not last.found.moved < _UNSETTLED and first.found.rounds < most_rounds


def _posterior(
    fit: _Fit, data: Observations, trained: np.ndarray, eigenvalues: np.ndarray
) -> GaussianPosterior:
    """`fit` in the units of the scores, with draws of the annotators' latents and of the parameters."""
    log_spread = fit.model.prior.log_spread.detach()
    of_trust = {path: prior for path, prior in fit.priors.items() if path.startswith("trust.")}
    draws = fit.factors.draws(fit.found.belief, log_spread, fit.model, of_trust)
    draws |= fit.found.solver.draws(fit.found.belief, draw_count(fit.factors.crowd))
    sites = site_names(list(draws))
    q = fit.found.gaussian

    def in_score_units(values: np.ndarray) -> np.ndarray:
        return (log_spread.exp().item() * values).astype(np.float32)

    return GaussianPosterior(
        model=fit.model,
        data=data,
        trained=trained,
        device=log_spread.device,
        draws={sites[path]: values[None].astype(np.float32) for path, values in draws.items()},
        h=fit.h,
        eigenvalues=eigenvalues,
        features=fit.features,
        weights_mean=in_score_units(q.weights_mean),
        weights_root=in_score_units(np.linalg.cholesky(q.weights_root @ q.weights_root.T)),
        mean=in_score_units(q.mean),
        slope=q.slope.astype(np.float32),
        own_root=in_score_units(np.linalg.cholesky(q.own) if q.own.ndim == 2 else np.sqrt(q.own)),
    )


def _cavities(posterior: GaussianPosterior, fit: _Fit) -> np.ndarray:
    """The mean and deviation of each winner's lead, given the other votes alone."""
    data = posterior.data
    trained = posterior.trained
    spread = fit.model.prior.log_spread.exp().item()
    cavity = np.empty((2, len(data)), np.float32)
    cavity[:, ~trained] = posterior.margins(posterior.raw, data.take(~trained))
    cavity[0][trained] = spread * fit.found.belief.cavity_mean[fit.factors.rows]
    cavity[1][trained] = spread * np.sqrt(fit.found.belief.cavity_variance)[fit.factors.rows]
    cavity[0] *= data.sign
    return cavity


def _fit(
    model: ScoreModel,
    factors: VoteFactors | ChoiceFactors,
    features: ScoreFeatures | None,
    h: np.ndarray,
    rounds: int,
) -> _Fit:
    """`propagate`, and again from the mirror image if the annotators' prior favours that."""
    priors = parameter_priors(model)
    start = copy.deepcopy(model.state_dict())
    if features is not None and isinstance(model.trust, GaussianTrust) and model.trust.has_scale():
        assert isinstance(factors, VoteFactors)
        priors = {path: prior for path, prior in priors.items() if path.startswith("trust.")}
        _fix_shares_by_mixture(model, factors, h, rounds, priors)
    found = propagate(model, factors, h, rounds, Ascent(model, priors))
    if factors.crowd and factors.crowd.mirror_gain() > _MIRROR:
        model.load_state_dict(start)
        if features is not None:
            features = features.mirrored()
            h = features.h
        cavities = (-found.belief.cavity_mean, found.belief.cavity_variance)
        with torch.no_grad():
            factors.wanted(Belief.of_cavities(*cavities), model.prior.log_spread)
        found = propagate(model, factors, h, rounds, Ascent(model, priors), cavities)
    return _Fit(model, factors, features, h, priors, found)


def _fix_shares_by_mixture(
    model: ScoreModel, factors: VoteFactors, h: np.ndarray, rounds: int, priors: dict
) -> None:
    """Learn under the mixture how much of the scores the features leave unexplained, and hold that fixed.

    To explain flipped votes, a learned prior of `w` must spread so widely that it would explain the residual
    away too. The parameters of that prior, which have the `priors`, start from the mixture's cavities.
    """
    device = factors.vote.device
    mixture = MixtureTrust(len(factors.count)).for_scores(SHARPNESS_WITH_FEATURES, False, False).to(device)
    anonymous = {name: column for name, column in factors.votes.per_vote.items() if name != "annotator"}
    pooled = VoteFactors(mixture, replace(factors.votes, per_vote=anonymous), device)
    story = ScoreModel(model.prior, mixture, model.prior_effect.scale.tolist())
    found = propagate(story, pooled, h, rounds, Ascent(story))
    cavities = found.belief.cavity_mean[pooled.rows], found.belief.cavity_variance[pooled.rows]
    factors.fit_to(*cavities, Ascent(model, priors), rounds // 2)


def _from_pilot(pilot: _Fit, factors: VoteFactors, rounds: int) -> _Fit:
    """The fit on all votes, which starts where that on a sample of them ended.

    With thousands of votes for each item, the prior no longer pulls back one that has overshot early on.
    """
    q = pilot.found.gaussian
    first, second = factors.votes.pairs.T
    mean = q.mean[first] - q.mean[second]
    if "vote_covariates" in factors.votes.per_vote:
        mean = mean + factors.votes.per_vote["vote_covariates"] @ q.weights_mean[pilot.h.shape[1] :]
    variance = np.full(len(mean), np.median(pilot.found.belief.cavity_variance), np.float32)
    start = (mean.astype(np.float32), variance)
    if factors.crowd:
        with torch.no_grad():
            factors.tilt(*start, pilot.model.prior.log_spread)
    found = propagate(pilot.model, factors, pilot.h, rounds, Ascent(pilot.model, pilot.priors, 0.04), start)
    return replace(pilot, factors=factors, found=found)


def _with_blend(fit: _Fit) -> _Fit:
    """The fit on the better scores that new items get, as far as the networks have earned it.

    The out-of-fold scores have shown how good the networks are, but each comes from a single one that saw
    half the votes. The more the networks explain, the less they can have learned by heart, and the further
    the fitted items move to the blend of all of them.
    """
    if fit.features is None or (explained := fit.model.prior.shares()[0][0].item() ** 2) <= 1 / 3:
        return fit
    features = fit.features.towards_blend(explained)
    found = propagate(fit.model, fit.factors, features.h, 15, None)
    return replace(fit, features=features, h=features.h, found=found)


def _ties_by_habit(trust: Trust) -> Trust | None:
    """A copy of `trust` in which ties say something about the annotator alone, if that is a possibility.

    Real ties often have another cause than closeness, such as two equally useless answers. Read as closeness,
    they drive the items that seldom tie to the ends of the scale. So both readings are fitted, and this one
    is kept if it predicts the winners better by two standard errors.
    """
    if not has_crowd(trust) or trust.prior_guess_tie is None or not isinstance(trust.order, NoisyOrder):
        return None
    rival = copy.deepcopy(trust)
    rival.order.never_tie()  # type: ignore[operator]
    return rival


@torch.no_grad()
def _log_chance_of_winners(fit: _Fit) -> np.ndarray:
    """The log probability of each distinct vote, given that it has a winner and given the other votes."""
    factors = fit.factors
    assert isinstance(factors, VoteFactors) and factors.crowd and factors.habits
    random = np.random.default_rng(0)
    draws = factors.crowd.on_support(factors.crowd.draws(50, random)) | factors.habits.draws(50, random)
    shared = {name: factors.vote.new_tensor(values.mean(0, keepdims=True)) for name, values in draws.items()}
    mean = factors.vote.new_tensor(fit.found.belief.cavity_mean)
    std = factors.vote.new_tensor(fit.found.belief.cavity_variance).sqrt()
    z, weight = gaussian_points(mean, std)

    def chance(vote: torch.Tensor) -> torch.Tensor:
        bound = BoundTrust(factors.trust, vote, factors.annotator, shared)
        return (weight * integration.chance(bound, mean + std * z)).sum(0) + 1e-30

    won = chance(factors.vote)
    lost = chance(opposite(factors.vote))
    return (won / (won + lost)).log().cpu().numpy()
