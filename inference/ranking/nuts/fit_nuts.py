"""Any story's posterior, by NUTS."""

import copy

import numpy as np
import torch
from pyro import poutine
from torch import Tensor, nn

from unbraid.inference.draws import reading
from unbraid.inference.ranking.ep.fit_ep import effect_scales
from unbraid.inference.ranking.nuts import sampler
from unbraid.inference.ranking.nuts.potential import Potential
from unbraid.inference.ranking.observations import Observations
from unbraid.inference.ranking.posterior.gaussian import GaussianPosterior
from unbraid.inference.ranking.posterior.sampled import SampledPosterior
from unbraid.inference.ranking.story.outline import Outline, outline
from unbraid.models import JointModel, ROVAEModel, ScorePrior, SpreadPrior, Trust
from unbraid.models.rovae.joint import standardised
from unbraid.models.rovae.parameters import Lifted, parameter_priors

_RESOLUTION = (32, 129)  # enough for a sampler, at a sixteenth of the cost


def joint_model(
    story: ROVAEModel,
    trust: Trust | None,
    learn_spread: bool,
    encoder: bool,
    eigenvalues: np.ndarray,
    data: Observations,
) -> JointModel:
    """A copy of `story` as a joint density. It shares the decoder, which it does not need.

    Args:
        story: The user's model.
        trust: A component to use in the place of the story's.
        learn_spread: Give the scores a Gaussian prior with a learned spread.
        encoder, eigenvalues: What `ScorePrior` takes.
        data: The votes.
    """
    decoder = getattr(story, "decoder", None)
    story = copy.deepcopy(story, {id(decoder): decoder})
    if trust is not None:
        story.trust = trust
    if learn_spread:
        story.prior_u = SpreadPrior()
    prior = ScorePrior(encoder, torch.tensor(eigenvalues.tolist()), learn_spread=False)
    return JointModel(story, prior, effect_scales(data)).eval()


def fit_nuts(
    joint: JointModel,
    rough: GaussianPosterior,
    data: Observations,
    trained: np.ndarray,
    size: tuple[int, int],
    seed: int,
    progress: bool,
) -> SampledPosterior:
    """Sample the story `joint`, given the `trained` votes of `data`.

    Args:
        joint: The story.
        rough: The posterior of a stock story, which gives the features and where the chains start.
        data, trained: The votes, and which of them to use.
        size: The number of chains, and of draws in each.
        seed, progress: For the sampler.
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
    priors = parameter_priors(joint)
    model = Lifted(joint, {path: priors[path] for path in shape.parameters})
    centres = {path: joint.get_parameter(path).detach().cpu().numpy().copy() for path in model.priors}
    if data.choices and joint.integrate:
        votes = votes.distinct()[0]
    batch: dict = {"score_features": h, "collapsed": joint.integrate} | votes.tensors(device)

    trusts = [part for part in joint.modules() if isinstance(part, Trust)]
    with reading(model, device=device, seed=seed):
        try:
            for trust in trusts:
                trust.resolution = _RESOLUTION
            potential = Potential(model, batch, _start(model, shape, rough, batch))
            draws = sampler.run_chains(potential, *size, seed, progress)
        finally:
            for trust in trusts:
                del trust.resolution
        model.assign({site: rough.tensor(draws[site].mean((0, 1))) for site in model.sites.values()})
        draws |= _derived(model, draws, batch)
    return SampledPosterior(
        model=model,
        data=data,
        trained=trained,
        device=device,
        draws=draws,
        h=rough.h,
        eigenvalues=rough.eigenvalues,
        features=rough.features,
        centres=centres,
        blended=rough.memorised,
    )


def _start(model: Lifted, shape: Outline, rough: GaussianPosterior, batch: dict) -> dict[str, Tensor]:
    """The rough scores at the level and scale of the story's own prior, and their parameters."""
    joint = model.story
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
    u = shape.sites["u"]
    if not u["is_observed"]:
        runs = [poutine.trace(poutine.condition(model, start)).get_trace(**batch) for _ in range(9)]
        before = torch.cat([run.nodes["u"]["value"] for run in runs])
        low, middle, high = before[:1_000_000].quantile(before.new_tensor([0.16, 0.5, 0.84]))
        scores = rough.tensor(rough.raw.draws(np.zeros(1, int), np.random.default_rng(0))[0])
        scores = middle + (high - low) / 2 * standardised(scores)
        if u["fn"].support.check(scores).all():
            start["u"] = scores
    return start


def _derived(model: Lifted, draws: dict[str, np.ndarray], batch: dict) -> dict[str, np.ndarray]:
    """For each draw, the weights that were integrated out, and `u` where other latents determine it."""
    joint: nn.Module = model.story
    h = batch["score_features"]
    if "u" in draws and not h.shape[1]:
        return {}
    size = next(iter(draws.values())).shape[:2]
    found: dict[str, list[Tensor]] = {"u": [], "weights": []}
    for index in np.ndindex(size):
        draw = {name: torch.as_tensor(values[index], device=h.device) for name, values in draws.items()}
        with model.at(draw):
            if "u" not in draw:
                draw["u"] = (
                    poutine.trace(poutine.condition(joint, draw)).get_trace(**batch).nodes["u"]["value"]
                )
                found["u"].append(draw["u"])
            if h.shape[1]:
                t = standardised(draw["u"])
                found["weights"].append(joint.prior.weights_given(t, h))  # type: ignore[union-attr, operator]
    return {k: torch.stack(each).unflatten(0, size).cpu().numpy() for k, each in found.items() if each}
