"""Any story's posterior, by NUTS."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.draws import reading
from unbraid.inference.ranking.nuts import sampler
from unbraid.inference.ranking.nuts.potential import FAILED_FACTORISATION, Potential
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.parameters import Lifted
from unbraid.inference.ranking.plan import Engine
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.posterior import Arrays
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.story.joint import JointModel, skip, standardised
from unbraid.inference.ranking.story.outline import Outline, outline

_PRIOR_RUNS = 9  # of the story, which show the level and scale of its scores


def fit_nuts(
    joint: JointModel, rough: GaussianPosterior, data: Observations, trained: np.ndarray, engine: Engine
) -> SampledPosterior:
    """Sample the story `joint`, given the `trained` votes of `data`.

    Args:
        joint: The story.
        rough: The posterior of a stock story, which gives the features and where the chains start.
        data, trained: The votes, and which of them to use.
        engine: How many chains to run, and for how long.
    """
    device = rough.device
    if rough.memorised:  # these features have seen the votes, and so cannot show their own error
        joint.prior.load_state_dict(rough.model.get_submodule("prior").state_dict())
        joint.prior.requires_grad_(False)
    width = dict(rough.trust.named_parameters()).get("order.raw_tie_width")
    if width is not None and not width.requires_grad:  # ties come by habit alone
        joint.trust.order.never_tie()  # type: ignore[union-attr, operator]
    votes = data.take(trained)
    h = rough.tensor(rough.h)
    shape = outline(joint, votes, h)
    model = Lifted(joint, shape.parameters)
    if data.choices and joint.integrate:
        votes = votes.distinct()[0]
    batch: dict = {"score_features": h} | votes.tensors(device)

    with reading(model, device=device, seed=engine.seed):
        potential = Potential(model, batch | {"collapsed": True}, _start(model, shape, rough, batch))
        draws = sampler.run_chains(potential, engine.chains, engine.draws, engine.seed, engine.progress)
        model.assign({site: rough.tensor(draws[site].mean((0, 1))) for site in model.sites.values()})
        draws |= _derived(model, joint, draws, batch)
    return SampledPosterior(
        model=model,
        data=data,
        trained=trained,
        device=device,
        draws=draws,
        h=rough.h,
        eigenvalues=rough.eigenvalues,
        features=rough.features,
        centres=shape.parameters,
        blended=rough.memorised,
    )


def _start(model: Lifted, shape: Outline, rough: GaussianPosterior, batch: dict) -> dict[str, Tensor]:
    """The rough scores at the level and scale of the story's own prior, and their parameters."""
    joint = shape.joint
    start = {site: joint.get_parameter(path).detach().clone() for path, site in model.sites.items()}
    learned = dict(rough.model.named_parameters())
    for path, site in model.sites.items():
        known = learned.get(path.removeprefix("story.").replace("prior_u.", "prior."))
        if known is not None and known.shape == start[site].shape:
            start[site] = known.detach().clone()
    if "reliability" in rough.draws and "reliability" in shape.sites:
        reliability = rough.tensor(rough.flat("reliability").mean(0))
        site = shape.sites["reliability"]
        if reliability.shape == site["value"].shape and site["fn"].support.check(reliability).all():
            start["reliability"] = reliability
    told = poutine.trace(poutine.condition(model, start))
    runs = []
    for _ in range(_PRIOR_RUNS):
        with suppress(*FAILED_FACTORISATION):
            runs.append(told.get_trace(**batch).nodes)
    if not runs:
        return start
    scores = rough.tensor(rough.raw.draws(np.zeros(1, int), np.random.default_rng(0))[0])
    return start | _near_scores(standardised(scores), runs, joint)


def _near_scores(wanted: Tensor, runs: list, joint: JointModel) -> dict[str, Tensor]:
    """Latents that give about the standardised scores `wanted`, as `runs` of the story's prior show."""
    u = torch.stack([run["u"]["value"] for run in runs])
    low, middle, high = u.flatten()[:1_000_000].quantile(u.new_tensor([0.16, 0.5, 0.84]))
    scores = middle + (high - low) / 2 * wanted
    if "u" in joint.latents:
        return {"u": scores}
    # The scores are computed, so each item takes its latents from the run in which its score came closest.
    closest = (u - scores).abs().argmin(0)
    items = torch.arange(len(scores), device=scores.device)
    of_items = [name for name in joint.latents if joint.levels[name] == "item"]
    return {name: torch.stack([run[name]["value"] for run in runs])[closest, items] for name in of_items}


def _derived(model: Lifted, joint: JointModel, draws: Arrays, batch: dict) -> Arrays:
    """What the chains lack: the discrete latents, the scores if they are computed, and features' weights."""
    h = batch["score_features"]
    if "u" in draws and joint.discrete is None and not h.shape[1]:
        return {}
    size = draws["diverging"].shape
    found: dict[str, list[Tensor]] = defaultdict(list)
    for index in np.ndindex(size):
        draw = {name: torch.as_tensor(values[index], device=h.device) for name, values in draws.items()}
        with model.at(draw):
            if joint.discrete is not None:
                discrete = joint.discrete.draw(partial(joint.density, batch, joint.integrate), draw)
                draw |= {name: value for name, value in discrete.items() if name in joint.latents}
            if "u" not in draw:
                with poutine.condition(data=draw):
                    draw["u"] = joint.run(batch, trust=skip).sites["u"]["value"]
            if h.shape[1]:
                draw["weights"] = joint.prior.weights_given(standardised(draw["u"]), h)
        for name, value in draw.items():
            if name not in draws:
                found[name].append(value)
    return {name: torch.stack(each).unflatten(0, size).cpu().numpy() for name, each in found.items()}
