"""Pyro's `obs_mask`, made safe for a sampler and for gradients."""

from typing import Any

import torch
from pyro import poutine
from torch.distributions import transform_to


class ProperObsMask(poutine.messenger.Messenger):
    """A handler for the two sites that Pyro makes of one with an `obs_mask`.

    The latent site has no density where the value is known, so a sampler would drift there without end.
    Those entries are never read, and so they may keep their prior. The observed site often holds NaN where
    the value is not known, which would spoil the gradient. Those entries get a value that the prior allows.
    """

    def _pyro_sample(self, msg: Any) -> None:
        mask = msg["mask"]
        if not isinstance(mask, torch.Tensor):
            return
        if msg["name"].endswith("_unobserved"):
            msg["mask"] = None
        elif msg["name"].endswith("_observed") and msg["is_observed"]:
            prior = msg["fn"]
            allowed = torch.zeros_like(msg["value"])
            if not prior.support.is_discrete:
                allowed = transform_to(prior.support)(allowed)
            known = mask.reshape(mask.shape + (1,) * prior.event_dim)
            msg["value"] = torch.where(known, msg["value"], allowed)
