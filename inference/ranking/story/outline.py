"""Reading a user's story: which latents it has, which of them matter, and which engines can fit it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.data.errors import InputError
from unbraid.inference.draws import reading
from unbraid.inference.programs import sample_sites
from unbraid.inference.ranking.ep.crowd import has_crowd
from unbraid.inference.ranking.observations import STOCK_COLUMNS, Observations
from unbraid.models import JointModel
from unbraid.models.rovae.joint import StandIn, replaced


@dataclass(frozen=True)
class Outline:
    """What one run of a story shows.

    Attributes:
        sites: Its sample sites by name, idle ones included.
        parameters: The paths of the parameters that the votes depend on.
        unread: The user's columns that change nothing, and `of_items` those with a row for each item.
        of_trust: The sites of its trust component.
        called: The story's parts named "prior_..." that it calls.
        beyond_ep: Why expectation propagation cannot fit the story, or "" if it can.
    """

    sites: dict
    parameters: list[str]
    unread: list[str]
    of_items: list[str]
    of_trust: list[str]
    called: set[str]
    beyond_ep: str
    has_covariates: bool

    @property
    def told(self) -> dict:
        """The sites of the user's own model, without those that the joint density adds."""
        return {
            name: site for name, site in self.sites.items() if name != "effect" or not self.has_covariates
        }


def outline(joint: JointModel, votes: Observations, h: Tensor) -> Outline:
    """Run the story on `votes`, and tell `joint` which latents to leave out and which to integrate out."""
    device = h.device
    batch = {"score_features": h} | votes.tensors(device)
    probe = votes.probe(device)
    called: set[str] = set()
    joint.idle, joint.shared, joint.integrate = (), (), False
    with reading(joint, device=device), pyro.validation_enabled(False), pyro.get_param_store().scope():
        plain = {name: value for name, value in batch.items() if name != "vote_probability"}
        with torch.enable_grad(), _AsLeaves(), replaced(joint.story, _noting_calls(joint.story, called)):
            sites = dict(sample_sites(poutine.trace(joint).get_trace(**plain)))
            if "u" not in sites:
                raise InputError(
                    "The story has no site 'u'. Give the scores that name, as in pyro.sample('u', ...)."
                )
            made = {path: p for path, p in joint.named_parameters() if not nn.parameter.is_lazy(p)}
            needed, parameters = _needed(sites, made)
        latents = {name: site["value"].detach() for name, site in sites.items() if not site["is_observed"]}

        def log_density(values: dict, **changes: Tensor) -> Tensor:
            trace = poutine.trace(poutine.condition(joint, values)).get_trace(**plain | changes)
            return trace.log_prob_sum(lambda name, site: name in needed)

        as_drawn = log_density(latents)
        if log_density({name: latents[name] for name in needed & latents.keys()}).isclose(
            as_drawn, rtol=1e-7
        ):
            joint.idle = [name for name in latents if name not in needed]
        else:  # a latent matters without a gradient, as through a comparison
            needed |= latents.keys()
            as_drawn = log_density(latents)
        own = [name for name in batch if name not in (*STOCK_COLUMNS, "score_features", "d")]
        unread = [k for k in own if log_density(latents, **{k: batch[k].roll(1, 0)}).equal(as_drawn)]
        unread = [name for name in unread if not batch[name].equal(batch[name].roll(1, 0))]

        call, everything = _without_trust(joint, batch, latents)
        others = {name: site for name, site in everything.items() if name not in joint.idle}
        levels = joint.levels = _levels(sites)
        joint.latents = [
            name for name in latents if name not in joint.idle and not sites[name]["infer"].get("enumerate")
        ]
        in_trust = [name for name in sites if name not in everything and name != "features"]
        joint.shared = [name for name in in_trust if levels[name] == "shared" and name in latents]
        trust = joint.trust
        usual = len(call) == 4 and call[1].equal(batch["vote"]) and len(call[0]) == len(votes)
        joint.integrate = usual and trust.can_answer(*probe) and not trust.reweighs(*probe)
        if "vote_probability" in batch and not joint.integrate:
            raise InputError(
                "This trust component cannot take a judge's probabilities. Give votes that name a winner."
            )
        beyond_ep = _beyond_ep(joint, batch, call, others, parameters)
    return Outline(
        sites,
        parameters,
        unread,
        list(votes.per_item),
        in_trust,
        called,
        beyond_ep,
        "vote_covariates" in batch,
    )


def _noting_calls(story: nn.Module, called: set[str]) -> dict[str, StandIn]:
    """Stand-ins for the story's priors, which add their names to `called`."""

    def call(name: str, part: Callable, *args: object, **kwargs: object) -> object:
        called.add(name)
        return part(*args, **kwargs)

    priors = {name: getattr(story, name) for name in dir(story) if name.startswith("prior_")}
    return {name: StandIn(partial(call, name, part), part) for name, part in priors.items() if callable(part)}


