"""Reading a user's story: which latents it has, which of them matter, and how it differs from the stock."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from unbraid.data.errors import InputError
from unbraid.inference.discrete import DiscreteLatents, is_discrete
from unbraid.inference.draws import reading, sites
from unbraid.inference.ranking.ep.vote_factors import has_crowd
from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.inference.ranking.parameters import present_values
from unbraid.inference.ranking.story import first_run
from unbraid.inference.ranking.story.dependence import (
    AsLeaves,
    ancestors,
    has_moving_bounds,
    is_deterministic,
    is_evidence,
    plates,
)
from unbraid.inference.ranking.story.joint import JointModel, skip
from unbraid.inference.ranking.trust.probing import BoundTrust
from unbraid.models.rovae.scores import stock_margin
from unbraid.models.rovae.vote_columns import columns_for

_ATTEMPTS = 20
_STOCK_PARAMETERS = ("story.trust.", "prior.", "story.prior_u.log_spread")


@dataclass(frozen=True)
class Outline:
    """What running a story shows.

    Attributes:
        joint: The story as a joint density.
        votes, drawn: What it ran on, and the values that its latents took.
        sites: The sample sites of the user's own model by name, idle ones included.
        of_trust: The names of those in its trust component.
        parameters: The values of the parameters that the votes depend on, by path.
        stored: The names that it gives to `pyro.param`.
        beyond_ep, beyond_svi: Why expectation propagation cannot fit it, and why a supplied guide, which can
            train the networks, cannot be the posterior too. Or else "".
        beyond_nuts: Why NUTS cannot sample it and what to write in its place, or else "".
    """

    joint: JointModel
    votes: Observations
    drawn: dict[str, Tensor]
    sites: dict
    of_trust: list[str]
    parameters: dict[str, np.ndarray]
    stored: list[str]
    beyond_ep: str
    beyond_svi: str
    beyond_nuts: str

    @property
    def device(self) -> torch.device:
        """Where it ran."""
        return self.sites["u"]["value"].device

    def reads_vote(self) -> bool:
        """Whether the story looks at `vote`. If not, it takes the first item of each pair for the winner."""
        if "vote" in self.sites:
            return True
        return self.joint.integrate and BoundTrust.of(self.joint.trust, self.votes, self.device).reads_vote()


def outline(joint: JointModel, votes: Observations, h: Tensor, by_site: bool = False) -> Outline:
    """Run the story on `votes`, and tell `joint` which latents to leave out and which to sum out.

    Args:
        joint, votes: The story and its votes.
        h: The items' features, which have no columns if there are none.
        by_site: Take the site "u" for the scores, whatever `latents` returns.

    Raises:
        InputError: If the story has no score for each item, or two sites of one name.
    """
    for seed in range(_ATTEMPTS - 1):
        with suppress(torch.linalg.LinAlgError):  # a draw from the prior may fail where the posterior is fine
            return _outline(joint, votes, h, by_site, seed)
    return _outline(joint, votes, h, by_site, _ATTEMPTS - 1)


def _outline(joint: JointModel, votes: Observations, h: Tensor, by_site: bool, seed: int) -> Outline:
    device = h.device
    batch = {"score_features": h} | votes.tensors(device)
    plain = {name: value for name, value in batch.items() if name != "vote_probability"}
    joint.computes_scores = False
    joint.idle = ()
    joint.shared = ()
    with (
        reading(joint, device=device, seed=seed),
        pyro.validation_enabled(False),
        pyro.get_param_store().scope(),
    ):
        if not by_site:
            joint.computes_scores = first_run.computes_scores(joint, batch)
        with torch.enable_grad(), AsLeaves():
            found = sites(partial(joint, **plain))
            values = present_values(joint)
            needed, paths = ancestors(found, {path: joint.get_parameter(path) for path in values})
        drawn = {name: site["value"].detach() for name, site in found.items() if not site["is_observed"]}
        joint.idle = _idle(joint, plain, drawn, needed)

        call, outside, joint.returned = _without_trust(joint, batch, drawn)
        of_trust = [name for name in found if name not in outside and name != "features"]
        enumerated = [name for name in of_trust if found[name]["infer"].get("enumerate")]
        joint.levels = _levels(joint, found, votes, h)
        first_run.check_rows(found, joint.levels)
        joint.latents = [name for name in drawn if name not in (*joint.idle, *enumerated)]
        joint.shared = [name for name in of_trust if name in drawn and joint.levels[name] == "shared"]
        joint.integrate = _integrates(call, batch, BoundTrust.of(joint.trust, votes, device))

        joint.discrete = None
        integrated = of_trust if joint.integrate else []
        if any(is_discrete(site) for name, site in found.items() if name not in integrated):
            joint.discrete = DiscreteLatents.find(partial(joint.density, batch, joint.integrate))

        beyond_ep = beyond_svi = "the story computes its scores from other latents"
        if not joint.computes_scores and not is_deterministic(found["u"]):
            beyond_ep = _own_terms(joint, outside) or _own_votes(joint, batch, call, outside, paths)
            moving = [name for name in joint.latents if has_moving_bounds(found[name])]
            beyond_svi = f"the bounds of {moving[0]!r} are not fixed" if moving else ""
        if "vote_covariates" in batch:  # this site is none of the story's
            del found["effect"]
        return Outline(
            joint=joint,
            votes=votes,
            drawn=drawn,
            sites=found,
            of_trust=of_trust,
            parameters={path: values[path] for path in paths},
            stored=list(pyro.get_param_store().keys()),
            beyond_ep=beyond_ep,
            beyond_svi=beyond_svi,
            beyond_nuts="" if joint.discrete is None else joint.discrete.refusal,
        )


def _idle(joint: JointModel, batch: dict, drawn: dict, needed: set[str]) -> list[str]:
    """The latents that are not `needed`, unless one matters without a gradient, as through a comparison."""

    def log_density(given: dict) -> Tensor:
        trace = poutine.trace(poutine.condition(joint, given)).get_trace(**batch)
        return trace.log_prob_sum(lambda name, site: name in needed)

    kept = {name: value for name, value in drawn.items() if name in needed}
    if log_density(drawn).isclose(log_density(kept), rtol=1e-7):
        return [name for name in drawn if name not in needed]
    return []


def _without_trust(joint: JointModel, batch: dict, drawn: dict) -> tuple[tuple, dict, dict[str, str]]:
    """Run the story without its trust component, at scores far from 0.

    Returns:
        The component's arguments but for its columns, if it is called once and with the votes' own columns,
        the other sites, and `JointModel.returned`. The site "trust 1" shows a scale or mask around the call.
    """
    calls = []

    def listen(*arguments: Tensor, **more: Tensor) -> None:
        named = [more.pop(name) for name in ("vote", "annotator", "alpha") if name in more]
        as_given = all(name not in STOCK_COLUMNS and value is batch.get(name) for name, value in more.items())
        calls.append((*arguments, *named) if as_given else ())
        pyro.factor(f"trust {len(calls)}", arguments[0].new_zeros(()))

    far = dict(drawn)
    if "u" in far:
        far["u"] = 4 * far["u"]
    with poutine.condition(data=far):
        nodes, latents = joint.run(batch, trust=listen)
    found = {k: site for k, site in nodes.items() if k != "x" and not poutine.util.site_is_subsample(site)}
    returned = {k: name for name, value in latents.items() for k in found if found[k]["value"] is value}
    if not latents:  # a forward of one's own, which does not call latents
        returned = {name: name for name in found}
    return calls[0] if len(calls) == 1 else (), found, returned


def _levels(joint: JointModel, found: dict, votes: Observations, h: Tensor) -> dict[str, str]:
    """For each site, "item" or "vote" if each has its own, and else "shared"."""
    observed = [found["vote"]] if "vote" in found else filter(is_evidence, found.values())
    of_votes = {name for site in observed for name in plates(site)} - {"items"}
    if as_many := _plates_of_size(found, len(votes)) - of_votes - {"items"}:
        # A plate that has a row for each vote also grows with one more vote.
        more = {"score_features": h} | votes.take(np.arange(-1, len(votes))).tensors(h.device)
        with suppress(RuntimeError):  # the number of votes is written into the story
            of_votes |= as_many & _plates_of_size(joint.run(more, trust=skip).sites, len(votes) + 1)
    levels = {}
    for name, site in found.items():
        if name == "u" or "items" in plates(site):
            levels[name] = "item"
        elif of_votes.intersection(plates(site)):
            levels[name] = "vote"
        else:
            levels[name] = "shared"
    return levels


def _plates_of_size(found: dict, size: int) -> set[str]:
    frames = [frame for site in found.values() for frame in site.get("cond_indep_stack", ())]
    return {frame.name for frame in frames if frame.size == size}


def _integrates(call: tuple, batch: dict, bound: BoundTrust) -> bool:
    """Whether the story calls its trust component as usual, and that can be asked about each vote apart."""
    usual = len(call) == 4 and call[1].equal(batch["vote"]) and len(call[0]) == len(batch["vote"])
    if usual and bound.integrates():
        return True
    if "vote_probability" in batch:
        raise InputError(
            "This trust component cannot take a judge's probabilities. Give votes that name a winner."
        )
    return False


def _own_terms(joint: JointModel, outside: dict) -> str:
    """The first way in which the sites `outside` the trust component are not the stock story's, or ""."""
    terms = {k: site for k, site in outside.items() if k not in joint.idle and not is_deterministic(site)}
    for name in terms:
        if name not in ("u", "effect", "trust 1"):
            return f"the story has the site {name!r}"
    if any(map(_is_weighted, terms.values())):
        return "the story weights its votes or its scores"
    if "u" not in joint.latents or not _is_standard(outside["u"]):
        return "the story has its own prior_u"
    return ""


