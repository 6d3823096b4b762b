"""Draws from a fitted DIVA, gathered for ArviZ."""

from collections.abc import Callable, Mapping, Sequence

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from unbraid.base.export import Collector


def collect(
    out: Collector,
    posteriors: Sequence[Mapping[str, TorchDistribution]],
    classifier_y: Callable[[Tensor], TorchDistribution],
    n_rows: int,
) -> None:
    """Add draws of the latents, of q(y | z_y) and of `y`, from the `posteriors` of each chunk of rows."""
    for part in out.batches(100 * n_rows):
        size = torch.Size([part.stop - part.start])
        names = [name for name in posteriors[0] if out.wants(name) or name == "z_y"]
        z = {name: torch.cat([q[name].sample(size) for q in posteriors], 1) for name in names}
        q_y = classifier_y(z["z_y"])
        for name, value in (z | {"p_y": q_y.probs, "y": q_y.sample()}).items():
            out.add("posterior", name, part, value, "item")
    out.dims |= {"p_y": ["item", "class"], "label": ["item"], "domain": ["item"]}
