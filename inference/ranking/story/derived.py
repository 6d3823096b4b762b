"""What a sampler's draws of a story lack: all that was summed out, integrated out or computed."""

from collections import defaultdict
from functools import partial

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from unbraid.inference.ranking.parameters import Lifted
from unbraid.inference.ranking.story.joint import JointModel, skip, standardised


def derived(model: Lifted, draws: dict[str, np.ndarray], batch: dict) -> dict[str, np.ndarray]:
    """For each draw, the discrete latents, the scores if they are computed, and the features' weights.

    Args:
        model: The story, with its parameters as latents.
        draws: `(chains, draws, ...)` arrays by site.
        batch: The keywords of the story.
    """
    joint = model.story
    assert isinstance(joint, JointModel)
    h = batch["score_features"]
    if "u" in draws and joint.discrete is None and not h.shape[1]:
        return {}
    size = next(iter(draws.values())).shape[:2]
    found: dict[str, list[Tensor]] = defaultdict(list)
    for index in np.ndindex(size):
        draw = {name: torch.as_tensor(values[index], device=h.device) for name, values in draws.items()}
        with model.at(draw):
            for name, value in _of_one(joint, draw, batch).items():
                found[name].append(value)
    return {name: torch.stack(each).unflatten(0, size).cpu().numpy() for name, each in found.items()}


def _of_one(joint: JointModel, draw: dict[str, Tensor], batch: dict) -> dict[str, Tensor]:
    h = batch["score_features"]
    found = {}
    if joint.discrete is not None:
        discrete = joint.discrete.draw(partial(joint.density, batch, joint.integrate), draw)
        found = {name: value for name, value in discrete.items() if name in joint.latents}
    if "u" not in draw | found:
        with poutine.condition(data=draw | found):
            found["u"] = joint.run(batch, trust=skip).sites["u"]["value"]
    if h.shape[1]:
        found["weights"] = joint.prior.weights_given(standardised((draw | found)["u"]), h)
    return found
