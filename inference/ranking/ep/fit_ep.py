"""The stock story's posterior, by expectation propagation."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from unbraid.inference.ranking.ep.belief import Belief
from unbraid.inference.ranking.ep.choice_factors import ChoiceFactors
from unbraid.inference.ranking.ep.hyperparameters import Ascent
from unbraid.inference.ranking.ep.propagation import Propagated, propagate, rounds_for
from unbraid.inference.ranking.ep.vote_factors import VoteFactors, has_crowd
from unbraid.inference.ranking.features.design import design_components
from unbraid.inference.ranking.features.score_features import ScoreFeatures, score_prior
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import parameter_priors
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
    priors: dict
    """Of the trust component's parameters."""
    learned: dict
    """The priors of all parameters that the last rounds moved."""
    found: Propagated


def score_model(
    trust: Trust,
    features: ScoreFeatures | None,
    eigenvalues: np.ndarray,
    data: Observations,
    learn_spread: bool,
) -> ScoreModel:
    """The stock story for these votes, unfitted."""
    prior = score_prior(features, eigenvalues, learn_spread)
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
) -> tuple[GaussianPosterior, list[float], bool]:
    """Fit the scores to the `trained` votes of `data`. This learns the parameters of `trust` in place.

    Returns:
        The posterior, each round's loss, and whether the rounds converged.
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
    rounds = min(rounds_for(len(factors.count)), most_rounds)
    if isinstance(factors, ChoiceFactors):
        model = score_model(trust, features, eigenvalues, data, learn_spread).to(device)
        factors.start_scale(model.prior.log_spread)
        return _of_choices(_fit(model, factors, features, h, rounds), data, trained, h, eigenvalues, device)

    enough = max(_PILOT_VOTES * data.n_items, 2000)

    def fit(factors: VoteFactors) -> _Fit:
        model = score_model(factors.trust, features, eigenvalues, data, learn_spread).to(device)
        if len(votes) < 3 * enough:
            return _fit(model, factors, features, h, rounds)
        sample = votes.take(np.random.default_rng(0).choice(len(votes), enough))
        pilot = _fit(model, VoteFactors(factors.trust, sample, device), features, h, min(rounds, 30))
        return _from_pilot(pilot, factors, h, rounds)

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
    posterior = _posterior(best, trust, data, trained, h, eigenvalues, device)
    posterior = replace(posterior, cavity=_cavities(posterior, best, best.found))
    if out_of_fold is not best.found:
        posterior = replace(posterior, out_of_fold=_cavities(posterior, best, out_of_fold))
    return posterior, out_of_fold.losses, best.found.moved < _UNSETTLED


def _of_choices(
    fit: _Fit,
    data: Observations,
    trained: np.ndarray,
    h: np.ndarray,
    eigenvalues: np.ndarray,
    device: torch.device,
) -> tuple[ChoicePosterior, list[float], bool]:
    """What `fit_ep` returns for choices. Each answer is left out under features that have not seen it."""
    assert isinstance(fit.factors, ChoiceFactors)
    left_out, cavity = fit.factors.left_out(trained, fit.model.prior.log_spread)
    blended = _with_blend(fit)
    gaussian = _posterior(blended, fit.factors.trust, data, trained, h, eigenvalues, device)
    gaussian = replace(gaussian, cavity=cavity, out_of_fold=None if blended is fit else cavity)
    posterior = ChoicePosterior(**vars(gaussian), left_out=left_out)
    return posterior, fit.found.losses, blended.found.moved < _UNSETTLED


def _posterior(
    fit: _Fit,
    trust: Trust,
    data: Observations,
    trained: np.ndarray,
    h: np.ndarray,
    eigenvalues: np.ndarray,
    device: torch.device,
) -> GaussianPosterior:
    """`fit` in the units of the scores, with draws of the annotators' latents, and `trust` in its story."""
    log_spread = fit.model.prior.log_spread
    spread = log_spread.exp().item()
    draws = fit.factors.draws(fit.found.belief, log_spread, fit.priors)
    fit.model.trust = trust
    q = fit.found.gaussian
    own_root = np.linalg.cholesky(q.own) if q.own.ndim == 2 else np.sqrt(q.own)

    def in_score_units(values: np.ndarray) -> np.ndarray:
        return (spread * values).astype(np.float32)

    return GaussianPosterior(
        model=fit.model,
        data=data,
        trained=trained,
        device=device,
        draws={name: values[None] for name, values in draws.items()},
        h=h if fit.features is None else fit.features.h,
        eigenvalues=eigenvalues,
        features=fit.features,
        weights_mean=in_score_units(q.weights_mean),
        weights_root=in_score_units(q.weights_root),
        mean=in_score_units(q.mean),
        slope=q.slope.astype(np.float32),
        own_root=in_score_units(own_root),
    )


