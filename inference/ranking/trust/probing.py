"""What kind of story a trust component tells, found by running it on a vote or two."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeGuard, TypeVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import MaskedDistribution
from torch import Tensor

from unbraid.models.rovae.trust import PairTrust
from unbraid.models.rovae.trust_component import Latents, Trust

Stock = TypeVar("Stock", bound=Trust)


class LatentSites(NamedTuple):
    """The sites that votes share, and those of each vote that are not enumerated, by name."""

    shared: dict
    own: dict


def has_story(trust: Trust, stock: type[Stock]) -> TypeGuard[Stock]:
    """Whether `trust` runs the `forward` of the class `stock`, so that formulas derived for that hold."""
    return type(trust).forward is stock.forward


def has_spike(trust: Trust) -> TypeGuard[PairTrust]:
    """Whether `trust` has the stock story with both the spike and the slab of `w`."""
    return has_story(trust, PairTrust) and trust.prior_reliability is not None and trust.prior_w is not None


def sites(
    trust: Trust, margin: Tensor, vote: Tensor | None, annotator: Tensor | None, given: Latents
) -> dict:
    """One run's sample sites, with the latents in `given` held at those values."""
    conditioned = poutine.condition(trust, data=dict(given))
    with pyro.validation_enabled(False), pyro.plate("draws", len(margin), dim=-2, device=margin.device):
        trace = poutine.trace(conditioned).get_trace(margin, vote, annotator, 1.0)
    nodes = poutine.util.prune_subsample_sites(trace).nodes
    return {name: site for name, site in nodes.items() if site["type"] == "sample"}


def vote_sites(found: dict) -> list[str]:
    """Among the sites `found`, the name "vote", or else whatever is observed in its place."""
    if "vote" in found:
        return ["vote"]
    return [name for name, site in found.items() if site["is_observed"]]


def latent_sites(trust: Trust, vote: Tensor, annotator: Tensor | None) -> LatentSites:
    """The component's latents, for the first of these votes."""
    with fixed_seed(vote):
        found = _of_first_vote(trust, vote, annotator, {})
    vote_plates = set().union(*(_plates(found[name]) for name in vote_sites(found)))
    latents = LatentSites({}, {})
    for name, site in found.items():
        if site["is_observed"]:
            continue
        if not _plates(site) & vote_plates:
            latents.shared[name] = site
        elif not site["infer"].get("enumerate"):
            latents.own[name] = site
    return latents


def can_answer(trust: Trust, vote: Tensor, annotator: Tensor | None) -> bool:
    """Whether the story scores each vote apart, on rows of margins, and its latents can be integrated out.

    That rules out a discrete shared latent, and a continuous one whose prior reads the margin.
    """
    margin = vote.new_ones(2, 3)
    wins = vote.new_ones(3)
    who = None if annotator is None else annotator[:1].repeat(3)
    try:
        shared, own = latent_sites(trust, vote, annotator)
        with fixed_seed(vote), torch.no_grad():
            near = sites(trust, margin, wins, who, {})
            drawn = {name: near[name]["value"] for name in (*shared, *own)}
            far = sites(trust, -2 * margin, wins, who, drawn)
            shapes = {_log_prob(near[name]).shape for name in vote_sites(near)}
            blind = all(_log_prob(near[name]).equal(_log_prob(far[name])) for name in drawn)
    except (RuntimeError, ValueError, IndexError) as error:
        if "device" in str(error):  # no fault of the story's shape
            raise
        return False
    discrete = any(site["fn"].support.is_discrete for site in shared.values())
    return shapes == {margin.shape} and blind and not discrete


def reweighs(trust: Trust, vote: Tensor, annotator: Tensor | None) -> bool:
    """Whether the story scales or masks its votes, or has a further term. A vote's chance knows of none."""
    with fixed_seed(vote), torch.no_grad():
        found = _of_first_vote(trust, vote, annotator, {})
    terms = [site for site in found.values() if site["is_observed"]]
    terms = [site for site in terms if not site["infer"].get("_deterministic")]
    return len(terms) > 1 or any(_is_weighted(site) for site in terms)


def reads_vote(trust: Trust, vote: Tensor, annotator: Tensor | None) -> bool:
    """Whether the story looks at `vote`. One that does not takes the first item for the winner."""
    with fixed_seed(vote), torch.no_grad():
        won = _of_first_vote(trust, vote.new_ones(1), annotator, {})
        drawn = {name: site["value"] for name, site in won.items() if not site["is_observed"]}
        lost = _of_first_vote(trust, vote.new_zeros(1), annotator, drawn)
    return "vote" in won or any(not _log_prob(won[name]).equal(_log_prob(lost[name])) for name in lost)


def log_prior(trust: Trust, vote: Tensor, annotator: Tensor | None, shared: Latents) -> dict[str, Tensor]:
    """The log density of each of the `shared` latents."""
    found = _of_first_vote(trust, vote, annotator, shared)
    return {name: found[name]["fn"].log_prob(value) for name, value in shared.items()}


def annotators_at(annotator: Tensor | None, rows: Tensor | slice) -> Tensor | None:
    """The annotators of some of the votes, if votes have any."""
    return None if annotator is None else annotator[rows]


@contextmanager
def fixed_seed(like: Tensor, seed: int = 0) -> Iterator[None]:
    """Repeatable draws on the CPU and on the device of `like`, which leave the caller's as they were."""
    gpus = [like.device] if like.is_cuda else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[gpu.index or 0].manual_seed(seed)
        yield


def _of_first_vote(trust: Trust, vote: Tensor, annotator: Tensor | None, given: Latents) -> dict:
    """The sites of the first vote at a margin of 1, with a row for each draw in `given`."""
    rows = max((len(value) for value in given.values()), default=1)
    return sites(trust, vote.new_ones(rows, 1), vote[:1], annotators_at(annotator, slice(1)), given)


def _plates(site: dict) -> set[str]:
    return {frame.name for frame in site["cond_indep_stack"]} - {"draws"}


def _log_prob(site: dict) -> Tensor:
    return site["fn"].log_prob(site["value"])


def _is_weighted(site: dict) -> bool:
    if site["mask"] is not None or isinstance(site["fn"], MaskedDistribution):
        return True
    return isinstance(site["scale"], Tensor) or site["scale"] != 1
