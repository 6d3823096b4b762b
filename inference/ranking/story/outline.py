"""Reading a user's story: which latents it has, which of them matter, and how it differs from the stock."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.data.errors import InputError
from unbraid.inference.discrete import DiscreteLatents, is_discrete
from unbraid.inference.draws import reading
from unbraid.inference.programs import sample_sites
from unbraid.inference.ranking.ep.vote_factors import has_crowd
from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.inference.ranking.story import first_run
from unbraid.inference.ranking.story.dependence import (
    AsLeaves,
    ancestors,
    has_moving_bounds,
    is_deterministic,
    is_evidence,
)
from unbraid.inference.ranking.story.joint import JointModel, StandIn, for_story, skip
from unbraid.inference.ranking.trust import probing
from unbraid.inference.ranking.trust.columns import probed
from unbraid.models.rovae.scores import stock_margin
from unbraid.models.rovae.vote_columns import columns_for

_ATTEMPTS = 20
_STOCK_PARAMETERS = ("story.trust.", "prior.", "story.prior_u.log_spread")


@dataclass(frozen=True)
class Outline:
    """What running a story shows.

    Attributes:
        sites: Its sample sites by name, idle ones included.
        parameters: The paths of the parameters that the votes depend on.
        stored: The names that it gives to `pyro.param`.
        unread: The user's columns that change nothing, and `of_items` those with a row for each item.
        of_trust: The sites of its trust component.
        called: The story's parts named "prior_..." that it calls.
        has_covariates: Whether the votes have covariates, whose site "effect" is none of the story's.
        computes_scores: Whether the scores are computed from other latents.
        own_sites: The sites that the stock story lacks, outside the trust component.
        has_weights: Whether it scales or masks its scores, or its votes as a whole.
        changes_prior: Whether the scores have another prior than a standard Gaussian.
        integrates: Whether the trust component can be asked about each vote apart.
        changes_margin: Whether the trust component is told anything but the differences of the scores.
        trust_latents: The trust component's shared latents, unless they are those of a crowd.
        trust_columns: The columns of the votes that the trust component names.
        moving_bounds: The latents whose bounds depend on other latents or on parameters.
        beyond_nuts: Why NUTS cannot sample the story and what to write in its place, or "" if it can.
    """

    sites: dict
    parameters: list[str]
    stored: list[str]
    unread: list[str]
    of_items: list[str]
    of_trust: list[str]
    called: set[str]
    has_covariates: bool
    computes_scores: bool
    own_sites: list[str]
    has_weights: bool
    changes_prior: bool
    integrates: bool
    changes_margin: bool
    trust_latents: list[str]
    trust_columns: list[str]
    moving_bounds: list[str]
    beyond_nuts: str

    @property
    def told(self) -> dict:
        """The sites of the user's own model, without those that the joint density adds."""
        if self.has_covariates:
            return {name: site for name, site in self.sites.items() if name != "effect"}
        return self.sites

    @property
    def beyond_ep(self) -> str:
        """The first way in which the story differs from those that expectation propagation fits, or ""."""
        if self.computes_scores:
            return "the story computes its scores from other latents"
        if self.own_sites:
            return f"the story has the site {self.own_sites[0]!r}"
        if self.has_weights:
            return "the story weights its votes or its scores"
        if self.changes_prior:
            return "the story has its own prior_u"
        if not self.integrates:
            return "the trust component weights its votes, or cannot be asked about each one apart"
        if self.changes_margin:
            return "the story has its own margin"
        for path in self.parameters:
            if not path.startswith(_STOCK_PARAMETERS):
                return f"the story has the parameter {path.removeprefix('story.')!r}"
        if self.trust_columns:
            return f"the trust component reads the column {self.trust_columns[0]!r}"
        if self.trust_latents:
            return f"the trust component has the latent {self.trust_latents[0]!r}"
        return ""

    @property
    def beyond_svi(self) -> str:
        """Why a supplied guide, which can train the networks, cannot be the posterior too. Or else ""."""
        if self.computes_scores:
            return "the story computes its scores from other latents"
        if self.moving_bounds:
            return f"the bounds of {self.moving_bounds[0]!r} are not fixed"
        return ""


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
            joint.computes_scores = first_run.computes_scores(joint, len(h), for_story(batch))
        with torch.enable_grad(), AsLeaves():
            sites = _sites(joint, plain)
            made = {path: p for path, p in joint.named_parameters() if not nn.parameter.is_lazy(p)}
            needed, parameters = ancestors(sites, made)
        drawn = {name: site["value"].detach() for name, site in sites.items() if not site["is_observed"]}
        joint.idle = _idle(joint, plain, drawn, needed)
        unread = _unread(joint, plain, drawn)

        call, outside, joint.returned, called = _without_trust(joint, batch, drawn)
        of_trust = [name for name in sites if name not in outside and name != "features"]
        enumerated = [name for name in of_trust if sites[name]["infer"].get("enumerate")]
        joint.levels = _levels(joint, sites, votes, device)
        first_run.check_rows(sites, joint.levels)
        joint.latents = [name for name in drawn if name not in (*joint.idle, *enumerated)]
        joint.shared = [name for name in of_trust if name in drawn and joint.levels[name] == "shared"]
        joint.integrate = _integrates(call, batch, probed(joint.trust, votes, device))

        joint.discrete = None
        integrated = of_trust if joint.integrate else []
        if any(is_discrete(site) for name, site in sites.items() if name not in integrated):
            joint.discrete = DiscreteLatents.find(partial(joint.density, joint.integrate, **batch))

        outside = {name: site for name, site in outside.items() if name not in joint.idle}
        terms = {name: site for name, site in outside.items() if not is_deterministic(site)}
        return Outline(
            sites=sites,
            parameters=parameters,
            stored=list(pyro.get_param_store().keys()),
            unread=unread,
            of_items=list(votes.per_item),
            of_trust=of_trust,
            called=called,
            has_covariates="vote_covariates" in batch,
            computes_scores=joint.computes_scores or is_deterministic(sites["u"]),
            own_sites=[name for name in terms if name not in ("u", "effect", "trust 1")],
            has_weights=any(map(_is_weighted, terms.values())),
            changes_prior="u" not in joint.latents or not _is_standard(outside["u"]),
            integrates=joint.integrate,
            changes_margin=not _is_stock_call(call, batch, outside),
            trust_latents=[] if has_crowd(joint.trust) or votes.choices else list(joint.shared),
            trust_columns=list(columns_for(joint.trust, votes.per_vote)),
            moving_bounds=[name for name in joint.latents if has_moving_bounds(sites[name])],
            beyond_nuts="" if joint.discrete is None else joint.discrete.refusal,
        )


