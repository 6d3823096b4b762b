"""From a ROVAE's arguments and its votes to the spec of a fit, its engine, and the weights of each step."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from unbraid.base import arguments
from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.inference.ranking.observations import Observations
from unbraid.rovae.selection import has_sides, usable
from unbraid.rovae.spec import RELIABILITY_PRIOR, TRUST, ROVAESpec
from unbraid.rovae.study import Study
from unbraid.saving.storage import Json

#: An estimator's arguments by name, as the user gave them or with defaults filled in.
Chosen = Mapping[str, Json]

_ENGINES = {
    "ep": "expectation propagation",
    "nuts": "the No-U-Turn sampler",
    "advi": "a mean-field Gaussian, whose intervals are too narrow",
    "none": "the prior",
    "svi": "the guide that SVI trained, whose intervals are too narrow",
}

PRICE = 1.5  # of ignoring a vote, in nats of its likelihood
ANNEALING = (0.8, 0.97)  # the part of training over which the price falls to that of Eq. 6


def uses_ties(trust: str) -> bool:
    """Whether the trust component of this name has a likelihood for ties."""
    return TRUST[trust](ROVAESpec(ties=True, votes_per_annotator=(1,)))[0].ties


def with_ties(given: Chosen, study: Study) -> bool:
    """Whether the posterior can use the ties among these votes."""
    own = given["parts"].get("trust") if isinstance(given["parts"], Mapping) else None
    stock = uses_ties(arguments.one_of("trust", given["trust"], TRUST))
    graded = own is None and study.votes.grade is not None and study.votes.grade.max() > 1
    return study.choices is None and (stock or graded or getattr(own, "ties", False))


@dataclass(frozen=True)
class Inference:
    """Which engine gave a fit's posterior, and why.

    Attributes:
        engine: "ep", "nuts", "advi" or "svi", or "none" without votes.
        reason: The end of a sentence that begins with "because".
    """

    engine: str
    reason: str

    def __str__(self) -> str:
        return f"{self.engine}: {_ENGINES[self.engine]}, because {self.reason}."


STOCK = Inference("ep", "it fits this story and is the fastest")


def reason_for_svi(given: Chosen, featureless: bool) -> str:
    """Why the guide of Eq. 6 is to be the posterior, or "" if the scores get one of their own."""
    asked = arguments.one_of("inference", given["inference"], ("auto", "ep", "svi", "nuts"))
    if arguments.one_of("objective", given["objective"], ("default", "paper")) == "paper":
        if asked in ("ep", "nuts"):
            raise InputError(naming("{objective='paper'} is trained by SVI alone. Leave {inference} out."))
        return "that is the posterior of the paper's objective"
    if asked == "svi":
        return "inference='svi' asks for it"
    own = [name for name in ("alpha", "beta", "beta_w", "elbo") if given[name] is not None]
    own += ["guide"] * (given["guide"] is not None and given["model"] is None)
    if featureless and own and asked == "ep":
        raise InputError(naming("{inference='ep'} cannot use"), f"{own[0]}. Leave one out.")
    if featureless and own and asked == "auto":
        return f"without features only SVI uses {own[0]}"
    return "max_steps=0 asks for an untrained model" if given["max_steps"] == 0 and asked == "auto" else ""


def choose_engine(asked: str, beyond_ep: str, featureless: bool) -> Inference:
    """The engine for the scores' own posterior. `beyond_ep` is any reason why EP cannot fit the story."""
    if not beyond_ep:
        return Inference("nuts", "inference='nuts' asks for it") if asked == "nuts" else STOCK
    if asked == "ep":
        cannot = naming("{inference='ep'} cannot fit this model:"), f"{beyond_ep}."
        if featureless and "has the latent" not in beyond_ep:
            raise InputError(*cannot, naming("Leave {inference} out."))
        warn(*cannot, "NUTS runs in its place.")
    return Inference("nuts", beyond_ep)


