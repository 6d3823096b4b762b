"""Draws from a ROVAE's posterior, gathered for ArviZ."""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from unbraid.analysis.containers import Container
from unbraid.base.export import Collector, selection
from unbraid.base.types import Selection
from unbraid.data.errors import InputError
from unbraid.inference.ranking.plan import Plan
from unbraid.inference.ranking.posterior.amortized import item_sites, prior_sites
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.gaussian_draws import GaussianDraws
from unbraid.inference.ranking.posterior.posterior import Posterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.posterior.sampled_draws import SampledDraws
from unbraid.inference.ranking.posterior.variables import Variable
from unbraid.models import ROVAEModel
from unbraid.models.rovae.vote_codes import opposite
from unbraid.rovae.encoders import Encoders
from unbraid.rovae.selection import usable
from unbraid.rovae.study import Study

_UNSTEADY = 0.4  # the variance of a vote's log likelihood at which importance sampling starts to fail


class LOOWarning(UserWarning):
    """`arviz.loo` does not hold for the exported draws."""


class About(NamedTuple):
    """What an export says beside the draws."""

    model: str
    inference: Plan
    study: Study
    held_out: np.ndarray
    covariates: list[str]
    encoders: Encoders | None


def to_arviz(
    posterior: Posterior,
    vae: ROVAEModel,
    about: About,
    draws: int,
    var_names: Sequence[str] | None,
    items: Selection,
    votes: Selection,
    seed: int,
) -> Container:
    """See `ROVAE.to_arviz`."""
    name, inference, study, held_out, covariates, *_ = about
    fitted = study.votes
    if not len(fitted):
        raise InputError("This model has no votes yet, so there is no posterior to export.")
    shown = selection("items", items, fitted.ids, len(fitted.ids))
    rows = selection("votes", votes, None, len(fitted))
    rows = rows[usable(fitted, ties=study.choices is None)[rows]]
    if not len(rows):
        raise InputError("votes selects only self-comparisons, which every model leaves out.")
    sampled = posterior.joint.latents if isinstance(posterior, SampledPosterior) else ()
    out = Collector(draws, var_names, [large for large in ("v", "z_d", "weights") if large not in sampled])
    numbers = np.arange(out.draws)
    chains = 1
    notes = {"inference": str(inference)}
    if "u" in posterior.draws:
        chains, length = posterior.draws["u"].shape[:2]
        kept = np.linspace(0, length, min(max(out.draws // chains, 1), length), endpoint=False).astype(int)
        numbers = (length * np.arange(chains)[:, None] + kept).ravel()
        out.draws = len(numbers)
    if "diverging" in posterior.draws:
        out.groups["sample_stats"] = {"diverging": posterior.flat("diverging")[numbers]}
        notes |= {"inference_method": "NUTS", "note": "Chains of the No-U-Turn sampler."}

    told = posterior.data.take(rows)
    public = study.observations(True, True, posterior.trust.n_grades).take(rows)
    turned = torch.from_numpy(told.pairs[:, 0] != public.pairs[:, 0])
    with posterior.reading(seed):
        variables = _draws_of(posterior, shown, rows, seed)
        for part in out.batches(20 * told.vote.size + 16 * min(len(shown) + told.pairs.size, told.n_items)):
            traits = _traits(posterior, vae, about, shown, len(numbers[part]), out)
            for group, variable, value, axis in (*variables(numbers[part], out.wants("vote")), *traits):
                if group.endswith("predictive") and turned.any():
                    value = torch.where(turned, opposite(value.cpu()), value.cpu())
                out.add(group, variable, part, value, axis)
    if out.wants("vote"):
        _warn_of_loo(posterior, out.groups["log_likelihood"]["vote"])

    ids = np.array(fitted.ids)
    annotators = fitted.annotators or ["all"]
    facts = {
        "winner": ids[fitted.pairs[rows, 0]],
        "loser": ids[fitted.pairs[rows, 1]],
        "held_out": held_out[rows],
    }
    if study.choices is None:
        facts |= {"left": ids[public.pairs[:, 0]], "right": ids[public.pairs[:, 1]]}
    else:
        facts["shown"] = np.where(public.vote < 0, "", ids[public.pairs])
    if fitted.annotator is not None:
        facts["voter"] = np.array(annotators)[fitted.annotator[rows]]
    for header, column in () if fitted.extra is None else fitted.extra.items():
        taken = header in (
            *facts,
            *out.offered,
            "item",
            "comparison",
            "annotator",
            "covariate",
            "place",
            "chain",
            "draw",
        )
        facts[f"{header}{'_given' * taken}".replace("/", "_")] = column.to_numpy()[rows]
    out.groups["observed_data"] = {"vote": public.vote.astype(np.int8)}
    out.groups["constant_data"] = facts
    out.dims |= {
        key: ["comparison", "place"][: np.ndim(value)]
        for key, value in (facts | {"vote": public.vote}).items()
    }
    if study.choices is not None and out.wants("vote"):  # ArviZ gives a variable the same axes in each group
        out.groups["log_likelihood"] = {"answer": out.groups["log_likelihood"]["vote"]}
        out.dims["answer"] = ["comparison"]
    coords = {"item": ids[shown], "comparison": rows, "annotator": annotators}
    return out.container(coords | ({"covariate": covariates} if covariates else {}), name, chains, notes)


def _draws_of(
    posterior: Posterior, items: np.ndarray, rows: np.ndarray, seed: int
) -> GaussianDraws | SampledDraws:
    if isinstance(posterior, SampledPosterior):
        return SampledDraws(posterior, items, rows, seed)
    assert isinstance(posterior, GaussianPosterior)
    return GaussianDraws(posterior, items, rows, seed)


def _traits(
    posterior: Posterior, vae: ROVAEModel, about: About, items: np.ndarray, count: int, out: Collector
) -> Iterator[Variable]:
    """The items' other latents, such as `v`, which the encoder gives."""
    if about.encoders is None:
        return
    sampled = posterior.joint.latents if isinstance(posterior, SampledPosterior) else ()
    encoded = posterior.tensor(about.encoders.encoded[items])
    for name, site in item_sites(about.encoders.guide, encoded).items():
        if name == "u" or name in sampled or not out.wants(name):
            continue
        value = site["fn"].sample((count,))
        yield "posterior", name, value, "item"
        if name != "z_d" and not sampled:  # the prior of z_d depends on each item's domain
            yield (
                "prior",
                name,
                prior_sites(vae, posterior, items)[name]["fn"].expand(value.shape[:2]).sample(),
                "item",
            )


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
