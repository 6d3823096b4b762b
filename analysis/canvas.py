"""What every plot shares: colours, new axes, and users' text shown exactly as written."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from unbraid.data.errors import InputError

BLUE, ORANGE, RED, GREY = "#0072B2", "#E69F00", "#D55E00", "#777777"
_OKABE_ITO = (BLUE, ORANGE, "#009E73", RED, "#56B4E9", "#CC79A7", "#000000", "#F0E442")
PALETTE = (*_OKABE_ITO, "#882255", "#999933", "#332288")
"""For colour-blind readers: Okabe and Ito's eight colours, then three of Paul Tol's for further classes."""
GUIDE_LINE: dict = {"color": GREY, "linestyle": "--", "linewidth": 1}

Panels: TypeAlias = Axes | Sequence | np.ndarray | None
"""The axes for a plot of several panels, in any nesting, or None for a new figure."""


def one_axes(ax: Axes | None, width: float = 6, height: float = 3.8) -> Axes:
    """`ax`, or the axes of a new figure of this size in inches."""
    return ax if ax is not None else grid_axes(None, 1, 1, width, height)[0, 0]


def grid_axes(axes: Panels, rows: int, columns: int, width: float, height: float) -> np.ndarray:
    """`axes` as a `(rows, columns)` array, or a new figure's, with panels of this size in inches."""
    if axes is not None:
        if (given := np.asarray(axes, dtype=object)).size != rows * columns:
            raise InputError(f"This plot needs {rows} x {columns} axes; got {given.size}.")
        return given.reshape(rows, columns)
    from matplotlib import pyplot  # callers who bring their own axes never load a backend

    size = (columns * width, rows * height)
    _, new = pyplot.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    for ax in new.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return new


def shorten(label: object, width: int = 28) -> str:
    """A label on one line, without its middle if it is too long. File names differ most at the end."""
    text = " ".join(str(label).split())
    head = width // 3
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"


def name_ticks(axis: Axis, positions: Iterable[float], labels: Iterable[object], **style: object) -> None:
    look: dict = {"parse_math": False, **style}
    axis.set_ticks(list(positions), [shorten(label) for label in labels], **look)


def say_empty(ax: Axes, message: str) -> Axes:
    ax.text(0.5, 0.5, message, ha="center", va="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def require_columns(table: pd.DataFrame, name: str, *columns: str) -> None:
    if missing := [column for column in columns if column not in getattr(table, "columns", ())]:
        raise InputError(f"{name} must be a table with {', '.join(columns)}; it lacks {', '.join(missing)}.")
