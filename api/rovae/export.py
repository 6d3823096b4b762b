"""Draws from a ROVAE's posterior, gathered for ArviZ."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from unbraid.analysis.containers import Container
from unbraid.base.export import Collector, selection
from unbraid.base.types import Selection
from unbraid.data.errors import InputError
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.amortized import item_sites, prior_sites
from unbraid.inference.ranking.posterior.draws import Draws, Variable, draws_for
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.models import ROVAEModel
from unbraid.models.rovae.vote_codes import opposite
from unbraid.rovae.encoders import Encoders
from unbraid.rovae.study import Study

_AXES = ("item", "comparison", "annotator", "covariate", "place", "chain", "draw")
_MANY_VOTES = 50_000
_UNSTEADY = 0.4  # the variance of a vote's log likelihood at which importance sampling starts to fail


class LOOWarning(UserWarning):
    """`arviz.loo` does not hold for the exported draws."""


class Request(NamedTuple):
    """The arguments of `ROVAE.to_arviz`, and the `model` and `inference` that the export is labelled with."""

    draws: int
    var_names: Sequence[str] | None
    items: Selection
    votes: Selection
    seed: int
    model: str
    inference: str


def to_arviz(
    posterior: Posterior, study: Study, vae: ROVAEModel, encoders: Encoders | None, asked: Request
) -> Container:
    """See `ROVAE.to_arviz`."""
    fitted = study.votes
    shown = selection("items", asked.items, fitted.ids, len(fitted.ids))
    rows = selection("votes", asked.votes, None, len(fitted))
    rows = rows[study.usable(ties=study.choices is None)[rows]]
    if not len(rows):
        raise InputError("votes selects only self-comparisons, which every model leaves out.")
    sampled = posterior.joint.latents if isinstance(posterior, SampledPosterior) else ()
    out = Collector(
        asked.draws, asked.var_names, [large for large in ("v", "z_d", "weights") if large not in sampled]
    )
    numbers = np.arange(out.draws)
    chains = 1
    notes = {"inference": asked.inference}
    if isinstance(posterior, SampledPosterior):
        chains, length = posterior.draws["u"].shape[:2]
        kept = np.linspace(0, length, min(max(out.draws // chains, 1), length), endpoint=False).astype(int)
        numbers = (length * np.arange(chains)[:, None] + kept).ravel()
        out.draws = len(numbers)
        out.groups["sample_stats"] = {"diverging": posterior.flat("diverging")[numbers]}
        notes |= {"inference_method": "NUTS", "note": "Chains of the No-U-Turn sampler."}

    told = posterior.data.take(rows)
    public = study.observations(True, True, posterior.trust.n_grades).take(rows)
    turned = torch.from_numpy(told.pairs[:, 0] != public.pairs[:, 0])
    with posterior.reading(asked.seed):
        if len(rows) > _MANY_VOTES:  # their latents take long to prepare, so one vote shows the size first
            one = _variables(draws_for(posterior, shown, rows[:1], asked.seed), numbers[:1], out)
            sizes = [(value.numel(), axis) for _, name, value, axis in one if out.wants(name)]
            out.check_size(sum(size * len(rows) if axis == "comparison" else size for size, axis in sizes))
        source = draws_for(posterior, shown, rows, asked.seed)
        for part in out.batches(20 * told.vote.size + 16 * min(len(shown) + told.pairs.size, told.n_items)):
            traits = _traits(posterior, vae, encoders, shown, len(numbers[part]), out)
            for group, variable, value, axis in (*_variables(source, numbers[part], out), *traits):
                if group.endswith("predictive") and turned.any():
                    value = torch.where(turned, opposite(value.cpu()), value.cpu())
                out.add(group, variable, part, value, axis)
    if out.wants("vote"):
        _warn_of_loo(posterior, out.groups["log_likelihood"]["vote"])

    facts = _facts(study, rows, public, out.offered)
    out.groups["observed_data"] = {"vote": public.vote.astype(np.int8)}
    out.groups["constant_data"] = facts
    for name, values in (facts | {"vote": public.vote}).items():
        out.dims[name] = ["comparison", "place"][: values.ndim]
    if study.choices is not None and out.wants("vote"):  # ArviZ gives a variable the same axes in each group
        out.groups["log_likelihood"] = {"answer": out.groups["log_likelihood"]["vote"]}
        out.dims["answer"] = ["comparison"]
    coords: dict[str, object] = {
        "item": np.array(fitted.ids)[shown],
        "comparison": rows,
        "annotator": fitted.annotators or ["all"],
    }
    if study.covariates:
        coords["covariate"] = study.covariates
    return out.container(coords, asked.model, chains, notes)


def prior_to_arviz(prior: SampledPosterior, study: Study, asked: Request) -> Container:
    """The same before any vote is cast: the story's prior, and the votes that it expects on its pairs."""
    ids = np.array(study.votes.ids)
    shown = selection("items", asked.items, study.votes.ids, len(ids))
    rows = selection("votes", asked.votes, None, len(prior.data))
    out = Collector(asked.draws, asked.var_names)
    with prior.reading(asked.seed):
        source = draws_for(prior, shown, rows, asked.seed)
        for part in out.batches(20 * len(ids)):
            for group, name, value, axis in source.before_votes(part.stop - part.start, out.wants("vote")):
                out.add(group, name, part, value, axis)
    left, right = ids[prior.data.pairs[rows].T]
    out.groups["constant_data"] = {"left": left, "right": right}
    out.dims |= {"left": ["comparison"], "right": ["comparison"]}
    coords: dict[str, object] = {"item": ids[shown], "comparison": rows, "annotator": ["all"]}
    notes = {"inference": asked.inference, "inference_method": "none", "note": "Draws from the prior."}
    return out.container(coords, asked.model, notes=notes)