class _AsLeaves(poutine.messenger.Messenger):
    """A handler that cuts each latent off from its parents, so that gradients show direct links alone."""

    def _pyro_sample(self, msg: dict) -> None:
        if msg["value"] is None and not poutine.util.site_is_subsample(msg):
            value = msg["fn"].sample()
            msg["value"] = value.requires_grad_(
                value.is_floating_point() and not msg["fn"].support.is_discrete
            )


def _needed(sites: dict, parameters: Mapping[str, Tensor]) -> tuple[set[str], list[str]]:
    """The observed sites with all their ancestors, and the parameters that those depend on."""
    leaves = {name: site["value"] for name, site in sites.items() if not site["is_observed"]}
    sources = {name: value for name, value in {**leaves, **parameters}.items() if value.requires_grad}
    waiting = [name for name, site in sites.items() if site["is_observed"] and not _is_derived(site)]
    waiting += ["u", *(name for name in leaves if name not in sources)]
    needed = set(waiting)
    while waiting:
        site = sites[waiting.pop()]
        term = (site["value"] if _is_derived(site) else site["fn"].log_prob(site["value"])).sum()
        if term.requires_grad:
            slopes = torch.autograd.grad(term, list(sources.values()), retain_graph=True, allow_unused=True)
            parents = {name for name, slope in zip(sources, slopes, strict=True) if slope is not None}
            waiting += (parents - needed) & leaves.keys()
            needed |= parents
    return needed & sites.keys(), [path for path in parameters if path in needed]


def _is_derived(site: dict) -> bool:
    return bool(site["infer"].get("_deterministic"))


def _levels(sites: dict) -> dict[str, str]:
    plates = {name: {plate.name for plate in site["cond_indep_stack"]} for name, site in sites.items()}
    observed = [name for name, site in sites.items() if site["is_observed"] and not _is_derived(site)]
    of_votes = set().union(*(plates[name] for name in (["vote"] if "vote" in sites else observed))) - {
        "items"
    }
    levels = dict.fromkeys(sites, "shared")
    levels |= {name: "vote" for name in sites if plates[name] & of_votes}
    return levels | {name: "item" for name in sites if "items" in plates[name]}


def _without_trust(joint: JointModel, batch: dict, latents: dict) -> tuple[tuple, dict]:
    """What the story hands to its trust component, and its sites without that, at scores far from 0."""
    calls = []

    def listen(*arguments: Tensor, **more: Tensor) -> None:
        calls.append((*arguments, *more.values()))
        pyro.factor(f"trust {len(calls)}", arguments[0].new_zeros(()))

    told = {
        name: value
        for name, value in batch.items()
        if name not in ("score_features", "vote_weight", "vote_probability")
    }
    far = latents | {"u": 4 * latents["u"]} if "u" in latents else latents
    with poutine.condition(data=far):
        nodes = joint.tell(listen, len(batch["score_features"]), **told)
    sites = {k: site for k, site in nodes.items() if k != "x" and not poutine.util.site_is_subsample(site)}
    return calls[0] if len(calls) == 1 else (), sites


def _beyond_ep(joint: JointModel, batch: dict, call: tuple, sites: dict, parameters: list[str]) -> str:
    """The first way in which the story differs from those that expectation propagation fits."""
    if batch["vote"].dim() == 2:
        return "the answers are choices among several"
    u = sites["u"]
    for name, site in sites.items():
        if name not in ("u", "effect", "trust 1") and not _is_derived(site):
            return f"the story has the site {name!r}"
        if site["mask"] is not None or (torch.as_tensor(site["scale"]) != 1).any():
            return "the story weights its votes or its scores"
    standard = dist.Normal(torch.zeros_like(u["value"]), 1.0).log_prob(u["value"])
    if "u" not in joint.latents or not torch.allclose(u["fn"].log_prob(u["value"]), standard):
        return "the story has its own prior_u"
    if not joint.integrate:
        return "the trust component weights its votes, or cannot be asked about each one apart"
    margin = u["value"][batch["pairs"][:, 0]] - u["value"][batch["pairs"][:, 1]]
    if "vote_covariates" in batch:
        margin = margin + batch["vote_covariates"] @ sites["effect"]["value"]
    who = batch.get("annotator")
    same_annotators = call[2] is None if who is None else call[2] is not None and call[2].equal(who)
    if not torch.allclose(call[0], margin) or not same_annotators or call[3] != 1:
        return "the story has its own margin"
    for path in parameters:
        if not path.startswith(("story.trust.", "prior.", "story.prior_u.log_spread")):
            return f"the story has the parameter {path.removeprefix('story.')!r}"
    if joint.shared and not has_crowd(joint.trust):
        return f"the trust component has the latent {next(iter(joint.shared))!r}"
    return ""
