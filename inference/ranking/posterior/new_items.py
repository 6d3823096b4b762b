"""Latents for new items, from a story that was fitted by SVI and may read columns or shared latents."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.inference.draws import steered
from unbraid.inference.ranking.posterior.amortized import GuidePosterior
from unbraid.inference.types import Site


def prior_latents(
    model: nn.Module, posterior: GuidePosterior, names: Collection[str], u: Tensor, d: Tensor
) -> dict[str, Tensor]:
    """Run the story's `forward` on new items, each with the columns of a random fitted one.

    Args:
        model, posterior: The story, and the posterior from which its shared latents take one draw.
        names: The latents that the decoder sees.
        u, d: The new items' scores and domains.

    Returns:
        Those latents by name.
    """
    data = posterior.data
    columns = {name: posterior.tensor(column) for name, column in data.per_item.items() if name != "d"}
    if columns:
        donors = torch.randint(data.n_items, d.shape, device=d.device)
        columns = {name: column[donors] for name, column in columns.items()}
    if "d" in data.per_item:
        columns["d"] = d
    one_vote = {name: posterior.tensor(column[:1]) for name, column in data.per_vote.items()}
    one_vote["pairs"] = posterior.tensor(np.zeros((1, 2), int))
    shared = {name: posterior.tensor(draws[0, :1])[0] for name, draws in posterior.draws.items()}
    supplied = getattr(posterior.encoder, "supplied", None)
    returned = {name: name for name in names} | (supplied.returned if supplied else {})

    def run(n: int, until: str) -> dict[str, Site]:
        batch = {"x": None, "share": u.new_ones(n)} | one_vote | {k: v[:n] for k, v in columns.items()}
        known = shared | {"u": u[:n]}
        return steered(lambda: model(**batch), lambda site: known.get(site["name"]), until)

    with torch.random.fork_rng([u.device] if u.is_cuda else []):
        last = [name for name in run(1, "x") if name in returned][-1]
    sites = run(len(u), last)  # which ends before the decoder
    return {returned[name]: site["value"] for name, site in sites.items() if name in returned}
