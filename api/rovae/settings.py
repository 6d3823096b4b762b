"""From a ROVAE's arguments and its votes to the spec of a fit, and the settings of its stages."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
from pyro.infer import TraceEnum_ELBO, TraceTMC_ELBO

from unbraid.base import arguments
from unbraid.data.errors import Argument, InputError, naming, warn
from unbraid.inference.ranking.loyalty import loyal_annotators
from unbraid.inference.ranking.plan import Engine, Plan, plan
from unbraid.rovae.spec import RELIABILITY_PRIOR, TRUST, ROVAESpec
from unbraid.rovae.study import Study
from unbraid.saving.storage import Json

#: An estimator's arguments by name, as the user gave them or with defaults filled in.
Chosen = Mapping[str, Json]

PRICE = 1.5  # of ignoring a vote, in nats of its likelihood
ANNEALING = (0.8, 0.97)  # the part of training over which the price falls to that of Eq. 6


def _parts(given: Chosen) -> Mapping:
    return given["parts"] if isinstance(given["parts"], Mapping) else {}


def trust_name(given: Chosen, featureless: bool) -> str:
    """The argument `trust`. None is "crowd", unless other arguments suit the paper's `w` alone."""
    if given["trust"] is not None:
        return arguments.one_of("trust", given["trust"], TRUST)
    own_part = not {"trust", "trust.prior_w", "trust_posterior"}.isdisjoint(_parts(given))
    if own_part or given["objective"] == "paper" or (given["mu_w"], given["sigma_w"]) != (None, None):
        return "gaussian"
    runs_svi = not featureless or given["inference"] == "svi"
    sums_out_spike = isinstance(given["elbo"], TraceEnum_ELBO | TraceTMC_ELBO | None)
    if runs_svi and (given["beta_w"] is not None or not sums_out_spike):
        return "gaussian"
    return "crowd"


def uses_ties(trust: str) -> bool:
    """Whether the trust component of this name has a likelihood for ties."""
    return TRUST[trust](ROVAESpec(ties=True, votes_per_annotator=(1,)))[0].ties


def with_ties(given: Chosen, study: Study, featureless: bool) -> bool:
    """Whether the posterior can use the ties among these votes."""
    own = _parts(given).get("trust")
    stock = uses_ties(trust_name(given, featureless))
    graded = own is None and study.votes.grade is not None and study.votes.grade.max() > 1
    return study.choices is None and (stock or graded or getattr(own, "ties", False))


def plan_for(given: Chosen, beyond_ep: str = "") -> Plan:
    """The engine that these arguments ask for. `beyond_ep` is any reason why EP cannot fit the story."""
    asked = arguments.one_of("inference", given["inference"], ("auto", "ep", "svi", "nuts"))
    objective = arguments.one_of("objective", given["objective"], ("default", "paper"))
    return plan(asked, paper=objective == "paper", untrained=given["max_steps"] == 0, beyond_ep=beyond_ep)


def engine_for(name: str, chosen: Chosen, spec: ROVAESpec, seed: int) -> Engine:
    """The engine `name` with its settings. Chains that the user asked for are more and longer."""
    engine = Engine(name, seed=seed, progress=chosen["progress"])
    if chosen["inference"] == "nuts":
        engine = replace(engine, chains=4, draws=400)
    if not spec.shape:  # there is no SVI for max_steps to count
        engine = replace(engine, most_rounds=arguments.whole("max_steps", chosen["max_steps"], least=0))
    return replace(
        engine,
        chains=arguments.whole("chains", chosen.get("chains", engine.chains)),
        draws=arguments.whole("draws", chosen.get("draws", engine.draws), least=4),
    )


def loss_weights(chosen: Chosen, spec: ROVAESpec) -> dict[str, float]:
    """The weights of Eq. 6, and with domains that of their classifier."""
    if not spec.trains_guide:
        return {"alpha": 1.0, "beta": 1.0}
    weights = {name: arguments.positive(name, chosen[name]) for name in ("alpha", "beta")}
    if spec.trust == "crowd":  # the spike ignores votes, so the slab pays its full price
        weights["beta_w"] = weights["alpha"]
    if spec.n_domains:
        weights["alpha_d"] = arguments.positive("alpha_d", chosen["alpha_d"], or_zero=True)
    return weights