def _sites(joint: JointModel, batch: dict) -> dict:
    with poutine.trace() as tracer:
        joint(**batch)
    return dict(sample_sites(tracer.trace))


def _log_density(joint: JointModel, batch: dict, values: dict, names: Collection[str]) -> Tensor:
    """The log density of the sites `names`, with the latents at `values` and any others drawn afresh."""
    trace = poutine.trace(poutine.condition(joint, values)).get_trace(**batch)
    return trace.log_prob_sum(lambda name, site: name in names)


def _idle(joint: JointModel, batch: dict, drawn: dict, needed: set[str]) -> list[str]:
    """The latents that are not `needed`, unless one matters without a gradient, as through a comparison."""
    kept = {name: value for name, value in drawn.items() if name in needed}
    as_drawn = _log_density(joint, batch, drawn, needed)
    if _log_density(joint, batch, kept, needed).isclose(as_drawn, rtol=1e-7):
        return [name for name in drawn if name not in needed]
    return []


def _unread(joint: JointModel, batch: dict, drawn: dict) -> list[str]:
    """The user's columns whose order changes nothing."""

    def log_density(columns: dict) -> Tensor:
        with poutine.condition(data=drawn):
            sites = _sites(joint, columns)
        return torch.stack([site["fn"].log_prob(site["value"]).double().sum() for site in sites.values()])

    own = [name for name in batch if name not in (*STOCK_COLUMNS, "score_features", "d")]
    if not own:
        return []
    as_given = log_density(batch)
    unread = []
    for name in own:
        rolled = batch[name].roll(1, 0)
        if not rolled.equal(batch[name]) and log_density(batch | {name: rolled}).equal(as_given):
            unread.append(name)
    return unread


