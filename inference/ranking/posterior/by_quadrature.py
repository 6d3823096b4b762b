"""Answers from a Gaussian belief about each margin, which the trust component's curve is integrated over."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor
from torch.distributions import biject_to

from unbraid.data.errors import InputError
from unbraid.guides import ScoreGuide
from unbraid.inference.ranking.posterior.particles import Particles
from unbraid.inference.ranking.posterior.state import GAUSSIAN, UNANSWERABLE, PosteriorState, chunks
from unbraid.inference.ranking.quadrature import gaussian_points
from unbraid.models.rovae.trust_base import Latents, VoteLatents

_MANY_VOTES = 500  # of an annotator, among which a single one no longer counts


def code_chances(
    state: PosteriorState, margin: Tensor, annotator: Tensor | None, shared: Latents, tie_rate: Tensor | float
) -> Tensor:
    """`(codes, rows, votes)` probabilities of each value of `vote`."""
    if not state.can_answer:
        raise InputError(UNANSWERABLE)
    found = margin.new_zeros(3 * state.trust.n_grades, *margin.shape)
    for code in state.codes:
        turn = not state.sided and code % 3 == 0
        vote = torch.full_like(margin[0], code + turn)
        found[code] = state.trust.chance(-margin if turn else margin, vote, annotator, shared)
    if not state.ties:
        found *= 1 - tie_rate
        found[2] = tie_rate
    return found


def chances(
    state: PosteriorState, mean: np.ndarray, std: np.ndarray, who: np.ndarray | None, shared: Latents
) -> np.ndarray:
    """`(votes, codes)` probabilities for Gaussian margins. An annotator of -1 is one of the panel."""
    fitted = state.data.annotator
    who = np.full(len(mean), -1) if who is None else who
    panel = np.zeros(1, int) if fitted is None else fitted[state.panel]
    found = np.empty((len(mean), 3 * state.trust.n_grades))
    with state.reading():
        for rows in chunks(np.arange(len(mean))):
            centre = state.tensor(mean[rows])
            width = state.tensor(std[rows])
            z, weight = gaussian_points(centre, width, 12)
            unknown = who[rows] < 0
            stand_ins, counts = np.unique(panel if unknown.any() else panel[:1], return_counts=True)
            each = []
            for stand_in in stand_ins:
                judges = None if fitted is None else state.tensor(np.where(unknown, stand_in, who[rows]))
                at_points = code_chances(state, centre + width * z, judges, shared, state.tie_rate)
                each.append((weight * at_points).sum(1).T.cpu().numpy())
            found[rows] = np.average(each, axis=0, weights=counts)
    return found / found.sum(1, keepdims=True)


def cavities(state: PosteriorState, out_of_fold: bool = False) -> np.ndarray:
    """The mean and deviation of each winner's lead, given the other votes alone. NaN where not known."""
    if "cavity" in state.numbers:
        return state.numbers["out_of_fold" if out_of_fold and "out_of_fold" in state.numbers else "cavity"]
    mean, std = state.margins(state.raw, state.data)
    return np.where(state.trained, np.nan, [state.data.sign * mean, std])


def leave_one_out(state: PosteriorState) -> np.ndarray:
    """The log probability of each fitted vote, given all the others.

    A vote has shaped its annotator's latents too. The harmonic mean over their draws takes it out again.
    """
    data = state.data
    mean, std = cavities(state, out_of_fold=True)

    def log_chance(rows: np.ndarray, shared: Latents) -> np.ndarray:
        votes = data.take(rows)
        found = chances(state, votes.sign * mean[rows], std[rows], votes.annotator, shared)
        return np.log(found[np.arange(len(rows)), votes.vote.astype(int)].clip(1e-30))

    found = np.full(len(data), np.nan)
    known = np.flatnonzero(np.isfinite(mean))
    found[known] = log_chance(known, state.shared)
    if state.shared and data.annotator is not None:
        few = np.bincount(data.annotator)[data.annotator] < _MANY_VOTES
        rows = np.flatnonzero(np.isfinite(mean) & state.trained & few)
        count = int(np.clip(2e5 / max(len(rows), 1), 8, 64))
        each = [log_chance(rows, state.shared_draws(np.array([number]))) for number in range(count)]
        found[rows] = np.log(count) - special.logsumexp(-np.array(each), 0)
    return found