def _variables(source: Draws, numbers: np.ndarray, out: Collector) -> Iterator[Variable]:
    yield from source.after_votes(numbers, out.wants("vote"))
    yield from source.before_votes(len(numbers), out.wants("vote"))


def _facts(
    study: Study, rows: np.ndarray, public: Observations, variables: Collection[str]
) -> dict[str, np.ndarray]:
    """What is known of the votes `rows`. A user's column gets another name if its own is taken."""
    votes = study.votes
    ids = np.array(votes.ids)
    winner, loser = ids[votes.pairs[rows].T]
    facts = {"winner": winner, "loser": loser, "held_out": study.held_out[rows]}
    if study.choices is None:
        facts["left"], facts["right"] = ids[public.pairs.T]
    else:
        facts["shown"] = np.where(public.vote < 0, "", ids[public.pairs])
    if votes.annotator is not None:
        facts["voter"] = np.array(votes.annotators)[votes.annotator[rows]]
    if votes.extra is not None:
        for header, column in votes.extra.items():
            name = f"{header}_given" if header in (*facts, *variables, *_AXES) else str(header)
            facts[name.replace("/", "_")] = column.to_numpy()[rows]
    return facts


def _traits(
    posterior: Posterior,
    vae: ROVAEModel,
    encoders: Encoders | None,
    items: np.ndarray,
    count: int,
    out: Collector,
) -> Iterator[Variable]:
    """The items' other latents, such as `v`, which the encoder gives."""
    if encoders is None:
        return
    sampled = posterior.joint.latents if isinstance(posterior, SampledPosterior) else ()
    encoded = posterior.tensor(encoders.encoded[items])
    for name, site in item_sites(encoders.guide, encoded).items():
        if name == "u" or name in sampled or not out.wants(name):
            continue
        value = site["fn"].sample((count,))
        yield "posterior", name, value, "item"
        if name != "z_d" and not sampled:  # the prior of z_d depends on each item's domain
            prior = prior_sites(vae, posterior, items)[name]["fn"]
            yield "prior", name, prior.expand(value.shape[:2]).sample(), "item"


def _warn_of_loo(posterior: Posterior, log_likelihood: np.ndarray) -> None:
    if posterior.memorised:
        cause = "the encoder has learned the votes"
    elif np.mean(log_likelihood.var(0) > _UNSTEADY) > 0.05:
        cause = "single votes move their items' scores too far"
    else:
        return
    warnings.warn(
        f"arviz.loo and arviz.compare do not hold for these draws, because {cause}. Use log_likelihood(), or "
        "unbraid.cross_validate_votes.",
        LOOWarning,
        stacklevel=4,
    )