def _without_trust(
    joint: JointModel, batch: dict, drawn: dict
) -> tuple[tuple, dict, dict[str, str], set[str]]:
    """Run the story without its trust component, at scores far from 0.

    Returns:
        The arguments of the component but for its columns if it is called once, the other sites,
        `JointModel.returned` and `Outline.called`.
        The site "trust 1" shows any scale or mask around the call.
    """
    calls = []
    called = set()

    def listen(*arguments: Tensor, **more: Tensor) -> None:
        own = [value for name, value in more.items() if name in STOCK_COLUMNS or value is not batch.get(name)]
        calls.append((*arguments, *own))
        pyro.factor(f"trust {len(calls)}", arguments[0].new_zeros(()))

    def note(name: str, part: Callable, *arguments: object, **more: object) -> object:
        called.add(name)
        return part(*arguments, **more)

    parts: dict[str, Callable] = {"trust": listen}
    for name in dir(joint.story):
        if name.startswith("prior_") and callable(part := getattr(joint.story, name)):
            parts[name] = StandIn(partial(note, name, part), part)
    far = dict(drawn)
    if "u" in far:
        far["u"] = 4 * far["u"]
    with poutine.condition(data=far):
        nodes, latents = joint.run(len(batch["score_features"]), parts, **for_story(batch))
    sites = {k: site for k, site in nodes.items() if k != "x" and not poutine.util.site_is_subsample(site)}
    returned = {k: name for name, value in latents.items() for k in sites if sites[k]["value"] is value}
    if not latents:  # a forward of one's own, which does not call latents
        returned = {name: name for name in sites}
    return calls[0] if len(calls) == 1 else (), sites, returned, called


def _levels(joint: JointModel, sites: dict, votes: Observations, device: torch.device) -> dict[str, str]:
    """For each site, "item" or "vote" if each has its own, and else "shared"."""
    observed = [site for site in sites.values() if is_evidence(site)]
    if "vote" in sites:
        observed = [sites["vote"]]
    of_votes = set(_plates(observed)) - {"items"}
    sizes = _plates(sites.values())
    as_many = {name for name in sizes.keys() - of_votes - {"items"} if sizes[name] == len(votes)}
    if as_many:
        of_votes |= as_many & _growing_plates(joint, votes, device)
    levels = {}
    for name, site in sites.items():
        plates = _plates([site]).keys()
        if name == "u" or "items" in plates:
            levels[name] = "item"
        elif plates & of_votes:
            levels[name] = "vote"
        else:
            levels[name] = "shared"
    return levels


def _plates(sites: Collection[dict]) -> dict[str, int]:
    return {plate.name: plate.size for site in sites for plate in site.get("cond_indep_stack", ())}


def _growing_plates(joint: JointModel, votes: Observations, device: torch.device) -> set[str]:
    """The story's own plates that have a row for each vote, as a run with one more vote shows."""
    more = votes.take(np.arange(-1, len(votes)))
    try:
        sites = joint.tell(skip, votes.n_items, **for_story(more.tensors(device)))
    except RuntimeError:  # the number of votes is written into the story
        return set()
    return {name for name, size in _plates(sites.values()).items() if size == len(more)}


def _integrates(call: tuple, batch: dict, probe: tuple) -> bool:
    """Whether the story calls its trust component as usual, and that can be asked about each vote apart."""
    usual = len(call) == 4 and call[1].equal(batch["vote"]) and len(call[0]) == len(batch["vote"])
    if usual and probing.can_answer(*probe) and not probing.reweighs(*probe):
        return True
    if "vote_probability" in batch:
        raise InputError(
            "This trust component cannot take a judge's probabilities. Give votes that name a winner."
        )
    return False


def _is_weighted(site: dict) -> bool:
    return site["mask"] is not None or bool((torch.as_tensor(site["scale"]) != 1).any())


def _is_standard(site: dict) -> bool:
    standard = dist.Normal(torch.zeros_like(site["value"]), 1.0)
    return torch.allclose(site["fn"].log_prob(site["value"]), standard.log_prob(site["value"]))


def _is_stock_call(call: tuple, batch: dict, sites: dict) -> bool:
    """Whether the trust component gets the stock story's margins, annotators and weight."""
    if len(call) != 4:
        return False
    margin, _, annotator, alpha = call
    u = sites["u"]["value"]
    stock = stock_margin(u, batch["pairs"], batch["vote"])
    if "vote_covariates" in batch:
        stock = stock + batch["vote_covariates"] @ sites["effect"]["value"]
    if annotator is None or "annotator" not in batch:
        same_annotators = annotator is None and "annotator" not in batch
    else:
        same_annotators = annotator.equal(batch["annotator"])
    same_margins = margin.shape == stock.shape and torch.allclose(margin, stock.to(margin))
    return same_annotators and same_margins and bool((torch.as_tensor(alpha) == 1).all())
