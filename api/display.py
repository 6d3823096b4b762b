"""A model's source and its plate diagram, for notebooks."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import pyro

from unbraid.inference.programs import own_parameters
from unbraid.inference.types import Program

GRAPHVIZ_HINT = (
    "Plate diagrams need Graphviz: `pip install graphviz`, and its program `dot` from "
    "`apt install graphviz`, `brew install graphviz` or `conda install graphviz`."
)


@dataclass(frozen=True, repr=False)
class Shown:
    """Text for a terminal, with Markdown or a picture that a notebook shows in its place."""

    text: str
    markdown: str | None = None
    png: bytes | None = None

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str | None:
        return self.markdown

    def _repr_png_(self) -> bytes | None:
        return self.png


def source(*definitions: Callable[..., object]) -> Shown:
    """The code of these classes, methods or functions, as installed, each under its full name."""
    text = "\n\n".join(
        f"# {definition.__qualname__}\n{textwrap.dedent(inspect.getsource(definition))}"
        for definition in definitions
    )
    return Shown(text, markdown=f"```python\n{text}```")


def plates(program: Program, **batch: object) -> Shown:
    """`pyro.render_model` of a model or guide on one batch. Without Graphviz, a hint and the arrows.

    A module in training mode would learn BatchNorm statistics from the batch. `fit` leaves none so.
    """
    with own_parameters(program):
        parents = pyro.infer.inspect.get_model_relations(program, model_kwargs=batch)["sample_sample"]
        arrows = "\n".join(
            f"{', '.join(found)} -> {site}" if found else site for site, found in parents.items()
        )
        try:
            import graphviz
        except ImportError:
            return Shown(f"{GRAPHVIZ_HINT}\n\n{arrows}")
        graph = pyro.render_model(program, model_kwargs=batch, render_distributions=True)
    try:
        return Shown(arrows, png=graph.pipe(format="png"))
    except graphviz.ExecutableNotFound:
        return Shown(f"{GRAPHVIZ_HINT}\n\n{arrows}")