def refuse_what_svi_lacks(study: Study, covariates: bool) -> None:
    """Eq. 6 knows plain votes on pairs alone."""
    votes = study.votes
    needs = {"choices among several": study.choices, "covariates": covariates or None, "grades": votes.grade}
    needs |= {"fractional weights": votes.weight, "probabilities": votes.probability}
    for name, given in needs.items():
        if given is not None:
            raise InputError(f"SVI cannot use {name}.", naming("Leave {inference} and {objective} out."))


def complete(
    spec: ROVAESpec,
    given: Chosen,
    chosen: Chosen,
    study: Study,
    training: Observations,
    own_parts: Collection[str],
) -> ROVAESpec:
    """`spec`, which has the form of `x` and the inference, with the rest of its fields.

    `training` has the votes that the networks train on.
    """
    votes = study.votes
    prior = chosen.get("reliability_prior", RELIABILITY_PRIOR)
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
    who = np.zeros(len(training), int) if training.annotator is None else training.annotator
    counts = np.bincount(who, minlength=len(votes.annotators or "1"))
    items = np.bincount(training.pairs.ravel(), minlength=len(votes.item_ids))
    own_trust = "trust" in own_parts
    if own_trust and study.choices is not None:
        raise InputError(
            "A trust component of your own takes pairs, and no choices among several. Leave it out."
        )
    n_grades = 1 if own_trust or votes.grade is None else max(int(votes.grade.max()), 1)
    if own_trust and votes.grade is not None:
        warn("A trust component of your own is told who won, and not by what grade.")
    ties = bool(votes.tie[usable(votes, with_ties(given, study))].any())

    stock = spec.inference == "ep" and not {"trust", "trust.order", "trust.prior_w"} & set(own_parts)
    habits = stock and chosen["trust"] == "mixture" and len(counts) > 1  # a lone habit looks like the scores
    own_prior = given["reliability_prior"] is not None or "trust.prior_reliability" in own_parts
    return replace(
        spec,
        trust=chosen["trust"],
        objective=chosen["objective"],
        latent_dim=arguments.whole("latent_dim", chosen["latent_dim"]),
        mu_w=arguments.positive("mu_w", chosen["mu_w"], or_zero=True),
        sigma_w=arguments.positive("sigma_w", chosen["sigma_w"]),
        adapt=stock and given["mu_w"] is None and given["sigma_w"] is None,
        reliability_prior=(a, b),
        crowd=spec.inference == "ep" and len(counts) > 1 and not (own_prior or own_trust),
        n_grades=n_grades,
        choices="" if study.choices is None else study.choices.kind,
        ties=ties,
        tie_habit=habits and ties,
        side_habit=habits and has_sides(votes),
        votes_per_annotator=tuple(counts.tolist()),
        votes_per_item=() if spec.shape else tuple(items.tolist()),
    )


def warn_of_idle_arguments(given: Chosen, spec: ROVAESpec, engine: str) -> None:
    """Name each argument that was set, and has no effect on this model and data."""
    idle = {
        "without {trust='gaussian'}": ("mu_w", "sigma_w", "beta_w") * (spec.trust != "gaussian"),
        "with {objective='paper'}": ("beta_w",) * (spec.objective == "paper" and given["beta_w"] != 1),
        "without domains": ("alpha_d",) * (not spec.n_domains),
        "without features": ("latent_dim",) * (not spec.shape and given["model"] is None)
        + ("likelihood",) * (not spec.shape),
        "without images to train on": ("augment",)
        * (not spec.images and given["augment"] not in (True, False)),
        "without features or inference='svi'": ("num_particles",)
        * (not spec.shape and spec.inference == "ep" and given["num_particles"] != 1),
        "without a backbone": ("backbone_size",) * (not given["backbone"] and given["backbone_size"] != 224),
        "without {inference='nuts'}": ("chains", "draws") * (engine != "nuts"),
        "without features, unless {inference='svi'}": (
            "batch_size",
            "learning_rate",
            "weight_decay",
            "patience",
            "guide",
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
