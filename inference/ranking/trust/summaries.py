"""What is reported about each vote: its trust score `s`, and the probability that it is wrong."""

from dataclasses import replace

import torch
from scipy import stats
from torch import Tensor
from torch.distributions import Normal

from unbraid.inference.ranking.trust.integration import log_chance
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models import ChoiceTrust
from unbraid.models.rovae.trust_component import Latents

#: The quantiles at which every reported interval begins and ends.
INTERVAL = (0.05, 0.95)
#: Of each vote's latents, for their summaries.
DRAWS = 200
_STEP = 0.01  # of the finite difference that gives `s`


def variables(bound: BoundTrust, own: Latents) -> dict[str, Tensor]:
    """The component's variables, from draws of the votes' `own` latents. If it names none, this is `s`."""
    if named := bound.trust.variables(own, bound.annotator, bound.given):
        return named
    return {"s": trust_score(bound.at(own), len(next(iter(own.values()))))}


def trust_score(bound: BoundTrust, n_draws: int) -> Tensor:
    """`s` at each draw of the given latents: how steeply a vote's log odds follow its margin, either way."""
    margin = bound.vote.new_full((n_draws, len(bound.vote)), _STEP)
    wins = replace(bound, vote=torch.ones_like(margin[0]))
    ahead = wins.likelihood(margin).clamp(min=1e-30)
    behind = wins.likelihood(-margin).clamp(min=1e-30)
    return (ahead / behind).log().abs() / _STEP


def interval(name: str, draws: Tensor) -> dict[str, Tensor]:
    """The mean and the 90% interval of a variable, as columns."""
    ordered = draws.sort(0).values
    low, high = (ordered[max(round(level * len(draws)) - 1, 0) :][:2].mean(0) for level in INTERVAL)
    return {f"{name}_mean": draws.mean(0), f"{name}_low": low, f"{name}_high": high}


def columns(
    bound: BoundTrust, own: Latents, wrong: tuple[Latents, Tensor] | None = None
) -> dict[str, Tensor]:
    """The columns of `ROVAE.trust()`: each variable's mean and 90% interval, and `p_ignored`.

    That is the probability of the spike at s = 0. In a story without one, it is the probability that s < 1
    and, given `wrong`, that the vote is also wrong.

    Args:
        bound: The component on the votes.
        own: `(draws, votes)` values of each vote's own latents, from their posterior.
        wrong: Values of those latents, and for each the probability that it holds and the vote is wrong.
    """
    found: dict[str, Tensor] = {}
    reported = variables(bound, own)
    if "looks" in own:
        reported.pop("w", None)
    for name, draws in reported.items():
        found |= interval(name, draws)
        if name == "s":
            found["p_ignored"] = (draws < 1).to(draws).mean(0)
    if "looks" in own:
        found["p_ignored"] = 1 - own["looks"].mean(0)
    elif "s" in reported and wrong is not None:
        values, probability = wrong
        found["p_ignored"] = (probability * (variables(bound, values)["s"] < 1)).sum(0)
    return found


def columns_of_square(w: Normal) -> dict[str, Tensor]:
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


def chance_of_guess(bound: BoundTrust, margin: Tensor) -> Tensor:
    """The probability that each choice among several was a guess, given its margins."""
    assert isinstance(bound.trust, ChoiceTrust)
    return (
        bound.trust.log_guessed(bound.vote, bound.annotator, bound.given) - log_chance(bound, margin)
    ).exp()


def share_wrong(place: Tensor, worse: Tensor) -> Tensor:
    """The share of a choice's pairs that are wrong, given the chance that each item is `worse`."""
    above = (place[:, :, None] < place[:, None, :]) & (place[:, :, None] >= 0)
    return (above * worse).sum((1, 2)) / above.sum((1, 2)).clamp(min=1)