def _points(
    state: PosteriorState, rows: np.ndarray, per_side: int
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The belief about these votes' margins without each vote itself, and the votes and their annotators."""
    votes = state.data.take(rows)
    vote = state.tensor(votes.vote)
    annotator = None if votes.annotator is None else state.tensor(votes.annotator)
    if state.raw.sampled:  # weights that take each vote's own likelihood out of the draws again
        u = state.tensor(state.flat("u")[:: -(-state.n_draws // (8 * per_side**2))])
        margin = u[:, votes.pairs[:, 0]] - u[:, votes.pairs[:, 1]]
        log_chance = state.trust.log_chance(margin, vote, annotator, state.shared)
        return margin, (-log_chance * state.tensor(state.trained[rows])).softmax(0), vote, annotator
    mean, std = state.tensor(cavities(state)[:, rows])
    mean = mean * state.tensor(votes.sign)
    z, weight = gaussian_points(mean, std, per_side)
    return mean + std * z, weight, vote, annotator


def cavities_of_chains(state: PosteriorState) -> np.ndarray:
    """`cavities`, from draws of the scores."""
    found = []
    with state.reading():
        for rows in chunks(np.arange(len(state.data))):
            margin, weight, _, _ = _points(state, rows, 6)
            mean = (weight * margin).sum(0)
            found.append(torch.stack([mean, (weight * (margin - mean) ** 2).sum(0).sqrt().clamp(min=1e-6)]))
    mean, std = torch.cat(found, 1).cpu().numpy()
    return np.stack([state.data.sign * mean, std])


def p_wrong(state: PosteriorState, rows: np.ndarray) -> np.ndarray:
    """The probability that each of these decided votes contradicts the true order."""
    with state.reading():
        found = [state.trust.p_wrong(*_points(state, part, 6), state.shared) for part in chunks(rows)]
    return torch.cat(found).cpu().numpy().astype(float)


def _particles(state: PosteriorState, rows: np.ndarray, jitter: bool) -> Particles:
    return Particles.given(state.trust, *_points(state, rows, 3), state.shared, jitter)


def own_latents(state: PosteriorState, rows: np.ndarray, jitter: bool) -> VoteLatents:
    """The posterior of these votes' own latents. With `jitter` its draws are random, and else even."""
    particles = _particles(state, rows, jitter)
    return VoteLatents(lambda n: particles.draw(n, jitter), {})


def own_columns(state: PosteriorState, rows: np.ndarray, latents: Callable) -> pd.DataFrame:
    """The trust component's columns for these votes, from `latents`, which is like `own_latents`."""
    tables = []
    with state.reading():
        for part in chunks(rows) if state.can_answer and state.trust_sites[1] else ():
            who = state.data.annotator
            annotator = None if who is None else state.tensor(who[part])
            columns = state.trust.columns(latents(state, part, False), annotator, state.shared)
            if "p_ignored" in columns and state.engine == "ep" and not state.first_formats:
                particles = _particles(state, part, False)
                s = state.trust.variables(particles.values, annotator, state.shared)["s"]
                columns["p_ignored"] = (particles.wrong * (s < 1)).sum(0)
            tables.append(pd.DataFrame({k: v.cpu().numpy().astype(float) for k, v in columns.items()}, part))
    return pd.concat(tables) if tables else pd.DataFrame(index=rows)


def guide(state: PosteriorState) -> ScoreGuide:
    """The posterior as a Pyro guide. Each shared latent gets the Gaussian that fits its draws."""
    shared = {}
    for name, values in state.shared_draws(np.arange(state.n_draws)).items():
        onto_support = biject_to(state.trust_sites[0][name]["fn"].support)
        free = onto_support.inv(values)
        normal = dist.Normal(free.mean(0), free.std(0)).to_event(free.dim() - 2)
        shared[name] = dist.TransformedDistribution(normal, [onto_support])
    own = None
    rows = np.flatnonzero(state.trained)
    if state.trust_sites[1]:
        with state.reading():
            particles = _particles(state, rows, True)
            margin, _, vote, annotator = _points(state, rows, 1)
            priors = state.trust.sites(margin[:1], vote, annotator, state.shared)
        own = lambda: particles.sample(priors)  # noqa: E731
    return ScoreGuide(
        **{name: state.tensor(state.numbers[name]) for name in GAUSSIAN}, shared=shared, own=own
    )
