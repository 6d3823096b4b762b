"""DIVA's posterior for ArviZ: draws from the guide, and what the story computes from them."""

import numpy as np
import torch
from torch import Tensor

from unbraid.base.export import Collector, dim_of
from unbraid.data.batches import to_device
from unbraid.data.preprocessing import Rows
from unbraid.diva.posterior import nth
from unbraid.diva.story import Story
from unbraid.diva.tracing import Values, is_computed, values_of
from unbraid.inference.draws import stacked


def export(
    story: Story, out: Collector, rows: Rows, columns: dict[str, np.ndarray], shown: np.ndarray
) -> None:
    """Add draws of all variables to `out`, for the `rows` at `shown`. `columns` has what is known of them."""
    device = story.stand_ins.device
    shared = story.posterior.draw_shared(out.draws)
    computed = [name for name, site in story.model.example.items() if is_computed(site) and out.wants(name)]
    dims = {name: dim_of(site) for name, site in story.posterior.shared.items()}
    dims |= _same_for_all_rows(story, computed)
    size = min(max(2**24 // (out.draws * (100 + story.stand_ins.sizes["y"])), 1), 256)
    for start in range(0, len(shown), size):
        part = slice(start, start + size)
        x = to_device(rows[shown[part]], device)
        known = {name: to_device(column[shown[part]], device) for name, column in columns.items()}
        variables = {**shared, **story.posterior.draw(out.draws, x, known, shared)[0]}
        if computed:
            variables |= _compute(story, computed, x, known, variables, out.draws)
        for name, values in variables.items():
            if name in dims:
                out.add("posterior", name, slice(None), values, dims[name])
            elif out.wants(name):
                if not start:  # this shows how much room all rows need
                    first = values[:1, :1].expand(1, len(shown), *values.shape[2:])
                    out.add("posterior", name, slice(1), first, "item")
                out.whole("posterior", name)[:, part] = values.cpu().numpy()


def _same_for_all_rows(story: Story, names: list[str]) -> dict[str, str | None]:
    """Those of these sites that do not grow with the number of rows, each with the plate that it fills."""
    dims = {}
    for name in names:
        site = story.run(story.stand_ins.blank(2), {}, {}, name)[name]
        if site["value"].shape == story.model.example[name]["value"].shape:
            fills_plate = site["value"].dim() > 0 and dim_of(site) != "item"
            dims[name] = dim_of(site) if fills_plate else None
    return dims


def _compute(story: Story, names: list[str], x: Tensor, known: Values, drawn: Values, draws: int) -> Values:
    """The `pyro.deterministic` sites `names` in each draw. A row without a domain takes its likeliest."""
    columns = {name: known[name] for name in story.stand_ins.columns if name in known}
    story.model.require(columns, names)
    likeliest = story.likeliest(x, values_of(story.posterior.sites(x, columns)), columns)
    runs = []
    for draw in range(draws):
        values = nth(drawn, draw)
        given = {"d": likeliest["d"], "y": values.get("y", likeliest["y"])}
        for name in given.keys() & known.keys():
            given[name] = torch.where(known[name] >= 0, known[name], given[name])
        sites = story.run(x, columns | given, values, names[-1])
        runs.append({name: sites[name]["value"] for name in names})
    return stacked(runs)
