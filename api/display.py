"""A model's source and its plate diagram, for notebooks."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import pyro
from pyro.distributions import Normal
from pyro.infer.inspect import generate_graph_specification, get_model_relations, render_graph
from torch import Tensor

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
    """The code of these classes, methods or functions, as installed, each under its full name.

    Args:
        definitions: Anything whose source Python can find.

    Returns:
        Text that a notebook shows as highlighted code.
    """
    text = "\n\n".join(
        f"# {definition.__qualname__}\n{textwrap.dedent(inspect.getsource(definition))}"
        for definition in definitions
    )
    return Shown(text, markdown=f"```python\n{text}```")


def plates(program: Program, **batch: object) -> Shown:
    """Pyro's plate diagram of a model or guide on one batch. Without Graphviz, a hint and the arrows.

    The domain `d` and the class `y` are drawn as observed, although they are arguments and no sample sites.
    A module in training mode would learn BatchNorm statistics from the batch. `fit` leaves none so.

    Args:
        program: A model or a guide.
        batch: The keywords to call it with.

    Returns:
        A picture in a notebook, and the arrows as text in a terminal.
    """
    with own_parameters(program):
        relations = _relations(program, batch)
    arrows = "\n".join(
        f"{', '.join(found)} -> {site}" if found else site
        for site, found in relations["sample_sample"].items()
    )
    try:
        import graphviz
    except ImportError:
        return Shown(f"{GRAPHVIZ_HINT}\n\n{arrows}")
    graph = render_graph(generate_graph_specification(relations), render_distributions=True)
    try:
        return Shown(arrows, png=graph.pipe(format="png"))
    except graphviz.ExecutableNotFound:
        return Shown(f"{GRAPHVIZ_HINT}\n\n{arrows}")


def _relations(program: Program, batch: dict[str, object]) -> dict:
    """Which site depends on which, with `d` and `y` as sites in the plate of those that read them."""
    sites = get_model_relations(program, model_kwargs=batch)["sample_sample"]
    given = [name for name in ("d", "y") if isinstance(batch.get(name), Tensor) and name not in sites]

    def with_given() -> None:
        observed = {name: pyro.sample(name, Normal(0.0, 1.0), obs=batch[name]) for name in given}
        program(**batch | observed)

    relations = get_model_relations(with_given)
    for name, family in relations["sample_dist"].items():
        if family == "Unit":  # how Pyro stores a `pyro.factor`
            relations["sample_dist"][name] = "factor"
    for name in given:
        relations["sample_dist"][name] = "data"
        for members in relations["plate_sample"].values():
            if any(name in relations["sample_sample"][site] for site in members):
                members.append(name)
    return relations
