"""From a ROVAE's arguments and its votes to the spec of a fit, and to the weights of each step."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from unbraid.base import arguments
from unbraid.base.storage import Json
from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.data.votes.resolved import Votes
from unbraid.guides import ROVAEGuide
from unbraid.models import ROVAEModel
from unbraid.rovae.ballots import has_sides, usable
from unbraid.rovae.spec import TRUST, ROVAESpec

#: An estimator's arguments by name, as the user gave them or with defaults filled in.
Chosen = Mapping[str, Json]

PRICE = 1.5  # of ignoring a vote, in nats of its likelihood
ANNEALING = (0.8, 0.97)  # the part of training over which the price falls to that of Eq. 6


def uses_ties(trust: str) -> bool:
    """Whether the trust component of this name has a likelihood for ties."""
    return TRUST[trust](ROVAESpec(ties=True, votes_per_annotator=(1,)))[0].ties


def has_own_margin(model: type | None) -> bool:
    """Whether this model class lets something other than `u` decide the votes."""
    return getattr(model, "margin", ROVAEModel.margin) is not ROVAEModel.margin


def choose_inference(
    given: Chosen, featureless: bool, parts: Collection[str], assigned: Collection[str], vote_columns: bool
) -> str:
    """Gives "ep", unless only the model and guide of Eq. 6 can honour what the user asked for; then "svi"."""
    asked = arguments.one_of("inference", given["inference"], ("auto", "ep", "svi", "nuts"))
    paper = arguments.one_of("objective", given["objective"], ("default", "paper")) == "paper"
    if paper and asked in ("ep", "nuts"):
        raise InputError(naming("{objective='paper'} is trained by SVI alone. Leave {inference} out."))
    if vote_columns or has_own_margin(given["model"]):
        if asked in ("ep", "nuts"):
            raise InputError(
                naming("Only SVI can use {vote_extra} or a model's own margin. Leave {inference} out.")
            )
        return "svi"
    if featureless:
        own = [
            name for name in ("model", "guide", "alpha", "beta", "beta_w", "elbo") if given[name] is not None
        ]
        own += [path for path in parts if path.partition(".")[0] != "trust"]
        own += [path for path in assigned if path not in parts]  # which a fresh model would lose
        if own and asked == "ep":
            raise InputError(
                naming("{inference='ep'} fits the stock prior, and cannot use"), f"{own[0]}. Leave one out."
            )
    else:  # a story with its own `forward` may treat the votes in any way
        stories = (given["model"], ROVAEModel), (given["guide"], ROVAEGuide)
        rewritten = any(
            kind and getattr(kind, "forward", None) is not stock.forward for kind, stock in stories
        )
        own = ["forward"] if rewritten and asked == "auto" else []
    return "svi" if paper or own or asked == "svi" or (given["max_steps"] == 0 and asked == "auto") else "ep"


def complete(
    spec: ROVAESpec,
    given: Chosen,
    chosen: Chosen,
    votes: Votes,
    training: np.ndarray,
    own_parts: Collection[str],
) -> ROVAESpec:
    """`spec`, which has the form of `x` and the inference, with the rest of its fields."""
    prior = chosen.get("reliability_prior", (4.0, 1.0))
    if np.shape(prior) != (2,):
        raise InputError(
            Argument("reliability_prior", prior),
            "cannot be used. Give (a, b) of a Beta prior, such as (4, 1).",
        )
    a, b = (arguments.positive("reliability_prior", count) for count in prior)
    if chosen["trust"] == "mixture" and a <= b:
        raise InputError(
            Argument("reliability_prior", prior),
            "does not expect more right votes than wrong ones, so the direction of the score would be "
            "arbitrary. Give (a, b) with a above b.",
        )
    who = np.zeros(len(votes), int) if votes.annotator is None else votes.annotator
    counts = np.bincount(who[training], minlength=len(votes.annotators or "1"))
    items = np.bincount(votes.pairs[training].ravel(), minlength=len(votes.item_ids))
    ties = uses_ties(chosen["trust"]) and bool(votes.tie[usable(votes, ties=True)].any())

    stock = spec.inference == "ep" and not {"trust", "trust.order", "trust.prior_w"} & set(own_parts)
    habits = stock and chosen["trust"] == "mixture" and len(counts) > 1  # a lone habit looks like the scores
    return replace(
        spec,
        trust=chosen["trust"],
        objective=chosen["objective"],
        latent_dim=arguments.whole("latent_dim", chosen["latent_dim"]),
        mu_w=arguments.positive("mu_w", chosen["mu_w"], or_zero=True),
        sigma_w=arguments.positive("sigma_w", chosen["sigma_w"]),
        adapt=stock and given["mu_w"] is None and given["sigma_w"] is None,
        reliability_prior=(a, b),
        ties=ties,
        tie_habit=habits and ties,
        side_habit=habits and has_sides(votes),
        votes_per_annotator=tuple(counts.tolist()),
        votes_per_item=() if spec.shape else tuple(items.tolist()),
    )


def warn_of_idle_arguments(given: Chosen, spec: ROVAESpec) -> None:
    """Name each argument that was set, and has no effect on this model and data."""
    idle = {
        "without {trust='gaussian'}": ("mu_w", "sigma_w", "beta_w") * (spec.trust != "gaussian"),
        "with {objective='paper'}": ("beta_w",) * (spec.objective == "paper" and given["beta_w"] != 1),
        "without domains": ("alpha_d",) * (not spec.n_domains),
        "without features": ("latent_dim", "likelihood") * (not spec.shape),
        "without images to train on": ("augment",)
        * (not spec.images and given["augment"] not in (True, False)),
        "without features or inference='svi'": ("num_particles",)
        * (not spec.shape and spec.inference == "ep" and given["num_particles"] != 1),
        "without a backbone": ("backbone_size",) * (not given["backbone"] and given["backbone_size"] != 224),
        "without {inference='nuts'}": ("chains", "draws") * (given["inference"] != "nuts"),
        "without features, unless {inference='svi'}": (
            "batch_size",
            "learning_rate",
            "weight_decay",
            "patience",
        )
        * (not spec.shape and spec.inference == "ep"),
    }
    for reason, names in idle.items():
        for name in names:
            if given[name] is not None:
                warn(Argument(name), naming(f"has no effect {reason}."))


def schedule(
    spec: ROVAESpec, chosen: Chosen, weights: dict[str, float], continuing: bool
) -> Callable[[int], dict[str, float]]:
    """The weights of each step. Outside the paper's objective, the KL of `w` starts with a large one.

    In Eq. 6, alpha scales a vote's likelihood but not the KL that ignoring it costs. With a large
    alpha, ignoring is nearly free, so a pair that is ranked wrongly early on stops giving a gradient
    and stays wrong. The first `beta_w` makes ignoring cost `PRICE`.
    """
    if spec.trust != "gaussian":
        return lambda step: weights
    kl_of_ignoring = max(0.5 * (spec.mu_w / spec.sigma_w) ** 2, 1.0)
    first = 1.0 if continuing else max(PRICE * weights["alpha"] / kl_of_ignoring, 1.0)
    first = 1.0 if spec.objective == "paper" else arguments.positive("beta_w", chosen.get("beta_w", first))
    span = np.multiply(ANNEALING, arguments.whole("max_steps", chosen["max_steps"], least=0))
    return lambda step: weights | {"beta_w": first ** float(np.interp(step + 1, span, (1, 0)))}
