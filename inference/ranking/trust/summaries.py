"""What is reported about each vote: its trust score `s`, and the probability that it is wrong."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from scipy import stats
from torch import Tensor
from torch.distributions import Distribution, Normal

from unbraid.inference.ranking.trust.integration import chance, likelihood
from unbraid.inference.ranking.trust.probing import has_story
from unbraid.models import ChoiceTrust, NoisyOrder, PairTrust
from unbraid.models.rovae.trust_component import Latents, Trust, per_vote
from unbraid.models.rovae.vote_codes import contradicts

#: The quantiles at which every reported interval begins and ends.
INTERVAL = (0.05, 0.95)
#: Of each vote's latents, for their summaries.
DRAWS = 200
_STEP = 0.01  # of the finite difference that gives `s`


@dataclass(frozen=True)
class VoteLatents:
    """The posterior of each vote's own latents, such as `w`.

    `draw(n)` gives `(n, votes)` values by name. `distributions` has those that are known in closed form.
    `wrong` has values of the latents, and for each the probability that it holds and the vote is wrong.
    """

    draw: Callable[[int], Latents]
    distributions: Mapping[str, Distribution]
    wrong: tuple[Latents, Tensor] | None = None


def variables(trust: Trust, latents: Latents, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
    """The component's own variables, from draws of the votes' `latents`.

    If it names none, this is the trust score `s`.
    """
    if named := trust.variables(latents, annotator, shared):
        return named
    return {"s": trust_score(trust, next(iter(latents.values())), annotator, {**shared, **latents})}


def trust_score(trust: Trust, like: Tensor, annotator: Tensor | None, given: Latents) -> Tensor:
    """`s`: how steeply a vote's log odds follow its margin, either way round. `like` is `(draws, votes)`."""
    margin = like.new_full(like.shape[:2], _STEP, dtype=torch.get_default_dtype())
    vote = torch.ones_like(margin[0])
    ahead = likelihood(trust, margin, vote, annotator, given)
    behind = likelihood(trust, -margin, vote, annotator, given)
    return (ahead.clamp(min=1e-30) / behind.clamp(min=1e-30)).log().abs() / _STEP


def columns(trust: Trust, own: VoteLatents, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
    """The columns of `ROVAE.trust()`: each variable's mean and 90% interval, and `p_ignored`.

    That is the probability of the spike at s = 0. In a story without one, it is the probability that s < 1
    and, where `own` can tell, that the vote is also wrong.
    """
    w = own.distributions.get("w")
    reports_s = type(trust).variables is PairTrust.variables
    if reports_s and has_story(trust, PairTrust) and isinstance(w, Normal):
        return _columns_of_square(w)
    found: dict[str, Tensor] = {}
    latents = own.draw(DRAWS)
    reported = variables(trust, latents, annotator, shared)
    if "looks" in latents:
        reported.pop("w", None)
    for name, draws in reported.items():
        ordered = draws.sort(0).values
        low, high = (ordered[round(level * len(draws)) - 1 :][:2].mean(0) for level in INTERVAL)
        found |= {f"{name}_mean": draws.mean(0), f"{name}_low": low, f"{name}_high": high}
        if name == "s":
            found["p_ignored"] = (draws < 1).to(draws).mean(0)
    if "looks" in latents:
        found["p_ignored"] = 1 - latents["looks"].mean(0)
    elif "p_ignored" in found and own.wrong is not None:
        values, probability = own.wrong
        s = variables(trust, values, annotator, shared)["s"]
        found["p_ignored"] = (probability * (s < 1)).sum(0)
    return found


def columns_at_draw(
    trust: Trust, margin: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
) -> dict[str, Tensor]:
    """The columns that need no latent of the vote's own: for a choice, the chance that it was a guess."""
    if not (isinstance(trust, ChoiceTrust) and shared and trust.prior_w is None):
        return {}
    log_chance = trust.log_chance(margin[None], vote, annotator, shared)
    return {"p_ignored": (trust.log_guessed(vote, annotator, shared) - log_chance).exp()[0]}


def _columns_of_square(w: Normal) -> dict[str, Tensor]:
    """`columns` for s = w², exactly."""
    loc = w.loc.abs().cpu().double()
    scale = w.scale.cpu().double()
    levels = loc.new_tensor(INTERVAL)[:, None]
    # Far from 0 the square keeps the order of w. Near 0, (w / scale)² is a noncentral chi-square.
    bounds = (loc + torch.special.ndtri(levels) * scale) ** 2
    near = loc < 6 * scale
    exact = stats.ncx2.ppf(levels.numpy(), 1, (loc / scale)[near].numpy() ** 2)
    bounds[:, near] = torch.from_numpy(exact) * scale[near] ** 2
    ignored = torch.special.ndtr((1 - loc) / scale) - torch.special.ndtr((-1 - loc) / scale)
    return {"s_mean": loc**2 + scale**2, "s_low": bounds[0], "s_high": bounds[1], "p_ignored": ignored}


def p_wrong(
    trust: Trust, margin: Tensor, weight: Tensor, vote: Tensor, annotator: Tensor | None, shared: Latents
) -> Tensor:
    """The probability that a vote contradicts the true order, by Bayes's rule.

    The belief about its margin, before this vote, is the points `margin` with their `weight`.
    """
    joint = weight * chance(trust, margin, vote, annotator, shared).clamp(min=1e-30)
    return (joint * contradicts(vote, margin)).sum(0) / joint.sum(0)


def p_wrong_after(
    trust: Trust, margin: Tensor, spread: Tensor, pairs: Tensor, annotator: Tensor | None, shared: Latents
) -> Tensor:
    """The same from an encoder that was trained on the votes: its Gaussian margins of the winners.

    With reliabilities, the encoder gives a pair's order only with some probability, and all votes on the pair
    update that.
    """
    if (
        not has_story(trust, PairTrust)
        or "reliability" not in shared
        or not isinstance(trust.order, NoisyOrder)
    ):
        return torch.special.ndtr(-margin / spread)
    pair = (pairs.amin(1) * (pairs.max() + 1) + pairs.amax(1)).unique(return_inverse=True)[1]
    direction = (pairs[:, 1] - pairs[:, 0]).sign()
    weight = direction * per_vote(annotator, shared["reliability"])[0].logit().to(margin)
    evidence = direction * torch.zeros_like(margin).index_add(0, pair, weight)[pair]
    # The log odds of E[logistic(sharpness * m)] for a Gaussian m, by MacKay's approximation.
    sharpness = trust.order.log_sharpness.exp().item()
    log_odds = sharpness * margin / (1 + math.pi / 8 * (sharpness * spread) ** 2).sqrt()
    return torch.sigmoid(-log_odds - evidence)
