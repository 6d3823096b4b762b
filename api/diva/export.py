"""DIVA's posterior for ArviZ: draws from the guide, and what the story computes from them."""

from collections.abc import Callable

import torch
from torch import Tensor

from unbraid.base.export import Collector, dim_of
from unbraid.diva.answers import Story
from unbraid.diva.posterior import Draws, stacked
from unbraid.diva.running import Values


def export(story: Story, out: Collector, n_rows: int, rows: Callable[[slice], tuple[Tensor, Values]]) -> None:
    """Add draws of all variables to `out`. `rows` gives some of the rows, and what is known of them."""
    posterior = story.posterior
    shared = posterior.draw_shared(out.draws)
    for name, values in shared.items():
        out.add("posterior", name, slice(None), values, dim_of(posterior.shared_sites[name]))

    def shared_at(draw: int) -> Values:
        return {name: values[draw] for name, values in shared.items()}

    computed = [name for name in story.model.computed if out.wants(name)]
    common = _same_for_all_rows(story, computed)
    size = min(max(2**24 // (out.draws * (100 + story.setting.sizes["y"])), 1), 256)
    for start in range(0, n_rows, size):
        part = slice(start, start + size)
        x, known = rows(part)
        drawn = posterior.draw(out.draws, x, known, shared_at)
        variables = drawn.latents | drawn.classes
        if computed:
            variables |= _compute(story, computed, x, known, drawn, shared_at, out.draws)
        for name, values in variables.items():
            if name in common:
                out.add("posterior", name, slice(None), values, common[name])
            elif out.wants(name):
                if not start:  # this shows how much room all rows need
                    first = values[:1, :1].expand(1, n_rows, *values.shape[2:])
                    out.add("posterior", name, slice(1), first, "item")
                out.whole("posterior", name)[:, part] = values.cpu().numpy()


def _same_for_all_rows(story: Story, names: list[str]) -> dict[str, str | None]:
    """Those of these sites that do not grow with the number of rows, each with the plate that it fills."""
    if not names:
        return {}
    two, three = (story.run(story.setting.blank(n), {}, {}, names[-1]) for n in (2, 3))
    common = {}
    for name in names:
        site = two[name]
        if site["value"].shape == three[name]["value"].shape:
            fills_plate = site["value"].dim() > 0 and dim_of(site) != "item"
            common[name] = dim_of(site) if fills_plate else None
    return common


def _compute(
    story: Story,
    names: list[str],
    x: Tensor,
    known: Values,
    drawn: Draws,
    shared_at: Callable[[int], Values],
    draws: int,
) -> dict[str, Tensor]:
    """The `pyro.deterministic` sites `names` in each draw. A row without a domain takes its likeliest."""
    columns = {name: known[name] for name in story.setting.columns if name in known}
    story.model.require(columns, names)
    given = story.likeliest(x, story.posterior.centres(x, columns), columns)
    classes = drawn.classes.get("y", given["y"].expand(draws, -1))
    if "y" in known:
        classes = torch.where(known["y"] >= 0, known["y"], classes)
        given["d"] = torch.where(known["d"] >= 0, known["d"], given["d"])
    runs = []
    for draw in range(draws):
        values = {name: z[draw] for name, z in drawn.latents.items()} | dict(shared_at(draw))
        sites = story.run(x, columns | given | {"y": classes[draw]}, values, names[-1])
        runs.append({name: sites[name]["value"] for name in names})
    return stacked(runs)