def _cavities(posterior: GaussianPosterior, fit: _Fit, found: Propagated) -> np.ndarray:
    """The mean and deviation of each winner's lead, given the other votes alone."""
    data = posterior.data
    trained = posterior.trained
    spread = fit.model.prior.log_spread.exp().item()
    cavity = np.empty((2, len(data)), np.float32)
    cavity[:, ~trained] = posterior.margins(posterior.raw, data.take(~trained))
    cavity[0][trained] = spread * found.belief.cavity_mean[fit.factors.rows]
    cavity[1][trained] = spread * np.sqrt(found.belief.cavity_variance)[fit.factors.rows]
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
    priors = parameter_priors(model.trust)
    all_priors = parameter_priors(model)
    start = copy.deepcopy(model.state_dict())
    if features is not None and isinstance(model.trust, GaussianTrust) and model.trust.has_scale():
        assert isinstance(factors, VoteFactors)
        _fix_shares_by_mixture(model, factors, h, rounds, priors)
        all_priors = {f"trust.{path}": prior for path, prior in priors.items()}
    found = propagate(model, factors, h, rounds, Ascent(model, all_priors))
    if factors.crowd and factors.crowd.mirror_gain() > _MIRROR:
        model.load_state_dict(start)
        if features is not None:
            features = features.mirrored()
            h = features.h
        cavities = (-found.belief.cavity_mean, found.belief.cavity_variance)
        with torch.no_grad():
            factors.wanted(Belief.of_cavities(*cavities), model.prior.log_spread)
        found = propagate(model, factors, h, rounds, Ascent(model, all_priors), cavities)
    return _Fit(model, factors, features, priors, all_priors, found)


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
    factors.fit_to(*cavities, Ascent(model.trust, priors), rounds // 2)
    model.prior.requires_grad_(False)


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
    start = (
        mean.astype(np.float32),
        np.full(len(mean), np.median(pilot.found.belief.cavity_variance), np.float32),
    )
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
    if not has_crowd(trust) or trust.prior_guess_tie is None:
        return None
    rival = copy.deepcopy(trust)
    if not isinstance(rival.order, NoisyOrder):
        return None
    rival.order.never_tie()
    return rival


@torch.no_grad()
def _log_chance_of_winners(fit: _Fit) -> np.ndarray:
    """The log probability of each distinct vote, given that it has a winner and given the other votes."""
    factors = fit.factors
    assert isinstance(factors, VoteFactors) and factors.crowd and factors.habits
    random = np.random.default_rng(0)
    draws = factors.crowd.draws(50, random) | factors.habits.draws(50, random)
    shared = {name: factors.vote.new_tensor(values.mean(0, keepdims=True)) for name, values in draws.items()}
    mean = factors.vote.new_tensor(fit.found.belief.cavity_mean)
    std = factors.vote.new_tensor(fit.found.belief.cavity_variance).sqrt()
    z, weight = gaussian_points(mean, std)

    def chance(vote: torch.Tensor) -> torch.Tensor:
        at_points = integration.chance(
            BoundTrust(factors.trust, vote, factors.annotator, shared), mean + std * z
        )
        return (weight * at_points).sum(0) + 1e-30

    won = chance(factors.vote)
    lost = chance(opposite(factors.vote))
    return (won / (won + lost)).log().cpu().numpy()
