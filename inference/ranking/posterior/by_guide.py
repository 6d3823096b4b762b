"""Answers from ROVAE's own amortized guide, which is the posterior of `inference="svi"` and of the paper."""

import numpy as np
import torch

from unbraid.data.batches import to_device
from unbraid.guides import ROVAEGuide
from unbraid.guides.trust import infer_trust
from unbraid.inference import draws
from unbraid.inference.ranking.posterior.state import PosteriorState
from unbraid.models.rovae.trust_base import Latents, VoteLatents, even_levels, quantiles


def item_sites(guide: ROVAEGuide, h: torch.Tensor) -> dict:
    """The guide's sites for the latents of items with the features `h`, supplied ones included."""
    found = draws.sites(guide.latents, h)
    supplied = getattr(guide, "supplied", None)
    return found | draws.sites(supplied.latents, h) if supplied else found


def marginals(guide: ROVAEGuide, encoded: np.ndarray, device: torch.device) -> dict[str, np.ndarray]:
    """The guide's q(u) for the fitted items, as the numbers of a Gaussian without correlations."""
    found = []
    with draws.reading(guide, device=device):
        for h in np.array_split(encoded, -(-len(encoded) // 1024)):
            found.append(torch.stack(draws.mean_and_std(item_sites(guide, to_device(h, device))["u"]["fn"])))
    return independent(*torch.cat(found, 1).cpu().numpy())


def independent(mean: np.ndarray, std: np.ndarray) -> dict[str, np.ndarray]:
    """The numbers of a Gaussian in which each score stands alone."""
    none = np.zeros((len(mean), 0), np.float32)
    weights = {"weights_mean": none[0], "weights_root": none[:0], "slope": none}
    return weights | {"mean": mean, "own_root": std, "h": none, "eigenvalues": none[0]}


def shared_draws(state: PosteriorState, count: int) -> dict[str, np.ndarray]:
    """`(1, count, ...)` draws of the latents that belong to no single item or vote."""
    with state.reading():
        found = _trust_sites(state, np.flatnonzero(state.trained)[:1])
        found = {name: found[name] for name in state.trust_sites[0] if name in found}
        if supplied := getattr(state.encoder, "supplied", None):
            found |= draws.sites(supplied.shared, state.tensor(np.zeros(1)))
        return {name: site["fn"].sample((1, count)).cpu().numpy() for name, site in found.items()}


def _trust_sites(state: PosteriorState, rows: np.ndarray) -> dict:
    assert state.encoder is not None and state.encoded is not None
    votes = state.data.take(rows)
    pairs = np.where(votes.sign[:, None] < 0, votes.pairs[:, ::-1], votes.pairs)
    first, second = state.tensor(state.encoded[pairs.T])
    annotator = None if votes.annotator is None else state.tensor(votes.annotator)
    found = draws.sites(infer_trust, state.encoder.trust_posterior, first, second, 1.0, annotator)
    if supplied := getattr(state.encoder, "supplied", None):
        found |= draws.sites(supplied.of_votes, state.tensor(state.encoded[votes.pairs]))
    return found


def own_latents(state: PosteriorState, rows: np.ndarray, jitter: bool) -> VoteLatents:
    """The guide's belief about these votes' own latents. Its draws are even, or random with `jitter`."""
    found = _trust_sites(state, rows)
    q = {name: found[name]["fn"] for name in state.trust_sites[1]}

    def draw(n: int) -> Latents:
        if jitter:
            return {name: fn.sample((n,)) for name, fn in q.items()}
        levels = even_levels(n, torch.zeros((), device=state.device))
        return {name: quantiles(fn, levels, order) for order, (name, fn) in enumerate(q.items())}

    return VoteLatents(draw, q)


def p_wrong(state: PosteriorState, rows: np.ndarray, amortized: bool) -> np.ndarray:
    """The probability that each of these decided votes contradicts the true order."""
    votes = state.data.take(rows)
    pairs = np.where(votes.sign[:, None] < 0, votes.pairs[:, ::-1], votes.pairs)
    margin, spread = (torch.from_numpy(a).to(state.device) for a in state.raw.margins(pairs))
    if not amortized:  # u is the true score, and no network's guess at it
        return torch.special.ndtr(-margin / spread).cpu().numpy()
    annotator = None if votes.annotator is None else state.tensor(votes.annotator)
    with state.reading():
        return (
            state.trust.p_wrong_after(margin, spread, state.tensor(pairs), annotator, state.shared)
            .cpu()
            .numpy()
        )
