"""Chains of Pyro's No-U-Turn sampler, with the model's parameters held as they are."""

from collections.abc import Sequence

import numpy as np
import pyro
import torch
from pyro.infer import MCMC, NUTS
from pyro.infer.autoguide import init_to_value
from torch import Tensor, nn

from unbraid.inference.draws import reading
from unbraid.inference.types import Batch


def run_chains(
    model: nn.Module,
    batch: Batch,
    starts: Sequence[dict[str, Tensor]],
    draws: int,
    device: torch.device,
    seed: int,
    progress: bool = False,
) -> dict[str, np.ndarray]:
    """One chain from each of `starts`: `(chains, draws, ...)` arrays by site, and the marks "diverging"."""
    chains = []
    with reading(model, device=device, seed=seed), torch.enable_grad(), pyro.validation_enabled(False):
        for start in starts:
            kernel = NUTS(
                model, max_plate_nesting=1, max_tree_depth=8, init_strategy=init_to_value(values=start)
            )
            sampler = MCMC(kernel, draws, warmup_steps=max(draws // 2, 1), disable_progbar=not progress)
            sampler.run(**batch)
            diverged = sampler.diagnostics()["divergences"]["chain 0"]
            found = {name: value.detach().cpu().numpy() for name, value in sampler.get_samples().items()}
            chains.append(found | {"diverging": np.isin(np.arange(draws), diverged)})
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
