"""What the reports share: one self-contained HTML page, with its figures and pictures inside it."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image

from unbraid.analysis.canvas import shorten
from unbraid.analysis.image_plots import as_rgb
from unbraid.analysis.training_plots import plot_history


@dataclass(frozen=True)
class About:
    """What a report says about the run itself."""

    name: str
    inputs: Sequence[str] = ()
    """What was understood of each input."""
    warnings: Sequence[str] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    stopped_on_held_out: bool = False
    """Whether the held-out data also chose when training stopped."""
    refitted: bool = False
    """Whether the results come from a second fit, which was given the held-out data too."""
    kl: pd.Series | None = None
    """The result of `kl_by_coordinate`, if the model has networks."""


def render(template: str, about: About, **content: object) -> str:
    """The page from a template. Every value is escaped."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    pages = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"percent": percent, "precise": "{:.1%}".format, "number": "{:,}".format}
    pages.filters |= {"decimals": "{:z.{}f}".format, "shorten": shorten, "thumbnail": thumbnail}
    loss = (
        chart(lambda ax: plot_history(about.history[["loss"]], ax), height=2.6)
        if len(about.history)
        else None
    )
    kl = None if about.kl is None else chart(partial(_plot_kl, about.kl), height=2.6)
    return pages.get_template(template).render(content, about=about, loss=loss, kl=kl)


def _plot_kl(kl: pd.Series, ax: Axes) -> None:
    """A bar for each coordinate, from high to low within each latent."""
    start = 0
    for name, nats in kl.groupby(kl.index.str.replace(r"_\d+$", "", regex=True)):
        label = f"{name}: {nats.sum():.1f} in all"
        ax.bar(start + np.arange(len(nats)), nats.sort_values(ascending=False), label=label)
        start += len(nats) + 1
    ax.set(xticks=[], xlabel="Coordinates of the latents", ylabel="KL, in nats")
    ax.legend(frameon=False, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)


def chart(draw: Callable[[Axes], object], height: float = 3.2) -> str:
    """What `draw` puts on one axes, as the address of an image. One panel stays legible on a phone."""
    figure, content = Figure((4.5, height), layout="constrained"), io.BytesIO()
    ax = figure.subplots()
    ax.spines[["top", "right"]].set_visible(False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(ax)
        figure.savefig(content, format="png", dpi=180, facecolor="white")
    return _address(content)


def thumbnail(image: ArrayLike, side: int = 128) -> str:
    """One image, in any layout that the plots take, as the address of a small picture."""
    picture, content = Image.fromarray(np.rint(255 * as_rgb(image)).astype(np.uint8)), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(content, "PNG")
    return _address(content)


def percent(share: float) -> str:
    """A whole percentage that is not rounded to certainty."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _address(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
