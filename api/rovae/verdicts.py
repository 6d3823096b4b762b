"""What a fitted ROVAE says about items, votes and annotators, as tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from scipy import special, stats

from unbraid.data.batches import to_device
from unbraid.inference import draws
from unbraid.models import FullTrust, MixtureTrust
from unbraid.rovae.training import pair_numbers, usable

if TYPE_CHECKING:
    from unbraid.rovae.estimator import ROVAE

INTERVAL = np.array([0.05, 0.95])
_VOTES_AT_ONCE = 4096


def score_table(mean: np.ndarray, std: np.ndarray, ids: Sequence[str]) -> pd.DataFrame:
    low, high = mean + special.ndtri(INTERVAL)[:, None] * std
    return pd.DataFrame({"score": mean, "std": std, "low": low, "high": high}, pd.Index(ids, name="item"))


def _log_odds(sharpness: float, margin: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The log odds of E[logistic(sharpness * m)] for a Gaussian m, by MacKay's approximation."""
    return sharpness * margin / np.sqrt(1 + np.pi / 8 * (sharpness * spread) ** 2)


def _sharpness(trust: Any) -> float | None:
    """The factor on the margin in a trusted vote's logit, for the stock trust components."""
    if hasattr(getattr(trust, "order", None), "log_sharpness"):
        return trust.order.log_sharpness.exp().item()
    if hasattr(trust, "prior_w"):
        return float(draws.mean(trust.prior_w())) ** 2
    return 1.0 if isinstance(trust, FullTrust) else None


def chance_to_win(trust: Any, margin: np.ndarray, spread: np.ndarray) -> np.ndarray:
    sharpness = _sharpness(trust)
    return special.expit(_log_odds(sharpness, margin, spread)) if sharpness else special.ndtr(margin / spread)


def vote_posteriors(ranker: "ROVAE", pairs: np.ndarray) -> dict[str, Any]:
    """The guide's sites for the trust component's latents, given these pairs of fitted items."""
    first, second = (to_device(ranker.features_[side], ranker.device_) for side in pairs.T)
    return draws.sites(ranker.guide_.trust_posterior, first, second, 1.0)


def _reliability_draws(ranker: "ROVAE") -> np.ndarray | None:
    """Draws of each annotator's reliability, if the trust component has one."""
    with ranker._reading():
        site = vote_posteriors(ranker, ranker.votes_.pairs[:1]).get("reliability")
        return None if site is None else site["fn"].sample((2000,)).cpu().numpy().astype(float)


def p_wrong(ranker: "ROVAE") -> np.ndarray:
    """The probability that each vote contradicts the true order of its items.

    Where `u` is the true score, that is P(u_winner < u_loser). A mixture fitted on features knows
    that `u` gives the true order only with some probability. That serves as a prior on each pair's
    order, and all votes on the pair update it, each by its annotator's reliability.
    """
    votes, trust = ranker.votes_, ranker.model_.trust
    decided = usable(votes, ties=False)
    mean, std = ranker._u()
    winner, loser = votes.pairs.T
    margin, spread = mean[winner] - mean[loser], np.hypot(std[winner], std[loser])
    sharpness = _sharpness(trust)
    reliability = _reliability_draws(ranker) if isinstance(trust, MixtureTrust) and ranker.inputs_ else None
    if reliability is None or sharpness is None:
        return np.where(decided, special.ndtr(-margin / spread), np.nan)
    weight = special.logit(reliability.mean(0))[0 if votes.annotator is None else votes.annotator] * decided
    pair, direction = pair_numbers(votes), np.sign(loser - winner)
    evidence = direction * np.bincount(pair, direction * weight)[pair]
    return np.where(decided, special.expit(-_log_odds(sharpness, margin, spread) - evidence), np.nan)


def trust_scores(ranker: "ROVAE", pairs: np.ndarray) -> pd.DataFrame:
    """The posterior of s = w² for each pair; no columns if the trust component has no `w`."""
    tables = []
    with ranker._reading():
        for start in range(0, len(pairs), _VOTES_AT_ONCE):
            site = vote_posteriors(ranker, pairs[start : start + _VOTES_AT_ONCE]).get("w")
            if site is None:
                return pd.DataFrame()
            tables.append(_summarise_square(site["fn"]))
    return pd.DataFrame(np.concatenate(tables), columns=["s_mean", "s_low", "s_high", "p_ignored"])


def _summarise_square(w: Any) -> np.ndarray:
    if not isinstance(w, torch.distributions.Normal):
        s = w.sample((1000,)).cpu().numpy().astype(float) ** 2
        return np.column_stack([s.mean(0), *np.quantile(s, INTERVAL, axis=0), (s < 1).mean(0)])
    loc, scale = (np.abs(value.cpu().numpy().astype(float)) for value in (w.loc, w.scale))
    # Far from 0 the square keeps the order of w. Near 0, (w / scale)² is a noncentral chi-square.
    bounds = (loc + special.ndtri(INTERVAL)[:, None] * scale) ** 2
    near = loc < 6 * scale
    bounds[:, near] = stats.ncx2.ppf(INTERVAL[:, None], 1, (loc / scale)[near] ** 2) * scale[near] ** 2
    ignored = special.ndtr((1 - loc) / scale) - special.ndtr((-1 - loc) / scale)
    return np.column_stack([loc**2 + scale**2, *bounds, ignored])


def trust_table(ranker: "ROVAE") -> pd.DataFrame:
    votes = ranker.votes_
    winner, loser = np.array(votes.item_ids, dtype=object)[votes.pairs.T]
    table = pd.DataFrame({"winner": winner, "loser": loser, "tie": votes.tie, "p_wrong": p_wrong(ranker)})
    if votes.annotators is not None:
        table.insert(0, "annotator", np.array(votes.annotators, dtype=object)[votes.annotator])
    decided = np.flatnonzero(usable(votes, ties=False))
    scores = trust_scores(ranker, votes.pairs[decided])
    table = table.join(scores.set_axis(decided)) if len(scores) else table
    return table.assign(held_out=ranker.held_out_) if ranker.held_out_.any() else table


def annotator_table(ranker: "ROVAE") -> pd.DataFrame:
    votes = ranker.votes_
    names = votes.annotators or ["all"]
    who = np.zeros(len(votes), int) if votes.annotator is None else votes.annotator
    reliability = _reliability_draws(ranker)
    if reliability is not None:
        mean, (low, high) = reliability.mean(0), np.quantile(reliability, INTERVAL, axis=0)
    else:  # no reliability in the model: update the Beta prior with the expected right and wrong votes
        wrong = p_wrong(ranker)
        a, b = (
            prior + np.bincount(who, np.nan_to_num(share), len(names))
            for prior, share in zip(ranker.layout_["reliability_prior"], (1 - wrong, wrong), strict=True)
        )
        mean, (low, high) = a / (a + b), stats.beta.ppf(INTERVAL[:, None], a, b)
    columns = {"votes": np.bincount(who, minlength=len(names)), "reliability": mean, "low": low, "high": high}
    return pd.DataFrame(columns, pd.Index(names, name="annotator"))