def spec_for(
    spec: ROVAESpec, study: Study, given: Chosen, chosen: Chosen, own_parts: Collection[str]
) -> ROVAESpec:
    """`spec`, which has the form of `x` alone, with what the votes and the arguments decide."""
    votes = study.votes
    by_svi = plan_for(given).engine == "svi" and len(votes) > 0
    trust = trust_name(given, not spec.shape)
    own_trust = "trust" in own_parts
    if own_trust and study.choices is not None:
        raise InputError(
            "A trust component of your own takes pairs, and no choices among several. Leave it out."
        )
    if own_trust and votes.grade is not None:
        warn("A trust component of your own is told who won, and not by what grade.")

    plain = study.plain
    pairs = plain.as_pairs()
    who = np.zeros(len(pairs), int) if pairs.annotator is None else pairs.annotator
    per_annotator = np.bincount(who, minlength=len(votes.annotators or ["all"]))
    per_item = np.bincount(pairs.pairs.ravel(), minlength=len(votes.ids))
    several = len(per_annotator) > 1
    ties = bool(votes.tie[study.trained | study.held_out].any())
    sides = study.has_sides and not _items_keep_their_sides(study)

    stock = not by_svi and {"trust", "trust.order", "trust.prior_w"}.isdisjoint(own_parts)
    default = trust == "crowd" and not own_trust and study.choices is None
    habits = default or (stock and trust == "mixture" and several)
    own_prior = given["reliability_prior"] is not None or "trust.prior_reliability" in own_parts
    return replace(
        spec,
        trust=trust,
        objective=chosen["objective"],
        by_svi=by_svi,
        latent_dim=arguments.whole("latent_dim", chosen["latent_dim"]),
        n_domains=len(study.domains),
        mu_w=arguments.positive("mu_w", chosen["mu_w"], or_zero=True),
        sigma_w=arguments.positive("sigma_w", chosen["sigma_w"]),
        adapt=stock and given["mu_w"] is None and given["sigma_w"] is None,
        reliability_prior=_reliability_prior(chosen.get("reliability_prior", RELIABILITY_PRIOR), trust),
        crowd=not by_svi and several and not (own_prior or own_trust),
        sided=bool(study.covariates),
        n_grades=1 if own_trust or votes.grade is None else max(int(votes.grade.max()), 1),
        choices="" if study.choices is None else study.choices.kind,
        partial=study.partial,
        loyal=loyal_annotators(plain),
        ties=ties,
        tie_habit=habits and ties,
        side_habit=habits and sides,
        side_advantage=default and sides and not _covariate_is_side(study),
        votes_per_annotator=tuple(per_annotator.tolist()),
        votes_per_item=() if spec.shape else tuple(per_item.tolist()),
    )


def _reliability_prior(prior: Json, trust: str) -> tuple[float, float]:
    argument = Argument("reliability_prior", prior)
    if np.shape(prior) != (2,):
        raise InputError(argument, "cannot be used. Give (a, b) of a Beta prior, such as (4, 1).")
    a, b = (arguments.positive("reliability_prior", count) for count in prior)
    if trust in ("crowd", "mixture") and a <= b:
        raise InputError(
            argument,
            "does not expect more right votes than wrong ones, so the direction of the score would be "
            "arbitrary. Give (a, b) with a above b.",
        )
    return a, b


def _items_keep_their_sides(study: Study) -> bool:
    """Whether each item stays on one side, as a baseline and its rivals do. Then a side is its items.

    Items that meet only one opponent each keep their sides by chance.
    """
    left, right = study.pairs(sides=True).pairs.T
    if np.isin(left, right).any():
        return False
    n_pairs = len(np.unique(left * len(study.votes.ids) + right))
    return len(np.union1d(left, right)) <= 1.5 * n_pairs + 0.5


def _covariate_is_side(study: Study) -> bool:
    """Whether a covariate, such as playing at home, mostly stands for the left side itself."""
    values = study.per_vote.get("vote_covariates")
    return values is not None and bool((np.abs(values.mean(0)) > values.std(0)).any())


def warn_of_unused_arguments(given: Chosen, spec: ROVAESpec, engine: str) -> None:
    """Name each argument that was set, and has no effect on this model and data."""
    unused: dict[str, str] = {}

    def note(reason: str, *names: str) -> None:
        unused.update({name: reason for name in names if given[name] is not None})

    if not spec.trains_guide:
        reason = "without features, unless {inference='svi'}"
        note(reason, "alpha", "beta", "beta_w", "elbo", "guide")
        note(reason, "batch_size", "learning_rate", "weight_decay", "patience")
        if given["num_particles"] != 1:
            note(reason, "num_particles")
    if spec.trust != "gaussian":
        note("without {trust='gaussian'}", "mu_w", "sigma_w", "beta_w")
    if spec.objective == "paper" and given["beta_w"] != 1:
        note("with {objective='paper'}", "beta_w")
    if not spec.n_domains:
        note("without domains", "alpha_d")
    if not spec.shape:
        note("without features", "likelihood")
    if not spec.shape and given["model"] is None:
        note("without features", "latent_dim")
    if not spec.images and given["augment"] not in (True, False):
        note("without images to train on", "augment")
    if not given["backbone"] and given["backbone_size"] != 224:
        note("without a backbone", "backbone_size")
    if engine != "nuts":
        note("without {inference='nuts'}", "chains", "draws")
    for name, reason in unused.items():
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
    first = 1.0
    if not continuing:
        first = max(PRICE * weights["alpha"] / kl_of_ignoring, 1.0)
    first = arguments.positive("beta_w", chosen.get("beta_w", first))
    if spec.objective == "paper":
        first = 1.0
    span = np.multiply(ANNEALING, arguments.whole("max_steps", chosen["max_steps"], least=0))
    return lambda step: weights | {"beta_w": first ** float(np.interp(step + 1, span, (1, 0)))}
