"""Answers from running the user's own story once for each draw of its posterior."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from scipy import special
from torch import Tensor

from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.replay import Telling, each_draw, of_fitted, of_new, spread_over
from unbraid.inference.ranking.posterior.scores import Scores
from unbraid.inference.ranking.posterior.state import PosteriorState
from unbraid.models import ChoiceTrust
from unbraid.models.rovae.joint import replaced
from unbraid.models.rovae.trust_base import INTERVAL, VoteLatents

_LEVELS = 48  # at which a new item's score is weighed against its prior


def code_chances(telling: Telling, careful: bool = False) -> Tensor:
    """`(votes, codes)` probabilities of each value of `vote`, from one run on copies of the votes."""
    state = telling.state
    asked = [state.as_asked(telling.votes, code).per_vote for code in state.codes]
    copies = telling.votes.with_columns(
        **{name: np.concatenate([each[name] for each in asked]) for name in asked[0]}
    )
    log_chance = Telling(state, copies, telling.draw).log_chance(careful).view(len(asked), -1)
    found = log_chance.new_zeros(len(telling.votes), 3 * state.trust.n_grades)
    found[:, state.codes] = log_chance.softmax(0).T
    if not state.ties:
        found *= 1 - state.tie_rate
        found[:, 2] = state.tie_rate
    return found


def chances(state: PosteriorState, scores: Scores, votes: Observations, careful: bool) -> np.ndarray:
    """`(votes, codes)` probabilities for new votes on the items `scores`."""
    numbers = spread_over(state, 3 * len(votes) + state.data.n_items)
    with state.reading():
        total = sum(code_chances(telling, careful) for telling in of_new(state, scores, votes, numbers))
    return torch.as_tensor(total).cpu().numpy().astype(float) / len(numbers)


def log_chance_of_choices(state: PosteriorState, scores: Scores, votes: Observations) -> np.ndarray:
    """The log probability of each of these new choices."""
    numbers = spread_over(state, votes.vote.size + state.data.n_items)
    with state.reading():
        each = torch.stack([telling.log_chance() for telling in of_new(state, scores, votes, numbers)])
    return each.logsumexp(0).cpu().numpy().astype(float) - np.log(len(each))


def with_tie_rate(state: PosteriorState, rows: np.ndarray, log_chance: np.ndarray, rate: float) -> np.ndarray:
    """The log probabilities of the votes `rows`, where a story without ties has them come at this rate."""
    if state.ties or not state.tie_rate:
        return log_chance
    return np.where(state.data.tie[rows], np.log(rate), log_chance + np.log1p(-rate))


def leave_one_out(state: PosteriorState, rows: np.ndarray) -> np.ndarray:
    """The log probability of each fitted vote given the others, by truncated importance sampling."""
    with state.reading():
        tellings = of_fitted(state, rows, spread_over(state, state.data.vote[rows].size))
        each = torch.stack([telling.log_chance() for telling in tellings]).cpu().numpy()
    ratios = -each * (state.trained * state.data.per_vote.get("vote_weight", 1))[rows]
    ratios = np.minimum(ratios, special.logsumexp(ratios, 0) - np.log(len(each)) / 2)
    found = special.logsumexp(ratios + each, 0) - special.logsumexp(ratios, 0)
    return with_tie_rate(state, rows, found, state.tie_rate)


def trust_columns(state: PosteriorState, rows: np.ndarray) -> pd.DataFrame:
    """`p_wrong` and the trust component's own columns, for these decided votes."""
    trust = state.trust
    untrained = state.tensor(~state.trained[rows])
    weights, wrong, guessed, own = [], [], [], []
    with state.reading():
        for telling in of_fitted(state, rows, spread_over(state, state.data.vote[rows].size)):
            wrong.append(telling.wrong())
            own.append(telling.own_latents())
            # A vote that the posterior has not seen yet reweights the draws.
            weights.append(
                telling.log_chance() * untrained if untrained.any() else torch.zeros_like(wrong[0])
            )
            if isinstance(trust, ChoiceTrust) and telling.shared:
                margin, annotator = telling.call
                seen, guess = trust.log_both_ways(
                    margin[None], telling.batch["vote"], annotator, telling.shared
                )
                guessed.append((guess - seen).sigmoid()[0])
        weight = torch.stack(weights).softmax(0)
        columns = {"p_wrong": (weight * torch.stack(wrong)).sum(0)}
        if guessed:
            columns["p_ignored"] = (weight * torch.stack(guessed)).sum(0)
        latents = {name: torch.stack([each[name] for each in own]) for name in own[0]}
        if latents and state.can_answer and latents.keys() == state.trust_sites[1].keys():
            annotator = telling.call[1]
            drawn = VoteLatents(lambda n: latents, {})
            columns |= trust.columns(drawn, annotator, state.shared)
            if "p_ignored" in columns:
                s = trust.variables(latents, annotator, state.shared)["s"]
                columns["p_ignored"] = (weight * torch.stack(wrong) * (s < 1)).sum(0)
        else:
            for name, values in latents.items():
                if values.dim() == 2:
                    low, high = values.sort(0).values[[int(q * len(values)) for q in INTERVAL]]
                    columns |= {f"{name}_mean": values.mean(0), f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame({name: value.cpu().numpy().astype(float) for name, value in columns.items()}, rows)


def new_scores(
    state: PosteriorState, h: np.ndarray, further: np.ndarray, columns: dict[str, np.ndarray]
) -> Scores:
    """The scores of new items, whose features `h` meet the story's own prior.

    Args:
        state: The posterior.
        h, further: The items' features, and the variance that they have beyond the residual's.
        columns: Those of the story's columns by item that are known. The others are borrowed.
    """
    assert state.joint is not None
    random = np.random.default_rng(0)
    z = state.tensor(special.ndtri((np.arange(_LEVELS)[:, None] + 0.5) / _LEVELS))
    one_vote = state.data.as_pairs().take(slice(1)).with_columns(pairs=np.zeros((1, 2), int))
    means, variances = [], []
    with state.reading():
        for draw in each_draw(state, np.arange(state.n_draws)):
            donors = random.integers(state.data.n_items, size=1).repeat(len(h))
            per_item = {name: column[donors] for name, column in state.data.per_item.items()} | columns
            known = {name: value for name, value in draw.items() if state.joint.levels.get(name) != "item"}
            site = Telling(state, Observations(one_vote.per_vote, len(h), per_item), known).sites(_skip)["u"]
            width = (state.joint.prior.shares()[2] + state.tensor(further)).sqrt().clamp(max=1)
            t = state.tensor(h) @ draw["weights"] + width * z
            u = draw["u"].mean() + draw["u"].std(correction=0) * t
            log_weight = torch.zeros_like(t)
            if not site["is_observed"]:  # the story's prior, over the standard one that `t` already has
                with pyro.validation_enabled(False):
                    inside = site["fn"].support.check(u)
                    log_prior = site["fn"].log_prob(torch.where(inside, u, site["value"]))
                log_weight = torch.where(inside, log_prior + t**2 / 2, -1e30)
            weight = log_weight.softmax(0)
            means.append((weight * u).sum(0))
            variances.append((weight * (u - means[-1]) ** 2).sum(0))
    found = Scores.of_draws(torch.stack(means).cpu().numpy())
    own = torch.stack(variances).mean(0).sqrt().cpu().numpy().astype(float)
    return Scores(found.mean, found.loadings, own, np.full(len(h), -1), sampled=True)


def _skip(*arguments: object, **more: object) -> None:
    """In the place of a trust component, where only the prior is wanted."""


def guide(state: PosteriorState, **batch: Tensor | None) -> None:
    """A Pyro guide that gives every latent its value in one random draw."""
    assert state.joint is not None
    rows = np.flatnonzero(state.trained)
    with poutine.block(), torch.no_grad():
        for telling in of_fitted(state, rows, torch.randint(state.n_draws, (1,), device="cpu").numpy()):
            values = telling.draw | dict(telling.own_latents())
    for name, value in values.items():
        if name in state.joint.latents or name in state.model.sites.values():  # type: ignore[operator, union-attr]
            pyro.sample(name, dist.Delta(value, event_dim=value.dim()))


def cavities(state: PosteriorState) -> np.ndarray:
    """The mean and deviation of each winner's lead, with the vote's own likelihood weighted out again."""
    rows = np.arange(len(state.data))
    with state.reading():
        tellings = of_fitted(state, rows, spread_over(state, len(rows)))
        margin, log_chance = torch.stack([torch.stack([t.call[0], t.log_chance()]) for t in tellings], 1)
    weight = (-log_chance.clamp(min=-5) * state.tensor(state.trained)).softmax(0)
    mean = (weight * margin).sum(0)
    std = (weight * (margin - mean) ** 2).sum(0).sqrt().clamp(min=1e-6)
    return np.stack([state.data.sign * mean.cpu().numpy(), std.cpu().numpy()])


def prior_latents(state: PosteriorState, given: dict[str, Tensor], d: Tensor) -> dict[str, Tensor]:
    """Latents for new items in the domains `d`, from the story's prior at one draw, with some `given`."""
    assert state.joint is not None
    donors = torch.randint(state.data.n_items, d.shape, device="cpu").numpy()
    per_item = {name: column[donors] for name, column in state.data.per_item.items()}
    per_item |= {"d": d.cpu().numpy()} if "d" in per_item else {}
    one_vote = state.data.as_pairs().take(slice(1)).with_columns(pairs=np.zeros((1, 2), int))
    latents: dict[str, Tensor] = {}
    for draw in each_draw(state, torch.randint(state.n_draws, (1,), device="cpu").numpy()):
        known = {name: value for name, value in draw.items() if state.joint.levels.get(name) != "item"}
        with replaced(state.joint.story, {"observe": lambda z, x: latents.update(z)}):
            Telling(state, Observations(one_vote.per_vote, len(d), per_item), known).sites(_skip)
    return latents | given