def _own_votes(joint: JointModel, batch: dict, call: tuple, outside: dict, paths: Collection[str]) -> str:
    """The first way in which the votes come about otherwise than expectation propagation has them, or ""."""
    if not joint.integrate:
        return "the trust component weights its votes, or cannot be asked about each one apart"
    if not _is_stock_call(call, batch, outside):
        return "the story has its own margin"
    for path in paths:
        if not path.startswith(_STOCK_PARAMETERS):
            return f"the story has the parameter {path.removeprefix('story.')!r}"
    for name in columns_for(joint.trust, batch):
        return f"the trust component reads the column {name!r}"
    if joint.shared and not has_crowd(joint.trust) and batch["vote"].dim() == 1:
        return f"the trust component has the latent {joint.shared[0]!r}"
    return ""


def _is_weighted(site: dict) -> bool:
    return site["mask"] is not None or bool((torch.as_tensor(site["scale"]) != 1).any())


def _is_standard(site: dict) -> bool:
    standard = dist.Normal(torch.zeros_like(site["value"]), 1.0)
    return torch.allclose(site["fn"].log_prob(site["value"]), standard.log_prob(site["value"]))


def _is_stock_call(call: tuple, batch: dict, outside: dict) -> bool:
    """Whether the trust component gets the stock story's margins, annotators and weight."""
    margin, _, annotator, alpha = call
    u = outside["u"]["value"]
    stock = stock_margin(u, batch["pairs"], batch["vote"])
    if "vote_covariates" in batch:
        stock = stock + batch["vote_covariates"] @ outside["effect"]["value"]
    if annotator is None or "annotator" not in batch:
        same_annotators = annotator is None and "annotator" not in batch
    else:
        same_annotators = annotator.equal(batch["annotator"])
    same_margins = margin.shape == stock.shape and torch.allclose(margin, stock.to(margin))
    return same_annotators and same_margins and bool((torch.as_tensor(alpha) == 1).all())
